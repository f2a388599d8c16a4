"""One feature: which columns it comes from, and how their cells become numbers."""

import dataclasses

import numpy as np
import pandas as pd

from ulr_jax.frames import cells, censoring, designs
from ulr_jax.frames.observations import Observations

# For each kind of feature, the container that it goes into and its number of sources.
KINDS = {
    "exact": ("plain", 1),
    "category": ("plain", 1),
    "incomplete": ("gaussian", 1),
    "sd": ("gaussian", 2),
    "plus-minus": ("gaussian", 1),
    "errors": ("asymmetric", 3),
    "interval": ("interval", 2),
    "limits": ("interval", 1),
    "sd-limits": ("noisy-interval", 2),
    "plus-minus-limits": ("noisy-interval", 1),
    "replicates": ("replicates", None),
    "draws": ("draws", None),
    "reliability": ("reliability", 2),
    "validated": ("validated", 2),
    "misclassified": ("misclassified", 3),
}
_ALL_VALUES = ("interval", "replicates", "draws", "validated")
_ALLOW_MISSING = f"fit with {cells.option('allow-missing')}, or {cells.DROP_INCOMPLETE}"


@dataclasses.dataclass(frozen=True)
class Feature:
    """One feature, or the indicators of one categorical column.

    Attributes:
        name: What results call it.
        kind: "exact", "incomplete" (exact, with gaps), "category", "sd", "errors", "plus-minus",
            "interval", "limits", "replicates", "draws", "reliability", "validated" or
            "misclassified"; or, for error bars and limits in one column, "sd-limits" or
            "plus-minus-limits".
        sources: The columns that it is read from. An error may be a number instead.
        levels: A category's values. The first is the reference, and has no indicator. Also
            the two values of a binary reading.
        limit: The limit of cells such as `ND`: a column or a number.
        flag: The column that marks which values are limits.
        codes: The flag's own codes for a value below the limit, or after `>` for one above it.
            Without a flag, the column's own words for a non-detect.
        percent: Whether the errors are percentages of the reading.
        df: The degrees of freedom of an sd that is an estimate.
    """

    name: str
    kind: str
    sources: tuple[str | float, ...]
    levels: tuple[str, ...] = ()
    limit: str | float | None = None
    flag: str | None = None
    codes: tuple[str, ...] = ()
    percent: bool = False
    df: float | None = None

    @property
    def names(self) -> list[str]:
        if self.kind == "category" or self.levels not in ((), designs.NUMBERED):
            return [f"{self.name}={level}" for level in self.levels[1:]]
        return [self.name]

    @property
    def container(self) -> str:
        return KINDS[self.kind][0] if self.df is None else "estimated"

    @property
    def columns(self) -> list[str]:
        """Every column that it reads."""
        return [name for name in (*self.sources, self.limit, self.flag) if isinstance(name, str)]

    @property
    def value_columns(self) -> list[str]:
        """The columns that hold its values, as against their errors, limits or flags."""
        return self.columns if self.kind in _ALL_VALUES else self.columns[:1]


def read(
    feature: Feature, table: Observations, allow_missing: bool
) -> dict[str, tuple[np.ndarray, ...]]:
    """For each of the feature's names, the checked arrays that its container takes."""
    if feature.kind == "category":
        codes = cells.level_codes(table.single(feature.sources[0]), feature.levels)
        return {name: (codes == at,) for at, name in enumerate(feature.names, 1)}
    arrays = _numbers(feature, table, allow_missing)
    more = () if feature.df is None else (np.full(len(arrays[0]), feature.df),)
    return {feature.names[0]: (*arrays, *more)}


