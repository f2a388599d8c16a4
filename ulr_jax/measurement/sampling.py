"""Monte-Carlo samples around a value."""

import math

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from ulr_jax.data.labelled import read_errors
from ulr_jax.data.rows import check_rows
from ulr_jax.data.tables import column_labels, to_numbers
from ulr_jax.programs import stage
from ulr_jax.tracing import working_dtype

FAMILIES = ("gaussian", "uniform")


def signed_uniform(key: Array, shape: tuple[int, ...]) -> Array:
    """Random numbers strictly between −1 and 1."""
    dtype = working_dtype()
    return 2 * jax.random.uniform(key, shape, dtype) - (1 - jnp.finfo(dtype).eps)


def standard_draws(signed: Array, family: str) -> Array:
    """Draws of mean 0 and variance 1, from those of `signed_uniform`."""
    if family not in FAMILIES:
        raise ValueError(f"family must be one of {FAMILIES}, got {family!r}")
    return math.sqrt(3) * signed if family == "uniform" else math.sqrt(2) * jax.lax.erf_inv(signed)


def sample(
    key: Array, mean: ArrayLike, sd: ArrayLike, samples: int = 100, family: str = "gaussian"
) -> Array:
    """Draws `samples` values for each cell, along a new last axis.

    Args:
        key: A JAX random key.
        mean: Each cell's mean.
        sd: Each cell's standard deviation. A uniform's half-width is √3 times this.
        samples: How many. Static.
        family: "gaussian" or "uniform". Static.

    Returns:
        An array of shape (*cells, samples), differentiable by `mean` and `sd`.
    """
    if samples < 1:
        raise ValueError(f"samples must be at least 1, got {samples}")
    if column_labels(mean, "mean") is None:
        check_rows(mean=mean, sd=sd)
    else:
        mean, sd = to_numbers(mean, "mean"), read_errors({"mean": mean, "sd": sd}, None)[0]["sd"]
    return _sample(key, jnp.asarray(mean), jnp.asarray(sd), samples, family)


@stage(static=("samples", "family"))
def _sample(key: Array, mean: Array, sd: Array, samples: int, family: str) -> Array:
    mean, sd = jnp.broadcast_arrays(mean, sd)
    draws = standard_draws(signed_uniform(key, (*mean.shape, samples)), family)
    return mean[..., None] + sd[..., None] * draws
