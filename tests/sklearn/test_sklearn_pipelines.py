"""Error bars behind a pipeline's earlier steps."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.feature_selection import RFE, SelectFromModel, SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, MaxAbsScaler, StandardScaler

from ulr_jax.sklearn import LogisticRegression, LogisticRegressionCV

RNG = np.random.default_rng(1)
X = pd.DataFrame(RNG.normal(size=(100, 2)), columns=["dose", "age"])
X = (X - X.mean()) / X.std(ddof=0)  # Scaled by hand, which says nothing about the errors.
SD = pd.DataFrame({"dose": RNG.uniform(0.2, 0.6, 100), "age": 0.0})
Y = (X["dose"] - X["age"] + RNG.logistic(size=100) > 0).astype(int)
TABLE = X.assign(dose_sd=SD["dose"])
pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture(autouse=True)
def _routing():
    with sklearn.config_context(enable_metadata_routing=True):
        yield


@pytest.fixture(scope="module")
def expected():
    return LogisticRegression().fit(X, Y, X_sd=SD).predict_proba(X, X_sd=SD)


def by_column(*parts, **options):
    options = {"remainder": "passthrough", "verbose_feature_names_out": False} | options
    return make_column_transformer(*parts, **options).set_output(transform="pandas")


CHANGING = {
    "scaler": lambda: [MaxAbsScaler()],
    "imputer": lambda: [SimpleImputer()],
    "scaler, imputer": lambda: [StandardScaler(), SimpleImputer()],
    "components": lambda: [PCA(1)],
    "logarithm": lambda: [FunctionTransformer(lambda table: np.log(table + 9))],
    "division": lambda: ["passthrough", FunctionTransformer(lambda table: table / 10)],
    "selector": lambda: [SelectKBest(k=2)],
    "nested": lambda: [make_pipeline(make_pipeline(StandardScaler()))],
    "union": lambda: [make_union(StandardScaler())],
    "by column": lambda: [by_column((StandardScaler(), ["dose"]))],
    "remainder": lambda: [by_column(("passthrough", ["age"]), remainder=StandardScaler())],
    "weighted": lambda: [
        by_column(("passthrough", ["age"])).set_params(transformer_weights={"remainder": 0.1})
    ],
    "twice": lambda: [by_column((StandardScaler(), [0])), by_column((StandardScaler(), ["age"]))],
    "derived": lambda: [by_column(("passthrough", ["dose"]), (PCA(1), ["dose", "age"]))],
}


@pytest.mark.parametrize("steps", CHANGING.values(), ids=CHANGING)
def test_any_step_that_changes_readings_is_refused(steps):
    for estimator, table, errors in [
        (LogisticRegression(), X, {"X_sd": SD[["dose"]]}),
        (LogisticRegressionCV(), X, {"X_sd": 0.5}),
        (LogisticRegression(sd_columns="_sd"), TABLE, {}),
        (make_pipeline(LogisticRegression(sd_columns="_sd")), TABLE, {}),
    ]:
        with pytest.raises(ValueError, match=r"standardize=True.*'passthrough' for the readings"):
            make_pipeline(*steps(), estimator).fit(table, Y, **errors)


def test_steps_are_found_without_routing_and_through_a_search():
    pipeline = make_pipeline(StandardScaler(), LogisticRegression())
    with sklearn.config_context(enable_metadata_routing=False):
        with pytest.raises(ValueError, match="StandardScaler can change the readings"):
            pipeline.fit(X, Y, logisticregression__X_sd=SD.to_numpy())
        search = GridSearchCV(LogisticRegression(sd_columns={0: 2}), {}, error_score="raise")
        with pytest.raises(ValueError, match="error bars in sd_columns"):
            make_pipeline(MaxAbsScaler(), search).fit(TABLE, Y)
    with pytest.raises(ValueError, match="RFE drops columns"):
        RFE(LogisticRegression(sd_columns={0: 1})).fit(TABLE[["dose", "dose_sd", "age"]], Y)


def test_prediction_is_checked_too():
    estimator = LogisticRegression().fit(X, Y, X_sd=SD)
    pipeline = make_pipeline(MaxAbsScaler().set_output(transform="pandas").fit(X), estimator)
    with pytest.raises(ValueError, match="MaxAbsScaler can change the readings"):
        pipeline.predict_proba(X, X_sd=SD)


SAFE = {
    "nothing": lambda: ["passthrough", FunctionTransformer()],
    "exact columns": lambda: [by_column((StandardScaler(), ["age"]))],
    "nested": lambda: [
        make_pipeline(by_column((SimpleImputer(), [1])), by_column(("passthrough", ["dose"])))
    ],
    "chosen": lambda: [by_column((StandardScaler(), lambda table: table.columns == "age"))],
}


@pytest.mark.parametrize("steps", SAFE.values(), ids=SAFE)
def test_steps_that_leave_the_readings_alone_are_allowed(expected, steps):
    in_columns = make_pipeline(*steps(), LogisticRegression(sd_columns="_sd")).fit(TABLE, Y)
    np.testing.assert_allclose(in_columns.predict_proba(TABLE), expected, atol=1e-4)
    routed = make_pipeline(*steps(), LogisticRegression()).fit(X, Y, X_sd=SD)
    np.testing.assert_allclose(routed.predict_proba(X, X_sd=SD), expected, atol=1e-4)


def test_errors_need_names_where_columns_move():
    moving = make_column_transformer((StandardScaler(), ["age"]), remainder="passthrough")
    for errors in (SD, SD.to_numpy()):
        with pytest.raises(ValueError, match=r"set_output\(transform='pandas'\) and verbose"):
            make_pipeline(moving, LogisticRegression()).fit(X, Y, X_sd=errors)
    positional = make_pipeline(moving, LogisticRegression(sd_columns={1: 2})).fit(TABLE, Y)
    assert positional[-1].coef_[0, 1] > 0 > positional[-1].coef_[0, 0]


def test_later_steps_do_not_count():
    selector = SelectFromModel(LogisticRegression(sd_columns="_sd"), threshold=1e-3)
    pipeline = make_pipeline(selector, StandardScaler(), LogisticRegression()).fit(TABLE, Y)
    assert pipeline[0].get_feature_names_out().tolist() == ["dose", "age"]
    with pytest.raises(ValueError, match="MaxAbsScaler can change"):
        make_pipeline(MaxAbsScaler(), selector, LogisticRegression()).fit(TABLE, Y)
