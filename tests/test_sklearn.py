"""The estimators on exact features, against scikit-learn's own."""

import pickle

import jax
import numpy as np
import pandas as pd
import pytest
import sklearn
from scipy import sparse
from sklearn import linear_model
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, GroupKFold, ShuffleSplit, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import ulr_jax as ulr
from ulr_jax.model import engine
from ulr_jax.sklearn import LogisticRegression, LogisticRegressionCV, padding

RNG = np.random.default_rng(0)
X = RNG.normal(size=(200, 5)) * [1, 2, 0.5, 1, 1] + [0, 1, 0, -1, 0]
Y = (X @ [1, -0.5, 1, 0, 0] + RNG.logistic(size=200) > 0).astype(int)
THREE = np.array(["low", "mid", "top"])[Y + (X[:, 3] + RNG.normal(size=200) > 0)]
WEIGHTS = RNG.integers(0, 4, 200).astype(float)
TABLE_X, TABLE_Y = np.repeat([0.0, 1.0], 40)[:, None], np.repeat([0, 1, 0, 1], [30, 10, 10, 30])
BEFORE_1_10 = pytest.mark.skipif(
    tuple(map(int, sklearn.__version__.split(".")[:2])) >= (1, 10),
    reason="scikit-learn 1.10 changed the legacy shapes, and class-weights the held-out scores",
)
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


def test_folds_and_feature_subsets_share_one_program(monkeypatch):
    LogisticRegression().fit(X, Y)
    monkeypatch.setattr(engine, "solve", lambda *_: pytest.fail("the fit was traced again"))
    search = GridSearchCV(LogisticRegression(), {"C": [0.01, 1, np.inf]}, cv=3).fit(X, Y)
    LogisticRegression().fit(X[:150, :3], Y[:150], WEIGHTS[:150])
    LogisticRegressionCV(cv=3).fit(X, Y)
    expected = cross_val_score(theirs(C=0.01), X, Y, cv=3).mean()
    assert search.cv_results_["mean_test_score"][0] == pytest.approx(expected)


def test_buckets_are_few_and_waste_little():
    rows = np.arange(256, 20_000)
    sizes = np.array([padding.row_bucket(int(count), 20) for count in rows])
    assert np.all((rows <= sizes) & (sizes <= 1.25 * rows))
    assert len(set(sizes)) <= 4 * 7
    tall = np.broadcast_to(0.0, (1_000_001, 10))
    assert padding.pad_features(tall) is tall


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array], ids=["dense", "sparse"])
def test_large_data_goes_unpadded(container, monkeypatch):
    monkeypatch.setattr(padding, "MAX_PADDED_CELLS", 0)
    monkeypatch.setattr(padding, "MAX_DENSIFIED_CELLS", 0)
    data = container((X * (abs(X) > 0.5)).astype(np.float32))
    ours = LogisticRegressionCV(Cs=[0.01, 1], cv=3, precision="float32").fit(data, Y)
    reference = theirs(C=ours.C_[0]).fit(data.astype(float), Y)
    assert_same_fit(ours, reference, atol=1e-4)
    np.testing.assert_allclose(ours.predict_proba(data), reference.predict_proba(data), atol=1e-4)


@pytest.mark.parametrize("legacy", [pytest.param(True, marks=BEFORE_1_10), False])
@pytest.mark.parametrize(
    ("y", "options"),
    [
        (Y, {}),
        (Y, {"scoring": "roc_auc", "cv": ShuffleSplit(3, test_size=0.3, random_state=0)}),
        (Y, {"scoring": "neg_log_loss", "l1_ratios": [0.2, 1.0]}),
        (Y, {"scoring": "neg_log_loss", "refit": False}),
        pytest.param(Y, {"scoring": "neg_log_loss", "class_weight": "balanced"}, marks=BEFORE_1_10),
        (THREE, {"scoring": "neg_log_loss"}),
    ],
)
def test_same_cross_validation_as_scikit_learn(y, options, legacy):
    options = {"Cs": [0.03, 0.3, 30], "cv": 3, "use_legacy_attributes": legacy} | options
    ours = LogisticRegressionCV(**options).fit(X, y, WEIGHTS)
    reference = theirs(linear_model.LogisticRegressionCV, "l1_ratios" in options, **options)
    reference.fit(X, y, WEIGHTS)
    assert_same_fit(ours, reference)
    assert ours.n_iter_.shape == reference.n_iter_.shape
    assert ours.score(X, y) == pytest.approx(reference.score(X, y))
    for name in ("C_", "Cs_", "scores_", "coefs_paths_"):
        got, expected = getattr(ours, name), getattr(reference, name)
        if isinstance(expected, dict):
            assert list(got) == list(expected)
            got, expected = list(got.values()), list(expected.values())
        assert np.shape(got) == np.shape(expected)
        np.testing.assert_allclose(got, expected, atol=1e-5)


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
