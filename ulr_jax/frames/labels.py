"""A column of labels, in text or numbers, as the codes that `fit` takes."""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd

from ulr_jax.frames import cells

MAX_CLASSES = 1000
# Of two classes the later in the alphabet is positive, unless it is one of these.
_NEGATIVE = {"-", "absent", "benign", "control", "false", "healthy", "negative", "no", "none"}
_NEGATIVE |= {"normal", "nein", "non"}


@dataclasses.dataclass(frozen=True)
class Label:
    """The outcome.

    Attributes:
        name: Its column.
        classes: What codes 0, 1, ... stand for; of two, the second is positive.
        levels: The column's values. With more of them than `classes`, one is set against the
            rest; with none, the column holds probabilities.
    """

    name: str
    classes: tuple[str, ...]
    levels: tuple[str, ...]

    @property
    def num_classes(self) -> int | None:
        """As `fit` takes it: None for two classes."""
        return len(self.classes) if len(self.classes) > 2 else None

    def encode(self, column: pd.Series) -> np.ndarray:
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
    cells.refuse(column, column.isna(), "is not a label")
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
        try:
            chosen = levels[cells.level_codes(pd.Series([positive]), levels)[0]]
        except ValueError:
            found = cells.listing(levels)
            raise ValueError(f"column {name!r} has no class {positive!r}, only {found}") from None
        classes.remove(chosen)
        classes = [classes[0] if len(classes) == 1 else f"not {chosen}", chosen]
    elif len(levels) == 2 and not isinstance(column.dtype, pd.CategoricalDtype):
        classes.sort(key=lambda level: cells.fold(level) not in _NEGATIVE)
    return Label(name, tuple(classes), tuple(levels))
