"""A table's columns as features: settled once, then applied to any table that has them."""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd

import ulr_jax as ulr
from ulr_jax.frames import cells
from ulr_jax.frames.formulas import with_formulas
from ulr_jax.frames.labels import Label

# The container that each kind of feature goes into.
_CONTAINERS = {
    "exact": "plain",
    "category": "plain",
    "incomplete": "gaussian",
    "sd": "gaussian",
    "plus-minus": "gaussian",
    "errors": "asymmetric",
    "interval": "interval",
    "limits": "interval",
    "replicates": "replicates",
}


@dataclasses.dataclass(frozen=True)
class Feature:
    """One feature, or the indicators of one categorical column.

    Attributes:
        name: What results call it.
        kind: "exact", "incomplete" (exact, with gaps), "category", "sd", "errors", "plus-minus",
            "interval", "limits" or "replicates".
        sources: The columns that it is read from. An error may be a number instead.
        levels: A category's values. The first is the reference, and has no indicator.
    """

    name: str
    kind: str
    sources: tuple[str | float, ...]
    levels: tuple[str, ...] = ()

    @property
    def names(self) -> list[str]:
        if self.kind == "category":
            return [f"{self.name}={level}" for level in self.levels[1:]]
        return [self.name]


@dataclasses.dataclass(frozen=True)
class Columns:
    """What `describe` found. Tables are matched to it by name, whatever their order or case.

    Attributes:
        inputs: The features, in order.
        label: The outcome, if one was named.
        formulas: (name, formula) for each computed column.
        subject: The column that gathers a long table's rows into one observation each.
        error: "classical" or "berkson", as in `Gaussian`.
    """

    inputs: tuple[Feature, ...]
    label: Label | None = None
    formulas: tuple[tuple[str, str], ...] = ()
    subject: str | None = None
    error: str = "classical"

    @property
    def names(self) -> list[str]:
        return [name for feature in self.inputs for name in feature.names]

    @property
    def uncertain(self) -> bool:
        return any(_CONTAINERS[feature.kind] != "plain" for feature in self.inputs)

    def features(self, frame: pd.DataFrame) -> Any:
        """Named features for `fit` or `predict`: a data frame if all are exact."""
        parts = [self._contain(*group) for group in self.arrays(frame).items()]
        if len(parts) == 1:
            return parts[0]
        joined = ulr.join(*parts)
        return joined if list(joined.columns or ()) == self.names else joined[self.names]

    def labels(self, frame: pd.DataFrame) -> np.ndarray:
        """Codes 0, 1, ... for `label.classes`, one for each observation."""
        if self.label is None:
            raise ValueError("no label was named: pass label= to describe")
        return self.label.encode(self.column(frame, self.label.name))

    def column(self, frame: pd.DataFrame, name: str) -> pd.Series:
        """A column with one value for each observation, such as weights or identifiers."""
        computed = any(cells.fold(name) == cells.fold(known) for known, _ in self.formulas)
        frame, _ = with_formulas(frame, self.formulas if computed else ())
        return _Observations(frame, self.subject).single(name)

    def arrays(self, frame: pd.DataFrame) -> dict[str, dict[str, tuple[np.ndarray, ...]]]:
        """The checked numbers, by container and then by feature name."""
        table = _Observations(with_formulas(frame, self.formulas)[0], self.subject)
        groups: dict[str, dict[str, tuple[np.ndarray, ...]]] = {}
        for feature in self.inputs:
            group = groups.setdefault(_CONTAINERS[feature.kind], {})
            if feature.kind == "category":
                codes = cells.level_codes(table.single(feature.sources[0]), feature.levels)
                group |= {name: (codes == at,) for at, name in enumerate(feature.names, 1)}
            else:
                group[feature.name] = _read(feature, table)
        return groups

    def _contain(self, container: str, group: dict[str, tuple[np.ndarray, ...]]) -> Any:
        names = tuple(group)
        if container == "replicates":
            rows, most = max(readings.shape for (readings,) in group.values())
            padded = np.full((rows, len(names), most), np.nan)
            for at, (readings,) in enumerate(group.values()):
                padded[:, at, : readings.shape[1]] = readings
            return ulr.Replicates(padded, names=names)
        first, *others = (np.array(part, float).T for part in zip(*group.values(), strict=True))
        if container == "plain":
            return pd.DataFrame(first, columns=list(names), copy=False)
        if container == "interval":
            return ulr.Interval(first, others[0], names=names)
        keywords = ("sd",) if container == "gaussian" else ("sd_low", "sd_high")
        errors = dict(zip(keywords, others, strict=True))
        return ulr.Gaussian(first, **errors, error=self.error, names=names)

    def to_dict(self) -> dict[str, Any]:
        """In the types that JSON holds."""
        return dataclasses.asdict(self)

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> "Columns":
        def tuples(fields: dict[str, Any]) -> dict[str, Any]:
            return {key: tuple(v) if isinstance(v, list) else v for key, v in fields.items()}

        parts: dict[str, Any] = {
            "inputs": tuple(Feature(**tuples(feature)) for feature in data["inputs"]),
            "label": data["label"] and Label(**tuples(data["label"])),
            "formulas": tuple(map(tuple, data["formulas"])),
        }
        if unknown := {feature.kind for feature in parts["inputs"]} - set(_CONTAINERS):
            raise ValueError(f"features of kind {sorted(unknown)} need a newer ulr-jax")
        return cls(**(data | parts))


