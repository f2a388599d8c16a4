"""Control flow that stays control flow under `vmap`.

With a batched condition, `lax.cond` runs both branches and `lax.while_loop` masks every array in
its state. A condition that the whole batch shares does neither.
"""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap

from ulr_jax.tracing import AnyArray, on_cpu, select


@custom_vmap
def any_in_batch(condition: Array) -> Array:
    """`condition`; under `vmap`, whether it holds for any problem of the batch."""
    return condition


@any_in_batch.def_vmap
def _over_batch(size: int, mapped: list[bool], condition: Array) -> tuple[Array, bool]:
    return any_in_batch(condition.any()), False


def only_if[T](condition: AnyArray, compute: Callable[[], T], otherwise: T) -> T:
    """`compute()` if `condition` holds. A batch skips the work unless some problem needs it."""
    condition = jnp.asarray(condition)
    return lax.cond(
        any_in_batch(condition), lambda: select(condition, compute(), otherwise), lambda: otherwise
    )


def retrying[T](attempt: Callable[[T], T], failed: Callable[[T], Array], first: T) -> T:
    """Repeats `attempt` while the result has `failed`, as `first` must have.

    One attempt nearly always serves. An accelerator makes it before the loop, since each test of a
    loop's condition is a read by the host. A CPU would only have more to compile.
    """
    return lax.while_loop(failed, attempt, first if on_cpu() else attempt(first))
