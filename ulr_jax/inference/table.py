"""A model's summary."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ulr_jax.data.labelled import by_feature
from ulr_jax.fitting import INTERCEPT, Model, feature_labels
from ulr_jax.inference.display import (
    Cells,
    Columns,
    Tabular,
    labelled,
    number_text,
    p_value_text,
    printable,
    ratio_text,
)
from ulr_jax.inference.distributions import exp, module_for
from ulr_jax.inference.estimates import Changes, Estimate
from ulr_jax.inference.hypotheses import Contrasts, Tests, contrasts
from ulr_jax.inference.influential import Influence
from ulr_jax.inference.measurement import Measurement, Sample, describe_measurement
from ulr_jax.inference.notes import figures_of, notes_on
from ulr_jax.inference.terms import Flag, class_axis, with_intercept
from ulr_jax.terms import Group
from ulr_jax.tracing import AnyArray, as_array, is_concrete, pytree, static

_ODDS = {"odds_ratio": "coef", "odds_low": "low", "odds_high": "high"}


@pytree
class Summary(Tabular):
    """What `summary` returns. Print it, or call `to_frame`, `to_markdown` or `to_latex`.

    Attributes:
        coef, se, low, high, p_value: In the shape of `model.coef`. The p-value is two-sided.
        flags: For each coefficient, the `Flag` that says why it has no standard error.
        profiled: For each, whether its interval and p-value come from the profile likelihood.
        intercept: The same seven fields for the intercept.
        covariance: Of the coefficients followed by the intercept, class after class;
            (K, d + 1, d + 1) for K separate models.
        tests: One for each of `terms`, that all its coefficients are zero, in every class.
        log_likelihood: Of the labels given the features, without penalties; NaN if there is none.
        parameters: How many the data determine.
        per: (d,) steps that the odds ratios are for. `coef` and its interval are for one unit.
        feature_steps: The same for each feature, if the model has terms. Effects are for these.
        status: The model's, or `INVALID_INPUT` if it was not fitted to these data.
        penalised: Whether L1 or L2 acts.
        units: The number of groups; or else of observations, which for counts is their total.
        strata: The number of strata, if they were given.
        sampled: Whether the weights were taken as sampling weights.
        events: How many observations are positive, or in each class.
        missing, censored: (d,) counts of observations with no value, and with only a range.
        binary: (d,) whether each feature holds only 0 and 1; False if they are sparse.
        influential: An `Influence` for each row or set of rows that decides a coefficient. They are
            not sought under a transformation.
        bent: For each coefficient, whether its likelihood is far from quadratic.
        likelihood_root: R, such that R Rᵀ is the covariance that the likelihood alone would give.
        changes: What `predict_interval` and `marginal_effects` need.
        sample: For a corrected fit, its features and weights, which `measurement` needs.
        level: The intervals' coverage.
        model: The model.
        plain: The summary of the fit that takes uncertain features as exact; or None.
        terms: The columns that belong together, such as a category's.
        errors: `kind`, were the weights counts.
        reference: The class that the others are compared with, if one was given.
        imputations: How many fits Rubin's rules pooled; 0 unless there are draws that used the
            label.
    """

    coef: AnyArray
    se: AnyArray
    low: AnyArray
    high: AnyArray
    p_value: AnyArray
    flags: AnyArray
    profiled: AnyArray
    intercept: Estimate
    covariance: AnyArray
    tests: Tests
    log_likelihood: AnyArray
    parameters: AnyArray
    per: AnyArray
    feature_steps: AnyArray
    status: AnyArray
    penalised: AnyArray
    units: AnyArray
    strata: AnyArray | None
    sampled: AnyArray
    events: AnyArray
    missing: AnyArray
    censored: AnyArray
    binary: AnyArray
    influential: tuple[Influence, ...]
    bent: AnyArray
    likelihood_root: AnyArray
    changes: Changes
    sample: Sample | None
    level: AnyArray
    model: Model
    plain: "Summary | None"
    terms: tuple[Group, ...] = static()
    errors: str = static()
    reference: int | None = static()
    imputations: int = static(0)

    __repr__ = Tabular.__repr__

    @property
    def names(self) -> tuple[str, ...]:
        """The coefficients' names; x0, x1, ... for features that had none."""
        return self.model.term_names

    @property
    def features(self) -> tuple[str, ...]:
        """The features' names, which without terms are `names`."""
        return feature_labels(self.model)

    @property
    def kind(self) -> str:
        """Of the errors: "model-based", "robust", "clustered" or "sampling-weight"."""
        sampled = is_concrete(self.sampled) and np.all(self.sampled)
        return "sampling-weight" if sampled and self.errors != "clustered" else self.errors

    @property
    def odds_ratio(self) -> AnyArray:
        return self._odds(self.coef)

    @property
    def odds_low(self) -> AnyArray:
        return self._odds(self.low)

    @property
    def odds_high(self) -> AnyArray:
        return self._odds(self.high)

    def _odds(self, logs: AnyArray) -> AnyArray:
        # In a batch, the steps have its leading axes but not that of the classes.
        return exp(logs * (self.per if self.per.ndim == logs.ndim else self.per[..., None, :]))

    @property
    def aic(self) -> AnyArray:
        """2 · parameters − 2 · log-likelihood; NaN with a penalty or sampling weights."""
        xp, aic = module_for(self), 2 * (self.parameters - self.log_likelihood)
        sampled = self.sampled if self.sampled.ndim == aic.ndim else self.sampled[..., None]
        return xp.where(self.penalised | sampled, np.nan, aic)

    @property
    def notes(self) -> list[str]:
        """What a reader must know, a sentence or two each."""
        self._require_single()
        return list(notes_on(self))

    @property
    def measurement(self) -> Measurement | None:
        """Each feature's error sd, reliability and fitted population; None if not corrected."""
        return self.sample and describe_measurement(self.model, self.training_sample())

    def training_sample(self) -> Sample:
        """`sample`, of one concrete summary of a corrected fit."""
        self._require_single()
        if self.sample is None:
            raise ValueError(
                "this fit has no population: fit uncertain features, by the default method"
            )
        return self.sample

    def contrast(self, weights: Any) -> Contrasts:
        """Weighted sums of the coefficients, for each class, with a joint test that all are zero.

        Args:
            weights: For one sum, a (d,) vector or a dict by name, such as `{"a": 1, "b": -1}`.
                For several, a list of those or an (n, d) table. They must be concrete.
        """
        several = isinstance(weights, list | tuple) and any(
            isinstance(each, Mapping) or np.ndim(each) for each in weights
        )
        rows = [
            as_array(by_feature(each, "weights", self.names, absent=0.0), "weights")
            for each in (weights if several else [weights])
        ]
        count = len(self.names)
        if any(row.shape[-1:] != (count,) or row.ndim > 2 for row in rows):
            raise ValueError(f"weights must be by name, or one number for each of {count} features")
        matrix = np.vstack(rows).astype(float)
        if not (np.isfinite(matrix).all() and matrix.any(axis=1).all()):
            raise ValueError("each contrast needs finite weights, not all zero")
        covariance = self.covariance
        if self.model.spec.likelihood.joint:
            own = np.arange(covariance.shape[-1]).reshape(len(self.coef), -1)
            covariance = covariance[own[:, :, None], own[:, None, :]]
        covariance = covariance[..., :-1, :-1]
        return contrasts(matrix, self.names, self.coef, covariance, ~self.penalised, self.level)

    def _is_single(self) -> bool:
        return is_concrete(self.se) and np.ndim(self.units) == 0

    def _columns(self) -> Columns:
        rows = {
            name: with_intercept(getattr(self, name), part)
            for name, part in self.intercept._asdict().items()
        }
        per = np.append(np.asarray(self.per, float), 1.0)
        columns = {name: rows[name] for name in ("coef", "se", "low", "high")}
        columns |= {"per": per} if (per != 1).any() else {}
        columns |= {odds: exp(rows[name] * per) for odds, name in _ODDS.items()}
        columns["p_value"] = rows["p_value"]
        words = np.array(["", *(flag.name.lower().replace("_", " ") for flag in list(Flag)[1:])])
        columns["note"] = np.where(rows["profiled"], "profile", words[rows["flags"]])

        # A category's reference gets a row before its first level's.
        names = np.array([*self.names, INTERCEPT], object)
        given = [term for term in self.terms if term.reference is not None]
        places = [min(term.columns) for term in given]
        names = np.insert(names, places, [f"{term.name}={term.reference}" for term in given])
        fixed: dict[str, Any] = {"coef": 0, "per": 1, "odds_ratio": 1, "note": "reference"}
        columns["note"] = columns["note"].astype(object)
        columns = {
            name: np.insert(column, places, fixed.get(name, np.nan), axis=-1)
            for name, column in columns.items()
        }
        flat = labelled("feature", list(names), columns, class_axis(self.model))
        if self.plain is not None:
            naive, note = self.plain._columns(), flat.pop("note")
            flat |= {f"plain_{name}": naive[name] for name in ("coef", "se", "odds_ratio")}
            flat["note"] = note
        return flat

    def _shown(self) -> Columns:
        columns = self._columns()
        hidden = {"low", "high", "plain_odds_ratio", "" if any(columns["note"]) else "note"}
        return {name: column for name, column in columns.items() if name not in hidden}

    def _for_print(self) -> Cells:
        columns = self._columns()
        per = columns.get("per", np.ones(len(columns["coef"])))
        names = [
            printable(name) + ("" if step == 1 else f" (per {number_text(step)})")
            for name, step in zip(columns["feature"], per, strict=True)
        ]

        def ratios(own: Columns) -> list[str]:
            logs = np.array([own[name] * per for name in _ODDS.values()]).T
            return [
                ratio_text(*row) + (", profile" if note else "")
                if note in ("", "profile")
                else note
                for row, note in zip(logs, own["note"], strict=True)
            ]

        axis, share = class_axis(self.model), f"{100 * float(self.level):.4g}%"
        cells = {axis.title(): list(map(str, columns[axis]))} if axis in columns else {}
        cells |= {"Feature": names, f"Odds ratio ({share} interval)": ratios(columns)}
        cells["p"] = ["" if np.isnan(p) else p_value_text(p) for p in columns["p_value"]]
        if self.plain is not None:
            cells["Ignoring the errors"] = ratios(self.plain._columns())
        return cells

    def _above(self) -> list[str]:
        method = f", method {self.model.method!r}" if self.model.method else ""
        units = "groups" if self.kind == "clustered" else "observations"
        units += "" if self.strata is None else f" in {int(self.strata):,} strata"
        return [
            f"Logistic regression{method}: {float(self.units):,.10g} {units}, {self.kind} errors,"
            f" {100 * float(self.level):.4g}% intervals"
        ]

    def _below(self) -> list[str]:
        return [figures_of(self), *self.notes]
