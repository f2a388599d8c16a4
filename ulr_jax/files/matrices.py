"""LIBSVM and Matrix Market files."""

import re
from collections.abc import Iterator
from io import BytesIO
from typing import IO, Any, NamedTuple

import numpy as np

from ulr_jax.atomic import AnyPath
from ulr_jax.files.errors import blaming
from ulr_jax.files.lines import open_bytes

# A few bytes can claim any size, and a fit holds several numbers for each row and column.
MAX_FEATURES = 2**26
MAX_ROWS = 2**28
_PREAMBLE = re.compile(rb"(?:[ \t\r]*+(?:%.*+)?\n)*+.*+\n?")
_VALUES = {
    "pattern": [],
    "integer": [rb"[-+]?\d++(?:\.0*+)?"],
    "real": [rb"[-+]?(?:(?:\d++\.?\d*+|\.\d++)(?:[eEdD][-+]?\d++)?|(?i:nan|inf(?:inity)?))"],
}


class Libsvm(NamedTuple):
    """A SciPy CSR matrix, its labels, and the index that the file gives to its first column."""

    X: Any
    y: np.ndarray
    base: int


class _CountedLines:
    """scikit-learn's reader iterates over a file, and does not say at which line it failed."""

    def __init__(self, stream: IO[bytes]) -> None:
        self.read, self._stream, self.number = stream.read, stream, 0

    def __iter__(self) -> Iterator[bytes]:
        for line in self._stream:
            self.number += 1
            yield line.removeprefix(b"\xef\xbb\xbf")


def read_libsvm(path: AnyPath, *, base: int | None = None, width: int | None = None) -> Libsvm:
    """Reads a LIBSVM (svmlight) file, which may be compressed as .gz, .bz2 or .xz.

    A test file need not use the first or the last index, so give it the training file's `base`
    and `width`.

    Args:
        path: The file.
        base: The first column's index, 0 or 1. By default 0 if the file uses it, otherwise 1.
        width: The number of columns. Later ones, for which a model has no coefficient, are cut.

    Raises:
        FileError: Naming the line and the cause.
    """
    from sklearn.datasets import load_svmlight_file

    with blaming(path), open_bytes(path) as stream:
        if base not in (None, 0, 1):
            raise ValueError(f"base must be 0 or 1, got {base!r}")
        lines = _CountedLines(stream)
        try:
            X, y = load_svmlight_file(lines, zero_based=base != 1)
        except (ValueError, OverflowError) as error:
            cause = str(error)
            if "unpack" in cause:
                cause = "expected a label and then index:value pairs"
            elif cause.startswith("Invalid index 0"):
                cause = "index 0, but the training file's indices start at 1"
            raise ValueError(f"line {lines.number}: {cause}") from None
        if not len(y):
            raise ValueError("the file has no rows")
        if base is None:
            base = int(X.nnz > 0 and X.indices.min() > 0)
            X = type(X)((X.data, X.indices - base, X.indptr), (len(y), X.shape[1] - base))
        if width is not None:
            X.resize(len(y), width)
        _check_size(*X.shape)
        _check_finite(X, base)
        if not np.isfinite(y).all():
            raise ValueError(f"row {np.isfinite(y).argmin() + 1}: the label is not finite")
        return Libsvm(X, y, base)


def read_matrix_market(path: AnyPath) -> Any:
    """A SciPy CSR matrix from a coordinate file, or a NumPy array from an array file.

    Raises:
        FileError: Naming the line and the cause.
    """
    from scipy import io, sparse

    with blaming(path), open_bytes(path) as stream:
        # Given an open file, SciPy's reader can abort the process when it seeks back.
        content = stream.read()
        rows, columns, entries, storage, field, _ = io.mminfo(BytesIO(content))
        _check_size(rows, columns)
        if field == "complex":
            raise ValueError("the entries are complex; features must be real")
        if entries > 2 * len(content):
            raise ValueError(f"truncated: the header claims {entries:,} entries")
        X = io.mmread(BytesIO(_checked_entries(content, storage, field)), spmatrix=True)
        X = X.tocsr() if sparse.issparse(X) else X
        _check_finite(X, 1)
        return X


def _checked_entries(content: bytes, storage: str, field: str) -> bytes:
    """The file with its numbers spelled as SciPy reads them: without Fortran's D, or a plus sign.

    SciPy stops at the first character that it does not expect, and so reads `1,5` as 1.
    """
    start = preamble.end() if (preamble := _PREAMBLE.match(content)) else 0
    indices = [rb"\+?\d++"] * 2 if storage == "coordinate" else []
    value = _VALUES.get(field.removeprefix("unsigned-"), _VALUES["real"])
    entry = rb"[ \t]++".join(indices + value)
    body = content[start:] + b"\n"
    good = re.match(rb"(?:[ \t]*+(?:" + entry + rb")?[ \t\r]*+\n)*+", body)
    if good and (end := good.end()) < len(body):
        number = content.count(b"\n", 0, start + end) + 1
        line = body[end : end + 60].split(b"\n")[0].decode(errors="replace").strip()
        parts = ["a row", "a column"] * bool(indices) + [f"one {field} number"] * bool(value)
        raise ValueError(
            f"line {number}: {line!r} should hold only {', '.join(parts)}. Numbers take a decimal"
            " point, and no thousands marks"
        )
    # A plus sign changes nothing, in an exponent either.
    return content[:start] + body.translate(bytes.maketrans(b"dD", b"ee"), b"+")


def _check_size(rows: int, columns: int) -> None:
    if rows > MAX_ROWS or columns > MAX_FEATURES:
        raise ValueError(
            f"{rows:,} rows × {columns:,} columns is past the limit of"
            f" {MAX_ROWS:,} × {MAX_FEATURES:,}"
        )


def _check_finite(X: Any, base: int) -> None:
    from scipy import sparse

    if not np.isfinite(X.data if sparse.issparse(X) else X).all():
        cells = sparse.coo_array(X)
        at = np.isfinite(cells.data).argmin()
        place = f"row {cells.row[at] + 1}, column {cells.col[at] + base}"
        raise ValueError(f"{place}: {cells.data[at]} is not finite")
