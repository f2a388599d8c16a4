"""Study designs: errors that are learned from validation rows, repeats or an outside estimate."""

import warnings

import jax
import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import optimize, stats
from scipy.special import expit

import ulr_jax as ulr
from bench import design_worlds as worlds
from bench.designs import WORLDS, coverage, estimates
from ulr_jax.fitting import prepare
from ulr_jax.inference.units import PROBES
from ulr_jax.measurement.substudies import Visits, find
from ulr_jax.population.instruments.chosen_repeats import repeated_by_reading

KEY = jax.random.key(0)


def study(name, rows=4000, seed=0):
    return WORLDS[name](np.random.default_rng(seed), rows)


# These share a few programs, and fit their populations in NumPy.
QUICK = [
    "questionnaire",
    "questionnaire, high readings validated more",
    "questionnaire, biased by z",
    "questionnaire, reversed",
    "questionnaire, weak",
    "assay, errors of 40%",
    "two questionnaires",
    "exposure, accuracy given",
    "exposure, cases validated more",
    "exposure, positives validated more",
    "exposure, validated by z",
    "exposure, z noisy",
    "exposure, missing by label",
    "errors correlated 0.8",
    "unequal repeats",
    "errors of 30%, shift of 20%",
    "second visit higher",
    "reliability",
    "odd instrument, a tenth are wild",
    "odd instrument, it has a floor",
    "odd instrument, noise grows with the size of x; skewed, by label",
    "odd instrument, it is convex; z noisy, by reading",
    "repeats chosen by top, shift 0.8",
    "repeats chosen by ends, shift 0",
]


@pytest.mark.parametrize("name", QUICK)
def test_the_mean_fit_is_that_to_the_true_values(name):
    gaps = []
    for seed in range(24):
        X, y, truth, _ = study(name, seed=seed)
        gaps.append(estimates(ulr.fit(X, y)) - estimates(ulr.fit(truth, y)))
    assert (abs(np.mean(gaps, axis=0)) < 0.06).all(), np.mean(gaps, axis=0)


@pytest.mark.slow
def test_intervals_allow_for_an_estimated_sd(one_normal):
    shares, failed = coverage(WORLDS["sd from 30 pairs"], rows=4000, studies=100)
    assert shares.min() >= 0.9 and failed <= 2


def test_rubins_rules_against_statsmodels():
    X, y, *_ = worlds.imputed(np.random.default_rng(0), 1000, count=5)
    draws, z = X.parts[0].draws[:, 0], X.parts[1].value
    fits = [sm.Logit(y, np.c_[x, z, np.ones(1000)]).fit(disp=0) for x in draws.T]
    coefs = np.array([fit.params for fit in fits])
    within, between = np.mean([fit.cov_params() for fit in fits], 0), 1.2 * np.cov(coefs.T)
    se, mean = np.sqrt(np.diag(within + between))[:2], coefs.mean(axis=0)[:2]
    t = stats.t(4 * (1 + np.diag(within) / np.diag(between))[:2] ** 2)
    model = ulr.fit(X, y)
    table = ulr.summary(model, X, y)
    assert_allclose(table.covariance, within + between, rtol=2e-3, atol=1e-6)
    assert_allclose([table.coef, table.low], [mean, mean - t.ppf(0.975) * se], rtol=2e-3)
    assert_allclose([table.p_value, table.tests.p_value], [2 * t.sf(mean / se)] * 2, rtol=0.05)
    assert_allclose(np.square(table.changes.coef).sum(axis=0), se**2, rtol=2e-3)
    assert "Pooled over 5 imputations" in str(table) and np.isnan(table.aic)
    assert_allclose(ulr.bootstrap(KEY, X, y, draws=200).se, se, rtol=0.2)
    for call in (ulr.predict, ulr.posterior):
        with pytest.raises(ValueError, match="give the label away"):
            call(model, X)
    with pytest.raises(ValueError, match="give the label away"):
        ulr.cross_validate(KEY, X, y, fold_ids=np.arange(1000) % 2)
    with pytest.raises(ValueError, match="not the optimum"):
        ulr.summary(model, X, ~y)


