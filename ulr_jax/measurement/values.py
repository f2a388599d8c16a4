"""Uncertain features as one value for each cell, in the caller's units."""

import numpy as np

from ulr_jax.measurement.container import Uncertain
from ulr_jax.measurement.description import mean_of_present
from ulr_jax.measurement.joined import parts_of, side_by_side
from ulr_jax.measurement.point_estimates import point_estimate
from ulr_jax.tracing import AnyArray, as_array, namespace


def plain_values(X: Uncertain, fill: bool = True) -> AnyArray:
    """(m, d) readings, means, midpoints or limits. A missing cell has its column's mean, or NaN."""
    values = side_by_side(X, [part.plain_values() for part in parts_of(X)[0]])
    return _filled(values) if fill else values


def typical_values(X: Uncertain) -> AnyArray:
    """As `plain_values`, but in the truth's units even where the readings are not."""
    return _filled(
        side_by_side(X, [part.landmarks(part.plain_values()) for part in parts_of(X)[0]])
    )


def _filled(values: AnyArray) -> AnyArray:
    xp = namespace(values)
    return xp.where(xp.isnan(values), xp.nan_to_num(mean_of_present(values, 0))[None, :], values)


def point_values(X: Uncertain, method: str) -> AnyArray:
    """The (m, d) array to which one of the paper's methods reduces `X`."""

    def reduce(part: Uncertain) -> AnyArray:
        if part.samples is not None:
            return as_array(point_estimate(part.samples, method), "X")
        if method not in (part.point_methods or (method,)):
            raise ValueError(
                f"method={method!r} needs samples, as in Replicates; of the paper's methods,"
                f" {type(part).__name__} takes {part.point_methods}"
            )
        return part.plain_values()

    return side_by_side(X, [reduce(part) for part in parts_of(X)[0]])


def is_usable(X: Uncertain) -> AnyArray:
    """Whether every value keeps the rules of its kind."""
    usable = np.True_
    with np.errstate(all="ignore"):
        for part in parts_of(X)[0]:
            for fault in part.faults():
                usable = ~fault.bad.any() & usable
    return usable
