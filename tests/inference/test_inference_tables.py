"""Tests, contrasts, effects and the table's forms, against statsmodels."""

import jax
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit, logit

import ulr_jax as ulr
from ulr_jax.inference.cells import census, readings_of
from ulr_jax.inference.distributions import chi_square_p_value
from ulr_jax.inference.terms import terms_of

RANDOM = np.random.default_rng(5)
SITE = RANDOM.integers(0, 3, 400)
X = pd.DataFrame(
    {
        "age": RANDOM.normal(50, 10, 400),
        "site=b": SITE == 1,
        "site=c": SITE == 2,
        "smoker": RANDOM.random(400) < 0.4,
    }
).astype(float)
Y = (RANDOM.random(400) < expit(X @ [0.05, 0.3, 0.8, 0.6] - 3.2)).astype(int)
LEVELS = {"site": ["a", "b", "c"]}
REFERENCE = sm.Logit(Y, X.assign(one=1.0)).fit(disp=0)


def summarise(X=X, y=Y, fit=None, **options):
    return ulr.summary(ulr.fit(X, y, **fit or {}), X, y, **options)


@pytest.fixture(scope="module")
def table():
    return summarise(per={"age": 10}, categories=LEVELS)


def test_chi_square_tail():
    statistic, df = np.meshgrid([0, 0.3, 4, 50, 900, np.inf], [1, 2, 3, 8, 801])
    assert_allclose(chi_square_p_value(statistic, df), stats.chi2.sf(statistic, df), rtol=1e-9)


def test_likelihood_and_joint_tests(table):
    assert_allclose([table.log_likelihood, table.aic], [REFERENCE.llf, REFERENCE.aic], rtol=1e-5)
    assert (table.tests.names, table.tests.df.tolist()) == (("age", "site", "smoker"), [1, 2, 1])
    joint = REFERENCE.wald_test(np.eye(5)[1:3], scalar=True).pvalue
    expected = [REFERENCE.pvalues["age"], joint, REFERENCE.pvalues["smoker"]]
    assert_allclose(table.tests.to_frame().p_value, expected, rtol=2e-3)
    assert table.notes[0].startswith("Joint test of site: chi-square")
    assert f"Events: {Y.sum()}. Log-likelihood: {REFERENCE.llf:.2f}." in str(table)


def test_terms_come_from_names_of_levels_only():
    names = ["a=1", "age>=40", "a=2", "age>=60", "b=<5", "b=>=5", "c==1", "c==2"]
    found = [(term.name, term.columns) for term in terms_of(names, None) if len(term.columns) > 1]
    assert found == [("a", (0, 2)), ("b", (4, 5))]
    assert len(terms_of(names, {})) == 8


def test_steps_and_reference_rows(table):
    frame = table.to_frame().set_index("feature")
    assert list(frame.index) == ["age", "site=a", "site=b", "site=c", "smoker", "(intercept)"]
    assert frame.loc["site=a", ["odds_ratio", "note"]].tolist() == [1, "reference"]
    expected = np.exp(10 * np.r_[REFERENCE.params["age"], REFERENCE.conf_int().loc["age"]])
    assert_allclose(frame.loc["age", "odds_ratio":"odds_high"].astype(float), expected, rtol=1e-4)
    assert_allclose([table.odds_ratio[0], table.odds_low[0]], expected[:2], rtol=1e-4)
    assert_allclose(table.coef, REFERENCE.params[:-1], rtol=1e-3)


def test_missing_and_censored_cells_are_counted():
    ranges = ulr.Interval([[1.0], [-np.inf], [np.nan], [2]], [[1.0], [0.5], [np.nan], [3]])
    features = ulr.join(ulr.Gaussian([[0.0], [np.nan], [1], [1]], 0), ranges)
    found = census(features, readings_of(features), np.array([1.0, 2, 4, 8]))
    assert [part.tolist() for part in found] == [[True, False], [2, 4], [0, 10]]


def test_contrasts(table):
    result = table.contrast([{"site=c": 1, "site=b": -1}, [10, 0, 0, 1]])
    matrix = [[0, -1, 1, 0, 0], [10, 0, 0, 1, 0]]
    expected = REFERENCE.t_test(matrix)
    assert result.names == ("- site=b + site=c", "10 age + smoker")
    assert_allclose(np.c_[result.low, result.high], expected.conf_int(), atol=1e-3)
    assert_allclose(result.p_value, expected.pvalue, rtol=3e-3)
    assert_allclose(
        result.joint.statistic, REFERENCE.wald_test(matrix, scalar=True).statistic, 1e-3
    )


