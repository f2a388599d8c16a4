"""Ranges and detection limits, alone or among readings with error bars."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ulr_jax.data.labelled import read_errors
from ulr_jax.matrices.scaling import Scaling, apply_scaling
from ulr_jax.measurement.container import Uncertain, per_cell, read_names, read_table
from ulr_jax.measurement.description import FAR, Description, Fault, floats, mean_of_present
from ulr_jax.tracing import AnyArray, namespace, working_dtype


class Interval(Uncertain):
    """Values known to lie between two ends.

    Equal ends are a measured value, and one infinite end is a detection limit. A cell with NaN at
    both ends, or with both infinite, is missing.

    Args:
        low: (m, d) lower ends.
        high: (m, d) upper ends; matched with `low` by name, as errors are in `Gaussian`.
        names: The columns' names; by default those of a data frame `low`.
        sd: The error bars, if the ends bound a noisy reading: a scalar, (d,) or (m, d). Where the
            ends differ, NaN or 0 says that they bound the true value itself.

    Example:
        A reading of 2.0 ± 0.3, a value under 0.5, and a missing cell:

        >>> low, high = [[2.0], [0.0], [np.nan]], [[2.0], [0.5], [np.nan]]
        >>> Interval(low, high, sd=[[0.3], [np.nan], [np.nan]]).shape
        (3, 1)
    """

    _leaves = ("low", "high", "sd")
    point_methods = ("average", "pdf-uniform")
    low: AnyArray
    high: AnyArray
    sd: AnyArray | None

    def __init__(
        self, low: Any, high: Any, names: Sequence[str] | None = None, *, sd: Any = None
    ) -> None:
        lows = read_table(low, "low")
        names = read_names(names, low, lows.shape[-1])
        given = {"low": low, "high": high} | ({} if sd is None else {"sd": sd})
        matched, index = read_errors(given, names)
        highs = read_table(matched["high"], "high")
        if lows.shape != highs.shape:
            raise ValueError(f"high must have the shape of low, {lows.shape}, got {highs.shape}")
        if sd is not None:
            sd = per_cell(matched["sd"], "sd", lows.shape)
        self._set(low=lows, high=highs, sd=sd, names=names, index=index)

    @property
    def classical(self) -> bool:
        return False

    def plain_values(self) -> AnyArray:
        """Midpoints, and limits."""
        ends = [floats(self.low), floats(self.high)]
        xp = namespace(ends)
        both = xp.stack(ends)
        return mean_of_present(xp.where(xp.isfinite(both), both, np.nan), axis=0)

    def widths(self) -> AnyArray:
        width = floats(self.high) - floats(self.low)
        return namespace(width).where(width < np.inf, width, 0) + self._error_bars()

    def describe(self, scaling: Scaling) -> Description:
        low, high = (apply_scaling(floats(end), scaling).T for end in (self.low, self.high))
        xp = namespace(low, high)
        bounded = low < high
        ends = [
            xp.where(bounded, xp.clip(end, -FAR, FAR), far)
            for end, far in ((low, -FAR), (high, FAR))
        ]
        return Description(self._error_bars().T * scaling.scale[:, None], ends=xp.stack(ends))

    def faults(self) -> Iterator[Fault]:
        low, high = floats(self.low), floats(self.high)
        rule = "a number or infinite, unless both ends are NaN for a missing cell"
        yield Fault("low", low, (low != low) & (high == high), rule)
        yield Fault("high", high, (high != high) & (low == low), rule)
        yield Fault("low", low, (low > high) | (low == np.inf), "at most high, and not +inf")
        yield Fault("high", high, high == -np.inf, "above -inf")
        if self.sd is not None:
            sd = floats(self.sd)
            bad = (sd < 0) | ((sd != sd) & (low == high))
            yield Fault("sd", sd, bad, "a number where the ends are equal, and not negative")

    def _error_bars(self) -> AnyArray:
        if self.sd is None:
            return np.zeros((1, self.shape[1]), working_dtype())
        sd = floats(self.sd)
        return namespace(sd).where(sd != sd, 0, sd)
