"""What repeats show besides the size of their errors.

At visit r a row reads its truth + shift_r + noise, whose columns are correlated. The first visit
has no shift. All this holds on the scale on which the errors are even, so for errors in proportion
to the reading, a shift is a percentage.
"""

import dataclasses
from typing import Any, Self

import numpy as np

from ulr_jax.measurement.description import surely_none
from ulr_jax.measurement.readings import Readings
from ulr_jax.measurement.substudies import Visits
from ulr_jax.population.instruments.chosen_repeats import luck_of, parted_by_threshold
from ulr_jax.population.instruments.covariates import exact_columns
from ulr_jax.population.instruments.instrument import (
    Cohort,
    Instrument,
    Learned,
    among_noisy,
    ratio,
    rewritten,
    shrunken_correlation,
)
from ulr_jax.population.instruments.pairs import Pairs, average, overlap, shift_parts
from ulr_jax.population.row_algebra import dot, over_rows, stretch, total
from ulr_jax.population.scale import Scale, fit_scale, scatter_as_sd
from ulr_jax.tracing import AnyArray, namespace, pytree

# Readings that were chosen for being high scatter less, which hides part of their errors.
_REGRESSION_MARGIN = 1.25
# Given the first reading, even errors give a second one a variance between σ² and about 2 σ², by
# the truth's skew. That spreads the log of its sd by up to 0.17, and chance adds to it.
_SKEW_GROWTH = 0.24


@pytree
class VisitEffects(Instrument):
    """On the even `scale`: (R, k) shifts, and the (k, k) correlation of one visit's errors.

    `factor` takes the (k,) variances of the repeats to those of the errors. It is 1 unless first
    readings chose which rows were read again.
    """

    scale: Scale
    shift: AnyArray
    correlation: AnyArray
    factor: AnyArray | None = None

    source = Visits

    @classmethod
    def learn(cls, own: Any, cohort: Cohort, around: Self | None) -> Learned:
        xp, counts, at = namespace(own, cohort), cohort.counts, np.array(own.columns)
        counted, count = (counts > 0)[None], len(at)
        values = xp.where(counted, cohort.readings.values.T[at], 0)
        raw, present = xp.where(counted[None], own.deviations, 0), own.present.astype(counts.dtype)
        scale = (
            around.scale if around else _scale_of(values, raw, present, counts, cohort.origin[at])
        )
        means, slope = even_scale(scale, np.arange(count), values)
        deviations = raw * stretch(slope, len(present))
        pairs = Pairs.of(means, deviations, present, counts)
        both, each = overlap(present)
        # The trace of the product of two columns' centring matrices.
        freedom = both * (1 - 1 / each[:, None] - 1 / each[None])
        freedom = over_rows(freedom + both * both / each[:, None] / each[None], counts)

        def products(shift: AnyArray) -> AnyArray:
            errors = (deviations - shift_parts(shift[..., None], present)[1]).swapaxes(0, 1)
            weighted = (errors * counts[None, None]).reshape(count, -1)
            return dot(weighted, errors.reshape(count, -1).T)

        luck, variance, sharp = xp.zeros_like(pairs.gap), None, np.zeros(count, bool)
        trimmed = around is not None and around.factor is None
        if present.shape[-1] > 1 and not trimmed:
            spent = (pairs.number > 0).sum(axis=0).astype(counts.dtype)
            centred = ratio(products(pairs.gap), freedom - xp.minimum(spent[:, None], spent[None]))
            held = exact_columns(own.width, cohort.readings, counts)
            held = xp.concatenate([cohort.labels, held])
            luck, variance = luck_of(pairs, present, centred, held, counts)
            sharp = parted_by_threshold(pairs.first, present, counts)
        shift = _shifts(pairs, luck, sharp, counts)
        found = products(shift)
        correlation = shrunken_correlation(found, freedom, around is None)
        factor = xp.ones(count, counts.dtype)
        if variance is not None:
            pooled = xp.diagonal(ratio(found, freedom))
            factor = xp.where((variance > 0) & (pooled > 0), ratio(variance, pooled), 1)
        factor = None if trimmed else factor
        return Learned(cls(own.columns, scale, shift, correlation, factor), np.ones(count, bool))

    def trimmed(self) -> Self:
        return dataclasses.replace(self, factor=None) if np.all(self.factor == 1) else self

    def apply(self, own: Any, readings: Readings) -> Readings:
        xp, at, columns = namespace(self, own, readings), self.places(own), own.columns
        present = own.present.astype(readings.values.dtype)
        if not surely_none(self.shift != 0):
            # New rows may have more visits than the training rows had.
            shift = xp.pad(self.shift[:, at], ((0, len(present)), (0, 0)))[: len(present), :, None]
            values = readings.values.T[np.array(columns)]
            slope, (mean, rest) = even_scale(self.scale, at, values)[1], shift_parts(shift, present)
            errors = own.deviations - rest / stretch(slope, len(rest))
            freedom = among_noisy(readings, columns, readings.scatter)[1]
            scatter = xp.stack([total(errors * errors), freedom])
            readings = rewritten(readings, columns, values=values - mean / slope, scatter=scatter)
        if self.factor is not None and not surely_none(self.factor != 1):
            squares, freedom = among_noisy(readings, columns, readings.scatter)
            scatter = xp.stack(xp.broadcast_arrays(squares * self.factor[at][:, None], freedom))
            readings = rewritten(readings, columns, scatter=scatter)
        correlation, eye = self.correlation[np.ix_(at, at)], np.eye(len(at), dtype=bool)
        if len(at) == 1 or surely_none((correlation != 0) & ~eye):
            return readings
        both, each = overlap(present)
        of_means = correlation[..., None] * both / xp.sqrt(each[:, None] * each[None])
        return rewritten(readings, columns, correlation=xp.where(eye[..., None], 1, of_means))


