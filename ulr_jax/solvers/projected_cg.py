"""Proximal Newton for many features, with each model minimised by projected conjugate gradients.

Conjugate directions are kept on the working set: the parameters that are non-zero or violate
their optimality condition. A parameter that would change sign stops at zero instead. That is one
flat loop of one product each, however the set changes.
"""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from ulr_jax.solvers.linear import centring
from ulr_jax.solvers.newton_cg import MAX_CG_STEPS, MatrixFree
from ulr_jax.solvers.problem import Problem


class _Iterate(NamedTuple):
    point: Array
    gradient: Array  # Of the quadratic model.
    direction: Array
    violation: Array
    violation_size: Array
    reach: Array  # How far along a direction the last minimum lay.
    gain: Array
    total_gain: Array
    steps: Array


def _dots(*pairs: tuple[Array, Array]) -> Array:
    """Several inner products in one reduction; on small problems each launch counts."""
    return jnp.stack([(left * right).ravel() for left, right in pairs]).sum(axis=1)


@dataclasses.dataclass(frozen=True)
class ProjectedCG(MatrixFree):
    """A `Stepper` for L1 that needs only products with the features."""

    def propose(
        self, problem: Problem, memory: None, params: Array, gradient: Array, goal: Array
    ) -> Array:
        assert problem.l1 is not None
        penalised = problem.l1 > 0
        product = problem.hessian_product(params)
        frame = centring(problem.loss.curvature_moments(params), problem.l2, problem.free)
        accuracy = jnp.where(problem.may_diverge, 1e-3, 0.25)

        def advance(state: _Iterate) -> _Iterate:
            point = state.point
            violation = problem.violation(point, state.gradient)
            scaled = frame.inverse_diagonal * violation
            size, overlap = _dots((scaled, violation), (scaled, state.violation))
            # Polak and Ribière's rule restarts by itself when the working set changes much.
            momentum = (size - overlap) / state.violation_size
            kept = jnp.where(penalised & (point == 0), 0, state.direction)
            direction = jnp.where(momentum > 0, momentum, 0) * kept - scaled
            sign = jnp.where(penalised, jnp.sign(jnp.where(point == 0, -violation, point)), 0)
            step = state.reach * direction
            step = jnp.where(sign * (point + step) < 0, -point, step)

            image = frame.centre(product(frame.to_params(step)))
            fall, curvature = _dots((-violation, step), (step, image))
            useful = (fall > 0) & (curvature > 0)
            best = jnp.where(useful, fall / curvature, 0)
            to_zero = jnp.where(sign * step < 0, -point / step, jnp.inf)
            length = jnp.minimum(best, to_zero.min())
            gain = length * (fall - length * curvature / 2)
            return _Iterate(
                point=jnp.where(to_zero <= length, 0, point + length * step),
                gradient=state.gradient + length * image,
                direction=jnp.where(useful, step / state.reach, 0),
                violation=violation,
                violation_size=size,
                reach=state.reach * jnp.where(useful, best, 0.25),
                # A step cut short by a zero says nothing about what is left to gain.
                gain=jnp.where(useful, best * fall / 2, jnp.where(size > 0, jnp.inf, 0)),
                total_gain=state.total_gain + gain,
                steps=state.steps + 1,
            )

        def unfinished(state: _Iterate) -> Array:
            gaining = (state.steps < 3) | (state.steps * state.gain > accuracy * state.total_gain)
            return gaining & (state.reach > 1e-12) & (state.steps < MAX_CG_STEPS) & (goal < jnp.inf)

        zero, zeros = jnp.zeros((), params.dtype), jnp.zeros_like(params)
        first = _Iterate(
            params,
            frame.centre(gradient),
            zeros,
            zeros,
            zero + 1,
            zero + 0.5,
            zero,
            zero,
            jnp.int32(0),
        )
        return frame.to_params(lax.while_loop(unfinished, advance, first).point - params)
