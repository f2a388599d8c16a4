"""Stata, SPSS, SAS, FITS, VOTable, ECSV and ARFF."""

import gzip
import importlib.util

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from astropy.io import fits
from astropy.table import MaskedColumn, Table
from numpy import nan
from numpy.testing import assert_array_equal

from ulr_jax import files, frames
from ulr_jax.cli.arguments import FORMATS
from ulr_jax.files.formats import TABLE_FORMATS

PLAIN = pd.DataFrame(
    {"X": [1.5, nan, 0, 4], "SITE": ["north", "s", "", "north"], "Y": [1.0, 2, 2, 1]}
)
ARFF = """% a comment
@relation trial
@attribute X numeric
@attribute SITE {north,s}
@attribute Y {1,2}
@data
1.5,north,1
?,s,2
0,?,2
4,north,1
"""


def catalogue():
    x = MaskedColumn([1.5, 9, 0, 4], mask=[0, 1, 0, 0], unit="mag")
    return Table({"X": x, "SITE": PLAIN["SITE"].tolist(), "Y": [1, 2, 2, 1]})


WRITERS = {
    "t.dta": lambda path: PLAIN.to_stata(path, write_index=False),
    "t.dta.gz": lambda path: PLAIN.to_stata(path, write_index=False),
    "t.sav": lambda path: pyreadstat.write_sav(PLAIN, path),
    "t.zsav": lambda path: pyreadstat.write_sav(PLAIN, path, compress=True),
    "t.por": lambda path: pyreadstat.write_por(PLAIN, path),
    "t.XPT": lambda path: pyreadstat.write_xport(PLAIN, path),
    "t.fits": lambda path: catalogue().write(path),
    "t.fits.gz": lambda path: catalogue().write(path),
    "t.vot": lambda path: catalogue().write(path, format="votable"),
    "t.ecsv": lambda path: catalogue().write(path),
    "t.arff": lambda path: path.write_text(ARFF),
    "t.arff.gz": lambda path: path.write_bytes(gzip.compress(ARFF.encode())),
}


@pytest.mark.parametrize("name", WRITERS)
def test_each_format_by_its_suffix(tmp_path, name):
    WRITERS[name](tmp_path / name)
    table = files.read_table(tmp_path / name)
    assert (list(table), list(table.index)) == (["X", "SITE", "Y"], [1, 2, 3, 4])
    assert_array_equal(table["X"], PLAIN["X"])
    data = frames.training_data(table, label="y", drop_incomplete=True, allow_missing=True)
    assert (data.columns.names, data.y.tolist()) == (["X", "SITE=s"], [0, 1, 0])


@pytest.mark.parametrize("name", [*WRITERS, "t.sas7bdat"])
def test_a_file_of_another_kind_or_cut_short(tmp_path, name):
    path, contents = tmp_path / name, [b"", b"x,y\n1,2\n"]
    if name in WRITERS:
        WRITERS[name](path)
        contents.append(path.read_bytes()[:60])
    for content in contents:
        path.write_bytes(content)
        with pytest.raises(files.FileError, match=f"{name}: cannot be read as"):
            files.read_table(path)


@pytest.mark.parametrize("name", ["t.dta", "t.sav"])
def test_value_labels_become_categories(tmp_path, name):
    table = pd.DataFrame({"arm": [2, 1, 3, nan, 1], "age": [30, 99, 50, 60, 70], "y": 1})
    table.loc[[0, 2], "y"] = 2
    labels = {"arm": {1: "placebo", 2: "low", 3: "high"}, "age": {99: "Refused"}}
    labels["y"] = {1: "Yes", 2: "No"}
    if name == "t.dta":
        table.to_stata(tmp_path / name, write_index=False, value_labels=labels)
    else:
        pyreadstat.write_sav(table, tmp_path / name, variable_value_labels=labels)
    read = files.read_table(tmp_path / name)
    with pytest.raises(ValueError, match=r"'Refused' is not a number.* --missing 'Refused'"):
        frames.describe(read, label="y")
    data = frames.training_data(read, label="y", missing=["Refused"], drop_incomplete=True)
    assert data.X.to_dict("list") == {
        "arm=low": [1, 0, 0],
        "arm=high": [0, 1, 0],
        "age": [30, 50, 70],
    }
    assert (data.columns.label.classes, data.y.tolist()) == (("No", "Yes"), [0, 0, 1])


def test_a_fits_file_with_several_tables_and_a_column_of_arrays(tmp_path):
    spectra = Table({"id": [2**62 + 1, 2**62 + 2], "flux": np.ones((2, 3))})
    tables = [fits.BinTableHDU(catalogue(), name="A"), fits.BinTableHDU(spectra, name="B")]
    fits.HDUList([fits.PrimaryHDU(), *tables]).writeto(path := tmp_path / "t.fits")
    for sheet in (None, "7"):
        with pytest.raises(files.FileError, match="name one of its tables with --sheet"):
            files.read_table(path, sheet=sheet)
    assert list(files.read_table(path, sheet="1")) == ["X", "SITE", "Y"]
    with pytest.warns(UserWarning, match=r"left out the columns of arrays, \['flux'\]"):
        assert files.read_table(path, sheet="B")["id"].tolist() == [2**62 + 1, 2**62 + 2]


def test_a_votable_with_several_tables_or_a_link_for_its_rows(tmp_path):
    def write(*contents):
        field = '<FIELD name="x" ID="col1" datatype="double"/>'
        tables = "".join(f"<TABLE>{field}<DATA>{content}</DATA></TABLE>" for content in contents)
        text = f'<VOTABLE version="1.4"><RESOURCE>{tables}</RESOURCE></VOTABLE>'
        (tmp_path / "t.xml").write_text(f'<?xml version="1.0"?>{text}')
        return tmp_path / "t.xml"

    path = write(*(f"<TABLEDATA><TR><TD>{x}</TD></TR></TABLEDATA>" for x in (5, 6)))
    with pytest.raises(files.FileError, match="--sheet"):
        files.read_table(path)
    assert files.read_table(path, sheet="1").to_dict("list") == {"x": [6]}
    (tmp_path / "rows").write_bytes(bytes(8))
    with pytest.raises(files.FileError, match="stored elsewhere"):
        files.read_table(write(f'<BINARY><STREAM href="{(tmp_path / "rows").as_uri()}"/></BINARY>'))


@pytest.mark.parametrize(
    ("name", "advice"), [("t.sav", "stats extra: pip install pyreadstat"), ("t.fits", "astropy")]
)
def test_the_package_that_a_format_needs_is_named(tmp_path, monkeypatch, name, advice):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(files.FileError, match=advice):
        files.read_table(tmp_path / name)


def test_these_formats_are_not_written(tmp_path):
    with pytest.raises(files.FileError, match="not stata"):
        files.write_table(tmp_path / "t.dta", PLAIN)


def test_the_command_line_offers_every_format():
    assert (*TABLE_FORMATS, "libsvm", "matrix-market") == FORMATS
