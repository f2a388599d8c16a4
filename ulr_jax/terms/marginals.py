"""Bends a feature's normal points to what else is known of it: its sign, its limits and its scale.

Points have shape (S, m) and their weights (S,). Each step keeps the posterior's mean and variance
as far as it can.
"""

from typing import NamedTuple, Protocol

import jax.numpy as jnp
from jax import Array
from jax.scipy.special import log_ndtr
from jax.scipy.stats import norm

from ulr_jax.measurement.description import safe_sqrt
from ulr_jax.tracing import AnyArray, matmul, repeat_along

_MATCHING_ROUNDS = 3
_DEEPEST = 5.0  # In sds below zero, where float32 still gives a truncated normal's moments.


class EvenScale(Protocol):
    """The scale on which a feature's posterior is normal."""

    def backward(self, even: AnyArray) -> AnyArray: ...


class Support(NamedTuple):
    """For one feature, in scaled units. None stands for nothing to do.

    Attributes:
        scale: On which the other fields but `known` are given.
        known: (m,) the cells that are exact, and NaN for the rest.
        zero: The caller's zero, if the feature cannot lie below it.
        ends: (2, m) between which each cell lies.
    """

    scale: EvenScale | None = None
    known: AnyArray | None = None
    zero: AnyArray | None = None
    ends: AnyArray | None = None


def moments(points: Array, weights: AnyArray) -> tuple[Array, Array]:
    """The mean and the sd over the points."""
    mean = matmul(weights, points)
    return mean, safe_sqrt(matmul(weights, (points - repeat_along(mean, len(points))) ** 2))


def place(
    centre: Array, steps: Array, weights: AnyArray, support: Support
) -> tuple[Array, Array | float]:
    """The points for a normal with this (m,) centre and these steps; and the log of its share."""
    log_share: Array | float = 0.0
    points = repeat_along(centre, len(steps)) + steps
    if support.zero is not None:
        points, log_share = _positive(centre, steps, weights, support.zero)
    if support.ends is not None:
        points = _between(points, weights, *support.ends)
    if support.scale is not None:
        points = support.scale.backward(points)
    if support.known is not None:
        points = jnp.where(jnp.isnan(support.known)[None], points, support.known[None])
    return points, log_share


def _positive(centre: Array, steps: Array, weights: AnyArray, zero: Array) -> tuple[Array, Array]:
    """A lognormal with the moments of the normal's part above zero."""
    count, sd = len(steps), moments(steps, weights)[1]
    varies = sd > 0
    sd = jnp.where(varies, sd, 1)
    height = (centre - zero) / sd
    near = jnp.clip(height, -_DEEPEST, 2 * _DEEPEST)
    log_share = log_ndtr(near)
    lift = jnp.exp(norm.logpdf(near) - log_share)
    mean = jnp.maximum(height, -_DEEPEST) + lift
    spread = jnp.sqrt(jnp.log1p((1 - lift * (near + lift)) / mean**2))
    base = jnp.where(height > -_DEEPEST, centre + sd * lift, zero + sd * mean)
    base, size, rate, shift = (
        repeat_along(part, count) for part in (base, sd * mean, spread / sd, spread**2 / 2)
    )
    points = base + size * jnp.expm1(rate * steps - shift)
    return jnp.where(varies[None], points, centre[None]), jnp.where(varies, log_share, 0)


def _between(points: Array, weights: AnyArray, low: Array, high: Array) -> Array:
    """The points, shifted and stretched so that clipping them leaves their moments."""
    count, (mean, sd) = len(points), moments(points, weights)
    steps = points - repeat_along(mean, count)
    # The margin keeps a cut at a cell's own limit from splitting the points that lie there.
    low, high = (repeat_along(end, count) for end in (low + sd / 50, high - sd / 50))
    centre, stretch = mean, jnp.ones_like(sd)
    for _ in range(_MATCHING_ROUNDS + 1):
        moved = repeat_along(centre, count) + repeat_along(stretch, count) * steps
        points = jnp.clip(moved, low, high)
        own_mean, own_sd = moments(points, weights)
        centre += mean - own_mean
        stretch *= jnp.where(own_sd > sd / 2, sd / jnp.where(own_sd > 0, own_sd, 1), 1)
    return points
