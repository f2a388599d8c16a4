"""The scale for a column of intervals that pile up against an end, as skewed values do in bins.

No reading shows where in a bin its values lie. A population of normals must not reach beyond the
end, where no row is, so it would keep away from just where the values are densest. On a root of the
distance from that end, such a column is close to normal, and the pile is an ordinary tail.
"""

from ulr_jax.measurement.description import FAR
from ulr_jax.population.conditioning import MISSING, Evidence
from ulr_jax.population.row_algebra import over_rows
from ulr_jax.population.scale import Scale
from ulr_jax.tracing import AnyArray, namespace

_POWER = 0.25  # Between the logarithm and the cube root, which suit lognormals and gammas.
_LEAST_PILE, _LEAST_SKEW, _FURTHEST_END = 0.25, 0.8, 6.0


def with_piles(scale: Scale, evidence: Evidence, shares: AnyArray) -> Scale:
    """`scale`, but for the columns that have no error bars and are piled up against either end."""
    if evidence.ends is None:
        return scale
    xp, bounded = namespace(evidence, shares), evidence.bounded
    present = (shares > 0)[None] & (bounded | (evidence.sd < MISSING))
    hard = ~(present & (evidence.sd > 0)).any(axis=1) & ~scale.bent
    low, high = (xp.where(bounded, end, evidence.values) for end in evidence.ends)

    for sign, near in ((1, low), (-1, -high)):
        end = xp.where(present, near, FAR).min(axis=1)
        end = xp.clip(end, -MISSING, MISSING)
        piled = present & bounded & (near == end[:, None])
        rest, distance = present & ~piled, sign * evidence.values - end[:, None]
        sizes = (over_rows(cells.astype(shares.dtype), shares) for cells in (piled, rest))
        pile, others = (xp.maximum(size, 1e-9) for size in sizes)
        mean = over_rows(xp.where(rest, distance, 0), shares) / others
        gaps = xp.where(rest, xp.clip(distance - mean[:, None], -MISSING, MISSING), 0)
        sd = xp.sqrt(over_rows(gaps * gaps, shares) / others + 1e-12)
        bent = hard & (pile > _LEAST_PILE * (pile + others)) & (mean < _FURTHEST_END * sd)
        bent &= over_rows(gaps * gaps * gaps, shares) / others > _LEAST_SKEW * sd**3
        own = (-sign * end, 1e-4 * mean, _POWER, sign * mean / 2, 1)
        scale = Scale(*(xp.where(bent, *pair) for pair in zip(own, scale, strict=True)))
    return scale
