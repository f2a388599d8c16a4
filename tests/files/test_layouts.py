"""Comments, units, totals, missing headers and oversized lines; and what is written."""

import decimal
import gzip
import io
import time
import tracemalloc
from pathlib import PurePosixPath

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from ulr_jax import files
from ulr_jax.files import lines

BODY = "1.5,2,no\n2.5,4,yes\n3.5,9,no\n4.5,1,yes\n"
TABLE = {"x": [1.5, 2.5, 3.5, 4.5], "z": [2, 4, 9, 1], "y": ["no", "yes", "no", "yes"]}


@pytest.fixture
def read(tmp_path):
    def read(text, name="t.csv", reader=files.read_table, **options):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return reader(tmp_path / name, **options)

    return read


@pytest.mark.parametrize(
    "above",
    [
        "# made by me, today, here\n",
        "# a, b, c, d, e\n#\n\n",
        "# version, 1, 2\n",
        '# a 5" disc, "new\n# one, "quote\n',
        "Title\n# a, b, c\n",
        "# a; b; c; d\n" * 1500,
    ],
    ids=range(6),
)
def test_comments_above_the_header(read, above):
    table = read(f"{above}x,z,y\n{BODY}")
    assert table.to_dict("list") == TABLE
    assert table.index[0] == above.count("\n") + 2


def test_a_header_or_a_cell_may_start_with_a_hash(read):
    assert list(read(f"# note\n#x,z,y\n{BODY}")) == ["#x", "z", "y"]
    assert read("id,x\n#1,5\n#2,6\n")["id"].tolist() == ["#1", "#2"]
    assert read("#id,x\n#1,5\n#2,6\n")["x"].tolist() == [5, 6]


@pytest.mark.parametrize(
    ("units", "rows"),
    [("mg/L,s,\n", [2]), ("(kg),[m],text\n", [2]), ("d,%,\n---,---,--\n", [2, 3])],
)
def test_a_row_of_units(read, tmp_path, units, rows):
    text = f"x,z,y\n{units}{BODY}"
    pd.read_csv(io.StringIO(text)).to_excel(tmp_path / "t.xlsx", index=False)
    for content, name in ((text, "t.csv"), ((tmp_path / "t.xlsx").read_bytes(), "t.xlsx")):
        with pytest.raises(files.FileError, match=f"holds units.*'{','.join(map(str, rows))}'"):
            read(content, name)
        table = read(content, name, skip_rows=rows).astype({"x": float, "z": int})
        assert (table.to_dict("list"), table.index[0]) == (TABLE, rows[-1] + 1)


@pytest.mark.parametrize("text", ["x\nND\n2\n", "x,y\n.,no\n2,no\n", "x,y\n1 ± 1,a\n2,b\n"])
def test_an_odd_first_row_is_not_one_of_units(read, text):
    assert len(read(text)) == 2


@pytest.mark.parametrize(
    ("below", "rows"),
    [
        ("Average,3,4,\n", "6"),
        ("mean:,3.0,4.0,\n", "6"),
        ("Median,3,3,\n", "6"),
        (",3,4,AVG\n", "6"),
        ("\nTotal,12,16,\nMean,3,4,\nSD,1.3,3.6,\n", "7,8,9"),
    ],
)
@pytest.mark.parametrize("first", ["id", ""])
def test_rows_of_statistics_at_the_end(read, first, below, rows):
    body = "".join(f"p{at},{line}\n" for at, line in enumerate(BODY.splitlines()))
    text = f"{first},x,z,y\n{body}{below}"
    with pytest.raises(files.FileError, match=f"total or an average.* --skip-rows '{rows}'"):
        read(text)
    table = read(text, skip_rows=list(map(int, rows.split(","))))
    assert table[["x", "z", "y"]].to_dict("list") == TABLE


