"""Sparse features: checked, scaled and laid out once, for any number of fits."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ulr_jax.matrices.chunks import ChunkedMatrix, cut_into_chunks, plan_chunks
from ulr_jax.matrices.compressed import (
    Compressed,
    accept_on_device,
    accept_on_host,
    check_outline,
    check_range,
    transpose_on_host,
)
from ulr_jax.matrices.frame import Frame, scale_for, split_centre, uncentred
from ulr_jax.tracing import AnyArray, is_concrete, on_cpu, pytree, working_dtype

_TRACED_WIDTH = 8


@pytree
class SparseMatrix:
    """A sparse (m, d) matrix that can pass through `jit`, and is never made dense.

    Build it with `from_scipy` or `from_jax`. Outside `jit` every function also takes those
    libraries' matrices directly, and lays them out anew on each call.

    Attributes:
        stored: The entries, in `frame`. Only columns without zeros are centred.
        frame: The centre and scale of each column.
        valid: False if traced input held an index out of range.
    """

    stored: ChunkedMatrix
    frame: Frame
    valid: AnyArray

    @property
    def shape(self) -> tuple[int, int]:
        return self.stored.shape

    def dot(self, vector: Array) -> Array:
        """X v."""
        centre = self.frame.centre + self.frame.centre_low
        return self.stored.dot(vector / self.frame.scale) + jnp.sum(centre * vector)

    def transpose_dot(self, vector: Array) -> Array:
        """Xᵀ v."""
        centre = self.frame.centre + self.frame.centre_low
        return self.stored.transpose_dot(vector) / self.frame.scale + centre * vector.sum()

    def uncentred(self) -> "SparseMatrix":
        """The same matrix in a frame that leaves zero at zero."""
        old, new = self.frame, uncentred(self.frame)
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
        rows, columns = matrix.shape
        if on_cpu():
            by_columns = transpose_on_host(by_rows, matrix.shape)
        else:
            by_rows = jax.device_put(by_rows)
            by_columns = _transpose(by_rows, columns)
        plans = tuple(plan_chunks(np.diff(np.asarray(part[0]))) for part in (by_rows, by_columns))
        stored, centre, scale = _lay_out(by_rows, by_columns, (rows, columns), plans)
        high, low = split_centre(np, shift + np.asarray(centre, float))
        return cls(stored, Frame(high, low, np.asarray(scale)), np.True_)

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


@functools.partial(jax.jit, static_argnums=1)
def _transpose(by_rows: Compressed, columns: int) -> Compressed:
    pointers, indices, values = by_rows
    positions = jnp.arange(len(indices), dtype=jnp.int32)
    keys, order = lax.sort((indices, positions), num_keys=1)
    rows = jnp.cumsum(jnp.zeros_like(positions).at[pointers[1:-1]].add(1, mode="drop"))
    return _pointers(keys, columns), rows[order], None if values is None else values[order]


def _pointers(sorted_indices: Array, size: int) -> Array:
    return jnp.searchsorted(sorted_indices, jnp.arange(size + 1)).astype(jnp.int32)


@functools.partial(jax.jit, static_argnums=(2, 3))
def _lay_out(
    by_rows: Compressed,
    by_columns: Compressed,
    shape: tuple[int, int],
    plans: tuple[tuple[int, int], ...],
) -> tuple[ChunkedMatrix, Array, Array]:
    rows, columns = shape
    row_chunks = cut_into_chunks(*by_rows, columns, *plans[0])
    column_chunks = cut_into_chunks(*by_columns, rows, *plans[1])
    pointers, _, values = by_columns
    if values is None:
        ones = jnp.ones(columns, working_dtype())
        return ChunkedMatrix(row_chunks, column_chunks), 0 * ones, ones

    # The median of three entries sets each column's frame, whatever one wild row holds.
    lengths = jnp.diff(pointers)
    places = (0 * lengths, lengths // 2, lengths - 1)
    a, b, c = (lax.stop_gradient(values).at[pointers[:-1] + at].get(mode="clip") for at in places)
    low, high = jnp.minimum(a, jnp.minimum(b, c)), jnp.maximum(a, jnp.maximum(b, c))
    middle = jnp.clip(c, jnp.minimum(a, b), jnp.maximum(a, b))
    full = lengths == rows
    nearer = jnp.minimum(middle - low, high - middle)
    distance = jnp.where(
        full & (high > low), jnp.where(nearer > 0, nearer, high - low), abs(middle)
    )
    # The ridge's own geometry suits sparse data, so only extreme columns are rescaled.
    extreme = (lengths > 0) & ((distance > 4) | (distance < 2.0**-10))
    centre = jnp.where(full, middle, 0)
    scale = jnp.where(extreme, scale_for(jnp, distance), 1)

    return ChunkedMatrix(row_chunks, column_chunks).shifted(centre, scale), centre, scale


@jax.jit
def _from_traced(matrix: Any) -> SparseMatrix:
    rows, columns = matrix.shape
    inside = ((matrix.indices >= 0) & (matrix.indices < np.array([matrix.shape]))).all(axis=1)
    valid = jnp.all(inside | (matrix.data == 0))
    indices = jnp.where(inside[:, None], matrix.indices, np.array([matrix.shape]))
    matrix = type(matrix)((matrix.data.astype(working_dtype()), indices), shape=matrix.shape)
    matrix = matrix.sum_duplicates(nse=matrix.nse, remove_zeros=False)
    row, column = matrix.indices.astype(jnp.int32).T
    by_rows = (_pointers(row, rows), column, matrix.data)
    plans = tuple((_TRACED_WIDTH, matrix.nse // _TRACED_WIDTH + size) for size in matrix.shape)
    stored, centre, scale = _lay_out(by_rows, _transpose(by_rows, columns), matrix.shape, plans)
    return SparseMatrix(stored, Frame(centre, jnp.zeros_like(centre), scale), valid)
