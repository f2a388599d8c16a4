"""The estimators on exact features, against scikit-learn's own."""

import pickle

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import linear_model
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, GroupKFold, ShuffleSplit, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import ulr_jax as ulr
from ulr_jax.sklearn import LogisticRegression, LogisticRegressionCV

RNG = np.random.default_rng(0)
X = RNG.normal(size=(200, 5)) * [1, 2, 0.5, 1, 1] + [0, 1, 0, -1, 0]
Y = (X @ [1, -0.5, 1, 0, 0] + RNG.logistic(size=200) > 0).astype(int)
THREE = np.array(["low", "mid", "top"])[Y + (X[:, 3] + RNG.normal(size=200) > 0)]
WEIGHTS = RNG.integers(0, 4, 200).astype(float)
TABLE_X, TABLE_Y = np.repeat([0.0, 1.0], 40)[:, None], np.repeat([0, 1, 0, 1], [30, 10, 10, 30])
HAS_ALPHA = "alpha" in linear_model.LogisticRegression().get_params()
pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning:sklearn")


def theirs(kind=linear_model.LogisticRegression, l1=False, **options):
    solver = "saga" if l1 else "newton-cg"
    return kind(solver=solver, tol=1e-10, max_iter=100_000, random_state=0, **options)


def assert_same_fit(ours, reference, atol=1e-6):
    assert ours.coef_.shape == reference.coef_.shape
    assert ours.intercept_.shape == reference.intercept_.shape
    np.testing.assert_allclose(ours.coef_, reference.coef_, atol=atol)
    np.testing.assert_allclose(ours.intercept_, reference.intercept_, atol=atol)
    np.testing.assert_array_equal(ours.classes_, reference.classes_)


@pytest.mark.parametrize(
    ("y", "options"),
    [
        (Y, {}),
        (2 * Y - 1, {"C": 0.03}),
        (Y == 1, {"C": np.inf}),
        (Y, {"C": 0.05, "l1_ratio": 1.0}),
        (Y, {"C": 0.05, "l1_ratio": 0.4}),
        (Y, {"C": 0.05, "class_weight": {0: 3.0}}),
        (Y, {"C": 0.05, "class_weight": "balanced"}),
        (Y, {"fit_intercept": False}),
        (THREE, {"C": 0.1}),
        (THREE, {"C": 0.1, "class_weight": "balanced"}),
    ],
)
@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["unweighted", "weighted"])
def test_same_model_as_scikit_learn(y, options, weights):
    ours = LogisticRegression(**options).fit(X, y, weights)
    reference = theirs(l1="l1_ratio" in options, **options).fit(X, y, weights)
    assert_same_fit(ours, reference)
    np.testing.assert_array_equal(ours.coef_ == 0, reference.coef_ == 0)
    np.testing.assert_array_equal(ours.predict(X), reference.predict(X))
    for method in ("decision_function", "predict_proba", "predict_log_proba"):
        np.testing.assert_allclose(
            getattr(ours, method)(X), getattr(reference, method)(X), atol=1e-5
        )


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ({"penalty": None, "C": 0.1}, {"C": np.inf}),
        ({"C": np.inf}, {"alpha": 0}),
        ({"C": 0.1, "l1_ratio": 0.5}, {"alpha": 10, "l1_ratio": 0.5, "solver": "newton-cd"}),
        ({"C": 0.1, "solver": "sag"}, {"alpha": 10, "solver": "newton-cd-gram"}),
        ({"penalty": "l1", "C": 0.1, "solver": "liblinear"}, {"l1_ratio": 1.0, "C": 0.1}),
        ({"penalty": "l2", "l1_ratio": None, "solver": "lbfgs", "tol": 1e-12}, {}),
    ],
)
def test_older_spellings(old, new):
    assert_same_fit(LogisticRegression(**old).fit(X, Y), LogisticRegression(**new).fit(X, Y))


def test_standardize_is_a_scaler_in_front():
    ours = LogisticRegression(C=0.02, standardize=True).fit(X, Y)
    reference = make_pipeline(StandardScaler(), theirs(C=0.02)).fit(X, Y)
    np.testing.assert_allclose(ours.predict_proba(X), reference.predict_proba(X), atol=1e-7)


@pytest.mark.parametrize("precision", ["auto", "float32"])
def test_dates_keep_their_digits(precision):
    dates = 2460000 + 0.1 * TABLE_X
    fitted = LogisticRegression(C=np.inf, precision=precision).fit(dates, TABLE_Y)
    assert fitted.coef_[0, 0] == pytest.approx(21.97, abs=0.005)
    np.testing.assert_allclose(fitted.predict_proba(dates[[0, -1]])[:, 1], [0.25, 0.75], atol=1e-5)
    assert not jax.config.jax_enable_x64


