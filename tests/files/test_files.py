import gzip
import importlib.util
import io
import os

import numpy as np
import openpyxl
import pandas as pd
import pytest
from scipy import io as scipy_io
from scipy import sparse

from ulr_jax import files, frames
from ulr_jax.atomic import replacing

CLEAN = """\
dose,dose_sd,lead,site,smoker,sick
1.5,0.25,<0.5,north,True,yes
-2.25,0.5,1.75,south,False,no
1200.5,0.125,2,north,False,no
4,1.5,<0.5,south,True,yes
"""
HEADER, *ROWS = CLEAN.splitlines()
SEMICOLONS = CLEAN.replace(",", ";")
SAVED = {
    "semicolons": SEMICOLONS,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "decimal commas": SEMICOLONS.replace(".", ","),
    "thousands points": SEMICOLONS.replace(".", ",").replace("1200", "1.200"),
    "thousands commas": CLEAN.replace("1200.5", '"1,200.5"'),
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "title": "Trial 7, second batch\n\n" + CLEAN,
    "padded notes": "Trial;;;;;\nVersion;3;;;;\n;;;;;\n" + SEMICOLONS,
    "sep line": "sep=;\n" + SEMICOLONS,
    "empty rows": "\n".join([HEADER, "", ROWS[0], ",,,,,", "  ", *ROWS[1:], "", ""]),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "spaces": CLEAN.replace(",", " , "),
    "header case": CLEAN.replace(HEADER, HEADER.upper().replace("_", " ")),
    "value case": CLEAN.replace("False,no", "FALSE,No", 1).replace("2,north", "2,NORTH"),
    "minus sign": CLEAN.replace("-2", "−2"),
    "row labels": "\n".join([f",{HEADER}", *(f"{at},{row}" for at, row in enumerate(ROWS))]),
}


def write(folder, text, name="data.csv"):
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder / name


def assert_is_clean(table):
    columns = frames.describe(table, label="sick", sd={"dose": "dose_sd"})
    found = [
        part for group in columns.arrays(table).values() for each in group.values() for part in each
    ]
    expected = [
        [1.5, -2.25, 1200.5, 4],
        [0.25, 0.5, 0.125, 1.5],
        [-np.inf, 1.75, 2, -np.inf],
        [0.5, 1.75, 2, 0.5],
        [0, 1, 0, 1],
        [1, 0, 0, 1],
    ]
    np.testing.assert_array_equal(found, expected)
    assert columns.labels(table).tolist() == [1, 0, 0, 1]


@pytest.mark.parametrize("text", [CLEAN, *SAVED.values()], ids=["clean", *SAVED])
def test_a_csv_as_people_save_it(tmp_path, text):
    assert_is_clean(files.read_table(write(tmp_path, text)))


@pytest.mark.parametrize("name", ["t.tsv", "t.CSV.gz", "t.csv.xz", "t.xlsx", "t.parquet"])
def test_every_format_round_trips(tmp_path, name):
    files.write_table(tmp_path / name, pd.read_csv(io.StringIO(CLEAN)))
    assert_is_clean(files.read_table(tmp_path / name))


