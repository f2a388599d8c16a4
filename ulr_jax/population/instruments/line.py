"""The line of one validated reading w on its truth x and the exact columns z.

A study may choose whom to validate by the label, by z or by the reading. The last would bias that
regression. So the validation rows' regression of x on all three fills in x for every row, and the
instrument comes from the moments of the cohort, weighted to have the validation rows' labels and z.
The first regression weighs each row by the inverse of its chance of validation, so it is enough
that either of those two models is right. Rows without a label add their own moments: they share
the instrument, and need not share the population.
"""

from typing import NamedTuple

import numpy as np

from ulr_jax import linalg
from ulr_jax.measurement.description import safe_sqrt
from ulr_jax.population.instruments.instrument import ratio
from ulr_jax.population.instruments.misfit import Misfit, is_differential, is_normal, misfit
from ulr_jax.population.instruments.selection import chances, gram, reweighted, standardised
from ulr_jax.population.row_algebra import dot, stretch
from ulr_jax.population.rows import constant
from ulr_jax.tracing import AnyArray, namespace

LEAST_VALIDATED = 10
"""With fewer rows than this, standard errors could not show how little is known."""

_AMPLY_VALIDATED = 500
# Validation is one-sided if this share of the rows read so as to have next to no chance of it.
_RARELY, _MOST_UNSEEN = 0.04, 0.25


class Rows(NamedTuple):
    """Standardised exact columns, how many of them vary, standardised labels, and the weights."""

    z: AnyArray
    varying: AnyArray
    y: AnyArray
    counts: AnyArray
    outside: AnyArray


class Line(NamedTuple):
    """One column's part of a `Calibration` and of `Learned`; its misfit; and of its `_Choice`."""

    offset: AnyArray
    slope: AnyArray
    bias: AnyArray
    sd: AnyArray
    identified: AnyArray
    emphasis: AnyArray
    extrapolated: AnyArray
    one_sided: AnyArray
    odd: Misfit
    tempered: AnyArray


class _Choice(NamedTuple):
    """How the labelled rows were chosen for validation. Weights are (m,).

    Attributes:
        shares: Weights for all rows, which give them the validation rows' labels and z.
        like_shares: Weights that make the validation rows stand for those.
        emphasis: Weights that make them stand for all rows as they are.
        tempered: The same for a `Regression`.
        one_sided: Whether many rows read so as to have next to no chance of validation.
    """

    shares: AnyArray
    like_shares: AnyArray
    emphasis: AnyArray
    tempered: AnyArray
    one_sided: AnyArray


def _labels_and_z(rows: Rows, reading: AnyArray) -> tuple[AnyArray, AnyArray]:
    """The labels, their products with a (1, m) standardised reading, and z; and their ridges."""
    xp, count = namespace(rows, reading), len(rows.y)
    features = xp.concatenate([rows.y, rows.y * stretch(reading[0], count), rows.z])
    # As many imaginary rows as there are terms keep few validation rows from being overfitted.
    many = xp.full(len(rows.z), rows.varying + 1, reading.dtype)
    return features, xp.concatenate([np.ones(2 * count, reading.dtype), many])


def _choice(rows: Rows, w: AnyArray, counts: AnyArray, known: AnyArray) -> _Choice:
    xp, count = namespace(rows, w, counts, known), len(rows.y)
    reading = standardised(w[None], counts)[0]
    others, ridge = _labels_and_z(rows, reading)
    by_reading = xp.concatenate([reading, xp.minimum(reading * reading, 9) / 2])

    def given_reading(features: AnyArray, ridge: AnyArray) -> AnyArray:
        ridge = 2 * xp.concatenate([np.ones(2, w.dtype), ridge])
        return chances(xp.concatenate([by_reading, features]), ridge, known, counts)

    full, unlabelled = given_reading(others, ridge), given_reading(rows.z, ridge[2 * count :])
    blind = chances(xp.concatenate([rows.y, rows.z]), 2 * ridge[count:], known, counts)
    validated, shares = xp.where(known, counts, 0), ratio(counts * blind, dot(counts, blind))
    unseen = xp.where(full < _RARELY * blind, shares, 0).sum()
    low, high = (xp.where(validated > 0, sign * w, np.inf).min() * sign for sign in (1, -1))
    beyond = xp.where((w < low) | (w > high), shares, 0).sum()
    # By chance, about 2 / n of the rows read beyond the range of n validated ones.
    beyond = xp.where(beyond * validated.sum() > 8, beyond, 0)
    one_sided = (xp.maximum(unseen, beyond) > _MOST_UNSEEN) | (low == high)
    # A regression on w and z needs only the labels' part in the choice undone. The rest of the
    # weights guards against its own misfit, and costs more than few rows can pay.
    power = 1 / (1 + constant(validated.sum() / _AMPLY_VALIDATED) ** 2)
    like_shares, emphasis, tempered = (
        reweighted(validated, x / full) for x in (blind, 1, unlabelled**power)
    )
    return _Choice(shares, like_shares, emphasis, tempered, one_sided)


