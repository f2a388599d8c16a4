"""Sparse features: checked, scaled and laid out once, for any number of fits."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ulr_jax.matrices.chunks import ChunkedMatrix, Chunks
from ulr_jax.matrices.compressed import (
    Compressed,
    accept_on_device,
    accept_on_host,
    check_outline,
    check_range,
)
from ulr_jax.matrices.layout import (
    Plan,
    cut_on_device,
    cut_on_host,
    plan_chunks,
    pointers_of,
    row_lengths,
    transpose_on_device,
    transpose_on_host,
)
from ulr_jax.matrices.scaling import (
    Scaling,
    median,
    scale_for,
    split_centre,
    spread_fractions,
    uncentred,
)
from ulr_jax.programs import stage
from ulr_jax.tracing import AnyArray, is_concrete, on_cpu, pytree, working_dtype

_TRACED_WIDTH = 8
_SAMPLE_ENTRIES = 15


@pytree
class SparseMatrix:
    """A sparse (m, d) matrix that can pass through `jit`, and is never made dense.

    Build it with `from_scipy` or `from_jax`. Outside `jit` every function also takes those
    libraries' matrices directly, and lays them out anew on each call.

    Attributes:
        stored: The entries, in `scaling`. Only columns without zeros are centred.
        scaling: The centre and scale of each column.
        valid: False if traced input held an index out of range.
    """

    stored: ChunkedMatrix
    scaling: Scaling
    valid: AnyArray

    @property
    def shape(self) -> tuple[int, int]:
        return self.stored.shape

    def dot(self, vector: Array) -> Array:
        """X v."""
        centre = self.scaling.centre + self.scaling.centre_low
        return self.stored.dot(vector / self.scaling.scale) + jnp.sum(centre * vector)

    def transpose_dot(self, vector: Array) -> Array:
        """Xᵀ v."""
        centre = self.scaling.centre + self.scaling.centre_low
        return self.stored.transpose_dot(vector) / self.scaling.scale + centre * vector.sum()

    def uncentred(self) -> "SparseMatrix":
        """The same matrix in a scaling that leaves zero at zero."""
        old, new = self.scaling, uncentred(self.scaling)
        stored = self.stored.shifted(
            -(old.centre + old.centre_low) * old.scale, new.scale / old.scale
        )
        return SparseMatrix(stored, new if stored is not self.stored else old, self.valid)

    @classmethod
    def from_scipy(cls, matrix: Any) -> "SparseMatrix":
        """From any of SciPy's sparse formats. Repeated entries add up.

        Raises:
            ValueError: If an index is out of range or a value is not finite.
        """
        check_outline(matrix)
        by_rows, shift = None if on_cpu() else accept_on_device(matrix), 0.0
        if by_rows is None:
            by_rows, shift = accept_on_host(matrix)
        lay_out = _lay_out_for_cpu if on_cpu() else _lay_out_for_accelerator
        stored, centre, scale = lay_out(by_rows, matrix.shape)
        high, low = split_centre(np, shift + np.asarray(centre, float))
        return cls(stored, Scaling(high, low, np.asarray(scale)), np.True_)

    @classmethod
    def from_jax(cls, matrix: Any) -> "SparseMatrix":
        """From a `BCOO` or `BCSR` matrix. Traced values stay differentiable."""
        if matrix.ndim != 2 or matrix.n_batch or matrix.n_dense:
            raise ValueError("a JAX sparse matrix must have two sparse axes and no others")
        matrix = matrix.to_bcoo() if hasattr(matrix, "to_bcoo") else matrix
        if not is_concrete(matrix.data, matrix.indices):
            return _from_traced(matrix)
        from scipy.sparse import coo_array

        values, indices = np.asarray(matrix.data), np.asarray(matrix.indices)
        used = values != 0  # JAX pads with zeros, at indices out of range.
        check_range(indices[used, 0], matrix.shape[0], "row")
        check_range(indices[used, 1], matrix.shape[1], "column")
        return cls.from_scipy(coo_array((values[used], tuple(indices[used].T)), matrix.shape))


def as_sparse(X: Any) -> SparseMatrix | None:
    """`X` as a `SparseMatrix` if it is sparse in any library's form, otherwise None."""
    if isinstance(X, SparseMatrix):
        return X
    if hasattr(type(X), "tocsr"):
        return SparseMatrix.from_scipy(X)
    return SparseMatrix.from_jax(X) if hasattr(type(X), "nse") else None


_Layout = tuple[ChunkedMatrix, AnyArray, AnyArray]
"""A matrix in its scaling, and that scaling's centre and scale."""

_shifted = stage(ChunkedMatrix.shifted)


