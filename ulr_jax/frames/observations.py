"""A table's rows as observations: one each, or in a long table one for each subject."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

import ulr_jax as ulr
from ulr_jax.frames import cells


class Observations:
    """A table's rows, or with a subject column its subjects in order of first appearance.

    Attributes:
        index: The observations' labels: the table's own, or the subjects.
        owners: For each row of the table, the position of its observation.
    """

    def __init__(self, frame: pd.DataFrame, subject: str | None) -> None:
        self.frame, self.subject = frame, subject
        # Spares a wide table with a respelled header one search for each column.
        self._spellings: dict[str, list[str]] = {}
        for name in frame.columns:
            self._spellings.setdefault(cells.fold(name), []).append(name)
        self.owners, self.index = np.arange(len(frame)), frame.index
        if subject is not None:
            column = self.every(subject)
            cause = f"names no subject: fill it, or {cells.DROP_INCOMPLETE}"
            cells.refuse(column, column.isna(), cause)
            self.owners, subjects = pd.factorize(column)
            self.index = pd.Index(subjects, name=column.name)

    def every(self, source: str | float) -> pd.Series:
        """One value for each row. A number stands for a column that is filled with it."""
        if not isinstance(source, str):
            return pd.Series(source, self.frame.index, name=cells.spelling(source))
        found = self._spellings.get(cells.fold(source), [])
        return self.frame[found[0] if len(found) == 1 else cells.find(self.frame, source)]

    def has(self, source: str | float) -> bool:
        return not isinstance(source, str) or cells.fold(source) in self._spellings

    def single(self, source: str | float) -> pd.Series:
        """One value for each observation. A subject may give it in one row, or alike in several."""
        column = self.every(source)
        if self.subject is None:
            return column
        values = pd.factorize(column)[0]
        order = np.lexsort((values < 0, self.owners))
        chosen = order[np.unique(self.owners[order], return_index=True)[1]]
        differs = (values >= 0) & (values != values[chosen][self.owners])
        cause = f"differs from an earlier row of the same {self.subject!r}"
        cells.refuse(column, differs, f"{cause}: correct it, or exclude the column")
        return column.iloc[chosen]

    def of_observations(self, rows: np.ndarray) -> np.ndarray:
        """Which observations have one of these rows."""
        return np.bincount(self.owners, rows) > 0

    def readings(self, sources: Sequence[str | float]) -> np.ndarray:
        """(observations, readings), padded with NaN."""
        wide = np.column_stack([cells.numbers(self.every(source)) for source in sources])
        if self.subject is None:
            return wide
        long = np.asarray(ulr.Replicates.from_long(self.owners, wide)[0].readings)
        return long.reshape(len(long), -1)

    def lacking(self, sources: Sequence[str | float]) -> np.ndarray:
        """The rows of observations that have no value in any of these columns."""
        filled = np.any([self.every(source).notna() for source in sources], axis=0)
        return np.bincount(self.owners, filled)[self.owners] == 0