def test_a_misclassified_fit_is_the_maximum_likelihood_one():
    X, y, *_ = study("exposure, accuracy given")
    w, z = X.parts[0].value[:, 0], X.parts[1].value[:, 0]

    def halves(slopes):
        rate = expit(slopes[0] * z + slopes[1])
        return np.array([(1 - rate) * np.where(w, 0.1, 0.9), rate * np.where(w, 0.8, 0.2)])

    prior = halves(optimize.minimize(lambda s: -np.log(halves(s).sum(0)).sum(), [0, 0]).x)
    prior /= prior.sum(axis=0)

    def risk(coef):
        return (prior * expit(np.array([[0], [coef[0]]]) + coef[1] * z + coef[2])).sum(axis=0)

    best = optimize.minimize(lambda c: -stats.bernoulli.logpmf(y, risk(c)).sum(), [0, 0, 0]).x
    model = ulr.fit(X, y)
    assert_allclose(estimates(model), best, atol=3e-3)
    assert_allclose(ulr.posterior(model, X).mean[:, 0], prior[1], atol=3e-3)
    assert_allclose(ulr.predict_proba(model, X), risk(best), atol=2e-3)
    # New rows may give the truth itself, or nothing.
    rows = ulr.Gaussian([[0, 1], [1, 1], [np.nan, 1]], 0)
    assert_allclose(ulr.posterior(model, rows).mean[:, 0], [0, 1, expit(0.3)], atol=0.03)
    assert_allclose(
        ulr.predict_logit(model, rows)[:2], np.array([[0, 1, 1], [1, 1, 1]]) @ best, atol=0.01
    )


def mixed_study(rows=900, extra=100):
    """One column of each kind, and an outside study of the first two."""
    rng, total = np.random.default_rng(0), rows + extra
    x = rng.normal(size=(total, 1)) * 0.4 + rng.normal(size=(total, 6))
    x[:, 1] = x[:, 1] > 0.3
    y = np.where(np.arange(total) < rows, rng.logistic(size=total) < x @ np.full(6, 0.6), np.nan)
    readings = np.c_[
        100 + 20 * (x[:, 0] + 0.7 * rng.normal(size=total)), worlds.misread(rng, x[:, 1])
    ]
    truth = np.where(np.arange(total)[:, None] >= rows - 100, x[:, :2], np.nan)
    noise = 0.5 * (rng.normal(size=(total, 2, 2)) + rng.normal(size=(total, 1, 2)))
    stated = x[:, 4:] + 0.5 * rng.normal(size=(total, 2))
    X = ulr.join(
        ulr.Validated(readings, truth, names=["fat", "smokes"]),
        ulr.Replicates(x[:, 2:4, None] + noise + np.array([0, 0.5]), names=["sbp", "dbp"]),
        ulr.Gaussian(stated[:, :1], 0.5, df=200, names=["salt"]),
        ulr.Gaussian(stated[:, 1:], reliability=0.82, names=["score"]),
    )
    return X, y


@pytest.fixture(scope="module")
def mixed():
    X, y = mixed_study()
    with pytest.MonkeyPatch.context() as patch:  # As `one_normal` does, for the whole module.
        patch.setattr("ulr_jax.population.estimate.MAX_COLUMNS", 0)
        model = ulr.fit(X, y)
        return X, y, model, ulr.summary(model, X, y, plain=False)


@pytest.mark.slow
def test_what_was_learned_is_reported_in_the_callers_units(mixed):
    report = mixed[3].measurement
    assert mixed[3].units == 900 and report.validated[:2].tolist() == [200, 200]
    assert_allclose(
        [report.offset[0], report.slope[0], report.reading_sd[0]], [100, 20, 14], rtol=0.1
    )
    assert_allclose([report.sensitivity[1], report.specificity[1]], [0.8, 0.9], atol=0.07)
    assert_allclose(report.shift[2:4], [[0, 0.5]] * 2, atol=0.07)
    assert_allclose(report.reading_sd[2:4], 0.5**0.5, rtol=0.05)
    assert_allclose([report.error_correlation[2, 3], report.reliability[5]], [0.5, 0.82], atol=0.04)
    assert "Errors correlate: sbp with dbp" in str(report) and report.df[4] == 200
    assert not report.regressed.any()


@pytest.mark.slow
def test_a_validated_columns_interval_reaches_further_from_zero(mixed):
    table = mixed[3]
    below, above = (abs(end - table.coef) / (1.96 * table.se) for end in (table.low, table.high))
    assert_allclose([below[:2], below[2::3], above[2::3]], 1, rtol=0.02)
    assert (table.coef > 0).all() and (above[:2] > 1.001).all()


@pytest.mark.slow
def test_standard_errors_agree_with_the_bootstrap(mixed, one_normal):
    X, y, _, table = mixed
    with warnings.catch_warnings(action="ignore"):
        drawn = ulr.bootstrap(KEY, X, y, draws=150)
    assert_allclose(table.se, drawn.se, rtol=0.2)


