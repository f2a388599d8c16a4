"""LR-TRIRLS as Komarek runs it: both loops end when the deviance stops changing much."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from ulr_jax.solvers.linear import Iterate, centring, first_iterate, next_iterate
from ulr_jax.solvers.problem import Problem, Solution
from ulr_jax.status import Status
from ulr_jax.tracing import AnyArray, select


class EarlyStopping(NamedTuple):
    """Komarek's rules, with his defaults. All are traced.

    Attributes:
        ridge: The ridge on the summed loss, used if `l2` is zero.
        irls_change: IRLS ends when a step changes the deviance by less than this share.
        irls_steps: Or after so many steps.
        cg_change: CG ends when a step changes the deviance by less than this share.
        cg_window: Or after so many steps without a lower deviance.
        cg_steps: Or after so many steps.
    """

    ridge: float = 10.0
    irls_change: float = 0.05
    irls_steps: int = 30
    cg_change: float = 0.005
    cg_window: int = 3
    cg_steps: int = 200


class _Point(NamedTuple):
    params: Array
    deviance: Array


def _changed(before: Array, after: Array, share: float) -> Array:
    return jnp.abs(before - after) >= share * after


def stop_early(problem: Problem, initial: Array, rules: EarlyStopping, valid: AnyArray) -> Solution:
    """The iterate of lowest deviance, which is near the optimum but not at it."""

    def at(params: Array) -> _Point:
        return _Point(params, problem.loss.value(params))

    def irls_step(carry: tuple[_Point, Array, Array]) -> tuple[_Point, Array, Array]:
        origin, steps, _ = carry
        product = problem.hessian_product(origin.params)
        moments = problem.loss.curvature_moments(origin.params)
        precondition = centring(moments, problem.l2, problem.free, 0.02).precondition

        def cg_step(
            carry: tuple[Iterate, _Point, Array, Array, Array],
        ) -> tuple[Iterate, _Point, Array, Array, Array]:
            state, best, deviance, idle, _ = carry
            state = next_iterate(state, product, precondition)
            point = at(origin.params + state.solution)
            better = point.deviance < best.deviance
            idle = jnp.where(better, 0, idle + 1)
            going = _changed(deviance, point.deviance, rules.cg_change) | (state.steps == 1)
            going &= (idle < rules.cg_window) & (state.steps < rules.cg_steps)
            return state, select(better, point, best), point.deviance, idle, going

        state = first_iterate(-problem.value_and_grad(origin.params)[1], precondition)
        first = (state, origin, origin.deviance, jnp.int32(0), jnp.asarray(True))
        best = lax.while_loop(lambda carry: carry[-1], cg_step, first)[1]
        going = _changed(origin.deviance, best.deviance, rules.irls_change)
        return best, steps + 1, going & (steps + 1 < rules.irls_steps)

    first = (at(initial), jnp.int32(0), jnp.asarray(valid))
    best, steps, _ = lax.while_loop(lambda carry: carry[-1], irls_step, first)
    value = problem.value_and_grad(best.params)[0]
    status = jnp.where(
        valid & jnp.isfinite(value), int(Status.STOPPED_EARLY), int(Status.INVALID_INPUT)
    )
    return Solution(best.params, value, status.astype(jnp.int32), steps, None, jnp.asarray(False))
