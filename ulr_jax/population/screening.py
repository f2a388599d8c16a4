"""Score tests of whether one normal, fitted without the labels, is enough."""

from typing import NamedTuple

import numpy as np

from ulr_jax.population.basis import Weights, log_bars
from ulr_jax.population.conditioning import MISSING
from ulr_jax.population.normal import Normal
from ulr_jax.population.row_algebra import dot, over_rows
from ulr_jax.population.study import Rows, varying_rows
from ulr_jax.tracing import AnyArray, namespace

_LEAST_BAR_VARIANCE = 0.01
_LEAST_NOISE_SHARE = 0.15  # Of a column's variance, given the others.
_WIDE, _LEAST_CENSORED = 1.5, 0.005  # In sds of the readings; and a share of the rows.
_LEAST_CORRELATION = 0.03  # Below this, a dependence moves no coefficient by a percent.


class Findings(NamedTuple):
    """What one normal leaves out.

    Attributes:
        shape: Skew, heavy tails, or a mean or spread that bends with the exact columns.
        joint: Whether the labels must inform the population.
        informative: (k,): whose error bars depend on the true value.
    """

    shape: AnyArray
    joint: AnyArray
    informative: AnyArray


def hermite_sums(residuals: AnyArray, precision: AnyArray, weights: AnyArray) -> AnyArray:
    """(4, k): the scores for skew and for kurtosis, and their variances under a normal.

    `residuals` are (k, m) readings less their means, times their (k, ·) `precision`.
    """
    square, cubed = residuals * residuals, precision * precision * precision
    terms = (
        residuals * (square - 3 * precision),
        square * (square - 6 * precision) + 3 * precision * precision,
        6 * cubed,
        24 * cubed * precision,
    )
    return namespace(residuals).stack([over_rows(term, weights) for term in terms])


def standardised(sums: AnyArray) -> AnyArray:
    """Scores over their sds, for `hermite_sums` along the last two axes."""
    return sums[..., :2, :] / namespace(sums).sqrt(sums[..., 2:, :] + 1e-20)


def screen(
    rows: Rows,
    weights: Weights,
    normal: Normal,
    live: AnyArray,
    computed: AnyArray,
    straight: np.ndarray,
) -> Findings:
    """`computed` are the columns whose bars are a function of their readings.

    Labels can place hidden values only in the `straight` columns, where a line is their model.
    """
    xp, (evidence, design, labels), shares = namespace(rows, normal), rows, weights.shares
    pull, precision, root_n = normal.pull, normal.precision, xp.sqrt(weights.independent)
    exact = design[:-1]
    varying = varying_rows(exact, shares)[:, None]
    # The largest of this many normal scores passes the threshold about once in 10,000 data sets.
    tests = (live.sum() * (5 + 2 * varying.sum())).astype(shares.dtype)
    threshold = xp.sqrt(2 * xp.log(xp.maximum(tests, 2)) + 14)

    def passes(score: AnyArray, variance: AnyArray) -> AnyArray:
        return root_n * abs(score) > threshold * xp.sqrt(variance + 1e-20)

    def against(left: AnyArray, variance: AnyArray, features: AnyArray) -> AnyArray:
        weighted, variance = features * shares[None], xp.broadcast_to(variance, left.shape)
        return passes(dot(weighted, left.T), dot(weighted * features, variance.T)) & varying

    noise, hidden = evidence.sd**2, np.False_
    if evidence.ends is not None:
        # A narrow interval is much like a reading. No test can see what a wide one hides.
        width = xp.where(
            evidence.bounded, xp.minimum(evidence.ends[1] - evidence.ends[0], MISSING), 0
        )
        noise = noise + width**2 / 12
        hidden = dot((width > _WIDE).astype(shares.dtype), shares) > _LEAST_CENSORED
    alone = 1 / (xp.diagonal(normal.covariance)[:, None] + noise)
    gaps = (evidence.values - dot(normal.slopes, design)) * alone
    sums = xp.concatenate(
        [hermite_sums(pull, precision, shares), hermite_sums(gaps, alone, shares)]
    ).reshape(2, 4, -1)
    shape = passes(sums[:, :2], sums[:, 2:]).any(axis=(0, 1))
    if len(exact):
        bends, spread = _residuals(exact * exact, design, shares), pull * pull - precision
        shape |= against(pull, precision, bends).any(axis=0)
        shape |= against(spread, 2 * precision * precision, exact).any(axis=0)
        shape |= against(spread, 2 * precision * precision, bends).any(axis=0)
    # Labels also show where, within their intervals, skewed values lie.
    hidden |= shape & (evidence.bounded & (shares > 0)[None]).any(axis=1)
    shaped, censored = (shape & live).any() | hidden.any(), (hidden & straight).any()
    if noise.shape[-1] == 1:
        return Findings(shaped, censored & (len(labels) > 0), xp.zeros_like(live))

    def depends(left: AnyArray, right: AnyArray, variance: AnyArray, floor: AnyArray) -> AnyArray:
        score = dot(left * right, shares)
        return passes(score, dot(left * left * variance, shares)) & (
            abs(score) > _LEAST_CORRELATION * floor
        )

    # How much each cell reveals, against the label.
    trust = alone * xp.diagonal(normal.covariance)[:, None]
    size, trust = dot(trust, shares), _residuals(trust, design, shares)
    by_label = xp.zeros_like(live)
    surprises = _residuals(labels, design, shares)
    for surprise in surprises:
        square = surprise[None] ** 2
        by_label |= depends(trust, surprise[None], square, size * xp.sqrt(dot(square, shares)))

    # What the label and the exact columns leave of each bar, against its reading.
    bars, barred = log_bars(evidence)
    share = dot(barred.astype(shares.dtype), shares)
    bars = xp.where(barred, bars - (dot(bars, shares) / xp.maximum(share, 1e-9))[:, None], 0)
    bars = _residuals(bars, design, shares)
    for surprise in surprises:
        unit = surprise[None] / xp.sqrt(dot(surprise * surprise, shares) + 1e-9)
        bars = _residuals(bars, unit, shares)
    bars = xp.where(barred, bars, 0)
    variance = dot(bars * bars, shares)
    floor = xp.sqrt(variance * dot(xp.where(barred, precision, 0), shares))
    informative = depends(bars, pull, precision, floor) & (variance > _LEAST_BAR_VARIANCE * share)
    # Under a curve the working model is wrong, which does more harm than small errors' bars can.
    material = straight | (dot(xp.minimum(noise * precision, 1), shares) > _LEAST_NOISE_SHARE)
    informative &= live & ~computed & material
    by_label &= live & material & (straight | ~hidden)
    joint = informative.any() | ((by_label.any() | censored) & np.bool_(len(labels) > 0))
    return Findings(shaped, joint, informative)


def _residuals(values: AnyArray, orthonormal: AnyArray, shares: AnyArray) -> AnyArray:
    return values - dot(dot(values, (orthonormal * shares[None]).T), orthonormal)
