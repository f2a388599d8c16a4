"""Reads an estimator's features, error bars, labels and weights.

scikit-learn's validation takes longer than a small fit, so input that is already in its final form
goes round it.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, column_or_1d, validate_data

from ulr_jax.data.tables import column_names
from ulr_jax.model.diagnosis import refuse
from ulr_jax.sklearn.rescaling import check_not_rescaled
from ulr_jax.uncertainty.container import Uncertain
from ulr_jax.uncertainty.kinds import Gaussian


class Features(NamedTuple):
    """An array, a CSR matrix or uncertain features; and the names of its columns."""

    values: Any
    names: tuple[str, ...] | None


def is_uncertain(X: Any) -> bool:
    return isinstance(X, Uncertain)


def read_features(estimator: Any, X: Any, X_sd: Any, *, reset: bool) -> Features:
    """Joins `X` to its error bars. `reset` records its width and names, or else they must match."""
    sd_columns = estimator.sd_columns
    if is_uncertain(X) + (X_sd is not None) + (sd_columns is not None) > 1:
        raise ValueError("give the errors one way only: X_sd, sd_columns, or uncertain features")
    if is_uncertain(X):
        if reset:
            _record(estimator, X.shape[1], X.columns)
        return Features(X, X.columns)
    names, values = column_names(X), _read_table(estimator, X, reset)
    if X_sd is None and sd_columns is None:
        return Features(values, names)
    if sparse.issparse(values) or sparse.issparse(X_sd):
        raise ValueError("error bars need dense X and X_sd: call .toarray() on them")
    if not reset:
        names = tuple(getattr(estimator, "feature_names_in_", ())) or None
    if sd_columns is None:
        sd = _align(X_sd, names)
    else:
        values, sd, names = _split(values, names, sd_columns)
    features = Gaussian(values, sd, names=names)
    if reset:
        check_not_rescaled(values, features.sd)
    return Features(features, names)


def _read_table(estimator: Any, X: Any, reset: bool) -> Any:
    """Non-finite cells pass: the fit or the prediction finds them without another pass over X."""
    if type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.char in "fd":
        if reset:
            _record(estimator, X.shape[1], None)
        if X.shape[1] == estimator.n_features_in_ and not hasattr(estimator, "feature_names_in_"):
            return X
    floats = [np.float64, np.float32]
    return validate_data(
        estimator, X, reset=reset, accept_sparse="csr", dtype=floats, ensure_all_finite=False
    )


def _record(estimator: Any, width: int, names: tuple[str, ...] | None) -> None:
    estimator.n_features_in_ = width
    vars(estimator).pop("feature_names_in_", None)
    if names is not None:
        estimator.feature_names_in_ = np.array(names, object)


def _align(X_sd: Any, names: tuple[str, ...] | None) -> Any:
    """Error bars labelled with X's column names go by name; columns left out are exact."""
    if not isinstance(X_sd, Mapping) and not hasattr(X_sd, "columns"):
        by_name = names and hasattr(X_sd, "keys") and set(X_sd.keys()) & set(names)
        if not by_name:
            return X_sd
    labels = list(X_sd.columns if hasattr(X_sd, "columns") else X_sd.keys())
    unknown = [label for label in labels if label not in (names or ())]
    if len(unknown) == len(labels) and not isinstance(X_sd, Mapping):
        return X_sd
    if unknown or names is None:
        raise ValueError(f"X_sd names columns that X lacks: {unknown}")
    columns = [np.asarray(X_sd[name], float) if name in labels else 0.0 for name in names]
    return np.stack(np.broadcast_arrays(*columns), axis=-1)


