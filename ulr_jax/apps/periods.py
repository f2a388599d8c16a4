"""Dates or numbers as consecutive periods."""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd

_ENOUGH = 10
_TOO_MANY = 200


@dataclasses.dataclass(frozen=True)
class Periods:
    """A pandas frequency for dates, or a width and an origin for numbers."""

    length: Any
    origin: float = 0

    def number(self, times: pd.Series) -> np.ndarray:
        """The period of each time. Neighbouring periods differ by 1."""
        times = _parse(times)
        if isinstance(self.length, str) != (times.dtype.kind == "M"):
            raise ValueError(
                "dates need a period such as 'Y', 'M' or 'W', and numbers a width; got"
                f" {self.length!r} for column {times.name!r}"
            )
        if isinstance(self.length, str):
            periods = pd.PeriodIndex(times.dt.to_period(self.length))
            return periods.asi8 // periods.freq.n
        return np.floor((times.to_numpy() - self.origin) / self.length + 1e-9).astype(np.int64)


def choose_periods(times: pd.Series, length: Any) -> Periods:
    """Periods of the given length, or else of one that suits the times.

    Dates take the longest of years, quarters, months, weeks, days and hours that gives ten
    periods, or that tells all the dates apart. Whole numbers take their common step if that gives
    at most 200 periods. Other numbers are cut into 20.
    """
    times = _parse(times)
    distinct = times.drop_duplicates()
    if isinstance(length, str):
        return Periods(length)
    if length is None and times.dtype.kind == "M":
        enough = min(_ENOUGH, len(distinct))
        choices = [Periods(unit) for unit in ("Y", "Q", "M", "W", "D", "h")]
        return next((c for c in choices if len(set(c.number(distinct))) >= enough), choices[-1])
    if length is not None and not (isinstance(length, int | float | np.number) and length > 0):
        raise ValueError(f"period must be a pandas frequency or a positive width, got {length!r}")
    origin = times.min()
    if length is None:
        steps = (distinct - origin).to_numpy()
        whole = max(np.gcd.reduce(steps.astype(np.int64)), 1)
        countable = (steps % 1 == 0).all() and steps.max() < _TOO_MANY * whole
        length = int(whole) if countable else float(steps.max()) / 19.999
    return Periods(length, origin)


def _parse(times: pd.Series) -> pd.Series:
    if isinstance(times.dtype, pd.PeriodDtype):
        return times.dt.to_timestamp()
    if times.dtype.kind in "iuf":
        if not np.isfinite(times).all():
            raise ValueError(f"column {times.name!r} holds a time that is not finite")
        return times.astype(float)
    if times.dtype.kind != "M":
        try:
            times = pd.to_datetime(times.astype(str), format="ISO8601", utc=True)
        except ValueError:
            raise ValueError(
                f"column {times.name!r} must hold numbers, dates, or text like 2024-01-31"
            ) from None
    return times.dt.tz_localize(None)
