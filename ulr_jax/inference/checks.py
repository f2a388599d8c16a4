"""One look at the likelihood two standard errors to either side of each estimate.

It shows, at the cost of two losses for each coefficient, where the likelihood is far from
quadratic and which rows an estimate leans on. Only those are then examined exactly.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from ulr_jax.fitting import TrainingSet
from ulr_jax.inference.curvature import Whitening
from ulr_jax.inference.units import Units
from ulr_jax.solvers.problem import Problem
from ulr_jax.tracing import inner, map_in_blocks, matmul

REACH = 2.0
"""How far to look, in standard errors."""
SUSPECTS = 4


class Surface(NamedTuple):
    """The loss around its optimum, for p parameters and as many reported values.

    Attributes:
        loss: The mean loss there, without penalties.
        total: The weight that it is a mean over.
        rank: How many parameters the data determine.
        root: (p, p): directions in the parameters, as columns, that meet unit curvature.
        slopes: (p, p): row j is how reported value j changes along each of them.
        rises: (p, 2): how much the loss rises when value j moves `REACH` errors up, and down.
        suspects: (p, n): the rows that would move value j most if they were left out.
        moves: (p, n): about how far, in standard errors.
    """

    loss: Array
    total: Array
    rank: Array
    root: Array
    slopes: Array
    rises: Array
    suspects: Array
    moves: Array


def examine(
    problem: Problem,
    member: TrainingSet,
    params: Array,
    whitening: Whitening,
    report: Callable[[Array], Array],
    covariance: Array,
    units: Units,
    block: int,
) -> Surface:
    """Moves each reported value in turn, and the others with it as the curvature says.

    Args:
        problem: The fit's, without Firth's prior.
        member: What it was posed from.
        params: Its optimum.
        whitening: Of its curvature there.
        report: The linear map from flat parameters to flat reported values.
        covariance: Of those values.
        units: The data's.
        block: How many losses to take at a time.
    """
    slopes = jax.vmap(report)(whitening.root.T).T
    stretch = REACH * jnp.sqrt(jnp.diagonal(covariance)) / jax.vmap(inner)(slopes, slopes)
    steps = matmul(slopes, whitening.root.T) * jnp.where(stretch < jnp.inf, stretch, 0)[:, None]
    arguments = (problem, params, steps, member.datafit.weights, units.observation_shares())
    looks = _look(*lax.stop_gradient(arguments), max(1, block // 2))
    loss = problem.loss.value(params)
    return Surface(loss, member.total, whitening.rank, whitening.root, slopes, *looks)


def _look(
    problem: Problem, params: Array, steps: Array, weights: Array, shares: Array, block: int
) -> tuple[Array, Array, Array]:
    loss: Any = problem.loss
    at_optimum = loss.row_losses(params)

    def along(step: Array) -> tuple[Array, Array, Array]:
        step = step.reshape(params.shape)
        # Differences are taken row by row: those of two means would drown in rounding.
        rows = jax.vmap(loss.row_losses)(jnp.stack([params + step, params - step]))
        rows = jnp.where(weights[None] > 0, rows - at_optimum[None], 0)
        rises = matmul(rows, weights)
        # Without a row, the parabola through the three points has its minimum this far away.
        ahead, behind = rows * (weights * shares)[None]
        bend = rises[0] + rises[1] + inner(problem.l2 * step, step) - ahead - behind
        moves = jnp.nan_to_num(jnp.abs(REACH / 2 * (ahead - behind) / bend))
        moves, suspects = lax.top_k(moves, min(SUSPECTS, len(moves)))
        return rises, suspects, moves

    return map_in_blocks(along, steps, block)