def _lay_out_for_cpu(by_rows: Compressed, shape: tuple[int, int]) -> _Layout:
    rows, columns = shape
    bands = transpose_on_host(by_rows, columns)
    lengths = row_lengths(bands)
    by_columns = cut_on_host(bands, rows, plan_chunks(lengths))
    del bands
    stored = ChunkedMatrix(
        cut_on_host([by_rows], columns, plan_chunks(row_lengths([by_rows]))), by_columns
    )
    with np.errstate(over="ignore"):
        centre, scale = _scaling(np, by_columns, lengths, rows)
    if centre.any() or (scale != 1).any():
        return _shifted(stored, centre, scale), centre, scale
    return jax.device_put(stored), centre, scale


def _lay_out_for_accelerator(by_rows: Compressed, shape: tuple[int, int]) -> _Layout:
    by_rows = jax.device_put(by_rows)
    by_columns = transpose_on_device(by_rows, shape[1])
    plans = tuple(plan_chunks(np.diff(np.asarray(part[0]))) for part in (by_rows, by_columns))
    return _lay_out_traced(by_rows, by_columns, plans)


@stage(static=("plans",))
def _lay_out_traced(
    by_rows: Compressed, by_columns: Compressed, plans: tuple[Plan, ...]
) -> _Layout:
    rows, columns = len(by_rows[0]) - 1, len(by_columns[0]) - 1
    stored = ChunkedMatrix(
        cut_on_device(by_rows, columns, plans[0]), cut_on_device(by_columns, rows, plans[1])
    )
    centre, scale = _scaling(
        jnp, lax.stop_gradient(stored.by_columns), jnp.diff(by_columns[0]), rows
    )
    return stored.shifted(centre, scale), centre, scale


def _scaling(
    xp: Any, by_columns: Chunks, lengths: AnyArray, rows: int
) -> tuple[AnyArray, AnyArray]:
    """Each column's centre and scale, from medians of its entries, whatever a few rows hold."""
    dtype = working_dtype()
    if by_columns.values is None:
        return xp.zeros(len(lengths), dtype), xp.ones(len(lengths), dtype)
    values = xp.moveaxis(by_columns.values, by_columns.slot_axis, 1)
    counts = -(-lengths // values.shape[1])
    starts = (xp.cumsum(counts) - counts) * values.shape[1]

    def measure(starts: AnyArray, lengths: AnyArray) -> tuple[AnyArray, AnyArray]:
        fractions = spread_fractions(_SAMPLE_ENTRIES).astype(dtype)[:, None]
        places = (fractions * lengths[None, :].astype(dtype)).astype(starts.dtype)
        sample = values.take(starts[None, :] + places, mode="clip")
        centre = xp.where(lengths == rows, median(xp, sample, xp.isfinite(sample)), 0)
        distances = abs(sample - centre[None, :])
        distance = median(xp, distances, distances > 0)
        distance = xp.where(distance > 0, distance, abs(centre))
        return centre, scale_for(xp, xp.where((lengths > 0) & _extreme(distance), distance, 0))

    if xp is not np:
        return measure(starts, lengths)
    # Most columns of wide data are ordinary, and two entries show that at less cost.
    first, last = (abs(values.take(starts + at, mode="clip")) for at in (0, lengths - 1))
    odd = (lengths == rows) | ((lengths > 0) & (_extreme(first) | _extreme(last)))
    centre, scale = np.zeros(len(lengths), dtype), np.ones(len(lengths), dtype)
    centre[odd], scale[odd] = measure(starts[odd], lengths[odd])
    return centre, scale


def _extreme(distance: AnyArray) -> AnyArray:
    """The ridge's own geometry suits sparse data, so only columns of such a size are rescaled."""
    return (distance > 4) | (distance < 2.0**-10)


@stage
def _from_traced(matrix: Any) -> SparseMatrix:
    rows, columns = matrix.shape
    ends = np.array([matrix.shape], np.int32)
    indices = matrix.indices.astype(np.promote_types(matrix.indices.dtype, np.int32))
    inside = ((indices >= 0) & (indices < ends.astype(indices.dtype))).all(axis=1)
    valid = jnp.all(inside | (matrix.data == 0))
    indices = jnp.where(inside[:, None], indices.astype(np.int32), ends)
    matrix = type(matrix)((matrix.data.astype(working_dtype()), indices), shape=matrix.shape)
    matrix = matrix.sum_duplicates(nse=matrix.nse, remove_zeros=False)
    row, column = matrix.indices.astype(jnp.int32).T
    by_rows = (pointers_of(row, rows), column, matrix.data)
    plans = tuple(Plan(_TRACED_WIDTH, matrix.nse // _TRACED_WIDTH + size) for size in matrix.shape)
    stored, centre, scale = _lay_out_traced(by_rows, transpose_on_device(by_rows, columns), plans)
    return SparseMatrix(stored, Scaling(centre, jnp.zeros_like(centre), scale), valid)
