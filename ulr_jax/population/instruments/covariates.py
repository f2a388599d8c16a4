"""The other columns, as the regressions that learn an instrument take them."""

import numpy as np

from ulr_jax.measurement.description import FAR
from ulr_jax.measurement.readings import Readings
from ulr_jax.measurement.substudies import Misclassification, Validation, find
from ulr_jax.population.instruments.instrument import among_noisy
from ulr_jax.tracing import AnyArray, namespace

_WIDEST_BAR = 10.0  # In scaled units. A cell with a wider one is as good as empty.


def exact_columns(width: int, readings: Readings, weights: AnyArray) -> AnyArray:
    """(d, m), with zeros for a column that has an error or a gap in any row with weight."""
    xp, every, counted = namespace(readings, weights), tuple(range(width)), (weights > 0)[None]
    unsure = among_noisy(readings, every, readings.sd) > 0
    if readings.ends is not None:
        bounded = (abs(readings.ends) < FAR).any(axis=0).astype(weights.dtype)
        unsure |= among_noisy(readings, every, bounded) > 0
    exact = ~((unsure & counted).any(axis=1) | _in_substudies(width, readings))
    return xp.where(exact[:, None] & counted, readings.values.T[:width], 0)


def other_columns(width: int, readings: Readings) -> AnyArray:
    """(d, m) values, with zeros for validated and misclassified ones, and for empty cells."""
    xp, every = namespace(readings), tuple(range(width))
    usable = among_noisy(readings, every, readings.sd) < _WIDEST_BAR
    usable &= ~_in_substudies(width, readings)[:, None]
    return xp.where(usable, readings.values.T[:width], 0)


def _in_substudies(width: int, readings: Readings) -> np.ndarray:
    """(d,): the validated and the misclassified columns."""
    found = [find(kind, readings.substudies) for kind in (Validation, Misclassification)]
    return np.isin(np.arange(width), [at for each in found if each for at in each.columns])
