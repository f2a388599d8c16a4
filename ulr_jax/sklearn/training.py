"""scikit-learn's settings as calls of `fit`."""

import dataclasses
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import check_random_state

from ulr_jax import Model, SparseMatrix, fit
from ulr_jax.fitting import check_choice
from ulr_jax.programs import default_platform
from ulr_jax.sklearn import inputs
from ulr_jax.sklearn.features import Features, is_uncertain, read_features
from ulr_jax.tracing import working_dtype

# Every solver reaches the same optimum, so scikit-learn's names leave the choice to the data.
_THEIR_SOLVERS = (
    *("lbfgs", "liblinear", "sag", "saga"),
    *("newton-cd", "newton-cd-gram", "newton-cg", "newton-cholesky"),
)
_FLOAT32_TOL = 1e-4
_MAX_FLOAT64_CELLS = 2**17
# A sparse layout compiles anew for each pattern of non-zeros, which a small matrix never repays.
_MAX_DENSIFIED_CELLS = 2**16


class Penalty(NamedTuple):
    alpha: float
    l1_ratio: float

    def strengths(self, total_weight: float) -> tuple[float, float]:
        """`fit`'s l1 and l2."""
        strength = self.alpha / total_weight if total_weight else 0.0
        return self.l1_ratio * strength, (1 - self.l1_ratio) * strength


class Training:
    """One data set, checked once for any number of fits.

    Args:
        estimator: Gives the settings, and gets `n_features_in_` and `feature_names_in_`.
    """

    def __init__(
        self, estimator: Any, X: Any, y: Any, sample_weight: Any, X_sd: Any, groups: Any = None
    ) -> None:
        per_row = {"y": y, "sample_weight": sample_weight, "groups": groups}
        self.features = read_features(estimator, X, X_sd, reset=True, **per_row)
        rows = self.features.values.shape[0]
        self.classes, self.codes = inputs.read_labels(y, rows)
        self.weights = inputs.read_weights(sample_weight, rows)
        self.class_weight = inputs.read_class_weight(
            estimator.class_weight, self.classes, self.codes, self.weights
        )
        self._x64 = _needs_float64(estimator, self.features.values)
        with jax.enable_x64(self._x64):
            self._X = _for_fit(self.features)
            self._options: dict[str, Any] = {
                "terms": estimator.terms,
                "standardize": estimator.standardize,
                "num_classes": len(self.classes) if len(self.classes) > 2 else None,
                "class_weight": self.class_weight,
                "intercept": estimator.fit_intercept,
                "method": estimator.method,
                "solver": "auto" if estimator.solver in _THEIR_SOLVERS else estimator.solver,
                "tol": estimator.tol,
                "max_steps": estimator.max_iter,
                "key": _key(estimator),
            }

    def counts(self, rows: np.ndarray) -> np.ndarray:
        """The weights that leave out all but these rows."""
        counts = np.bincount(rows, minlength=len(self.codes)).astype(float)
        return counts if self.weights is None else counts * self.weights

    def has_two_classes(self, rows: np.ndarray) -> bool:
        return bool(np.count_nonzero(self._class_totals(self.counts(rows))) >= 2)

    def _class_totals(self, weights: np.ndarray | None) -> np.ndarray:
        """Each class's weight in the loss."""
        totals = np.bincount(self.codes, weights)
        return totals if self.class_weight is None else totals * self.class_weight

    def fit(self, penalty: Penalty, weights: np.ndarray | None) -> Model:
        """A model of NumPy arrays, which keep their digits outside `jax.enable_x64`."""
        l1, l2 = penalty.strengths(float(self._class_totals(weights).sum()))
        with jax.enable_x64(self._x64):
            model = fit(self._X, self.codes, l1=l1, l2=l2, weights=weights, **self._options)
        model = jax.tree.map(lambda leaf: leaf if np.isscalar(leaf) else np.asarray(leaf), model)
        numeric = len(self.classes) == 2 and self.classes.dtype.kind in "biuf"
        classes = self.classes if numeric else np.arange(len(self.classes))
        return dataclasses.replace(model, classes=classes)


def _for_fit(features: Features) -> Any:
    X = features.values
    if sparse.issparse(X):
        if X.shape[0] * X.shape[1] > _MAX_DENSIFIED_CELLS:
            return SparseMatrix.from_scipy(X)
        X = X.toarray()
    if features.names is None or is_uncertain(X):
        return X
    return pd.DataFrame(X, columns=list(features.names), copy=False)


def _needs_float64(estimator: Any, X: Any) -> bool:
    """scikit-learn's users expect its digits, which small fits can give at next to no cost."""
    check_choice("precision", estimator.precision, ("auto", "float32", "float64"))
    if estimator.precision != "auto":
        return bool(estimator.precision == "float64")
    tight = isinstance(estimator.tol, int | float) and estimator.tol < 0.99 * _FLOAT32_TOL
    small = not is_uncertain(X) and X.shape[0] * X.shape[1] <= _MAX_FLOAT64_CELLS
    return bool(working_dtype() == np.float64 or tight or (small and default_platform() != "tpu"))


def _key(estimator: Any) -> jax.Array | None:
    """Only a named method can draw samples."""
    if estimator.method is None:
        return None
    return jax.random.key(check_random_state(estimator.random_state).randint(2**31 - 1))