@pytest.mark.slow
def test_a_fold_learns_from_its_own_rows(mixed, one_normal):
    X, y, *_ = mixed
    ids = np.where(np.isnan(y), 1, np.arange(1000) % 2)
    folds, kept = ulr.cross_validate(KEY, X, y, fold_ids=ids), ids == 1
    alone = ulr.fit(X, y, weights=kept)
    assert_allclose(folds.coef[0, 0], alone.coef, atol=2e-3)
    assert_allclose(folds.logits[0, ~kept], ulr.predict_logit(alone, X)[~kept], atol=5e-3)
    assert_allclose(ulr.fit(X[kept], y[kept]).coef, alone.coef, atol=2e-3)


@pytest.mark.slow
def test_a_saved_model_predicts_columns_in_any_order(mixed, tmp_path):
    X, _, model, _ = mixed
    ulr.save(tmp_path / "model.ulr", model)
    loaded, rows = ulr.load(tmp_path / "model.ulr"), X[list(X.columns[::-1])]
    assert_allclose(ulr.predict_proba(loaded, rows), ulr.predict_proba(model, X), atol=1e-6)
    assert ulr.predict_proba(loaded, X[:0]).shape == (0,)


@pytest.mark.slow
def test_errors_of_every_kind_can_be_varied(mixed, one_normal):
    X, y, model, _ = mixed
    coef = ulr.vary_errors(model, X, y, [0.01, 1]).coef
    assert_allclose(coef[1], model.coef, atol=1e-4)
    # With next to no error, each reading is taken at its word.
    assert (abs(coef[0] / coef[1] - 1) > 0.02).all() and coef[0, :2].sum() < 0.85 * coef[
        1, :2
    ].sum()


@pytest.mark.slow
def test_a_traced_fit_is_the_concrete_one(mixed, one_normal):
    X, y, model, _ = mixed
    assert_allclose(jax.jit(ulr.fit)(X, y).coef, model.coef, atol=2e-3)


def test_repeats_that_regress_to_the_mean_show_no_shift(one_normal):
    for name in ("high readings repeated, no shift", "the same, skewed"):
        X, y, *_ = study(name)
        assert not ulr.fit(X, y).population.instruments[0].shift.any()


@pytest.mark.parametrize(
    ("name", "expected"),
    [("the same, skewed", True), ("high readings repeated, shift", True), ("5% read twice", False)],
)
def test_repeats_that_a_reading_prompted_are_recognised(name, expected):
    X, y, *_ = study(name)
    readings = prepare(X, y).task.features
    visits, counts = find(Visits, readings.substudies), np.ones(len(y), np.float32)
    assert repeated_by_reading(visits, readings, counts)[0] == expected


def test_a_sound_instrument_keeps_its_line(one_normal):
    used = [
        ulr.fit(*study("questionnaire", seed=seed)[:2]).population.instruments[0].regression.used
        for seed in range(40)
    ]
    assert sum(used) <= 2


@pytest.mark.slow
def test_a_first_stage_that_rests_on_few_wild_readings_reaches_further(one_normal):
    X, y, *_ = study("odd instrument, a tenth are wild; z noisy, by reading", rows=3000)
    table = ulr.summary(ulr.fit(X, y), X, y, plain=False)
    coef, se = table.coef[0], table.se[0]
    own = np.linalg.norm(table.changes.coef[:-PROBES, 0])  # Were the instrument known.
    first = np.sqrt(se**2 - own**2)
    with_normal_tails = 1.96 * np.hypot(own, first / (1 - 1.96 * first / coef))
    assert table.high[0] - coef > 1.03 * with_normal_tails
    assert coef - table.low[0] == pytest.approx(1.96 * se, rel=0.01)


@pytest.mark.slow
def test_an_odd_instrument_is_saved_traced_and_resampled(one_normal, tmp_path):
    X, y, *_ = study("odd instrument, it has a floor; z noisy, by reading", rows=3000)
    model = ulr.fit(X, y)
    table = ulr.summary(model, X, y, plain=False)
    assert table.measurement.regressed.tolist() == [True, False]
    assert_allclose(table.se, ulr.bootstrap(KEY, X, y, draws=150).se, rtol=0.25)
    assert_allclose(jax.jit(ulr.fit)(X, y).coef, model.coef, atol=2e-3)
    ulr.save(tmp_path / "model.ulr", model)
    loaded = ulr.load(tmp_path / "model.ulr")
    assert_allclose(ulr.predict_proba(loaded, X), ulr.predict_proba(model, X), atol=1e-6)


