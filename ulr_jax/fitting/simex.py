"""SIMEX: add more noise, watch the plain fit drift, and extrapolate back to none."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ulr_jax.matrices.dense import DenseMatrix
from ulr_jax.measurement.description import correlation_root
from ulr_jax.measurement.readings import Readings
from ulr_jax.population import Population, error_bars, true_features, with_instruments
from ulr_jax.solvers.problem import Solution
from ulr_jax.tracing import map_in_blocks, matmul

LEVELS = np.array([0.0, 0.5, 1.0, 1.5, 2.0])
"""The added variance, as a multiple of the errors' own."""
# The least-squares quadratic through the levels' mean fits, read at −1.
_EXTRAPOLATION = np.vander([-1.0], 3)[0] @ np.linalg.pinv(np.vander(LEVELS, 3))
# A reading whose error is this many of the population's sds says nothing, and counts as missing.
_USELESS = 100.0


def solve(
    readings: Readings,
    population: Population,
    key: Array | None,
    plain_fit: Callable[[DenseMatrix], Solution],
    block: int,
) -> Solution:
    """The extrapolated solution, with the worst status of the fits behind it.

    Args:
        readings: Features with classical errors.
        population: Gives the error variance of replicates, and a value for each missing cell.
        key: For the noise; None takes a fixed one.
        plain_fit: Fits features as if they were exact.
        block: How many fits to hold at once.
    """
    readings = with_instruments(readings, population)
    values = jnp.asarray(readings.values)
    if not readings.noisy:
        return plain_fit(DenseMatrix(values))
    at, rows, sd = np.array(readings.noisy), len(values), error_bars(readings, population)
    useless = sd > _USELESS * population.basis.unit[at][:, None]
    sd = jnp.where(useless, 0, sd)
    filled = jnp.where(useless.T, true_features(readings, population).mean[:, at], values[:, at])
    key = jax.random.key(0) if key is None else key
    root = None if readings.correlation is None else correlation_root(readings.correlation)

    def fit_noisier(job: tuple[Array, Array]) -> Solution:
        noise = jax.random.normal(jax.random.fold_in(key, job[0]), (len(at), rows), sd.dtype)
        if root is not None:
            noise = (root * noise[None]).sum(axis=1)
        noisier = values.at[:, at].set(filled + job[1] * (sd * noise).T)
        return plain_fit(DenseMatrix(noisier))._replace(memory=None)

    # Each draw serves every level, with both signs. Many rows average the noise out themselves.
    draws = int(np.clip(100_000 // rows, 4, 50))
    level, draw, sign = np.meshgrid(np.arange(1, len(LEVELS)), np.arange(draws), [-1, 1])
    amount = np.append(0, sign * np.sqrt(LEVELS[level]))
    share = np.append(_EXTRAPOLATION[0], _EXTRAPOLATION[level] / (2 * draws))
    jobs = (np.append(0, draw).astype(np.int32), amount.astype(sd.dtype))
    fits = map_in_blocks(fit_noisier, jobs, block)
    drift = jnp.moveaxis(fits.params - fits.params[:1], 0, -1)
    return jax.tree.map(lambda leaf: leaf[0], fits)._replace(
        params=fits.params[0] + matmul(drift, share.astype(sd.dtype)),
        status=fits.status.max(axis=0),
        steps=fits.steps.max(axis=0),
    )
