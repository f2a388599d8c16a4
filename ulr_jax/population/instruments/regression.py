"""The truth given its reading, for an instrument that is not a line with even, normal noise.

A population that was fitted to such readings would take their shape for the truth's. So the
validation rows' regression of the truth on the readings and the other columns takes their place
(regression calibration: Carroll et al., 2006, chapter 4). The truth then scatters around the fitted
value, as under Berkson error, and nothing is assumed of the instrument.

    index = a linear spline in the reading + a line in the other readings and the exact columns
    mean  = a linear spline in the index + a line in the exact columns
"""

from typing import NamedTuple, Self

import numpy as np

from ulr_jax import linalg
from ulr_jax.population.instruments.instrument import ratio
from ulr_jax.population.instruments.selection import gram, standardised
from ulr_jax.population.row_algebra import dot
from ulr_jax.population.rows import constant, map_leading, repeat
from ulr_jax.tracing import AnyArray, namespace

LEAST_REGRESSED = 50
"""With fewer labelled validation rows than this, the regression is not used."""

# Knots are in sds from the mean, and a ridge is worth that many rows.
_READING_KNOTS, _INDEX_KNOTS = (-3, -1.5, -0.75, 0, 0.75, 1.5, 3, 6), (-1, 0, 1, 2)
_BEND_RIDGE, _VARIANCE_RIDGE = 1.0, 10.0
_FARTHEST = 20.0
_LEAST_VARIANCE = 0.1  # Of the mean one.


class Predictors(NamedTuple):
    """(k, m) readings, and where there is one; and the (d, m) values of the other columns."""

    readings: AnyArray
    read: AnyArray
    others: AnyArray

    def stacked(self) -> AnyArray:
        return namespace(self).concatenate([self.readings, self.others])


class _Coefficients(NamedTuple):
    """For one column, or stacked for k. `ends` are the least and greatest validated readings."""

    ends: AnyArray
    level: AnyArray
    unit: AnyArray
    index: AnyArray
    shift: AnyArray
    mean: AnyArray
    variance: AnyArray


class Regression(NamedTuple):
    """For the k continuous validated columns.

    Attributes:
        used: 1 if it takes the place of their lines, and 0 if not.
        centre, scale: Standardise `Predictors.stacked`. A scale of 0 leaves a predictor out.
        exact: (k + d,): 1 for each of those that is an exact column, and 0 for the rest.
        coefficients: The fields of `_Coefficients`.
    """

    used: AnyArray
    centre: AnyArray
    scale: AnyArray
    exact: AnyArray
    coefficients: tuple[AnyArray, ...]

    @classmethod
    def learn(
        cls,
        given: Predictors,
        exact: AnyArray,
        truth: AnyArray,
        counts: AnyArray,
        weights: AnyArray,
        used: AnyArray,
        widen: bool,
    ) -> Self:
        """From (k, m) truths, with the (k, m) `weights` that make them stand for all rows.

        To `widen` is to give each row the derivative of leaving it out whole, as HC3 errors do.
        """
        xp, count = namespace(given, truth, weights), len(truth)
        given = given._replace(others=xp.where(counts[None] > 0, given.others, 0))
        moments = _moments(*constant((given, counts)))
        exact = xp.concatenate([np.zeros(count, bool), exact])
        blank = cls(used.astype(counts.dtype), *moments, exact.astype(counts.dtype), ())
        lines, noisy = blank._lines(given), ~exact & (np.arange(len(exact)) >= count)
        varying = (blank.scale > 0).sum().astype(counts.dtype) + 1
        columns = (np.eye(count, len(lines), dtype=bool), truth, weights)
        fitted = map_leading(
            lambda column: _fit(lines, exact, noisy, varying, widen, *column), columns, count, xp
        )
        return blank._replace(coefficients=tuple(fitted))

    def predict(self, given: Predictors) -> tuple[AnyArray, AnyArray, AnyArray]:
        """The truths' (k, m) means; what the noisy columns' readings add to them; and variances."""
        lines, count = self._lines(given), len(given.readings)

        def one(column: tuple[AnyArray, _Coefficients]) -> tuple[AnyArray, AnyArray, AnyArray]:
            own, coef = column
            design = _design(own, coef.ends, lines)
            index = dot(coef.index, design)
            mean = index + dot(coef.mean, _by_index(index, lines, self.exact > 0))
            variance = _variance(coef.variance, _by_spread(index, design))
            shift = dot(coef.shift, design)
            return coef.level + coef.unit * mean, coef.unit * shift, coef.unit**2 * variance

        columns = (np.eye(count, len(lines), dtype=bool), _Coefficients(*self.coefficients))
        return map_leading(one, columns, count, namespace(self, given))

    def _lines(self, given: Predictors) -> AnyArray:
        xp, count = namespace(self, given), len(given.readings)
        lines = (given.stacked() - self.centre[:, None]) * self.scale[:, None]
        readings = xp.clip(lines[:count], -_FARTHEST, _FARTHEST)
        return xp.concatenate([xp.where(given.read, readings, 0), lines[count:]])


