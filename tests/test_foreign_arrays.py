"""Arrays of other libraries, and arrays that stay on an accelerator, as far as a CPU can show."""

import array_api_strict as xp
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from cases import simulate
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context

import ulr_jax as ulr
from ulr_jax.sklearn import LogisticRegression, LogisticRegressionCV
from ulr_jax.tracing import as_array

X, Y = simulate(rows=200, columns=3)
ELSEWHERE = xp.Device("device1")  # Like a GPU's, its arrays refuse `np.asarray`.


def foreign(array):
    return xp.asarray(array, device=ELSEWHERE)


@pytest.fixture
def accelerator(monkeypatch):
    """Arrays take the way that those in a GPU's memory do."""
    monkeypatch.setattr("ulr_jax.programs.default_platform", lambda: "gpu")
    monkeypatch.setattr("ulr_jax.foreign._on_host", lambda value: False)


def test_foreign_arrays_give_the_fits_of_numpy():
    weights, sd = np.arange(200) % 3, np.full(X.shape, 0.2)
    model = ulr.fit(foreign(X), foreign(Y), weights=foreign(weights))
    assert_array_equal(model.coef, ulr.fit(X, Y, weights=weights).coef)
    assert_array_equal(ulr.predict(model, foreign(X)), ulr.predict(model, X))
    assert_array_equal(ulr.Gaussian(foreign(X), foreign(sd)).value, X)


def test_only_numbers_that_jax_would_round_leave_the_device(accelerator):
    for kept in (X.astype(np.float32), Y.astype(np.int64), Y > 0):
        found = as_array(foreign(kept), "X")
        assert isinstance(found, jax.Array)
        assert_array_equal(found, kept)
    for digits in (1e9 + X.astype(float), 2**40 + Y.astype(np.int64)):
        assert_array_equal(as_array(foreign(digits), "X"), digits, strict=True)


def test_features_on_an_accelerator_never_come_to_the_host(accelerator, monkeypatch):
    features, convert = jnp.asarray(X, np.float32), np.asarray

    def guarded(value, *args, **keywords):
        assert not (isinstance(value, jax.Array) and value.shape == X.shape)
        return convert(value, *args, **keywords)

    monkeypatch.setattr(np, "asarray", guarded)
    fitted = LogisticRegression(C=np.inf).fit(features, jnp.asarray(Y))
    probabilities = fitted.predict_proba(features)
    monkeypatch.setattr(np, "asarray", convert)  # A summary describes the features on the host.
    errors = fitted.summary(features, Y).se
    monkeypatch.undo()
    expected = LogisticRegression(C=np.inf).fit(X, Y)
    assert_allclose(probabilities, expected.predict_proba(X), atol=1e-4)
    assert_allclose(errors, expected.summary(X, Y).se, rtol=1e-3)


@pytest.mark.parametrize("estimator", [LogisticRegression(), LogisticRegressionCV(Cs=[0.1, 1.0])])
def test_under_dispatch_results_follow_the_features(estimator, monkeypatch):
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")
    expected = estimator.fit(X, Y).predict_proba(X)
    with config_context(array_api_dispatch=True):
        found = estimator.fit(foreign(X), foreign(Y)).predict_proba(foreign(X))
        assert found.device == estimator.coef_.device == ELSEWHERE
        with pytest.raises(ValueError, match="same namespace"):
            estimator.predict(X)
    assert_array_equal(np.from_dlpack(found), expected)
    assert_array_equal(estimator.predict_proba(X), expected)
