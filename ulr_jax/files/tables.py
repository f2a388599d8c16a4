"""Files of tables as data frames. CSV, TSV and Excel are laid out by people, and read here."""

import re
import warnings
import zipfile
from collections.abc import Collection, Iterator, Sequence
from typing import IO, Any, NamedTuple

import numpy as np
import pandas as pd

from ulr_jax.atomic import AnyPath
from ulr_jax.files import layout
from ulr_jax.files.errors import blaming
from ulr_jax.files.formats import table_format
from ulr_jax.files.lines import MAX_LINE_BYTES, open_text
from ulr_jax.files.margins import refuse_margins
from ulr_jax.files.typed import DEFAULT_ENCODING, read_typed
from ulr_jax.frames.cells import fold, listed

# Not pandas' list, which has "None": that is often a category.
MISSING = ("", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "?")
MAX_COLUMNS = 2**20
_MAX_COMMENTS = 100_000
_LIBSVM_LINE = re.compile(r"[-+]?\d+(\.\d+)?( \d+:\S+)+\s*$")


class _Stated(NamedTuple):
    """The options of `read_table` that text and workbooks share."""

    decimal: str | None
    header: int | None
    names: Sequence[str] | None
    skip_rows: Collection[int]
    text: Collection[str]


class _Header(NamedTuple):
    """The columns' names, and the number of the last row above the data."""

    names: list[str]
    row: int


def read_table(
    path: AnyPath,
    *,
    format: str | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    header: int | None = None,
    names: Sequence[str] | None = None,
    skip_rows: Collection[int] = (),
    encoding: str = DEFAULT_ENCODING,
    sheet: str | None = None,
    text: Collection[str] = (),
) -> pd.DataFrame:
    """Reads a table, passing over titles, comments above the header, and empty rows and columns.

    The index holds each row's number as a spreadsheet shows it, so that errors can name it.

    Args:
        path: The file. Text may be compressed as .gz, .bz2 or .xz.
        format: "csv", "tsv", "excel", "parquet", "stata", "spss", "spss-portable", "sas",
            "sas-transport", "fits", "votable", "ecsv" or "arff"; by default from the name.
        separator: One character; by default a comma, semicolon, tab or bar, as the rows show.
        decimal: "." or ","; by default as the cells show.
        header: The number of the row that names the columns, from 1; by default it is found.
            With False there is none, and the columns are column1, column2, ...
        names: The columns' names, for a file without a header, or in place of those of `header`.
        skip_rows: The numbers of rows below the header to pass over, such as one of units.
        encoding: Of a text file.
        sheet: Of a workbook, or a table's name or number in FITS or VOTable; needed if there are
            several.
        text: Columns to leave as they are written, such as identifiers with leading zeros.

    Raises:
        FileError: If the file cannot be read, or could be read in two ways.
    """
    with blaming(path):
        format = table_format(path, format)
        if decimal not in (None, ".", ","):
            raise ValueError(f"the decimal mark must be '.' or ',', got {decimal!r}")
        stated = _Stated(decimal, header, names, listed(skip_rows), text)
        if format == "excel":
            table = _read_excel(path, sheet, stated)
        elif format in ("csv", "tsv"):
            table = _read_delimited(path, separator, encoding, stated)
        elif names is not None or header is False:
            raise ValueError(f"a {format} file names its own columns")
        else:
            table = read_typed(path, format, encoding, sheet)
            table = table[~table.index.isin(stated.skip_rows)] if stated.skip_rows else table
        if table.empty:
            raise ValueError("there are no rows below the header")
        return table


def _read_delimited(
    path: AnyPath, separator: str | None, encoding: str, stated: _Stated
) -> pd.DataFrame:
    if separator is not None and len(separator) != 1:
        raise ValueError(f"the separator must be one character, got {separator!r}")
    with open_text(path, encoding) as stream, warnings.catch_warnings():
        lines = _first_lines(stream, layout.SAMPLE_ROWS + max(stated.header or 0, 0))
        if any("\0" in line for line in lines):
            raise ValueError("holds NUL characters. If it is UTF-16, set the encoding option")
        if lines and _LIBSVM_LINE.match(lines[0]):
            raise ValueError("looks like LIBSVM: name it .libsvm, or set the format option")
        if any(len(x) > MAX_COLUMNS < max(map(x.count, separator or ",;|\t ")) for x in lines):
            raise ValueError(f"a row has more than the limit of {MAX_COLUMNS:,} cells")
        separator = separator or layout.find_separator(lines)
        rows, ends = layout.split(lines, separator)
        header = _find_header(rows, stated)
        below = _without_skipped(rows, header, stated)
        if header.row and stated.names is None and layout.has_row_names(header.names, below):
            header.names.insert(0, "")
        decimal = stated.decimal or layout.find_decimal(below, header.row + 1, separator)
        verbatim = _positions(header.names, stated.text)
        # Blank lines stand for those above, so that pandas' errors still number the rest rightly.
        start = "\n" * header.row + "".join(lines[ends[header.row - 1] if header.row else 0 :])
        skipped = {*range(header.row), *(number - 1 for number in stated.skip_rows)}
        warnings.simplefilter("ignore", pd.errors.DtypeWarning)  # `frames` names the odd cell.
        try:
            body = pd.read_csv(
                _Remainder(start, stream),
                sep=separator,
                names=range(max(map(len, [header.names, *below]))),
                skiprows=skipped,
                skip_blank_lines=False,
                skipinitialspace=True,
                decimal=decimal if decimal != separator else ".",
                keep_default_na=False,
                na_values=MISSING,
                dtype=dict.fromkeys(verbatim, str),
            )
        except pd.errors.ParserError as error:
            raise ValueError(str(error).rpartition("C error: ")[2]) from None
    numbers = np.arange(len(body) + len(skipped))
    numbers = numbers[~np.isin(numbers, list(skipped))][: len(body)] + 1
    return _tidy(body.set_axis(numbers), header, decimal, verbatim)


