"""The knots, cut points and centres that a formula takes from its training rows.

Values and weights have shape (points, m): a row's weight is spread over points of its posterior,
so that the statistics are those of the true features. An exact row has one point.
"""

import numpy as np

from ulr_jax.tracing import AnyArray, namespace


def _defined(values: AnyArray, weights: AnyArray) -> tuple[AnyArray, AnyArray]:
    """Flat, and with weights on which the lightest row counts at least once."""
    xp, rows = namespace(values, weights), weights.sum(axis=0)
    kept = xp.isfinite(values) & (weights > 0)
    weights = xp.where(kept, weights / xp.where(rows > 0, rows, 1).min(initial=1), 0)
    return xp.where(kept, values, 0).ravel(), weights.ravel()


def mean(values: AnyArray, weights: AnyArray) -> AnyArray:
    values, weights = _defined(values, weights)
    return (weights * values).sum() / weights.sum()


def sd(values: AnyArray, weights: AnyArray, lost_freedom: float) -> AnyArray:
    squares, weights = _defined((values - mean(values, weights)) ** 2, weights)
    return ((weights * squares).sum() / (weights.sum() - lost_freedom)) ** 0.5


class Ranked:
    """Sorted values, for quantiles as NumPy and R give them by default.

    With `distinct`, each exact value counts once, as for the knots of statsmodels' `cr`.
    """

    def __init__(self, values: AnyArray, weights: AnyArray, distinct: bool) -> None:
        xp = self.xp = namespace(values, weights)
        exact = ((values == values[:1]) | (weights == 0)).all()
        values, weights = _defined(values, weights)
        order = xp.argsort(xp.where(weights > 0, values, np.inf))
        self.values, weights = values[order], weights[order]
        self.last = (weights > 0).sum().astype(np.int32) - 1
        if distinct:
            new = xp.append(True, self.values[1:] != self.values[:-1]) & (weights > 0)
            weights = xp.where(exact, new.astype(weights.dtype), weights)
        self.cumulative = xp.cumsum(weights)

    def quantile(self, share: float) -> AnyArray:
        xp, top = self.xp, self.cumulative[-1] - 1
        rank = xp.floor(share * top)
        ranks = xp.stack([rank, xp.minimum(rank + 1, top)])
        places = xp.minimum(
            xp.searchsorted(self.cumulative, ranks + 0.5).astype(np.int32), self.last
        )
        low, high = self.values[places]
        return low + (share * top - rank) * (high - low)
