"""What repeats show besides the size of their errors.

At visit r a row reads its truth + shift_r + noise, whose columns are correlated. The first visit
has no shift. All this holds on the scale on which the errors are even, so for errors in proportion
to the reading, a shift is a percentage.
"""

from typing import Any, Self

import numpy as np

from ulr_jax.measurement.description import surely_none
from ulr_jax.measurement.readings import Readings
from ulr_jax.measurement.substudies import Visits
from ulr_jax.population.instruments.instrument import (
    Cohort,
    Instrument,
    Learned,
    among_noisy,
    ratio,
    rewritten,
    shrunken_correlation,
)
from ulr_jax.population.row_algebra import dot, over_rows, stretch, total
from ulr_jax.population.scale import Scale, fit_scale, scatter_as_sd
from ulr_jax.tracing import AnyArray, namespace, pytree

# Readings that were chosen for being high scatter less, which hides part of their errors.
_REGRESSION_MARGIN = 1.25


@pytree
class VisitEffects(Instrument):
    """On the even `scale`: (R, k) shifts, and the (k, k) correlation of one visit's errors."""

    scale: Scale
    shift: AnyArray
    correlation: AnyArray

    source = Visits

    @classmethod
    def learn(cls, own: Any, cohort: Cohort, around: Self | None) -> Learned:
        xp, counts, at = namespace(own, cohort), cohort.counts, np.array(own.columns)
        counted, count = (counts > 0)[None], len(at)
        values = xp.where(counted, cohort.readings.values.T[at], 0)
        if around is None:
            scatter = among_noisy(cohort.readings, own.columns, cohort.readings.scatter)
            bars = scatter_as_sd(xp.where(counted[None], scatter, 0))
            scale = fit_scale(values, bars, counts, cohort.origin[at], np.ones(count, bool)).scale
        else:
            scale = around.scale
        means, slope = even_scale(scale, np.arange(count), values)
        deviations = xp.where(counted[None], own.deviations, 0) * stretch(slope, len(own.present))
        present = own.present.astype(counts.dtype)
        shift = _shifts(means, deviations, present, counts)

        correlation = xp.ones((1, 1), counts.dtype)
        if count > 1:
            errors = (deviations - _parts(shift, present)[1]).swapaxes(0, 1)
            weighted = (errors * counts[None, None]).reshape(count, -1)
            products = dot(weighted, errors.reshape(count, -1).T)
            both, each = _overlap(present)
            # The trace of the product of two columns' centring matrices.
            freedom = both * (1 - 1 / each[:, None] - 1 / each[None])
            freedom += both * both / each[:, None] / each[None]
            correlation = shrunken_correlation(products, over_rows(freedom, counts), around is None)
        return Learned(cls(own.columns, scale, shift, correlation), np.ones(count, bool))

    def apply(self, own: Any, readings: Readings) -> Readings:
        xp, at, columns = namespace(self, own, readings), self.places(own), own.columns
        present = own.present.astype(readings.values.dtype)
        if not surely_none(self.shift != 0):
            # New rows may have more visits than the training rows had.
            shift = xp.pad(self.shift[:, at], ((0, len(present)), (0, 0)))[: len(present)]
            values = readings.values.T[np.array(columns)]
            slope, (mean, rest) = even_scale(self.scale, at, values)[1], _parts(shift, present)
            errors = own.deviations - rest / stretch(slope, len(rest))
            freedom = among_noisy(readings, columns, readings.scatter)[1]
            scatter = xp.stack([total(errors * errors), freedom])
            readings = rewritten(readings, columns, values=values - mean / slope, scatter=scatter)
        correlation, eye = self.correlation[np.ix_(at, at)], np.eye(len(at), dtype=bool)
        if len(at) == 1 or surely_none((correlation != 0) & ~eye):
            return readings
        both, each = _overlap(present)
        of_means = correlation[..., None] * both / xp.sqrt(each[:, None] * each[None])
        return rewritten(readings, columns, correlation=xp.where(eye[..., None], 1, of_means))


