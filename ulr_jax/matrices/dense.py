"""Features held as one array."""

import math

import jax
import jax.numpy as jnp
from jax import Array, lax

from ulr_jax.tracing import AnyArray, matmul, on_cpu, pytree, repeat_along

_FEW_COLUMNS = 16


@pytree
class DenseMatrix:
    """An (m, d) array behind the `Matrix` interface."""

    values: AnyArray
    transposed: Array | None = None

    def for_batches(self) -> "DenseMatrix":
        """Adds a transposed copy of a small matrix, which a CPU would remake for every product."""
        if on_cpu() and self.values.size <= 2**17:
            return DenseMatrix(self.values, lax.optimization_barrier(self.values.T))
        return self

    @property
    def shape(self) -> tuple[int, int]:
        return self.values.shape

    def dot(self, vector: Array) -> Array:
        if self.transposed is not None:
            return matmul(vector, self.transposed)
        # With the vector first, `vmap` gives one product with the batch as its leading axis.
        contract = (((0,), (1,)), ((), ()))
        return lax.dot_general(vector, self.values, contract, precision=lax.Precision.HIGHEST)

    def transpose_dot(self, vector: Array) -> Array:
        if self.transposed is not None and self.shape[1] < _FEW_COLUMNS:
            return matmul(self.transposed, vector)
        return matmul(vector, self.values)

    def squared(self) -> "DenseMatrix":
        return DenseMatrix(jnp.square(self.values))

    def gram(self, weights: Array) -> Array:
        rows, columns = self.shape
        if self.transposed is not None and columns < _FEW_COLUMNS:
            # Under `vmap`, this is one product for all the members' Hessians.
            augmented = _augmented(self.values)
            pairs = lax.optimization_barrier(augmented[:, None] * augmented[None, :])
            return matmul(pairs, weights)
        block = gram_block(columns)
        if rows <= max(block, min(4096, 2**16 // (columns + 1))):
            return _gram(self.values, weights)
        parts = even_parts(rows)  # A block takes rows from each, so that none leaves its device.
        length, blocks = rows // parts, -(-rows // block)
        size = -(-length // blocks)
        all_values = self.values.reshape(parts, length, columns)
        all_weights = weights.reshape(parts, length)

        def add_block(total: Array, first: Array) -> tuple[Array, None]:
            # The last block steps back to stay in bounds; rows seen before get no weight.
            start = jnp.minimum(first, length - size)
            new = (start + jnp.arange(size) >= first)[None, :]
            own = jnp.where(new, lax.dynamic_slice_in_dim(all_weights, start, size, 1), 0)
            values = lax.dynamic_slice_in_dim(all_values, start, size, 1)
            return total + _gram(values.reshape(parts * size, columns), own.ravel()), None

        zero = jnp.zeros((columns + 1, columns + 1), weights.dtype)
        return lax.scan(add_block, zero, jnp.arange(blocks) * size)[0]


def even_parts(rows: int) -> int:
    """The most parts that these rows can be sharded into. A trace cannot see whether they are."""
    return math.gcd(rows, jax.device_count())


def gram_block(columns: int) -> int:
    """How many rows `gram` copies at a time."""
    return max(1024, (2**13 if on_cpu() else 2**24) // (columns + 1))


def _augmented(values: Array) -> Array:
    """[X, 1]ᵀ."""
    return jnp.pad(values.T, ((0, 1), (0, 0)), constant_values=1)


def _gram(values: Array, weights: Array) -> Array:
    augmented = _augmented(values)
    return matmul(augmented * repeat_along(weights, len(augmented)), augmented.T)
