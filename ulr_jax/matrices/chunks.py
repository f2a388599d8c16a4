"""The storage behind sparse products: each row cut into chunks of a few (index, value) slots.

A product is then an unrolled sum of gathers for each chunk and one sorted segment sum, which
XLA runs well on every back end, however uneven the rows are.
"""

import functools
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_batching import custom_vmap

from ulr_jax.tracing import AnyArray, map_in_blocks, mapped_axes, pytree, static


@pytree
class Chunks:
    """A sparse matrix laid out for products from the right.

    Attributes:
        indices: Each slot's column. Padding points one past the last column.
        values: Each slot's value, or None if all are one.
        owners: Each chunk's row, ascending.
        rows: The number of rows.
        slot_axis: The axis of `indices` and `values` that runs along a chunk.
        power: What the values are raised to.
    """

    indices: AnyArray
    values: AnyArray | None
    owners: AnyArray
    rows: int = static()
    slot_axis: int = static()
    power: int = static(1)

    def squared(self) -> "Chunks":
        return self if self.values is None else replace(self, power=2 * self.power)


def _multiply(chunks: Chunks, vectors: Array) -> Array:
    """The product with (columns, ...) `vectors`."""
    trailing = tuple(range(1, vectors.ndim))
    # Were this the same for X and X², the compiler would store each slot's gathers for them both.
    padded = jnp.pad(vectors, [(0, chunks.power)] + [(0, 0)] * len(trailing))
    padded = lax.optimization_barrier(padded)

    def term(slot: int) -> Array:
        take = functools.partial(
            lax.index_in_dim, index=slot, axis=chunks.slot_axis, keepdims=False
        )
        gathered = padded.at[take(chunks.indices)].get(
            mode="promise_in_bounds", wrap_negative_indices=False
        )
        if chunks.values is None:
            return gathered
        values = jnp.expand_dims(take(chunks.values), trailing).astype(vectors.dtype)
        # One factor at a time, or a loop would keep a squared copy of the matrix.
        return functools.reduce(jnp.multiply, [values] * chunks.power, gathered)

    terms = [term(slot) for slot in range(chunks.indices.shape[chunks.slot_axis])]
    sums = lax.optimization_barrier(functools.reduce(jnp.add, terms))
    return jax.ops.segment_sum(
        sums, chunks.owners, chunks.rows, indices_are_sorted=True, mode="promise_in_bounds"
    )


@custom_vmap
def _multiply_batched_last(chunks: Chunks, vectors: Array) -> Array:
    return _multiply(chunks, vectors)


@_multiply_batched_last.def_vmap
def _batch_last(
    size: int, batched: list[AnyArray], chunks: Chunks, vectors: Array
) -> tuple[Array, bool]:
    # Left to itself, `vmap` would put the batch first, and gather with a stride.
    if any(jax.tree.leaves(batched[0])):
        return jax.vmap(_multiply, mapped_axes(batched))(chunks, vectors), True
    side_by_side = jnp.moveaxis(vectors, 0, -1)
    product = _multiply_batched_last(chunks, side_by_side.reshape(len(side_by_side), -1))
    return jnp.moveaxis(product.reshape(-1, *side_by_side.shape[1:]), -1, 0), True


@jax.custom_jvp
def multiply(chunks: Chunks, vector: Array) -> Array:
    """The matrix's product with a vector."""
    return _multiply_batched_last(chunks, vector)


@multiply.defjvp
def _multiply_jvp(primals: tuple[Chunks, Array], tangents: tuple[Chunks, Array]) -> AnyArray:
    # `custom_vmap` has no transpose, so derivatives take the plain route.
    return jax.jvp(_multiply, primals, tangents)


@pytree
class ChunkedMatrix:
    """A sparse matrix and its transpose, behind the `Matrix` interface."""

    by_rows: Chunks
    by_columns: Chunks

    @property
    def shape(self) -> tuple[int, int]:
        return self.by_rows.rows, self.by_columns.rows

    def dot(self, vector: Array) -> Array:
        return multiply(self.by_rows, vector)

    def transpose_dot(self, vector: Array) -> Array:
        return multiply(self.by_columns, vector)

    def squared(self) -> "ChunkedMatrix":
        return ChunkedMatrix(self.by_rows.squared(), self.by_columns.squared())

    def shifted(self, centre: Array, scale: Array) -> "ChunkedMatrix":
        """With each stored entry x as (x − centre) · scale. A matrix of ones stays as it is."""

        def shift(chunks: Chunks, column: Array, padding: int) -> Chunks:
            assert chunks.values is not None
            at, by = (jnp.asarray(part).at[column].get(mode="clip") for part in (centre, scale))
            values = jnp.where(chunks.indices < padding, (chunks.values - at) * by, 0)
            return replace(chunks, values=values)

        if self.by_rows.values is None:
            return self
        (rows, columns), flipped = self.shape, self.by_columns
        return ChunkedMatrix(
            shift(self.by_rows, self.by_rows.indices, columns),
            shift(flipped, jnp.expand_dims(flipped.owners, flipped.slot_axis), rows),
        )

    def gram(self, weights: Array) -> Array:
        size = self.shape[1] + 1

        def column(index: Array) -> Array:
            unit = (jnp.arange(size) == index).astype(weights.dtype)
            weighted = weights * (self.dot(unit[:-1]) + unit[-1])
            return jnp.append(self.transpose_dot(weighted), weighted.sum())

        return map_in_blocks(column, np.arange(size), 16)