def even_scale(scale: Scale, at: np.ndarray, values: AnyArray) -> tuple[AnyArray, AnyArray]:
    """`Scale.forward` of the columns `at`."""
    if surely_none(scale.bent):
        return values, np.ones((len(values), 1), values.dtype)
    return Scale(*(field[at][:, None] for field in scale)).forward(values)


def _scale_of(
    means: AnyArray, deviations: AnyArray, present: AnyArray, counts: AnyArray, origin: AnyArray
) -> Scale:
    """The even scale, from each cell's scatter about a shift that is linear in its level.

    A shift that was left in the scatter could pass for errors that grow with the reading. So could
    a threshold on the first reading, unless that reading is taken as the level.
    """
    xp, pairs = namespace(means, deviations, counts), Pairs.of(means, deviations, present, counts)
    parted, visits = parted_by_threshold(pairs.first, present, counts), len(present)
    levels = xp.where(parted[:, None], pairs.first, means)
    each, gaps = stretch(levels, visits), deviations - stretch(pairs.first - means, visits)
    each = each - average(each, pairs.paired, counts)[..., None]
    above, below = (average(x * each, pairs.paired, counts) for x in (gaps, each))
    shift = pairs.gap[..., None] + ratio(above, below)[..., None] * each
    squares = total((deviations - shift_parts(shift, present)[1]) ** 2)
    freedom = xp.broadcast_to(xp.maximum(total(present) - 1, 0), means.shape)
    bars = scatter_as_sd(xp.stack([squares, freedom]))
    scale = fit_scale(levels, bars, counts, origin, np.ones(len(means), bool)).scale
    if surely_none(parted):
        return scale
    growth = xp.log(even_scale(scale, np.arange(len(means)), levels)[1])
    growth = growth - average(growth, freedom > 0, counts)[:, None]
    doubtful = parted & (average(growth * growth, freedom > 0, counts) < _SKEW_GROWTH**2)
    return scale.replaced(doubtful, Scale.identity(origin))


def _shifts(pairs: Pairs, luck: AnyArray, sharp: AnyArray, counts: AnyArray) -> AnyArray:
    """Each visit's mean difference from the first, where chance and selection cannot explain it.

    Rows that lie high may have been chosen by their first readings, and then they fall with no
    shift at all; or by their truth, and then they do not. Only a `sharp` threshold tells which. So
    without one, a shift must be needed either way.
    """
    xp, (visits, count) = namespace(pairs, luck), pairs.gap.shape
    first = pairs.first - average(pairs.first, pairs.has_first, counts)[:, None]
    share = ratio(pairs.variance / 2, average(first * first, pairs.has_first, counts)[None])
    height = average(stretch(first, visits), pairs.paired, counts)
    fall, shift = xp.minimum(_REGRESSION_MARGIN * share, 1) * height, pairs.gap + luck
    least = xp.maximum(pairs.gap + xp.minimum(fall, 0), 0)
    least += xp.minimum(pairs.gap + xp.maximum(fall, 0), 0)
    chosen = luck != 0
    least, shift = xp.where(chosen & sharp[None], shift, least), xp.where(chosen, shift, least)

    # Of this many t statistics, one squared passes `threshold` in about one study of 100.
    threshold = (6.5 + 2 * float(np.log(max(visits - 1, 1) * count))) * pairs.variance
    square = least * least * (pairs.number - 3)
    evident = square > threshold
    return xp.where(evident, shift * (1 - (threshold / xp.where(evident, square, 1)) ** 2), 0)