class _Observations:
    """A table's rows, or with a subject column its subjects in order of first appearance."""

    def __init__(self, frame: pd.DataFrame, subject: str | None) -> None:
        self.frame, self.subject, self.codes = frame, subject, None
        # Spares a wide table with a respelled header one search for each column.
        self._spellings: dict[str, list[str]] = {}
        for name in frame.columns:
            self._spellings.setdefault(cells.fold(name), []).append(name)
        if subject is not None:
            column = self.every(subject)
            cells.refuse(column, column.isna(), "names no subject")
            self.subjects, self.codes = column, pd.factorize(column)[0]

    def every(self, source: str | float) -> pd.Series:
        if not isinstance(source, str):
            return pd.Series(source, self.frame.index, name="error")
        found = self._spellings.get(cells.fold(source), [])
        return self.frame[found[0] if len(found) == 1 else cells.find(self.frame, source)]

    def single(self, source: str | float) -> pd.Series:
        """One value for each observation. A subject may give it in one row, or alike in several."""
        column = self.every(source)
        if self.codes is None:
            return column
        values = pd.factorize(column)[0]
        order = np.lexsort((values < 0, self.codes))
        chosen = order[np.unique(self.codes[order], return_index=True)[1]]
        differs = (values >= 0) & (values != values[chosen][self.codes])
        cells.refuse(column, differs, f"differs from an earlier row of the same {self.subject!r}")
        return column.iloc[chosen]

    def readings(self, sources: tuple[str | float, ...]) -> np.ndarray:
        """(observations, readings), padded with NaN."""
        wide = np.column_stack([cells.numbers(self.every(source)) for source in sources])
        if self.codes is None:
            return wide
        long = np.asarray(ulr.Replicates.from_long(self.subjects, wide)[0].readings)
        return long.reshape(len(long), -1)


def _read(feature: Feature, table: _Observations) -> tuple[np.ndarray, ...]:
    if feature.kind == "replicates":
        return (table.readings(feature.sources),)
    first, *others = map(table.single, feature.sources)
    if feature.kind == "limits":
        return cells.limits(first)
    if feature.kind == "plus-minus":
        return cells.plus_minus(first)
    if feature.kind == "interval":
        low, high = (cells.numbers(end, infinite=True) for end in (first, *others))
        cells.refuse(first, low > high, f"is above its high end, in {others[0].name!r}")
        return np.where(np.isnan(low), -np.inf, low), np.where(np.isnan(high), np.inf, high)
    values = cells.numbers(first)
    if feature.kind == "exact":
        cause = "is in an exact column: fill it, drop the row, or fit with the allow-missing option"
        cells.refuse(first, np.isnan(values), cause)
        return (values,)
    if feature.kind == "incomplete":
        return values, np.zeros(len(values))
    if feature.kind == "errors" and not ((lower := cells.numbers(others[0])) > 0).any():
        others[0] = pd.Series(abs(lower), first.index, name=others[0].name)  # Written as −0.2.
    return values, *(_error_bar(column, values) for column in others)


def _error_bar(column: pd.Series, values: np.ndarray) -> np.ndarray:
    sd, read = cells.numbers(column), ~np.isnan(values)
    cells.refuse(column, read & np.isnan(sd), "leaves a reading without its error; 0 means exact")
    cells.refuse(column, read & (sd < 0), "is negative, which an error cannot be")
    return np.where(read, sd, 0.0)
