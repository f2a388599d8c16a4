"""CSV, TSV, Excel and Parquet files as data frames."""

import codecs
import itertools
import re
import warnings
import zipfile
from collections.abc import Collection, Sequence
from typing import Any

import pandas as pd

from ulr_jax.atomic import AnyPath
from ulr_jax.files import layout
from ulr_jax.files.errors import blaming
from ulr_jax.files.formats import opener, table_format
from ulr_jax.frames.cells import fold

# Not pandas' list, which has "None": that is often a category.
MISSING = ("", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "?")
_LIBSVM_LINE = re.compile(r"[-+]?\d+(\.\d+)?( \d+:\S+)+\s*$")
_TOTAL = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE)


def read_table(
    path: AnyPath,
    *,
    format: str | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    header: int | None = None,
    encoding: str = "utf-8-sig",
    sheet: str | None = None,
    text: Collection[str] = (),
) -> pd.DataFrame:
    """Reads a table, passing over titles, empty rows and empty columns.

    The index holds each row's number as a spreadsheet shows it, so that errors can name it.

    Args:
        path: The file. CSV and TSV may be compressed as .gz, .bz2 or .xz.
        format: "csv", "tsv", "excel" or "parquet"; by default from the name.
        separator: One character; by default a comma, semicolon, tab or bar, as the rows show.
        decimal: "." or ","; by default as the cells show.
        header: The number of the row that names the columns, from 1; by default it is found.
        encoding: Of a text file.
        sheet: Of a workbook; needed if several hold a table.
        text: Columns to leave as they are written, such as identifiers with leading zeros.

    Raises:
        FileError: If the file cannot be read, or could be read in two ways.
    """
    with blaming(path):
        format = table_format(path, format)
        if decimal not in (None, ".", ","):
            raise ValueError(f"the decimal mark must be '.' or ',', got {decimal!r}")
        if format == "parquet":
            table = _read_parquet(path)
        elif format == "excel":
            table = _read_excel(path, sheet, header, decimal, text)
        else:
            table = _read_delimited(path, separator, decimal, header, encoding, text)
        if table.empty:
            raise ValueError("there are no rows below the header")
        return table


def _read_parquet(path: AnyPath) -> pd.DataFrame:
    with open(path, "rb") as stream:  # Given a name, pandas would also fetch URLs.
        table = pd.read_parquet(stream)
    table = table.reset_index(drop=not any(table.index.names)).rename(columns=str)
    return table.set_axis(pd.RangeIndex(1, len(table) + 1, name="row"))


def _read_delimited(
    path: AnyPath,
    separator: str | None,
    decimal: str | None,
    header: int | None,
    encoding: str,
    text: Collection[str],
) -> pd.DataFrame:
    try:
        codecs.lookup(encoding)
    except LookupError as error:
        raise ValueError(str(error)) from None
    if separator is not None and len(separator) != 1:
        raise ValueError(f"the separator must be one character, got {separator!r}")
    with (opener(path) or open)(path, "rt", encoding=encoding) as stream, warnings.catch_warnings():
        lines = list(itertools.islice(stream, layout.SAMPLE_ROWS + max(header or 0, 0)))
        if any("\0" in line for line in lines):
            raise ValueError("holds NUL characters. If it is UTF-16, set the encoding option")
        if lines and _LIBSVM_LINE.match(lines[0]):
            raise ValueError("looks like LIBSVM: name it .libsvm, or set the format option")
        separator = separator or layout.find_separator(lines)
        rows = layout.split(lines, separator)
        at = _header_position(rows, header)
        decimal = decimal or layout.find_decimal(rows[at + 1 :], at + 2, separator)
        verbatim = _positions(rows[at], text)
        stream.seek(0)
        warnings.simplefilter("ignore", pd.errors.DtypeWarning)  # `frames` names the odd cell.
        try:
            body = pd.read_csv(
                _NulCheck(stream),
                sep=separator,
                names=range(max(map(len, rows[at:]))),
                skiprows=at + 1,
                skip_blank_lines=False,
                skipinitialspace=True,
                decimal=decimal if decimal != separator else ".",
                keep_default_na=False,
                na_values=MISSING,
                dtype=dict.fromkeys(verbatim, str),
            )
        except pd.errors.ParserError as error:
            raise ValueError(str(error).rpartition("C error: ")[2]) from None
    return _tidy(body, rows[at], at + 2, decimal, verbatim)


