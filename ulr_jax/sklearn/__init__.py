"""scikit-learn estimators over `ulr_jax.fit`, which also take error bars."""

from ulr_jax.sklearn.estimator import LogisticRegression
from ulr_jax.sklearn.estimator_cv import LogisticRegressionCV
from ulr_jax.sklearn.scoring import scorer_with_errors

__all__ = ["LogisticRegression", "LogisticRegressionCV", "scorer_with_errors"]
