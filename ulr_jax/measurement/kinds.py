"""Containers for features that are not known exactly."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from ulr_jax.data.labelled import read_errors
from ulr_jax.data.rows import check_rows
from ulr_jax.data.tables import read_ids, row_labels
from ulr_jax.measurement.container import Uncertain, pick, read_names, read_table
from ulr_jax.tracing import AnyArray, as_array

ERRORS = ("classical", "berkson")
MAX_PADDED_READINGS = 2**29


class Gaussian(Uncertain):
    """Readings with normal errors. Give `sd`, or `cov`, or `sd_low` with `sd_high`.

    Errors in a data frame, series or dict are matched with the columns by name. Their labels may
    all add the same text to those names, as `dose_sd` and `age_sd` do.

    Args:
        value: (m, d) readings; NaN is a missing cell.
        sd: Standard deviations: a scalar, (d,) or (m, d). Zero is an exact cell.
        cov: The covariance of a row's errors: (d, d), or (m, d, d).
        sd_low: The error bar below the value, shaped as `sd` and not negative.
        sd_high: The error bar above it.
        error: "classical" (reading = truth + noise) or "berkson" (truth = value + noise).
        names: The columns' names; by default those of a data frame `value`.

    Example:
        >>> X = Gaussian([[1.0, 5.0], [2.0, 7.0]], sd=[0.0, 0.5], names=["age", "dose"])
        >>> X[["dose"]].shape
        (2, 1)
    """

    _leaves = ("value", "sd", "cov", "sd_low", "sd_high")
    _static = ("error", "names")
    value: AnyArray
    sd: AnyArray | None
    cov: AnyArray | None
    sd_low: AnyArray | None
    sd_high: AnyArray | None
    error: str

    def __init__(
        self,
        value: Any,
        sd: Any = None,
        *,
        cov: Any = None,
        sd_low: Any = None,
        sd_high: Any = None,
        error: str = "classical",
        names: Sequence[str] | None = None,
    ) -> None:
        if error not in ERRORS:
            raise ValueError(f"error must be one of {ERRORS}, got {error!r}")
        errors = {"sd": sd, "cov": cov, "sd_low": sd_low, "sd_high": sd_high}
        given = [name for name, array in errors.items() if array is not None]
        if given not in (["sd"], ["cov"], ["sd_low", "sd_high"]):
            raise ValueError(f"Gaussian needs sd, or cov, or sd_low with sd_high; got {given}")
        values = read_table(value, "value")
        rows, columns = values.shape[-2:]
        shapes: list[tuple[int, ...]] = [(), (columns,), (rows, columns)]
        if cov is not None:
            shapes = [(columns, columns), (rows, columns, columns)]
        names = read_names(names, value, columns)
        matched, index = read_errors({"value": value} | {n: errors[n] for n in given}, names)
        for name, table in matched.items():
            errors[name] = array = as_array(table, name)
            if values.ndim == 2 and array.shape not in shapes:
                expected = " or ".join(map(str, shapes))
                raise ValueError(f"{name} must have shape {expected}, got {array.shape}")
        self._set(value=values, **errors, error=error, names=names, index=index)

    def _errors(self) -> dict[str, AnyArray]:
        arrays = {name: getattr(self, name) for name in self._leaves[1:]}
        return {name: array for name, array in arrays.items() if array is not None}

    def take_rows(self, rows: Any) -> Self:
        errors = {
            name: pick(array, rows)
            for name, array in self._errors().items()
            if np.ndim(array) == (3 if name == "cov" else 2)
        }
        return self._replace(value=pick(self.value, rows), **errors)

    def take_columns(self, columns: np.ndarray) -> Self:
        errors = {
            name: array[..., columns, :][..., columns] if name == "cov" else array[..., columns]
            for name, array in self._errors().items()
            if np.ndim(array)
        }
        return self._replace(value=self.value[:, columns], **errors, names=None)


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


class Interval(Uncertain):
    """Values known to lie between two ends.

    Equal ends are an exact cell, and one infinite end is a detection limit. A cell with NaN at
    both ends, or with both infinite, is missing.

    Args:
        low: (m, d) lower ends.
        high: (m, d) upper ends; matched with `low` by name, as errors are in `Gaussian`.
        names: The columns' names; by default those of a data frame `low`.
    """

    _leaves = ("low", "high")
    low: AnyArray
    high: AnyArray

    def __init__(self, low: Any, high: Any, names: Sequence[str] | None = None) -> None:
        lows = read_table(low, "low")
        names = read_names(names, low, lows.shape[-1])
        matched, index = read_errors({"low": low, "high": high}, names)
        highs = read_table(matched["high"], "high")
        if lows.shape != highs.shape:
            raise ValueError(f"high must have the shape of low, {lows.shape}, got {highs.shape}")
        self._set(low=lows, high=highs, names=names, index=index)


class Draws(Uncertain):
    """Draws of the true features from an earlier model's posterior, such as imputations.

    The likelihood is averaged over them. Unlike `Replicates`, they are not noisy readings, so
    nothing shrinks them. A row's draws with one index belong together.

    Args:
        draws: (m, d, S), all finite.
        names: The columns' names.
    """

    _leaves = ("draws",)
    draws: AnyArray

    def __init__(self, draws: Any, names: Sequence[str] | None = None) -> None:
        draws = read_table(draws, "draws", ("rows", "features", "draws"))
        self._set(draws=draws, names=read_names(names, None, draws.shape[-2]))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.draws.shape[:-1]


class Exact(Uncertain):
    """A plain array among the parts of `Joined`."""

    _leaves = ("value",)
    value: AnyArray

    def __init__(self, value: Any) -> None:
        values = read_table(value, "X")
        names = read_names(None, value, values.shape[-1])
        self._set(value=values, names=names, index=row_labels(value))


class Joined(Uncertain):
    """What `join` returns. Column j is column `order[j]` of the parts laid side by side."""

    _leaves = ("parts",)
    _static = ("order", "names")
    parts: tuple[Uncertain, ...]
    order: tuple[int, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.parts[0].shape[:-1], len(self.order))

    def take_rows(self, rows: Any) -> Self:
        return self._replace(parts=tuple(part.take_rows(rows) for part in self.parts))

    def take_columns(self, columns: np.ndarray) -> Self:
        wanted, order = np.unique(np.array(self.order)[columns], return_inverse=True)
        parts, first = [], 0
        for part in self.parts:
            own = wanted[(wanted >= first) & (wanted < first + part.shape[-1])] - first
            parts += [part.take_columns(own)] if len(own) else []
            first += part.shape[-1]
        return self._replace(parts=tuple(parts), order=tuple(order.tolist()), names=None)


def parts_of(X: Uncertain) -> tuple[tuple[Uncertain, ...], tuple[int, ...]]:
    """The parts and order of `X`, joined or not."""
    return (X.parts, X.order) if isinstance(X, Joined) else ((X,), tuple(range(X.shape[-1])))


def join(*parts: Any) -> Joined:
    """Puts columns of different kinds side by side. Row labels, if any, must agree.

    Args:
        *parts: Uncertain features, or arrays and data frames of exact ones, with equal numbers of
            rows. If only some have names, the other columns are called x0, x1, ... by position.

    Example:
        >>> join(Gaussian([[1.0], [2.0]], 0.5, names=["dose"]), [[30.0], [40.0]]).columns
        ('dose', 'x1')
    """
    tables = [part if isinstance(part, Uncertain) else Exact(part) for part in parts]
    lengths = [table.shape[-2] for table in tables]
    if len(set(lengths)) != 1:
        raise ValueError(f"join needs parts with equal numbers of rows, got {lengths}")
    flat: list[Uncertain] = []
    order: list[int] = []
    names: list[str] = []
    for table in tables:
        own_parts, own_order = parts_of(table)
        first = len(order)
        flat += own_parts
        order += [first + at for at in own_order]
        names += table.names or [f"x{at}" for at in range(first, len(order))]
    named = any(table.names for table in tables)
    return Joined()._set(
        parts=tuple(flat),
        order=tuple(order),
        index=check_rows(**{f"parts[{at}]": part for at, part in enumerate(parts)}),
        names=read_names(names, None, len(order)) if named else None,
    )
