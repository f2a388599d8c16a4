"""The estimators with error bars, alone and inside scikit-learn's tools."""

import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
from scipy import sparse
from sklearn.feature_selection import SelectFromModel
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.pipeline import make_pipeline

import ulr_jax as ulr
from ulr_jax.sklearn import LogisticRegression, LogisticRegressionCV, scorer_with_errors

ROWS = 240
RNG = np.random.default_rng(1)
TRUTH = RNG.normal(size=(ROWS, 2)) * [10, 1]
SD = np.column_stack([RNG.uniform(2, 10, ROWS), np.zeros(ROWS)])
X = TRUTH + SD * RNG.normal(size=(ROWS, 2))
Y = (TRUTH @ [0.15, -1] + RNG.logistic(size=ROWS) > 0).astype(int)
FRAME = pd.DataFrame(X, columns=["dose", "age"])
WITH_COLUMN = FRAME.assign(dose_sd=SD[:, 0])[["dose_sd", "dose", "age"]]
GRID = [0.01, 1.0]


@pytest.fixture
def routing():
    with sklearn.config_context(enable_metadata_routing=True):
        yield


@pytest.fixture(scope="module")
def fitted():
    return LogisticRegression().fit(X, Y, X_sd=SD)


@pytest.fixture(scope="module")
def fold_scores():
    """(Cs, folds) of negative log loss, by hand."""

    def score(C, train, test):
        model = LogisticRegression(C=C).fit(X[train], Y[train], X_sd=SD[train])
        return -log_loss(Y[test], model.predict_proba(X[test], X_sd=SD[test]))

    return np.array([[score(C, *fold) for fold in StratifiedKFold(3).split(X, Y)] for C in GRID])


def test_same_model_as_the_core(fitted):
    features = ulr.Gaussian(X, SD)
    model = ulr.fit(features, Y, l2=1 / ROWS)
    np.testing.assert_allclose(fitted.coef_[0], model.coef, rtol=1e-3)
    restored = pickle.loads(pickle.dumps(fitted))
    np.testing.assert_allclose(
        restored.predict_proba(X, X_sd=SD)[:, 1], ulr.predict_proba(model, features), atol=1e-4
    )
    assert fitted.score(X, Y, X_sd=SD) == np.mean(ulr.predict(model, features) == Y)
    assert fitted.coef_[0, 0] > 1.2 * LogisticRegression().fit(X, Y).coef_[0, 0]


@pytest.mark.parametrize(
    ("sd_columns", "table", "X_sd"),
    [
        ("_sd", WITH_COLUMN, None),
        ({"dose": "dose_sd"}, WITH_COLUMN, None),
        ({1: 0}, WITH_COLUMN.to_numpy(), None),
        (None, FRAME, {"dose": SD[:, 0]}),
        (None, FRAME, pd.DataFrame({"age": 0.0, "dose": SD[:, 0]})),
        (None, FRAME, pd.DataFrame({"age_sd": 0.0, "dose_sd": SD[:, 0]})),
        (None, ulr.Gaussian(FRAME, SD), None),
    ],
)
def test_every_way_to_give_errors_agrees(fitted, sd_columns, table, X_sd):
    other = LogisticRegression(sd_columns=sd_columns).fit(table, Y, X_sd=X_sd)
    np.testing.assert_allclose(other.coef_[:, -2:], fitted.coef_, rtol=1e-5)
    np.testing.assert_allclose(
        other.predict_proba(table, X_sd=X_sd), fitted.predict_proba(X, X_sd=SD), atol=1e-5
    )
    assert other.model_.feature_names in (None, ("dose", "age"))


def test_prediction_never_drops_the_errors(fitted):
    with pytest.raises(ValueError, match="X_sd=0 for exact"):
        fitted.predict(X)


@pytest.mark.parametrize(
    ("sd_columns", "table", "params", "scoring"),
    [
        ("_sd", WITH_COLUMN, {}, "neg_log_loss"),
        (None, ulr.Gaussian(X, SD), {}, "neg_log_loss"),
        (None, X, {"X_sd": SD}, scorer_with_errors("neg_log_loss")),
    ],
    ids=["columns", "container", "metadata"],
)
def test_grid_search_scores_with_the_errors(
    routing, fold_scores, sd_columns, table, params, scoring
):
    pipeline = make_pipeline(LogisticRegression(sd_columns=sd_columns))
    grid = {"logisticregression__C": GRID}
    search = GridSearchCV(pipeline, grid, cv=3, scoring=scoring, error_score="raise")
    search.fit(table, Y, **params)
    means = search.cv_results_["mean_test_score"]
    np.testing.assert_allclose(means, fold_scores.mean(axis=1), atol=1e-5)


