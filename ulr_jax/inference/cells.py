"""What the training features hold, as the user gave them."""

from typing import Any, NamedTuple

import numpy as np

from ulr_jax.inference.distributions import module_for
from ulr_jax.matrices.sparse import SparseMatrix
from ulr_jax.measurement import Interval
from ulr_jax.measurement.container import Uncertain
from ulr_jax.measurement.joined import parts_of, side_by_side
from ulr_jax.measurement.values import plain_values
from ulr_jax.tracing import AnyArray


class Census(NamedTuple):
    """For each feature: whether it is dense and 0 or 1, and how many observations lack a value."""

    binary: AnyArray
    missing: AnyArray
    censored: AnyArray


def readings_of(X: Any) -> AnyArray | None:
    """(m, d) values, means, midpoints or limits, with NaN where missing; None if `X` is sparse."""
    if isinstance(X, SparseMatrix):
        return None
    if isinstance(X, Uncertain):
        X = plain_values(X, fill=False)
    return module_for(X).asarray(X)


def ranges_of(X: Uncertain) -> AnyArray:
    """(m, d): the cells that are given by two different ends."""

    def own(part: Uncertain) -> AnyArray:
        return part.low < part.high if isinstance(part, Interval) else np.zeros(part.shape, bool)

    return side_by_side(X, [own(part) for part in parts_of(X)[0]])


def census(X: Any, readings: AnyArray | None, observations: AnyArray) -> Census:
    """For the `readings_of` X, in rows that each stand for this many `observations`."""
    none = np.zeros(X.shape[1], observations.dtype)
    if readings is None:
        return Census(none > 0, none, none)
    xp = module_for(readings, observations)
    absent = readings != readings
    binary = ((readings == 0) | (readings == 1) | absent | (observations == 0)[:, None]).all(axis=0)
    if not isinstance(X, Uncertain):
        return Census(binary, none, none)

    ranges = ranges_of(X) & ~absent
    totals = (xp.where(cells.T, observations[None], 0).sum(axis=1) for cells in (absent, ranges))
    return Census(binary, *totals)