def _numbers(feature: Feature, table: Observations, allow_missing: bool) -> tuple[np.ndarray, ...]:
    if feature.kind == "replicates":
        return (table.readings(feature.sources),)
    if feature.kind == "draws":
        return (designs.draws(feature.sources, table),)
    if feature.kind == "validated":
        return designs.validated(feature.sources, feature.levels, table)
    if feature.kind == "misclassified":
        return designs.misclassified(feature.sources, feature.levels, table)
    first, *others = map(table.single, feature.sources)
    if feature.kind == "limits":
        return _ends(feature, table, first)
    if feature.container == "noisy-interval":
        return _limits_and_error_bars(feature, table, allow_missing)
    if feature.kind == "interval":
        low, high = (cells.numbers(end, infinite=True) for end in (first, *others))
        cells.refuse(first, low > high, f"is above its high end, in {others[0].name!r}")
        return np.where(np.isnan(low), -np.inf, low), np.where(np.isnan(high), np.inf, high)
    remedy = cells.option("limit", f"{feature.name}=LIMIT")
    cause = "is a detection limit, but the model was fitted to a column that had none"
    cells.refuse(first, censoring.marks_limit(first), f"{cause}: fit again with {remedy}")
    if feature.kind == "plus-minus":
        return cells.plus_minus(first)
    values = cells.numbers(first)
    if feature.kind == "reliability":
        return values, cells.numbers(others[0])
    if others:
        return _with_error_bars(values, others, feature.percent, allow_missing)
    if feature.kind == "incomplete":
        return values, np.zeros(len(values))
    cells.refuse(first, np.isnan(values), f"is in an exact column: fill it, {_ALLOW_MISSING}")
    return (values,)


def _ends(feature: Feature, table: Observations, column: pd.Series) -> tuple[np.ndarray, ...]:
    flags, limit = (None if s is None else table.single(s) for s in (feature.flag, feature.limit))
    return censoring.ends(column, flags, feature.codes, limit)


def _limits_and_error_bars(
    feature: Feature, table: Observations, allow_missing: bool
) -> tuple[np.ndarray, ...]:
    """Each cell's ends and sd. A limit without an sd bounds the true value, not a reading of it."""
    column, *errors = map(table.single, feature.sources)
    if not errors:
        has_bar = cells.matching(column, cells.PLUS_MINUS)
        values, sds = cells.plus_minus(column.where(has_bar))
        low, high = _ends(feature, table, column.astype(object).mask(has_bar, values))
        cells.refuse(column, (low == high) & ~has_bar, cells.NOT_PLUS_MINUS)
        return low, high, sds
    low, high = _ends(feature, table, column)
    stated = np.select([np.isfinite(low), np.isfinite(high)], [low, high], np.nan)
    lacks_bar = errors[0].isna().to_numpy()
    noisy = np.where((low < high) & lacks_bar, np.nan, stated)
    values, sds = _with_error_bars(noisy, errors, feature.percent, allow_missing)
    lost = (low == high) & np.isnan(values)
    return np.where(lost, -np.inf, low), np.where(lost, np.inf, high), sds


def _with_error_bars(
    values: np.ndarray, columns: list[pd.Series], percent: bool, allow_missing: bool
) -> tuple[np.ndarray, ...]:
    bars = [cells.error_bars(column, values, percent) for column in columns]
    if len(bars) == 2 and not (bars[0] > 0).any():
        bars[0] = abs(bars[0])  # Written as −0.2.
    if allow_missing:
        values = np.where(np.isnan(np.array(bars)).any(axis=0), np.nan, values)
    read = ~np.isnan(values)
    negative = "is negative, which an error cannot be"
    negative += ". Name the lower error first, then the upper" if len(bars) == 2 else ""
    for column, bar in zip(columns, bars, strict=True):
        cells.refuse(column, read & (bar < 0), negative)
        cause = f"leaves a reading without its error: fill it, {_ALLOW_MISSING}"
        cells.refuse(column, read & np.isnan(bar), cause)
    return values, *(np.where(read, bar, 0.0) for bar in bars)


def incomplete(feature: Feature, table: Observations, allow_missing: bool) -> np.ndarray:
    """The rows in which the feature is missing, unless the fit is to allow for that."""
    if allow_missing and feature.kind not in ("category", "draws"):
        return np.zeros(len(table.frame), bool)
    if feature.kind in ("interval", "replicates", "validated"):
        return table.lacking(list(filter(table.has, feature.sources)) or feature.sources)
    lacking = np.any([table.lacking([source]) for source in feature.sources], axis=0)
    if feature.kind.endswith("limits"):  # A limit needs no error, and a non-detect no value.
        column = table.single(feature.sources[0])
        if feature.flag is None:
            is_limit = cells.among(column, feature.codes)
        else:
            sides = censoring.flag_sides(table.single(feature.flag), feature.codes)
            is_limit = (sides < 0) | ((sides > 0) & column.notna().to_numpy())
        lacking &= ~(is_limit | censoring.marks_limit(column))[table.owners]
    return lacking
