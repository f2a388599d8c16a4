"""The columns of study designs: validated and misclassified readings, and rows without a label."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from ulr_jax.frames import cells
from ulr_jax.frames.labels import read_label
from ulr_jax.frames.observations import Observations

NUMBERED = ("0", "1")


def binary_levels(columns: Sequence[pd.Series], required: bool) -> tuple[str, ...]:
    """What the cells of these columns call 0 and 1; nothing, if they hold other numbers."""
    filled = pd.concat([column.dropna().astype(object) for column in columns])
    numbers = cells.loose_numbers(filled.rename(columns[0].name))
    if np.isin(numbers, (0, 1)).all():
        return NUMBERED
    if not (required or np.isnan(numbers).all()):
        return ()
    levels = cells.find_levels(filled.rename(columns[0].name))
    if len(levels) != 2:
        names = " and ".join(repr(column.name) for column in columns)
        raise ValueError(
            f"{names} must hold two categories, such as 0 and 1, not {cells.listing(levels)}"
        )
    return read_label(filled).classes


def coded(column: pd.Series, levels: Sequence[str]) -> np.ndarray:
    """Numbers; or with two `levels`, 0 and 1. An empty cell is NaN."""
    if levels and tuple(levels) != NUMBERED:
        values, filled = np.full(len(column), np.nan), column.notna().to_numpy()
        values[filled] = cells.level_codes(column[filled], levels)
        return values
    values = cells.numbers(column)
    if levels:
        cells.refuse(column, ~np.isnan(values) & ~np.isin(values, (0, 1)), "is not 0 or 1")
    return values


def validated(
    sources: Sequence[str | float], levels: Sequence[str], table: Observations
) -> tuple[np.ndarray, np.ndarray]:
    """The readings and the truth, whose column a table of rows to predict need not have."""
    reading = coded(table.single(sources[0]), levels)
    if not table.has(sources[1]):
        return reading, np.full(len(reading), np.nan)
    return reading, coded(table.single(sources[1]), levels)


def misclassified(
    sources: Sequence[str | float], levels: Sequence[str], table: Observations
) -> tuple[np.ndarray, ...]:
    """The readings, and each one's sensitivity and specificity."""
    column, *rates = map(table.single, sources)
    values = coded(column, levels)
    shares = [cells.error_bars(rate, np.ones(len(values))) for rate in rates]
    for rate, share in zip(rates, shares, strict=True):
        bad = ~np.isnan(values) & ~((share > 0) & (share <= 1))
        cells.refuse(rate, bad, "is not a share, such as 0.9 or 90%")
    return values, *shares


def draws(sources: Sequence[str | float], table: Observations) -> np.ndarray:
    """(observations, draws)."""
    columns = [table.single(source) for source in sources]
    for column in columns:
        cause = "is not a draw: where the value is known, repeat it in every draw"
        cells.refuse(column, column.isna(), cause)
    return np.column_stack([cells.numbers(column) for column in columns])


def outside_rows(
    label: str | None, pairs: Sequence[Sequence[str | float]], table: Observations
) -> np.ndarray:
    """The table's rows that have no label, and one of these `pairs` of a reading and its truth."""
    found = np.zeros(len(table.frame), bool)
    if label is None or not table.has(label):
        return found
    for reading, truth in pairs:
        if table.has(truth):
            found |= ~table.lacking([reading]) & ~table.lacking([truth])
    return found & table.lacking([label]) if found.any() else found


def with_stand_ins(
    table: Observations, sources: Sequence[str], outside: np.ndarray
) -> Observations:
    """With another row's value in those empty cells of `outside` rows, which a fit never uses."""
    frame = table.frame.copy()
    for source in sources:
        column = table.every(source)
        if column.notna().any():
            frame[column.name] = column.mask(
                outside & table.lacking([source]), column.dropna().iloc[0]
            )
    return Observations(frame, table.subject)
