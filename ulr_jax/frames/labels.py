"""A column of labels, in text or numbers, as the codes that `fit` takes."""

import dataclasses
import re
import shlex
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from ulr_jax.frames import cells

MAX_CLASSES = 1000
# Of two classes the later in the alphabet is positive, unless it is one of these.
_NEGATIVE = {"-", "absent", "benign", "control", "false", "healthy", "negative", "no", "none"}
_NEGATIVE |= {"normal", "nein", "non", "nd"}
_NEGATIONS = {"absent", "free", "neg", "negative", "never", "no", "non", "not", "without"}
_NEGATIONS |= {"kein", "keine", "nicht", "ohne", "pas", "sans"}
_NEGATING_PREFIXES = ("a", "an", "dis", "il", "im", "in", "ir", "no", "non", "not", "un")


@dataclasses.dataclass(frozen=True)
class Label:
    """The outcome.

    Attributes:
        name: Its column.
        classes: What codes 0, 1, ... stand for; of two, the second is positive.
        levels: The column's values. With more of them than `classes`, one is set against the
            rest; with none, the column holds probabilities, or counts of successes.
        trials: For counts of successes, the column of the numbers of trials, or one number.
    """

    name: str
    classes: tuple[str, ...]
    levels: tuple[str, ...]
    trials: str | float | None = None

    @property
    def num_classes(self) -> int | None:
        """As `fit` takes it: None for two classes."""
        return len(self.classes) if len(self.classes) > 2 else None

    def encode(self, column: pd.Series) -> np.ndarray:
        _refuse_empty(column)
        if not self.levels:
            values = cells.numbers(column)
            cells.refuse(column, ~((values >= 0) & (values <= 1)), "is not a probability")
            return values
        codes = cells.level_codes(column, self.levels)
        rest = [self.classes.index(level) if level in self.classes else 0 for level in self.levels]
        return np.array(rest)[codes]

    def decode(self, codes: Any) -> np.ndarray:
        """The classes that predicted codes stand for."""
        return np.array(self.classes, object)[np.asarray(codes, int)]


def read_label(column: pd.Series, positive: Any = None, exact: bool = False) -> Label:
    """Finds a column's classes. `positive` picks one, which is set against all others."""
    name = str(column.name)
    _refuse_empty(column)
    values = cells.loose_numbers(column)
    if np.isnan(values).mean() < 0.5 and not exact:
        values = cells.numbers(column)
        if (values % 1).any() and values.min() >= 0 and values.max() <= 1 and positive is None:
            return Label(name, ("0", "1"), ())
    if (count := column.nunique()) > MAX_CLASSES:
        raise ValueError(f"column {name!r} has {count:,} different values, too many for a label")
    levels = cells.find_levels(column, exact)
    if len(levels) < 2:
        raise ValueError(f"column {name!r} has one class, {levels[0]!r}; a fit needs two")
    codes = cells.level_codes(column, levels)
    if len(levels) > 2 and positive is None and not exact:
        alone = np.bincount(codes)[codes] == 1
        cause = f"is the only row of its class, among {len(levels)} classes"
        cells.refuse(column, alone, f"{cause}: correct it, or name the positive class")
    classes = list(levels)
    if positive is not None:
        chosen = levels[cells.level_position(name, levels, positive, "class")]
        classes.remove(chosen)
        classes = [classes[0] if len(classes) == 1 else f"not {chosen}", chosen]
    elif len(levels) == 2 and _negativity(*levels[::-1]) > _negativity(*levels):
        classes.reverse()
    return Label(name, tuple(classes), tuple(levels))


def _refuse_empty(column: pd.Series) -> None:
    cells.refuse(column, column.isna(), f"is not a label: fill it, or {cells.DROP_INCOMPLETE}")


def _negativity(level: str, other: str) -> tuple[bool, ...]:
    """The signs that `level` is the negative class of the two, strongest first."""
    spelled_out = re.sub(r"(?i)n['’]t\b|\bw/o\b", " not", level)
    words, others = cells.words(spelled_out), cells.words(other)
    joined, stem = "".join(words), "".join(others)
    return (
        cells.fold(level) in _NEGATIVE,
        len(stem) > 2 and joined in (f"{stem}less", *(each + stem for each in _NEGATING_PREFIXES)),
        not _NEGATIONS.isdisjoint(words) or level.endswith(("-", "−", "(-)", "-ve")),
        not _NEGATIVE.isdisjoint(words[:1]),
    )


def proportions(successes: pd.Series, trials: pd.Series) -> np.ndarray:
    """The share of each row's trials that succeeded."""
    for column in (successes, trials):
        cells.refuse(column, column.isna(), f"is not a count: fill it, or {cells.DROP_INCOMPLETE}")
        cause = "is not a count. For a label of proportions, give the trials as weights instead"
        cells.refuse(column, ~_are_counts(cells.numbers(column)), cause)
    won, tried = cells.numbers(successes), cells.numbers(trials)
    cells.refuse(successes, won > tried, "is more than the number of trials")
    return won / np.maximum(tried, 1)


def _are_counts(values: np.ndarray) -> np.ndarray:
    return (values >= 0) & (values == np.floor(values))


def refuse_successes(column: pd.Series, totals: Iterable[pd.Series]) -> None:
    """Refuses a label of many classes that looks like successes out of one of `totals`."""
    values = cells.loose_numbers(column)
    if not _are_counts(values).all() or len(np.unique(values)) < 3:
        return
    for total in totals:
        tried = cells.loose_numbers(total)
        if (_are_counts(tried) & (values <= tried)).all():
            raise ValueError(
                f"column {column.name!r} looks like a count of successes out of {total.name!r}."
                f" If so, use --trials {shlex.quote(str(total.name))} and no weights (in Python,"
                " see frames.training_data). If its values are classes, use"
                f" {cells.option('categorical', str(column.name))}"
            )
