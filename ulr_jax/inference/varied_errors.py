"""How the odds ratios move if the errors are smaller or larger than was stated."""

import operator
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from ulr_jax.devices import follows_its_data
from ulr_jax.fitting import (
    CORRECTIONS,
    Model,
    assemble,
    check_predictable,
    feature_labels,
    fit_task,
    match_columns,
    options_of,
    prepare,
)
from ulr_jax.inference.display import Columns, Tabular
from ulr_jax.inference.distributions import exp, module_for
from ulr_jax.inference.measurement import error_variances
from ulr_jax.inference.summarise import summary
from ulr_jax.inference.table import Summary
from ulr_jax.inference.terms import class_axis
from ulr_jax.measurement import Draws, Gaussian, Interval, Misclassified, Replicates, Validated
from ulr_jax.measurement.container import Uncertain
from ulr_jax.measurement.description import floats
from ulr_jax.measurement.joined import Exact, Joined, placed_parts
from ulr_jax.programs import eager
from ulr_jax.status import Status
from ulr_jax.tracing import AnyArray, as_array, is_concrete, pytree, working_dtype


@pytree
class VariedErrors(Tabular):
    """What `vary_errors` returns. Its arrays have one entry for each factor along a first axis.

    Attributes:
        factors: (n,) multiples of the stated errors' sds.
        tables: The `Summary` of the fit at each.
    """

    factors: AnyArray
    tables: tuple[Summary, ...]

    __repr__ = Tabular.__repr__

    def _stacked(self, name: str) -> AnyArray:
        """NaN for a fit that did not converge: its coefficients estimate nothing."""
        xp = module_for(self)
        status = xp.asarray(self.status)[..., None]
        values = xp.stack([getattr(table, name) for table in self.tables])
        status = status if status.ndim == values.ndim else status[..., None]
        return xp.where(status == int(Status.CONVERGED), values, np.nan)

    @property
    def status(self) -> AnyArray:
        return module_for(self).stack([np.int32(0) + table.status for table in self.tables])

    @property
    def coef(self) -> AnyArray:
        return self._stacked("coef")

    @property
    def se(self) -> AnyArray:
        return self._stacked("se")

    @property
    def low(self) -> AnyArray:
        return self._stacked("low")

    @property
    def high(self) -> AnyArray:
        return self._stacked("high")

    @property
    def odds_ratio(self) -> AnyArray:
        return self._stacked("odds_ratio")

    def _is_single(self) -> bool:
        return self.tables[0]._is_single()

    def _columns(self) -> Columns:
        first = self.tables[0]
        per = np.asarray(first.per, float)
        columns = {"coef": self.coef, "se": self.se, "odds_ratio": exp(self.coef * per)}
        columns |= {"odds_low": exp(self.low * per), "odds_high": exp(self.high * per)}
        columns["p_value"] = self._stacked("p_value")
        # Each feature's rows come together.
        *classes, features, factors = np.indices((*first.coef.shape, len(self.tables)))
        labels = {class_axis(first.model): classes[0].ravel()} if classes else {}
        labels["feature"] = np.array(first.names, object)[features.ravel()]
        labels["factor"] = np.asarray(self.factors, float)[factors.ravel()]
        flat = {name: np.moveaxis(part, 0, -1).ravel() for name, part in columns.items()}
        return labels | {name: part.astype(float) for name, part in flat.items()}

    def _above(self) -> list[str]:
        level = 100 * float(self.tables[0].level)
        return [f"Odds ratios with each error sd times a factor, and {level:.4g}% intervals"]

    def _below(self) -> list[str]:
        return [
            f"At a factor of {factor:g}: {table.notes[0]}"
            for factor, table in zip(self.factors, self.tables, strict=True)
            if np.any(table.status != Status.CONVERGED)
        ]


