"""The interior-point method of Koh, Kim and Boyd (JMLR 8, 2007) for L1.

It minimises t · (smooth(β) + Σ l1 · u) − Σ log(u + β) − Σ log(u − β) for rising t. The two slacks
are stored in place of u, which keeps the small one accurate in float32.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from ulr_jax.solvers.linear import centring, conjugate_gradients, factor
from ulr_jax.solvers.newton_cg import MAX_CG_STEPS
from ulr_jax.solvers.problem import Limits, Problem
from ulr_jax.tracing import select


class _Iterate(NamedTuple):
    params: Array
    above: Array  # u + β
    below: Array  # u − β
    sharpness: Array  # t
    value: Array
    gradient: Array
    gap: Array
    steps: Array


def _gap(problem: Problem, params: Array, value: Array, gradient: Array) -> Array:
    """The objective minus a lower bound on its optimum, from a scaled gradient as dual point."""
    assert problem.l1 is not None
    l1, l2, penalised = problem.l1, problem.l2, problem.free & ~problem.unpenalised
    pull = gradient - l2 * params
    penalty = l1 * jnp.abs(params) + l2 * params * params / 2
    shrink = jnp.where(penalised & (l2 == 0), l1 / jnp.maximum(jnp.abs(pull), l1), 1).min()
    excess = jnp.maximum(shrink * jnp.abs(pull) - l1, 0)
    conjugate = jnp.where(l2 > 0, excess * excess / (2 * l2), 0)
    terms = jnp.where(penalised, jnp.maximum(penalty + conjugate + shrink * pull * params, 0), 0)
    # Unpenalised parameters need a gradient of zero, which holds to the solver's tolerance.
    drift = jnp.where(problem.unpenalised, jnp.abs(pull) * (1 + jnp.abs(params)), 0)
    return (1 - shrink) * (value - penalty.sum()) + terms.sum() + drift.sum()


def gap_at(problem: Problem, params: Array) -> Array:
    """The duality gap."""
    return _gap(problem, params, *problem.value_and_grad(params))


def approach(problem: Problem, initial: Array, limits: Limits, direct: bool) -> tuple[Array, Array]:
    """Parameters near the optimum, with exact zeros, and the Newton steps taken."""
    assert problem.l1 is not None
    l1, boxed = problem.l1, problem.free & (problem.l1 > 0)
    constraints = 2 * boxed.sum(dtype=initial.dtype)
    eps = jnp.finfo(initial.dtype).eps
    goal = jnp.maximum(limits.tol, 1000 * eps)

    def barrier(state: _Iterate) -> Array:
        """The function to minimise, over t. `value` already holds l1 · |β|."""
        slack = l1 * jnp.minimum(state.above, state.below)
        logs = jnp.log(state.above * l1) + jnp.log(state.below * l1)
        return state.value + jnp.where(boxed, slack - logs / state.sharpness, 0).sum()

    def solve(state: _Iterate, diagonal: Array, right: Array) -> Array:
        if direct:
            hessian = problem.hessian(state.params) + jnp.diag(diagonal.ravel())
            return factor(hessian, problem.free.ravel()).solve(right.ravel()).reshape(right.shape)
        product = problem.hessian_product(state.params)
        moments = problem.loss.curvature_moments(state.params)
        precondition = centring(moments, problem.l2 + diagonal, problem.free).precondition
        return conjugate_gradients(
            lambda vector: product(vector) + diagonal * vector,
            right,
            precondition,
            0.02,
            MAX_CG_STEPS,
        )

    def advance(state: _Iterate) -> _Iterate:
        above, below, t = state.above, state.below, state.sharpness
        squares = above * above + below * below
        by_params = state.gradient + jnp.where(boxed, (1 / below - 1 / above) / t, 0)
        by_bound = jnp.where(boxed, l1 - (1 / above + 1 / below) / t, 0)
        right = (below * below - above * above) / squares * by_bound - by_params
        step = solve(state, jnp.where(boxed, 4 / (t * squares), 0), right)
        widen = -t * by_bound * (above * above / squares) * below * below
        step_above = jnp.where(boxed, widen + 2 * above * above / squares * step, 0)
        step_below = jnp.where(boxed, widen - 2 * below * below / squares * step, 0)
        slope = jnp.sum(by_params * step + by_bound * (step_above + step_below) / 2)
        before = barrier(state)

        def moved(carry: tuple[_Iterate, Array, Array]) -> tuple[_Iterate, Array, Array]:
            length = carry[1] / 2
            params = state.params + length * step
            value, gradient = problem.value_and_grad(params)
            trial = state._replace(
                params=params,
                above=above + length * step_above,
                below=below + length * step_below,
                value=value,
                gradient=gradient,
            )
            allowed = before + 0.01 * length * slope + 10 * eps * jnp.abs(before)
            return trial, length, barrier(trial) <= allowed

        shrinkage = jnp.maximum(-step_above / above, -step_below / below).max()
        longest = 1 / jnp.maximum(1, shrinkage / 0.99)
        trial, length, accepted = lax.while_loop(
            lambda carry: ~carry[2] & (carry[1] > 1e-8),
            moved,
            (state, 2 * longest, jnp.asarray(False)),
        )
        gap = _gap(problem, trial.params, trial.value, trial.gradient)
        sharper = jnp.maximum(4 * jnp.minimum(constraints / gap, t), t)
        trial = trial._replace(
            sharpness=jnp.where(length >= 0.5, sharper, t), gap=gap, steps=state.steps + 1
        )
        return select(accepted, trial, state._replace(gap=jnp.zeros_like(gap)))

    def unfinished(state: _Iterate) -> Array:
        # Past this sharpness, what is left of the gap is rounding.
        resolvable = constraints / state.sharpness > 0.01 * goal * state.value
        # A fit that may diverge must be judged before rounding hides that.
        over = limits.reached(state.steps) | (problem.may_diverge & (state.steps >= 8))
        return (state.gap > goal * state.value) & resolvable & ~over

    value, gradient = problem.value_and_grad(initial)
    sharpness = jnp.maximum(constraints, 1) / value
    bound = jnp.where(boxed, jnp.abs(initial) + jnp.clip(2 / (sharpness * l1), 1e-9, 1e9), 1)
    inside = jnp.where(boxed, initial, 0)
    gap = _gap(problem, initial, value, gradient)
    first = _Iterate(
        initial, bound + inside, bound - inside, sharpness, value, gradient, gap, jnp.int32(0)
    )
    last = lax.while_loop(unfinished, advance, first)
    # By the KKT conditions, a parameter whose gradient is short of its penalty is zero.
    return jnp.where(boxed & (jnp.abs(last.gradient) < 0.99 * l1), 0, last.params), last.steps
