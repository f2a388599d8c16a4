"""Scores for models that need error bars to predict."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import get_scorer
from sklearn.utils.metadata_routing import MetadataRequest

from ulr_jax.data.rows import check_rows


def scorer_with_errors(scoring: Any) -> "ScorerWithErrors":
    """One of scikit-learn's scorers, made to ask for `X_sd` and to predict with it.

    Args:
        scoring: A name such as "neg_log_loss", or a scorer. Routing must be switched on, with
            `sklearn.set_config(enable_metadata_routing=True)`.
    """
    return ScorerWithErrors(get_scorer(scoring))


class ScorerWithErrors:
    """What `scorer_with_errors` returns. It also takes `sample_weight`, if there is any."""

    def __init__(self, scorer: Any) -> None:
        self.scorer = scorer

    def __call__(
        self, estimator: Any, X: Any, y: Any, *, X_sd: Any = None, sample_weight: Any = None
    ) -> float:
        check_rows(X=X, y=y, sample_weight=sample_weight)
        bound = estimator if X_sd is None else _WithErrors(estimator, X_sd)
        weighted = {} if sample_weight is None else {"sample_weight": sample_weight}
        return float(self.scorer(bound, X, y, **weighted))

    def __repr__(self) -> str:
        return f"scorer_with_errors({self.scorer!r})"

    def get_metadata_routing(self) -> MetadataRequest:
        request = MetadataRequest(owner=repr(self))
        request.score.add_request(param="X_sd", alias=True)
        request.score.add_request(param="sample_weight", alias=True)
        return request


class _WithErrors(ClassifierMixin, BaseEstimator):
    """A fitted classifier, bound to the error bars of the rows that it will be asked about."""

    def __init__(self, estimator: Any, X_sd: Any) -> None:
        self.estimator = estimator
        self.X_sd = X_sd

    @property
    def classes_(self) -> np.ndarray:
        return self.estimator.classes_

    def _call(self, method: str, X: Any) -> np.ndarray:
        return getattr(self.estimator, method)(X, X_sd=self.X_sd)

    def predict(self, X: Any) -> np.ndarray:
        return self._call("predict", X)

    def predict_proba(self, X: Any) -> np.ndarray:
        return self._call("predict_proba", X)

    def decision_function(self, X: Any) -> np.ndarray:
        return self._call("decision_function", X)
