"""Skewed populations for intervals, and the moments of a normal between two ends.

What hides behind a detection limit depends on the population's shape. So each column of intervals
is taken to be normal after a transform, whose bend is fitted to that column. With u the
standardised value, the transform is log(1 + bend · u) / bend: the identity at 0, and otherwise
that of a shifted lognormal, skewed either way. Its logarithm is softened into an asinh, so that
no value lies outside its range.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ulr_jax import linalg
from ulr_jax.tracing import matmul, repeat_along, select, sum_along
from ulr_jax.uncertainty.cells import FAR

_SOFTNESS = 0.01
_HYPOT = math.hypot(1, _SOFTNESS)
_BEND_PRIOR_SD = 1.5
_NARROW = 1e-3  # Below this width, a density serves better than a difference of the ends.
_REACH = 5.0
_NODES, _NODE_WEIGHTS = np.polynomial.legendre.leggauss(16)


class Transform(NamedTuple):
    """Takes columns to where they are normal. Its fields broadcast against the values."""

    centre: Array
    unit: Array
    bend: Array

    def forward(self, values: Array) -> Array:
        is_open = jnp.abs(values) >= FAR
        u = jnp.where(is_open, 0, (values - self.centre) / self.unit)
        level = 1 + self.bend * u
        # Near the centre, the difference of two asinh is rewritten so that it does not cancel.
        near = jnp.abs(self.bend * u) < 0.1
        inner, inner_level = jnp.where(near, u, 0), jnp.where(near, level, 1)
        ratio = inner * (1 + inner_level) / (inner_level * _HYPOT + _soft(inner_level))
        square = jnp.square(self.bend * ratio)
        series = ratio * (1 - square * (1 / 6 - square * (3 / 40 - square * 15 / 336)))
        rise = jnp.arcsinh(level / _SOFTNESS) - math.asinh(1 / _SOFTNESS)
        normal = jnp.where(near, series, rise / jnp.where(near, 1, self.bend))
        return jnp.where(is_open, values, normal)

    def backward(self, normal: Array) -> Array:
        power = jnp.clip(self.bend * normal, -30, 30)
        u = normal * ((_HYPOT + 1) * _exprel(power) + (_HYPOT - 1) * _exprel(-power)) / 2
        return self.centre + self.unit * u


def _soft(level: Array) -> Array:
    return jnp.sqrt(level * level + _SOFTNESS**2)


def _exprel(x: Array) -> Array:
    small = jnp.abs(x) < 1e-2
    return jnp.where(small, 1 + x / 2 + x * x / 6, jnp.expm1(x) / jnp.where(small, 1, x))


class Truncated(NamedTuple):
    """A normal between two ends, as a quadrature rule that holds for any width and any tail.

    Its nodes, along the first axis, are at `anchor + half_width * offsets`.
    """

    anchor: Array
    half_width: Array
    offsets: Array
    weights: Array
    log_height: Array
    """The log of the mean, over the nodes' span, of exp(−z² / 2)."""

    def moments(self, values: Array) -> tuple[Array, Array]:
        """The mean and variance of values at the nodes."""
        mean = sum_along(self.weights * values)
        return mean, sum_along(self.weights * jnp.square(values - mean[None]))

    @property
    def nodes(self) -> Array:
        return self.anchor[None] + self.half_width[None] * self.offsets


def truncate(mean: Array, sd: Array, low: Array, high: Array) -> Truncated:
    """The normal of this mean and sd, between `low` and `high`."""
    peak = jnp.clip(mean, low, high)
    distance = (peak - mean) / sd
    # The nodes cover only the stretch where the density is not negligible.
    room = sd * _REACH**2 / (jnp.sqrt(distance**2 + _REACH**2) + jnp.abs(distance))
    below, above = jnp.maximum(low - peak, -room), jnp.minimum(high - peak, room)
    middle, half = (above + below) / 2, (above - below) / 2
    offsets, weights = (
        jnp.asarray(rule, peak.dtype).reshape(-1, *[1] * peak.ndim)
        for rule in (_NODES, _NODE_WEIGHTS / 2)
    )
    steps = (
        repeat_along(middle / sd, len(offsets)) + repeat_along(half / sd, len(offsets)) * offsets
    )
    weights = weights * jnp.exp(-steps * (steps / 2 + distance[None]))
    total = sum_along(weights)
    log_height = jnp.log(total) - distance**2 / 2
    return Truncated(peak + middle, half, offsets, weights / total[None], log_height)


