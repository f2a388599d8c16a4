"""`summary` and `predict_interval` on exact features."""

import dataclasses

import jax
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import expit, logit, softmax

import ulr_jax as ulr
from tests.cases import LN3, simulate, table
from ulr_jax.inference import Flag

T_SE = np.sqrt(2 / 10 + 2 / 30)
X, Y = simulate(rows=80, columns=2)
GROUPS = np.random.default_rng(0).integers(0, 17, 80)


def summarise(X, y, *, weights=None, offset=None, fit=None, **options):
    model = ulr.fit(X, y, weights=weights, offset=offset, **fit or {})
    return ulr.summary(model, X, y, weights=weights, offset=offset, **options)


def with_ones(X):
    return np.c_[X, np.ones(len(X))]


def all_errors(result):
    return np.append(result.se, result.intercept.se)


def test_two_by_two_table():
    result = summarise(*table())
    shown = [result.se, result.odds_ratio, result.odds_low, result.odds_high]
    assert_allclose(np.ravel(shown), [0.5164, 9, 3.271, 24.763], rtol=2e-4)
    assert (result.names, result.plain, result.notes) == (("x0",), None, [])
    assert "3.271" in str(result)


@pytest.mark.parametrize(
    ("shift", "unit"), [(2000, 1), (0, 1e-6), (0, 1e8), (2460000, 0.1), (0, 1e-25)]
)
def test_raw_units_in_float32(shift, unit):
    x, y = table()
    result = summarise(x * unit + shift, y)
    assert_allclose(result.se * unit, T_SE, rtol=1e-4)
    low, high = ulr.predict_interval(result, x[-1:] * unit + shift)
    assert_allclose([low[0], high[0]], expit(LN3 + np.array([-1, 1]) * 1.96 * T_SE / 2**0.5), 1e-4)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({}, {}),
        ({"robust": True}, {"cov_type": "HC0"}),
        ({"groups": GROUPS}, {"cov_type": "cluster", "cov_kwds": {"groups": GROUPS}}),
    ],
)
def test_matches_statsmodels(ours, theirs):
    result = summarise(X, Y, level=0.9, **ours)
    reference = sm.Logit(Y, with_ones(X)).fit(disp=0, **theirs)
    assert_allclose(result.covariance, reference.cov_params(), rtol=1e-3)
    assert_allclose(np.c_[result.low, result.high], reference.conf_int(0.1)[:-1], atol=2e-4)
    assert_allclose(result.p_value, reference.pvalues[:-1], rtol=2e-3)
    expected = reference.get_prediction(with_ones(X[:1])).conf_int(alpha=0.1)
    assert_allclose(np.ravel(ulr.predict_interval(result, X[:1])), expected[0], rtol=1e-3)


def test_nearly_collinear_columns_in_float32():
    year = np.linspace(1990, 2020, 80)
    features = np.c_[year, year**2]
    orthogonal = np.c_[year - 2005, (year - 2005) ** 2]
    reference = sm.Logit(Y, with_ones(orthogonal)).fit(disp=0)
    assert_allclose(summarise(features, Y).se[1], reference.bse[1], rtol=1e-3)


@pytest.mark.parametrize("penalty", [{}, {"l2": 0.1}, {"l1": 0.05, "standardize": True}])
def test_weights_are_repeated_rows(penalty):
    x, y, weights = [[0.0], [0], [1], [1], [1e6]], [1, 0, 1, 0, 1], [10, 30, 30, 10, 0]
    weighted, repeated = (
        summarise(x, y, weights=weights, fit=penalty),
        summarise(*table(), fit=penalty),
    )
    assert np.isfinite(weighted.se).all()
    assert_allclose(all_errors(weighted), all_errors(repeated), rtol=1e-3)


def test_weighted_sandwiches_are_those_of_repeated_rows():
    weights = np.random.default_rng(1).integers(0, 4, 80)
    rows = np.repeat(np.arange(80), weights)
    reference = sm.Logit(Y[rows], with_ones(X[rows]))
    clustered = reference.fit(disp=0, cov_type="cluster", cov_kwds={"groups": GROUPS[rows]})
    labels = np.array([f"clinic {group}" for group in GROUPS])
    result = summarise(X, Y, weights=weights, groups=labels)
    assert_allclose(all_errors(result), clustered.bse, rtol=1e-3)
    assert f"only {len(set(GROUPS[rows]))} groups" in result.notes[0]
    robust = summarise(X, Y, weights=weights, robust=True)
    assert_allclose(all_errors(robust), reference.fit(disp=0, cov_type="HC0").bse, rtol=1e-3)


def test_class_weights_get_robust_errors():
    model = ulr.fit(X, Y, class_weight=[1, 20])
    family = sm.families.Binomial()
    reference = sm.GLM(Y, with_ones(X), family, var_weights=1 + 19 * Y).fit(cov_type="HC0")
    result = ulr.summary(model, X, Y)
    assert result.kind == "robust"
    assert_allclose(all_errors(result), reference.bse, rtol=1e-3)
    with pytest.raises(ValueError, match="class weights are not counts"):
        ulr.summary(model, X, Y, robust=False)