def test_model_serves_the_functional_interface():
    fitted = LogisticRegression().fit(X + 1e6, Y + 1)
    np.testing.assert_array_equal(ulr.predict(fitted.model_, X + 1e6), fitted.predict(X + 1e6))
    np.testing.assert_allclose(
        ulr.predict_proba(fitted.model_, X + 1e6), fitted.predict_proba(X + 1e6)[:, 1], atol=1e-5
    )


def test_summary_has_the_table_s_interval():
    frame, labels = pd.DataFrame({"exposed": TABLE_X[:, 0]}), np.array(["ill", "well"])[TABLE_Y]
    table = LogisticRegression(C=np.inf).fit(frame, labels).summary(frame, labels)
    assert list(table.names) == ["exposed"]
    np.testing.assert_allclose([table.odds_low[0], table.odds_high[0]], [3.27, 24.76], atol=0.005)


def test_grid_search_agrees():
    search = GridSearchCV(LogisticRegression(), {"alpha": [100, 0]}, cv=2).fit(X, Y)
    expected = cross_val_score(theirs(C=0.01), X, Y, cv=2).mean()
    assert search.cv_results_["mean_test_score"][0] == pytest.approx(expected)


@pytest.mark.slow
def test_large_sparse_data_stays_sparse(monkeypatch):
    data = sparse.hstack([X * (abs(X) > 0.5), sparse.csr_array((200, 400))], "csr", np.float32)
    reference = theirs(C=1).fit(data.astype(float), Y)
    with monkeypatch.context() as patch:
        patch.setattr(type(data), "toarray", lambda *_: pytest.fail("X was made dense"))
        ours = LogisticRegressionCV(Cs=[1e-4, 1], cv=3, precision="float32").fit(data, Y)
    assert_same_fit(ours, reference, atol=1e-4)
    np.testing.assert_allclose(ours.predict_proba(data), reference.predict_proba(data), atol=1e-4)


@pytest.mark.parametrize("legacy", [{}, *({"use_legacy_attributes": b} for b in (True, False))])
@pytest.mark.parametrize(
    ("y", "options"),
    [
        (Y, {}),
        (Y, {"scoring": "roc_auc", "cv": ShuffleSplit(3, test_size=0.3, random_state=0)}),
        (Y, {"scoring": "neg_log_loss", "l1_ratios": [0.2, 1.0]}),
        (Y, {"scoring": "neg_log_loss", "refit": False}),
        (Y, {"scoring": "neg_log_loss", "class_weight": "balanced"}),
        (Y, {"class_weight": {0: 3.0}, "fit_intercept": False}),
        (THREE, {"scoring": "neg_log_loss"}),
    ],
)
def test_same_cross_validation_as_scikit_learn(y, options, legacy):
    grid = {"alphas": [30, 3, 0.03]} if HAS_ALPHA else {"Cs": [0.03, 0.3, 30]}
    options = grid | {"cv": 3} | legacy | options
    ours = LogisticRegressionCV(**options).fit(X, y, WEIGHTS)
    reference = theirs(linear_model.LogisticRegressionCV, "l1_ratios" in options, **options)
    reference.fit(X, y, WEIGHTS)
    assert_same_fit(ours, reference)
    assert ours.n_iter_.shape == reference.n_iter_.shape
    assert ours.score(X, y) == pytest.approx(reference.score(X, y))
    newer = ("alpha_", "alphas_", "l1_ratio_", "l1_ratios_") * HAS_ALPHA
    for name in ("C_", "Cs_", "scores_", "coefs_paths_", *newer):
        got, expected = getattr(ours, name), getattr(reference, name)
        if isinstance(expected, dict):
            assert list(got) == list(expected)
            got, expected = list(got.values()), list(expected.values())
        assert np.shape(got) == np.shape(expected)
        np.testing.assert_allclose(got, expected, atol=1e-5)


@pytest.mark.parametrize("name", ["LogisticRegression", "LogisticRegressionCV"])
def test_scikit_learn_s_own_parameters_and_attributes(name):
    reference = theirs(getattr(linear_model, name)).fit(X, Y)
    for parameters in (reference.get_params(), {}):
        ours = getattr(ulr.sklearn, name)(**parameters).fit(X, Y)
        assert_same_fit(ours, reference)
        for attribute in (key for key in vars(reference) if key[0] != "_" and key[-1] == "_"):
            assert type(getattr(ours, attribute)) is type(getattr(reference, attribute))


