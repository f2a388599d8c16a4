"""The scale that models saved in format 1 hold for their columns of intervals.

With u the standardised value it is log(1 + bend · u) / bend, with the logarithm softened into an
asinh so that no value lies outside its range. Nothing fits it; such models predict through it.
"""

import math
from typing import NamedTuple

from ulr_jax.measurement.description import FAR
from ulr_jax.population.conditioning import MISSING, Evidence
from ulr_jax.tracing import AnyArray, namespace

_SOFTNESS = 0.01
_HYPOT = math.hypot(1, _SOFTNESS)


class ShiftedLognormal(NamedTuple):
    """One entry for each column. It has the methods of `Scale`, and acts where `bent` holds."""

    centre: AnyArray
    unit: AnyArray
    bend: AnyArray
    bent: AnyArray

    NEUTRAL = (0, 1, 0, 0)  # type: ignore[misc]

    def _forward(self, values: AnyArray) -> AnyArray:
        xp, is_open = namespace(self, values), abs(values) >= MISSING
        u = xp.where(is_open, 0, (values - self.centre) / self.unit)
        # Near the centre, the difference of two asinh is rewritten so that it does not cancel.
        near = abs(self.bend * u) < 0.1
        inner = xp.where(near, u, 0)
        level = 1 + self.bend * inner
        ratio = inner * (1 + level) / (level * _HYPOT + xp.sqrt(level**2 + _SOFTNESS**2))
        square = (self.bend * ratio) ** 2
        series = ratio * (1 - square * (1 / 6 - square * (3 / 40 - square * 15 / 336)))
        rise = xp.arcsinh((1 + self.bend * u) / _SOFTNESS) - math.asinh(1 / _SOFTNESS)
        normal = xp.where(near, series, rise / xp.where(near, 1, self.bend))
        return xp.where(is_open | ~self.bent, values, normal)

    def backward(self, even: AnyArray) -> AnyArray:
        xp = namespace(self, even)
        power = xp.clip(self.bend * even, -30, 30)
        u = even * ((_HYPOT + 1) * _exprel(power) + (_HYPOT - 1) * _exprel(-power)) / 2
        return xp.where(self.bent, self.centre + self.unit * u, even)

    def even(self, evidence: Evidence, pooled: AnyArray) -> Evidence:
        """A reading in a bent column becomes an interval of the same sd."""
        xp, (values, sd, correlation, ends) = namespace(self, evidence), evidence
        widened = self.bent & ~evidence.bounded & (sd > 0) & (sd < MISSING)
        ends = [
            self._forward(xp.where(widened, values + sign * 3**0.5 * sd, end))
            for sign, end in zip((-1, 1), (-FAR, FAR) if ends is None else ends, strict=True)
        ]
        sd = xp.where(self.bent & (sd < MISSING), 0, sd)
        return Evidence(self._forward(values), sd, correlation, xp.stack(ends))


def _exprel(x: AnyArray) -> AnyArray:
    xp, small = namespace(x), abs(x) < 1e-2
    return xp.where(small, 1 + x / 2 + x * x / 6, xp.expm1(x) / xp.where(small, 1, x))
