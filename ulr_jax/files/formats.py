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
    "csv": (),
    "tsv": (".tsv", ".tab"),
    "excel": (".xlsx", ".xlsm"),
    "parquet": (".parquet", ".pq"),
    "stata": (".dta",),
    "spss": (".sav", ".zsav"),
    "spss-portable": (".por",),
    "sas": (".sas7bdat",),
    "sas-transport": (".xpt",),
    "fits": (".fits", ".fit", ".fts"),
    "votable": (".vot", ".votable", ".xml"),
    "ecsv": (".ecsv",),
    "arff": (".arff",),
    "libsvm": (".libsvm", ".svm", ".svmlight"),
    "matrix-market": (".mtx",),
}
TABLE_FORMATS = tuple(name for name in _SUFFIXES if name not in ("libsvm", "matrix-market"))
_WRITABLE = ("csv", "tsv", "excel", "parquet")
# The package that a format needs, and the extra that installs it.
_PACKAGES = {
    "excel": ("openpyxl", "files"),
    "parquet": ("pyarrow", "files"),
    **dict.fromkeys(("spss", "spss-portable", "sas", "sas-transport"), ("pyreadstat", "stats")),
    **dict.fromkeys(("fits", "votable", "ecsv"), ("astropy", "astro")),
}


def format_of(path: AnyPath) -> str:
    """One of `TABLE_FORMATS`, "libsvm" or "matrix-market". An unknown suffix means "csv"."""
    name = Path(Path(path).name.lower())
    suffix = Path(name.stem).suffix if name.suffix in _OPENERS else name.suffix
    if suffix in (".xls", ".xlsb", ".ods", ".numbers", ".zip"):
        raise ValueError(f"{suffix} files are not supported: use .xlsx or .csv")
    return next((format for format, known in _SUFFIXES.items() if suffix in known), "csv")


def table_format(path: AnyPath, format: str | None = None, *, writing: bool = False) -> str:
    """The format of a table, once the package that it needs is known to be installed."""
    format = format or format_of(path)
    if writing and format not in _WRITABLE:
        raise ValueError(f"a table is written as CSV, TSV, Parquet or Excel, not {format}")
    if format not in TABLE_FORMATS:
        raise ValueError(
            f"a table's format must be one of {', '.join(TABLE_FORMATS)}, not {format}"
        )
    if format in _PACKAGES:
        package, extra = _PACKAGES[format]
        if importlib.util.find_spec(package) is None:
            raise ValueError(f"the {format} format needs the {extra} extra: pip install {package}")
    return format


def opener(path: AnyPath) -> Callable[..., IO[Any]] | None:
    """The `open` of the compression that the name implies, if any."""
    return _OPENERS.get(Path(path).suffix.lower())
