"""Learns an instrument from rows that have both its reading w and the truth x.

    w = offset + slope · x + bias · z + noise,    for the exact columns z,

where w and x may be logarithms: see `axes`.

A study may choose whom to validate by the label, by z or by the reading. The last would bias that
regression. So the validation rows' regression of x on all three fills in x for every row, and the
instrument comes from the moments of the cohort, weighted to have the validation rows' labels and z.
The first regression weighs each row by the inverse of its chance of validation, so it is enough
that either of those two models is right. Rows without a label add their own moments: they share
the instrument, and need not share the population.

If the validation rows reject that model, a `Regression` of the truth takes its place.
"""

import dataclasses
from typing import Any, NamedTuple, Self

import numpy as np

from ulr_jax import linalg
from ulr_jax.measurement.description import FAR, safe_sqrt, surely_none
from ulr_jax.measurement.readings import Columns, Readings
from ulr_jax.measurement.substudies import CERTAIN, Misclassification, Validation, merged
from ulr_jax.population.instruments.axes import Axes
from ulr_jax.population.instruments.covariates import exact_columns, other_columns
from ulr_jax.population.instruments.instrument import (
    Cohort,
    Instrument,
    Learned,
    among_noisy,
    ratio,
    rearranged,
    rewritten,
    shrunken_correlation,
)
from ulr_jax.population.instruments.misfit import Misfit, is_differential, is_normal, misfit
from ulr_jax.population.instruments.regression import LEAST_REGRESSED, Predictors, Regression
from ulr_jax.population.instruments.selection import chances, gram, reweighted, standardised
from ulr_jax.population.row_algebra import dot, stretch
from ulr_jax.population.rows import constant, map_leading
from ulr_jax.tracing import AnyArray, namespace, pytree, static

LEAST_VALIDATED = 10
"""With fewer rows than this, standard errors could not show how little is known."""

_LEAST_SLOPE = 1e-4
_AMPLY_VALIDATED = 500
# Validation is one-sided if this share of the rows read so as to have next to no chance of it.
_RARELY, _MOST_UNSEEN = 0.04, 0.25


