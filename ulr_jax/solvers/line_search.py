"""Backtracking by Armijo's rule, one trial point at a time.

It has no loop of its own, so in a batch one fit can shorten its step while the others move on.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from ulr_jax.solvers.batching import only_if
from ulr_jax.solvers.problem import Problem

_SUFFICIENT_DECREASE = 1e-4
_SHORTEST_STEP = 1e-20


class Line(NamedTuple):
    """The best point so far, and the step to try from it."""

    params: Array
    value: Array
    gradient: Array
    direction: Array
    decrement: Array
    """The objective's rate of fall along `direction`: the squared Newton decrement."""
    length: Array
    """The multiple of `direction` to try next. Zero asks for an evaluation at `params` itself."""


class Trial(NamedTuple):
    params: Array
    value: Array
    gradient: Array
    step: Array
    accepted: Array


def try_step(problem: Problem, line: Line, needs_value: Array | None = None) -> Trial:
    """Evaluates the line's next point, and says whether it is low enough to move to.

    Where `needs_value` is False, the value is estimated from the gradients at both ends of the
    step, by the trapezoid rule. That saves a logarithm for each row.
    """
    in_place = line.length == 0
    params = jnp.where(in_place, line.params, line.params + line.length * line.direction)
    value, gradient = problem.value_and_grad(params)
    step = params - line.params
    estimate = problem.slope(line.params, (line.gradient + gradient) / 2, step)
    if needs_value is not None:
        value = only_if(
            needs_value, lambda: problem.value_and_grad(params)[0], line.value + estimate
        )
    wanted, change = -_SUFFICIENT_DECREASE * line.length * line.decrement, value - line.value
    # Near the optimum, values differ by less than their rounding, but gradients still tell.
    rounding = 100 * jnp.finfo(params.dtype).eps * jnp.abs(value)
    lower = (change < wanted) | ((change <= rounding) & (estimate < wanted))
    finite = jnp.isfinite(value + gradient.sum())
    return Trial(params, value, gradient, step, finite & (in_place | lower))


def shorten(line: Line, rejected: Trial) -> tuple[Line, Array]:
    """The line with a shorter step, and whether that step is too short to be worth trying.

    The new length is at the minimum of a parabola, but between a tenth and half of the last.
    """
    fall = line.length * line.decrement
    minimum = fall / (2 * (rejected.value - line.value + fall))
    length = line.length * jnp.where(minimum > 0.1, jnp.minimum(minimum, 0.5), 0.1)
    return line._replace(length=length), ~(length > _SHORTEST_STEP) | jnp.all(rejected.step == 0)
