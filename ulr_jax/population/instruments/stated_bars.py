"""Error bars that are stated up to a factor: by a reliability, or by an outside estimate."""

from typing import Any, Self

import numpy as np

from ulr_jax.measurement.description import FAR, safe_sqrt
from ulr_jax.measurement.readings import Readings
from ulr_jax.measurement.substudies import EstimatedBars, Reliabilities, Substudy
from ulr_jax.population.instruments.instrument import (
    Cohort,
    Instrument,
    Learned,
    among_noisy,
    ratio,
    rewritten,
)
from ulr_jax.tracing import AnyArray, namespace, pytree


@pytree
class _Factor(Instrument):
    """Each column's error variances are multiplied by its `factor`."""

    factor: AnyArray

    def apply(self, own: Substudy, readings: Readings) -> Readings:
        sd = among_noisy(readings, own.columns, readings.sd)
        factor = safe_sqrt(self.factor[self.places(own)])[:, None]
        sd = namespace(sd, factor).where(sd < FAR, sd * factor, FAR)
        return rewritten(readings, own.columns, sd=sd)


@pytree
class ReadingVariance(_Factor):
    """The variance of the training readings, of which the errors' is 1 − reliability."""

    source = Reliabilities
    needed = "with a reliability, so it does not know its readings' variance: pass Gaussian(X, sd)"

    @classmethod
    def learn(cls, own: Substudy, cohort: Cohort, around: Self | None) -> Learned:
        readings, xp = cohort.readings, namespace(cohort)
        read = among_noisy(readings, own.columns, readings.sd) < FAR
        weights = xp.where(read, cohort.counts[None], 0)
        values = xp.where(weights > 0, readings.values.T[np.array(own.columns)], 0)
        number = weights.sum(axis=1)
        gaps = values - ratio((weights * values).sum(axis=1), number)[:, None]
        variance = ratio((weights * gaps * gaps).sum(axis=1), number)
        return Learned(cls(own.columns, variance), np.ones(len(own.columns), bool))


@pytree
class BarEstimate(_Factor):
    """The true error variance over the stated one. Only its uncertainty moves it from 1."""

    source = EstimatedBars

    @classmethod
    def learn(cls, own: Any, cohort: Cohort, around: Self | None) -> Learned:
        return Learned(cls(own.columns, own.factor[:, 0]), np.ones(len(own.columns), bool))
