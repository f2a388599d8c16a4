"""A model's instruments in the caller's units, for `Summary.measurement`."""

import dataclasses

import jax
import numpy as np

from ulr_jax.fitting import Model, scale_features
from ulr_jax.measurement.container import Uncertain
from ulr_jax.measurement.description import FAR
from ulr_jax.measurement.readings import Readings
from ulr_jax.measurement.substudies import (
    EstimatedBars,
    Misclassification,
    Reliabilities,
    Validation,
    find,
)
from ulr_jax.population import with_instruments
from ulr_jax.population.instruments.instrument import among_noisy
from ulr_jax.population.instruments.validation import Calibration
from ulr_jax.population.instruments.visits import VisitEffects, even_scale

OF_SOME_KINDS = ("offset", "slope", "sensitivity", "specificity", "validated", "df")


@dataclasses.dataclass
class LearnedErrors:
    """The fields of `Measurement` with these names; NaN where a column has no such thing.

    `noise` is the (m, d) variance of each cell's error, and `single` that of one reading.
    """

    noise: np.ndarray
    single: np.ndarray
    offset: np.ndarray
    slope: np.ndarray
    sensitivity: np.ndarray
    specificity: np.ndarray
    validated: np.ndarray
    df: np.ndarray
    logarithmic: np.ndarray
    regressed: np.ndarray
    bias: np.ndarray
    shift: np.ndarray
    error_correlation: np.ndarray


def learned_errors(model: Model, X: Uncertain, weights: np.ndarray) -> LearnedErrors:
    """For a concrete model with a population, and the rows that it was fitted to."""
    count, model = X.shape[1], jax.device_get(model)
    found = LearnedErrors(
        np.full(X.shape, np.nan),
        **{name: np.full(count, np.nan) for name in ("single", *OF_SOME_KINDS)},
        logarithmic=np.zeros(count, bool),
        regressed=np.zeros(count, bool),
        bias=np.zeros((count, count)),
        shift=np.zeros((count, 1)),
        error_correlation=np.eye(count),
    )
    assert model.population is not None
    instruments, scale = model.population.instruments, model.feature_scaling.scale.astype(float)
    if not instruments:
        return found
    raw = jax.device_get(scale_features(X, None, model.method, model.feature_scaling)[0])
    readings, shares = (
        jax.device_get(with_instruments(raw, model.population)),
        weights / weights.sum(),
    )

    if stated := find(EstimatedBars, raw.substudies):
        found.df[list(stated.columns)] = np.where(stated.freedom < np.inf, stated.freedom, np.nan)[
            :, 0
        ]
    if shared := find(Reliabilities, raw.substudies):
        at, sd = list(shared.columns), among_noisy(readings, shared.columns, readings.sd)
        found.noise[:, at] = (np.where(sd < FAR, sd, 0).T / scale[at]) ** 2
    if visits := find(VisitEffects, instruments):
        _add_visits(found, visits, readings, scale, shares)
    if (instrument := find(Calibration, instruments)) and (own := find(Validation, raw.substudies)):
        at = list(own.columns)
        found.validated[at] = (own.known & own.read) @ (weights + own.outside_weights())
        _add_calibration(found, instrument, model, shares @ readings.values)
    if binary := find(Misclassification, readings.substudies):
        read = np.broadcast_to(binary.read, (len(binary.columns), len(X))) * shares
        with np.errstate(all="ignore"):
            false, true = (binary.chances * read).sum(axis=-1) / read.sum(axis=-1)
        at = list(binary.columns)
        found.sensitivity[at], found.specificity[at] = true, 1 - false
    return found


def _add_visits(
    found: LearnedErrors,
    visits: VisitEffects,
    readings: Readings,
    scale: np.ndarray,
    shares: np.ndarray,
) -> None:
    at, counted = list(visits.columns), shares > 0
    squares, freedom = (
        among_noisy(readings, visits.columns, readings.scatter)[..., counted] @ shares[counted]
    )
    found.single[at] = squares / np.where(freedom > 0, freedom, np.nan) / scale[at] ** 2
    sd = among_noisy(readings, visits.columns, readings.sd)
    found.noise[:, at] = np.where(sd < FAR, sd, 0).T ** 2 * found.single[at]
    slope = even_scale(visits.scale, np.arange(len(at)), readings.values[counted].T[at])[1]
    stretch = (shares[counted] / slope).sum(axis=1) / scale[at]
    found.shift = np.zeros((len(scale), len(visits.shift)))
    found.shift[at] = visits.shift.T * stretch[:, None]
    found.error_correlation[np.ix_(at, at)] = visits.correlation


def _add_calibration(
    found: LearnedErrors, instrument: Calibration, model: Model, means: np.ndarray
) -> None:
    """`means` are those of the scaled features."""
    own = np.flatnonzero(~np.isin(instrument.columns, instrument.binary))
    at, axes = np.array(instrument.columns)[own], instrument.axes.take(own)
    (centre, low, scale), logged = np.asarray(model.feature_scaling, float), axes.floor > 0
    unit = np.where(logged, 1, axes.unit).astype(float)
    slope = unit * instrument.slope[own] * np.where(logged, 1, scale[at])
    level = unit * (instrument.offset + instrument.bias @ means)[own]
    level += np.where(logged, np.log(np.where(logged, axes.centre, 1)), axes.centre)
    found.offset[at] = level - slope * np.where(logged, -np.log(scale[at]), (centre + low)[at])
    found.slope[at], found.logarithmic[at] = slope, logged
    found.regressed[at] = instrument.regression is not None and instrument.regression.used > 0
    found.bias[at] = unit[:, None] * instrument.bias[own] * scale
    found.single[at] = (unit * instrument.sd[own]) ** 2
    # In every row, the error that its reading would have alone.
    truth = np.where(logged, means[at] / scale[at] + (centre + low)[at], 1)
    found.noise[:, at] = found.single[at] * (truth / slope) ** 2
    found.error_correlation[np.ix_(at, at)] = instrument.correlation[np.ix_(own, own)]
