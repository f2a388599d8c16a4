"""Learns an instrument from rows that have both its reading w and the truth x.

    w = offset + slope · x + bias · z + noise,    for the exact columns z,

where w and x may be logarithms: see `axes`. Each column is fitted in `line`. If the validation
rows reject that model, a `Regression` of the truth takes its place.
"""

import dataclasses
from typing import Any, Self

import numpy as np

from ulr_jax.measurement.description import FAR, surely_none
from ulr_jax.measurement.readings import Columns, Readings
from ulr_jax.measurement.substudies import CERTAIN, Misclassification, Validation, merged
from ulr_jax.population.instruments.axes import Axes
from ulr_jax.population.instruments.covariates import exact_columns, other_columns
from ulr_jax.population.instruments.instrument import (
    Cohort,
    Instrument,
    Learned,
    among_noisy,
    rearranged,
    rewritten,
    shrunken_correlation,
)
from ulr_jax.population.instruments.line import Rows, fit_line
from ulr_jax.population.instruments.regression import LEAST_REGRESSED, Predictors, Regression
from ulr_jax.population.instruments.selection import gram, standardised
from ulr_jax.population.row_algebra import dot
from ulr_jax.population.rows import constant, map_leading
from ulr_jax.tracing import AnyArray, namespace, pytree, static

_LEAST_SLOPE = 1e-4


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
        rows = Rows(z, (z_scale > 0).sum().astype(counts.dtype), y, counts, outside)
        columns = (w, x, read, known, binary)
        fit = map_leading(lambda column: fit_line(rows, *column), columns, len(w), xp)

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
