"""Tables to files."""

import contextlib
import re
from typing import IO, Any

import pandas as pd

from ulr_jax.atomic import AnyPath, replacing
from ulr_jax.files.errors import blaming
from ulr_jax.files.formats import opener, table_format

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_SIGNED_NUMBER = re.compile(r"[-+](\d*\.)?\d+([eE][-+]?\d+)?")


def write_table(path: AnyPath, table: pd.DataFrame) -> None:
    """Writes CSV, TSV, Excel or Parquet, by the name. An old file stays until the new is whole.

    Text never becomes a formula: Excel cells are typed as text, and in CSV and TSV a cell that a
    spreadsheet would evaluate gets a leading apostrophe. The index is left out.
    """
    with blaming(path):
        format = table_format(path)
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
    for name in table.select_dtypes(["object", "string", "category"]):
        column = table[name].astype(object)
        table[name] = column.map({cell: _as_text(cell) for cell in column.dropna().unique()})
    table.to_csv(stream, sep=separator, index=False, lineterminator="\n")


def _as_text(cell: Any) -> Any:
    if not isinstance(cell, str):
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
        if not isinstance(value, str):
            return None if pd.isna(value) else value
        cell = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub("\ufffd", value))
        cell.data_type = "s"
        return cell

    sheet.append([typed(str(name)) for name in table.columns])
    for row in table.itertuples(index=False):
        sheet.append(list(map(typed, row)))
    book.save(stream)
