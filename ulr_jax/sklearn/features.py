"""Reads an estimator's features, and joins them to their error bars.

scikit-learn's validation takes longer than a small fit, so input that is already in its final form
goes round it.
"""

import contextlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy import sparse
from sklearn.utils.validation import check_array, validate_data

from ulr_jax import Gaussian
from ulr_jax.data.labelled import by_feature, is_labelled, per_row, select_features
from ulr_jax.data.rows import check_rows
from ulr_jax.data.tables import Labelled, Names, as_frame, column_names, to_numbers
from ulr_jax.sklearn.pipelines import check_steps, check_untouched, earlier_steps
from ulr_jax.tracing import as_array


class Features(NamedTuple):
    """An array, a CSR matrix or uncertain features.

    Attributes:
        names: Those of its columns.
        kept: For each column of X, whether it is among them; the others hold error bars.
    """

    values: Any
    names: Names
    kept: np.ndarray


def is_uncertain(X: Any) -> bool:
    return isinstance(X, Labelled)


def read_features(estimator: Any, X: Any, X_sd: Any, *, reset: bool, **others: Any) -> Features:
    """Joins `X` to its error bars.

    Args:
        estimator: Gives `sd_columns`.
        X: As in `fit`.
        X_sd: As in `fit`.
        reset: Whether to record X's width and names; otherwise they must match the record.
        **others: The call's other arguments with one entry a row, whose labels must be X's.
    """
    sd_columns = estimator.sd_columns
    if is_uncertain(X) + (X_sd is not None) + (sd_columns is not None) > 1:
        raise ValueError("give the errors one way only: X_sd, sd_columns, or uncertain features")
    check_rows(X=X, **per_row(X_sd, "X_sd"), **others)
    if is_uncertain(X):
        if reset:
            _record(estimator, X.shape[1], X.columns)
        return Features(X, X.columns, np.ones(X.shape[1], bool))
    values = _read_table(estimator, X, reset)
    names, width = getattr(estimator, "_columns", None), values.shape[1]
    kept = np.ones(width, bool)
    if X_sd is None and sd_columns is None:
        return Features(values, names, kept)
    if sparse.issparse(values) or sparse.issparse(X_sd):
        raise ValueError("error bars need dense X and X_sd: call .toarray() on them")
    steps = earlier_steps(estimator, fitting=reset)
    # A step that changes every column can also drop names or columns, which is not the cause.
    if sd_columns is not None or not np.isscalar(X_sd) or X_sd != 0:
        check_steps(steps, "X_sd" if sd_columns is None else "sd_columns")
    if sd_columns is None:
        return Features(_with_errors(values, X_sd, names, steps), names, kept)
    noisy, errors = _pairs(sd_columns, names, width)
    check_untouched(steps, "sd_columns", np.append(noisy, errors), width, by_position=False)
    kept[errors] = False
    values = np.asarray(values)
    sd = np.zeros_like(values)
    sd[:, noisy] = values[:, errors]
    names = names and tuple(name for name, keep in zip(names, kept, strict=True) if keep)
    return Features(Gaussian(values[:, kept], sd[:, kept], names=names), names, kept)


def _with_errors(values: np.ndarray, X_sd: Any, names: Names, steps: list[Any]) -> Gaussian:
    labelled, width = is_labelled(X_sd), values.shape[1]
    if steps and labelled and names is None:
        raise ValueError(
            "X_sd is labelled, but the pipeline's earlier steps dropped X's names: keep them with"
            " set_output(transform='pandas') and verbose_feature_names_out=False"
        )
    sd = as_array(by_feature(X_sd, "X_sd", names, errors=True, absent=0.0), "X_sd")
    shapes = [(), (width,), values.shape]
    if sd.shape not in shapes:
        raise ValueError(f"X_sd must have shape {' or '.join(map(str, shapes))}, got {sd.shape}")
    noisy = np.flatnonzero(np.broadcast_to(sd, values.shape).any(axis=0)) if steps else np.zeros(0)
    check_untouched(steps, "X_sd", noisy, width, by_position=sd.ndim > 0 and not labelled)
    return Gaussian(values, sd, names=names)


def _read_table(estimator: Any, X: Any, reset: bool) -> Any:
    """Non-finite cells pass: the fit or the prediction finds them without another pass over X."""
    X = as_array(X, "X") if isinstance(X, jax.Array) else X
    ready = isinstance(X, jax.Array) or (type(X) is np.ndarray and X.dtype.char in "fd")
    if ready and X.ndim == 2 and X.size:
        if reset:
            _record(estimator, X.shape[1], None)
        width = getattr(estimator, "n_features_in_", X.shape[1])
        if X.shape[1] == width and not hasattr(estimator, "feature_names_in_"):
            return X
    frame = as_frame(X, "X")
    table = values = X if frame is None else frame.to_native()
    if frame is not None:
        if not reset and not hasattr(estimator, "feature_names_in_"):
            # scikit-learn compares only names that are text.
            table = values = select_features(table, getattr(estimator, "_columns", None))
        values = values if hasattr(table, "sparse") else to_numbers(table, "X")
    elif not sparse.issparse(X):
        # What cannot be read is left to scikit-learn, whose checks expect its own errors.
        with contextlib.suppress(ValueError):
            values = to_numbers(X, "X")
    floats = [np.float64, np.float32]
    values = check_array(
        values, "csr", dtype=floats, ensure_all_finite=False, estimator=estimator, input_name="X"
    )
    validate_data(estimator, values if frame is None else table, reset=reset, skip_check_array=True)
    if reset:
        estimator._columns = column_names(table)
    return values


def _record(estimator: Any, width: int, names: Names) -> None:
    estimator.n_features_in_, estimator._columns = width, names
    vars(estimator).pop("feature_names_in_", None)
    if names is not None:
        estimator.feature_names_in_ = np.array(names, object)


def _pairs(sd_columns: Any, names: Names, width: int) -> tuple[list[int], list[int]]:
    """The positions of the noisy columns, and of their errors."""
    pairs = {
        _position(feature, names, width): _position(error, names, width)
        for feature, error in _named_pairs(sd_columns, names).items()
    }
    if pairs.keys() & set(pairs.values()):
        raise ValueError(f"sd_columns uses a column as both a feature and an error: {sd_columns}")
    return list(pairs), list(pairs.values())


def _named_pairs(sd_columns: Any, names: Names) -> Mapping[Any, Any]:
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


def _position(column: Any, names: Names, width: int) -> int:
    if names is not None and column in names:
        return names.index(column)
    if isinstance(column, int | np.integer) and -width <= column < width:
        return int(column) % width
    has = f"the columns {list(names)}" if names else f"{width} columns, without names"
    raise ValueError(f"sd_columns needs the column {column!r}, but X has {has}")
