"""The estimators honour names, row labels and masks, or refuse them."""

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import GroupKFold

import ulr_jax as ulr
from ulr_jax.sklearn import LogisticRegression, LogisticRegressionCV

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(60, 2)), columns=["dose", "age"]).sort_values("dose")
Y = (X["dose"] + RNG.logistic(size=60) > 0).astype(int)
GIVEN = {"y": Y, "sample_weight": 1.0 + Y, "X_sd": 0.1 * X.abs(), "groups": Y.index.to_series() % 5}


@pytest.fixture(scope="module")
def fitted():
    return LogisticRegression().fit(X, Y)


@pytest.mark.parametrize("name", GIVEN)
def test_rows_in_another_order_are_refused(fitted, name):
    given, message = GIVEN | {name: GIVEN[name].sort_index()}, f"^{name} has its rows in another"
    calls = [LogisticRegressionCV(cv=GroupKFold()).fit, fitted.summary]
    if name != "groups":
        del given["groups"]
        calls += [LogisticRegression().fit, fitted.score]
    for call in calls:
        with pytest.raises(ValueError, match=message):
            call(X, **given)


def test_class_weights_in_a_series_go_by_label():
    fits = [
        LogisticRegression(class_weight=weights).fit(X, Y)
        for weights in (pd.Series({1: 3.0, 0: 1.0}), {1: 3.0})
    ]
    np.testing.assert_array_equal(fits[0].intercept_, fits[1].intercept_)


@pytest.mark.parametrize(
    ("library", "kind"),
    [("pyarrow", "table"), ("pyarrow", "record_batch"), ("polars", "DataFrame")],
)
def test_every_library_s_names_are_checked(fitted, library, kind):
    make = getattr(pytest.importorskip(library), kind)
    table, swapped = (make({n: X[n].to_numpy() for n in names}) for names in (X, ["age", "dose"]))
    other = LogisticRegression().fit(table, Y)
    assert other.feature_names_in_.tolist() == ["dose", "age"]
    np.testing.assert_allclose(other.predict_proba(table), fitted.predict_proba(X), rtol=1e-12)
    with pytest.raises(ValueError, match="same order"):
        fitted.predict(swapped)


def test_columns_labelled_with_numbers_are_matched(fitted):
    years = X.set_axis([2020, 2019], axis=1)
    other = LogisticRegression().fit(years, Y)
    np.testing.assert_array_equal(other.predict(years[[2019, 2020]]), fitted.predict(X))


def test_categories_are_refused(fitted):
    table = X.assign(age=pd.Categorical(Y))
    for call in (lambda: LogisticRegression().fit(table, Y), lambda: fitted.predict(table)):
        with pytest.raises(ValueError, match=r"column 'age'.*frames\.describe"):
            call()


@pytest.mark.parametrize(
    ("name", "message"),
    [("X", "nan at row 0"), ("y", "y has no label at row 0"), ("sample_weight", "holds nan")],
)
def test_no_value_behind_a_mask_is_read(name, message):
    given = {"X": X.to_numpy(), "y": Y.to_numpy(), "sample_weight": np.ones(60)}
    given[name] = np.ma.array(given[name], copy=True)
    given[name][0] = np.ma.masked
    with pytest.raises(ValueError, match=message):
        LogisticRegression().fit(**given)


def test_a_masked_cell_is_not_predicted_from():
    fitted = LogisticRegression().fit(X.to_numpy(), Y)
    with pytest.raises(ValueError, match="NaN"):
        fitted.predict(np.ma.masked_greater(X.to_numpy(), 1))


def test_edits_reach_predictions_and_the_model():
    fitted = LogisticRegression().fit(X, Y)
    fitted.intercept_, fitted.coef_[0, 1] = np.array([2.0]), 0.5
    np.testing.assert_allclose(fitted.decision_function(X), X @ fitted.coef_[0] + 2)
    assert isinstance(fitted.model_, ulr.Model)
    assert (fitted.model_.intercept, fitted.model_.coef[1]) == pytest.approx((2, 0.5))