def test_a_workbook_with_notes_and_several_tables(tmp_path):
    table = pd.read_csv(io.StringIO(CLEAN))
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        pd.DataFrame({"Read me": ["first"]}).to_excel(book, sheet_name="notes", index=False)
        table.to_excel(book, sheet_name="a", index=False, startrow=3, startcol=2)
    read = files.read_table(tmp_path / "t.xlsx")
    assert_is_clean(read)
    assert read.index.tolist() == [5, 6, 7, 8]
    with pd.ExcelWriter(tmp_path / "t.xlsx", mode="a") as book:
        table[::-1].to_excel(book, sheet_name="b", index=False)
    with pytest.raises(files.FileError, match=r"\['a', 'b'\] each hold a table"):
        files.read_table(tmp_path / "t.xlsx")
    assert_is_clean(files.read_table(tmp_path / "t.xlsx", sheet="a"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "the file is empty"),
        (HEADER, "no rows below the header"),
        ("+1 1:0.5 3:1 \n", "looks like LIBSVM"),
        ("1,2\n3,4\n", "row 1 holds numbers"),
        ("a,a\n1,2\n", r"\(row 1\) names two columns 'a'"),
        ("a,b\n1,2\n\n1,2,3\n", "row 4 has a value in column 3"),
        ("a,b\n" + "1,2\n" * 1500 + "1,2,3\n", "line 1502"),
        ('a,b\n1,"2\n', "EOF inside string"),
        ("a;b\n1;2\n1,234;5\n", "row 3: '1,234' may hold a decimal mark or a thousands mark"),
        ("a;b\n1.234;5\n", "row 2: '1.234' may hold"),
        ("id,b\nx,2\ny,3\nTotal,5\n", "row 4 is a total"),
        ("a,é\n1,2\n".encode("cp1252"), "set the encoding option"),
        ("a,b\n1,2\n".encode("utf-16"), "set the encoding option"),
        ("a,b\n" + "1,2\n" * 1500 + "1,2\0\0\n", "NUL"),
    ],
    ids=range(14),
)
def test_a_bad_table_is_named_with_place_and_cause(tmp_path, text, message):
    with pytest.raises(files.FileError, match=f"data.csv: .*{message}"):
        files.read_table(write(tmp_path, text))


def test_options_settle_what_the_file_does_not(tmp_path):
    path = write(tmp_path, "a;é\n1,234;007\n".encode("cp1252"))
    for decimal, value in ((",", 1.234), (".", 1234)):
        table = files.read_table(path, decimal=decimal, encoding="cp1252", text=["É"])
        assert (float(table["a"].item()), table["é"].item()) == (value, "007")
    assert files.read_table(write(tmp_path, "400,y\n3,4\n"), header=1).columns[0] == "400"
    aligned = files.read_table(write(tmp_path, "  a    b\n1.5   20\n 10    3\n"), separator=" ")
    assert aligned.to_dict("list") == {"a": [1.5, 10], "b": [20, 3]}


def test_none_is_a_category_and_notes_above_a_narrow_table_are_passed_over(tmp_path):
    table = files.read_table(write(tmp_path, "Version,3\n\ndrug,y\nNone,0\nNA,1\n"))
    assert table["drug"].isna().tolist() == [False, True]


@pytest.mark.parametrize("name", ["t.xlsx", "t.parquet", "t.csv.gz", "t.csv.bz2", "t.xls", "t.mtx"])
def test_a_file_that_is_not_what_its_name_says(tmp_path, name):
    read = files.read_matrix_market if name == "t.mtx" else files.read_table
    with pytest.raises(files.FileError, match=f"{name}: "):
        read(write(tmp_path, CLEAN, name))


@pytest.mark.parametrize("name", ["t.xlsx", "t.parquet"])
def test_the_missing_extra_is_named(tmp_path, monkeypatch, name):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(files.FileError, match="files extra: pip install"):
        files.read_table(tmp_path / name)


def test_text_does_not_become_a_formula(tmp_path):
    texts = ["=1+1", "@SUM(A1)", "-x", " +y", "a\r=1", "-1", "plain"]
    table = pd.DataFrame({"=name": texts, "number": -1.5})
    files.write_table(tmp_path / "t.csv", table)
    written = pd.read_csv(tmp_path / "t.csv")
    assert written["'=name"].tolist() == [
        "'=1+1",
        "'@SUM(A1)",
        "'-x",
        "' +y",
        "a\n=1",
        "-1",
        "plain",
    ]
    assert (written["number"] == -1.5).all()
    files.write_table(tmp_path / "t.xlsx", table)
    column = openpyxl.load_workbook(tmp_path / "t.xlsx").active["A"]
    assert {cell.data_type for cell in column} == {"s"}
    assert [cell.value for cell in column[:3]] == ["=name", *texts[:2]]
    assert table["=name"].tolist() == texts


