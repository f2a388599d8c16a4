"""The arithmetic of R visits to m rows of k columns, where `present` marks each reading by a 1."""

from typing import NamedTuple, Self

import numpy as np

from ulr_jax.population.instruments.instrument import ratio
from ulr_jax.population.row_algebra import over_rows, stretch, total
from ulr_jax.tracing import AnyArray, namespace


class Pairs(NamedTuple):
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
        gap = average(gaps, paired, counts)
        variance = average((gaps - gap[..., None]) ** 2, paired, counts)
        return cls(means + first, has_first, paired, over_rows(paired, counts), gap, variance)


def average(array: AnyArray, rows: AnyArray, counts: AnyArray) -> AnyArray:
    rows = rows.astype(counts.dtype)
    return ratio(over_rows(array * rows, counts), over_rows(rows, counts))


def overlap(present: AnyArray) -> tuple[AnyArray, AnyArray]:
    """At how many visits each two columns were read, (k, k, ·); and each one, but at least 1."""
    xp = namespace(present)
    return xp.einsum("rjm,rlm->jlm", present, present), xp.maximum(total(present), 1)


def shift_parts(shift: AnyArray, present: AnyArray) -> tuple[AnyArray, AnyArray]:
    """What (R, k, ·) shifts add to each cell's mean, (k, ·), and to its deviations, (R, k, ·)."""
    mean = ratio(total(shift * present), total(present))
    return mean, (shift - stretch(mean, len(shift))) * present
