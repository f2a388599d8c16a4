"""The scale on which a column's errors are even.

Percentages and counts have an sd that grows as a power of the reading w. Such a bar is partly made
of the error itself: a reading that came out low gets a small one, and too much trust. So where

    sd ∝ (w² + knee²) ^ ((1 − power) / 2),

the population is fitted to sinh(power · asinh(w / knee)) / power, on which the sd is about
constant (Jones and Pewsey, 2009). That is Box and Cox's transform for w well above the knee, and
is smooth through zero.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ulr_jax.measurement.description import safe_sqrt
from ulr_jax.population.conditioning import MISSING, Evidence
from ulr_jax.population.rows import branch, map_leading
from ulr_jax.tracing import AnyArray, namespace

HUGE_BAR = 30.0
"""In scaled units. Such a bar may be a code for a missing cell, and is no sample of the rest."""

_KNEES = np.linspace(-3.5, 2.5, 13)  # In sds of log |w|, from its mean.
LEAST_POWER, _STEEPEST = 0.02, 1.75
_SIGNIFICANT = 4.5


class Scale(NamedTuple):
    """One entry for each column, in scaled units. A `power` of 1 leaves a column as it is.

    Attributes:
        origin: What to add to a scaled value for zero to be the caller's zero.
        knee, power: As above.
        pivot: The reading that goes to 0, and at which the slope is 1.
        typical: The usual sd on the even scale.
    """

    origin: AnyArray
    knee: AnyArray
    power: AnyArray
    pivot: AnyArray
    typical: AnyArray

    NEUTRAL = (0, 1, 1, 1, 1)  # type: ignore[misc]

    @classmethod
    def identity(cls, like: AnyArray) -> "Scale":
        return cls(*(namespace(like).full_like(like, value) for value in cls.NEUTRAL))

    @property
    def bent(self) -> AnyArray:
        return self.power < 1

    @property
    def counted(self) -> AnyArray:
        """Whether the sd is that of a count, all the way down to zero."""
        return (self.power == 0.5) & (self.knee < 1e-4 * self.pivot)

    def _curve(self, reading: AnyArray) -> tuple[AnyArray, AnyArray]:
        xp = namespace(self, reading)
        angle = self.power * xp.arcsinh(reading / self.knee)
        return xp.sinh(angle) / self.power, xp.cosh(angle) / xp.hypot(reading, self.knee)

    def replaced(self, columns: AnyArray, other: Iterable[AnyArray]) -> "Scale":
        """With the fields of `other` in the columns that are marked."""
        xp = namespace(self, columns, other)
        return Scale(*(xp.where(columns, new, old) for new, old in zip(other, self, strict=True)))

    def forward(self, values: AnyArray) -> tuple[AnyArray, AnyArray]:
        """Values on the even scale, and its slope at them."""
        xp = namespace(self, values)
        (level, slope), (base, unit) = self._curve(values + self.origin), self._curve(self.pivot)
        return xp.where(self.bent, (level - base) / unit, values), xp.where(
            self.bent, slope / unit, 1
        )

    def backward(self, even: AnyArray) -> AnyArray:
        xp = namespace(self, even)
        base, unit = self._curve(self.pivot)
        angle = xp.arcsinh(self.power * (base + unit * even)) / self.power
        return xp.where(self.bent, self.knee * xp.sinh(xp.clip(angle, -30, 30)) - self.origin, even)

    def even(self, evidence: Evidence, pooled: AnyArray) -> Evidence:
        """The evidence on this scale. The sds of `pooled` columns are on it already."""
        xp, (values, sd, correlation, ends) = namespace(self, evidence), evidence
        carried, reading = sd * self.forward(values)[1], values + self.origin
        # A count n has the likelihood xⁿ e⁻ˣ. In √x that is near a normal around √(n + ¼); but
        # for n = 0, which comes with an sd of 0, it is half of one with √2 times the usual sd.
        counts = _is_count(self.power) & ~evidence.bounded & ~pooled & (sd < HUGE_BAR)
        some = counts & (reading > 1e-5 * self.pivot)
        none = counts & ((sd == 0) | self.counted) & (abs(reading) <= 1e-5 * self.pivot)
        even = self.forward(
            values + xp.where(some, xp.minimum(sd * sd / xp.where(some, reading, 1), sd) / 4, 0)
        )[0]
        code = (sd > HUGE_BAR) & ((reading < 0) | (carried > 2.5 * self.typical))
        carried = xp.where(none, 2**0.5 * self.typical, xp.where(code, MISSING, carried))
        sd = xp.where(self.bent & ~pooled & (sd < MISSING), xp.minimum(carried, MISSING), sd)
        if ends is not None:
            ends = xp.stack(
                [xp.where(abs(end) < MISSING, self.forward(end)[0], end) for end in ends]
            )
        return Evidence(even, sd, correlation, ends)


def _is_count(power: AnyArray) -> AnyArray:
    return abs(power - 0.5) < 0.15


class Growth(NamedTuple):
    """A `Scale`, and which columns' bars are a function of the reading, so say nothing new."""

    scale: Scale
    computed: AnyArray


