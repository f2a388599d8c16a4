"""Work on many rows in bounded memory, a block at a time. Rows lie along the last axis."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ulr_jax.devices import block_cells
from ulr_jax.tracing import AnyArray, namespace


def block_size(numbers_per_row: int, sharded: bool) -> int:
    """How many rows to take at a time. Blocks would cut across the shares of several devices."""
    # Derivatives hold a block's numbers many times over, hence the small share.
    cells = block_cells(cpu=2**16, share=1 / 400)
    return 2**31 if sharded else max(256, cells // max(numbers_per_row, 1))


def block_of(data: Any, rows: int, first: jax.Array, size: int) -> tuple[Any, jax.Array]:
    """`size` rows from `first` on; and which are fresh, as the last two blocks overlap."""
    start = jnp.minimum(first, rows - size)

    def cut(array: AnyArray) -> AnyArray:
        whole = array.shape[-1:] != (rows,) or size == rows
        return array if whole else lax.dynamic_slice_in_dim(array, start, size, axis=-1)

    return jax.tree.map(cut, data), start + jnp.arange(size, dtype=first.dtype) >= first


def map_rows(
    function: Callable[[Any, AnyArray], tuple[Any, Any]], data: Any, weights: AnyArray, size: int
) -> tuple[Any, Any]:
    """Runs `function(data, weights)` on about `size` rows at a time.

    It returns arrays over its rows, which are joined, and weighted sums, which are added up.
    """
    rows = len(weights)
    if rows <= size or namespace(data, weights) is np:
        return function(data, weights)
    blocks = -(-rows // size)
    size = -(-rows // blocks)

    @jax.checkpoint  # Derivatives recompute a block, rather than hold all its steps.
    def run(first: jax.Array) -> tuple[Any, Any]:
        (block, own), fresh = block_of((data, weights), rows, first, size)
        return function(block, jnp.where(fresh, own, 0))

    def widen(leaf: jax.ShapeDtypeStruct) -> jax.Array:
        return jnp.zeros((*leaf.shape[:-1], rows if leaf.shape[-1] == size else 1), leaf.dtype)

    def add(state: tuple[Any, Any], first: jax.Array) -> tuple[tuple[Any, Any], None]:
        each, sums = run(first)

        def put(whole: jax.Array, part: jax.Array) -> jax.Array:
            start = jnp.minimum(first, whole.shape[-1] - part.shape[-1])
            return lax.dynamic_update_slice_in_dim(whole, part, start, axis=-1)

        return (jax.tree.map(put, state[0], each), jax.tree.map(jnp.add, state[1], sums)), None

    each, sums = jax.eval_shape(run, jax.ShapeDtypeStruct((), jnp.int32))
    state = jax.tree.map(widen, each), jax.tree.map(jnp.zeros_like, sums)
    return lax.scan(add, state, jnp.arange(blocks, dtype=jnp.int32) * size)[0]