@pytree
class Calibration(Instrument):
    """For k columns: the reading on its `axes`, as a function of the scaled features.

    A `binary` column's truth is 0 or 1 here, and its reading is as given. So its offset is
    1 − specificity, and offset + slope is its sensitivity.

    Attributes:
        bias: (k, d): the slopes on the exact columns.
        sd, correlation: Of the noise.
        regression: For the columns that are not binary, if there are any.
    """

    axes: Axes
    offset: AnyArray
    slope: AnyArray
    bias: AnyArray
    sd: AnyArray
    correlation: AnyArray
    binary: tuple[int, ...] = static()
    regression: Regression | None = None

    source = Validation
    needed = "as Validated, so it does not know that instrument: pass Gaussian(X, sd)"

    @classmethod
    def learn(cls, own: Any, cohort: Cohort, around: Self | None) -> Learned:
        xp, counts, outside = namespace(own, cohort), cohort.counts, own.outside_weights()
        binary, weights = np.isin(own.columns, own.binary), counts + outside
        read = own.read & (weights > 0)[None]
        known = read & own.known
        truth = _truth(own, cohort.readings, binary)
        axes = around.axes if around else Axes.of(*constant((own, truth, weights)), binary)
        w, x = xp.where(read, axes.reading(own), 0), xp.where(known, axes.truth(own, truth), 0)
        z, z_mean, z_scale = standardised(
            exact_columns(own.width, cohort.readings, weights), counts
        )
        y = standardised(cohort.labels, counts)[0]
        rows = _Rows(z, (z_scale > 0).sum().astype(counts.dtype), y, counts, outside)
        columns = (w, x, read, known, binary)
        fit = map_leading(lambda column: _fit_column(rows, *column), columns, len(w), xp)

        regression, unmet = None, fit.odd.clear & ~binary
        if not binary.all() and (around is None or around.regression is not None):
            at = np.flatnonzero(~binary)
            # A normal scatter around the regression would reach below zero, where no logarithm is.
            able = ~fit.one_sided[at].any() & ~np.isin(own.columns, cohort.readings.logged).any()
            able &= fit.emphasis[at].sum(axis=1).min() > LEAST_REGRESSED
            used, unmet = able & fit.odd.doubtful[at].any(), unmet & ~able
            given = Predictors(w[at], read[at], other_columns(own.width, cohort.readings))
            exact = (exact_columns(own.width, cohort.readings, counts) != 0).any(axis=1)
            regression = Regression.learn(
                given,
                exact,
                xp.where(known, truth, 0)[at],
                counts,
                fit.tempered[at],
                used,
                around is not None,
            )

        fitted = fit.offset[:, None] + fit.slope[:, None] * x + dot(fit.bias, z)
        paired = (known & ~binary[:, None]).astype(counts.dtype)
        products, pairs = gram((w - fitted) * paired, weights), gram(paired, weights)
        correlation = shrunken_correlation(products, xp.maximum(pairs - 2, 0), around is None)
        bias = fit.bias * z_scale[None]
        offset = fit.offset - dot(bias, z_mean)
        slope, sd = fit.slope, fit.sd
        if around is not None:
            # Residuals of few rows are too small, and so is their influence: as in HC3 errors.
            number = constant(dot(known.astype(counts.dtype), weights))
            factor = number / xp.maximum(number - 3 - 2 * len(y) - rows.varying, number / 2 + 0.5)
            offset, slope, sd = (factor * field for field in (offset, slope, sd))
            bias = factor[:, None] * bias
        line = (offset, slope, bias, sd, correlation)
        instrument = cls(own.columns, axes, *line, own.binary, regression)
        return Learned(instrument, fit.identified, fit.emphasis, fit.extrapolated | unmet)

    def trimmed(self) -> Self:
        used = self.regression is not None and self.regression.used > 0
        return self if used else dataclasses.replace(self, regression=None)

    def apply(self, own: Any, readings: Readings) -> Readings:
        binary = np.isin(own.columns, self.binary)
        if not binary.all():
            continuous = own.take(np.flatnonzero(~binary))
            readings = self._regressed(
                continuous, readings, self._as_error_bars(continuous, readings)
            )
        if binary.any():
            found = self._as_misclassified(own.take(np.flatnonzero(binary)), readings)
            substudies = merged((*readings.substudies, found))
            readings = dataclasses.replace(readings, substudies=substudies)
        return readings

    def _as_error_bars(self, own: Validation, readings: Readings) -> Readings:
        """(reading − offset − bias · z) / slope is the truth, with a classical error."""
        xp, at = namespace(self, own, readings), self.places(own)
        slope = xp.where(abs(self.slope[at]) > _LEAST_SLOPE, self.slope[at], _LEAST_SLOPE)[:, None]
        axes, bias = self.axes.take(at), dot(self.bias[at], readings.values.T[: own.width])
        values, stretched = axes.scaled(
            own, (axes.reading(own) - self.offset[at][:, None] - bias) / slope
        )
        noisy, given = own.read & ~own.known, readings.values.T[np.array(own.columns)]
        sd = stretched * own.inflation * self.sd[at][:, None] / abs(slope)
        sd = xp.where(noisy, sd, among_noisy(readings, own.columns, readings.sd))
        correlation, eye = self.correlation[np.ix_(at, at)], np.eye(len(at), dtype=bool)
        if len(at) == 1 or surely_none((correlation != 0) & ~eye):
            correlation = None
        else:
            sign = xp.where(noisy, xp.sign(slope), 0)
            correlation = correlation[..., None] * sign[:, None] * sign[None]
            correlation = xp.where(eye[..., None], 1, correlation)
        values = xp.where(noisy, values, given)
        return rewritten(
            readings, own.columns, values=values, sd=xp.minimum(sd, FAR), correlation=correlation
        )

    def _regressed(self, own: Validation, raw: Readings, readings: Readings) -> Readings:
        """With the regression's values and scatter in place of the error bars, if it is used."""
        if self.regression is None or surely_none(used := self.regression.used > 0):
            return readings
        xp, columns = namespace(self, own, readings), own.columns
        every = tuple(column for column in self.columns if column not in self.binary)
        w = xp.where(own.read, self.axes.take(self.places(own)).reading(own), 0)
        w, read = (rearranged(array, columns, every, 0) for array in (w, own.read.astype(w.dtype)))
        given = Predictors(w, read > 0, other_columns(own.width, raw))
        mean, shift, variance = (
            rearranged(x, every, columns, 0) for x in self.regression.predict(given)
        )
        unknown, at = used & ~own.known, np.array(columns, np.int32)
        guessed, correlation = unknown & own.read, readings.correlation
        if correlation is not None:
            rows = rearranged(correlation, readings.noisy, columns, 0).swapaxes(0, 1)
            eye = np.eye(len(at), dtype=rows.dtype)[..., None]
            correlation = xp.where(used, eye, rearranged(rows, readings.noisy, columns, 0))
        scatter = Columns(xp.where(unknown, variance * own.inflation**2, 0), at)
        return rewritten(
            dataclasses.replace(
                readings,
                spreads=(*readings.spreads, scatter),
                shifts=Columns(xp.where(guessed, shift, 0), at),
            ),
            columns,
            values=xp.where(guessed, mean, readings.values.T[at]),
            sd=xp.where(guessed, 0, among_noisy(readings, columns, readings.sd)),
            correlation=correlation,
        )

    def _as_misclassified(self, own: Validation, readings: Readings) -> Misclassification:
        xp, at = namespace(self, own, readings), self.places(own)
        false, missed = self.offset[at][:, None], (1 - self.offset - self.slope)[at][:, None]
        # Inflated errors stop where the reading would be pure chance.
        factor = xp.minimum(own.inflation, xp.maximum(1 / (false + missed), 1))
        truth = _truth(own, readings, np.ones(len(at), bool))
        return Misclassification(
            own.columns,
            own.width,
            reading=own.reading[0],
            read=own.read,
            chances=xp.stack([factor * false, 1 - factor * missed]),
            log_odds=xp.where(own.known, CERTAIN * (2 * truth - 1), 0),
            levels=own.levels,
        )