def test_ridge_has_sampling_errors_and_no_p_values():
    result = summarise(X, Y, fit={"l2": 0.3})
    p = expit(X @ np.asarray(result.coef) + float(result.intercept.coef))
    information = with_ones(X).T * (p * (1 - p)) @ with_ones(X)
    bread = np.linalg.inv(information + 80 * np.diag([0.3, 0.3, 0]))
    assert_allclose(result.covariance, bread @ information @ bread, rtol=1e-3)
    assert result.to_frame().p_value.isna().all()
    assert "penalised" in str(result)


def test_lasso_zeros_are_marked():
    result = summarise(*table(), fit={"l1": 0.3, "standardize": True})
    assert result.flags.tolist() == [Flag.ZERO]
    assert np.isnan(result.se).all()


def separated_summary(frame, y):
    with pytest.warns(ulr.ConvergenceWarning):
        result = summarise(frame, y)
    assert result.status == ulr.Status.SEPARATED
    assert result.to_frame()[["se", "p_value"]].isna().all(axis=None)
    return result


def test_separation_names_its_column():
    x, y = table((20, 40))
    result = separated_summary(pd.DataFrame({"age": X[:, 0], "exposed": x[:, 0]}), y)
    assert "separated by exposed," in str(result)
    result = separated_summary(pd.DataFrame({"leak": Y + X[:, 0] / 100, "age": X[:, 1]}), Y)
    assert "separated by leak," in str(result)
    with pytest.raises(ValueError, match="separated by leak"):
        ulr.predict_interval(result, X)


def test_separation_by_a_combination_names_both_columns():
    y = (X[:, 0] - X[:, 0].mean() > X[:, 1] - X[:, 1].mean()).astype(int)
    assert separated_summary(X, y).flags.tolist() == [Flag.SEPARATED] * 2


def test_unconverged_fit_has_no_errors():
    with pytest.warns(ulr.ConvergenceWarning):
        result = summarise(*table(), fit={"max_steps": 1})
    assert np.isnan(result.se).all()
    assert "MAX_STEPS" in str(result)


@pytest.mark.parametrize("second", [lambda x: x, lambda x: 3 * x + 0.7])
def test_duplicate_columns_are_not_identified(second):
    x, y = table()
    result = summarise(np.c_[x, second(x)], y)
    assert result.flags.tolist() == [Flag.NOT_IDENTIFIED] * 2
    assert np.isnan([result.se, result.p_value]).all()
    assert str(result).count("not identified") >= 2
    seen = ulr.predict_interval(result, [[1.0, second(1.0)]])
    assert_allclose(np.ravel(seen), [0.5946, 0.8599], atol=2e-4)
    assert_allclose(np.ravel(ulr.predict_interval(result, [[0.0, second(1.0)]])), [0, 1], atol=1e-6)


def test_constant_column_leaves_the_rest_unchanged():
    x, y = table()
    result = summarise(np.c_[x, np.full(80, 7.0)], y)
    assert result.flags.tolist() == [Flag.NONE, Flag.CONSTANT]
    assert_allclose(all_errors(result), [T_SE, np.nan, T_SE / 2**0.5], rtol=1e-4)


@pytest.mark.slow
def test_sparse_features_and_an_offset():
    features, offset = np.where(X > 0, X, 0), np.linspace(-1, 1, 80)
    result = summarise(sparse.csr_array(features), Y, offset=offset, robust=True)
    reference = sm.GLM(Y, with_ones(features), sm.families.Binomial(), offset=offset)
    assert_allclose(all_errors(result), reference.fit(cov_type="HC0").bse, rtol=1e-3)


def test_no_intercept():
    result = summarise(X, Y, fit={"intercept": False})
    assert_allclose(result.se, sm.Logit(Y, X).fit(disp=0).bse, rtol=1e-3)
    assert result.intercept.flags == Flag.LEFT_OUT


def test_softmax_matches_statsmodels():
    features, y = simulate(rows=80, columns=2, classes=3)
    reference = sm.MNLogit(y, with_ones(features)).fit(disp=0)
    result = summarise(features, y, reference=0, fit={"num_classes": 3})
    assert_allclose(result.coef[1:], reference.params.T[:, :-1], atol=1e-3)
    assert_allclose(result.covariance[3:, 3:], reference.cov_params(), rtol=2e-3, atol=1e-5)
    assert result.to_frame().shape[0] == 9

    centred = ulr.summary(result.model, features, y)
    contrast = np.kron((np.eye(3) - 1 / 3)[:, 1:], np.eye(3))
    expected = contrast @ reference.cov_params() @ contrast.T
    assert_allclose(centred.coef, result.model.coef, atol=1e-5)
    assert_allclose(centred.covariance, expected, rtol=2e-3, atol=1e-5)

    def log_odds(params):
        return logit(softmax(np.append(0, params.reshape(2, 3) @ with_ones(features)[0])))

    best = reference.params.T.ravel()
    slopes = np.array([log_odds(best + step) - log_odds(best - step) for step in 1e-6 * np.eye(6)])
    margin = 1.96 * np.sqrt(np.diag(slopes.T @ reference.cov_params() @ slopes)) / 2e-6
    low, high = ulr.predict_interval(centred, features[:1])
    assert_allclose([low[0], high[0]], expit(log_odds(best) + np.outer([-1, 1], margin)), rtol=2e-3)


