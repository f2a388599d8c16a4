"""The mean of the logistic function over a normal logit, and the loss that it gives."""

import functools
import math

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from ulr_jax.likelihood.logistic import logistic_loss
from ulr_jax.programs import stage
from ulr_jax.tracing import matmul, repeat_along

# Monahan and Stefanski's mixture, σ(z) ≈ Σ weight · Φ(slope · z). A normal logit only widens
# each probit, so the integral has a closed form at any variance, zero included.
PROBITS = (
    (0.003246343272134, 1.365340806296348),
    (0.051517477033972, 1.059523971016916),
    (0.195077912673858, 0.830791313765644),
    (0.315569823632818, 0.650732166639391),
    (0.274149576158423, 0.508135425366489),
    (0.131076880695470, 0.396313345166341),
    (0.027912418727972, 0.308904252267995),
    (0.001449567805354, 0.238212616409306),
)
# Beyond this many sds a probit follows its asymptote, so that no derivative overflows.
_DEEPEST = 8.0


@jax.custom_jvp
def _mixture(mean: Array, variance: Array) -> Array:
    weights, slopes = (
        jnp.asarray(column, mean.dtype).reshape(-1, *[1] * mean.ndim)
        for column in zip(*PROBITS, strict=True)
    )
    scores = repeat_along(mean, len(slopes)) * lax.rsqrt(
        repeat_along(variance, len(slopes)) + 1 / slopes**2
    )
    return (weights / 2 * lax.erfc(-scores / math.sqrt(2))).sum(axis=0)


@_mixture.defjvp
def _mixture_jvp(
    primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    first, second = _derivatives(1, *primals)
    return _mixture(*primals), first * tangents[0] + second / 2 * tangents[1]


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _derivatives(order: int, mean: Array, variance: Array) -> tuple[Array, Array]:
    """Those of `_mixture` by the mean, of this order and the next, by Hermite's recurrence.

    They are all that is needed: by the heat equation, one by the variance is half of two by the
    mean.
    """
    dtype = mean.dtype
    wide = dtype if dtype.itemsize >= 4 else jnp.float32
    # XLA compiles a kernel for each exponential that two results share. Hence the barriers, which
    # keep the orders apart, and one complex result.
    mean, variance, _ = lax.optimization_barrier((mean.astype(wide), variance.astype(wide), order))
    sums = [jnp.zeros_like(mean)] * 2
    for weight, slope in PROBITS:
        width = lax.rsqrt(variance + slope**-2)
        score = mean * width
        lower = weight / math.sqrt(2 * math.pi) * jnp.exp(-score * score / 2) * width
        upper = -width * score * lower
        for degree in range(1, order):
            lower, upper = upper, -width * (score * upper + degree * width * lower)
        sums = [sums[0] + lower, sums[1] + upper]
    both = lax.optimization_barrier(lax.complex(*sums))
    return both.real.astype(dtype), both.imag.astype(dtype)


@_derivatives.defjvp
def _derivatives_jvp(
    order: int, primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    own, second = _derivatives(order, *primals)
    third, fourth = _derivatives(order + 2, *primals)
    mean, variance = tangents[0], tangents[1] / 2
    return (own, second), (second * mean + third * variance, third * mean + fourth * variance)


def _log_mixture(mean: Array, variance: Array) -> Array:
    """The log of the mean of σ(z), for a mean of at least −variance / 2."""
    depth = jnp.maximum(-mean * lax.rsqrt(variance + PROBITS[-1][1] ** -2) / _DEEPEST, 1)
    total = _mixture(mean / depth, variance)
    return jnp.log(total / depth) - _DEEPEST**2 * (depth * depth - 1) / 2


def latent_logit(mean: ArrayLike, variance: ArrayLike) -> Array:
    """The log odds of the mean of σ(z), for z normal with this mean and variance. Elementwise.

    Example:
        >>> round(float(latent_logit(1.0, 1.0)), 4)
        0.8318
    """
    dtype = jnp.result_type(mean, variance, float)
    return _latent_logit(jnp.asarray(mean, dtype), jnp.asarray(variance, dtype))


@stage
def _latent_logit(mean: Array, variance: Array) -> Array:
    mean, variance = jnp.broadcast_arrays(mean, variance)
    variance = jnp.where(variance < 0, jnp.nan, variance)
    sign = jnp.where(mean > 0, -1, 1).astype(mean.dtype)
    low = sign * mean
    # Probits have thinner tails than σ. But σ(z) = exp(z) σ(−z) turns a tail into a centre.
    tail = low < -variance / 2
    log_rare = jnp.where(tail, low + variance / 2, 0) + _log_mixture(
        jnp.where(tail, -low - variance, low), variance
    )
    logit = sign * (log_rare - jnp.log1p(-jnp.exp(log_rare)))
    # Rounding must not tip a logit of exactly zero over.
    return logit - lax.stop_gradient(jnp.where(mean == 0, logit, 0))


def _mix(logits: Array, log_shares: Array) -> tuple[Array, Array, Array]:
    """`mixed_logit`, and its derivatives by each argument."""
    # σ(±z) is exp(min(±z, 0)) times this, which takes no logarithm.
    tail = jnp.exp(-jnp.where(logits > 0, logits, -logits))
    common = 1 / (1 + tail)

    def side(logs: Array) -> tuple[Array, Array]:
        top = lax.stop_gradient(logs.max(axis=0))
        terms = jnp.exp(logs - repeat_along(top, len(logs))) * common
        total = terms.sum(axis=0)
        return top + jnp.log(total), terms / repeat_along(total, len(logs))

    positive, given_one = side(log_shares + jnp.where(logits > 0, 0, logits))
    negative, given_zero = side(log_shares - jnp.where(logits > 0, logits, 0))
    slopes = jnp.where(logits > 0, given_one * tail + given_zero, given_one + given_zero * tail)
    return positive - negative, slopes * common, given_one - given_zero


@jax.custom_jvp
def mixed_logit(logits: Array, log_shares: Array) -> Array:
    """The log odds of a mixture, from (C, m) log odds of its components and their log shares."""
    return _mix(logits, log_shares)[0]


@mixed_logit.defjvp
def _mixed_logit_jvp(
    primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    value, by_logits, by_shares = _mix(*primals)
    moves = by_logits * tangents[0] + by_shares * tangents[1]
    return value, matmul(jnp.ones(len(moves), moves.dtype), moves)


def latent_loss(mean: ArrayLike, variance: ArrayLike, targets: ArrayLike) -> Array:
    """The negative log likelihood of labels whose logit is normal. Elementwise.

    At variance 0 it is `logistic_loss`. It is smooth there and finite at any logit, so it serves
    as the last layer of a network that outputs a mean and a variance.

    Args:
        mean: The logit's mean.
        variance: The logit's variance; a negative one gives NaN.
        targets: Labels in [0, 1].

    Example:
        >>> round(float(jnp.exp(-latent_loss(1.0, 1.0, 1))), 4)
        0.6967
    """
    return logistic_loss(latent_logit(mean, variance), targets)
