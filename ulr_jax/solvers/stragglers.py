"""A loop that, under `vmap`, stops working on the members that have finished.

A vmapped `while_loop` runs every member until the slowest ends. Most folds need three steps and
a few need fifteen, so those few are gathered into a smaller batch.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap

from ulr_jax.tracing import mapped_axes, on_cpu

_LEAST_BATCH = 16


def least_batch(work: int) -> int | None:
    """The smallest batch from which it pays to gather, if a member's step takes `work` products.

    Gathering doubles the time to compile a batch, and adds kernels to each step. None says that
    the members are too small for it ever to pay.
    """
    if on_cpu():
        return _LEAST_BATCH if work >= 2**15 else None
    return max(_LEAST_BATCH, 2**28 // work)


def while_each[State](
    unfinished: Callable[[Any, State], Array],
    advance: Callable[[Any, State], State],
    inputs: Any,
    state: State,
    least: int,
    together_first: bool,
) -> State:
    """`state = advance(inputs, state)` while `unfinished(inputs, state)`.

    Args:
        unfinished: The loop's condition. Like `advance`, it must close over no traced value.
        advance: The loop's body.
        inputs: A pytree of arrays.
        state: A pytree of arrays.
        least: A smaller batch than this runs as `vmap` would run it.
        together_first: Whether the whole batch steps together while many members are unfinished.
            That shares their products, at the price of compiling `advance` twice.
    """

    def loop(inputs: Any, state: State) -> State:
        return lax.while_loop(lambda s: unfinished(inputs, s), lambda s: advance(inputs, s), state)

    def run_batch(mapped: Any, inputs: Any, state: State) -> State:
        axes = (mapped_axes(mapped), 0)
        size = len(jax.tree.leaves(state)[0])
        if size < least:
            return jax.vmap(loop, axes)(inputs, state)
        few = size // (8 if on_cpu() else 16) if together_first else -(-size // 8)

        def pending(state: State) -> Array:
            return jax.vmap(unfinished, axes)(inputs, state)

        def step(inputs: Any, state: State) -> State:
            go, stepped = unfinished(inputs, state), advance(inputs, state)
            return jax.tree.map(lambda new, old: jnp.where(go, new, old), stepped, state)

        def finish_few(state: State) -> State:
            index = jnp.argsort(~pending(state))[:few]
            own = jax.tree.map(lambda flag, leaf: leaf[index] if flag else leaf, mapped, inputs)
            done = jax.vmap(loop, axes)(own, jax.tree.map(lambda leaf: leaf[index], state))
            return jax.tree.map(lambda leaf, new: leaf.at[index].set(new), state, done)

        if together_first:
            state = lax.while_loop(
                lambda s: pending(s).sum() > 2 * few,
                lambda s: jax.vmap(step, axes)(inputs, s),
                state,
            )
        return lax.while_loop(lambda s: pending(s).any(), finish_few, state)

    def batched(mapped: Any) -> Callable[[Any, State], State]:
        """The loop over one leading axis, into which a further `vmap` folds its own."""
        run = custom_vmap(lambda inputs, state: run_batch(mapped, inputs, state))

        @run.def_vmap
        def merge(size: int, flags: Any, inputs: Any, state: State) -> tuple[State, Any]:
            state = _broadcast(size, flags[1], state)
            pairs = zip(jax.tree.leaves(flags[0]), jax.tree.leaves(mapped), strict=True)
            if any(outer and not inner for outer, inner in pairs):
                # Merging would copy what the inner members share, such as their features.
                return _all_mapped(jax.vmap(run.fun, (mapped_axes(flags[0]), 0))(inputs, state))

            def flat(outer: bool, inner: bool, leaf: Array) -> Array:
                return _flatten(_broadcast(size, outer, leaf)) if inner else leaf

            inputs = jax.tree.map(flat, flags[0], mapped, inputs)
            state = batched(mapped)(inputs, jax.tree.map(_flatten, state))
            return _all_mapped(jax.tree.map(lambda x: x.reshape(size, -1, *x.shape[1:]), state))

        return run

    single = custom_vmap(loop)

    @single.def_vmap
    def batch(size: int, flags: Any, inputs: Any, state: State) -> tuple[State, Any]:
        return _all_mapped(batched(flags[0])(inputs, _broadcast(size, flags[1], state)))

    return single(inputs, state)


def _broadcast(size: int, mapped: Any, tree: Any) -> Any:
    return jax.tree.map(
        lambda flag, leaf: leaf if flag else jnp.broadcast_to(leaf, (size, *jnp.shape(leaf))),
        mapped,
        tree,
    )


def _flatten(leaf: Array) -> Array:
    return leaf.reshape(-1, *leaf.shape[2:])


def _all_mapped(tree: Any) -> tuple[Any, Any]:
    return tree, jax.tree.map(lambda _: True, tree)