def test_either_version_s_grid_works_under_the_other():
    new = LogisticRegressionCV(alphas=3, cv=2).fit(X, Y)
    old = LogisticRegressionCV(Cs=3, cv=2).fit(X, Y)
    assert_same_fit(new, old)
    assert new.alpha_ == 1 / old.C_[0] and new.alphas_.tolist() == [1e4, 1, 1e-4]
    np.testing.assert_array_equal(new.scores_[:, 0], old.scores_[1])


def test_named_scores_take_the_last_class_as_positive():
    search = LogisticRegressionCV(alphas=[1.0], cv=2, scoring="f1")
    expected = cross_val_score(theirs(), X, Y, cv=2, scoring="f1")
    for labels in (Y + 1, np.array(["ill", "well"])[Y]):
        np.testing.assert_allclose(search.fit(X, labels).scores_.ravel(), expected)


def test_a_fold_of_one_class_is_left_out():
    folds = [(np.flatnonzero(Y), np.arange(50)), (np.arange(100), np.arange(100, 200))]
    with pytest.warns(ulr.ConvergenceWarning, match="2 of the 4 fits.*one class") as caught:
        search = LogisticRegressionCV(alphas=[1e4, 1], cv=folds).fit(X, Y)
    assert len(caught) == 1 and np.isnan(search.scores_[0]).all() and search.alpha_ == 1


def test_each_fold_standardizes_from_its_own_rows():
    groups, options = np.arange(200) % 4, {"cv": GroupKFold(4), "scoring": "neg_log_loss"}
    data = X * (1 + groups[:, None])
    ours = LogisticRegressionCV(Cs=[0.02], standardize=True, **options).fit(data, Y, groups=groups)
    pipeline = make_pipeline(StandardScaler(), theirs(C=0.02))
    expected = cross_val_score(pipeline, data, Y, groups=groups, **options)
    np.testing.assert_allclose(ours.scores_[1][:, 0], expected, atol=1e-7)
    with pytest.raises(ValueError, match="groups needs a splitter"):
        LogisticRegressionCV().fit(X, Y, groups=groups)


def test_names_are_kept_checked_and_forgotten():
    frame = pd.DataFrame(X, columns=list("abcde"))
    fitted = pickle.loads(pickle.dumps(LogisticRegression().fit(frame, Y)))
    assert tuple(fitted.feature_names_in_) == fitted.model_.feature_names == tuple("abcde")
    with pytest.raises(ValueError, match="same order"):
        fitted.predict(frame[list("edcba")])
    assert not hasattr(fitted.fit(X, Y), "feature_names_in_")


def test_separation_warns():
    with pytest.warns(ulr.ConvergenceWarning, match="separated"):
        LogisticRegression(C=np.inf).fit([[-2], [-1], [1], [2]], [0, 0, 1, 1])


@pytest.mark.parametrize("estimator", [LogisticRegression(), LogisticRegressionCV()])
def test_bad_cell_is_named(estimator):
    frame = pd.DataFrame(X.copy(), columns=list("abcde"))
    frame.loc[7, "c"] = np.nan
    with pytest.raises(ValueError, match=r"row 7, column 2 \('c'\)"):
        clone(estimator).fit(frame, Y)


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (LogisticRegression(C=0), "C must be"),
        (LogisticRegression(alpha=-1), "alpha must be"),
        (LogisticRegression(alpha=np.inf), "alpha must be"),
        (LogisticRegression(alpha=2, C=2), "not both"),
        (LogisticRegressionCV(alphas=3, Cs=3), "not both"),
        (LogisticRegressionCV(alphas=[1, -1]), "each of alphas"),
        (LogisticRegression(C=np.nan), "C must be"),
        (LogisticRegression(l1_ratio=2), "l1_ratio must be"),
        (LogisticRegression(penalty="lasso"), "penalty must be"),
        (LogisticRegression(solver="fast"), "solver must be"),
        (LogisticRegression(class_weight="even"), "class_weight"),
        (LogisticRegression(class_weight={0: -1.0}), "class_weight"),
        (LogisticRegression(precision="half"), "precision must be"),
        (LogisticRegressionCV(Cs=[]), "Cs must list"),
        (LogisticRegressionCV(Cs=[1, -1]), "each of Cs"),
    ],
)
def test_bad_setting_is_named(estimator, message):
    with pytest.raises(ValueError, match=message):
        estimator.fit(X, Y)
