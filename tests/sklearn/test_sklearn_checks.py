"""scikit-learn's own conformance checks."""

from sklearn.utils.estimator_checks import parametrize_with_checks

from ulr_jax.sklearn import LogisticRegression, LogisticRegressionCV

# Without ratios the legacy `l1_ratios_` is [None], which no other array library can hold.
SEARCH = LogisticRegressionCV(Cs=[0.1, 10.0], l1_ratios=[0.0], cv=3)


@parametrize_with_checks([LogisticRegression(), SEARCH])
def test_estimator_passes(estimator, check, monkeypatch):
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")  # Without it, the array API checks are skipped.
    check(estimator)
