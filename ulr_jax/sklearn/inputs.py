"""Reads an estimator's labels and weights."""

from typing import Any

import numpy as np
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, column_or_1d

from ulr_jax.data.tables import read_ids, row_labels, to_numbers
from ulr_jax.fitting import refuse


def read_labels(y: Any, rows: int) -> tuple[np.ndarray, np.ndarray]:
    """The sorted classes, and each row's place among them."""
    if y is None:
        raise ValueError("this estimator requires y to be passed, but the target y is None")
    y = read_ids(y, "y")
    if y.ndim != 1:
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
    weights = to_numbers(sample_weight, "sample_weight").astype(float, copy=False)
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
    if row_labels(class_weight) is not None:
        class_weight = class_weight.to_dict()
    factors = compute_class_weight(class_weight, classes=classes, y=classes)
    refuse("class_weight", factors, ~_is_count(factors), "finite and not negative")
    return factors


def _is_count(values: np.ndarray) -> np.ndarray:
    return (values >= 0) & (values < np.inf)
