"""From SciPy's sparse formats to checked, compressed rows."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ulr_jax.matrices.scaling import median, spread_fractions
from ulr_jax.programs import stage
from ulr_jax.tracing import AnyArray, working_dtype

_MAX_INDEX = 2**31 - 2**27  # Positions are int32, with room for padding.
_SAMPLE_ROWS = 15

Compressed = tuple[AnyArray, AnyArray, AnyArray | None]
"""Pointers, indices and values; no values means that all are one."""


def check_range(indices: np.ndarray, size: int, axis: str) -> None:
    if indices.size and not 0 <= indices.min() <= indices.max() < size:
        bad = indices[(indices < 0) | (indices >= size)][0]
        raise ValueError(f"sparse X has {axis} index {bad}, out of range for {size} {axis}s")


def check_outline(matrix: Any) -> None:
    """The checks that need no pass over the entries."""
    if not hasattr(matrix, "tocsr"):
        raise ValueError(f"expected a SciPy sparse matrix, got {type(matrix).__name__}")
    if matrix.ndim != 2 or 0 in matrix.shape or matrix.dtype.kind not in "biuf":
        raise ValueError(
            f"sparse X must be real, of shape (rows, features), got {matrix.dtype} {matrix.shape}"
        )
    if max(*matrix.shape, matrix.nnz) > _MAX_INDEX:
        raise ValueError(f"sparse X may have at most {_MAX_INDEX:,} rows, columns and non-zeros")
    if matrix.format in ("csr", "csc"):
        pointers = matrix.indptr
        fits = len(pointers) == matrix.shape[matrix.format == "csc"] + 1 and pointers[0] == 0
        fits = fits and pointers[-1] <= min(len(matrix.indices), len(matrix.data))
        if not fits or (np.diff(pointers) < 0).any():
            raise ValueError("sparse X has an indptr that does not rise from 0 to its entry count")


def slice_rows(by_rows: Compressed, first: int, last: int) -> Compressed:
    """Rows first..last−1, as views."""
    pointers, indices, values = by_rows
    own = slice(pointers[first], pointers[last])
    kept = None if values is None else values[own]
    return pointers[first : last + 1] - own.start, indices[own], kept


def accept_on_host(matrix: Any) -> tuple[Compressed, AnyArray]:
    """Canonical rows in the working precision, and the offset taken out of each column."""
    matrix = _canonical(matrix)
    if matrix.nnz == 0:
        matrix = type(matrix)(([0.0], ([0], [0])), shape=matrix.shape)
    values, shift = matrix.data[: matrix.nnz], np.zeros(matrix.shape[1])
    pointers, indices = (
        part.astype(np.int32, copy=False) for part in (matrix.indptr, matrix.indices[: matrix.nnz])
    )
    if values[0] == 1 and (values == 1).all():
        return (pointers, indices, None), shift
    if values.dtype.itemsize > working_dtype().itemsize:
        values, shift = _centre_before_narrowing(matrix, values)
    with np.errstate(over="ignore"):
        values = values.astype(working_dtype(), copy=False)
    _check_finite(matrix, values)
    return (pointers, indices, values), shift


def product_on_host(matrix: Any, vectors: np.ndarray) -> np.ndarray:
    """One checked product in float64, which takes far less time than a layout."""
    check_outline(matrix)
    matrix = _checked_csr(matrix)
    _check_finite(matrix, matrix.data[: matrix.nnz])
    return matrix @ vectors.astype(np.float64)


def accept_on_device(matrix: Any) -> Compressed | None:
    """The rows of a matrix that is in order as it is; an accelerator checks that much faster."""
    ready = matrix.format == "csr" and matrix.dtype == working_dtype() and matrix.nnz > 1
    if not ready or matrix.indices.dtype != np.int32:
        return None
    parts = (matrix.indptr, matrix.indices[: matrix.nnz], matrix.data[: matrix.nnz])
    pointers, indices, values = jax.device_put(parts)
    in_order, binary = _inspect(pointers, indices, values, matrix.shape[1])
    return (pointers, indices, None if binary else values) if in_order else None


@stage
def _inspect(pointers: Array, indices: Array, values: Array, columns: int) -> tuple[Array, Array]:
    starts_row = jnp.zeros(len(indices), bool).at[pointers].set(True, mode="drop")
    ascending = jnp.all(starts_row[1:] | (indices[1:] > indices[:-1]))
    sound = jnp.all((indices >= 0) & (indices < columns) & jnp.isfinite(values))
    return ascending & sound, jnp.all(values == 1)


def _checked_csr(matrix: Any) -> Any:
    """SciPy's conversions and products trust the indices."""
    if matrix.format == "coo":
        check_range(matrix.row, matrix.shape[0], "row")
        check_range(matrix.col, matrix.shape[1], "column")
    elif matrix.format == "csr":
        check_range(matrix.indices[: matrix.nnz], matrix.shape[1], "column")
    elif matrix.format == "csc":
        check_range(matrix.indices[: matrix.nnz], matrix.shape[0], "row")
    else:
        if matrix.format == "bsr":
            matrix.copy().check_format(full_check=True)
        return _checked_csr(matrix.tocsr())
    return matrix.tocsr()


def _canonical(matrix: Any) -> Any:
    """Sorted CSR without repeats."""
    matrix = _checked_csr(matrix)
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    return matrix


def _check_finite(matrix: Any, values: np.ndarray) -> None:
    finite = np.isfinite(values)
    if not finite.all():
        position = finite.argmin()
        row = np.searchsorted(matrix.indptr, position, side="right") - 1
        raise ValueError(
            f"sparse X holds {matrix.data[position]} at row {row}, column"
            f" {matrix.indices[position]}; values must be finite in {working_dtype()}"
        )


def _centre_before_narrowing(matrix: Any, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Takes the offset out of columns without zeros, such as dates."""
    rows, columns = matrix.shape
    sampled = matrix[(spread_fractions(_SAMPLE_ROWS) * rows).astype(np.intp)]
    full = np.flatnonzero(np.bincount(sampled.indices, minlength=columns) == _SAMPLE_ROWS)
    if not len(full):
        return values, np.zeros(columns)
    sample = sampled[:, full].toarray().astype(np.float64)
    middle, far = np.zeros(columns), np.zeros(columns, bool)
    with np.errstate(all="ignore"):
        middle[full] = median(np, sample, np.isfinite(sample))
        far[full] = np.abs(middle[full]) > 16 * np.median(np.abs(sample - middle[full]), axis=0)
    if not far.any():
        return values, np.zeros(columns)
    indices = matrix.indices[: len(values)]
    shift = np.where(far & (np.bincount(indices, minlength=columns) == rows), middle, 0.0)
    return (values - shift[indices] if shift.any() else values), shift
