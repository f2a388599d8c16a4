"""Features held as one array."""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap

from ulr_jax.tracing import AnyArray, contract, mapped_axes, matmul, on_cpu, pytree, repeat_along

LEAST_GRAM_ROWS = 1024
_FEW_COLUMNS = 16
_MOST_SMALL_CELLS = 2**17
_CACHED_CELLS, _ACCELERATOR_CELLS = 2**13, 2**24

_Gram = Callable[[Array, Array], Array]


@pytree
class DenseMatrix:
    """An (m, d) array behind the `Matrix` interface."""

    values: AnyArray
    transposed: Array | None = None

    def for_batches(self) -> "DenseMatrix":
        """Adds a transposed copy of a small matrix, which a CPU would remake for every product."""
        if on_cpu() and self.values.size <= _MOST_SMALL_CELLS:
            return DenseMatrix(self.values, lax.optimization_barrier(self.values.T))
        return self

    @property
    def shape(self) -> tuple[int, int]:
        return self.values.shape

    def dot(self, vector: Array) -> Array:
        if self.transposed is not None:
            return matmul(vector, self.transposed)
        return self._product(1, vector)

    def transpose_dot(self, vector: Array) -> Array:
        if self.transposed is not None and self.shape[1] < _FEW_COLUMNS:
            return matmul(self.transposed, vector)
        return self._product(0, vector)

    def _product(self, axis: int, vector: Array) -> Array:
        large = on_cpu() and self.values.size > _MOST_SMALL_CELLS
        return (_large_product if large else _vector_first)(axis, self.values, vector)

    def squared(self) -> "DenseMatrix":
        return DenseMatrix(jnp.square(self.values))

    def gram(self, weights: Array) -> Array:
        if self.transposed is not None and self.shape[1] < _FEW_COLUMNS:
            # Under `vmap`, this is one product for all the members' Hessians.
            augmented = _augmented(self.values)
            pairs = lax.optimization_barrier(augmented[:, None] * augmented[None, :])
            return matmul(pairs, weights)
        if on_cpu():
            return _gram_in_blocks(self.values, weights, _CACHED_CELLS)
        return _accelerator_gram(self.values, weights)


def _vector_first(axis: int, values: Array, vector: Array) -> Array:
    """The sum along `axis`. So written, `vmap` gives one product with the batch leading."""
    return contract(vector, values, axes=(0, axis))


def _matrix_first(axis: int, values: Array, vector: Array) -> Array:
    """For a CPU, where the default precision is full, and `HIGHEST` forgoes the tiled kernel."""
    return contract(values, vector, axes=(axis, 0), precision=lax.Precision.DEFAULT)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _large_product(axis: int, values: Array, vector: Array) -> Array:
    """For one vector, `_vector_first` takes a CPU up to twenty times as long on some shapes."""
    cpu, other = (functools.partial(each, axis) for each in (_matrix_first, _vector_first))
    single = custom_vmap(lambda *arrays: lax.platform_dependent(*arrays, cpu=cpu, default=other))

    @single.def_vmap
    def batch(size: int, mapped: list[bool], *arrays: Array) -> tuple[Array, bool]:
        if size == 1:  # As in a block of one fold.
            own = (array[0] if flag else array for flag, array in zip(mapped, arrays, strict=True))
            return single(*own)[None], True
        return jax.vmap(other, mapped_axes(mapped))(*arrays), True

    return single(values, vector)


@_large_product.defjvp
def _large_product_jvp(
    axis: int, primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    # `custom_vmap` has no transpose, so derivatives take the plain route.
    return jax.jvp(functools.partial(_vector_first, axis), primals, tangents)


def even_parts(rows: int) -> int:
    """The most parts that these rows can be sharded into. A trace cannot see whether they are."""
    return math.gcd(rows, jax.device_count())


def _gram_in_blocks(values: Array, weights: Array, cells: int) -> Array:
    """The sum over blocks of rows, each of which is copied and has about so many `cells`."""
    rows, columns = values.shape
    block = max(LEAST_GRAM_ROWS, cells // (columns + 1))
    if rows <= max(block, min(4096, 2**16 // (columns + 1))):
        return _gram(values, weights)
    parts = even_parts(rows)  # A block takes rows from each, so that none leaves its device.
    length, blocks = rows // parts, -(-rows // block)
    size = -(-length // blocks)
    values, weights = values.reshape(parts, length, columns), weights.reshape(parts, length)

    def add_block(total: Array, first: Array) -> tuple[Array, None]:
        # The last block steps back to stay in bounds; rows seen before get no weight.
        start = jnp.minimum(first, length - size)
        new = (start + jnp.arange(size) >= first)[None, :]
        own = jnp.where(new, lax.dynamic_slice_in_dim(weights, start, size, 1), 0)
        block = lax.dynamic_slice_in_dim(values, start, size, 1)
        return total + _gram(block.reshape(parts * size, columns), own.ravel()), None

    zero = jnp.zeros((columns + 1, columns + 1), weights.dtype)
    return lax.scan(add_block, zero, jnp.arange(blocks) * size)[0]


def _gram_with(cells: int) -> _Gram:
    return lambda values, weights: _gram_in_blocks(values, weights, cells)


def _sharing_cells(gram: Callable[[int], _Gram], cells: int) -> _Gram:
    """`gram(cells)`, where the members of a batch share the cells between them."""
    shared = custom_vmap(gram(cells))

    @shared.def_vmap
    def divide(size: int, mapped: list[bool], *arrays: Array) -> tuple[Array, bool]:
        axes = mapped_axes(mapped)
        batch = _sharing_cells(lambda own: jax.vmap(gram(own), axes), cells // size)
        return batch(*arrays), True

    return shared


@jax.custom_jvp
def _accelerator_gram(values: Array, weights: Array) -> Array:
    return _sharing_cells(_gram_with, _ACCELERATOR_CELLS)(values, weights)


@_accelerator_gram.defjvp
def _accelerator_gram_jvp(
    primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    # `custom_vmap` has no transpose, so derivatives take blocks that suit any batch.
    return jax.jvp(_gram_with(_CACHED_CELLS), primals, tangents)


def _augmented(values: Array) -> Array:
    """[X, 1]ᵀ."""
    return jnp.pad(values.T, ((0, 1), (0, 0)), constant_values=1)


def _gram(values: Array, weights: Array) -> Array:
    augmented = _augmented(values)
    return matmul(augmented * repeat_along(weights, len(augmented)), augmented.T)