def _first_lines(stream: IO[str], count: int) -> list[str]:
    """Lines to find the layout from: `count` besides comments, or fewer if they are long."""
    lines: list[str] = []
    size = others = 0
    for line in stream:
        lines.append(line)
        size, others = size + len(line), others + (not layout.is_comment(line))
        if others >= count or size > 2 * MAX_LINE_BYTES or len(lines) - others >= _MAX_COMMENTS:
            break
    return lines


class _Remainder:
    """Text that has been read already, and then the rest of its stream.

    pandas ends a cell at a NUL, and so would read a damaged number as a shorter one.
    """

    def __init__(self, start: str, stream: IO[str]) -> None:
        self._start, self._stream = start, stream

    def __iter__(self) -> Iterator[str]:
        """pandas asks that a file have this, but only calls `read`."""
        return iter(self.read().splitlines(keepends=True))

    def read(self, size: int = -1) -> str:
        block, self._start = self._start + self._stream.read(size), ""
        if "\0" in block:
            raise ValueError("the file is damaged: it holds NUL characters")
        return block


def _read_excel(path: AnyPath, sheet: str | None, stated: _Stated) -> pd.DataFrame:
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
    sample = cells.head(layout.SAMPLE_ROWS + max(stated.header or 0, 0)).to_numpy().tolist()
    header = _find_header([list(map(str, row)) for row in sample], stated)
    typed = [[cell for cell in row if isinstance(cell, str)] for row in sample]
    below = _without_skipped(typed, header, stated)
    decimal = stated.decimal or layout.find_decimal(below, header.row + 1, "")
    body = cells.set_axis(cells.index + 1).iloc[header.row :]
    body = body[~body.index.isin(stated.skip_rows)]
    body = body.mask(body.isin(MISSING)).infer_objects()
    return _tidy(body, header, decimal, _positions(header.names, stated.text))


def _find_header(rows: layout.Rows, stated: _Stated) -> _Header:
    if stated.header is False or (stated.header is None and stated.names is not None):
        row = next((at for at, cells in enumerate(rows) if layout.holds_data(cells)), None)
        if row is None:
            raise ValueError("the file is empty")
        found = [f"column{at}" for at in range(1, len(rows[row]) + 1)]
    else:
        row = layout.find_header(rows) + 1 if stated.header is None else stated.header
        if not 1 <= row <= len(rows):
            raise ValueError(f"the header cannot be row {row}: rows run from 1 to {len(rows)}")
        found = list(rows[row - 1])
    names = found if stated.names is None else listed(stated.names)
    if len(names) != len(found):
        raise ValueError(f"there are {len(found)} columns, but {len(names)} names were given")
    return _Header(names, row)


def _without_skipped(rows: layout.Rows, header: _Header, stated: _Stated) -> layout.Rows:
    """The rows below the header. Skipped ones are emptied, so that the others keep their places."""
    below = enumerate(rows[header.row :], header.row + 1)
    return [[] if number in stated.skip_rows else row for number, row in below]


def _positions(names: Sequence[str], wanted: Collection[str]) -> list[int]:
    folded = set(map(fold, wanted))
    return [at for at, name in enumerate(names) if fold(name) in folded]


def _tidy(body: pd.DataFrame, header: _Header, decimal: str, verbatim: list[int]) -> pd.DataFrame:
    """Names the cells below a header, drops what is empty, and refuses what is no observation."""
    body = body.rename_axis("row")
    for at in body.select_dtypes(["object", "string"]):
        if at not in verbatim:
            body[at] = _plain_spelling(body[at], decimal)
    filled = body.notna()
    rows = filled.any(axis=1)
    body = body if rows.all() else body[rows]
    if not body.empty:
        refuse_margins(body)

    names = {at: " ".join(name.split()) for at, name in enumerate(header.names) if name.strip()}
    for at in body:
        # pandas and R write their row labels as a first column without a name.
        if at not in names and at > 0 and filled[at].any():
            raise ValueError(
                f"row {filled[at].idxmax()} has a value in column {at + 1}, which has no name in"
                f" the header (row {header.row})"
            )
    body = body[list(names)].set_axis(list(names.values()), axis=1)
    if body.columns.has_duplicates:
        twice = body.columns[body.columns.duplicated()][0]
        raise ValueError(f"the header (row {header.row}) names two columns {twice!r}")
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
