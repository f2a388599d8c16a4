"""Inference for features with errors."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, logit

import ulr_jax as ulr
from bench.coverage import KINDS, coverage, run_studies
from tests.cases import table


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.slow
def test_intervals_cover_the_truth_in_a_thousand_studies(kind, one_normal):
    status, fits = run_studies(kind, plain=False)
    assert not np.any(status)
    shares = coverage(*fits["latent"][2:])
    assert ((shares >= 0.93) & (shares <= 0.97)).all(), shares


def test_exact_readings_give_the_plain_errors():
    x, y = table()
    X = ulr.Gaussian(x, 0, names=["dose"])
    result = ulr.summary(ulr.fit(X, y), X, y)
    assert_allclose([result.se[0], result.plain.se[0]], 0.5164, rtol=1e-3)
    assert result.plain.names == ("dose",)
    assert "plain_se" in str(result)


def test_a_column_without_signal_is_named():
    x, y = table()
    X = ulr.Gaussian(x, 5.0, names=["dose"])
    with pytest.warns(ulr.ConvergenceWarning):
        result = ulr.summary(ulr.fit(X, y), X, y, plain=False)
    assert np.isnan(result.se).all()
    assert "no signal in dose" in str(result)


@pytest.fixture(scope="module")
def study():
    """So few second readings that the error variance is much of the slope's uncertainty."""
    rng = np.random.default_rng(0)
    truth = rng.normal(size=3000)
    readings = truth[:, None, None] + 0.6 * rng.normal(size=(3000, 1, 2))
    readings[100:, :, 1] = np.nan
    return ulr.Replicates(readings), rng.random(3000) < expit(truth)


@pytest.mark.slow
def test_wald_intervals_agree_with_the_bootstrap(study, one_normal):
    X, y = study
    model = ulr.fit(X, y)
    # In another order the rows have another frame than the model's.
    result = ulr.summary(model, X[::-1], y[::-1], plain=False)
    boot = ulr.bootstrap(jax.random.key(0), X, y, draws=400)
    assert_allclose(result.se, boot.se, rtol=0.12)
    # The error variance matters little to a row like the training rows, and much to a precise one.
    new = ulr.Gaussian([[2.0]], 0), ulr.Replicates([[[2.0, np.nan]]])
    for row in new:
        wald, drawn = (np.ptp(logit(ulr.predict_interval(fit, row))) for fit in (result, boot))
        assert_allclose(wald, drawn, rtol=0.15)


@pytest.mark.slow
def test_simex_errors_match_the_published_ones(data_folder, one_normal):
    data = np.genfromtxt(data_folder / "uncertain/framingham.csv", delimiter=",", names=True)
    pressure = np.log(np.mean([data[f"SBP{visit}"] for visit in (21, 22, 31, 32)], axis=0) - 50)
    values = np.c_[pressure, data["CHOLEST3"], data["AGE"], data["SMOKE"]]
    X, y = ulr.Gaussian(values, [0.006295**0.5, 0, 0, 0]), data["FIRSTCHD"]
    result = ulr.summary(ulr.fit(X, y, method="simex"), X, y, plain=False)
    assert result.kind == "robust"
    assert_allclose(result.se[::3], [0.456, 0.251], rtol=0.1)
