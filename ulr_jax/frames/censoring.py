"""Values beyond a detection limit, as laboratories write them: `<0.5`, `ND`, or with a flag."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from ulr_jax.frames import cells

_BELOW, _ABOVE = ("<", "<=", "≤", "LT"), (">", ">=", "≥", "GT")
_LIMIT_NAME = (
    r"(?:l?l\.?o\.?[dq]\.?|[mi]?dl|m?rl|p?ql|l[dq]|(?:the )?(?:detection(?: limit)?|limit))"
)
_NOT_DETECTED = (
    r"(?:n[./]?d\.?|b\.?d\.?l\.?|bl?l[dq]|blo[dq]|b[qr]l|uj?|no[nt][- ]?detect(?:ed|able)?"
    rf"|undetect(?:ed|able)|(?:[<≤]=?\s*|below ){_LIMIT_NAME})"
)
NON_DETECT = re.compile(rf"^\s*(?:{_NOT_DETECTED}|<)\s*$", re.IGNORECASE)
_MARK = re.compile(rf"^\s*(?:[<≤]=?\s*|below ){_LIMIT_NAME}\s*$", re.IGNORECASE)
_OVER_RANGE = re.compile(rf"^\s*(?:[>≥]=?\s*|above )(?:u?lo[ql]|uql|{_LIMIT_NAME})\s*$", re.I)
# `<0.5`, `>9`, `<0.5 U` and `ND (<0.5)`; and without a sign, `0.5 U` and `ND (0.5)`.
LIMIT = re.compile(
    rf"^(?=.*(?:[<>≤≥]|(?:\b|(?<=\d)){_NOT_DETECTED}(?![a-z])))\s*(?:{_NOT_DETECTED}\s*)?"
    rf"\(?(?:([<>≤≥])=?)?\s*({cells.NUMBER})\)?\s*(?:{_NOT_DETECTED}\s*)?$",
    re.IGNORECASE,
)
# Qualifiers of a value that was measured, if only roughly (J, E).
_MEASURED = ("=", "EQ", "J", "E", "detect", "detected")
ESTIMATED = re.compile(rf"^\s*({cells.NUMBER})\s*J\s*$")


def marks_limit(column: pd.Series) -> np.ndarray:
    """Which cells hold a limit or a word for a non-detect."""
    return np.any([cells.matching(column, form) for form in (LIMIT, NON_DETECT, _OVER_RANGE)], 0)


def flag_sides(flags: pd.Series, codes: Sequence[str] = ()) -> np.ndarray:
    """−1 below the limit, 1 above it, 0 measured, and NaN for a flag of unknown meaning.

    `codes` mean below, or above if written after a `>`. Given any, no other code is unknown.
    """
    below, above = split_codes(codes)
    measured = cells.among(flags, _MEASURED) | flags.isna().to_numpy() | bool(codes)
    under = cells.among(flags, [*_BELOW, *below]) | cells.matching(flags, NON_DETECT)
    over = cells.among(flags, [*_ABOVE, *above]) | cells.matching(flags, _OVER_RANGE)
    return np.select([under, over, measured], [-1, 1, 0], np.nan)


def holds_only_flags(column: pd.Series) -> bool:
    """Whether a column has no values, and marks such as `<` or `<LOD` that name no category."""
    marks = cells.among(column, ("<", "<=", "≤", ">", ">=", "≥")) | cells.matching(column, _MARK)
    signs = cells.among(column, ("LT",)).any() and cells.among(column, ("EQ",)).any()
    has_values = ~np.isnan(cells.loose_numbers(column)) | cells.matching(column, cells.PLUS_MINUS)
    return bool((marks.any() or signs) and not has_values.any())


def split_codes(codes: Sequence[str]) -> tuple[list[str], list[str]]:
    """The codes for a value below its limit, and those for one above."""
    above = [code for code in codes if code.startswith(">")]
    return [code for code in codes if code not in above], [code[1:] or code for code in above]


def refuse_text(column: pd.Series, bad: Any, remedies: str = "correct it") -> None:
    """Refuses text among measured values, which may be a laboratory's word for a non-detect."""
    if (bad := np.asarray(bad)).any():
        word = cells.spelling(column.iloc[bad.argmax()])[:60]
        limit = cells.option("limit", f"{column.name}=LIMIT,{word}")
        cells.refuse_text(column, bad, remedies, f"; if below a limit, {limit}")


def ends(
    column: pd.Series,
    flags: pd.Series | None = None,
    codes: Sequence[str] = (),
    limit: pd.Series | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """The ends of each cell's range. An empty cell could be anything.

    A limit written in the cell comes first, then the stated `limit`, then a flagged value: a
    laboratory may have put half the limit in that value's place. Without `flags`, the `codes` are
    further words for a non-detect in the column itself.
    """
    written, parts = cells.groups(column, LIMIT)
    estimated, estimates = cells.groups(column, ESTIMATED)
    worded, over = cells.matching(column, NON_DETECT), cells.matching(column, _OVER_RANGE)
    if flags is None and codes:
        worded |= cells.among(column, codes)
    values = cells.loose_numbers(column).copy()
    refuse_text(column, np.isnan(values) & column.notna() & ~(written | estimated | worded | over))
    cells.refuse(column, np.isinf(values), "is not finite")
    values[estimated] = cells.numbers(estimates[0])
    sides = np.zeros(len(column))
    if flags is not None:
        sides = flag_sides(flags, codes)
        remedy = cells.option("flag", f"{column.name}={flags.name},CODE")
        cause = f"is not a known flag. Give the codes that mean below the limit: {remedy}"
        cells.refuse(flags, np.isnan(sides), cause)
    sides[worded], sides[over] = -1, 1
    if limit is not None:
        stated = cells.numbers(limit)
        values = np.where((sides < 0) & ~np.isnan(stated), stated, values)
    values[written] = cells.numbers(parts[1])
    sides[written] = np.where(parts[0].isin(_ABOVE), 1, -1)

    remedy = f"fit with {cells.option('limit', f'{column.name}=LIMIT')}, a number or a column"
    if limit is not None:
        remedy = f"fill it in column {limit.name!r}"
    unstated = np.isnan(values)
    cells.refuse(column, unstated & (sides < 0), f"is a non-detect without its limit: {remedy}")
    cells.refuse(column, unstated & (sides > 0), "is above a limit: write that limit, as in >9")
    return (
        np.where(unstated | (sides < 0), -np.inf, values),
        np.where(unstated | (sides > 0), np.inf, values),
    )
