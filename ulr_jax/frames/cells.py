"""Finds a column by name and reads its cells. Errors name the row and the column."""

import difflib
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

NUMBER = r"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?"
PLUS_MINUS = re.compile(rf"^\s*({NUMBER})\s*(?:±|\+/-)\s*({NUMBER}\s*%?)\s*$")
PERCENT = re.compile(rf"^\s*({NUMBER})\s*%\s*$")
NOT_PLUS_MINUS = "is not of the form 1.5 ± 0.2, as others are"
_KEYWORDS = {"flag": "flags", "limit": "limits"}


def option(name: str, value: str | None = None) -> str:
    """An option in a message, ready to paste into a shell, with its Python keyword."""
    quoted = "" if value is None else " '" + value.replace("'", "'\\''") + "'"
    return f"--{name}{quoted} ({_KEYWORDS.get(name, name.replace('-', '_'))}= in Python)"


DROP_INCOMPLETE = "drop such rows with --drop-incomplete (in Python, see frames.training_data)"


def listed(items: Any) -> list[Any]:
    """One name or number, or several, as a list."""
    return [items] if isinstance(items, str) or not isinstance(items, Iterable) else list(items)


def fold(text: Any) -> str:
    """Text without the differences of case and spacing that people do not mean."""
    return " ".join(unicodedata.normalize("NFKC", str(text)).casefold().replace("_", " ").split())


def words(text: str) -> list[str]:
    """The folded words of `no_disease`, `No-disease` or `NoDisease`."""
    return re.findall(r"\w+", fold(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text)))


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
    """What is left of a category without its spelling: `Yes.` is `yes`, and `01` is `1.0`."""
    return float(level) if re.fullmatch(NUMBER, level) else fold(level).rstrip(".")


def numbers(column: pd.Series, *, infinite: bool = False) -> np.ndarray:
    """Float64 values, NaN where empty. Text is refused."""
    values = loose_numbers(column)
    if not is_numeric(column):
        refuse_text(column, np.isnan(values) & column.notna())
    if not infinite:
        refuse(column, np.isinf(values), "is not finite")
    return values


def refuse_text(column: pd.Series, bad: Any, remedies: str = "correct it", more: str = "") -> None:
    """Refuses text among numbers, which is often a code for a missing value."""
    if (bad := np.asarray(bad)).any():
        declare = option("missing", spelling(column.iloc[bad.argmax()])[:60])
        cause = f"is not a number: {remedies}. If it means missing, use {declare}{more}"
        refuse(column, bad, cause)


def matching(column: pd.Series, pattern: re.Pattern[str]) -> np.ndarray:
    """Which cells hold text of this form."""
    if is_numeric(column):
        return np.zeros(len(column), bool)
    found = on_distinct(column, lambda cells: [bool(pattern.match(str(c))) for c in cells], False)
    return found.astype(bool)


def groups(column: pd.Series, pattern: re.Pattern[str]) -> tuple[np.ndarray, pd.DataFrame]:
    """Which cells hold text of this form, and the pattern's groups in those."""
    found = matching(column, pattern)
    return found, column[found].astype(str).astype(object).str.extract(pattern)


def among(column: pd.Series, codes: Iterable[str]) -> np.ndarray:
    """Which cells hold one of these codes, however they are spelled. True is 1."""

    def key(text: str) -> str | float:
        return {"true": 1.0, "false": 0.0}.get(text.lower(), _meaning(text))

    wanted = set(map(key, codes))
    if column.dtype.kind in "iuf":
        # In the column's own precision, as -99.9 is another number in float32.
        precision = np.float32 if column.dtype.kind == "f" and column.dtype.itemsize == 4 else float
        values = np.array([code for code in wanted if isinstance(code, float)], precision)
        return np.isin(loose_numbers(column), values)
    found = on_distinct(column, lambda cells: [key(spelling(c)) in wanted for c in cells], False)
    return found.astype(bool)


def plus_minus(column: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """The values and sds of cells such as `1.5 ± 0.2`."""
    found, parts = groups(column, PLUS_MINUS)
    refuse(column, ~found & column.notna(), NOT_PLUS_MINUS)
    values, sds = np.full(len(column), np.nan), np.zeros(len(column))
    values[found] = _to_float(parts[0])
    sds[found] = error_bars(parts[1], values[found])
    refuse(column, sds < 0, "has a negative error")
    return values, sds


def error_bars(column: pd.Series, readings: np.ndarray, percent: bool = False) -> np.ndarray:
    """Errors in the readings' units. A cell such as `15%`, or any if `percent`, is relative."""
    relative, parts = groups(column, PERCENT)
    bars = numbers(column.mask(relative) if relative.any() else column).copy()
    bars[relative] = _to_float(parts[0])
    return np.where(relative | percent, bars / 100 * abs(readings), bars)


def spelling(cell: Any) -> str:
    """A category as text. 1, 1.0 and "1" are one category, whichever a reader made of it."""
    if isinstance(cell, float | np.floating) and float(cell).is_integer():
        return str(int(cell))
    return unicodedata.normalize("NFC", " ".join(str(cell).split()))


def case_matters(level: str) -> bool:
    """In short codes, such as the genotypes AA and Aa, case may be the very point."""
    return len(level) <= 2 and level.isalpha() and fold(level) != "no"


def find_levels(column: pd.Series, exact: bool = False) -> list[str]:
    """A column's categories, in order. Unless `exact`, `Yes` and `yes` are one."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        used = column.cat.remove_unused_categories().cat.categories
        return list(dict.fromkeys(map(spelling, used)))
    commonest_first = list(dict.fromkeys(map(spelling, column.value_counts().index)))
    levels: dict[str | float, str] = {}
    for level in commonest_first:
        kept = levels.setdefault(level if exact else _meaning(level), level)
        if kept != level and case_matters(level):
            cause = f"differs from {kept!r} only in case: respell it, or declare it categorical"
            refuse(column, column.map(spelling) == level, cause)
    if all(re.fullmatch(NUMBER, level) for level in levels.values()):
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

    refuse(column, column.isna(), f"names no category: fill it, or {DROP_INCOMPLETE}")
    codes = on_distinct(column, lambda cells: [code(spelling(cell)) for cell in cells], -1)
    refuse(column, codes < 0, f"is not one of {listing(levels)}")
    return codes.astype(int)


def level_position(name: str, levels: Sequence[str], wanted: object, noun: str) -> int:
    """Where a level that an option names stands among those of the column `name`."""
    try:
        return int(level_codes(pd.Series([wanted]), levels)[0])
    except ValueError:
        found = listing(levels)
        raise ValueError(f"column {name!r} has no {noun} {wanted!r}, only {found}") from None