def test_separate_targets_get_the_errors_of_their_own_fits():
    targets = np.c_[Y, table()[1]]
    result = summarise(X, targets, robust=True)
    intervals = np.array(ulr.predict_interval(result, X[:1]))
    for index, y in enumerate(targets.T):
        alone = summarise(X, y, robust=True)
        assert_allclose(result.se[index], alone.se, rtol=1e-3)
        assert_allclose(intervals[..., index], ulr.predict_interval(alone, X[:1]), rtol=1e-3)


def test_firth_errors_come_from_the_information():
    result = summarise(*table((20, 40)), fit={"firth": True})
    p = 40.5 / 41
    assert_allclose(result.se, np.sqrt(1 / 10 + 1 / (40 * p * (1 - p))), rtol=1e-3)


def test_imperfect_labels_widen_the_errors():
    result = summarise(*table(), fit={"sensitivity": 0.9, "specificity": 0.9})
    # The delta method, from the observed shares 0.25 and 0.75 to the true log odds.
    true = (0.25 - 0.1) / 0.8
    assert_allclose(result.se, np.sqrt(2 * 0.25 * 0.75 / 40) / (0.8 * true * (1 - true)), rtol=1e-3)


def test_batch_keeps_each_status():
    x, y = table()
    features = np.stack([x, x, np.where(x > 0, np.nan, x)])
    labels = np.stack([y, table((20, 40))[1], y])
    result = jax.jit(jax.vmap(summarise))(features, labels)
    assert result.status.tolist() == [0, ulr.Status.SEPARATED, ulr.Status.INVALID_INPUT]
    assert_allclose(result.se[:, 0], [T_SE, np.nan, np.nan], rtol=1e-4)
    with pytest.raises(ValueError, match="batch"):
        result.to_frame()


def test_errors_are_differentiable():
    x, y = np.array([[0.0], [0], [1], [1]]), np.array([1, 0, 1, 0])
    weights = np.array([10.0, 30, 30, 10])
    gradient = jax.jit(jax.grad(lambda w: summarise(x, y, weights=w).se[0]))(weights)
    assert_allclose(gradient, -0.5 / T_SE / weights**2, rtol=2e-3)


def test_row_and_column_order_do_not_matter():
    frame = pd.DataFrame(X, columns=["<b>a</b>", "two\nlines"])
    result = summarise(frame, Y)
    again = ulr.summary(result.model, frame.iloc[::-1, ::-1], Y[::-1])
    assert_allclose(all_errors(again), all_errors(result), rtol=1e-4)
    assert_allclose(ulr.predict_interval(again, X[:1]), ulr.predict_interval(result, X[:1]), 1e-4)
    assert "<b>" not in result._repr_html_()
    assert len(str(result).splitlines()) == 6


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": 1 - Y}, "not the optimum"),
        ({"weights": 1 + 3 * Y}, "not the optimum"),
        ({"X": np.where(np.arange(80)[:, None] == 3, np.nan, X)}, "row 3, column 0"),
        ({"X": X[:, :1]}, "1 features"),
        ({"level": 95}, "between 0 and 1"),
        ({"groups": np.zeros(80)}, "one group"),
        ({"groups": GROUPS, "robust": False}, "groups need robust"),
        ({"offset": Y}, "no offset"),
        ({"reference": 0}, "softmax"),
    ],
)
def test_refusals(change, message):
    with pytest.raises(ValueError, match=message):
        ulr.summary(ulr.fit(X, Y), **{"X": X, "y": Y} | change)


def test_too_many_parameters_are_refused_before_any_work():
    model = dataclasses.replace(ulr.fit(X, Y), coef=np.zeros(4096))
    with pytest.raises(ValueError, match="at most 4,096 parameters"):
        ulr.summary(model, None, None)


def test_published_framingham_row(data_folder):
    data = pd.read_csv(data_folder / "uncertain/framingham.csv")
    data["W"] = np.log(data[["SBP21", "SBP22", "SBP31", "SBP32"]].mean(axis=1) - 50)
    frame = summarise(data[["W", "CHOLEST3", "AGE", "SMOKE"]], data.FIRSTCHD).to_frame()
    assert_allclose(frame.coef, [1.707, 0.008, 0.055, 0.592, -14.951], atol=6e-4)
    assert_allclose(frame.se, [0.418, 0.002, 0.012, 0.250, 1.900], atol=6e-4)
