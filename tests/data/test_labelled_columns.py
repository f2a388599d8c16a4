"""Arguments labelled by feature or class are matched by name, or refused."""

import subprocess
import sys

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ulr_jax as ulr

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(60, 2)), columns=["dose", "age"])
SD = pd.DataFrame(RNG.uniform(0.1, 0.2, (60, 2)) * [3, 1], columns=["dose", "age"])
Y = (X.to_numpy() @ [1.5, -0.5] + RNG.logistic(size=60) > 0).astype(int)
COV = pd.DataFrame([[0.5, 0.1], [0.1, 0.2]], X.columns, X.columns)
SWAPPED = ["age", "dose"]


@pytest.fixture(params=["pandas", "polars", "arrow", "arrow batch"])
def convert(request):
    """From a dict of columns or a pandas frame to each library's table."""
    if request.param == "pandas":
        return pd.DataFrame
    library = pytest.importorskip("polars" if request.param == "polars" else "pyarrow")
    make = {"polars": "DataFrame", "arrow": "table", "arrow batch": "record_batch"}[request.param]
    return lambda table: getattr(library, make)({name: list(table[name]) for name in table})


@pytest.fixture(scope="module")
def model():
    return ulr.fit(X, Y)


@pytest.mark.parametrize("spelling", ["{}", "{}_sd", "e_{}", "d{}", "sd({})"])
def test_errors_are_matched_by_name(convert, spelling):
    sd = convert(SD[SWAPPED].rename(columns=spelling.format))
    assert_array_equal(ulr.Gaussian(convert(X), sd).sd, SD)
    assert_array_equal(ulr.Gaussian(X.to_numpy(), sd, names=list(X)).sd, SD)
    bars = ulr.Gaussian(X, sd_low=SD.to_numpy(), sd_high=sd)
    assert_array_equal(bars.sd_high, SD)


def test_tables_that_both_add_to_the_names_are_matched():
    ends = ulr.Interval(X.add_suffix("_low"), (X + SD)[SWAPPED].add_suffix("_high"))
    assert_array_equal(ends.high, X + SD)
    bars = ulr.Gaussian(X.to_numpy(), sd_low=SD.add_prefix("lo "), sd_high=SD[SWAPPED])
    assert_array_equal(bars.sd_high, SD)


@pytest.mark.parametrize("kind", [dict, pd.Series])
def test_shared_errors_are_matched_by_name(kind):
    assert ulr.Gaussian(X, kind({"age_sd": 1.0, "dose_sd": 2.0})).sd.tolist() == [2, 1]
    assert ulr.Gaussian(X, kind({"b": 1.0, "a": 2.0}), names=["a", "b"]).sd.tolist() == [2, 1]


@pytest.mark.parametrize("labels", [["a", "b"], ["age_sd", "dose_err"], ["dose", "weight"]])
def test_errors_with_other_names_are_refused(convert, labels):
    sd = convert(SD.set_axis(labels, axis=1))
    with pytest.raises(ValueError, match=r"sd is labelled .*'dose', 'age'.*np.asarray\(sd\)"):
        ulr.Gaussian(X, sd)
    assert_array_equal(ulr.Gaussian(X, np.asarray(sd)).sd, SD)


def test_tables_with_nothing_to_match_go_by_position():
    assert_array_equal(ulr.Gaussian(X, pd.DataFrame(SD.to_numpy())).sd, SD)
    assert_array_equal(ulr.Gaussian(X.to_numpy(), SD).sd, SD)
    assert_array_equal(ulr.Gaussian(X[["dose"]], SD["dose"].to_frame("error")).sd, SD[["dose"]])


def test_covariance_is_matched_on_both_axes(convert):
    swapped = COV.loc[SWAPPED, SWAPPED]
    for cov in (convert(swapped), COV[SWAPPED], COV.loc[SWAPPED], swapped.reset_index(drop=True)):
        assert_array_equal(ulr.Gaussian(X, cov=cov).cov, COV)
    assert_array_equal(ulr.Gaussian(X[:2], cov=[swapped, COV]).cov, [COV, COV])
    assert_array_equal(ulr.Gaussian(X.to_numpy(), cov=COV.loc[SWAPPED]).cov, COV)
    with pytest.raises(ValueError, match=r"cov is labelled \['a', 'b'\]"):
        ulr.Gaussian(X, cov=COV.set_axis(["a", "b"]))


def test_names_cannot_swap_a_frame_s_columns():
    with pytest.raises(ValueError, match="leave names out"):
        ulr.Gaussian(X, 0.1, names=SWAPPED)


