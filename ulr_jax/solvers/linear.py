"""The two ways to solve a Newton system: Cholesky and preconditioned conjugate gradients."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from ulr_jax import linalg
from ulr_jax.likelihood.datafit import Moments
from ulr_jax.solvers.batching import retrying
from ulr_jax.tracing import AnyArray, matmul

Operator = Callable[[Array], Array]


class Factor(NamedTuple):
    """The Cholesky factorisation L Lᵀ = S H S + damping · I of a Hessian H.

    The diagonal matrix S, `scale`, gives S H S a unit diagonal.
    """

    inverse_root: Array
    """L⁻¹."""
    scale: Array
    damping: Array
    free: Array

    @property
    def independent(self) -> Array:
        """Marks the free rows that earlier ones do not determine.

        Row j of L⁻¹ combines row j with the earlier ones to a curvature of one. If the damping
        supplies much of that, the data do not. A pivot's size alone cannot tell.
        """
        from_damping = self.damping * jnp.square(self.inverse_root).sum(axis=1)
        return (self.scale > 0) & (from_damping < 0.05)

    @property
    def full_rank(self) -> Array:
        return jnp.all(self.independent == self.free)

    def solve(self, right: Array) -> Array:
        half = matmul(self.inverse_root, self.scale * right)
        return self.scale * matmul(half, self.inverse_root)

    def inverse(self) -> Array:
        half = self.inverse_root * self.scale[None, :]
        return matmul(half.T, half)


def least_damping(dtype: jnp.dtype) -> float:
    return 8 * float(jnp.finfo(dtype).eps)


def _equilibrate(hessian: Array, free: Array) -> tuple[Array, Callable[[AnyArray], Array]]:
    """S, and S H S + damping · I as a function of the damping. Fixed rows become those of I."""
    diagonal = jnp.abs(linalg.diagonal(hessian))
    curved = free & (diagonal > jnp.finfo(hessian.dtype).tiny ** 0.9)
    scale = jnp.where(curved, lax.rsqrt(jnp.where(curved, diagonal, 1)), 0)

    def damped(damping: AnyArray) -> Array:
        unit = scale[:, None] * hessian * scale[None, :]
        return linalg.add_diagonal(unit, jnp.where(curved, damping, 1))

    return scale, damped


def solve_free(hessian: Array, free: Array, right: Array) -> Array:
    """Solves on the free rows and columns. The result is NaN if they are not positive definite."""
    scale, damped = _equilibrate(hessian, free)
    return scale * linalg.solve(damped(least_damping(hessian.dtype)), scale * right)


def factor(hessian: Array, free: Array) -> Factor:
    """Factors the free rows and columns, damped just enough to be positive definite."""
    scale, damped = _equilibrate(hessian, free)

    def failed(attempt: tuple[Array, Array]) -> Array:
        return jnp.isnan(attempt[0][-1, -1]) & (attempt[1] < 1e12)

    def retry(attempt: tuple[Array, Array]) -> tuple[Array, Array]:
        damping = attempt[1] * jnp.where(attempt[1] < 1e-3, 16, 4).astype(hessian.dtype)
        return linalg.inverse_root(damped(damping)), damping

    damping = jnp.asarray(least_damping(hessian.dtype) / 16, hessian.dtype)
    inverse_root, damping = retrying(retry, failed, (jnp.full_like(hessian, jnp.nan), damping))
    return Factor(inverse_root, scale, damping, free)


class Centring(NamedTuple):
    """The Hessian as it would be if the centred features were uncorrelated.

    It centres in the space of parameters, so sparse features stay sparse.
    """

    mean: Array
    inverse_diagonal: Array

    def to_params(self, centred: Array) -> Array:
        """From a step whose intercept is at the mean to one whose intercept is at zero."""
        last = jnp.arange(centred.shape[-1]) == centred.shape[-1] - 1
        shift = jnp.sum(self.mean * centred, axis=-1, keepdims=True)
        return centred - jnp.where(jnp.broadcast_to(last, centred.shape), shift, 0)

    def centre(self, gradient: Array) -> Array:
        """The transpose of `to_params`."""
        return gradient - self.mean * gradient[..., -1:]

    def precondition(self, residual: Array) -> Array:
        return self.to_params(self.inverse_diagonal * self.centre(residual))


def centring(moments: Moments, ridge: Array, free: Array, data_share: float = 1.0) -> Centring:
    """From the features' moments under the rows' curvature.

    A `data_share` under one leans towards the ridge, which is all the curvature that most
    directions of wide data have.
    """
    floor = jnp.finfo(ridge.dtype).tiny ** 0.9
    total = jnp.maximum(moments.total, floor)
    mean = jnp.where(free[..., :-1] & free[..., -1:], moments.first / total, 0)
    spread = jnp.maximum(moments.second - moments.first * mean, 1e-6 * moments.second)
    diagonal = jnp.concatenate([data_share * spread, total], axis=-1) + ridge
    return Centring(
        jnp.concatenate([mean, jnp.zeros_like(total)], axis=-1),
        jnp.where(free & (diagonal > floor), 1 / diagonal, 0),
    )


class Iterate(NamedTuple):
    """The state of conjugate gradients."""

    solution: Array
    residual: Array
    direction: Array
    residual_size: Array
    """The residual's squared norm under the preconditioner."""
    gain: Array
    """Twice the fall of the quadratic model in the last step."""
    total_gain: Array
    steps: Array


def first_iterate(right: Array, precondition: Operator) -> Iterate:
    direction = precondition(right)
    size = jnp.sum(right * direction)
    zero = jnp.zeros_like(size)
    return Iterate(jnp.zeros_like(right), right, direction, size, zero, zero, jnp.int32(0))


def next_iterate(state: Iterate, product: Operator, precondition: Operator) -> Iterate:
    """One step. Without positive curvature it ends, at worst along the first direction."""
    image = product(state.direction)
    curvature = jnp.sum(state.direction * image)
    curved = curvature > 0
    length = jnp.where(curved, state.residual_size / curvature, jnp.where(state.steps == 0, 1, 0))
    residual = state.residual - length * image
    preconditioned = precondition(residual)
    size = jnp.where(curved, jnp.sum(residual * preconditioned), 0)
    gain = length * state.residual_size
    return Iterate(
        state.solution + length * state.direction,
        residual,
        preconditioned + size / state.residual_size * state.direction,
        size,
        gain,
        state.total_gain + gain,
        state.steps + 1,
    )


def conjugate_gradients(
    product: Operator, right: Array, precondition: Operator, accuracy: AnyArray, max_steps: AnyArray
) -> Array:
    """Solves H x = right until the residual has shrunk by the factor `accuracy`.

    On an ill-conditioned system a small residual can hide a long flat valley, so it also goes
    on while steps still add much to the model's decrease (Nash and Sofer's rule).
    """
    start = first_iterate(right, precondition)
    goal = accuracy**2 * start.residual_size
    rounding = (4 * jnp.finfo(right.dtype).eps) ** 2 * start.residual_size

    def unfinished(state: Iterate) -> Array:
        left = state.steps.astype(right.dtype) * state.gain
        gaining = left > jnp.maximum(accuracy, 1e-3) * state.total_gain
        wanted = (state.residual_size > goal) | gaining
        return wanted & (state.residual_size > rounding) & (state.steps < max_steps)

    return lax.while_loop(
        unfinished, lambda state: next_iterate(state, product, precondition), start
    ).solution
