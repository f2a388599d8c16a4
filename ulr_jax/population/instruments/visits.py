"""What repeats show besides the size of their errors.

At visit r a row reads its truth + shift_r + noise, whose columns are correlated. The first visit
has no shift. All this holds on the scale on which the errors are even, so for errors in proportion
to the reading, a shift is a percentage.
"""

import dataclasses
from typing import Any, NamedTuple, Self

import numpy as np

from ulr_jax.measurement.description import surely_none
from ulr_jax.measurement.readings import Readings
from ulr_jax.measurement.substudies import Visits
from ulr_jax.population.instruments.chosen_repeats import derivatives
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
        pairs = _Pairs.of(means, deviations, present, counts)
        both, each = _overlap(present)
        # The trace of the product of two columns' centring matrices.
        freedom = both * (1 - 1 / each[:, None] - 1 / each[None])
        freedom = over_rows(freedom + both * both / each[:, None] / each[None], counts)

        def products(shift: AnyArray) -> AnyArray:
            errors = (deviations - _parts(shift[..., None], present)[1]).swapaxes(0, 1)
            weighted = (errors * counts[None, None]).reshape(count, -1)
            return dot(weighted, errors.reshape(count, -1).T)

        luck, variance, sharp = xp.zeros_like(pairs.gap), None, np.zeros(count, bool)
        trimmed = around is not None and around.factor is None
        if present.shape[-1] > 1 and not trimmed:
            spent = (pairs.number > 0).sum(axis=0).astype(counts.dtype)
            centred = ratio(products(pairs.gap), freedom - xp.minimum(spent[:, None], spent[None]))
            held = exact_columns(own.width, cohort.readings, counts)
            held = xp.concatenate([cohort.labels, held])
            luck, variance = _luck(pairs, present, centred, held, counts)
            sharp = _parted(pairs.first, present, counts)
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
            slope, (mean, rest) = even_scale(self.scale, at, values)[1], _parts(shift, present)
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
        both, each = _overlap(present)
        of_means = correlation[..., None] * both / xp.sqrt(each[:, None] * each[None])
        return rewritten(readings, columns, correlation=xp.where(eye[..., None], 1, of_means))


def repeated_by_reading(own: Visits, readings: Readings, counts: AnyArray) -> AnyArray:
    """(k,): whether a column was read again because of its first reading, as high pressures are.

    The number of repeats is then made of that reading's error, and is no evidence of the truth.
    It shows as a threshold that parts the two kinds of row, or as regression to the mean.
    """
    xp, present = namespace(own, readings, counts), own.present.astype(counts.dtype)
    first = readings.values.T[np.array(own.columns)] + own.deviations[0]
    again, once, sign = _sides(first, present, counts)
    fall, number = (
        sign * xp.where(again, own.deviations[0], 0),
        dot(again.astype(counts.dtype), counts),
    )
    mean, square = (_average(x, again, counts) for x in (fall, fall * fall))
    regresses = once.any(axis=1) & (mean * xp.sqrt(number) > 3 * xp.sqrt(square))
    return regresses | _parted(first, present, counts)


def _sides(first: AnyArray, present: AnyArray, counts: AnyArray) -> tuple[AnyArray, ...]:
    """(k, m): the cells that were read again, and those read once; +1 if the former lie higher."""
    xp, has_first = namespace(first, present, counts), (present[0] > 0) & (counts > 0)[None]
    again, first = has_first & (total(present) > 1), xp.where(has_first, first, 0)
    once = has_first & ~again
    gap = _average(first, again, counts) - _average(first, once, counts)
    return again, once, xp.sign(gap)[:, None]


def _parted(first: AnyArray, present: AnyArray, counts: AnyArray) -> AnyArray:
    """(k,): whether thresholds on the (k, m) first readings part those two kinds of cell.

    One kind then has next to no cell within the other's range. A column that is read again whenever
    such a one is counts too.
    """
    if present.shape[-1] == 1:
        return np.zeros(len(first), bool)
    xp, sides = namespace(first, present, counts), _sides(first, present, counts)[:2]

    def within(these: AnyArray, those: AnyArray) -> AnyArray:
        low = xp.where(those, first, np.inf).min(axis=1, keepdims=True)
        high = xp.where(those, first, -np.inf).max(axis=1, keepdims=True)
        return _average(((first >= low) & (first <= high)).astype(counts.dtype), these, counts)

    apart = xp.minimum(within(*sides), within(*sides[::-1])) < 0.1
    parted = sides[0].any(axis=1) & sides[1].any(axis=1) & apart
    again, once = (side.astype(counts.dtype) for side in sides)
    unlike = dot(again * counts[None], once.T)
    together = unlike + unlike.T < 0.1 * dot(again, counts)[None]
    return (together & parted[None]).any(axis=1)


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
    """What (R, k, ·) shifts add to each cell's mean, (k, ·), and to its deviations, (R, k, ·)."""
    mean = ratio(total(shift * present), total(present))
    return mean, (shift - stretch(mean, len(shift))) * present