def test_statistics_without_a_name_or_above_the_end(read):
    body = "".join(f"p{at},{at * at},{at % 2}\n" for at in range(20))
    for text, row in (
        (f"{body}All,123.5,0.5\n", 22),
        (f"{body},2470,10\n", 22),
        (f"Average,123,0.5\n{body}", 2),
        (f"{body}Mean,123,0.5\nSource: a survey\n", 22),
    ):
        with pytest.raises(files.FileError, match=f"total or an average.* --skip-rows '{row}'"):
            read(f"id,x,y\n{text}")
    assert len(read(f"id,x,y\n{body}Smith,123.5,1\n")) == 21


def test_a_category_or_a_name_is_not_a_statistic(read):
    assert len(read("diet,x\npoor,1\ngood,2\naverage,9\n")) == 3
    assert len(read("diet,x\n" + "average,1\ngood,2\n" * 20 + "average,9\n")) == 41
    assert len(read("name,x\n" + "Ann,1\n" * 20 + "Max,1\n")) == 21


def test_a_file_without_a_header(read):
    assert read(f"# note\n\n{BODY}", names=["x", "z", "y"]).to_dict("list") == TABLE
    table = read(BODY, header=False)
    assert (list(table), list(table.index)) == (["column1", "column2", "column3"], [1, 2, 3, 4])
    assert read(f"a,b,c\n{BODY}", header=1, names=["x", "z", "y"]).to_dict("list") == TABLE
    with pytest.raises(files.FileError, match="3 columns, but 2 names"):
        read(BODY, names=["x", "z"])
    with pytest.raises(files.FileError, match="cannot be row 0"):
        read(BODY, header=0)


@pytest.mark.parametrize("separator", [" ", "\t", ",", ";"])
@pytest.mark.parametrize("quote", ['"', ""])
@pytest.mark.parametrize("prefix", ["", "p"])
def test_rs_header_is_one_name_short(read, separator, quote, prefix):
    rows = [[f"{quote}{name}{quote}" for name in TABLE]]
    for at, (x, z, y) in enumerate(zip(*TABLE.values(), strict=True), 1):
        rows.append([f"{quote}{prefix}{at}{quote}", str(x), str(z), f"{quote}{y}{quote}"])
    assert read("".join(separator.join(row) + "\n" for row in rows)).to_dict("list") == TABLE


def test_what_only_resembles_rs_table(read):
    assert read("x,z,y\n" + BODY.replace("\n", ",\n")).to_dict("list") == TABLE
    assert read("site\nNew York\nSan José\n")["site"].tolist() == ["New York", "San José"]
    assert read('"x" "y"\n"1" 1,5 "a, b"\n"2" 2,5 "c, d"\n')["x"].tolist() == [1.5, 2.5]
    with pytest.raises(files.FileError, match="value in column 3, which has no name"):
        read("x,z\n" + BODY)
    with pytest.raises(files.FileError, match="separated by spaces"):
        read(f"x,z,y\n{BODY}".replace(",", " "))


BANNER = "%%MatrixMarket matrix coordinate real general\n% a 1,5 D+ comment\n2 2 2\n2 2 7\n"


@pytest.mark.parametrize(
    ("entry", "value"),
    [("1 1 1.5D+02", 150), ("1 1 1.5d-1\r", 0.15), ("+1 +1 +1", 1), (" 1\t1 -.5e+1 ", -5)],
)
def test_matrix_market_spellings(read, entry, value):
    X = read(f"{BANNER}{entry}\n", "t.mtx", files.read_matrix_market)
    assert X.toarray().tolist() == [[value, 0], [0, 7]]


@pytest.mark.parametrize(
    "text",
    [
        *(BANNER + f"1 1 {x}" for x in ("1,5", "1.5+02", "1 7", "0x10", "1.5f", "1.2.3", "1e")),
        BANNER.replace("real", "integer") + "1 1 1.5",
        "%%MatrixMarket matrix array real general\n%\n2 1\n1\n2,5\n",
    ],
)
def test_matrix_market_is_never_read_up_to_an_odd_character(read, text):
    with pytest.raises(files.FileError, match=r"line 5: .* should hold only"):
        read(text, "t.mtx", files.read_matrix_market)


