"""Formats that state their own columns and types. Each is read by one call of a library."""

import io
import os
import re
import warnings

import pandas as pd

from ulr_jax.atomic import AnyPath
from ulr_jax.files.formats import opener
from ulr_jax.files.lines import open_text

DEFAULT_ENCODING = "utf-8-sig"
_PYREADSTAT = {
    "spss": "read_sav",
    "spss-portable": "read_por",
    "sas": "read_sas7bdat",
    "sas-transport": "read_xport",
}


def read_typed(path: AnyPath, format: str, encoding: str, sheet: str | None) -> pd.DataFrame:
    """The table, its rows numbered from 1. Value labels are categories, in their codes' order."""
    try:
        if format in ("parquet", "stata"):
            table = _with_pandas(path, format)
        elif format in _PYREADSTAT:
            table = _with_pyreadstat(path, format, encoding)
        elif format == "arff":
            table = _with_scipy(path, encoding)
        else:
            table = _with_astropy(path, format, encoding, sheet)
    except (FileNotFoundError, PermissionError, UnicodeDecodeError, MemoryError):
        raise
    except Exception as error:  # On a damaged file, these libraries raise errors of every type.
        cause = str(error) or "it ends too soon"
        raise ValueError(f"cannot be read as {format}: {cause}") from error
    table = table.rename(columns=str)
    for name in table if format != "parquet" else ():
        table[name] = _plain(table[name])
    return table.set_axis(pd.RangeIndex(1, len(table) + 1, name="row"))


def _with_pandas(path: AnyPath, format: str) -> pd.DataFrame:
    with (opener(path) or open)(path, "rb") as stream:  # Given a name, pandas would fetch URLs.
        table = pd.read_stata(stream) if format == "stata" else pd.read_parquet(stream)
    return table.reset_index(drop=not any(table.index.names))


def _with_pyreadstat(path: AnyPath, format: str, encoding: str) -> pd.DataFrame:
    import pyreadstat

    if opener(path):
        raise ValueError("decompress it first")
    stated = encoding != DEFAULT_ENCODING and format != "spss-portable"
    read = getattr(pyreadstat, _PYREADSTAT[format])
    table, metadata = read(os.fspath(path), **({"encoding": encoding} if stated else {}))
    for name, labels in metadata.variable_value_labels.items():
        codes = sorted(table[name].dropna().unique())
        named = {code: labels.get(code, code) for code in codes}
        table[name] = pd.Categorical(table[name].map(named), list(dict.fromkeys(named.values())))
    return table


def _with_scipy(path: AnyPath, encoding: str) -> pd.DataFrame:
    from scipy.io import arff

    with open_text(path, encoding) as stream:
        records, metadata = arff.loadarff(stream)
    table = pd.DataFrame(records)
    for name in metadata:
        kind, levels = metadata[name]
        if kind == "nominal":
            column = table[name].str.decode("ascii")
            table[name] = pd.Categorical(column.where(column != "?"), levels)
    return table


def _with_astropy(path: AnyPath, format: str, encoding: str, sheet: str | None) -> pd.DataFrame:
    from astropy.table import Table

    with warnings.catch_warnings(action="ignore"):  # Most are about units.
        if format == "ecsv":
            with open_text(path, encoding) as lines:
                table = Table.read(lines.read().splitlines(), format="ascii.ecsv")
        else:
            with (opener(path) or open)(path, "rb") as stream:
                content = stream.read()
            if format == "votable" and re.search(rb"<(\w+:)?STREAM\b[^>]*\bhref", content):
                raise ValueError("its rows are stored elsewhere, and will not be fetched")
            which = int(sheet) if sheet and sheet.isdecimal() else sheet
            options = {"table_id": which, "use_names_over_ids": True}
            warnings.filterwarnings("error", ".*multiple tables are present")
            warnings.filterwarnings("error", "Specified hdu=.* not found")
            try:
                table = Table.read(
                    io.BytesIO(content),
                    format=format,
                    **({"hdu": which} if format == "fits" else options),
                )
            except (Warning, ValueError) as error:
                if not re.search("multiple tables|hdu=", str(error), re.IGNORECASE):
                    raise
                first = int(format == "fits")
                raise ValueError(
                    f"name one of its tables with --sheet, by its name or its number from {first}"
                    " (sheet= in Python)"
                ) from None
    if arrays := [name for name in table.colnames if table[name].ndim > 1]:
        warnings.warn(f"{os.fspath(path)}: left out the columns of arrays, {arrays}", stacklevel=2)
        table.remove_columns(arrays)
    return table.to_pandas(index=False)


def _plain(column: pd.Series) -> pd.Series:
    """Text without its padding. These formats write missing text as an empty one."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        levels = column.cat.remove_unused_categories().cat.categories
        if all(isinstance(level, str) and level for level in levels):
            return column
        # A few labelled codes, such as 99 for "Refused", do not make ages into categories.
        column = column.astype(object)
    if column.dtype.kind != "O":
        return column

    def trim(cell: object) -> object:
        cell = cell.decode() if isinstance(cell, bytes) else cell
        return (cell.strip() or None) if isinstance(cell, str) else cell

    return column.map(trim, na_action="ignore").infer_objects()