def repeated_by_reading(own: Visits, readings: Readings, counts: AnyArray) -> AnyArray:
    """(k,): whether a column was read again because of its first reading, as high pressures are.

    The number of repeats is then made of that reading's error, and is no evidence of the truth.
    It shows as a threshold that parts the two kinds of row, or as regression to the mean.
    """
    xp, present = namespace(own, readings, counts), own.present.astype(counts.dtype)
    has_first = (present[0] > 0) & (counts > 0)[None]
    again = has_first & (total(present) > 1)
    first = xp.where(has_first, readings.values.T[np.array(own.columns)] + own.deviations[0], 0)

    def average(array: AnyArray, rows: AnyArray) -> AnyArray:
        rows = rows.astype(counts.dtype)
        return ratio(over_rows(array * rows, counts), over_rows(rows, counts))[:, None]

    # Signed so that the rows that were read again lie high.
    once = has_first & ~again
    sign = xp.sign(average(first, again) - average(first, once))
    first, fall = sign * first, sign * xp.where(again, own.deviations[0], 0)
    lowest = xp.where(again, first, np.inf).min(axis=1, keepdims=True)
    highest = xp.where(once, first, -np.inf).max(axis=1, keepdims=True)
    overlap = average(((first >= lowest) & (first <= highest)).astype(counts.dtype), has_first)
    number = over_rows(again.astype(counts.dtype), counts)[:, None]
    regresses = average(fall, again) * xp.sqrt(number) > 3 * xp.sqrt(average(fall * fall, again))
    return (once.any(axis=1, keepdims=True) & (number > 0) & ((overlap < 0.1) | regresses))[:, 0]


def even_scale(scale: Scale, at: np.ndarray, values: AnyArray) -> tuple[AnyArray, AnyArray]:
    """`Scale.forward` of the columns `at`."""
    if surely_none(scale.bent):
        return values, np.ones((len(values), 1), values.dtype)
    return Scale(*(field[at][:, None] for field in scale)).forward(values)


def _overlap(present: AnyArray) -> tuple[AnyArray, AnyArray]:
    """At how many visits each two columns were read, (k, k, ·); and each one, but at least 1."""
    xp = namespace(present)
    return xp.einsum("rjm,rlm->jlm", present, present), xp.maximum(total(present), 1)


def _parts(shift: AnyArray, present: AnyArray) -> tuple[AnyArray, AnyArray]:
    """What (R, k) shifts add to each cell's mean, (k, ·), and to its deviations, (R, k, ·)."""
    mean = ratio(total(shift[..., None] * present), total(present))
    return mean, (shift[..., None] - stretch(mean, len(shift))) * present


def _shifts(means: AnyArray, deviations: AnyArray, present: AnyArray, counts: AnyArray) -> AnyArray:
    """Each visit's mean difference from the first, where chance and selection cannot explain it."""
    xp, (visits, count) = namespace(means, deviations, present, counts), present.shape[:2]
    repeated = present * (total(present) > 1).astype(counts.dtype)[None]
    earliest = (over_rows(repeated, counts) > 0).argmax(axis=0)
    is_first = (np.arange(visits, dtype=earliest.dtype)[:, None] == earliest[None])[..., None]
    first, has_first = (total(xp.where(is_first, x, 0)) for x in (deviations, present))
    paired = xp.where(is_first, 0, present * has_first[None])

    def average(array: AnyArray, rows: AnyArray) -> AnyArray:
        return ratio(over_rows(array * rows, counts), over_rows(rows, counts))

    gaps = deviations - stretch(first, visits)
    shift = average(gaps, paired)
    variance = average((gaps - shift[..., None]) ** 2, paired)

    # Rows that were read again because they read high will read lower, with no shift at all.
    readings = means + first
    readings -= average(readings, has_first)[:, None]
    share = ratio(variance / 2, average(readings * readings, has_first)[None])
    fall = xp.minimum(_REGRESSION_MARGIN * share, 1) * average(stretch(readings, visits), paired)
    shift = xp.maximum(shift + xp.minimum(fall, 0), 0) + xp.minimum(shift + xp.maximum(fall, 0), 0)

    # Of this many t statistics, one squared passes `threshold` in about one study of 100.
    threshold = (6.5 + 2 * float(np.log(max(visits - 1, 1) * count))) * variance
    square = shift * shift * (over_rows(paired, counts) - 3)
    evident = square > threshold
    return xp.where(evident, shift * (1 - (threshold / xp.where(evident, square, 1)) ** 2), 0)
