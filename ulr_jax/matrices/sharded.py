"""Features whose rows are split over devices, which exchange only sums for each feature."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh, NamedSharding

from ulr_jax.devices import AXIS, SPLIT, WHOLE, on_each_device
from ulr_jax.matrices.chunks import ChunkedMatrix, Chunks, cut_into_chunks, plan_chunks
from ulr_jax.matrices.dense import DenseMatrix
from ulr_jax.matrices.matrix import Matrix
from ulr_jax.tracing import is_concrete, pytree, static


@pytree
class RowSharded:
    """A `Matrix` made of one matrix on each device. Vectors over rows are split alike.

    Attributes:
        parts: A dense matrix split along its rows, or sparse ones stacked along a leading axis.
    """

    parts: Any
    shape: tuple[int, int] = static()
    mesh: Mesh = static()

    def _each(
        self, product: Callable[[Matrix, Array], Array], vector: Array, summed: bool
    ) -> Array:
        def local(part: Any, vector: Array) -> Array:
            if isinstance(part, ChunkedMatrix):
                part = jax.tree.map(lambda leaf: leaf[0], part)
            return lax.psum(product(part, vector), AXIS) if summed else product(part, vector)

        takes, gives = (SPLIT, WHOLE) if summed else (WHOLE, SPLIT)
        return on_each_device(local, self.mesh, (SPLIT, takes), gives)(self.parts, vector)

    def dot(self, vector: Array) -> Array:
        return self._each(lambda part, own: part.dot(own), vector, summed=False)

    def transpose_dot(self, vector: Array) -> Array:
        return self._each(lambda part, own: part.transpose_dot(own), vector, summed=True)

    def gram(self, weights: Array) -> Array:
        return self._each(lambda part, own: part.gram(own), weights, summed=True)

    def squared(self) -> "RowSharded":
        return replace(self, parts=self.parts.squared())


def shard_matrix(matrix: DenseMatrix | ChunkedMatrix, rows: int, mesh: Mesh) -> RowSharded:
    """Splits `rows` rows evenly. A dense matrix must have that many; a sparse one is padded."""
    parts: Any = matrix
    if isinstance(matrix, ChunkedMatrix):
        if not is_concrete(matrix):
            raise ValueError("sparse rows are split over a mesh outside jit only")
        parts = _split(matrix, rows // mesh.size, mesh.size)
    return RowSharded(
        jax.device_put(parts, NamedSharding(mesh, SPLIT)), (rows, matrix.shape[1]), mesh
    )


def _split(matrix: ChunkedMatrix, rows: int, count: int) -> ChunkedMatrix:
    """`count` matrices of `rows` rows each, laid out alike so that they stack."""
    from scipy.sparse import csr_array

    chunks, columns = matrix.by_rows, matrix.shape[1]
    indices = np.moveaxis(np.asarray(chunks.indices), chunks.slot_axis, 1)
    used = indices < columns
    values = (
        np.ones(indices.shape, bool)
        if chunks.values is None
        else np.moveaxis(np.asarray(chunks.values), chunks.slot_axis, 1)
    )
    lengths = np.bincount(np.asarray(chunks.owners), used.sum(axis=1), rows * count).astype(int)
    whole = csr_array(
        (values[used], indices[used], np.append(0, lengths.cumsum())), (rows * count, columns)
    )
    blocks = [whole[first : first + rows] for first in range(0, rows * count, rows)]
    longest = max(block.nnz for block in blocks) + 1
    cut = jax.jit(cut_into_chunks, static_argnums=(3, 4, 5))

    def stack(parts: list[Any], padding: int) -> Chunks:
        lengths = [np.diff(part.indptr) for part in parts]
        width = plan_chunks(np.concatenate(lengths))[0]
        size = max(1, *(int((-(-length // width)).sum()) for length in lengths))

        def lay_out(part: Any) -> Chunks:
            indices, values = (
                np.pad(a, (0, longest - part.nnz)) for a in (part.indices, part.data)
            )
            kept = None if chunks.values is None else values
            return jax.device_get(cut(part.indptr, indices, kept, padding, width, size))

        return jax.tree.map(lambda *leaves: np.stack(leaves), *map(lay_out, parts))

    return ChunkedMatrix(stack(blocks, columns), stack([block.tocsc() for block in blocks], rows))
