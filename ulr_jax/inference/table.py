"""A model's summary, as numbers, a data frame and text."""

import html
from typing import Any

import numpy as np

from ulr_jax.fitting import Model, feature_labels
from ulr_jax.inference.distributions import module_for
from ulr_jax.inference.estimates import Changes, Estimate
from ulr_jax.inference.influential import Influence
from ulr_jax.inference.notes import notes_on, printable
from ulr_jax.inference.terms import Flag, table_axes, with_intercept
from ulr_jax.selection.tables import html_table, long_frame
from ulr_jax.tracing import AnyArray, is_concrete, pytree, static

_SMALLEST_P = 1e-30


@pytree
class Summary:
    """What `summary` returns. Print it, or call `to_frame`.

    Attributes:
        coef, se, low, high, p_value: In the shape of `model.coef`. The p-value is two-sided.
        flags: For each coefficient, the `Flag` that says why it has no standard error.
        intercept: The same six fields for the intercept.
        covariance: Of the coefficients followed by the intercept, class after class;
            (K, d + 1, d + 1) for K separate models.
        status: The model's, or `INVALID_INPUT` if it was not fitted to these data.
        penalised: Whether L1 or L2 acts.
        units: The number of groups; or else of observations, which for counts is their total.
        strata: The number of strata, if they were given.
        sampled: Whether the weights were taken as sampling weights.
        influential: An `Influence` for each row or set of rows that decides a coefficient. They are
            not sought under a transformation.
        changes: What `predict_interval` needs.
        level: The intervals' coverage.
        model: The model.
        plain: The summary of the fit that takes uncertain features as exact; or None.
        errors: `kind`, were the weights counts.
        reference: The class that the others are compared with, if one was given.
    """

    coef: AnyArray
    se: AnyArray
    low: AnyArray
    high: AnyArray
    p_value: AnyArray
    flags: AnyArray
    intercept: Estimate
    covariance: AnyArray
    status: AnyArray
    penalised: AnyArray
    units: AnyArray
    strata: AnyArray | None
    sampled: AnyArray
    influential: tuple[Influence, ...]
    changes: Changes
    level: AnyArray
    model: Model
    plain: "Summary | None"
    errors: str = static()
    reference: int | None = static()

    @property
    def names(self) -> tuple[str, ...]:
        """The features' names; x0, x1, ... if they had none."""
        return feature_labels(self.model)

    @property
    def kind(self) -> str:
        """Of the errors: "model-based", "robust", "clustered" or "sampling-weight"."""
        sampled = is_concrete(self.sampled) and np.all(self.sampled)
        return "sampling-weight" if sampled and self.errors != "clustered" else self.errors

    @property
    def odds_ratio(self) -> AnyArray:
        return _exp(self.coef)

    @property
    def odds_low(self) -> AnyArray:
        return _exp(self.low)

    @property
    def odds_high(self) -> AnyArray:
        return _exp(self.high)

    @property
    def notes(self) -> list[str]:
        """What a reader must know, a sentence or two each."""
        self._require_single()
        return list(notes_on(self))

    def _is_single(self) -> bool:
        return is_concrete(self.se) and np.ndim(self.units) == 0

    def _require_single(self) -> None:
        if not self._is_single():
            raise ValueError("this summary is traced or a batch: read its arrays instead")

    def _columns(self) -> dict[str, np.ndarray]:
        self._require_single()
        rows = {
            name: with_intercept(getattr(self, name), part)
            for name, part in self.intercept._asdict().items()
        }
        flags = rows.pop("flags")
        columns = {name: rows[name].astype(float) for name in ("coef", "se", "low", "high")}
        with np.errstate(over="ignore"):
            for odds, name in (("odds_ratio", "coef"), ("odds_low", "low"), ("odds_high", "high")):
                columns[odds] = np.exp(columns[name])
        columns["p_value"] = rows["p_value"].astype(float)
        if self.plain is not None:
            naive = self.plain._columns()
            columns |= {f"plain_{name}": naive[name] for name in ("coef", "se", "odds_ratio")}
        words = np.array(["", *(flag.name.lower().replace("_", " ") for flag in list(Flag)[1:])])
        return columns | {"note": words[flags]}

    def to_frame(self) -> Any:
        """A pandas table with one row for each coefficient, and then the intercept."""
        return long_frame(table_axes(self.model), self._columns())

    def _title(self) -> str:
        method = f", method {self.model.method!r}" if self.model.method else ""
        units = "groups" if self.kind == "clustered" else "observations"
        units += "" if self.strata is None else f" in {int(self.strata):,} strata"
        return (
            f"Logistic regression{method}: {float(self.units):,.10g} {units}, {self.kind} errors,"
            f" {100 * float(self.level):.4g}% intervals"
        )

    def __repr__(self) -> str:
        if not self._is_single():
            return f"Summary(coef={self.coef!r}, se={self.se!r})"
        columns, axes = self._columns(), table_axes(self.model)
        places = np.indices(columns["coef"].shape).reshape(len(axes), -1)
        cells = {
            name: [printable(str(labels[index])) for index in place]
            for (name, labels), place in zip(axes.items(), places, strict=True)
        }
        for name in ("coef", "se", "odds_ratio", "odds_low", "odds_high", "p_value"):
            cells[name] = [_number(value, name) for value in columns[name].ravel()]
        if self.plain is not None:
            for name in ("plain_coef", "plain_se"):
                cells[name] = [_number(value, name) for value in columns[name].ravel()]
        if any(columns["note"].ravel()):
            cells["note"] = columns["note"].ravel().tolist()
        padded = []
        for name, texts in cells.items():
            width, align = max(map(len, [name, *texts])), "<" if name in (*axes, "note") else ">"
            padded.append([f"{text:{align}{width}}" for text in (name, *texts)])
        lines = ["  ".join(row).rstrip() for row in zip(*padded, strict=True)]
        return "\n".join([self._title(), *lines, *self.notes])

    def _repr_html_(self) -> str | None:
        if not self._is_single():
            return None
        notes = "".join(f"<p>{html.escape(note)}</p>" for note in self.notes)
        return html_table(self.to_frame(), self._title()) + notes


def _number(value: float, column: str) -> str:
    if np.isnan(value):
        return "-"
    if column == "p_value":
        return f"<{_SMALLEST_P}" if value < _SMALLEST_P else f"{value:.2g}"
    return f"{value:.4g}"


def _exp(logs: AnyArray) -> AnyArray:
    with np.errstate(over="ignore"):
        return module_for(logs).exp(logs)