def _truth(own: Validation, readings: Readings, binary: np.ndarray) -> AnyArray:
    values = readings.values.T[np.array(own.columns)]
    ones = (values > (own.levels[0] + own.levels[1]) / 2).astype(values.dtype)
    return namespace(ones).where(binary[:, None], ones, values)


class _Rows(NamedTuple):
    """Standardised exact columns, how many of them vary, standardised labels, and the weights."""

    z: AnyArray
    varying: AnyArray
    y: AnyArray
    counts: AnyArray
    outside: AnyArray


class _Fit(NamedTuple):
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


def _cohort_moments(
    rows: _Rows, w: AnyArray, x: AnyArray, read: AnyArray, known: AnyArray
) -> tuple[AnyArray, AnyArray, AnyArray, AnyArray]:
    """Mean products of (1, x, w, z) in the labelled rows; the last two fields of `Learned`; and the
    weights for a `Regression`.
    """
    xp, dtype = namespace(rows, w, x), w.dtype
    counts, one = xp.where(read, rows.counts, 0), xp.ones((1, len(w)), dtype)
    own = standardised(w[None], counts)[0]
    by_label = xp.concatenate([rows.y, rows.y * stretch(own[0], len(rows.y))])
    # As many imaginary rows as there are terms keep few validation rows from being overfitted.
    many = xp.full(len(rows.z), rows.varying + 1, dtype)
    ridge = xp.concatenate([np.ones(len(by_label), dtype), many])
    features = xp.concatenate([own, xp.minimum(own * own, 9) / 2, by_label, rows.z])
    full = chances(features, 2 * xp.concatenate([np.ones(2, dtype), ridge]), known, counts)
    blind = chances(xp.concatenate([rows.y, rows.z]), 2 * ridge[len(rows.y) :], known, counts)
    validated, shares = xp.where(known, counts, 0), ratio(counts * blind, dot(counts, blind))
    weights = reweighted(validated, blind / full)

    design = xp.concatenate([one, own, by_label, rows.z])
    ridge = xp.concatenate([np.full(2, 1e-4, dtype), ridge])
    coef = dot(linalg.inverse(gram(design, weights) + xp.diag(ridge)), dot(design, weights * x))
    filled = dot(coef, design)
    left = ratio(dot((x - filled) ** 2, weights) + 2 * dot(ridge, coef * coef), weights.sum())
    whole = xp.concatenate([one, filled[None], w[None], rows.z])
    moments = gram(whole, shares) + left * np.diag(np.arange(len(whole)) == 1).astype(dtype)
    unseen = xp.where(full < _RARELY * blind, shares, 0).sum()
    low, high = (xp.where(validated > 0, sign * w, np.inf).min() * sign for sign in (1, -1))
    beyond = xp.where((w < low) | (w > high), shares, 0).sum()
    # By chance, about 2 / n of the rows read beyond the range of n validated ones.
    beyond = xp.where(beyond * validated.sum() > 8, beyond, 0)
    one_sided = (xp.maximum(unseen, beyond) > _MOST_UNSEEN) | (low == high)
    # A regression on w and z needs only the labels' part in the choice undone. The rest of the
    # weights guards against its own misfit, and costs more than few rows can pay.
    ridge = 2 * xp.concatenate([np.ones(2, dtype), many])
    unlabelled = chances(xp.concatenate([features[:2], rows.z]), ridge, known, counts)
    power = 1 / (1 + constant(validated.sum() / _AMPLY_VALIDATED) ** 2)
    emphasis, tempered = (reweighted(validated, x / full) for x in (1, unlabelled**power))
    return moments, emphasis, one_sided, tempered


def _fit_column(
    rows: _Rows, w: AnyArray, x: AnyArray, read: AnyArray, known: AnyArray, binary: AnyArray
) -> _Fit:
    xp, dtype = namespace(rows, w, x), w.dtype
    moments, emphasis, one_sided, tempered = _cohort_moments(rows, w, x, read, known)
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
    normal = is_normal(*constant((w, xp.where(read, rows.counts, 0))))
    odd = misfit(*constant((noise, normal, x, rows.z, rows.counts + outside, weights)))
    differential = is_differential(*constant((w, x, rows.z, rows.y, rows.counts, emphasis)))
    return _Fit(
        offset=xp.where(binary, false, coef[0]),
        slope=xp.where(binary, found - false, xp.where(identified, coef[1], 1)),
        bias=xp.where(binary, 0, coef[2:]),
        sd=xp.where(identified, xp.maximum(sd, 1e-4), 1),
        identified=identified & ~differential,
        emphasis=emphasis,
        extrapolated=one_sided & ~ignored,
        one_sided=one_sided,
        odd=odd,
        tempered=tempered,
    )
