"""The log scale, for columns with limits or gaps but no error bars, in which the terms are curved.

No reading shows what lies behind a limit, and under a curve the labels cannot show it either. The
population's own shape must then carry it there, so its scale matters.
"""

from statistics import NormalDist

import numpy as np

from ulr_jax.population.conditioning import MISSING, Evidence
from ulr_jax.population.scale import HUGE_BAR, LEAST_POWER, Scale
from ulr_jax.tracing import AnyArray, namespace

_SHARES = (np.arange(512) + 0.5) / 512
_SCORES = np.array([NormalDist().inv_cdf(share) for share in _SHARES])


def with_logarithms(
    scale: Scale,
    origin: AnyArray,
    evidence: Evidence,
    shares: AnyArray,
    logged: np.ndarray,
    curved: np.ndarray,
) -> Scale:
    """`scale`, but for the `logged` columns, and for the `curved` ones that look lognormal."""
    xp, readings = namespace(scale, origin, evidence, shares), evidence.values + origin[:, None]
    sd, counted = evidence.sd, shares[None] > 0
    barred = ((sd > 0) & (sd < HUGE_BAR) & counted).any(axis=1)
    weights = xp.where((sd == 0) & (readings > 0), shares[None], 0)
    logs = xp.log(xp.where(weights > 0, readings, 1))
    pivot = xp.exp(_mean(logs, weights))

    wanted = logged
    if curved.any():
        positive = ~((sd == 0) & (readings <= 0) & counted).any(axis=1)
        wanted = wanted | (curved & positive & _looks_lognormal(evidence, logs, weights))
    chosen = wanted & ~barred & (weights > 0).any(axis=1)
    own = (origin, 1e-6 * pivot, LEAST_POWER, pivot, 0)
    return scale.replaced(chosen, own)


def _looks_lognormal(evidence: Evidence, logs: AnyArray, weights: AnyArray) -> AnyArray:
    """Whether the logs, more than the values, are as skewed as a normal between the same limits."""
    xp, dtype = namespace(evidence, weights), weights.dtype
    seen = np.ones((1, len(_SHARES)), bool)
    if evidence.ends is not None:
        below, above = (evidence.bounded & (abs(end) >= MISSING) for end in evidence.ends)
        low, high = (_mean(side.astype(dtype), weights)[:, None] for side in (below, above))
        places = _SHARES.astype(dtype)[None]
        seen, weights = (places > low) & (places < 1 - high), xp.where(below | above, 0, weights)
    expected = _skewness(_SCORES.astype(dtype)[None], seen.astype(dtype))
    gaps = [abs(_skewness(values, weights) - expected) for values in (logs, evidence.values)]
    return gaps[0] < gaps[1]


def _mean(values: AnyArray, weights: AnyArray) -> AnyArray:
    total = weights.sum(axis=1)
    return (values * weights).sum(axis=1) / namespace(total).where(total > 0, total, 1)


def _skewness(values: AnyArray, weights: AnyArray) -> AnyArray:
    gaps = values - _mean(values, weights)[:, None]
    return _mean(gaps**3, weights) / (_mean(gaps**2, weights) + 1e-12) ** 1.5