def _cohort_moments(
    rows: Rows, w: AnyArray, x: AnyArray, counts: AnyArray, choice: _Choice
) -> AnyArray:
    """Mean products of (1, x, w, z) in the labelled rows, with x filled in by its regression."""
    xp, dtype, weights = namespace(rows, w, x), w.dtype, choice.like_shares
    one, reading = xp.ones((1, len(w)), dtype), standardised(w[None], counts)[0]
    others, ridge = _labels_and_z(rows, reading)
    design = xp.concatenate([one, reading, others])
    ridge = xp.concatenate([np.full(2, 1e-4, dtype), ridge])
    coef = dot(linalg.inverse(gram(design, weights) + xp.diag(ridge)), dot(design, weights * x))
    filled = dot(coef, design)
    left = ratio(dot((x - filled) ** 2, weights) + 2 * dot(ridge, coef * coef), weights.sum())
    whole = xp.concatenate([one, filled[None], w[None], rows.z])
    at_truth = np.diag(np.arange(len(whole)) == 1).astype(dtype)
    return gram(whole, choice.shares) + left * at_truth


def fit_line(
    rows: Rows, w: AnyArray, x: AnyArray, read: AnyArray, known: AnyArray, binary: AnyArray
) -> Line:
    xp, dtype = namespace(rows, w, x), w.dtype
    counts = xp.where(read, rows.counts, 0)
    choice = _choice(rows, w, counts, known)
    moments = _cohort_moments(rows, w, x, counts, choice)
    emphasis, one_sided = choice.emphasis, choice.one_sided
    observed = xp.concatenate([xp.ones((1, len(w)), dtype), x[None], w[None], rows.z])
    outside = xp.where(known, rows.outside, 0)
    # A binary reading that was validated at one value says nothing of the other.
    ignored = one_sided & (binary | (outside.sum() >= LEAST_VALIDATED))
    sums = xp.where(ignored, 0, emphasis.sum()) * moments + gram(observed, outside)
    number, validated = sums[0, 0], known & (rows.counts + rows.outside > 0)
    varies = xp.where(validated, x, -np.inf).max() > xp.where(validated, x, np.inf).min()
    identified = varies & (number > LEAST_VALIDATED - 0.5)

    at = np.delete(np.arange(len(sums)), 2)
    ridge = xp.where(at > 2, 2 * (rows.varying + 1), xp.where(identified, 1e-6, 1).astype(dtype))
    coef = dot(linalg.inverse(sums[np.ix_(at, at)] + xp.diag(ridge)), sums[at, 2])
    squares = sums[2, 2] - dot(coef, sums[at, 2]) - dot(ridge, coef * coef)
    sd = safe_sqrt(ratio(squares, number - 2 * ratio(outside.sum(), number)))

    # Jeffreys's half a row in each cell keeps a rate off 0 and 1.
    least = 0.25 / (number + 1)
    found = ratio(sums[1, 2] + 0.5, sums[0, 1] + 1)
    false = ratio(sums[0, 2] - sums[1, 2] + 0.5, number - sums[0, 1] + 1)
    found, false = (xp.clip(rate, least, 1 - least) for rate in (found, false))
    # Rows that were chosen for a range of readings have lopsided residuals under any instrument.
    noise = w - dot(coef, observed[at])
    weights = xp.where(one_sided, 0, emphasis) + outside
    normal = is_normal(*constant((w, counts)))
    odd = misfit(*constant((noise, normal, x, rows.z, rows.counts + outside, weights)))
    differential = is_differential(*constant((w, x, rows.z, rows.y, rows.counts, emphasis)))
    return Line(
        offset=xp.where(binary, false, coef[0]),
        slope=xp.where(binary, found - false, xp.where(identified, coef[1], 1)),
        bias=xp.where(binary, 0, coef[2:]),
        sd=xp.where(identified, xp.maximum(sd, 1e-4), 1),
        identified=identified & ~differential,
        emphasis=emphasis,
        extrapolated=one_sided & ~ignored,
        one_sided=one_sided,
        odd=odd,
        tempered=choice.tempered,
    )
