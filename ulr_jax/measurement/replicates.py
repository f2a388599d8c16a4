"""Repeated readings, whose scatter shows the size of their errors."""

from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np

from ulr_jax.data.rows import check_rows
from ulr_jax.data.tables import read_ids
from ulr_jax.matrices.scaling import Scaling
from ulr_jax.measurement.container import Uncertain, read_names, read_table
from ulr_jax.measurement.description import (
    Description,
    Fault,
    floats,
    mean_of_present,
    narrow,
    shared,
)
from ulr_jax.measurement.substudies import Visits
from ulr_jax.tracing import AnyArray, as_array, namespace

MAX_PADDED_READINGS = 2**29


class Replicates(Uncertain):
    """Repeated readings of each cell. Each column's error variance is pooled across the rows.

    Readings with one index are from one visit. The fit learns how the errors of a visit's columns
    are correlated, and whether later visits read higher or lower than the first.

    Args:
        readings: (m, d, repeats), padded with NaN. A cell without readings is missing.
        names: The columns' names.
        visits: False if the order of a cell's readings means nothing, as when they are sorted.
            Errors are then independent, with no shift. Static.
    """

    _leaves = ("readings", "inflation")
    _static = ("visits", "names")
    readings: AnyArray
    inflation: AnyArray | None
    """(m, d): what `vary_errors` multiplies the learned errors by."""
    visits: bool

    def __init__(
        self, readings: Any, names: Sequence[str] | None = None, *, visits: bool = True
    ) -> None:
        readings = read_table(readings, "readings", ("rows", "features", "repeats"))
        names = read_names(names, None, readings.shape[-2])
        self._set(readings=readings, inflation=None, visits=bool(visits), names=names)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.readings.shape[:-1]

    @property
    def samples(self) -> AnyArray:
        return self.readings

    def plain_values(self) -> AnyArray:
        return mean_of_present(floats(self.readings), axis=-1)

    def _deviations(self, scaling: Scaling) -> tuple[AnyArray, AnyArray]:
        """From each cell's mean, in scaled units; and which readings there are."""
        values = floats(self.readings)
        present = values == values
        deviations = namespace(values).where(present, values - self.centres()[..., None], 0)
        return deviations * scaling.scale[None, :, None], present

    def describe(self, scaling: Scaling) -> Description:
        deviations, present = self._deviations(scaling)
        count = namespace(present).maximum(present.sum(axis=-1), 1).astype(deviations.dtype).T
        squares = (deviations**2).sum(axis=-1).T
        scatter = namespace(squares).stack([squares, count - 1])
        sd = (
            count**-0.5
            if self.inflation is None
            else count**-0.5 * self.inflation.T.astype(count.dtype)
        )
        return Description(sd=sd, scatter=scatter)

    def substudy(self, scaling: Scaling, columns: tuple[int, ...], width: int) -> Visits | None:
        if not self.visits:
            return None
        deviations, present = self._deviations(scaling)
        return Visits(columns, width, narrow(deviations.T), shared(present.T))

    def faults(self) -> Iterator[Fault]:
        bad = abs(floats(self.readings)) == np.inf
        yield Fault("readings", self.readings, bad, "finite, or NaN for no reading")

    @classmethod
    def from_long(
        cls,
        subjects: Any,
        readings: Any,
        names: Sequence[str] | None = None,
        *,
        visits: bool = True,
    ) -> tuple[Self, np.ndarray]:
        """Gathers a table that has one line for each occasion into one row for each subject.

        Args:
            subjects: (n,) ids, numbers or text. A subject's lines are its visits, in their order.
            readings: (n, d), or (n,) for one feature.
            names: The columns' names; by default those of a data frame `readings`.
            visits: As in `Replicates`.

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
        return cls(padded, read_names(names, readings, shape[1]), visits=visits), subjects[first]


def _number_subjects(subjects: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each subject's first line, ascending, and each line's subject."""
    numbers: dict[Any, int] = {}
    owner = np.array([numbers.setdefault(one, len(numbers)) for one in subjects.tolist()], np.intp)
    return np.unique(owner, return_index=True)[1], owner
