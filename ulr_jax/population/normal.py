"""Fits one normal population, without the labels, by an accelerated EM algorithm.

The noisy columns are regressed on the design. One imaginary row joins the data, whose true values
scatter as much as a typical error does. It keeps the covariance positive definite where the errors
hide it, and is too small to matter in any direction that the readings resolve.
"""

import functools
from types import ModuleType
from typing import NamedTuple

import jax
import numpy as np

from ulr_jax import linalg
from ulr_jax.population.basis import Weights, as_readings, crowding
from ulr_jax.population.conditioning import MISSING, Evidence, condition
from ulr_jax.population.fixed_point import fixed_point
from ulr_jax.population.row_algebra import diagonal, dot, over_rows
from ulr_jax.population.rows import constant, suits_numpy, to_host
from ulr_jax.population.study import Rows, varying_rows
from ulr_jax.row_blocks import block_size, map_rows
from ulr_jax.tracing import AnyArray, host_or_device, namespace

_LEAST_PRIOR_SHARE = 1e-6


class Regression(NamedTuple):
    """Noisy columns = slopes · design + root · standard normal noise."""

    slopes: AnyArray
    root: AnyArray


class Normal(NamedTuple):
    """A fitted normal, and what it leaves of each row.

    Attributes:
        pull, precision: r and the diagonal of A, as in `conditioning`; (k, ·).
        reliability: The share of the true variance that a row reveals, in the worst direction.
    """

    slopes: AnyArray
    covariance: AnyArray
    pull: AnyArray
    precision: AnyArray
    reliability: AnyArray
    converged: AnyArray


class _Data(NamedTuple):
    evidence: Evidence
    design: AnyArray
    weights: AnyArray
    prior_share: AnyArray
    prior_variance: AnyArray
    free: AnyArray  # Of the slopes.


def prior_variance(rows: Rows, weights: Weights, live: AnyArray) -> AnyArray:
    """(k,): the imaginary row's. It grows to the readings' own as the columns rival the rows."""
    xp, sd = namespace(rows, weights), rows.evidence.sd
    trust = (1 / (1 + sd * sd)) ** 2
    typical = over_rows(trust * sd * sd, weights.shares) / xp.maximum(
        over_rows(trust, weights.shares), 1e-15
    )
    columns = live.sum() + varying_rows(rows.design[:-1], weights.shares).sum()
    return xp.minimum(typical + crowding(columns, weights) + 1e-3, 1)


def fit_normal(
    rows: Rows, weights: Weights, live: AnyArray, variance: AnyArray, tol: AnyArray, sharded: bool
) -> Normal:
    """Differentiable by the rows and weights. `variance` is the `prior_variance`."""
    xp = namespace(rows, weights)
    share = xp.maximum(1 / (weights.total + 1), _LEAST_PRIOR_SHARE)
    bulk = (rows.evidence, rows.design, (1 - share) * weights.shares)
    start = _by_moments(*constant((*bulk, live)))
    if xp is np and not suits_numpy(len(weights.shares), rows.evidence.numbers_per_row):
        bulk = jax.device_put(bulk)
    data = _Data(
        *bulk, share, variance, live[:, None] & varying_rows(rows.design, weights.shares)[None]
    )
    size = block_size(rows.evidence.numbers_per_row, sharded)
    fit, converged = fixed_point(
        functools.partial(_improve, size=size), start, data, tol * tol / 10
    )
    root = xp.tril(fit.root)
    visited = _sums(*constant((fit, *data[:3])), size=size)
    (pull, precision), (_, _, information) = to_host(visited) if xp is np else visited
    idle = xp.diag(xp.where(live, 0, 1).astype(root.dtype))
    levels, axes = linalg.eigh(dot(dot(root.T, information), root) + idle)
    # A variance is learned from the rows' squared precisions, so a few good rows go a long way.
    mean = xp.maximum(over_rows(precision, weights.shares), 1e-9)
    uneven = over_rows((precision / mean[:, None]) ** 2, weights.shares)
    reliability = levels[0] * xp.sqrt(dot(axes[:, 0] ** 2, uneven))
    return Normal(fit.slopes, dot(root, root.T), pull, precision, reliability, converged)


