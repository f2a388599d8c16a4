"""The axes on which a validated instrument is a straight line with noise of one size.

They are the reading and the truth themselves; or their logarithms, where the errors are in
proportion, as a questionnaire's and an assay's often are.
"""

from typing import NamedTuple

import numpy as np

from ulr_jax.measurement.substudies import Validation
from ulr_jax.population.instruments.instrument import ratio
from ulr_jax.tracing import AnyArray, namespace

_CLEARLY = 3.0  # A gain in log likelihood.
# Where the logarithm's errors are wider than this, the readings' exponentials lose their digits.
_WIDEST_LOG_ERROR = 1.5


class Axes(NamedTuple):
    """For k columns. A reading is (reading − `centre`) / `unit`, or log(reading / `centre`).

    Attributes:
        floor: Where the axes are logarithmic, the least training reading, to which lower ones are
            raised; elsewhere 0.
    """

    centre: AnyArray
    unit: AnyArray
    floor: AnyArray

    @classmethod
    def of(cls, own: Validation, truth: AnyArray, weights: AnyArray, binary: np.ndarray) -> "Axes":
        """For (k, m) scaled truths and (m,) weights. Binary columns stay as they are."""
        xp, high = namespace(own, truth, weights), own.reading[0]
        read = xp.where(own.read, weights[None], 0)
        known, shares = xp.where(own.known, read, 0), ratio(read, read.sum(axis=1, keepdims=True))
        centre = (shares * high).sum(axis=1)
        # A mean distance has no square, which might overflow.
        unit = (shares * abs(high - centre[:, None] + own.reading[1])).sum(axis=1)
        unit = xp.where((unit > 0) & ~binary, unit, 1)
        straight = cls(xp.where(binary, 0, centre), unit, xp.zeros_like(unit))

        least = xp.where(read > 0, high, np.inf).min(axis=1)
        positive = (least > 0) & (least < np.inf) & ~binary
        positive &= ((truth > own.levels[0]) | (known == 0)).all(axis=1)
        logged = cls(straight.centre, unit, xp.where(positive, least, 0))
        (plain, _), (relative, slope) = (
            _line(axes.reading(own), axes.truth(own, truth), known) for axes in (straight, logged)
        )
        # Box and Cox's comparison, with the logarithm's Jacobian.
        size = xp.where(positive, centre / unit, 1)
        gain = known.sum(axis=1) * xp.log(plain / (relative * size))
        gain -= xp.where(known > 0, known * logged.reading(own), 0).sum(axis=1)
        chosen = (gain > _CLEARLY) & (relative < _WIDEST_LOG_ERROR * abs(slope))
        return logged._replace(floor=xp.where(chosen, logged.floor, 0))

    @property
    def logged(self) -> AnyArray:
        """(k, 1)."""
        return (self.floor > 0)[:, None]

    def take(self, at: np.ndarray) -> "Axes":
        return Axes(*(field[at] for field in self))

    def reading(self, own: Validation) -> AnyArray:
        xp, (high, low), centre = namespace(self, own), own.reading, self.centre[:, None]
        share = xp.maximum(high, self.floor[:, None]) / xp.where(self.logged, centre, 1)
        straight = (high - centre + low) / self.unit[:, None]
        return xp.where(self.logged, xp.log(xp.where(self.logged, share, 1)), straight)

    def truth(self, own: Validation, values: AnyArray) -> AnyArray:
        """From (k, m) scaled values."""
        xp, size = namespace(self, own, values), values - own.levels[0]
        return xp.where(self.logged, xp.log(xp.where(self.logged & (size > 0), size, 1)), values)

    def scaled(self, own: Validation, truth: AnyArray) -> tuple[AnyArray, AnyArray]:
        """The inverse of `truth`, and its slope."""
        xp = namespace(self, own, truth)
        size = xp.exp(xp.where(self.logged, xp.clip(truth, -30, 12), 0))
        return xp.where(self.logged, size + own.levels[0], truth), size


def _line(w: AnyArray, x: AnyArray, weights: AnyArray) -> tuple[AnyArray, AnyArray]:
    """The residual sd and the slope of each of k regressions of w on x."""
    xp, shares = namespace(w, x, weights), ratio(weights, weights.sum(axis=1, keepdims=True))
    w, x = (xp.where(weights > 0, array, 0) for array in (w, x))
    w, x = (array - (shares * array).sum(axis=1, keepdims=True) for array in (w, x))
    slope = ratio((shares * w * x).sum(axis=1), (shares * x * x).sum(axis=1))
    return xp.sqrt((shares * (w - slope[:, None] * x) ** 2).sum(axis=1) + 1e-12), slope
