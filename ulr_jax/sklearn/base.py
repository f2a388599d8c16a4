"""What both estimators do once they are fitted."""

import dataclasses
from numbers import Real
from typing import Any, ClassVar, Self

import jax
import numpy as np
from scipy import sparse, special
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils import Tags, assert_all_finite
from sklearn.utils.validation import check_is_fitted

import ulr_jax
from ulr_jax.model.model import Model, exact_intercept
from ulr_jax.model.options import check_choice
from ulr_jax.model.predict import predict_logit
from ulr_jax.sklearn import inputs, padding

_BLOCK_CELLS = 2**16
_RATIO_OF_PENALTY = {"l1": 1.0, "l2": 0.0}


def check_range(name: str, value: Any, low: float, high: float, *, above: bool = False) -> float:
    """A number from `low`, or from just `above` it, up to `high`."""
    if not isinstance(value, Real) or not low <= value <= high or (above and value == low):  # type: ignore[operator]
        raise ValueError(f"{name} must be in {'(' if above else '['}{low}, {high}], got {value!r}")
    return float(value)


def l1_ratio_for(penalty: Any, l1_ratio: Any) -> float:
    """scikit-learn's older `penalty="l1"` or `"l2"` overrides the ratio."""
    check_choice("penalty", penalty, ("deprecated", "l1", "l2", "elasticnet", None))
    if l1_ratio is None and penalty != "elasticnet":
        l1_ratio = 0.0
    return _RATIO_OF_PENALTY.get(penalty, check_range("l1_ratio", l1_ratio, 0, 1))


class Classifier(ClassifierMixin, BaseEstimator):
    """Exact features are scored with NumPy from `coef_`, uncertain ones by the core."""

    # Error bars are asked for by default: a fit without them would be a different model.
    __metadata_request__fit: ClassVar = {"X_sd": True}
    __metadata_request__predict: ClassVar = {"X_sd": True}
    __metadata_request__predict_proba: ClassVar = {"X_sd": True}
    __metadata_request__predict_log_proba: ClassVar = {"X_sd": True}
    __metadata_request__decision_function: ClassVar = {"X_sd": True}
    __metadata_request__score: ClassVar = {"X_sd": True}

    coef_: Any
    sd_columns: Any

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = self.sd_columns is None
        tags.input_tags.allow_nan = self.sd_columns is not None
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coef_")

    def _adopt(self, model: Model, classes: np.ndarray) -> None:
        self.model_, self.classes_ = model, classes
        self.coef_ = np.array(model.coef, float, ndmin=2)
        self.intercept_ = np.atleast_1d(exact_intercept(model))

    def _read(self, X: Any, X_sd: Any) -> Any:
        check_is_fitted(self)
        features = inputs.read_features(self, X, X_sd, reset=False).values
        method = self.model_.method if hasattr(self, "model_") else None
        if method is not None and not inputs.is_uncertain(features):
            raise ValueError(
                "the model was fitted with error bars: pass X_sd=, or X_sd=0 for exact readings."
                " In a search or cross-validation, put the errors in X (sd_columns=, or"
                " ulr_jax.Gaussian), since X_sd reaches the scores only with metadata routing on"
                " and the default scoring or scorer_with_errors"
            )
        return features

    def _logits(self, features: Any) -> np.ndarray:
        if inputs.is_uncertain(features):
            with jax.enable_x64(self.model_.coef.dtype == np.float64):
                logits = np.asarray(predict_logit(self.model_, padding.pad_features(features)))
            return logits[: len(features)].astype(float)
        coef = (self.coef_.toarray() if sparse.issparse(self.coef_) else self.coef_).T
        with np.errstate(invalid="ignore"):
            if sparse.issparse(features) or features.dtype == np.float64:
                logits = features @ coef
            else:  # NumPy would widen the whole matrix at once.
                step = max(1, _BLOCK_CELLS // features.shape[1])
                starts = range(0, len(features), step)
                logits = np.concatenate([features[at : at + step] @ coef for at in starts])
        logits = logits + self.intercept_
        if not np.isfinite(logits).all():
            assert_all_finite(features, input_name="X")
        return logits[:, 0] if logits.shape[1] == 1 else logits

    def decision_function(self, X: Any, *, X_sd: Any = None) -> np.ndarray:
        """The log odds of `classes_[1]`, (m,); or each class's score, (m, K)."""
        return self._logits(self._read(X, X_sd))

    def predict(self, X: Any, *, X_sd: Any = None) -> np.ndarray:
        """The likeliest of `classes_` for each row."""
        logits = self.decision_function(X, X_sd=X_sd)
        return self.classes_.take(logits > 0 if logits.ndim == 1 else logits.argmax(axis=1))

    def predict_proba(self, X: Any, *, X_sd: Any = None) -> np.ndarray:
        """Each class's probability, (m, K). Error bars pull it towards the base rate."""
        logits = self.decision_function(X, X_sd=X_sd)
        if logits.ndim == 1:
            return special.expit(np.column_stack([-logits, logits]))
        return special.softmax(logits, axis=1)

    def predict_log_proba(self, X: Any, *, X_sd: Any = None) -> np.ndarray:
        """The logarithm of `predict_proba`, finite however sure the model is."""
        return log_probabilities(self.decision_function(X, X_sd=X_sd))

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, X_sd: Any = None) -> float:
        """The share of rows predicted rightly."""
        return float(accuracy_score(y, self.predict(X, X_sd=X_sd), sample_weight=sample_weight))

    def summary(
        self, X: Any, y: Any, sample_weight: Any = None, *, X_sd: Any = None, **options: Any
    ) -> Any:
        """`ulr_jax.summary`, for the data that the estimator was fitted to."""
        features, y = self._read(X, X_sd), np.asarray(y)
        unknown = ~np.isin(y, self.classes_)
        if unknown.any():
            raise ValueError(f"y holds {y[unknown][0]!r}, which is not in classes_")
        model = dataclasses.replace(self.model_, classes=np.arange(len(self.classes_)))
        with jax.enable_x64(model.coef.dtype == np.float64):
            codes = np.searchsorted(self.classes_, y)
            return ulr_jax.summary(model, features, codes, weights=sample_weight, **options)

    def sparsify(self) -> Self:
        """Stores `coef_` as a sparse array."""
        check_is_fitted(self)
        self.coef_ = sparse.csr_array(self.coef_)
        return self

    def densify(self) -> Self:
        """Undoes `sparsify`."""
        check_is_fitted(self)
        self.coef_ = self.coef_.toarray() if sparse.issparse(self.coef_) else self.coef_
        return self


def log_probabilities(logits: np.ndarray) -> np.ndarray:
    """(m, K), from what `decision_function` returns."""
    if logits.ndim == 1:
        return special.log_expit(np.column_stack([-logits, logits]))
    return special.log_softmax(logits, axis=1)