def _by_moments(
    evidence: Evidence, design: AnyArray, weights: AnyArray, live: AnyArray
) -> Regression:
    """A start: the standardised readings' moments, less those of their errors."""
    xp, (values, sd) = namespace(evidence, design, weights), as_readings(evidence)
    noise = sd * sd
    trust = xp.broadcast_to(xp.where(sd < MISSING, 1 / (1 + noise), 0), values.shape)
    weighted = trust * weights[None]
    pairs, trusted = dot(weighted, trust.T) + 1e-6, values * weighted
    moments = dot(trusted, (values * trust).T) - xp.diag((weighted * (trust * noise)).sum(axis=1))
    slopes = dot(trusted, design.T) / (weighted.sum(axis=1, keepdims=True) + 1e-6)
    idle = xp.diag(xp.where(live, 0, 1).astype(sd.dtype))
    levels, axes = linalg.eigh(moments / pairs - dot(slopes, slopes.T) + idle)
    # A negative variance shows how rough the moments are.
    levels = xp.maximum(levels, xp.clip(-levels.min(), 0.01, 0.2))
    return Regression(slopes, linalg.cholesky(dot(axes * levels[None], axes.T)))


@host_or_device
def _sums(
    xp: ModuleType,
    fit: Regression,
    evidence: Evidence,
    design: AnyArray,
    weights: AnyArray,
    size: int,
) -> tuple[tuple[AnyArray, ...], tuple[AnyArray, ...]]:
    """Each row's r and diagonal of A; and the weighted sums of r designᵀ, of r rᵀ and of A."""
    covariance = dot(xp.tril(fit.root), xp.tril(fit.root).T)[:, :, None]

    def one_block(
        block: tuple[Evidence, AnyArray], weights: AnyArray
    ) -> tuple[tuple[AnyArray, ...], tuple[AnyArray, ...]]:
        result = condition(dot(fit.slopes, block[1]), covariance, block[0])
        weighted = result.pull * weights[None]
        sums = (
            dot(weighted, block[1].T),
            dot(weighted, result.pull.T),
            over_rows(result.inverse, weights),
        )
        return (result.pull, diagonal(result.inverse)), sums

    return map_rows(one_block, (evidence, design), weights, size)


def _improve(fit: Regression, data: _Data, size: int) -> tuple[Regression, AnyArray]:
    """One step towards the optimum, and the squared size of the gradient there."""
    xp, share = namespace(fit), data.prior_share
    root, eye = xp.tril(fit.root), xp.eye(len(fit.root), dtype=fit.root.dtype)
    sums = _sums(fit, *data[:3], size=size)[1]
    cross, scatter, information = to_host(sums) if xp is np else sums
    # In units of the current root, where EM's own step is the gradient.
    whiten = dot(root.T, linalg.inverse(dot(root, root.T)))
    cross = dot(root.T, cross)
    scatter = dot(dot(root.T, scatter), root) + share * dot(
        whiten * data.prior_variance[None], whiten.T
    )
    information = dot(dot(root.T, information), root) + share * eye
    gradient = scatter - information

    # Dividing the gradient by the share of the information that the errors leave is faster, and
    # still neither overshoots nor leaves the positive definite cone.
    levels, axes = linalg.eigh(information)
    boost = dot(axes * xp.maximum(levels, constant(share))[None] ** -0.5, axes.T)
    step = dot(dot(boost, gradient), boost)
    # A slightly shorter step leaves room for rounding in the factorisation.
    growth = linalg.cholesky(eye + 0.999 * step)
    improved = Regression(xp.where(data.free, fit.slopes + dot(root, cross), 0), dot(root, growth))
    return improved, (gradient * step).sum() + (cross * cross).sum()
