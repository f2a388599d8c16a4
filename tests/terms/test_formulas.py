"""Formulas over exact features, against statsmodels and SciPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy.interpolate import CubicSpline
from scipy.special import expit

import ulr_jax as ulr
from ulr_jax.sklearn import LogisticRegression, LogisticRegressionCV
from ulr_jax.terms import statistics
from ulr_jax.terms.quadrature import normal_rule
from ulr_jax.terms.splines import natural_spline

ROWS = 1000


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    columns = {"a": rng.normal(size=ROWS), "b": rng.lognormal(size=ROWS)}
    columns |= {"age": rng.integers(20, 80, ROWS), "g": rng.integers(1, 4, ROWS)}
    frame = pd.DataFrame(columns | {"sex": rng.choice(["f", "m"], ROWS)})
    return frame.assign(y=1 * (frame.a + 0.3 * np.log(frame.b) + rng.logistic(size=ROWS) > 0))


@pytest.mark.parametrize(
    "formula",
    [
        "a * b + I(a**2) + np.log(b) + I(age - g)",
        "a * sex + C(g, Treatment(2))",
        "a:sex",
        "a / sex",
        "0 + C(g) + a",
        "(a + b + C(g))**2 - a:b",
        "age + I(age**2) + I(age**3)",
        "cr(age, df=4, constraints='center') + a",
        "0 + cr(b, df=4)",
        "0 + cr(a, knots=[-1, 1], lower_bound=-2, upper_bound=2)",
        "center(age) * standardize(b) + I(a > 0.5)",
    ],
)
def test_a_formula_agrees_with_statsmodels(table, formula):
    theirs = smf.logit(f"y ~ {formula}", table).fit(disp=0)
    model = ulr.fit(table, table.y, terms=formula)
    np.testing.assert_allclose(ulr.predict_proba(model, table), theirs.predict(), atol=1e-4)
    own = np.append(model.coef, [model.intercept] * model.spec.intercept)
    np.testing.assert_allclose(np.sort(own), np.sort(theirs.params), atol=1e-4, rtol=1e-4)


def test_beside_an_intercept_a_spline_and_crossed_categories_lose_a_column(table):
    for own, theirs in (("cr(age, df=4)", "0 + cr(age, df=4)"), ("C(g):sex", "C(g) * sex")):
        model, reference = ulr.fit(table, table.y, terms=own), smf.logit(f"y ~ {theirs}", table)
        assert len(model.coef) + 1 == reference.exog.shape[1]
        expected = reference.fit(disp=0).predict()
        np.testing.assert_allclose(ulr.predict_proba(model, table), expected, atol=1e-4)


@pytest.mark.parametrize("knots", [(0.0, 1.0), (0.0, 1.0, 3.0), (0.1, 0.4, 0.8, 1.3, 50.0)])
def test_the_spline_is_scipys_and_straight_beyond_its_knots(knots):
    x = np.linspace(knots[0] - 2, knots[-1] + 2, 301)
    theirs, inside = (
        CubicSpline(knots, np.eye(len(knots)), bc_type="natural"),
        x.clip(*knots[:: len(knots) - 1]),
    )
    expected = theirs(inside) + theirs(inside, 1) * (x - inside)[:, None]
    np.testing.assert_allclose(np.stack(natural_spline(x, knots), 1), expected, atol=1e-9)


def test_quantiles_count_a_row_as_often_as_its_weight():
    rng = np.random.default_rng(1)
    values, counts = rng.integers(0, 30, 80).astype(float), rng.integers(0, 4, 80)
    for distinct, sample in ((False, values.repeat(counts)), (True, np.unique(values[counts > 0]))):
        ranked = statistics.Ranked(values[None], 1.0 * counts[None], distinct)
        shares = [0, 0.1, 0.25, 0.5, 0.9, 1]
        np.testing.assert_allclose(list(map(ranked.quantile, shares)), np.quantile(sample, shares))


@pytest.mark.parametrize(
    ("points", "dimensions", "error"), [(24, 1, 1e-4), (96, 2, 1e-3), (256, 5, 3e-3)]
)
def test_the_points_integrate_a_logistic_curve(points, dimensions, error):
    nodes, weights = normal_rule(points, dimensions)
    np.testing.assert_allclose(nodes.T * weights @ nodes, np.eye(dimensions), atol=1e-12)
    grid, heights = np.polynomial.hermite_e.hermegauss(80)
    for direction in np.random.default_rng(0).normal(size=(5, dimensions)):
        found = weights @ expit(0.7 + nodes @ direction / np.linalg.norm(direction))
        assert abs(found - heights @ expit(0.7 + grid) / heights.sum()) < error


def test_cuts_are_those_of_pandas(table):
    model = ulr.fit(table, table.y, terms="qcut(b, 4) + cut(age, c(-Inf, 40, 60, Inf)) + cut(a, 3)")
    bins = {
        "q": pd.qcut(table.b, 4),
        "c": pd.cut(table.age, [0, 40, 60, 99]),
        "w": pd.cut(table.a, 3),
    }
    theirs = smf.logit("y ~ q + c + w", table.assign(**bins)).fit(disp=0)
    np.testing.assert_allclose(model.coef, theirs.params[1:], atol=1e-4)
    assert model.term_names[3] == "cut(age)=(40, 60]"


def test_the_summary_tests_each_term_and_effects_go_through_them(table):
    formula = "a * sex + C(g) + I(a^2) + I(age > 50)"
    model = ulr.fit(table, table.y, terms=formula)
    theirs = smf.logit(f"y ~ {formula.replace('^', '**')}", table).fit(disp=0)
    summary = ulr.summary(model, table, table.y, per={"a": 2, "age": 5})
    assert summary.names == ("a", "sex=m", "g=2", "g=3", "I(a ** 2)", "I(age > 50)", "a:sex=m")
    assert summary.per.tolist() == [2, 1, 1, 1, 1, 1, 2]
    assert summary.to_frame().query("note == 'reference'").feature.tolist() == ["sex=f", "g=1"]
    wald = theirs.wald_test_terms(scalar=True).table
    assert summary.tests.p_value[2] == pytest.approx(wald.pvalue["C(g)"], rel=1e-3)

    def changed(params, **moved):
        from patsy import build_design_matrices

        rows = build_design_matrices([theirs.model.data.model_spec], table.assign(**moved))[0]
        return expit(rows @ params).mean()

    def expected(params):
        return np.array(
            [
                2 * (changed(params, a=table.a + 1e-5) - changed(params, a=table.a - 1e-5)) / 2e-5,
                changed(params, age=table.age + 5) - changed(params),
                *(changed(params, g=level) - changed(params, g=1) for level in (2, 3)),
                changed(params, sex="m") - changed(params, sex="f"),
            ]
        )

    effects, params = ulr.marginal_effects(summary, table), theirs.params.to_numpy()
    assert effects.names == ("a", "age", "g=2", "g=3", "sex=m")
    np.testing.assert_allclose(effects.effect, expected(params), atol=2e-5)
    slopes = (
        np.array([expected(params + 1e-4 * unit) - expected(params) for unit in np.eye(8)]) / 1e-4
    )
    se = np.sqrt(np.diag(slopes.T @ theirs.cov_params() @ slopes))
    np.testing.assert_allclose(effects.se, se, rtol=5e-3)
    curve = ulr.risk_curve(summary, table, "a", [-1.0, 2.0])
    np.testing.assert_allclose(curve.risk, [changed(params, a=a) for a in (-1, 2)], atol=1e-5)


@pytest.mark.slow
def test_each_fold_learns_its_own_knots_and_the_bootstrap_keeps_them(table):
    terms, ids = "ns(age, df=3) + scale(b)", np.arange(ROWS) % 3
    cv = ulr.cross_validate(jax.random.key(0), table, table.y, terms=terms, fold_ids=ids)
    for fold in range(3):
        own = ulr.fit(table[ids != fold], table.y[ids != fold], terms=terms)
        np.testing.assert_allclose(cv.coef[0, fold], own.coef, atol=2e-3)
        held = ulr.predict_logit(own, table[ids == fold])
        np.testing.assert_allclose(cv.logits[0, ids == fold], held, atol=2e-3)
    model = ulr.fit(table, table.y, terms=terms)
    draws = ulr.bootstrap(jax.random.key(0), table, table.y, terms=terms, draws=400)
    np.testing.assert_allclose(draws.se, ulr.summary(model, table, table.y).se, rtol=0.25)
    np.testing.assert_array_equal(draws.models[3].terms.learned, model.terms.learned)
    assert draws.to_frame().feature.tolist() == [*model.term_names, "(intercept)"]


def test_any_kind_of_table_serves_and_a_saved_model_keeps_its_knots(table, tmp_path):
    model = ulr.fit(table, table.y, terms="y ~ . - b - g + cr(age, df=3):sex")
    assert model.feature_names == ("a", "age", "sex")
    expected = ulr.predict_proba(model, table)[:20]
    ulr.save(tmp_path / "m", model)
    pl = pytest.importorskip("polars")
    rows = pl.DataFrame(table[["sex", "age", "a"]].head(20).to_dict("list"))
    np.testing.assert_allclose(
        ulr.predict_proba(ulr.load(tmp_path / "m"), rows), expected, atol=1e-6
    )

    array, named = table[["a", "b", "age"]].to_numpy(), ulr.fit(table, table.y, terms="a * age")
    unnamed = ulr.fit(array, table.y, terms="x0 * x2")
    np.testing.assert_allclose(ulr.predict_proba(unnamed, array), ulr.predict_proba(named, table))
    ordered = table.assign(sex=pd.Categorical(table.sex, ["m", "x", "f"]))
    assert ulr.fit(ordered, table.y, terms="sex").term_names == ("sex=f",)


def test_the_estimators_take_terms(table):
    X, terms = table[["a", "b", "age"]], "a * log(b)"
    model, own = ulr.fit(X, table.y, terms=terms), LogisticRegression(alpha=0, terms=terms)
    np.testing.assert_allclose(own.fit(X, table.y).coef_[0], model.coef, atol=1e-4)
    np.testing.assert_allclose(own.predict_proba(X)[:, 1], ulr.predict_proba(model, X), atol=1e-5)
    assert own.summary(X, table.y).names == model.term_names
    search = LogisticRegressionCV(alphas=[1e-4, 1e4], cv=2, terms=terms, scoring="neg_log_loss")
    np.testing.assert_allclose(search.fit(X, table.y).coef_, own.coef_, atol=1e-3)


def test_a_function_gives_the_formulas_fit_and_cannot_be_saved(table, tmp_path):
    X = table[["a", "b"]]
    model = ulr.fit(X, table.y, terms=lambda row: {"log": jnp.log(row[1]), "both": row[0] * row[1]})
    assert model.term_names == ("log", "both")
    np.testing.assert_allclose(
        model.coef, ulr.fit(X, table.y, terms="log(b) + a:b").coef, atol=1e-5
    )
    with pytest.raises(ValueError, match="a model file holds no code"):
        ulr.save(tmp_path / "m", model)
    with pytest.raises(ValueError, match=r"use jax\.numpy"):
        ulr.fit(X, table.y, terms=np.log)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("a + agee", "did you mean 'age'"),
        ("a + a^2", r"write I\(a\*\*2\)"),
        ("log(a)", r"log\(a\) has no finite value at row 1, where a = -0.13"),
        ("cut(age, [30, 40, 50])", "ends that cover them all"),
        ("ns(g, df=5)", "the knots of .* must rise"),
        ("poly(a, 2)", r"Write x \+ I\(x\*\*2\)"),
        ("cr(a, degree=2)", r"Write it as cr\(x, df=4\)"),
        ("I(2 * sex)", "'sex' is a category"),
        ("C(g, reference=7)", "has no level '7'"),
        ("a + (b", "cannot be read"),
        ("a + (1 | g)", "cannot be read"),
        ("y ~ a + y", "both the label and a feature"),
        ("1", "has no terms"),
        ("*".join(f"I(a + {n})" for n in range(40)), "too many terms"),
        ("I(__import__('os').getpid() + a)", "cannot hold"),
        ("I([x for x in a][0])", "no column of X|cannot hold"),
    ],
)
def test_a_bad_formula_is_refused_with_its_cause(table, formula, message):
    with pytest.raises(ValueError, match=message):
        ulr.fit(table, table.y, terms=formula)


def test_a_level_that_training_lacked_is_refused(table):
    model = ulr.fit(table, table.y, terms="C(g) + sex")
    for change, message in (({"g": 9}, "g = 9"), ({"sex": "x"}, "not among the model's levels")):
        with pytest.raises(ValueError, match=message):
            ulr.predict_proba(model, table.assign(**change))