def _split(
    table: np.ndarray, names: tuple[str, ...] | None, sd_columns: Any
) -> tuple[np.ndarray, np.ndarray, tuple[str, ...] | None]:
    """The feature columns, their error bars and their names."""
    width = table.shape[1]
    pairs = {
        _position(feature, names, width): _position(error, names, width)
        for feature, error in _named_pairs(sd_columns, names).items()
    }
    if pairs.keys() & set(pairs.values()):
        raise ValueError(f"sd_columns uses a column as both a feature and an error: {sd_columns}")
    kept = sorted(set(range(width)) - set(pairs.values()))
    sd = np.zeros((len(table), len(kept)), table.dtype)
    sd[:, np.searchsorted(kept, list(pairs))] = table[:, list(pairs.values())]
    return table[:, kept], sd, names and tuple(names[column] for column in kept)


def _named_pairs(sd_columns: Any, names: tuple[str, ...] | None) -> Mapping[Any, Any]:
    if isinstance(sd_columns, Mapping) and sd_columns:
        return sd_columns
    if not isinstance(sd_columns, str) or not sd_columns:
        raise ValueError(
            f"sd_columns must be a suffix or a dict from features to errors, got {sd_columns!r}"
        )
    errors = [name for name in names or () if name.endswith(sd_columns)]
    if not errors:
        raise ValueError(
            f"no column of X has a name that ends in {sd_columns!r}. In a Pipeline, keep the names"
            " with set_output(transform='pandas')"
        )
    return {name.removesuffix(sd_columns): name for name in errors}


def _position(column: Any, names: tuple[str, ...] | None, width: int) -> int:
    if names is not None and column in names:
        return names.index(column)
    if isinstance(column, int | np.integer) and -width <= column < width:
        return int(column) % width
    has = f"the columns {list(names)}" if names else f"{width} columns, without names"
    raise ValueError(f"sd_columns needs the column {column!r}, but X has {has}")


def read_labels(y: Any, rows: int) -> tuple[np.ndarray, np.ndarray]:
    """The sorted classes, and each row's place among them."""
    if y is None:
        raise ValueError("this estimator requires y to be passed, but the target y is None")
    if type(y) is not np.ndarray or y.ndim != 1:
        y = column_or_1d(y, warn=True)
    if len(y) != rows:
        raise ValueError(f"X and y have inconsistent numbers of samples: {rows} and {len(y)}")
    if y.dtype.kind in "biu" and rows:
        low, high = y.min(), y.max()
        positive = y == high
        if low != high and (positive | (y == low)).all():
            return np.array([low, high]), positive.view(np.int8)
    check_array(y, ensure_2d=False, dtype=None, input_name="y")
    check_classification_targets(y)
    classes, codes = np.unique(y, return_inverse=True)
    if len(classes) < 2:
        raise ValueError(f"a fit needs two classes, but y has only one class: {classes[0]!r}")
    return classes, codes


def read_weights(sample_weight: Any, rows: int) -> np.ndarray | None:
    if sample_weight is None:
        return None
    weights = np.asarray(sample_weight, float)
    if weights.shape not in ((), (rows,)):
        raise ValueError(f"sample_weight must have shape ({rows},), got {weights.shape}")
    weights = np.broadcast_to(weights, rows)
    refuse("sample_weight", weights, ~_is_count(weights), "finite and not negative")
    if not weights.any():
        raise ValueError("sample weights must not be all zero")
    return weights


def read_class_weight(
    class_weight: Any, classes: np.ndarray, codes: np.ndarray, weights: np.ndarray | None
) -> np.ndarray | None:
    """One factor for each class. Unlike in `fit`, their size counts: it is set against C."""
    if class_weight is None:
        return None
    if isinstance(class_weight, str) and class_weight == "balanced":
        totals = np.bincount(codes, weights)
        return totals.sum() / (len(totals) * np.where(totals > 0, totals, np.inf))
    factors = compute_class_weight(class_weight, classes=classes, y=classes)
    refuse("class_weight", factors, ~_is_count(factors), "finite and not negative")
    return factors


def _is_count(values: np.ndarray) -> np.ndarray:
    return (values >= 0) & (values < np.inf)
