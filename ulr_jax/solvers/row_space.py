"""Ridge on wide data: nonlinear conjugate gradients in the space of the rows.

With ridge Λ the optimum is β = Λ⁻¹ Xᵀ α, for some α with one entry for each row. Every vector of
the iteration then has that length, the line search needs no product, and a step costs one pass
over X and one over Xᵀ. The gradient's size under Λ⁻¹ is twice the duality gap.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from ulr_jax.likelihood.datafit import LinearDatafit
from ulr_jax.solvers.problem import Limits, Problem, Start

# Bad scaling defeats the method. A preconditioned one takes over if so many steps gain little.
_PATIENCE = 40


class _Iterate(NamedTuple):
    """Each vector v of the row space is held with its image X Λ⁻¹ Xᵀ v, in logits."""

    alpha: Array
    alpha_image: Array
    intercept: Array
    direction: Array
    direction_image: Array
    gradient_image: Array
    size: Array
    value: Array
    milestone: Array
    deadline: Array
    steps: Array


def approach(
    problem: Problem, initial: Array, limits: Limits, start: Start | None
) -> tuple[Array, Array, Array]:
    """Parameters near the optimum, the steps taken, and the memory for a neighbour's `start`."""
    loss = problem.loss
    assert isinstance(loss, LinearDatafit)
    usable = ~problem.unpenalised[..., :-1].any()
    penalised = (problem.free & (problem.l2 > 0))[..., :-1]
    inverse = jnp.where(penalised, 1 / problem.l2[..., :-1], 0)
    # Scaled by this, α gives the same β under another strength of the ridge.
    unit = jnp.maximum(inverse.mean(), jnp.finfo(initial.dtype).tiny)
    dot, transpose_dot = loss.features.dot, loss.features.transpose_dot
    if initial.ndim == 2:
        dot, transpose_dot = jax.vmap(dot), jax.vmap(transpose_dot)

    def image(vector: Array) -> Array:
        return dot(inverse * transpose_dot(vector))

    def per_class(rows: Array) -> Array:
        return rows.sum(axis=-1, keepdims=True)

    def advance(state: _Iterate) -> _Iterate:
        logits = state.alpha_image + state.intercept + (0 if loss.offset is None else loss.offset)
        # Keeping the intercept optimal does what centring the columns would.
        curvature = loss.row_curvature(logits)
        total = jnp.maximum(per_class(curvature), jnp.finfo(logits.dtype).tiny)
        total = jnp.where(problem.free[..., -1:], total, jnp.inf)
        shift = jnp.clip(-per_class(loss.residuals_at(logits)) / total, -1, 1)
        logits += shift
        residuals = loss.residuals_at(logits)
        gradient = residuals + state.alpha
        gradient_image = image(gradient)
        size = jnp.sum(gradient * gradient_image)
        momentum = jnp.maximum(size - jnp.sum(gradient * state.gradient_image), 0) / state.size
        direction = momentum * state.direction - gradient
        direction_image = momentum * state.direction_image - gradient_image

        # One Newton step along the line, shortened if it would move the logits far.
        drift = per_class(curvature * direction_image) / total
        change = direction_image - drift
        bend = change * loss.curvature_at(logits)(change)
        slope = jnp.sum(residuals * change + state.alpha * direction_image)
        length = -slope / jnp.sum(bend + direction * direction_image)
        typical = jnp.sqrt(jnp.sum(curvature * change**4) / jnp.sum(curvature * change**2))
        length /= jnp.maximum(1, jnp.abs(length) * typical / 2)
        length = jnp.where(jnp.isfinite(length) & (size > 0), length, 0)

        value = jnp.sum(loss.weights * loss.losses_at(logits))
        progressed = size < state.milestone / 4
        return _Iterate(
            alpha=state.alpha + length * direction,
            alpha_image=state.alpha_image + length * direction_image,
            intercept=state.intercept + shift - length * drift,
            direction=direction,
            direction_image=direction_image,
            gradient_image=gradient_image,
            size=size,
            value=value + jnp.sum(state.alpha * state.alpha_image) / 2,
            milestone=jnp.where(progressed, size, state.milestone),
            deadline=jnp.where(progressed, state.steps + _PATIENCE, state.deadline),
            steps=state.steps + 1,
        )

    def unfinished(state: _Iterate) -> Array:
        # The margin covers rounding, so that the result passes its check without another step.
        open_gap = state.size > 0.5 * limits.tol**2 * state.value
        return usable & open_gap & (state.steps < state.deadline) & ~limits.reached(state.steps)

    zeros, zero = jnp.zeros_like(loss.targets), jnp.zeros((), initial.dtype)
    alpha, alpha_image, intercept = zeros, zeros, initial[..., -1:]
    if start is not None:
        warm = start.usable & usable
        alpha = jnp.where(warm, start.memory / unit, 0)
        alpha_image, intercept = image(alpha), jnp.where(warm, start.params[..., -1:], intercept)
    far, count = zero + jnp.inf, jnp.int32(0)
    first = _Iterate(
        alpha, alpha_image, intercept, zeros, zeros, zeros, far, zero, far, count + _PATIENCE, count
    )
    last = lax.while_loop(unfinished, advance, first)
    params = jnp.concatenate([inverse * transpose_dot(last.alpha), last.intercept], axis=-1)
    cold = initial[..., -1:] + zeros + (0 if loss.offset is None else loss.offset)
    better = last.value <= jnp.sum(loss.weights * loss.losses_at(cold))
    return jnp.where(better, params, initial), last.steps, jnp.where(better, last.alpha * unit, 0)
