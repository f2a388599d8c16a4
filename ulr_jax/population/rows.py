"""Loops and branches over rows that NumPy and JAX can both run.

A population is learned by one body of code. Small NumPy data run it in NumPy, which has nothing
to compile; other data run it as compiled stages. Rows lie along the last axis, where a length of
one stands for all of them.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ulr_jax.measurement.readings import Readings
from ulr_jax.programs import eager
from ulr_jax.tracing import AnyArray, is_concrete, namespace, select

_HOST_ROWS = 2**13
_HOST_NUMBERS = 2**20
_EMBEDDED_NUMBERS = 2**21  # More would be slow to compile as constants.


def suits_numpy(rows: int, numbers_per_row: int) -> bool:
    """Whether NumPy finishes such work long before XLA could compile it."""
    return rows <= _HOST_ROWS and rows * numbers_per_row <= _HOST_NUMBERS


@contextlib.contextmanager
def on_host(readings: Readings, *others: object) -> Iterator[bool]:
    """Whether NumPy should lead the work on these arrays, which then runs now, even under a trace.

    A program that is traced for its penalty alone thus holds a finished posterior.
    """
    known = is_concrete(readings, others) and not readings.sharded
    if known and (eager() or readings.covariance_size <= _EMBEDDED_NUMBERS):
        with jax.core.eval_context(), np.errstate(all="ignore"):
            yield True
    else:
        yield False


def to_host[T](tree: T) -> T:
    return jax.tree.map(np.asarray, tree)


def constant[T](tree: T) -> T:
    """`tree`, with no derivative."""
    return tree if is_concrete(tree) else lax.stop_gradient(tree)


def choose[T](condition: AnyArray, if_true: T, if_false: T) -> T:
    """One of two pytrees, both computed already."""
    if is_concrete(condition):
        return if_true if condition else if_false
    return select(condition, if_true, if_false)


def branch[T](condition: AnyArray, compute: Callable[[], T], otherwise: T) -> T:
    """`compute()` if `condition` holds. Where that is known, nothing else is traced or run."""
    if is_concrete(condition):
        return compute() if condition else otherwise
    return lax.cond(condition, compute, lambda: otherwise)


def repeat_while[T](unfinished: Callable[[T], AnyArray], advance: Callable[[T], T], state: T) -> T:
    if namespace(state) is jnp:
        return lax.while_loop(unfinished, advance, state)
    while unfinished(state):
        state = advance(state)
    return state


def repeat[T](count: int, advance: Callable[[T], T], state: T, xp: Any) -> T:
    if xp is jnp:
        return lax.scan(lambda state, _: (advance(state), None), state, length=count)[0]
    for _ in range(count):
        state = advance(state)
    return state


def map_leading[T](function: Callable[[Any], T], inputs: Any, count: AnyArray, xp: Any) -> T:
    """`function` of the first `count` entries along the leading axis, and zeros for the rest."""
    length = len(jax.tree.leaves(inputs)[0])

    def entry(at: int) -> Any:
        return jax.tree.map(lambda leaf: leaf[at], inputs)

    if length == 1:
        return jax.tree.map(lambda leaf: leaf[None], function(entry(0)))
    if xp is np:
        results = [function(entry(at)) for at in range(count)]
        results += [jax.tree.map(np.zeros_like, results[0])] * (length - len(results))
        return jax.tree.map(lambda *leaves: np.stack(leaves), *results)
    function = jax.jit(function, inline=True)  # Its trace is then kept for the second use.
    blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(function, entry(0)))
    return lax.map(
        lambda pair: lax.cond(pair[0] < count, function, lambda _: blank, pair[1]),
        (jnp.arange(length, dtype=jnp.result_type(count)), inputs),
    )


def map_first[T](function: Callable[[Any], T], inputs: Any, count: AnyArray, xp: Any) -> T:
    """`map_leading` for JAX, which spends nothing on the rest but has no reverse derivative."""

    def entry(at: AnyArray) -> Any:
        return jax.tree.map(lambda leaf: leaf[at], inputs)

    def fill(at: jax.Array, results: T) -> T:
        put = functools.partial(lax.dynamic_update_index_in_dim, index=at, axis=0)
        return jax.tree.map(put, results, function(entry(at)))

    length, function = len(jax.tree.leaves(inputs)[0]), jax.jit(function, inline=True)
    shapes = jax.eval_shape(function, entry(0))
    blank = jax.tree.map(lambda leaf: xp.zeros((length, *leaf.shape), leaf.dtype), shapes)
    return lax.fori_loop(0 * count, count, fill, blank)


def log_softmax(logits: AnyArray) -> AnyArray:
    """Along the first axis."""
    if not isinstance(logits, np.ndarray):
        return jax.nn.log_softmax(logits, axis=0)
    logits = logits - logits.max(axis=0)
    return logits - np.log(np.exp(logits).sum(axis=0))


def ravel[T](tree: T) -> tuple[AnyArray, Callable[[AnyArray], T]]:
    """The leaves as one vector, and the way back."""
    leaves, structure = jax.tree.flatten(tree)
    ends = np.cumsum([leaf.size for leaf in leaves])

    def unravel(vector: AnyArray) -> T:
        pairs = zip(leaves, ends, strict=True)
        parts = [vector[end - leaf.size : end].reshape(leaf.shape) for leaf, end in pairs]
        return jax.tree.unflatten(structure, parts)

    return namespace(leaves).concatenate([leaf.ravel() for leaf in leaves]), unravel
