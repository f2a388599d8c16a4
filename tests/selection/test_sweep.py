"""The paper's sweep."""

import jax
import numpy as np
import pytest
from cases import relative_error, simulate
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import ulr_jax as ulr

KEY = jax.random.key(0)
X, Y = simulate(rows=90, columns=4)
METHODS = (*ulr.PAPER_METHODS, "pdf-mass")
OPTIONS = {"w": (0.1, 1.0), "methods": METHODS, "folds": 3, "l1": (0.05, 1e-3), "details": True}


@pytest.fixture(scope="module")
def result():
    return ulr.sweep(KEY, X, Y, repeats=2, **OPTIONS)


def test_shapes_and_tables(result):
    assert result.accuracy.shape == result.status.shape == (2, 6, 2, 2, 3)
    assert_array_equal(result.auc[:, 0, 0], result.auc[:, 0, 1])
    frame = result.to_frame().set_index(["l1", "method", "w", "repeat", "fold"])
    assert frame.log_loss[0.001, "mle-uniform", 0.1, 1, 2] == result.log_loss[1, 2, 0, 1, 2]
    assert set(frame.status) == {"CONVERGED"}
    assert len(result.summary()) == 24
    assert "mle-gaussian" in result._repr_html_()


@pytest.mark.parametrize("method", METHODS)
def test_any_fold_equals_that_fold_alone(result, method):
    features = np.asarray(ulr.sweep_features(KEY, X, method, 1.0, repeat=1))
    for penalty, fold in np.ndindex(2, 3):
        train = np.asarray(result.fold_ids[1] != fold)
        model = ulr.fit(features[train], Y[train], l1=OPTIONS["l1"][penalty], standardize=True)
        at = (penalty, METHODS.index(method), 1, 1, fold)
        assert np.linalg.norm(result.coef[at] - model.coef) <= 1e-3 * np.linalg.norm(model.coef)
        assert_allclose(result.intercept[at], model.intercept, rtol=1e-3, atol=1e-3)
        assert_allclose(
            result.accuracy[at], np.mean(ulr.predict(model, features[~train]) == Y[~train])
        )


@pytest.mark.parametrize("method", ["average", *ulr.PAPER_METHODS[1:]])
def test_noise_has_the_law_of_the_method_on_real_samples(method):
    x, rng = np.linspace(0, 8, 1500)[:, None], np.random.default_rng(0)
    if method.endswith("uniform"):
        samples = rng.uniform(-(3**0.5), 3**0.5, (1500, 100)) * 8 * 0.5 / 12
    else:
        samples = rng.normal(size=(1500, 100)) * 0.25 * 8 * 0.5
    noise = ulr.sweep_features(KEY, x, method, 0.5) - x
    assert stats.ks_2samp(noise[:, 0], ulr.point_estimate(samples, method)).pvalue > 0.01


def test_paired_interval(result):
    differences = np.asarray(result.log_loss[1, 3, 1] - result.log_loss[1, 0, 1]).ravel()
    error = np.sqrt(differences.var(ddof=1) * (1 / 6 + 1 / 2))
    expected = stats.t.interval(0.95, 5, differences.mean(), error)
    estimate = result.difference("log_loss")
    assert_allclose([estimate.low[1, 3, 1], estimate.high[1, 3, 1]], expected, rtol=1e-4)


def test_parts_equal_the_whole(result):
    later = ulr.sweep(KEY, X, Y, repeats=2, first_repeat=1, **OPTIONS)
    assert_array_equal(later.fold_ids[0], result.fold_ids[1])
    assert relative_error(later.log_loss[..., 0, :], result.log_loss[..., 1, :]) < 1e-6


@pytest.mark.slow
def test_one_program_in_bounded_memory():
    def lowered(repeats):
        def run(key, x, y, w, l1):
            return ulr.sweep(key, x, y, w=w, l1=l1, repeats=repeats).difference().mean

        return jax.jit(run).lower(KEY, X, Y, np.array([0.1, 0.2]), 1e-3)

    few, many = lowered(20), lowered(200)
    assert "callback" not in few.as_text()
    small, large = (
        program.compile().memory_analysis().temp_size_in_bytes for program in (few, many)
    )
    if jax.default_backend() == "cpu":  # An accelerator's block holds all of these repeats.
        results = 200 * (5 * 2 * 10 * 5 + len(Y)) * 4
        assert large - small < 2 * results


def test_unfinished_fits_are_counted():
    with pytest.warns(ulr.ConvergenceWarning, match=r"\d+ of 144 fits ran out of steps"):
        result = ulr.sweep(KEY, X, Y, repeats=2, max_steps=1, **OPTIONS)
    assert result.summary().not_converged.sum() == (result.status == ulr.Status.MAX_STEPS).sum() > 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"w": [-0.1]}, "w must be"),
        ({"methods": ["mle"]}, "one of"),
        ({"samples": 0}, "at least 1"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        ulr.sweep(KEY, X, Y, **options)