def test_errors_are_routed_without_being_requested(routing, fitted):
    search = GridSearchCV(LogisticRegression(), {"C": [1.0]}, cv=3, error_score="raise")
    np.testing.assert_allclose(search.fit(X, Y, X_sd=SD).best_estimator_.coef_, fitted.coef_)
    pipeline = make_pipeline(LogisticRegression()).fit(X, Y, X_sd=SD)
    np.testing.assert_allclose(pipeline.predict_proba(X, X_sd=SD), fitted.predict_proba(X, X_sd=SD))
    assert pipeline.score(X, Y, X_sd=SD) == fitted.score(X, Y, X_sd=SD)


@pytest.mark.parametrize("scoring", ["neg_log_loss", sklearn.metrics.get_scorer("neg_log_loss")])
def test_own_cross_validation_keeps_the_errors(routing, fold_scores, scoring):
    search = LogisticRegressionCV(Cs=GRID, cv=3, scoring=scoring, sd_columns="_sd")
    search.fit(WITH_COLUMN, Y)
    np.testing.assert_allclose(search.scores_[1].T, fold_scores, atol=1e-4)
    expected = -log_loss(Y, search.predict_proba(WITH_COLUMN))
    assert search.score(WITH_COLUMN, Y) == pytest.approx(expected)


def test_standardize_scales_the_errors_too():
    estimator, units = LogisticRegression(C=0.02, standardize=True), np.array([1e3, 1e-2])
    expected = estimator.fit(X, Y, X_sd=SD).coef_
    np.testing.assert_allclose(
        estimator.fit(X * units, Y, X_sd=SD * units).coef_ * units, expected, rtol=1e-3
    )


def test_names_and_coefficients_line_up(fitted):
    expected = {"dose_sd": 0, "dose": fitted.coef_[0, 0], "age": fitted.coef_[0, 1]}
    plain = LogisticRegression(sd_columns="_sd")
    tuned = LogisticRegressionCV(alphas=[1.0], cv=3, sd_columns="_sd")
    for estimator in (plain.fit(WITH_COLUMN, Y), tuned.fit(WITH_COLUMN, Y)):
        named = dict(zip(estimator.feature_names_in_, estimator.coef_[0], strict=True))
        assert named == pytest.approx(expected, rel=1e-5)
    assert tuned.coefs_paths_.shape[-1] == 4 and not tuned.coefs_paths_[..., 0].any()
    selector = SelectFromModel(plain, threshold=0.5).fit(WITH_COLUMN, Y)
    assert selector.get_feature_names_out().tolist() == ["age"]
    np.testing.assert_array_equal(selector.transform(WITH_COLUMN), X[:, 1:])


def test_masked_cells_are_missing():
    hidden = np.arange(2 * ROWS).reshape(ROWS, 2) % 20 == 6
    masked, emptied = (
        np.ma.array(np.where(hidden, -999, X), mask=hidden),
        np.where(hidden, np.nan, X),
    )
    ours, expected = (LogisticRegression().fit(table, Y, X_sd=SD) for table in (masked, emptied))
    np.testing.assert_array_equal(ours.coef_, expected.coef_)
    nullable = pd.DataFrame(emptied).astype("Float64")
    for table in (masked, list(masked), nullable, nullable.to_numpy()):
        np.testing.assert_array_equal(
            ours.predict_proba(table, X_sd=SD), expected.predict_proba(emptied, X_sd=SD)
        )


def test_edited_coefficients_are_used():
    estimator = LogisticRegression().fit(X, Y, X_sd=SD)
    estimator.intercept_ += 2
    estimator.coef_[0, 1] = 0.5
    # Readings this exact are not shrunk, so the logit is linear in them.
    expected = X @ estimator.coef_[0] + estimator.intercept_
    np.testing.assert_allclose(estimator.decision_function(X, X_sd=0 * SD), expected, atol=1e-4)
    logits = ulr.predict_logit(estimator.model_, ulr.Gaussian(X, 0 * SD))
    np.testing.assert_allclose(logits, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("sd_columns", "table", "X_sd", "message"),
    [
        ("_sd", WITH_COLUMN, SD, "one way only"),
        ("_sd", FRAME, None, "ends in '_sd'"),
        ("_sd", WITH_COLUMN.drop(columns="dose"), None, "needs the column 'dose'"),
        ({0: 1, 1: 2}, WITH_COLUMN, None, "both a feature and an error"),
        (None, FRAME, {"dosis": 1.0}, "dosis"),
        (None, FRAME, pd.DataFrame(SD, columns=["a", "b"]), "X_sd is labelled"),
        (None, X, SD[:-1], "X_sd must have shape"),
        (None, X, -SD, "row 0"),
        (None, sparse.csr_array(X), SD, "dense"),
    ],
)
def test_bad_errors_are_named(sd_columns, table, X_sd, message):
    with pytest.raises(ValueError, match=message):
        LogisticRegression(sd_columns=sd_columns).fit(table, Y, X_sd=X_sd)