def test_samples_take_errors_by_name():
    key = jax.random.key(0)
    assert_array_equal(
        ulr.sample(key, X, SD[SWAPPED], 2), ulr.sample(key, X.to_numpy(), SD.to_numpy(), 2)
    )


@pytest.mark.parametrize("kind", [dict, pd.Series])
def test_penalty_factor_and_class_weight_go_by_name(kind):
    factor, weight = kind({"age": np.inf, "dose": 1.0}), kind({7: 3.0, 2: 1.0})
    options = {"l2": 0.1, "penalty_factor": factor, "class_weight": weight}
    fitted = ulr.fit(X, 2 + 5 * Y, **options)
    expected = ulr.fit(X, Y, l2=0.1, penalty_factor=[1, np.inf], class_weight=[1.0, 3.0])
    assert fitted.coef[1] == 0
    assert_array_equal(fitted.coef, expected.coef)
    turned = ulr.fit(X, 2 + 5 * Y, classes=(7, 2), **options)
    assert turned.class_weight.tolist() == [3, 1]


@pytest.mark.parametrize(
    ("features", "options", "message"),
    [
        (X, {"penalty_factor": pd.Series({"dose": 1, "sex": 0})}, "penalty_factor is labelled"),
        (X, {"penalty_factor": {"dose": 1}}, "penalty_factor is labelled"),
        (X.to_numpy(), {"penalty_factor": pd.Series({"age": 0, "dose": 1})}, "have no names"),
        (X, {"class_weight": pd.Series({"ill": 3, "well": 1})}, r"the classes are \[0, 1\]"),
        (X, {"num_classes": 2, "offset": pd.DataFrame(X.to_numpy())[[1, 0]]}, "offset has its"),
        (pd.concat([X, X], axis=1), {}, "X repeats a column's name"),
    ],
)
def test_labels_that_cannot_be_honoured_are_refused(features, options, message):
    with pytest.raises(ValueError, match=message):
        ulr.fit(features, Y, **options)


def test_offsets_follow_the_order_of_named_targets():
    targets = pd.DataFrame({"ill": Y, "dead": 1 - Y})
    with pytest.raises(ValueError, match=r"put them in the order \['ill', 'dead'\]"):
        ulr.fit(X, targets, offset=targets[["dead", "ill"]])


def test_every_library_s_columns_are_matched_by_name(convert, model):
    assert ulr.fit(convert(X), Y).feature_names == ("dose", "age")
    assert_array_equal(ulr.fit(convert(X), Y).coef, model.coef)
    table = convert(X[SWAPPED].assign(note="text"))
    assert_array_equal(ulr.predict_proba(model, table), ulr.predict_proba(model, X.to_numpy()))
    summary = ulr.summary(model, table, Y)
    assert_array_equal(summary.se, ulr.summary(model, X, Y).se)
    with pytest.raises(ValueError, match=r"lacks.*'age'"):
        ulr.predict(model, convert(X[["dose"]].assign(sex=1.0)))


def test_rows_given_as_series_are_matched_by_name(model):
    row = X[SWAPPED].iloc[0]
    with pytest.raises(ValueError, match=r"X.to_frame\(\), and for one row of pandas, \[X\]"):
        ulr.predict_logit(model, row)
    assert_array_equal(ulr.predict_logit(model, [row]), ulr.predict_logit(model, X[:1]))


def test_forms_that_would_lose_their_labels_are_refused():
    with pytest.raises(ValueError, match=r"draws must.*np.stack\(tables, axis=-1\)"):
        ulr.Draws([X, X[SWAPPED]], used_label=False)
    with pytest.raises(ValueError, match=r"sd must have shape .*\(60, 1\), got \(60,\)"):
        ulr.Gaussian(X[["dose"]][::-1], SD["dose"][::-1])


def test_lists_of_traced_numbers_have_no_labels_to_read():
    def shapes(one):
        coef = ulr.fit(X, Y, l2=0.1, penalty_factor=[one, one]).coef
        return coef, ulr.sample(jax.random.key(0), [one, one], [1.0, one], 3)

    assert [part.shape for part in jax.eval_shape(shapes, 1.0)] == [(2,), (2, 3)]


def test_blocks_are_matched_by_name(convert):
    import optax

    optimiser, factor = optax.sgd(0.5), {"age": np.inf, "dose": 1}
    blocks = [(convert(X), Y), (convert(X[SWAPPED]), Y)]
    fitted = ulr.fit_stream(blocks, optimiser, l2=0.1, penalty_factor=factor)
    plain = ulr.fit_stream([(X.to_numpy(), Y)] * 2, optimiser, l2=0.1, penalty_factor=[1, np.inf])
    assert fitted.feature_names == ("dose", "age")
    assert_allclose(fitted.coef, plain.coef, rtol=1e-6)