def _scale_of(
    means: AnyArray, deviations: AnyArray, present: AnyArray, counts: AnyArray, origin: AnyArray
) -> Scale:
    """The even scale, from each cell's scatter about a shift that is linear in its level.

    A shift that was left in the scatter could pass for errors that grow with the reading. So could
    a threshold on the first reading, unless that reading is taken as the level.
    """
    xp, pairs = namespace(means, deviations, counts), _Pairs.of(means, deviations, present, counts)
    parted, visits = _parted(pairs.first, present, counts), len(present)
    levels = xp.where(parted[:, None], pairs.first, means)
    each, gaps = stretch(levels, visits), deviations - stretch(pairs.first - means, visits)
    each = each - _average(each, pairs.paired, counts)[..., None]
    above, below = (_average(x * each, pairs.paired, counts) for x in (gaps, each))
    shift = pairs.gap[..., None] + ratio(above, below)[..., None] * each
    squares = total((deviations - _parts(shift, present)[1]) ** 2)
    freedom = xp.broadcast_to(xp.maximum(total(present) - 1, 0), means.shape)
    bars = scatter_as_sd(xp.stack([squares, freedom]))
    scale = fit_scale(levels, bars, counts, origin, np.ones(len(means), bool)).scale
    if surely_none(parted):
        return scale
    growth = xp.log(even_scale(scale, np.arange(len(means)), levels)[1])
    growth = growth - _average(growth, freedom > 0, counts)[:, None]
    doubtful = parted & (_average(growth * growth, freedom > 0, counts) < _SKEW_GROWTH**2)
    return scale.replaced(doubtful, Scale.identity(origin))


class _Pairs(NamedTuple):
    """Each visit beside the first, on the even scale.

    Attributes:
        first, has_first: (k, m) first readings, and 1 where there is one.
        paired: (R, k, ·): 1 where there is a first reading and this later one.
        number, gap, variance: (R, k): how many such pairs, and their differences' moments.
    """

    first: AnyArray
    has_first: AnyArray
    paired: AnyArray
    number: AnyArray
    gap: AnyArray
    variance: AnyArray

    @classmethod
    def of(cls, means: AnyArray, deviations: AnyArray, present: AnyArray, counts: AnyArray) -> Self:
        xp, visits = namespace(means, deviations, present, counts), len(present)
        repeated = present * (total(present) > 1).astype(counts.dtype)[None]
        earliest = (over_rows(repeated, counts) > 0).argmax(axis=0)
        is_first = (np.arange(visits, dtype=earliest.dtype)[:, None] == earliest[None])[..., None]
        first, has_first = (total(xp.where(is_first, x, 0)) for x in (deviations, present))
        paired = xp.where(is_first, 0, present * has_first[None])
        gaps = deviations - stretch(first, visits)
        gap = _average(gaps, paired, counts)
        variance = _average((gaps - gap[..., None]) ** 2, paired, counts)
        return cls(means + first, has_first, paired, over_rows(paired, counts), gap, variance)


def _average(array: AnyArray, rows: AnyArray, counts: AnyArray) -> AnyArray:
    rows = rows.astype(counts.dtype)
    return ratio(over_rows(array * rows, counts), over_rows(rows, counts))


def _luck(
    pairs: _Pairs, present: AnyArray, centred: AnyArray, held: AnyArray, counts: AnyArray
) -> tuple[AnyArray, AnyArray]:
    """If the first readings chose who was read again: the (R, k) mean first error of each visit's
    rows, and the (k,) error variances. Both are 0 for a column where they did not.

    `centred` is the errors' (k, k) covariance about each visit's own mean.
    """
    xp, (visits, count, rows) = namespace(pairs, centred, held), present.shape
    number = total(present)
    # The first error's share in a cell's sum of squares.
    share = pairs.has_first * (1 - 1 / xp.maximum(number, 1))
    targets = xp.concatenate([pairs.paired, share[None]]).reshape(-1, rows)
    found = derivatives(targets, pairs.first, pairs.has_first > 0, held, counts)
    slope, bend = (x.reshape(visits + 1, count, count) for x in found)
    luck = ratio((slope[:-1] * centred[None]).sum(axis=-1), pairs.number)
    absorbed = over_rows(total(_parts(luck[..., None], present)[1] ** 2), counts)
    excess = (bend[-1] * centred * centred).sum(axis=-1) - absorbed
    variance, freedom = xp.diagonal(centred), over_rows(xp.maximum(number - 1, 0), counts)
    # The true variance is `centred` times the f that solves f + q f² = 1.
    q = xp.maximum(ratio(excess, freedom * variance), -0.2)
    f = 2 / (1 + xp.sqrt(1 + 4 * q))
    return f[None] * luck, xp.where((bend[-1] != 0).any(axis=-1), f * variance, 0)


def _shifts(pairs: _Pairs, luck: AnyArray, sharp: AnyArray, counts: AnyArray) -> AnyArray:
    """Each visit's mean difference from the first, where chance and selection cannot explain it.

    Rows that lie high may have been chosen by their first readings, and then they fall with no
    shift at all; or by their truth, and then they do not. Only a `sharp` threshold tells which. So
    without one, a shift must be needed either way.
    """
    xp, (visits, count) = namespace(pairs, luck), pairs.gap.shape
    first = pairs.first - _average(pairs.first, pairs.has_first, counts)[:, None]
    share = ratio(pairs.variance / 2, _average(first * first, pairs.has_first, counts)[None])
    height = _average(stretch(first, visits), pairs.paired, counts)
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
