"""scikit-learn's own conformance checks."""

from sklearn.utils.estimator_checks import parametrize_with_checks

from ulr_jax.sklearn import LogisticRegression, LogisticRegressionCV


@parametrize_with_checks([LogisticRegression(), LogisticRegressionCV(Cs=[0.1, 10.0], cv=3)])
def test_estimator_passes(estimator, check):
    check(estimator)
