"""Fits the population model to readings with errors.

The noisy columns are regressed on the exact ones, by an accelerated EM algorithm. One imaginary
row, with the readings' variances and no correlations, joins the data. It keeps the covariance
positive definite with few rows or many features, and fades as rows are added.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ulr_jax import linalg
from ulr_jax.tracing import AnyArray, matmul
from ulr_jax.uncertainty.cells import FAR, Cells, columns_of
from ulr_jax.uncertainty.conditioning import Evidence, condition, map_blocks
from ulr_jax.uncertainty.fixed_point import fixed_point
from ulr_jax.uncertainty.posterior import (
    Population,
    error_sd,
    exact_columns,
    gather_evidence,
    row_blocks,
)
from ulr_jax.uncertainty.skew import Transform, fit_transform

# Float32 cannot invert a covariance that is closer to singular than this allows.
_LEAST_PRIOR_SHARE = 1e-5
_LEAST_VARIANCE = 1e-6


class _Regression(NamedTuple):
    """Noisy columns = slopes · [whitened exact columns, 1] + root · standard normal noise."""

    slopes: Array
    root: Array


class _Data(NamedTuple):
    blocks: tuple[Array, Evidence, Array]  # The design, the evidence and the row weights.
    prior_share: Array
    prior_design: Array  # The imaginary row's second moments of the design.


def _mean(values: Array, weights: Array) -> Array:
    weights = jnp.broadcast_to(weights, values.shape)
    total = weights.sum(axis=1)
    return (weights * values).sum(axis=1) / jnp.where(total > 1e-15, total, 1)


def _spread(values: Array, sd: Array, shares: Array) -> tuple[Array, Array, Array]:
    """Each column's mean and variance, in which a poor reading counts for little.

    Also whether that variance is more than the errors alone would give.
    """
    noise = sd * sd

    def reweigh(variance: Array, _: None) -> tuple[Array, Array]:
        weights = shares[None] * jnp.square(1 / (1 + noise / variance[:, None]))
        mean = _mean(values, weights)
        return _mean(jnp.square(values - mean[:, None]), weights) + _LEAST_VARIANCE, mean

    variance, means = lax.scan(reweigh, jnp.full(len(values), 1e6, values.dtype), length=3)
    trust = 1 / (1 + noise / variance[:, None])
    excess = jnp.square(values - means[-1][:, None]) + _LEAST_VARIANCE - noise
    return means[-1], variance, jnp.sum(shares[None] * trust * (trust * excess), axis=1) > 0


def _identified(cells: Cells, shares: Array, noisy: tuple[int, ...], has_signal: Array) -> Array:
    identified = jnp.ones(cells.shape[1], bool).at[np.array(noisy, int)].set(has_signal)
    counted = shares[None] > 0
    if cells.scatter is not None:
        repeated = (counted & (cells.scatter.array[1] > 0)).any(axis=1)
        identified = identified.at[cells.scatter.index].min(repeated)
    if cells.ends is not None:
        # If one point lies in all the intervals, the column may as well be constant.
        low, high = cells.ends.array
        apart = jnp.where(counted, low, -FAR).max(axis=1) > jnp.where(counted, high, FAR).min(
            axis=1
        )
        identified = identified.at[cells.ends.index].set(
            apart | (counted & (low == high)).any(axis=1)
        )
    return identified


def _by_moments(evidence: Evidence, design: Array, weights: Array) -> _Regression:
    """A start: the standardised readings' moments, less those of their errors."""
    noise = jnp.square(evidence.sd)
    trust = jnp.broadcast_to(1 / (1 + noise), evidence.values.shape)
    weighted = trust * weights[None]
    values, pairs = evidence.values * weighted, matmul(weighted, trust.T) + 1e-6
    moments = matmul(values, (evidence.values * trust).T)
    moments -= jnp.diag(jnp.sum(weighted * (trust * noise), axis=1))
    slopes = matmul(values, design.T) / (weighted.sum(axis=1, keepdims=True) + 1e-6)
    levels, axes = linalg.eigh(moments / pairs - matmul(slopes, slopes.T))
    # A negative variance shows how rough the moments are.
    levels = jnp.maximum(levels, jnp.clip(-levels.min(), 0.01, 0.2))
    return _Regression(slopes, linalg.cholesky(matmul(axes * levels[None], axes.T)))