def fit_transform(values: Array, ends: Array, shares: Array, total: Array) -> Transform:
    """One column's likeliest transform, differentiable by the arguments.

    Args:
        values: (m,) midpoints or limits.
        ends: (2, m).
        shares: (m,) row weights that sum to one.
        total: How many rows they stand for.
    """
    counted = (shares > 0) & (jnp.abs(ends) < FAR).any(axis=0)
    values, ends = jnp.where(counted, values, 0), jnp.where(counted[None], ends, 0)
    shares = jnp.where(counted, shares, 0)
    present = jnp.maximum(shares.sum(), 1e-12)
    centre = jnp.sum(shares * values) / present
    unit = jnp.sqrt(jnp.sum(shares * jnp.square(values - centre)) / present + 1e-12)
    # Where nothing is hidden, the shape does not matter.
    bends = (ends[0] != ends[1]).any()
    data = (values, ends, shares / present, centre, unit, bends, 1 / (present * total + 1))
    params = lax.custom_root(
        lambda params: jax.grad(_misfit)(params, data),
        _minimise(lax.stop_gradient(data)),
        lambda _, params: params,
        lambda product, right: matmul(linalg.general_inverse(jax.jacfwd(product)(right)), right),
    )
    return Transform(centre, unit, jnp.where(bends, params[2], 0))


def _misfit(params: Array, data: tuple[Array, ...]) -> Array:
    """Minus the mean log posterior of a column's mean, log sd and bend."""
    values, ends, shares, centre, unit, bends, prior_share = data
    mean, log_sd, bend = params
    low, high = Transform(centre, unit, bend).forward(ends)
    rule = truncate(mean, jnp.exp(log_sd), low, high)
    narrow = ends[1] - ends[0] < _NARROW * unit
    slope = 1 / _soft(1 + bend * (values - centre) / unit)
    likelihood = rule.log_height - log_sd + jnp.log(jnp.where(narrow, slope, rule.half_width))
    # The faint pull on the mean and sd keeps an optimum where the data have none.
    prior = (jnp.square(bend / _BEND_PRIOR_SD) + (mean**2 + log_sd**2) / 10) / 2
    return prior_share * prior - bends * jnp.sum(shares * likelihood)


def _minimise(data: tuple[Array, ...]) -> Array:
    """Newton's method on `_misfit`, with short steps, downhill wherever it is not convex."""
    dtype = data[0].dtype
    eps = jnp.finfo(dtype).eps

    def gradient_and_value(params: Array) -> tuple[Array, tuple[Array, Array]]:
        value, gradient = jax.value_and_grad(_misfit)(params, data)
        return gradient, (gradient, value)

    def advance(state: tuple[Array, ...]) -> tuple[Array, ...]:
        params, least, step, _, steps = state
        hessian, (gradient, value) = jax.jacfwd(gradient_and_value, has_aux=True)(params + step)
        curvatures, axes = linalg.eigh(hessian)
        new = -matmul(axes, matmul(gradient, axes) / (jnp.abs(curvatures) + eps))
        new /= jnp.maximum(1, 2 * jnp.abs(new).max())
        lower = value < least + 20 * eps * (1 + jnp.abs(value))
        params, least, step = select(lower, (params + step, value, new), (params, least, step / 4))
        return params, least, step, jnp.abs(step).max(), steps + 1

    zero, large = jnp.zeros(3, dtype), jnp.full((), jnp.inf, dtype)
    start: tuple[Array, ...] = (zero, large, zero, large, jnp.int32(0))
    params, _, step, _, _ = lax.while_loop(
        lambda state: (state[3] > eps**0.5) & (state[4] < 100),
        advance,
        start,
    )
    return params + step