@pytest.mark.parametrize(
    ("name", "reader", "start"),
    [
        ("t.csv.gz", files.read_table, ""),
        ("t.csv.gz", files.read_table, "x,y\n" + "1,2\n" * 2000),
        ("t.arff.gz", files.read_table, ""),
        ("t.ecsv.gz", files.read_table, ""),
        ("t.libsvm.gz", files.read_libsvm, "1 1:1\n"),
        ("t.mtx.gz", files.read_matrix_market, BANNER),
    ],
    ids=["first", "later", "arff", "ecsv", "libsvm", "matrix market"],
)
def test_a_line_of_a_gibibyte_is_refused_at_once(read, name, reader, start):
    content = gzip.compress(start.encode()) + gzip.compress(b"1" * 2**20) * 1024
    with pytest.raises(files.FileError):
        read(b"", name, reader)  # Imports the reader's library.
    tracemalloc.start()
    began = time.process_time()
    try:
        with pytest.raises(files.FileError, match="longer than the limit of 16,777,216 bytes"):
            read(content, name, reader)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 2**27 and time.process_time() - began < 2


def test_lines_up_to_the_limit_are_read(read, monkeypatch):
    monkeypatch.setattr(lines, "MAX_LINE_BYTES", 9)
    monkeypatch.setattr(lines, "_BLOCK_BYTES", 4)
    for end in "\n\r":
        assert read(f"x,z,y\n{BODY}".replace("\n", end)).to_dict("list") == TABLE
    with pytest.raises(files.FileError, match="longer than the limit"):
        read(f"x,z,y\n{BODY}4.55,1,yes\n")


def test_a_row_of_too_many_cells(read):
    with pytest.raises(files.FileError, match="limit of 1,048,576 cells"):
        read("," * 2**21)


def test_numbers_that_excel_cannot_hold_are_kept(tmp_path):
    ids = [1234567890123456789, 1234567890123456788, 7]
    table = pd.DataFrame(
        {
            "id": ids,
            "gaps": pd.array([*ids[:2], None]),
            "exact": list(map(decimal.Decimal, ids)),
            "odds": [np.inf, -np.inf, 1.5],
        }
    )
    files.write_table(tmp_path / "t.xlsx", table)
    texts = list(map(str, ids[:2]))
    sheet = openpyxl.load_workbook(tmp_path / "t.xlsx").active
    assert [[cell.value for cell in column[1:]] for column in sheet.columns] == [
        [*texts, 7],
        [*texts, None],
        [*texts, 7],
        ["inf", "-inf", 1.5],
    ]


@pytest.mark.parametrize(
    "table",
    [
        *(
            pd.DataFrame({"a": column})
            for column in (
                pd.array(["=1+1"], pd.ArrowDtype(pa.string())),
                pd.array(["=1+1"], pd.ArrowDtype(pa.large_string())),
                pd.arrays.ArrowExtensionArray(pa.array(["=1+1"]).dictionary_encode()),
                pd.array([b"=1+1"], pd.ArrowDtype(pa.binary())),
                [b"=1+1"],
                [PurePosixPath("=1+1")],
                pd.Categorical(["=1+1"]),
            )
        ),
        pl.DataFrame({"a": ["=1+1"]}),
        pa.table({"a": ["=1+1"]}),
    ],
)
def test_text_of_any_type_stays_text(tmp_path, table):
    files.write_table(tmp_path / "t.csv", table)
    assert (tmp_path / "t.csv").read_text() == "a\n'=1+1\n"
    files.write_table(tmp_path / "t.xlsx", table)
    cell = openpyxl.load_workbook(tmp_path / "t.xlsx").active["A2"]
    assert (cell.value, cell.data_type) == ("=1+1", "s")
