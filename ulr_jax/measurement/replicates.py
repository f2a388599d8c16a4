"""Repeated readings, whose scatter shows the size of their errors."""

from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np

from ulr_jax.data.rows import check_rows
from ulr_jax.data.tables import read_ids
from ulr_jax.matrices.scaling import Scaling
from ulr_jax.measurement.container import Uncertain, read_names, read_table
from ulr_jax.measurement.description import Description, Fault, floats, mean_of_present
from ulr_jax.tracing import AnyArray, as_array, namespace

MAX_PADDED_READINGS = 2**29


class Replicates(Uncertain):
    """Repeated readings of each cell. Each column's error variance is pooled across the rows.

    Args:
        readings: (m, d, repeats), padded with NaN. A cell without readings is missing.
        names: The columns' names.
    """

    _leaves = ("readings",)
    readings: AnyArray

    def __init__(self, readings: Any, names: Sequence[str] | None = None) -> None:
        readings = read_table(readings, "readings", ("rows", "features", "repeats"))
        self._set(readings=readings, names=read_names(names, None, readings.shape[-2]))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.readings.shape[:-1]

    @property
    def samples(self) -> AnyArray:
        return self.readings

    def plain_values(self) -> AnyArray:
        return mean_of_present(floats(self.readings), axis=-1)

    def describe(self, scaling: Scaling) -> Description:
        values = floats(self.readings)
        xp, present = namespace(values), values == values
        count = xp.maximum(present.sum(axis=-1), 1).astype(values.dtype).T
        deviations = xp.where(present, values - self.centres()[..., None], 0)
        squares = ((deviations * scaling.scale[None, :, None]) ** 2).sum(axis=-1).T
        scatter = namespace(squares).stack([squares, count - 1])
        return Description(sd=count**-0.5, scatter=scatter)

    def faults(self) -> Iterator[Fault]:
        bad = abs(floats(self.readings)) == np.inf
        yield Fault("readings", self.readings, bad, "finite, or NaN for no reading")

    @classmethod
    def from_long(
        cls, subjects: Any, readings: Any, names: Sequence[str] | None = None
    ) -> tuple[Self, np.ndarray]:
        """Gathers a table that has one line for each occasion into one row for each subject.

        Args:
            subjects: (n,) ids, numbers or text, in any order.
            readings: (n, d), or (n,) for one feature.
            names: The columns' names; by default those of a data frame `readings`.

        Returns:
            The replicates, and the id of each of their rows, in order of first appearance.

        Example:
            >>> X, ids = Replicates.from_long(["b", "a", "b"], [1.0, 5.0, 2.0])
            >>> ids.tolist(), X.readings[:, 0].tolist()
            (['b', 'a'], [[1.0, 2.0], [5.0, nan]])
        """
        check_rows(readings=readings, subjects=subjects)
        values = np.asarray(as_array(readings, "readings"))
        subjects = read_ids(subjects, "subjects", "id")
        values = values[:, None] if values.ndim == 1 else values
        if values.ndim != 2 or subjects.shape != values.shape[:1] or not values.size:
            raise ValueError(
                "subjects must have shape (n,) and readings (n, features), with n > 0;"
                f" got {subjects.shape} and {values.shape}"
            )
        first, owner = _number_subjects(subjects)
        counts = np.bincount(owner)
        shape = (len(counts), values.shape[1], int(counts.max()))
        if np.prod(shape, dtype=float) > MAX_PADDED_READINGS:
            raise ValueError(
                f"subject {subjects[first[counts.argmax()]]} has {shape[2]:,} readings, and padding"
                f" all subjects to that would take over {MAX_PADDED_READINGS:,} cells"
            )
        lines = np.argsort(owner, kind="stable")
        occasion = np.arange(len(lines)) - np.repeat(np.cumsum(counts) - counts, counts)
        padded = np.full(shape, np.nan, np.result_type(values, np.float32))
        padded[owner[lines], :, occasion] = values[lines]
        return cls(padded, read_names(names, readings, shape[1])), subjects[first]


def _number_subjects(subjects: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each subject's first line, ascending, and each line's subject."""
    numbers: dict[Any, int] = {}
    owner = np.array([numbers.setdefault(one, len(numbers)) for one in subjects.tolist()], np.intp)
    return np.unique(owner, return_index=True)[1], owner
