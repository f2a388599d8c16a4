"""Learns every instrument that some readings need, and applies those of a population."""

import dataclasses
from typing import NamedTuple

import numpy as np

from ulr_jax.measurement.readings import Readings
from ulr_jax.measurement.substudies import Misclassification, Substudy, find
from ulr_jax.population.basis import Weights
from ulr_jax.population.instruments.instrument import Cohort, Instrument
from ulr_jax.population.instruments.prevalence import Prevalence, set_apart
from ulr_jax.population.instruments.stated_bars import BarEstimate, ReadingVariance
from ulr_jax.population.instruments.validation import Calibration
from ulr_jax.population.instruments.visits import VisitEffects
from ulr_jax.population.population import placement
from ulr_jax.population.row_algebra import dot
from ulr_jax.tracing import AnyArray, namespace

KINDS: tuple[type[Instrument], ...] = (VisitEffects, ReadingVariance, BarEstimate, Calibration)
"""Those that are learned before the population. A `Prevalence` is learned after it."""


class Instruments(NamedTuple):
    """What `Learned` holds, for all kinds: `emphasis` is by column, and the flags are (d,)."""

    each: tuple[Instrument, ...]
    identified: AnyArray
    emphasis: dict[int, AnyArray]
    extrapolated: AnyArray


def cohort_of(readings: Readings, weights: Weights, labels: AnyArray, origin: AnyArray) -> Cohort:
    labels = namespace(labels, weights).where(weights.shares[None] > 0, labels, 0)
    return Cohort(readings, weights.shares * weights.independent, labels, origin)


def learn_instruments(cohort: Cohort, around: tuple[Instrument, ...] = ()) -> Instruments:
    """`around` are the fitted instruments, as in `Instrument.learn`."""
    width, each = cohort.readings.shape[1], []
    emphasis: dict[int, AnyArray] = {}
    identified, extrapolated = np.ones(width, bool), np.zeros(width, bool)
    for kind in KINDS:
        if (own := find(kind.source, cohort.readings.substudies)) is not None:
            learned = kind.learn(own, cohort, find(kind, around))
            each.append(learned.instrument)
            identified = in_all_columns(learned.identified, own.columns, width) & identified
            if learned.emphasis is not None:
                emphasis |= dict(zip(own.columns, learned.emphasis, strict=True))
            if learned.extrapolated is not None:
                extrapolated = ~in_all_columns(~learned.extrapolated, own.columns, width)
    return Instruments(tuple(each), identified, emphasis, extrapolated)


def in_all_columns(identified: AnyArray, columns: tuple[int, ...], width: int) -> AnyArray:
    """(k,) flags as (d,), with True for the other columns."""
    dtype = np.dtype(np.float32)
    return dot((~identified).astype(dtype), placement(columns, width, dtype)) == 0


def calibrated(readings: Readings, instruments: tuple[Instrument, ...]) -> Readings:
    """The readings with ordinary errors. Only a `Misclassification` is left of their substudies."""
    if not (readings.substudies or instruments):
        return readings
    for kind in KINDS:
        if (own := find(kind.source, readings.substudies)) is not None:
            instrument = find(kind, instruments)
            known = known_part(own, instrument, kind)
            if instrument and known:
                readings = instrument.apply(known, readings)
    binary, prevalence = find(Misclassification, readings.substudies), find(Prevalence, instruments)
    if prevalence is not None:
        if binary is not None:
            known_part(binary, prevalence, Prevalence)
        binary = prevalence.completed(binary, readings)
    if binary is not None:
        return set_apart(readings, binary)
    return dataclasses.replace(readings, substudies=())


def known_part(
    own: Substudy, instrument: Instrument | None, kind: type[Instrument]
) -> Substudy | None:
    """The columns that the instrument knows, if any. Refuses others, if they cannot do without."""
    known = np.isin(own.columns, instrument.columns if instrument else ())
    if kind.needed and not known.all():
        column = own.columns[known.argmin()]
        raise ValueError(f"the model was not fitted to column {column} {kind.needed}")
    return own if known.all() else own.take(np.flatnonzero(known).tolist()) if known.any() else None