def test_an_old_file_is_replaced_only_by_a_whole_one(tmp_path):
    path = write(tmp_path, "old")
    path.chmod(0o600)
    with pytest.raises(KeyboardInterrupt), replacing(path) as stream:
        stream.write(b"half")
        raise KeyboardInterrupt
    assert (path.read_text(), os.listdir(tmp_path)) == ("old", ["data.csv"])
    (tmp_path / "link.csv").symlink_to(path)
    files.write_table(tmp_path / "link.csv", pd.DataFrame({"a": [1]}))
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("a\n1\n", 0o600)


def test_libsvm_base_and_width_come_from_training(tmp_path):
    train = files.read_libsvm(write(tmp_path, "1 0:5 2:7\n", "train.libsvm"))
    for line in ("1 2:7\n", "1 2:7 9:1\n"):
        path = write(tmp_path, line, "test.libsvm")
        test = files.read_libsvm(path, base=train.base, width=train.X.shape[1])
        assert test.X.toarray().tolist() == [[0, 0, 7]]
    with pytest.raises(files.FileError, match=r"line 1: index 0, but the training"):
        files.read_libsvm(tmp_path / "train.libsvm", base=1)


def test_libsvm_label_only_rows_comments_crlf_and_gzip(tmp_path):
    text = b"\xef\xbb\xbf# made up\r\n+1 1:2 3:4 # a remark\r\n\r\n-1\r\n"
    X, y, base = files.read_libsvm(write(tmp_path, gzip.compress(text), "t.libsvm.gz"))
    assert (X.toarray().tolist(), y.tolist(), base) == ([[2, 0, 4], [0, 0, 0]], [1, -1], 1)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1 3:1 2:1", "line 2: .*sorted and unique"),
        ("1 2:1 2:1", "line 2: .*sorted and unique"),
        ("1 2", "line 2: expected a label and then index:value"),
        ("yes 1:1", "line 2: .*yes"),
        ("1 2:nan", "row 2, column 2: nan is not finite"),
        ("1 2000000000:1", "past the limit"),
        ("1 99999999999999:1", "line 2"),
    ],
)
def test_a_bad_libsvm_file(tmp_path, line, message):
    with pytest.raises(files.FileError, match=f"t.libsvm: .*{message}"):
        files.read_libsvm(write(tmp_path, f"0 1:1\n{line}\n", "t.libsvm"))


def test_matrix_market(tmp_path):
    X = np.array([[0, 1.5], [2, 0], [0, 0]])
    for matrix in (X, sparse.coo_array(X)):
        scipy_io.mmwrite(tmp_path / "t.mtx", matrix)
        read = files.read_matrix_market(tmp_path / "t.mtx")
        np.testing.assert_array_equal(sparse.coo_array(read).toarray(), X)
    banner = "%%MatrixMarket matrix coordinate real general\n"
    for body, message in (("2 2 1\n3 1 1\n", "Line 3"), ("2 999999999 1\n1 1 1\n", "limit")):
        with pytest.raises(files.FileError, match=f"t.mtx: .*{message}"):
            files.read_matrix_market(write(tmp_path, banner + body, "t.mtx"))


def test_real_sparse_files(data_folder):
    train = files.read_libsvm(data_folder / "sparse/a1a.libsvm")
    test = files.read_libsvm(data_folder / "sparse/a1a_test.libsvm.gz", base=train.base, width=123)
    assert (train.X.shape, train.X.nnz) == ((1605, 119), 22249)
    assert (test.X.shape, test.X.nnz) == ((30956, 123), 429343)
    assert files.read_matrix_market(data_folder / "sparse/internet_ads_X.mtx").nnz == 39011
