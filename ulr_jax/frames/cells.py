"""Finds a column by name and reads its cells. Errors name the row and the column."""

import difflib
import re
import unicodedata
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

_NUMBER = r"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?"
LIMIT = re.compile(rf"^\s*([<>≤≥])=?\s*({_NUMBER})\s*$")
PLUS_MINUS = re.compile(rf"^\s*({_NUMBER})\s*(?:±|\+/-)\s*({_NUMBER})\s*$")


def fold(text: Any) -> str:
    """Text without the differences of case and spacing that people do not mean."""
    return " ".join(unicodedata.normalize("NFKC", str(text)).casefold().replace("_", " ").split())


def find(frame: pd.DataFrame, name: str) -> str:
    """The frame's own spelling of a column's name."""
    if name in frame.columns:
        return name
    matches = [column for column in frame.columns if fold(column) == fold(name)]
    if len(matches) > 1:
        raise ValueError(f"{name!r} could be any of the columns {matches}")
    if not matches:
        close = difflib.get_close_matches(name, frame.columns, 1)
        hint = f"did you mean {close[0]!r}?" if close else f"there are {listing(frame.columns)}"
        raise ValueError(f"no column is named {name!r}; {hint}")
    return matches[0]


def listing(items: Sequence[Any], most: int = 12) -> str:
    return ", ".join(map(repr, list(items)[:most])) + (", ..." if len(items) > most else "")


def refuse(column: pd.Series, bad: Any, cause: str) -> None:
    """Raises `ValueError` at the first cell where `bad` holds, showing it before `cause`."""
    bad = np.asarray(bad)
    if bad.any():
        at = int(bad.argmax())
        cell = column.iloc[at]
        text = cell if isinstance(cell, str) else spelling(cell)
        shown = "an empty cell" if pd.isna(cell) else repr(text[:60])
        raise ValueError(f"row {column.index[at]}, column {column.name!r}: {shown} {cause}")


def is_numeric(column: pd.Series) -> bool:
    return column.dtype.kind in "biuf"


def on_distinct(column: pd.Series, convert: Callable[[pd.Series], Any], empty: Any) -> np.ndarray:
    """Converts each distinct cell once. Empty cells give `empty`."""
    codes, distinct = pd.factorize(column)
    converted = np.asarray(convert(pd.Series(distinct, dtype=object)))
    return np.append(converted, np.full((1, *converted.shape[1:]), empty), axis=0)[codes]


def loose_numbers(column: pd.Series) -> np.ndarray:
    """Float64 values, with NaN for whatever is not a number."""
    if is_numeric(column):
        return column.to_numpy(float, na_value=np.nan)
    return on_distinct(column, lambda cells: _to_float(cells.astype(str)), np.nan)


def _to_float(cells: pd.Series) -> np.ndarray:
    """Flags count as 0 and 1, as they do when a reader has recognised them."""
    flags = cells.str.lower().replace({"false": "0", "true": "1"})
    return pd.to_numeric(flags, errors="coerce").to_numpy(float, na_value=np.nan)


def _meaning(level: str) -> str | float:
    """What is left of a category without its spelling: `Yes` is `yes`, and `01` is `1.0`."""
    return float(level) if re.fullmatch(_NUMBER, level) else fold(level)


def numbers(column: pd.Series, *, infinite: bool = False, parsed: Any = False) -> np.ndarray:
    """Float64 values, NaN where empty. Text is refused, except in cells `parsed` elsewhere."""
    values = loose_numbers(column)
    if not is_numeric(column):
        refuse(column, np.isnan(values) & column.notna() & ~np.asarray(parsed), "is not a number")
    if not infinite:
        refuse(column, np.isinf(values), "is not finite")
    return values


def matching(column: pd.Series, pattern: re.Pattern[str]) -> np.ndarray:
    """Which cells hold text of this form."""
    if is_numeric(column):
        return np.zeros(len(column), bool)
    return on_distinct(column, lambda cells: [bool(pattern.match(str(c))) for c in cells], False)


def _groups(column: pd.Series, pattern: re.Pattern[str]) -> tuple[np.ndarray, pd.DataFrame]:
    found = matching(column, pattern).astype(bool)
    return found, column[found].astype(str).astype(object).str.extract(pattern)


def limits(column: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """The ends of cells such as `<0.5`, `>9` and `3`. An empty cell could be anything."""
    found, parts = _groups(column, LIMIT)
    values = numbers(column, parsed=found)
    low, high = (np.where(np.isnan(values), end, values) for end in (-np.inf, np.inf))
    below, limit = parts[0].isin(["<", "≤"]), _to_float(parts[1])
    low[found], high[found] = np.where(below, -np.inf, limit), np.where(below, limit, np.inf)
    return low, high


def plus_minus(column: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """The values and sds of cells such as `1.5 ± 0.2`."""
    found, parts = _groups(column, PLUS_MINUS)
    refuse(column, ~found & column.notna(), "is not of the form 1.5 ± 0.2, as others are")
    values, sds = np.full(len(column), np.nan), np.zeros(len(column))
    values[found], sds[found] = _to_float(parts[0]), _to_float(parts[1])
    refuse(column, sds < 0, "has a negative error")
    return values, sds


def spelling(cell: Any) -> str:
    """A category as text. 1, 1.0 and "1" are one category, whichever a reader made of it."""
    if isinstance(cell, float | np.floating) and float(cell).is_integer():
        return str(int(cell))
    return unicodedata.normalize("NFC", " ".join(str(cell).split()))


def find_levels(column: pd.Series, exact: bool = False) -> list[str]:
    """A column's categories, in order. Unless `exact`, `Yes` and `yes` are one."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        used = column.cat.remove_unused_categories().cat.categories
        return list(dict.fromkeys(map(spelling, used)))
    commonest_first = list(dict.fromkeys(map(spelling, column.value_counts().index)))
    levels: dict[str | float, str] = {}
    for level in commonest_first:
        kept = levels.setdefault(level if exact else _meaning(level), level)
        # In short codes, such as the genotypes AA and Aa, case may be the very point.
        if kept != level and len(level) <= 2 and level.isalpha() and fold(level) != "no":
            cause = f"differs from {kept!r} only in case: respell it, or declare it categorical"
            refuse(column, column.map(spelling) == level, cause)
    if all(re.fullmatch(_NUMBER, level) for level in levels.values()):
        return sorted(levels.values(), key=float)
    return sorted(levels.values(), key=lambda level: (fold(level), level))


def level_codes(column: pd.Series, levels: Sequence[str]) -> np.ndarray:
    """Each cell's position among `levels`: by its spelling, or failing that by its meaning."""
    loose: dict[str | float, int] = {}
    for at, level in enumerate(levels):
        loose[_meaning(level)] = -1 if _meaning(level) in loose else at
    exact = {level: at for at, level in enumerate(levels)}

    def code(text: str) -> int:
        return exact.get(text, loose.get(_meaning(text), -1))

    codes = on_distinct(column, lambda cells: [code(spelling(cell)) for cell in cells], -1)
    refuse(column, codes < 0, f"is not one of {listing(levels)}")
    return codes.astype(int)
