"""The bootstrap, and the counts that it draws."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from sklearn.linear_model import LogisticRegression

import ulr_jax as ulr
from tests.cases import simulate, table
from ulr_jax.inference import bootstrapping, prediction
from ulr_jax.inference.resampling import random_words, resampler

KEY = jax.random.key(0)
SEEDS = np.random.default_rng(0).integers(0, 2**32, (20_000, 2), np.uint32)
FOUR_ROWS = np.array([[0.0], [0], [1], [1], [1e6]]), np.array([1, 0, 1, 0, 1])
T_SE = np.sqrt(2 / 10 + 2 / 30)


def counts_of(rows, weights=None, groups=None, group_count=0, seeds=SEEDS):
    def draw(seeds, weights, groups):
        return jax.vmap(resampler(rows, weights, groups, group_count))(seeds)

    return np.asarray(jax.jit(draw)(seeds, weights, groups), float)


def test_words_are_uniform_and_independent():
    words = np.asarray(jax.jit(jax.vmap(lambda seed: random_words(seed, 2**14)))(SEEDS[:32]))
    for shift in range(0, 32, 4):
        digits = words >> shift & 15
        for first, second in ((digits[:, ::2], digits[:, 1::2]), (digits[::2], digits[1::2])):
            assert stats.chisquare(np.bincount((16 * first + second).ravel())).pvalue > 1e-4


@pytest.mark.parametrize("weights", [None, np.array([0.3, 0, 2.2, 1, 0.5, 7, 0, 1])])
def test_counts_are_multinomial(weights):
    counts = counts_of(8, weights)
    means = np.ones(8) if weights is None else weights
    assert_array_equal(counts.sum(axis=1), round(means.sum()))
    assert not counts[:, means == 0].any()
    assert_allclose(counts.mean(axis=0), means, atol=0.04)
    assert_allclose(
        np.cov(counts.T), np.diag(means) - np.outer(means, means) / means.sum(), atol=0.1
    )


def test_large_totals_give_poisson_counts():
    means = np.array([0, 0.01, 1, 10, 30, 31, 1e3, 1e9])
    counts = counts_of(8, means)
    assert not counts[:, 0].any()
    for mean, drawn in zip(means[1:], counts.T[1:], strict=True):
        values, seen = np.unique(drawn, return_counts=True)
        assert abs(seen.cumsum() / len(drawn) - stats.poisson.cdf(values, mean)).max() < 0.013


def test_groups_are_drawn_whole_and_empty_ones_never():
    groups, weights = np.array([0, 0, 1, 2, 2, 2, 3, 3]), np.array([1.0, 2, 0, 1, 1, 3, 0, 1])
    times = counts_of(8, weights, groups, 8) / np.maximum(weights, 1)
    assert_array_equal(times[:, [0, 3, 3]], times[:, [1, 4, 5]])
    assert_array_equal(times[:, [0, 3, 7]].sum(axis=1), 3)
    assert_allclose(times.mean(axis=0), weights > 0, atol=0.02)


def first_counts(rows, draws):
    return counts_of(rows, seeds=bootstrapping.draw_seeds(KEY, draws))


@pytest.mark.parametrize("classes", [None, 3])
def test_each_draw_is_scikit_learns_fit_to_its_sample(classes):
    X, y = simulate(rows=80, columns=2, classes=classes)
    boot = ulr.bootstrap(KEY, X, y, draws=6, l2=0.05, standardize=True, num_classes=classes)
    for draw, counts in enumerate(first_counts(80, 6)):
        rows = np.repeat(np.arange(80), counts.astype(int))
        sd = X[rows].std(axis=0)
        reference = LogisticRegression(C=1 / 4, tol=1e-9).fit(X[rows] / sd, y[rows])
        assert_allclose(boot.coef[draw], (reference.coef_ / sd).squeeze(), atol=5e-4)
    low, high = ulr.predict_interval(boot, X[:4], level=0.5)
    drawn = [ulr.predict_proba(boot.models[draw], X[:4]) for draw in range(6)]
    assert_allclose([low, high], np.quantile(drawn, [0.25, 0.75], axis=0), atol=1e-5)
    assert len(boot.to_frame()) == 3 * (classes or 1)


@pytest.mark.slow
def test_sparse_lasso_draws():
    X, y = simulate(rows=80, columns=2)
    X = np.where(X > 0, X, 0)
    boot = ulr.bootstrap(KEY, sparse.csr_array(X), y, draws=6, l1=0.03)
    for draw, counts in enumerate(first_counts(80, 6)):
        reference = LogisticRegression(
            C=1 / 2.4, l1_ratio=1, solver="saga", tol=1e-8, max_iter=10**5, random_state=0
        )
        assert_allclose(boot.coef[draw], reference.fit(X, y, counts).coef_[0], atol=1e-3)


@pytest.mark.slow
def test_four_weighted_rows_behave_as_their_eighty():
    boot = ulr.bootstrap(KEY, *table())
    assert boot.coef.shape == (1000, 1)
    assert_allclose(boot.se, T_SE, rtol=0.1)
    assert_allclose(boot.interval(0.9), np.quantile(boot.coef, [0.05, 0.95], axis=0), rtol=1e-5)
    weighted = ulr.bootstrap(KEY, *FOUR_ROWS, weights=[10, 30, 30, 10, 0])
    assert_allclose(weighted.coef, boot.coef, atol=1e-3)


def test_millions_of_units():
    boot = ulr.bootstrap(KEY, *FOUR_ROWS, weights=[100, 1e7, 200, 1e7, 0])
    assert_allclose(boot.se, np.sqrt(1 / 100 + 1 / 200), rtol=0.08)


def test_copies_within_a_group_add_no_information():
    x, y = table()
    rows = np.repeat(np.arange(80), 3)
    by_group = jax.jit(lambda groups: ulr.bootstrap(KEY, x[rows], y[rows], groups=groups).coef)
    assert_allclose(by_group(7 * rows), ulr.bootstrap(KEY, x, y).coef, atol=1e-3)


def test_draws_do_not_depend_on_the_block_or_their_number(monkeypatch):
    expected = ulr.bootstrap(KEY, *table()).coef[:7]
    monkeypatch.setattr(bootstrapping, "samples_per_block", lambda task: 3)
    assert_allclose(ulr.bootstrap(KEY, *table(), draws=7).coef, expected, atol=1e-3)
    assert not np.allclose(ulr.bootstrap(jax.random.key(1), *table(), draws=7).coef, expected)


def test_unconverged_draws_are_counted():
    with pytest.warns(ulr.ConvergenceWarning, match=r"\d+ of 1000 fits ran out of steps"):
        boot = ulr.bootstrap(KEY, *table(), max_steps=1)
    assert (boot.status == ulr.Status.MAX_STEPS).mean() > 0.9
    assert "MAX_STEPS" in repr(boot)


def test_separated_draws_widen_the_interval_and_stay_out_of_the_error():
    with pytest.warns(ulr.ConvergenceWarning, match="separated"):
        boot = ulr.bootstrap(KEY, *table((20, 38)))
    settled = np.asarray(boot.coef)[np.asarray(boot.status) == 0]
    assert_allclose((boot.status == ulr.Status.SEPARATED).mean(), (78 / 80) ** 80, atol=0.035)
    assert boot.high > settled.max()
    assert_allclose(boot.se, settled.std(ddof=1), rtol=1e-4)


def test_prediction_in_blocks_keeps_float64_rows_whole(monkeypatch):
    x, y = table()
    expected = ulr.predict_interval(ulr.bootstrap(KEY, x, y), x[36:44])
    monkeypatch.setattr(prediction, "_BLOCK_CELLS", 4000)
    dates = 2460000 + x / 10
    actual = ulr.predict_interval(ulr.bootstrap(KEY, dates, y), dates[36:44])
    assert_allclose(actual, expected, atol=1e-4)
    assert (expected[0] < jnp.repeat(jnp.array([0.25, 0.75]), 4)).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"draws": 0}, "at least 1"),
        ({"draws": 10**12}, "at most"),
        ({"key": 0}, "random key"),
        ({"groups": np.arange(3)}, r"shape \(80,\)"),
        ({"weights": np.full(80, 1 / 80), "sampling_weights": False}, "too few units"),
        ({"y": np.zeros(80, int)}, "one class"),
    ],
)
def test_refusals(change, message):
    x, y = table()
    with pytest.raises(ValueError, match=message):
        ulr.bootstrap(**{"key": KEY, "X": x, "y": y} | change)