def test_columns_labelled_with_numbers_are_matched_too(model):
    expected = ulr.predict_logit(model, X)
    years = X.set_axis([2020, 2019], axis=1)
    assert_array_equal(ulr.predict_logit(ulr.fit(years, Y), years[[2019, 2020]]), expected)
    bare = pd.DataFrame(X.to_numpy())
    assert_array_equal(ulr.predict_logit(model, bare), expected)
    assert_array_equal(ulr.Gaussian(bare, pd.DataFrame(SD.to_numpy())[[1, 0]]).sd, SD)
    with pytest.raises(ValueError, match=r"sort_index\(axis=1\)"):
        ulr.predict(ulr.fit(bare, Y), bare[[1, 0]])


@pytest.mark.parametrize("column", [pd.Categorical(Y + 1), Y.astype(str), pd.to_datetime(Y)])
def test_columns_that_are_not_quantities_are_refused(model, column):
    table, remedy = X.assign(age=column), "days" if column.dtype.kind == "M" else "frames.describe"
    for call in (
        lambda: ulr.fit(table, Y),
        lambda: ulr.predict(model, table),
        lambda: ulr.Gaussian(table, 0.1),
        lambda: ulr.join(ulr.Gaussian(SD.add_prefix("log "), 0.1), table),
        lambda: ulr.fit_blocks([(table, Y)]),
    ):
        with pytest.raises(ValueError, match=f"column 'age'.*{remedy}"):
            call()


def test_other_libraries_categories_and_lazy_tables_are_refused():
    pa, pl = pytest.importorskip("pyarrow"), pytest.importorskip("polars")
    for table, message in [
        (pa.table({"site": pa.array(Y).dictionary_encode()}), "frames.describe"),
        (pl.DataFrame({"site": Y.astype(str)}, {"site": pl.Categorical}), "frames.describe"),
        (pa.Table.from_pandas(X.sort_values("age")), "pandas' row labels"),
        (pl.LazyFrame({"dose": Y}), r"X.collect\(\)"),
    ]:
        with pytest.raises(ValueError, match=message):
            ulr.fit(table, Y)


def test_categorical_labels_are_read(model):
    assert_array_equal(ulr.fit(X, pd.Series(Y, dtype="category")).coef, model.coef)


@pytest.mark.parametrize(
    "cells",
    [
        pd.DataFrame({"a": [1, None], "b": [0, 1]}, dtype="Int64"),
        pd.DataFrame({"a": pd.array([True, None]), "b": [0.0, 1.0]}),
        pd.DataFrame({"a": [1, pd.NA], "b": [0, 1]}),
        [[1, 0], [pd.NA, 1]],
        np.ma.masked_equal([[1, 0], [-999, 1]], -999),
        list(np.ma.masked_equal([[1, 0], [-999, 1]], -999)),
    ],
)
def test_every_mark_of_a_missing_cell_is_missing(cells):
    expected = [[1, 0], [np.nan, 1]]
    assert_array_equal(ulr.Gaussian(cells, 0.1).value, expected)
    assert_array_equal(ulr.Interval(cells, cells).high, expected)
    assert_array_equal(ulr.Replicates.from_long([0, 1], cells)[0].readings[..., 0], expected)
    with pytest.raises(ValueError, match="nan at row 1, column 0"):
        ulr.fit(cells, [0, 1])


def test_nulls_are_missing(convert):
    table = convert({"a": [1, None], "b": [None, True], "c": [0.5, None]})
    assert_array_equal(ulr.Gaussian(table, 0).value, [[1, np.nan, 0.5], [np.nan, 1, np.nan]])


def test_the_core_needs_no_table_library():
    program = """
import sys
sys.modules.update(dict.fromkeys(["pandas", "polars", "pyarrow", "narwhals"]))
import ulr_jax.data.labelled
assert "jax" not in sys.modules
import ulr_jax as ulr
ulr.join(ulr.Gaussian([[0.0], [1.0]], 0.1), [[1.0], [2.0]])[[1, 0]]
X = [[0], [0], [1], [1]]
assert ulr.predict(ulr.fit(X, [0, 1, 0, 1], weights=[3, 1, 1, 3]), X).tolist() == [0, 0, 1, 1]
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
