"""What a file's name says about its contents."""

import bz2
import gzip
import importlib.util
import lzma
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

from ulr_jax.atomic import AnyPath

_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_SUFFIXES = {
    ".tsv": "tsv",
    ".tab": "tsv",
    ".parquet": "parquet",
    ".pq": "parquet",
    ".xlsx": "excel",
    ".xlsm": "excel",
    ".libsvm": "libsvm",
    ".svm": "libsvm",
    ".svmlight": "libsvm",
    ".mtx": "matrix-market",
}
TABLE_FORMATS = ("csv", "tsv", "parquet", "excel")
_PACKAGES = {"parquet": "pyarrow", "excel": "openpyxl"}


def format_of(path: AnyPath) -> str:
    """One of `TABLE_FORMATS`, "libsvm" or "matrix-market". An unknown suffix means "csv"."""
    name = Path(Path(path).name.lower())
    suffix = Path(name.stem).suffix if name.suffix in _OPENERS else name.suffix
    if suffix in (".xls", ".xlsb", ".ods", ".numbers", ".zip"):
        raise ValueError(f"{suffix} files are not supported: use .xlsx or .csv")
    return _SUFFIXES.get(suffix, "csv")


def table_format(path: AnyPath, format: str | None = None) -> str:
    """The format of a table, once the package that it needs is known to be installed."""
    format = format or format_of(path)
    if format not in TABLE_FORMATS:
        raise ValueError(f"a table must be CSV, TSV, Parquet or Excel, not {format}")
    if format in _PACKAGES and importlib.util.find_spec(_PACKAGES[format]) is None:
        raise ValueError(f"{format.title()} needs the files extra: pip install pyarrow openpyxl")
    return format


def opener(path: AnyPath) -> Callable[..., IO[Any]] | None:
    """The `open` of the compression that the name implies, if any."""
    return _OPENERS.get(Path(path).suffix.lower())
