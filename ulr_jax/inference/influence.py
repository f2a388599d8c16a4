"""Variances from each row's influence: the derivative of a fit by that row's count.

Whatever a fit learns from its rows is a function of their counts, so no method needs a formula
of its own. All variances here are of the whitened parameters, whose directions are `root`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from ulr_jax.inference.units import PROBES, Units
from ulr_jax.tracing import map_in_blocks, matmul


class Variance(NamedTuple):
    """The covariance of the whitened parameters, and its parts as predictions need them.

    Attributes:
        total: (p, p).
        own: The same, were the population known.
        shifts: (PROBES, p): how the parameters move with `population`; or None.
        population: Changes in each floating leaf of the population, `PROBES` of each; or None.
    """

    total: Array
    own: Array
    shifts: Array | None = None
    population: list[Array] | None = None


def float_leaves(tree: Any) -> list[Array]:
    return [leaf for leaf in jax.tree.leaves(tree) if is_float(leaf)]


def is_float(leaf: Any) -> bool:
    return jnp.issubdtype(jnp.result_type(leaf), jnp.floating)


def sandwich(score: Callable[[Array], Array], root: Array, units: Units, block: int) -> Variance:
    """For `score(counts)`, the flat gradient. It holds `block` vectors over the rows at a time."""
    push = jax.linearize(score, units.counts)[1]
    pull = jax.linear_transpose(push, units.counts)
    images = map_in_blocks(lambda column: push(units.vary(pull(column)[0])), root.T, block)
    total = matmul(images, root)
    return Variance(total, total)


Push = Callable[[Array, Array], tuple[Array, list[Array]]]
"""From changes in both kinds of count to those in the gradient and in the population."""


def linearise(
    score: Callable[[Array, Array], tuple[Array, Any, Any]], counts: Array
) -> tuple[Push, Any]:
    """The derivative of a fit that first learns a population, and the value that it hands back.

    `score` takes the counts that weigh the loss, and those that the population is learned from.
    It gives the flat gradient, that population, and any other value.
    """

    def floats(own: Array, learning: Array) -> tuple[tuple[Array, list[Array]], Any]:
        gradient, population, extra = score(own, learning)
        return (gradient, float_leaves(population)), extra

    return jax.linearize(floats, counts, counts, has_aux=True)[1:]


def two_stage(
    push: Push, root: Array, units: Units, block: int, model_based: Array | None
) -> Variance:
    """For a fit that first learns a population.

    Args:
        push: From `linearise`.
        root: The whitened parameters' directions.
        units: The data's.
        block: How many derivatives to take at a time.
        model_based: The variance under the model, were the population known; None for robust ones.
    """

    def gram(influence: Array) -> Array:
        return matmul(jax.vmap(units.vary)(influence), influence.T)

    counts = units.counts
    pull = jax.linear_transpose(lambda own, learning: push(own, learning)[0], counts, counts)
    direct, indirect = map_in_blocks(pull, root.T, block)

    def move(index: Array) -> tuple[Array, list[Array]]:
        change = units.probe(index)
        return -matmul(indirect, change), push(jnp.zeros_like(change), change)[1]

    moves = map_in_blocks(move, jnp.arange(PROBES), block)
    if model_based is None:
        return Variance(gram(direct + indirect), gram(direct), *moves)
    # The population depends on the readings alone, and given them the score has mean zero.
    return Variance(model_based + gram(indirect), model_based, *moves)
