"""Tables to files."""

import contextlib
import datetime
import decimal
import math
import numbers
import re
from typing import IO, Any

import numpy as np
import pandas as pd

from ulr_jax.atomic import AnyPath, replacing
from ulr_jax.files.errors import blaming
from ulr_jax.files.formats import opener, table_format
from ulr_jax.frames.tables import Table, as_pandas

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
# A spreadsheet keeps 15 digits of a number, and this many characters of a text.
_MAX_EXACT, _MAX_CHARACTERS = 10**15, 32_767
_SIGNED_NUMBER = re.compile(r"[-+](\d*\.)?\d+([eE][-+]?\d+)?")


def write_table(path: AnyPath, table: Table) -> None:
    """Writes CSV, TSV, Excel or Parquet, by the name. An old file stays until the new is whole.

    Text never becomes a formula: Excel cells are typed as text, and in CSV and TSV a cell that a
    spreadsheet would evaluate gets a leading apostrophe. Numbers that Excel cannot hold, such as
    19-digit identifiers and infinities, are written there as text. The index is left out.
    """
    with blaming(path):
        format = table_format(path, writing=True)
        table = table if isinstance(table, pd.DataFrame) else as_pandas(table)
        with replacing(path) as stream:
            if format == "parquet":
                table.to_parquet(stream, index=False)
            elif format == "excel":
                _write_excel(stream, table)
            else:
                compress = opener(path)
                with compress(stream, "wb") if compress else contextlib.nullcontext(stream) as out:
                    write_delimited(out, table, "\t" if format == "tsv" else ",")


def write_delimited(stream: IO[Any], table: pd.DataFrame, separator: str = ",") -> None:
    """Writes CSV in which no text is a formula."""
    table = table.rename(columns=_as_text)
    for at, dtype in enumerate(table.dtypes):
        if dtype.kind not in "biufcmM":
            table.isetitem(at, pd.array(list(map(_as_text, table.iloc[:, at])), object))
    table.to_csv(stream, sep=separator, index=False, lineterminator="\n")


def _scalar(cell: object) -> object:
    """None, a number, a date or a time; anything else as the text that it would be written as."""
    if isinstance(cell, str):
        return cell
    if isinstance(cell, bytes | bytearray):
        return cell.decode(errors="backslashreplace")
    if pd.isna(cell) is True:
        return None
    kept = (numbers.Number, np.bool_, datetime.date, datetime.time, datetime.timedelta)
    return cell if isinstance(cell, kept) else str(cell)


def _as_text(cell: object) -> object:
    if not isinstance(cell := _scalar(cell), str):
        return cell
    cell = cell.replace("\r\n", "\n").replace("\r", "\n")  # Unquoted, a bare CR starts a row.
    return f"'{cell}" if _FORMULA.match(cell) and not _SIGNED_NUMBER.fullmatch(cell) else cell


def _write_excel(stream: IO[bytes], table: pd.DataFrame) -> None:
    from openpyxl import Workbook
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    if len(table) >= 2**20:
        raise ValueError(f"a sheet cannot hold {len(table):,} rows: write CSV or Parquet")
    book = Workbook(write_only=True)
    sheet = book.create_sheet()

    def typed(value: Any) -> Any:
        if not isinstance(value := _scalar(value), str):
            if _fits_a_cell(value):
                return value
            value = str(value)
        if len(value) > _MAX_CHARACTERS:
            raise ValueError(f"a cell cannot hold {len(value):,} characters: write CSV or Parquet")
        cell = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub("\ufffd", value))
        cell.data_type = "s"
        return cell

    sheet.append([typed(str(_scalar(name))) for name in table.columns])
    for row in table.itertuples(index=False):
        sheet.append(list(map(typed, row)))
    book.save(stream)


def _fits_a_cell(value: Any) -> bool:
    if isinstance(value, float | np.floating):
        return math.isfinite(value)
    if isinstance(value, numbers.Integral):
        return abs(int(value)) < _MAX_EXACT
    if isinstance(value, decimal.Decimal):
        return value.is_finite() and len(value.as_tuple().digits) <= 15
    return getattr(value, "tzinfo", None) is None and not isinstance(value, complex)
