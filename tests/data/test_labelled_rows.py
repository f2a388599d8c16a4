"""Arguments whose row labels disagree are refused, under every interface."""

import pickle

import jax
import numpy as np
import optax
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import ulr_jax as ulr

RNG = np.random.default_rng(0)
KEY = jax.random.key(0)
TABLE = pd.DataFrame(RNG.normal(size=(60, 2)), columns=["dose", "age"])
TABLE["y"] = (1.5 * TABLE["dose"] + RNG.logistic(size=60) > 0).astype(int)
TABLE = TABLE.assign(weights=1.0 + TABLE.index % 2, offset=0.1, groups=TABLE.index % 5)
TABLE["fold_ids"] = TABLE["groups"]
SORTED = TABLE.sort_values("dose")
X = SORTED[["dose", "age"]]
SD = 0.1 * TABLE[["dose", "age"]].abs()


@pytest.fixture(scope="module")
def model():
    return ulr.fit(X, SORTED["y"], offset=SORTED["offset"])


FIT = ["y", "weights", "offset"]
CALLS = {
    "fit": (lambda _, **given: ulr.fit(**given), FIT),
    "path": (lambda _, **given: ulr.path(**given), FIT),
    "l1_grid": (lambda _, **given: ulr.l1_grid(**given), FIT),
    "summary": (lambda model, **given: ulr.summary(model, **given), [*FIT, "groups"]),
    "bootstrap": (lambda _, **given: ulr.bootstrap(KEY, **given), [*FIT, "groups"]),
    "cv": (lambda _, **given: ulr.cross_validate(KEY, **given), [*FIT, "groups", "fold_ids"]),
    "sweep": (lambda _, **given: ulr.sweep(KEY, **given), [*FIT, "groups", "fold_ids"]),
    "predict": (lambda model, **given: ulr.predict(model, **given), ["offset"]),
    "fit_blocks": (lambda _, **given: ulr.fit_blocks([tuple(given.values())]), FIT[:2]),
    "array_blocks": (lambda _, **given: ulr.array_blocks(**given), FIT[:2]),
    "fit_stream": (
        lambda _, **given: ulr.fit_stream([tuple(given.values())], optax.sgd(0.1)),
        FIT[:2],
    ),
}


@pytest.mark.parametrize(("call", "names"), CALLS.values(), ids=CALLS)
@pytest.mark.parametrize("features", [X, ulr.Gaussian(X, 0.1)], ids=["frame", "container"])
def test_an_argument_in_another_order_is_named(model, call, names, features):
    for name in names:
        given = {other: SORTED[other] for other in names} | {name: TABLE[name]}
        with pytest.raises(ValueError, match=rf"^{name} has its rows in another order than X"):
            call(model, X=features, **given)


def test_intervals_check_the_offset(model):
    table = ulr.summary(model, X, SORTED["y"], offset=SORTED["offset"])
    with pytest.raises(ValueError, match="offset has its rows"):
        ulr.predict_interval(table, X, offset=TABLE["offset"])


def test_the_other_arguments_are_compared_when_x_has_no_labels():
    with pytest.raises(ValueError, match="groups has its rows in another order than weights"):
        options = {"weights": SORTED["weights"], "groups": TABLE["groups"]}
        ulr.bootstrap(KEY, X.to_numpy(), SORTED["y"].to_numpy(), **options)


@pytest.mark.parametrize(
    "index",
    [
        TABLE.index,
        TABLE.index.map("id{}".format),
        pd.date_range("2020", periods=60),
        pd.MultiIndex.from_product([range(20), list("abc")]),
    ],
    ids=["numbers", "text", "dates", "levels"],
)
def test_both_remedies_give_the_right_fit(model, index):
    table = TABLE.set_axis(index)
    features, y, offset = table.sort_values("dose")[["dose", "age"]], table["y"], np.full(60, 0.1)
    with pytest.raises(ValueError, match=r"y\.loc\[X\.index\].*y\.set_axis\(X\.index\)"):
        ulr.fit(features, y)
    for mended in (y.loc[features.index], SORTED["y"].set_axis(features.index)):
        assert_array_equal(ulr.fit(features, mended, offset=offset).coef, model.coef)


def test_other_rows_are_refused_and_a_default_index_labels_nothing(model):
    with pytest.raises(ValueError, match="y has other row labels than X: row 0 is 1 in X, but 2"):
        ulr.fit(TABLE[["dose", "age"]][1:-1], TABLE["y"][2:])
    y, offset = SORTED["y"].set_axis(SORTED.index + 100), np.full(60, 0.1)
    assert_array_equal(ulr.fit(X.reset_index(drop=True), y, offset=offset).coef, model.coef)
    nullable = SORTED["y"].set_axis(X.index.astype("Int64"))
    assert_array_equal(ulr.fit(X, nullable, offset=offset).coef, model.coef)


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (lambda: ulr.Gaussian(X, SD), "sd"),
        (lambda: ulr.Gaussian(X, {"dose": SD["dose"], "age": 0}), r"sd\['dose'\]"),
        (lambda: ulr.Gaussian(X, sd_low=SD.loc[X.index], sd_high=SD), "sd_high"),
        (lambda: ulr.Interval(X, SD), "high"),
        (lambda: ulr.Replicates.from_long(TABLE["groups"], X), "subjects"),
        (lambda: ulr.join(ulr.Gaussian(X, 0.1), TABLE[["weights"]]), r"parts\[1\]"),
        (lambda: ulr.Gaussian(X, 0.1)[TABLE["y"] == 1], "mask"),
        (lambda: ulr.sample(KEY, X["dose"], SD["dose"]), "sd"),
    ],
)
def test_containers_check_their_own_tables(make, name):
    with pytest.raises(ValueError, match=f"^{name} has its rows in another order"):
        make()


def test_containers_keep_their_row_labels_outside_the_pytree():
    joined = ulr.join(ulr.Interval(X, X), SORTED[["weights"]])
    assert pickle.loads(pickle.dumps(joined))[["weights", "age"]].index.equals(X.index)
    assert ulr.Gaussian(X.to_numpy(), SD).index.equals(SD.index)
    for rows in (slice(5, 9), [3, 0], X["age"].to_numpy() > 0, jax.numpy.array([2, 1])):
        expected = X.index[rows if isinstance(rows, slice) else np.asarray(rows)]
        assert joined[rows].index.equals(expected)
    assert jax.tree.structure(ulr.Gaussian(X, 0.1)) == jax.tree.structure(ulr.Gaussian(SD, 0.1))


@pytest.mark.parametrize(
    "groups",
    [
        np.ma.masked_equal(np.arange(60), 3),
        pd.Series(np.arange(60), X.index, "Int64").replace(3, pd.NA),
    ],
)
def test_a_missing_group_is_refused(groups):
    with pytest.raises(ValueError, match="groups has no label at row 3"):
        ulr.bootstrap(KEY, X, SORTED["y"], groups=groups)
