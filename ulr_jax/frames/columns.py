"""A table's columns as features: settled once, then applied to any table that has them."""

import dataclasses
import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

import ulr_jax as ulr
from ulr_jax.frames import designs, features
from ulr_jax.frames.features import Feature
from ulr_jax.frames.formulas import needed_for, with_formulas
from ulr_jax.frames.labels import Label, proportions
from ulr_jax.frames.observations import Observations
from ulr_jax.frames.tables import Codes, Table, as_pandas, without_codes

_Arrays = dict[str, tuple[np.ndarray, ...]]


@dataclasses.dataclass(frozen=True)
class Columns:
    """What `describe` found. Tables are matched to it by name, whatever their order or case.

    Attributes:
        inputs: The features, in order.
        label: The outcome, if one was named.
        formulas: (name, formula) for each computed column.
        subject: The column that gathers a long table's rows into one observation each.
        error: "classical" or "berkson", as in `Gaussian`.
        missing: (column, code) for each missing-value code; "{}" stands for every column.
        allow_missing: Whether a reading without its error is missing, rather than refused.
        notes: What `describe` did that a reader should know, a sentence each. They are not saved.
        used_label, visits: As in `Draws` and `Replicates`.
        terms: The model's formula over the features, to pass to `fit` as `terms=`; or None.
    """

    inputs: tuple[Feature, ...]
    label: Label | None = None
    formulas: tuple[tuple[str, str], ...] = ()
    subject: str | None = None
    error: str = "classical"
    missing: Codes = ()
    allow_missing: bool = False
    notes: tuple[str, ...] = dataclasses.field(default=(), compare=False)
    used_label: bool = False
    visits: bool = True
    terms: str | None = None

    @property
    def names(self) -> list[str]:
        return [name for feature in self.inputs for name in feature.names]

    @property
    def sources(self) -> list[str]:
        """The columns that the features read, computed ones included."""
        return [name for feature in self.inputs for name in feature.columns]

    @property
    def uncertain(self) -> bool:
        return any(feature.container != "plain" for feature in self.inputs)

    def features(self, frame: Table) -> Any:
        """Named features for `fit` or `predict`: a data frame if all are exact.

        They keep the table's row labels, or have the subjects as theirs.
        """
        table = self.observations(frame, self.sources)
        parts = [
            self._contain(*group, table.index) for group in self._arrays(table).items() if group[1]
        ]
        if len(parts) == 1:
            return parts[0]
        joined = ulr.join(*parts)
        return joined if list(joined.columns or ()) == self.names else joined[self.names]

    def labels(self, frame: Table) -> np.ndarray:
        """Codes 0, 1, ... for `label.classes`, or proportions; one for each observation.

        The rows of an outside validation study have NaN.
        """
        if (label := self.label) is None:
            raise ValueError("no label was named: pass label= to describe")
        table = self.observations(frame, (label.name, label.trials))
        if label.trials is None:
            column, outside = table.single(label.name), self._outside_observations(frame)
            if not outside.any():
                return label.encode(column)
            codes = np.full(len(column), np.nan)
            codes[~outside] = label.encode(column[~outside])
            return codes
        return proportions(table.single(label.name), table.single(label.trials))

    def column(self, frame: Table, name: str) -> pd.Series:
        """A column with one value for each observation, labelled as `features` labels them."""
        table = self.observations(frame, [name])
        return table.single(name).set_axis(table.index)

    def arrays(self, frame: Table) -> dict[str, _Arrays]:
        """The checked numbers, by container and then by feature name."""
        return self._arrays(self.observations(frame, self.sources))

    def computed(self, frame: Table, names: Iterable[str | float | None]) -> pd.DataFrame:
        """The table without missing-value codes, and with those of `names` that are formulas."""
        formulas = needed_for((name for name in names if isinstance(name, str)), self.formulas)
        return with_formulas(without_codes(as_pandas(frame), self.missing, self.subject), formulas)

    def observations(self, frame: Table, names: Iterable[str | float | None]) -> Observations:
        """`computed`, with its rows gathered by subject."""
        return Observations(self.computed(frame, [*names, self.subject]), self.subject)

    def outside_rows(self, table: Observations, label: str | None) -> np.ndarray:
        """The rows of an outside validation study: a reading and its truth, and no `label`."""
        return designs.outside_rows(label, self._pairs, table)

    @property
    def _pairs(self) -> list[tuple[str | float, ...]]:
        return [feature.sources for feature in self.inputs if feature.kind == "validated"]

    def _outside_observations(self, frame: Table) -> np.ndarray:
        if not (self._pairs and self.label):
            return np.zeros(1, bool)
        table = self.observations(frame, [self.label.name, *itertools.chain(*self._pairs)])
        return table.of_observations(self.outside_rows(table, self.label.name))

    def _arrays(self, table: Observations) -> dict[str, _Arrays]:
        groups: dict[str, _Arrays] = {}
        outside = self.outside_rows(table, self.label.name if self.label else None)
        for feature in self.inputs:
            own, container = table, feature.container
            if outside.any() and container != "validated":
                own = designs.with_stand_ins(table, feature.columns, outside)
            arrays = features.read(feature, own, self.allow_missing)
            if own is not table and feature.kind in ("exact", "category", "incomplete"):
                # The instrument's bias may follow such a column, but not a stand-in for it.
                gaps = table.of_observations(outside & table.lacking(feature.sources))
                if gaps.any():
                    container, exact = "gaussian", np.zeros(len(gaps))
                    arrays = {n: (np.where(gaps, np.nan, a[0]), exact) for n, a in arrays.items()}
            groups.setdefault(container, {}).update(arrays)
        return groups

    def _contain(self, container: str, group: _Arrays, index: pd.Index) -> Any:
        names = tuple(group)
        if container == "replicates":
            rows, most = max(readings.shape for (readings,) in group.values())
            padded = np.full((rows, len(names), most), np.nan)
            for at, (readings,) in enumerate(group.values()):
                padded[:, at, : readings.shape[1]] = readings
            return ulr.Replicates(padded, names=names, visits=self.visits)
        if container == "draws":
            stacked = np.stack([draws for (draws,) in group.values()], axis=1)
            return ulr.Draws(stacked, names=names, used_label=self.used_label)
        first, *others = (
            pd.DataFrame(np.array(part, float).T, index, list(names), copy=False)
            for part in zip(*group.values(), strict=True)
        )
        if container == "plain":
            return first
        if container == "interval":
            return ulr.Interval(first, others[0])
        if container == "noisy-interval":
            return ulr.Interval(first, others[0], sd=others[1])
        if container == "validated":
            levels = {name: each.levels for each in self.inputs for name in each.names}
            return ulr.Validated(first, others[0], binary=[bool(levels[name]) for name in names])
        if container == "misclassified":
            return ulr.Misclassified(first, others[0], others[1])
        if container == "reliability":
            return ulr.Gaussian(first, reliability=others[0].to_numpy()[0], error=self.error)
        if container == "estimated":
            return ulr.Gaussian(first, others[0], df=others[1].to_numpy()[0], error=self.error)
        keywords = ("sd",) if container == "gaussian" else ("sd_low", "sd_high")
        return ulr.Gaussian(first, **dict(zip(keywords, others, strict=True)), error=self.error)

    def to_dict(self) -> dict[str, Any]:
        """In the types that JSON holds."""
        return {name: part for name, part in dataclasses.asdict(self).items() if name != "notes"}

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> "Columns":
        def tuples(value: Any) -> Any:
            if isinstance(value, dict):
                return {key: tuples(item) for key, item in value.items()}
            return tuple(map(tuples, value)) if isinstance(value, list | tuple) else value

        fields = tuples(data)
        fields["inputs"] = tuple(Feature(**feature) for feature in fields["inputs"])
        fields["label"] = fields["label"] and Label(**fields["label"])
        return cls(**fields)