def test_likelihood_ratio(table):
    smaller = X[["age", "smoker"]]
    expected = 2 * (REFERENCE.llf - sm.Logit(Y, smaller.assign(one=1.0)).fit(disp=0).llf)
    held = {"penalty_factor": [1, np.inf, np.inf, 1]}
    for reduced in (summarise(smaller), summarise(fit=held)):
        test = ulr.likelihood_ratio(table, reduced)
        assert_allclose([test.statistic[0], test.df[0]], [expected, 2], rtol=1e-3)
    with pytest.raises(ValueError, match="not nested"):
        ulr.likelihood_ratio(reduced, table)
    with pytest.raises(ValueError, match="different rows"):
        ulr.likelihood_ratio(table, summarise(smaller[1:], Y[1:]))

    robust = sm.Logit(Y, X.assign(one=1.0)).fit(disp=0, cov_type="HC0")
    walds = [fit.wald_test(np.eye(5)[1:3], scalar=True).statistic for fit in (robust, REFERENCE)]
    test = ulr.likelihood_ratio(summarise(robust=True), summarise(smaller, robust=True))
    assert_allclose(test.statistic, expected * walds[0] / walds[1], rtol=1e-3)


def average_risk(**settings):
    """Its value and its gradient by the coefficients."""
    design = X.assign(one=1.0, **settings).to_numpy()
    risks = expit(design @ REFERENCE.params.to_numpy())
    return risks.mean(), risks * (1 - risks) @ design / 400


def error_of(gradient):
    return np.sqrt(gradient @ REFERENCE.cov_params() @ gradient)


def test_marginal_effects(table):
    effects, expected = ulr.marginal_effects(table, X), REFERENCE.get_margeff(dummy=True)
    assert_allclose(effects.effect[[0, 3]], expected.margeff[[0, 3]] * [10, 1], rtol=1e-3)
    assert_allclose(effects.se[[0, 3]], expected.margeff_se[[0, 3]] * [10, 1], rtol=1e-3)
    # statsmodels would let a row be at two sites at once.
    (on, by_on), (off, by_off) = (average_risk(**{"site=b": 0, "site=c": c}) for c in (1, 0))
    assert_allclose([effects.effect[2], effects.se[2]], [on - off, error_of(by_on - by_off)], 1e-3)
    ends = on / off * np.exp(np.array([-1.96, 1.96]) * error_of(by_on / on - by_off / off))
    assert_allclose([effects.ratio_low[2], effects.ratio_high[2]], ends, rtol=1e-3)
    assert effects.to_frame().change.tolist() == ["per 10", *["0 to 1"] * 3]


def test_risk_curve(table):
    curve = ulr.risk_curve(table, X, "age", [30, 70])
    risk, gradient = average_risk(age=70)
    ends = expit(logit(risk) + np.array([0, -1.96, 1.96]) * error_of(gradient) / risk / (1 - risk))
    assert_allclose(np.array(curve)[:, 1], ends, rtol=1e-3)


def test_the_same_numbers_under_jit(table):
    def numbers(features):
        features = ulr.Gaussian(features, 0, names=X.columns)
        result = summarise(features, Y.to_numpy(), {"method": "average"}, per={"age": 10})
        effects = ulr.marginal_effects(result, features)
        return result.tests.p_value, result.aic, effects.low, result.contrast({"age": 1}).se

    expected = table.tests.p_value, table.aic, ulr.marginal_effects(table, X).low, table.se[:1]
    for traced, concrete in zip(jax.jit(numbers)(X.to_numpy()), expected, strict=True):
        assert_allclose(traced, concrete, rtol=3e-3)


def test_exports_keep_names_as_text():
    pytest.importorskip("tabulate")
    pytest.importorskip("jinja2")
    result = summarise(X.set_axis(["a|b_1", "[x]<b>", "50%$", "007"], axis=1))
    ratio = f"{np.exp(REFERENCE.params['smoker']):.2f} ("
    markdown, latex = result.to_markdown(), result.to_latex()
    assert all(text in markdown for text in (r"| a\|b\_1 ", r"\[x\]&lt;b&gt;", "| 007 ", ratio))
    assert all(
        text in latex for text in (r"a\textbar{}b\_1", r"{[}x]\textless{}", r"50\%\$", ratio)
    )
    assert "[x]&lt;b&gt;" in result._repr_html_()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda table: summarise(per={"weight": 10}), "lacks"),
        (lambda table: summarise(categories={"site": ["a", "b", "d"]}), r"are \['a', 'd'\]"),
        (lambda table: table.contrast({"weight": 1}), "weight"),
        (lambda table: table.contrast([1, 0]), "each of 4 features"),
        (lambda table: table.contrast({"age": 0}), "not all zero"),
        (lambda table: ulr.marginal_effects(table.model, X), "what summary returns"),
        (lambda table: ulr.marginal_effects(table, X, weights=np.zeros(400)), "a row to average"),
        (lambda table: ulr.risk_curve(table, X, "weight", [1]), "no feature 'weight'"),
        (lambda table: ulr.likelihood_ratio(table, summarise(fit={"l2": 1})), "penalised"),
    ],
)
def test_refusals(table, call, message):
    with pytest.raises(ValueError, match=message):
        call(table)
