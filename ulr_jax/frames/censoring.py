"""Values beyond a detection limit, as laboratories write them: `<0.5`, `ND`, or with a flag."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from ulr_jax.frames import cells

_BELOW, _ABOVE = ("<", "<=", "≤"), (">", ">=", "≥")
_LIMIT_NAME = r"(?:l?lo[dq]|[mi]?dl|m?rl|p?ql|l[dq]|(?:the )?(?:detection(?: limit)?|limit))"
_NOT_DETECTED = (
    r"(?:n[./]?d\.?|b\.?d\.?l\.?|bl?l[dq]|blo[dq]|b[qr]l|uj?|no[nt][- ]?detect(?:ed|able)?"
    rf"|undetect(?:ed|able)|(?:[<≤]=?\s*|below ){_LIMIT_NAME})"
)
NON_DETECT = re.compile(rf"^\s*(?:{_NOT_DETECTED}|<)\s*$", re.IGNORECASE)
# `<0.5`, `<0.5 U` and `ND (<0.5)`.
LIMIT = re.compile(
    rf"^\s*(?:{_NOT_DETECTED}\s*)?\(?([<>≤≥])=?\s*({cells.NUMBER})\)?\s*(?:{_NOT_DETECTED}\s*)?$",
    re.IGNORECASE,
)
# Qualifiers of a value that was measured, if only roughly (J, E).
_MEASURED = ("=", "J", "E", "detect", "detected")


def marks_limit(column: pd.Series) -> np.ndarray:
    """Which cells hold a limit or a word for a non-detect."""
    return cells.matching(column, LIMIT) | cells.matching(column, NON_DETECT)


def flag_sides(flags: pd.Series, below: Sequence[str] = ()) -> np.ndarray:
    """−1 below the limit, 1 above it, 0 measured, and NaN for a flag of unknown meaning.

    Given the codes that mean `below`, no other code is unknown.
    """
    measured = cells.among(flags, _MEASURED) | flags.isna().to_numpy() | bool(below)
    under = cells.among(flags, [*_BELOW, *below]) | cells.matching(flags, NON_DETECT)
    return np.select([under, cells.among(flags, _ABOVE), measured], [-1, 1, 0], np.nan)


def ends(
    column: pd.Series,
    flags: pd.Series | None = None,
    below: Sequence[str] = (),
    limit: pd.Series | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """The ends of each cell's range. An empty cell could be anything.

    A limit written in the cell comes first, then the stated `limit`, then a flagged value: a
    laboratory may have put half the limit in that value's place.
    """
    written, parts = cells.groups(column, LIMIT)
    worded = cells.matching(column, NON_DETECT)
    values = cells.numbers(column, parsed=written | worded).copy()
    sides = np.zeros(len(column))
    if flags is not None:
        sides = flag_sides(flags, below)
        remedy = cells.option("flag", f"{column.name}={flags.name},CODE")
        cause = f"is not a known flag. Give the codes that mean below the limit: {remedy}"
        cells.refuse(flags, np.isnan(sides), cause)
    sides[worded] = -1
    if limit is not None:
        stated = cells.numbers(limit)
        values = np.where((sides < 0) & ~np.isnan(stated), stated, values)
    values[written] = cells.numbers(parts[1])
    sides[written] = np.where(parts[0].isin(_BELOW), -1, 1)

    remedy = f"fit with {cells.option('limit', f'{column.name}=LIMIT')}, a number or a column"
    if limit is not None:
        remedy = f"fill it in column {limit.name!r}"
    unstated = np.isnan(values)
    cells.refuse(column, unstated & (sides < 0), f"is a non-detect without its limit: {remedy}")
    cells.refuse(column, unstated & (sides > 0), "is flagged as above a limit: write that limit")
    return (
        np.where(unstated | (sides < 0), -np.inf, values),
        np.where(unstated | (sides > 0), np.inf, values),
    )
