"""Features whose rows are split over devices, which exchange only sums for each feature."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh

from ulr_jax.devices import AXIS, SPLIT, WHOLE, distribute, on_each_device
from ulr_jax.matrices.chunks import ChunkedMatrix, Chunks
from ulr_jax.matrices.compressed import Compressed, slice_rows
from ulr_jax.matrices.dense import DenseMatrix
from ulr_jax.matrices.layout import cut_on_host, plan_chunks, row_lengths, transpose_on_host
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

    def _each(self, product: str, vector: Array, summed: bool) -> Array:
        """One of the parts' products, by name. Results over the columns are `summed`."""

        def local(part: Any, vector: Array) -> Array:
            if isinstance(part, ChunkedMatrix):
                part = jax.tree.map(lambda leaf: leaf[0], part)
            result = getattr(part, product)(vector)
            return lax.psum(result, AXIS) if summed else result

        takes, gives = (SPLIT, WHOLE) if summed else (WHOLE, SPLIT)
        return on_each_device(local, self.mesh, (SPLIT, takes), gives)(self.parts, vector)

    def dot(self, vector: Array) -> Array:
        return self._each("dot", vector, summed=False)

    def transpose_dot(self, vector: Array) -> Array:
        return self._each("transpose_dot", vector, summed=True)

    def gram(self, weights: Array) -> Array:
        return self._each("gram", weights, summed=True)

    def squared(self) -> "RowSharded":
        return replace(self, parts=self.parts.squared())


def shard_matrix(matrix: DenseMatrix | ChunkedMatrix, rows: int, mesh: Mesh) -> RowSharded:
    """Splits `rows` rows evenly. A dense matrix must have that many; a sparse one is padded."""
    parts: Any = matrix
    if isinstance(matrix, ChunkedMatrix):
        if not is_concrete(matrix):
            raise ValueError("sparse rows are split over a mesh outside jit only")
        parts = _split(matrix, rows // mesh.size, mesh.size)
    return RowSharded(distribute(parts, mesh, SPLIT), (rows, matrix.shape[1]), mesh)


def _split(matrix: ChunkedMatrix, rows: int, count: int) -> ChunkedMatrix:
    """`count` matrices of `rows` rows each, laid out alike so that they stack."""
    chunks, columns = jax.device_get(matrix.by_rows), matrix.shape[1]
    indices, values = jax.tree.map(
        lambda slots: np.moveaxis(slots, chunks.slot_axis, 1), (chunks.indices, chunks.values)
    )
    used = indices < columns
    lengths = np.bincount(chunks.owners, used.sum(axis=1), rows * count)
    pointers = np.append(0, lengths.cumsum()).astype(np.int32)
    whole = (pointers, indices[used], None if values is None else values[used])

    def stack(parts: list[list[Compressed]], padding: int) -> Chunks:
        plan = plan_chunks(np.stack([row_lengths(bands) for bands in parts]))
        laid_out = (cut_on_host(bands, padding, plan) for bands in parts)
        return jax.tree.map(lambda *leaves: np.stack(leaves), *laid_out)

    blocks = [slice_rows(whole, first, first + rows) for first in range(0, rows * count, rows)]
    return ChunkedMatrix(
        stack([[block] for block in blocks], columns),
        stack([transpose_on_host(block, columns) for block in blocks], rows),
    )