def fit_scale(
    values: AnyArray, sd: AnyArray, weights: AnyArray, origin: AnyArray, sampled: AnyArray
) -> Growth:
    """Regresses each column's log sd on the log of its readings.

    Args:
        values: (k, m) readings.
        sd: (k, m); 0 where there is none to learn from.
        weights: (m,), summing to the number of independent rows.
        origin: (k,), as in `Scale`.
        sampled: (k,): the sds are the scatter of repeats, not stated bars.
    """
    xp, readings = namespace(values, sd, weights, origin), values + origin[:, None]
    used = (sd > 0) & (sd < HUGE_BAR) & (readings != 0)
    shares = xp.where(used, weights[None], 0)
    number = shares.sum(axis=1)
    shares = shares / xp.maximum(number, 1e-9)[:, None]

    def centred(array: AnyArray) -> tuple[AnyArray, AnyArray]:
        mean = (shares * array).sum(axis=1)
        return array - mean[:, None], mean

    bars, usual = centred(xp.log(xp.where(used, sd, 1)))
    weighted = shares * bars
    variance = (weighted * bars).sum(axis=1)

    def regress(feature: AnyArray) -> tuple[AnyArray, ...]:
        """The slope, the share of the variance explained, and the feature's mean and sd."""
        feature, mean = centred(feature)
        cross, square = (weighted * feature).sum(axis=1), (shares * feature**2).sum(axis=1) + 1e-12
        return cross / square, cross**2 / square / (variance + 1e-6), mean, xp.sqrt(square)

    def significant(explained: AnyArray) -> AnyArray:
        return explained * (number - 2) > _SIGNIFICANT**2 * (1 - explained)

    straight = regress(xp.where(used, values, 0))[1]
    slope, explained, level, spread = regress(xp.log(xp.where(used, abs(readings), 1)))

    positive = xp.where(readings < sd, shares, 0).sum(axis=1) < 0.05

    def search() -> Growth:
        knees = xp.exp(level[None] + xp.minimum(spread, 4)[None] * _KNEES[:, None].astype(sd.dtype))
        square = xp.where(used, readings, 0) ** 2
        fits = map_leading(
            lambda knee: (*regress(xp.log(square + knee[:, None] ** 2) / 2), knee),
            knees,
            len(knees),
            xp,
        )
        # Of knees that fit about as well, the lowest gives the plainest law.
        misfit = number[None] * xp.log(xp.maximum(1 - fits[1], 1e-4))
        misfit += 4 * np.arange(len(knees), dtype=sd.dtype)[:, None]
        best = xp.where(fits[0] < _STEEPEST, misfit, np.inf).argmin(axis=0)
        slope, explained, mean, reach, knee = (fit[best, np.arange(len(best))] for fit in fits)
        bent = significant(explained) & (slope > 0.1) & (slope * reach > 0.05)
        # Bars that follow the value itself more closely than any power of it are evidence instead.
        # So are bars that follow the readings only loosely, where those come near zero or cross it.
        power_law = (explained > straight) & (slope < _STEEPEST)
        bent &= sampled | (power_law & (positive | (explained > 0.6)))
        power = xp.where(bent, xp.clip(1 - slope, LEAST_POWER, 1), 1)
        # The lowest knee still bends the slope a little, from the ½ of counts.
        power = xp.where((abs(power - 0.5) < 0.03) & (best == 0), 0.5, power)
        pivot = xp.exp(level)
        typical = xp.exp(usual + slope * (xp.log(xp.hypot(pivot, knee)) - mean))
        knee = xp.where(_is_count(power) & (best == 0), knee * 1e-6, knee)
        scale = Scale(origin, *(xp.where(bent, x, 1) for x in (knee, power, pivot, typical)))
        return Growth(scale, bent | (xp.maximum(explained, straight) > 0.85))

    grows = significant(explained) & (slope > 0) & (spread > 0.05)
    grows = (grows & (sampled | positive | (explained > 0.2))).any()
    return branch(grows, search, Growth(Scale.identity(origin), straight > 0.85))


def scatter_as_sd(scatter: AnyArray) -> AnyArray:
    """From `Readings.scatter`, an sd whose logarithm is unbiased at any number of repeats."""
    xp, (squares, freedom) = namespace(scatter), scatter
    freedom = xp.maximum(freedom, 1)
    return safe_sqrt(squares / freedom) * xp.exp(0.5 / freedom + 0.135 / freedom**2)
