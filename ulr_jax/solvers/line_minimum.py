"""Moving along a direction to the minimum, for the price of one product with X and one with Xᵀ."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from ulr_jax.likelihood.datafit import LinearDatafit
from ulr_jax.solvers.batching import retrying
from ulr_jax.solvers.problem import Problem
from ulr_jax.tracing import AnyArray, inner


class Move(NamedTuple):
    best: Array
    """The multiple of the step at which the minimum lies; zero if the step leads nowhere."""
    length: Array
    """The multiple taken."""
    gradient_change: Array
    place: Any
    """What the next move needs to know about the point reached."""


Mover = Callable[[Any, Array, Array, AnyArray], Move]
"""Takes the last `place`, a step, the objective's rate of fall along it, and the longest length."""


def _newton_length(fall: Array, curvature: Array) -> Array:
    return jnp.where((fall > 0) & (curvature > 0), fall / curvature, 0)


def follow_model(problem: Problem, params: Array) -> tuple[Mover, None]:
    """Moves on the quadratic model at `params`."""
    product = problem.hessian_product(params)

    def move(place: None, step: Array, fall: Array, longest: AnyArray) -> Move:
        image = product(step)
        best = _newton_length(fall, inner(step, image))
        length = jnp.minimum(best, longest)
        return Move(best, length, length * image, None)

    return move, None


def follow_loss(problem: Problem, params: Array) -> tuple[Mover, tuple[Array, Array]]:
    """Moves on the objective itself. Its place is the rows' logits and residuals.

    A problem that may diverge stays on the model, since Newton's steps are what show separation.
    """
    loss, on_model = problem.loss, problem.may_diverge
    assert isinstance(loss, LinearDatafit)

    def move(place: tuple[Array, Array], step: Array, fall: Array, longest: AnyArray) -> Move:
        logits, residuals = place
        change = loss.linear(step)
        bend, ridge = loss.curvature_at(logits)(change), inner(problem.l2 * step, step)

        def shorten(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            best = carry[0] / 4
            length = jnp.minimum(best, longest)
            midway, end = (
                loss.residuals_at(logits + part * length * change) - residuals for part in (0.5, 1)
            )
            # The slope only rises, so these two bound its mean over the step.
            rise = inner(midway + end, change) + 1.5 * length * ridge
            return best, end, ~on_model & (rise > 2 * fall) & (best > 0)

        best = _newton_length(fall, inner(change, bend) + ridge)
        first = (4 * best, residuals, jnp.asarray(True))
        best, difference, _ = retrying(shorten, lambda carry: carry[2], first)
        length = jnp.minimum(best, longest)
        difference = jnp.where(on_model, length * bend, difference)
        place = (logits + jnp.where(on_model, 0, length) * change, residuals + difference)
        return Move(best, length, loss.pull_back(difference) + length * problem.l2 * step, place)

    logits = loss.predictor(params)
    return move, (logits, loss.residuals_at(logits))