class _NulCheck:
    """pandas ends a cell at a NUL, and so would read a damaged number as a shorter one."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def __iter__(self) -> Any:
        return iter(self._stream)

    def read(self, size: int = -1) -> str:
        block = self._stream.read(size)
        if "\0" in block:
            raise ValueError("the file is damaged: it holds NUL characters")
        return block


def _read_excel(
    path: AnyPath, sheet: str | None, header: int | None, decimal: str | None, text: Collection[str]
) -> pd.DataFrame:
    with open(path, "rb") as stream, warnings.catch_warnings(action="ignore"):
        try:
            sheets = pd.read_excel(
                stream, sheet, header=None, dtype=object, keep_default_na=False, engine="openpyxl"
            )
        except (zipfile.BadZipFile, KeyError, SyntaxError) as error:  # The last is broken XML.
            raise ValueError(f"not an Excel workbook: {error}") from None
    if sheet is None:
        filled = {name: cells for name, cells in sheets.items() if not cells.empty}
        tables = {name: cells for name, cells in filled.items() if min(cells.shape) > 1} or filled
        if len(tables) > 1:
            raise ValueError(f"sheets {list(tables)} each hold a table: set the sheet option")
        sheets = next(iter(tables.values()), pd.DataFrame())
    cells = sheets.fillna("#ERROR")  # pandas gives NaN for #DIV/0! and the like, "" for no value.
    sample = cells.head(layout.SAMPLE_ROWS + max(header or 0, 0)).to_numpy().tolist()
    at = _header_position([list(map(str, row)) for row in sample], header)
    typed = [[cell for cell in row if isinstance(cell, str)] for row in sample[at + 1 :]]
    decimal = decimal or layout.find_decimal(typed, at + 2, "")
    names = list(map(str, sample[at]))
    body = cells.iloc[at + 1 :]
    body = body.mask(body.isin(MISSING)).infer_objects()
    return _tidy(body, names, at + 2, decimal, _positions(names, text))


def _header_position(rows: layout.Rows, header: int | None) -> int:
    if header is None:
        return layout.find_header(rows)
    if not 1 <= header <= len(rows):
        raise ValueError(f"the header cannot be row {header}: rows run from 1 to {len(rows)}")
    return header - 1


def _positions(names: Sequence[str], wanted: Collection[str]) -> list[int]:
    folded = set(map(fold, wanted))
    return [at for at, name in enumerate(names) if fold(name) in folded]


def _tidy(
    body: pd.DataFrame, header: Sequence[str], first_row: int, decimal: str, verbatim: list[int]
) -> pd.DataFrame:
    """Names and numbers the cells below a header, and drops what is empty."""
    body = body.set_axis(pd.RangeIndex(first_row, first_row + len(body), name="row"))
    for at in body.select_dtypes(["object", "string"]):
        if at not in verbatim:
            body[at] = _plain_spelling(body[at], decimal)
    filled = body.notna()
    rows = filled.any(axis=1)
    body = body if rows.all() else body[rows]

    names = {at: " ".join(name.split()) for at, name in enumerate(header) if name.strip()}
    for at in body:
        # pandas and R write their row labels as a first column without a name.
        if at not in names and at > 0 and filled[at].any():
            raise ValueError(
                f"row {filled[at].idxmax()} has a value in column {at + 1}, which has no name in"
                f" the header (row {first_row - 1})"
            )
    body = body[list(names)].set_axis(list(names.values()), axis=1)
    if body.columns.has_duplicates:
        twice = body.columns[body.columns.duplicated()][0]
        raise ValueError(f"the header (row {first_row - 1}) names two columns {twice!r}")
    if not body.empty:
        first = body.iloc[:, 0]
        if _TOTAL.fullmatch(str(first.iloc[-1])) and (first == first.iloc[-1]).sum() == 1:
            raise ValueError(f"row {body.index[-1]} is a total, not an observation: remove it")
    return body


def _plain_spelling(column: pd.Series, decimal: str) -> pd.Series:
    """Trims text, and gives its numbers and limits a decimal point and no thousands marks."""
    number = layout.number_pattern(decimal)
    marks = str.maketrans({"." if decimal == "," else ",": None, "'": None, decimal: ".", "−": "-"})

    def respell(cell: Any) -> Any:
        if not isinstance(cell, str):
            return cell
        cell = cell.strip()
        if number.fullmatch(cell):
            return "".join(cell.split()).translate(marks)
        return None if cell in MISSING else cell

    return column.map({cell: respell(cell) for cell in column.dropna().unique()})
