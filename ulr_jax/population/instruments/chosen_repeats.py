"""Whether first readings chose the rows that were read again, and what that did to their errors."""

import numpy as np

from ulr_jax.measurement.readings import Readings
from ulr_jax.measurement.substudies import Visits
from ulr_jax.population.instruments.instrument import ratio
from ulr_jax.population.instruments.pairs import Pairs, average, shift_parts
from ulr_jax.population.instruments.stein import derivatives
from ulr_jax.population.row_algebra import dot, over_rows, total
from ulr_jax.tracing import AnyArray, namespace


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
    mean, square = (average(x, again, counts) for x in (fall, fall * fall))
    regresses = once.any(axis=1) & (mean * xp.sqrt(number) > 3 * xp.sqrt(square))
    return regresses | parted_by_threshold(first, present, counts)


def _sides(first: AnyArray, present: AnyArray, counts: AnyArray) -> tuple[AnyArray, ...]:
    """(k, m): the cells that were read again, and those read once; +1 if the former lie higher."""
    xp, has_first = namespace(first, present, counts), (present[0] > 0) & (counts > 0)[None]
    again, first = has_first & (total(present) > 1), xp.where(has_first, first, 0)
    once = has_first & ~again
    gap = average(first, again, counts) - average(first, once, counts)
    return again, once, xp.sign(gap)[:, None]


def parted_by_threshold(first: AnyArray, present: AnyArray, counts: AnyArray) -> AnyArray:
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
        return average(((first >= low) & (first <= high)).astype(counts.dtype), these, counts)

    apart = xp.minimum(within(*sides), within(*sides[::-1])) < 0.1
    parted = sides[0].any(axis=1) & sides[1].any(axis=1) & apart
    again, once = (side.astype(counts.dtype) for side in sides)
    unlike = dot(again * counts[None], once.T)
    together = unlike + unlike.T < 0.1 * dot(again, counts)[None]
    return (together & parted[None]).any(axis=1)


def luck_of(
    pairs: Pairs, present: AnyArray, centred: AnyArray, held: AnyArray, counts: AnyArray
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
    absorbed = over_rows(total(shift_parts(luck[..., None], present)[1] ** 2), counts)
    excess = (bend[-1] * centred * centred).sum(axis=-1) - absorbed
    variance, freedom = xp.diagonal(centred), over_rows(xp.maximum(number - 1, 0), counts)
    # The true variance is `centred` times the f that solves f + q f² = 1.
    q = xp.maximum(ratio(excess, freedom * variance), -0.2)
    f = 2 / (1 + xp.sqrt(1 + 4 * q))
    return f[None] * luck, xp.where((bend[-1] != 0).any(axis=-1), f * variance, 0)