@follows_its_data
def vary_errors(
    model: Model,
    X: Any,
    y: Any,
    factors: Any = (0.5, 0.75, 1.0, 1.5, 2.0),
    *,
    features: Sequence[str] | None = None,
    weights: Any = None,
    offset: Any = None,
    **options: Any,
) -> VariedErrors:
    """Refits a corrected model with the errors' sds multiplied by each factor.

    Stated and learned error sds are scaled, as is the scatter of draws around their means. For a
    binary reading, the factor multiplies the rates of both kinds of mistake. Limits and missing
    cells stay as they are. The fits share their compiled programs.

    Args:
        model: The fit to the errors as they were stated.
        X: The uncertain features that it was fitted to.
        y: Its labels.
        factors: Positive numbers. Concrete.
        features: The names of those whose errors to vary; by default all.
        weights: Its weights.
        offset: Its offset.
        **options: `summary`'s, such as `per`, `level` and `groups`.

    Returns:
        A `VariedErrors`. Errors that are larger than the readings allow give NaN, and a note.
    """
    if not isinstance(model, Model) or model.method not in CORRECTIONS or model.classes.ndim > 1:
        raise ValueError("vary_errors takes one model that was fitted to uncertain features")
    factors = np.asarray(as_array(factors, "factors"), float)
    if factors.ndim != 1 or not factors.size or not np.all((factors > 0) & (factors < np.inf)):
        raise ValueError(f"factors must be a list of positive numbers, got {factors}")
    X = match_columns(model, X, y=y, weights=weights, offset=offset)
    check_predictable(X, model.method)
    names = feature_labels(model)
    wanted = names if features is None else [features] if isinstance(features, str) else features
    if unknown := [name for name in wanted if name not in names]:
        raise ValueError(f"the model has no features {unknown}")
    chosen, data = np.isin(names, wanted), {"weights": weights, "offset": offset}
    if is_concrete(X) and not _has_errors(X)[chosen].any():
        raise ValueError("those features have no errors to vary, only exact values, limits or gaps")

    def table_at(factor: AnyArray) -> Summary:
        varied = _scaled(X, chosen, factor)
        prepared = prepare(varied, y, **options_of(model), **data)
        prepared = prepared._replace(feature_names=model.feature_names)
        refit = assemble(prepared, fit_task(prepared.task))  # Its table reports a failure.
        return summary(refit, varied, y, **data, **dict[str, Any](options, plain=False))

    # As for folds, the fits share the stages of a single one, or under a trace one loop's body.
    if eager(model, X, y, data):
        return VariedErrors(factors, tuple(map(table_at, factors)))
    batch = jax.lax.map(table_at, factors.astype(working_dtype()))
    tables = (jax.tree.map(operator.itemgetter(at), batch) for at in range(len(factors)))
    return VariedErrors(factors, tuple(tables))


def _has_errors(X: Uncertain) -> np.ndarray:
    noise, scatter, _ = error_variances(X, np.ones(len(X)))
    found = (noise + scatter > 0).any(axis=0)
    for part, at in placed_parts(X):
        found[at] |= isinstance(part, Misclassified)
    return found


def _scaled(X: Uncertain, chosen: np.ndarray, factor: AnyArray) -> Uncertain:
    """With the errors of the `chosen` columns times the factor."""
    xp = module_for(factor)
    factors = xp.where(chosen, factor, 1)

    def times(array: AnyArray, by: AnyArray) -> AnyArray:
        array = floats(array)
        array = array.reshape((1,) * (by.ndim - array.ndim) + array.shape)
        return array * by.astype(array.dtype).reshape((1,) * (array.ndim - by.ndim) + by.shape)

    if isinstance(X, Joined):
        return X._replace(
            parts=tuple(_scaled(part, chosen[at], factor) for part, at in placed_parts(X))
        )
    if isinstance(X, Gaussian) and X.cov is not None:
        return X._replace(cov=times(X.cov, xp.outer(factors, factors)))
    if isinstance(X, Gaussian) and X.reliability is not None:
        return X._replace(sd=factors)
    if isinstance(X, Replicates | Validated):
        return X._replace(inflation=xp.broadcast_to(factors.astype(working_dtype()), X.shape))
    if isinstance(X, Misclassified):
        missed, false = (
            times(1 - floats(rate), factors) for rate in (X.sensitivity, X.specificity)
        )
        # The errors stop just short of a reading that is pure chance.
        excess = module_for(missed, false).maximum((missed + false) / 0.999, 1)
        return X._replace(sensitivity=1 - missed / excess, specificity=1 - false / excess)
    if isinstance(X, Gaussian | Interval):
        bars = {name: getattr(X, name, None) for name in ("sd", "sd_low", "sd_high")}
        return X._replace(**{n: times(sd, factors) for n, sd in bars.items() if sd is not None})
    if isinstance(X, Draws) and X.used_label:
        if not chosen.any():
            return X
        raise ValueError("draws that used the label have no error to vary: impute them again")
    if isinstance(X, Draws):
        centres = X.plain_values()[..., None]
        return X._replace(draws=centres + times(floats(X.draws) - centres, factors[:, None]))
    if isinstance(X, Exact) or not chosen.any():
        return X
    raise ValueError(f"the errors of {type(X).__name__} have no sd: choose others with features=")