def test_a_square_of_what_an_odd_instrument_reads():
    rng, terms, gaps = np.random.default_rng(0), "x0 + I(x0**2)", []
    for _ in range(8):
        x = rng.normal(size=(8000, 1))
        y = rng.logistic(size=8000) < (x + 0.3 * x * x)[:, 0]
        reading = worlds.INSTRUMENTS["a tenth are wild"](x[:, 0], rng)[:, None]
        X = ulr.Validated(reading, np.where(rng.random(x.shape) < 0.2, x, np.nan))
        gaps.append(ulr.fit(X, y, terms=terms).coef - ulr.fit(x, y, terms=terms).coef)
    assert (abs(np.mean(gaps, axis=0)) < 0.05).all()


@pytest.mark.parametrize("binary", [False, True])
def test_recall_bias_is_not_taken_for_an_effect(binary):
    X, y, *_ = worlds.recalled(np.random.default_rng(0), 4000, binary)
    with pytest.warns(ulr.ConvergenceWarning, match="misreport differently"):
        assert ulr.fit(X, y).status == ulr.Status.NOT_IDENTIFIED


def test_an_outside_study_needs_no_other_column():
    X, y, *_ = study("questionnaire, outside study", rows=3700)
    reading, truth, z = X.parts[0].reading, X.parts[0].truth, X.parts[1].value
    model = ulr.fit(ulr.join(X.parts[0], np.where(np.isnan(y)[:, None], np.nan, z)), y)
    line = sm.OLS(reading[3700:], sm.add_constant(truth[3700:])).fit()
    values = (reading[:3700] - line.params[0]) / line.params[1]
    by_hand = ulr.join(ulr.Gaussian(values, line.scale**0.5 / line.params[1]), z[:3700])
    assert_allclose(estimates(model), estimates(ulr.fit(by_hand, y[:3700])), atol=2e-3)


W, Y = np.tile([[0.0], [1], [1], [0]], (50, 1)), np.tile([0, 1, 0, 0, 1], 40)


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (ulr.Misclassified(W, 0.45, 0.9), "does not lie between"),
        (
            ulr.Validated(W, np.where(W == 1, np.arange(200)[:, None] % 5 > 0, np.nan)),
            "across the range",
        ),
    ],
)
def test_what_the_rows_cannot_show_is_not_identified(X, message):
    with pytest.warns(ulr.ConvergenceWarning, match=message):
        assert ulr.fit(X, Y).status == ulr.Status.NOT_IDENTIFIED


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ulr.Draws(np.ones((4, 1, 2))), "used_label"),
        (lambda: ulr.Draws(np.ones((4, 1, 1)), used_label=True), "two or more"),
        (lambda: ulr.Gaussian(W, cov=[[1]], df=5), "df goes only with sd"),
        (lambda: ulr.Gaussian(W, 1, reliability=0.5), "or reliability"),
        (lambda: ulr.Validated(W, W[:5]), "shape of reading"),
        (lambda: ulr.fit(ulr.Misclassified(2 * W, 0.8, 0.9), Y), "holds 2.0 at row 1"),
        (lambda: ulr.fit(ulr.Misclassified(W, 0.4, 0.5), Y), "must be over 1"),
        (lambda: ulr.fit(ulr.Misclassified(np.tile(W, 5), 0.8, 0.9), Y), "at most 4"),
        (lambda: ulr.fit(ulr.Misclassified(W, 0.8, 0.9), Y, method="simex"), "classical"),
        (lambda: ulr.fit(ulr.Validated(W), Y), "in 0 rows"),
        (lambda: ulr.fit(ulr.Validated(W), np.where(Y, np.nan, 0)), "row 1, which has no truth"),
    ],
)
def test_refusals(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


@pytest.mark.slow
def test_a_model_refuses_errors_that_it_did_not_learn():
    model = ulr.fit(ulr.Gaussian(W, 0.1), Y)
    for X in (ulr.Validated(W), ulr.Misclassified(W, 0.8, 0.9), ulr.Gaussian(W, reliability=0.5)):
        with pytest.raises(ValueError, match="not fitted to column 0"):
            ulr.predict(model, X)


def test_terms_are_of_the_truth_whatever_the_readings_units():
    rng = np.random.default_rng(0)
    x, b = rng.normal(size=(4000, 1)), rng.random((4000, 1)) < 0.4
    y = rng.logistic(size=4000) < (x + b - x * b)[:, 0]
    truth = np.where(rng.random(x.shape) < 0.3, x, np.nan)
    X = ulr.join(
        ulr.Validated(5e4 + 600 * x + rng.normal(0, 300, x.shape), truth, names=["x"]),
        ulr.Misclassified(worlds.misread(rng, b), 0.8, 0.9, names=["b"]),
    )
    assert_allclose(
        ulr.fit(X, y, terms="x * b").coef, ulr.fit(np.c_[x, b, x * b], y).coef, atol=0.15
    )