def _moments(given: Predictors, counts: AnyArray) -> tuple[AnyArray, AnyArray]:
    """Means and 1 / sd. The readings' are winsorised, so that wild ones do not place the knots."""
    xp = namespace(given, counts)

    def winsorise(readings: AnyArray) -> AnyArray:
        _, centre, scale = standardised(readings, counts)
        reach = ratio(xp.full_like(scale, 4), scale)
        return xp.clip(readings, (centre - reach)[:, None], (centre + reach)[:, None])

    readings = repeat(8, winsorise, given.readings, xp)
    return standardised(given._replace(readings=readings).stacked(), counts)[1:]


def _spline(values: AnyArray, knots: tuple[float, ...]) -> AnyArray:
    """1, the values, and a hinge that points outwards from each knot."""
    xp = namespace(values)
    hinges = [xp.maximum(values - knot if knot >= 0 else knot - values, 0) for knot in knots]
    return xp.stack([xp.ones_like(values), values, *hinges])


def _design(own: AnyArray, ends: AnyArray, lines: AnyArray) -> AnyArray:
    """The line that `own` marks gets a spline, which is flat where no reading was validated."""
    xp = namespace(own, ends, lines)
    reading = xp.clip(xp.asarray(lines)[own.argmax()], ends[0], ends[1])
    return xp.concatenate([_spline(reading, _READING_KNOTS), xp.where(own[:, None], 0, lines)])


def _by_index(index: AnyArray, lines: AnyArray, exact: AnyArray) -> AnyArray:
    xp = namespace(index, lines, exact)
    return xp.concatenate([_spline(index, _INDEX_KNOTS), xp.where(exact[:, None], lines, 0)])


def _by_spread(index: AnyArray, design: AnyArray) -> AnyArray:
    xp, hinges = namespace(index, design), design[2 : 2 + len(_READING_KNOTS)]
    return xp.concatenate([_spline(index, _INDEX_KNOTS), xp.minimum(hinges, 1)])


def _variance(coef: AnyArray, design: AnyArray) -> AnyArray:
    """`coef` is the mean variance, and then the regression of the relative one."""
    return coef[0] * namespace(coef, design).maximum(dot(coef[1:], design), _LEAST_VARIANCE)


def _solved(design: AnyArray, weights: AnyArray, ridge: AnyArray) -> tuple[AnyArray, AnyArray]:
    """The inverse of the ridged Gram matrix times the design; and each row's 1 / (1 − leverage)."""
    xp = namespace(design, weights, ridge)
    solved = dot(linalg.inverse(gram(design, weights) + xp.diag(ridge)), design)
    return solved, 1 / xp.maximum(1 - weights * (solved * design).sum(axis=0), 0.1)


def _ridge(
    design: AnyArray, target: AnyArray, weights: AnyArray, ridge: AnyArray
) -> tuple[AnyArray, AnyArray]:
    """The coefficients, and each row's fitted value had it been left out."""
    solved, inflation = _solved(design, weights, ridge)
    coef = dot(solved, weights * target)
    return coef, target - (target - dot(coef, design)) * inflation


def _fit(
    lines: AnyArray,
    exact: AnyArray,
    noisy: AnyArray,
    varying: AnyArray,
    widen: bool,
    own: AnyArray,
    truth: AnyArray,
    weights: AnyArray,
) -> _Coefficients:
    xp, dtype, known = namespace(lines, truth, weights), truth.dtype, weights > 0
    validated = constant(xp.where(own[:, None] & known[None], lines, 0))
    ends = xp.stack([validated.min(), validated.max()])
    _, level, scale = standardised(*constant((truth[None], weights)))
    unit = ratio(xp.ones_like(scale[0]), scale[0])
    x, design = (truth - level[0]) * scale[0], _design(own, ends, lines)

    def ridges(design: AnyArray, knots: tuple[float, ...]) -> AnyArray:
        at = np.arange(len(design))
        return xp.where(
            at < 2 + len(knots), np.where(at < 2, 1e-2, _BEND_RIDGE).astype(dtype), varying
        )

    ridge = ridges(design, _READING_KNOTS)
    if widen:
        fixed = constant(weights)
        weights = fixed + (weights - fixed) * constant(_solved(design, fixed, ridge)[1])
    index, held_out = _ridge(
        _design(own, ends, xp.where(noisy[:, None], 0, lines)), x, weights, ridge
    )
    whole, informed = _ridge(design, x, weights, ridge)
    # Fitted to values that have not seen their own truths, this undoes the index's overfitting.
    by_index = _by_index(held_out, lines, exact)
    mean = _ridge(by_index, x - held_out, weights, ridges(by_index, _INDEX_KNOTS))[0]

    squares, by_spread = (x - informed - dot(mean, by_index)) ** 2, _by_spread(held_out, design)
    usual = ratio(dot(squares, weights), weights.sum()) + 1e-8
    ridge = np.where(np.arange(len(by_spread)), _VARIANCE_RIDGE, 1e-2).astype(dtype)
    variance = xp.concatenate([usual[None], _ridge(by_spread, squares / usual, weights, ridge)[0]])
    return _Coefficients(ends, level[0], unit, index, whole - index, mean, variance)
