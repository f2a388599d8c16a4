"""Projected conjugate gradients, on Newton's quadratic model or on the objective itself.

Directions come from a BFGS update by the last step alone, on the working set: the parameters that
are non-zero or violate their optimality condition. A parameter that would change sign stops at
zero instead. That is one flat loop of two products a turn, however the set changes.
"""

import dataclasses
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from ulr_jax.solvers.line_minimum import follow_loss, follow_model
from ulr_jax.solvers.linear import Centring, centring
from ulr_jax.solvers.newton_cg import MAX_CG_STEPS, SEPARATING_ACCURACY, MatrixFree, needs_no_step
from ulr_jax.solvers.problem import Problem
from ulr_jax.tracing import AnyArray, inner

_LONGEST_STEP = 8.0  # From zero, in the centred basis, where features are of order one.
_PULL = 3.0  # The gradient, in units of l1, that any column should be ready for.


class _Iterate(NamedTuple):
    point: Array
    gradient: Array
    step: Array
    gradient_change: Array
    reach: Array  # How far along a plain gradient step the minimum is expected.
    gain: Array
    total_gain: Array
    steps: Array
    place: Any


def _within_reach(basis: Centring, problem: Problem, params: Array, gradient: Array) -> Centring:
    """Bounds each parameter's own step. A column whose rows are all saturated has no curvature."""
    violation = jnp.abs(problem.violation(params, gradient))
    if problem.l1 is not None:
        # A column at rest may join later. Its unbounded step would then shorten all the others.
        violation = jnp.maximum(violation, _PULL * problem.l1)
    bound, inverse = (_LONGEST_STEP + jnp.abs(params) / 4) / violation, basis.inverse_diagonal
    too_far = (inverse > bound) | ((inverse == 0) & (bound < jnp.inf))
    return basis._replace(inverse_diagonal=jnp.where(too_far, bound, inverse))


def _direction(state: _Iterate, violation: Array, inverse_diagonal: Array) -> tuple[Array, Array]:
    """The quasi-Newton step, and the multiple of the preconditioned gradient in it."""
    working = (state.point != 0) | (violation != 0)
    step, change = (jnp.where(working, last, 0) for last in (state.step, state.gradient_change))
    scaled = inverse_diagonal * change
    curvature, size = inner(step, change), inner(scaled, change)
    slope, overlap = inner(step, violation), inner(scaled, violation)
    usable = (curvature > 0) & (size > 0)
    reach = jnp.where(usable, curvature / size, state.reach)
    along = jnp.where(usable, slope / curvature, 0)
    momentum = jnp.where(usable, overlap / size - 2 * along, 0)
    return momentum * step - reach * (inverse_diagonal * violation - along * scaled), reach


@dataclasses.dataclass(frozen=True)
class ProjectedCG(MatrixFree):
    """A `Stepper` that needs only products with the features."""

    nonlinear: bool = False
    """Whether to follow a `LinearDatafit` itself, which saves most of Newton's restarts."""

    def propose(
        self, problem: Problem, memory: None, params: Array, gradient: Array, goal: Array
    ) -> Array:
        move, place = (follow_loss if self.nonlinear else follow_model)(problem, params)
        moments = problem.loss.curvature_moments(params)
        basis = centring(moments, problem.l2, problem.free)
        basis = _within_reach(basis, problem, params, gradient)
        usual = 0.01 if self.nonlinear else 0.1
        accuracy = jnp.where(problem.may_diverge, SEPARATING_ACCURACY, usual)
        wanted = goal < jnp.inf
        if problem.l1 is None:
            wanted = ~needs_no_step(problem, moments, gradient, goal)

        def advance(state: _Iterate) -> _Iterate:
            point = state.point
            violation = jnp.where(problem.free, problem.violation(point, state.gradient), 0)
            step, reach = _direction(state, violation, basis.inverse_diagonal)
            longest: AnyArray = jnp.inf
            if problem.l1 is not None:
                side = jnp.sign(jnp.where(point == 0, -violation, point))
                sign = jnp.where(problem.l1 > 0, side, 0)
                step = jnp.where(sign * (point + step) < 0, -point, step)
                to_zero = jnp.where(sign * step < 0, -point / step, jnp.inf)
                longest = to_zero.min()
            fall = -inner(violation, step)
            best, length, gradient_change, place = move(
                state.place, basis.to_params(step), fall, longest
            )
            gradient_change, useful = basis.centre(gradient_change), length > 0
            gained = jnp.where(useful, length * fall * (1 - length / best / 2), 0)
            point += length * step
            if problem.l1 is not None:
                point = jnp.where(to_zero <= length, 0, point)
            return _Iterate(
                point=point,
                gradient=state.gradient + gradient_change,
                step=length * step,
                gradient_change=gradient_change,
                reach=jnp.where(useful, reach, jnp.where(fall == 0, 0, reach / 4)),
                # A step cut short by a zero says nothing about what is left to gain.
                gain=jnp.where(useful, best * fall / 2, jnp.inf),
                total_gain=state.total_gain + gained,
                steps=state.steps + 1,
                place=place,
            )

        def unfinished(state: _Iterate) -> Array:
            # By Nash and Sofer's rule, about steps · gain is left. Less than the goal can stay.
            enough = jnp.minimum(state.total_gain / 4, jnp.where(problem.may_diverge, 0, goal / 2))
            left = state.steps.astype(params.dtype) * state.gain
            gaining = left > jnp.maximum(accuracy * state.total_gain, enough)
            gaining |= state.steps < 3
            return gaining & (state.reach > 1e-12) & (state.steps < MAX_CG_STEPS) & wanted

        zero, zeros = jnp.zeros((), params.dtype), jnp.zeros_like(params)
        first = _Iterate(
            params,
            basis.centre(gradient),
            zeros,
            zeros,
            zero + 0.5,
            zero,
            zero,
            jnp.int32(0),
            place,
        )
        last = lax.while_loop(unfinished, advance, first)
        return basis.to_params(last.point - params)
