"""What both estimators do once they are fitted."""

import dataclasses
from typing import Any, ClassVar, Self

import jax
import numpy as np
from scipy import sparse, special
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils import Tags, assert_all_finite
from sklearn.utils.validation import check_is_fitted

from ulr_jax import Model, predict_logit, summary
from ulr_jax.data.rows import check_rows
from ulr_jax.data.tables import read_ids
from ulr_jax.fitting.model import exact_intercept
from ulr_jax.foreign import to_host
from ulr_jax.sklearn.array_api import takes_any_array
from ulr_jax.sklearn.features import is_uncertain, read_features
from ulr_jax.sklearn.inputs import read_weights

_BLOCK_CELLS = 2**16


class Classifier(ClassifierMixin, BaseEstimator):
    """Exact features on the host are scored with NumPy from `coef_`, others by the core."""

    # Error bars are asked for by default: a fit without them would be a different model.
    __metadata_request__fit: ClassVar = {"X_sd": True}
    __metadata_request__predict: ClassVar = {"X_sd": True}
    __metadata_request__predict_proba: ClassVar = {"X_sd": True}
    __metadata_request__predict_log_proba: ClassVar = {"X_sd": True}
    __metadata_request__decision_function: ClassVar = {"X_sd": True}
    __metadata_request__score: ClassVar = {"X_sd": True}

    coef_: Any
    n_features_in_: int
    sd_columns: Any

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.array_api_support = True
        tags.input_tags.sparse = self.sd_columns is None
        tags.input_tags.allow_nan = self.sd_columns is not None
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coef_")

    def _adopt(self, model: Model, classes: np.ndarray, kept: np.ndarray) -> None:
        """`kept` marks the columns of X that the model has. The others get the coefficient 0."""
        kept = kept if model.terms is None else np.ones(model.coef.shape[-1], bool)
        self._model, self._dropped = model, tuple(np.flatnonzero(~kept).tolist())
        self.classes_, self.solver_ = classes, model.solver
        self.intercept_ = np.atleast_1d(exact_intercept(model))
        self.coef_ = np.zeros((len(self.intercept_), len(kept)))
        self.coef_[:, kept] = model.coef

    @property
    def model_(self) -> Model:
        """The `ulr_jax.Model`, with whatever has since been done to `coef_` and `intercept_`."""
        model = self._model
        edits: dict[str, Any] = {}
        coef = np.atleast_2d(self._dense_coef())
        dropped, intercept = list(self._dropped), np.asarray(to_host(self.intercept_))
        if coef[:, dropped].any():
            raise ValueError("coef_ must stay 0 for the columns of error bars in sd_columns")
        coef = np.delete(coef, dropped, axis=1).reshape(model.coef.shape).astype(model.coef.dtype)
        if not np.array_equal(coef, model.coef):
            edits["coef"] = coef
        # A device without float64 has rounded the intercept, which is no edit.
        fitted = np.atleast_1d(exact_intercept(model))
        if not np.array_equal(intercept, fitted.astype(np.result_type(intercept, np.float32))):
            edits["intercept"] = intercept.astype(float).reshape(model.intercept.shape)
        return dataclasses.replace(model, **edits) if edits else model

    def _dense_coef(self) -> np.ndarray:
        coef = self.coef_
        return coef.toarray() if sparse.issparse(coef) else np.asarray(to_host(coef))

    def _precision(self) -> Any:
        return jax.enable_x64(self._model.coef.dtype == np.float64)

    def _read(self, X: Any, X_sd: Any, **others: Any) -> Any:
        check_is_fitted(self)
        features = read_features(self, X, X_sd, reset=False, **others).values
        method = self._model.method if hasattr(self, "_model") else None
        if method is not None and not is_uncertain(features):
            raise ValueError(
                "the model was fitted with error bars: pass X_sd=, or X_sd=0 for exact readings."
                " In a search or cross-validation, put the errors in X (sd_columns=, or"
                " ulr_jax.Gaussian), since X_sd reaches the scores only with metadata routing on"
                " and the default scoring or scorer_with_errors"
            )
        return features

    def _logits(self, features: Any) -> np.ndarray:
        has_terms = hasattr(self, "_model") and self._model.terms is not None
        if is_uncertain(features) or isinstance(features, jax.Array) or has_terms:
            with self._precision():
                return np.asarray(predict_logit(self.model_, features), float)
        coef = self._dense_coef().T
        with np.errstate(invalid="ignore"):
            if sparse.issparse(features) or features.dtype == np.float64:
                logits = features @ coef
            else:  # NumPy would widen the whole matrix at once.
                step = max(1, _BLOCK_CELLS // features.shape[1])
                starts = range(0, len(features), step)
                logits = np.concatenate([features[at : at + step] @ coef for at in starts])
        logits = logits + to_host(self.intercept_)
        if not np.isfinite(logits).all():
            assert_all_finite(features, input_name="X")
        return logits[:, 0] if logits.shape[1] == 1 else logits

    @takes_any_array
    def decision_function(self, X: Any, *, X_sd: Any = None) -> np.ndarray:
        """The log odds of `classes_[1]`, (m,); or each class's score, (m, K)."""
        return self._logits(self._read(X, X_sd))

    @takes_any_array
    def predict(self, X: Any, *, X_sd: Any = None) -> np.ndarray:
        """The likeliest of `classes_` for each row."""
        logits = self.decision_function(X, X_sd=X_sd)
        likeliest = logits > 0 if logits.ndim == 1 else logits.argmax(axis=1)
        return to_host(self.classes_).take(likeliest)

    @takes_any_array
    def predict_proba(self, X: Any, *, X_sd: Any = None) -> np.ndarray:
        """Each class's probability, (m, K). Error bars pull it towards the base rate."""
        logits = self.decision_function(X, X_sd=X_sd)
        if logits.ndim == 1:
            return special.expit(np.column_stack([-logits, logits]))
        return special.softmax(logits, axis=1)

    @takes_any_array
    def predict_log_proba(self, X: Any, *, X_sd: Any = None) -> np.ndarray:
        """The logarithm of `predict_proba`, finite however sure the model is."""
        return log_probabilities(self.decision_function(X, X_sd=X_sd))

    @takes_any_array
    def score(self, X: Any, y: Any, sample_weight: Any = None, *, X_sd: Any = None) -> float:
        """The share of rows predicted rightly."""
        check_rows(X=X, y=y, sample_weight=sample_weight)
        y = read_ids(y, "y")
        weights = read_weights(sample_weight, len(y))
        return float(accuracy_score(y, self.predict(X, X_sd=X_sd), sample_weight=weights))

    @takes_any_array
    def summary(
        self, X: Any, y: Any, sample_weight: Any = None, *, X_sd: Any = None, **options: Any
    ) -> Any:
        """`ulr_jax.summary`, for the data that the estimator was fitted to."""
        features = self._read(
            X, X_sd, y=y, sample_weight=sample_weight, groups=options.get("groups")
        )
        y = read_ids(y, "y")
        classes = to_host(self.classes_)
        unknown = ~np.isin(y, classes)
        if unknown.any():
            raise ValueError(f"y holds {y[unknown][0]!r}, which is not in classes_")
        model = dataclasses.replace(self.model_, classes=np.arange(len(classes)))
        with self._precision():
            codes = np.searchsorted(classes, y)
            return summary(model, features, codes, weights=sample_weight, **options)

    def sparsify(self) -> Self:
        """Stores `coef_` as a sparse array."""
        check_is_fitted(self)
        self.coef_ = sparse.csr_array(to_host(self.coef_))
        return self

    def densify(self) -> Self:
        """Undoes `sparsify`."""
        check_is_fitted(self)
        self.coef_ = self._dense_coef()
        return self


def log_probabilities(logits: np.ndarray) -> np.ndarray:
    """(m, K), from what `decision_function` returns."""
    if logits.ndim == 1:
        return special.log_expit(np.column_stack([-logits, logits]))
    return special.log_softmax(logits, axis=1)
