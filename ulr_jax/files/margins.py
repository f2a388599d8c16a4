"""Rows that are not observations: units below the header, and totals at the end."""

import re

import numpy as np
import pandas as pd

from ulr_jax.frames import cells, censoring

_MOST_ROWS = 10
_TOTAL = re.compile(r"(grand |sub ?)?totals?:?|sum:?", re.IGNORECASE)
_SUMMARY = re.compile(
    r"((grand|overall|column|sub) ?)?(totals?|sums?|averages?|avg\.?|means?|medians?|overall"
    r"|st(an)?d(ard)?\.? ?dev(iation)?\.?|summe|gesamt|mittelwert|moyenne|promedio)"
    r"( values?| ?\(.*\)| ?(±|\+/-) ?s[de]m?| (of |for )?all( \w+)?)?:?",
    re.IGNORECASE,
)
# Among identifiers, these are no one's name, wherever they stand.
_ANYWHERE = ("total", "totals", "subtotal", "grand total", "average", "mean")
# These are also names and places, so they count only beside one of the above.
_BESIDE_SUMMARY = re.compile(
    r"(sd|se|sem|std|min(imum)?|max(imum)?|n|count|range):?", re.IGNORECASE
)


def refuse_margins(table: pd.DataFrame) -> None:
    def refuse(rows: list[int], what: str, more: str = "") -> None:
        skip = cells.option("skip-rows", ",".join(map(str, rows)))
        raise ValueError(
            f"row {rows[0]} {what}, not an observation: pass over it with {skip}{more}"
        )

    if rows := _unit_rows(table):
        header = f". If it names the columns, use --header {rows[0]}"
        refuse(rows, "holds units or a rule", header)
    if rows := sorted({*(_summary_rows(table) or _unnamed_summary(table)), *_subtotals(table)}):
        refuse(rows, "is a total or an average")


def _unit_rows(table: pd.DataFrame) -> list[int]:
    """The first rows, if they hold only text that never recurs, some of it above numbers."""
    sample = table.head(200)
    text = sample.select_dtypes(["object", "string"])
    if text.empty or sample.drop(columns=text.columns).iloc[0].notna().any():
        return []
    filled = sample.notna().to_numpy()
    values = np.column_stack([_is_value(sample[name]) for name in sample])
    recurs = np.column_stack([sample[name].duplicated(keep=False) for name in sample])
    count = int((filled & (values | recurs)).any(axis=1).argmax())
    numeric = values[count:].any(axis=0) & (values | ~filled)[count:].all(axis=0)
    return list(sample.index[:count]) if count <= 3 and filled[:count, numeric].any() else []


def _is_value(column: pd.Series) -> np.ndarray:
    number = ~np.isnan(cells.loose_numbers(column))
    return number | censoring.marks_limit(column) | cells.matching(column, cells.PLUS_MINUS)


def _summary_rows(table: pd.DataFrame) -> list[int]:
    """The last rows, if each is named as a statistic is, by a word that no other row has."""
    text = table.select_dtypes(["object", "string"])
    rows: list[int] = []
    titles: list[tuple[int, str, str]] = []
    for row, cells_of_row in text.tail(_MOST_ROWS)[::-1].iterrows():
        own = [
            (row, name, cell)
            for name, cell in cells_of_row.items()
            if isinstance(cell, str)
            and (_SUMMARY.fullmatch(cell) or _BESIDE_SUMMARY.fullmatch(cell))
            and (text[name] == cell).sum() == 1
        ]
        if not own:
            break
        rows.insert(0, row)
        titles += own
    for row, name, title in titles:
        above = table.loc[: rows[0] - 1]
        # In a few rows, a category such as "average" may well occur once.
        plain = len(above) > 12 or (name == table.columns[0] and _TOTAL.fullmatch(title))
        if _SUMMARY.fullmatch(title) and (plain or _summarises(table.loc[row], above)):
            return rows
    return []


def _subtotals(table: pd.DataFrame) -> list[int]:
    """The rows that a first column of identifiers names as totals or averages."""
    first = table.iloc[:, 0]
    if cells.is_numeric(first) or first.nunique() < max(12, 0.7 * len(first)):
        return []
    return list(table.index[first.astype(str).str.lower().str.rstrip(":").isin(_ANYWHERE)])


def _unnamed_summary(table: pd.DataFrame) -> list[int]:
    """The last row, whatever its name, if it holds the sums or means of two columns or more."""
    numbers, text = table.select_dtypes("number"), table.select_dtypes(exclude="number")
    if len(table) <= 12 or text.iloc[:-1].eq(text.iloc[-1].fillna("")).any(axis=None):
        return []
    above, last = numbers.iloc[:-1], numbers.iloc[-1]
    spread = above.std()
    stated = last.notna() & (spread > 0)
    for statistic in (above.sum(), above.mean()):
        close = ((last - statistic).abs() <= 0.02 * spread)[stated]
        if len(close) > 1 and close.all():
            # A label of 0 lies close to its mean if the ones are rare.
            is_a_class = above.eq(last).any() & stated & (above.nunique() <= 2)
            return [] if is_a_class.any() else [table.index[-1]]
    return []


def _summarises(row: pd.Series, above: pd.DataFrame) -> bool:
    """Whether the row's numbers are the sums, means or medians of their columns, if rounded."""
    stated = cells.loose_numbers(row)
    given = ~np.isnan(stated)
    if len(above) < 2 or not given.any():
        return False
    numbers = pd.DataFrame({name: cells.loose_numbers(above[name]) for name in row.index[given]})
    statistics = (numbers.sum(), numbers.mean(), numbers.median())
    return any(np.allclose(stated[given], each, rtol=0.02, atol=0.005) for each in statistics)