def _improve(fit: _Regression, data: _Data) -> tuple[_Regression, Array]:
    """One step towards the optimum, and the mean square of the gradient there."""
    root, share = jnp.tril(fit.root), data.prior_share
    eye = jnp.eye(len(root), dtype=root.dtype)
    whiten = linalg.general_inverse(root.T).T
    precision = matmul(whiten.T, whiten)

    def sums(block: tuple[Array, Evidence, Array]) -> tuple[Array, Array, Array]:
        design, evidence, weights = block
        shift, covariance, _ = condition(matmul(fit.slopes, design), precision, evidence)
        white = matmul(whiten, shift)
        weighted = white * weights[None]
        shared = covariance.shape[-1] == 1
        unknown = matmul(covariance, weights.sum(keepdims=True) if shared else weights)
        return matmul(weighted, design.T), matmul(weighted, white.T), unknown

    cross, scatter, unknown = (total.sum(axis=0) for total in map_blocks(sums, data.blocks))
    slopes = matmul(whiten, fit.slopes)
    prior_cross = matmul(slopes, data.prior_design)
    cross -= share * prior_cross
    scatter += share * (matmul(whiten, whiten.T) + matmul(prior_cross, slopes.T))
    information = eye - matmul(matmul(whiten, unknown), whiten.T)
    gradient = scatter - information

    # EM would step by the gradient itself. Dividing it by the share of the information that the
    # errors leave is faster, and still neither overshoots nor leaves the positive definite cone.
    levels, axes = linalg.eigh(lax.stop_gradient(information))
    boost = matmul(axes * lax.rsqrt(jnp.maximum(levels, lax.stop_gradient(share)))[None], axes.T)
    step = matmul(matmul(boost, gradient), boost)
    # A slightly shorter step leaves room for rounding in the factorisation.
    growth = linalg.cholesky(eye + 0.999 * step)
    improved = _Regression(fit.slopes + matmul(root, cross), matmul(root, growth))
    return improved, jnp.mean(gradient * step) + jnp.mean(cross * cross)


def _transforms(cells: Cells, shares: Array, total: Array) -> Transform:
    if cells.ends is None:
        return Transform(*[jnp.zeros(0, shares.dtype)] * 3)
    columns = (cells.values.T[cells.ends.index], cells.ends.array.swapaxes(0, 1))
    return lax.map(lambda column: fit_transform(column[0], column[1], shares, total), columns)


def fit_population(cells: Cells, counts: Array, tol: AnyArray = 0.0) -> Population:
    """The population behind rows with these counts, differentiable by them and by the cells.

    `tol` is that of `fit`; 0 goes to the limit of the precision.
    """
    cells, dtype = jax.tree.map(jnp.asarray, cells), counts.dtype
    shares = counts / jnp.where(counts.sum() > 0, counts.sum(), 1)
    # Weights that were scaled to a small sum still stand for their rows.
    total = jnp.maximum(counts.sum(), (counts > 0).sum().astype(dtype) / 2)
    prior_share = jnp.maximum(1 / (total + 1), _LEAST_PRIOR_SHARE)
    weights = (1 - prior_share) * shares

    error_variance = jnp.zeros(0, dtype)
    if cells.scatter is not None:
        squares, freedom = matmul(cells.scatter.array, shares)
        error_variance = squares / jnp.where(freedom > 0, freedom, 1)
    replicated, transformed = columns_of(cells.scatter), columns_of(cells.ends)
    transform = _transforms(cells, shares, total)
    sd = error_sd(cells, error_variance, replicated)
    evidence, noisy, _ = gather_evidence(cells, sd, transform, transformed)

    exact = exact_columns(cells, noisy)
    mean = matmul(shares, cells.values[:, exact])
    centred = cells.values.T[exact] - mean[:, None]
    variance = matmul(centred * shares[None] * centred, jnp.ones_like(shares)) + _LEAST_VARIANCE
    covariance = matmul(centred * weights[None], centred.T) + prior_share * jnp.diag(variance)
    has_signal, converged = jnp.zeros(0, bool), jnp.asarray(True)
    if evidence is not None:
        evidence, centre, unit, has_signal = _standardise(evidence, shares)
        root = linalg.cholesky(covariance)
        whiten = linalg.inverse_root(covariance)
        design = jnp.pad(matmul(whiten, centred), ((0, 1), (0, 0)), constant_values=1)
        prior_design = jnp.pad(matmul(whiten * variance[None], whiten.T), (0, 1))
        blocks = row_blocks(cells, evidence).split((design, evidence, weights))
        start = _by_moments(*lax.stop_gradient((evidence, design, weights)))
        data = _Data(blocks, prior_share, prior_design)
        fit, converged = fixed_point(_improve, start, data, tol * tol / 10)
        lower = unit[:, None] * jnp.concatenate([fit.slopes[:, :-1], jnp.tril(fit.root)], axis=1)
        root = jnp.concatenate([jnp.pad(root, ((0, 0), (0, len(noisy)))), lower])
        mean = jnp.concatenate([mean, centre + unit * fit.slopes[:, -1]])
        covariance = matmul(root, root.T)
    place = np.argsort([*exact, *noisy])
    return Population(
        mean[place],
        covariance[np.ix_(place, place)],
        transform,
        error_variance,
        _identified(cells, shares, noisy, has_signal),
        converged,
        transformed,
        replicated,
    )


def _standardise(evidence: Evidence, shares: Array) -> tuple[Evidence, Array, Array, Array]:
    """The evidence in units of the readings' spread; its centre and unit, and if it has signal."""
    values, sd, coupling, ends = evidence
    if ends is not None:
        first = len(values) - ends.shape[1]
        missing = (ends[0] <= -FAR) & (ends[1] >= FAR)
        sd = jnp.broadcast_to(sd, values.shape).at[first:].set(jnp.where(missing, FAR, 0))
    centre, variance, has_signal = _spread(values, sd, shares)
    unit = jnp.sqrt(variance)
    if ends is not None:
        ends = (ends - centre[None, first:, None]) / unit[None, first:, None]
    sd = jnp.minimum(sd / unit[:, None], FAR)
    values = (values - centre[:, None]) / unit[:, None]
    return Evidence(values, sd, coupling, ends), centre, unit, has_signal
