"""The mean of the logistic function over a normal logit, and the loss that it gives."""

import math

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from ulr_jax.likelihood.logistic import logistic_loss
from ulr_jax.programs import stage
from ulr_jax.tracing import repeat_along, sum_along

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


def _log_mixture(mean: Array, variance: Array) -> Array:
    """The log of the mean of σ(z), for a mean of at least −variance / 2."""
    depth = jnp.maximum(-mean * lax.rsqrt(variance + PROBITS[-1][1] ** -2) / _DEEPEST, 1)
    weights, slopes = (
        jnp.asarray(column, mean.dtype).reshape(-1, *[1] * mean.ndim)
        for column in zip(*PROBITS, strict=True)
    )
    scores = repeat_along(mean / depth, len(slopes)) * lax.rsqrt(
        repeat_along(variance, len(slopes)) + 1 / slopes**2
    )
    total = sum_along(weights / 2 * lax.erfc(-scores / math.sqrt(2)))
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
