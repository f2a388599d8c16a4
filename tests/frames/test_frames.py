import json

import numpy as np
import pandas as pd
import pytest
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal

import ulr_jax as ulr
from ulr_jax import frames


@pytest.fixture
def table():
    return pd.DataFrame(
        {
            "age": [30, 40, 50],
            "x": [1.0, nan, 3.0],
            "x_sd": [0.1, nan, 0.0],
            "site": ["b", "a", "c"],
            "z": [5.0, 6.0, 7.0],
            "z_minus": [-0.1, -0.2, -0.3],
            "z_plus": [0.4, 0.5, 0.6],
            "t_low": [0, nan, 2],
            "t_high": [1, 4, 2],
            "bp1": [120, 130, 140],
            "bp2": [122, nan, 138],
            "lead": ["<0.5", "2", ">= 9"],
            "mass": ["1.5 ± 0.2", "2+/-0.1", None],
            "y": ["case", "control", "case"],
        }
    )


@pytest.fixture
def columns(table):
    return frames.describe(
        table,
        label="y",
        sd={"{}": "{}_sd"},
        errors={"z": ("z_minus", "z_plus")},
        intervals={"{}": ("{}_low", "{}_high")},
        replicates={"bp": ["bp1", "bp2"]},
    )


def numbers(columns, table):
    return {
        name: parts for group in columns.arrays(table).values() for name, parts in group.items()
    }


def test_every_kind_of_column(columns, table):
    expected = {
        "age": [[30, 40, 50]],
        "x": [[1, nan, 3], [0.1, 0, 0]],
        "site=b": [[1, 0, 0]],
        "site=c": [[0, 0, 1]],
        "z": [[5, 6, 7], [0.1, 0.2, 0.3], [0.4, 0.5, 0.6]],
        "t": [[0, -inf, 2], [1, 4, 2]],
        "bp": [[[120, 122], [130, nan], [140, 138]]],
        "lead": [[-inf, 2, 9], [0.5, 2, inf]],
        "mass": [[1.5, 2, nan], [0.2, 0.1, 0]],
    }
    np.testing.assert_equal(
        {k: np.array(v, float) for k, v in numbers(columns, table).items()},
        {k: np.array(v, float) for k, v in expected.items()},
    )
    X = columns.features(table)
    assert (list(X.columns), X.shape) == (list(expected), (3, 9))
    assert (columns.label.classes, columns.labels(table).tolist()) == (
        ("control", "case"),
        [1, 0, 1],
    )


def test_the_containers_hold_the_numbers(table):
    def features(name, **options):
        return frames.describe(table, features=[name], **options).features(table)

    assert_array_equal(features("age"), [[30], [40], [50]])
    assert_array_equal(features("z", sd={"z": 0.5}).sd, np.full((3, 1), 0.5))
    assert features("z", sd={"z": "0.5"}, error="berkson").error == "berkson"
    assert_array_equal(features("lead").high[:, 0], [0.5, 2, inf])
    assert isinstance(features("bp2", allow_missing=True), ulr.Gaussian)
    ragged = features("a", replicates={"a": ["bp1", "bp2"], "b": ["z"]}).readings
    assert_array_equal(ragged[0], [[120, 122], [5, nan]])


def test_new_tables_are_matched_by_name(columns, table):
    columns = frames.Columns.from_dict(json.loads(json.dumps(columns.to_dict())))
    new = table.drop(columns="y").iloc[2:, ::-1].assign(site="C", other=1).rename(columns=str.upper)
    whole = numbers(columns, table)
    for name, parts in numbers(columns, new).items():
        assert_array_equal(parts, [part[2:] for part in whole[name]])
    with pytest.raises(ValueError, match="row 0, column 'site': 'd' is not one of 'a', 'b', 'c'"):
        columns.features(table.assign(site="d"))
    with pytest.raises(ValueError, match="no column is named 'x_sd'"):
        columns.features(table.drop(columns="x_sd"))


def test_long_replicates():
    long = pd.DataFrame(
        {"id": list("qpqq"), "bp": [1, 2, 3, 4], "age": [nan, 50, 60, 60], "y": [1, 0, 1, 1]}
    )
    columns = frames.describe(long, label="y", subject="id")
    found = numbers(columns, long)
    assert_array_equal(found["bp"][0], [[1, 3, 4], [2, nan, nan]])
    assert found["age"][0].tolist() == [60, 50]
    assert (columns.labels(long).tolist(), columns.column(long, "id").tolist()) == (
        [1, 0],
        ["q", "p"],
    )
    with pytest.raises(ValueError, match=r"row 3, column 'y': '0' differs from .* same 'id'"):
        frames.describe(long.assign(y=[1, 0, 1, 0]), label="y", subject="id")


def test_formulas_are_arithmetic_only():
    table = pd.DataFrame({"a": [1.0, 4], "b c": [2.0, 2], "d": [0, 1]})
    columns = frames.describe(table, define={"r": "-log(a / 'b c') ** 2 + 1"})
    assert columns.names == ["d", "r"]
    assert_allclose(columns.features(table)["r"], 1 - np.log([0.5, 2]) ** 2)
    assert list(table) == ["a", "b c", "d"]
    for formula in ("a.sum()", "open('f')", "a[0]", "a +"):
        with pytest.raises(ValueError, match="may hold only numbers"):
            frames.describe(table, define={"r": formula})
    with pytest.raises(ValueError, match=r"row 0: r = log\(d\) is not finite"):
        frames.describe(table, define={"r": "log(d)"})


@pytest.mark.parametrize(
    ("values", "positive", "classes", "codes"),
    [
        (["Yes", "no", "yes", "Yes"], None, ("no", "Yes"), [1, 0, 1, 1]),
        ([10, 2, 2, 10], None, ("2", "10"), [1, 0, 0, 1]),
        (["+1", "-1", "1.0", "+1"], None, ("-1", "+1"), [1, 0, 1, 1]),
        ([True, False, True, True], None, ("False", "True"), [1, 0, 1, 1]),
        (["M", "B", "M", "M"], "b", ("M", "B"), [0, 1, 0, 0]),
        ([1, 2, 3, 1], "1", ("not 1", "1"), [1, 0, 0, 1]),
        (list("cabbac"), None, ("a", "b", "c"), [2, 0, 1, 1, 0, 2]),
        ([0.25, 0.75, 1, 0], None, ("0", "1"), [0.25, 0.75, 1, 0]),
    ],
)
def test_labels(values, positive, classes, codes):
    table = pd.DataFrame({"x": 1.0, "y": values})
    columns = frames.describe(table, label="y", positive=positive)
    assert (columns.label.classes, columns.labels(table).tolist()) == (classes, codes)


def test_declared_categories_keep_their_spelling_and_order():
    grade = pd.Categorical(["high", "low", "low"], ["low", "unused", "high"])
    table = pd.DataFrame({"gene": ["AA", "Aa", "aa"], "code": [10, 2, 2], "grade": grade})
    columns = frames.describe(table, categorical=["gene", "code"])
    assert columns.names == ["gene=Aa", "gene=aa", "code=10", "grade=high"]
    assert columns.features(table).to_numpy().tolist() == [[0, 0, 1, 1], [1, 0, 0, 0], [0, 1, 0, 0]]


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"a": [1, "two", 3, 4]}, {}, "row 1, column 'a': 'two' is not a number"),
        ({"a": ["1 kg", "1 kg", "2 kg", "2 kg"]}, {}, "row 0, column 'a': '1 kg' is not a number"),
        ({"a": pd.to_datetime(["2024-01-01"] * 4)}, {}, "row 0, column 'a'.* is not a number"),
        ({"a": [1, nan, 3, 4]}, {}, "row 1, column 'a': an empty cell is in an exact column"),
        ({"a": [1, inf, 3, 4]}, {}, "row 1, column 'a': 'inf' is not finite"),
        ({"a": ["AA", "Aa", "AA", "aa"]}, {}, "only in case"),
        ({"a_err": 0.1}, {}, "'a_err' looks like the error of 'a'"),
        ({"e": [1, 1, -1, 1]}, {"sd": {"a": "e"}}, "row 2, column 'e': '-1' is negative"),
        ({"e": [1, 1, nan, 1]}, {"sd": {"a": "e"}}, "row 2, column 'e'.* without its error"),
        ({"e": 3}, {"intervals": {"i": ("a", "e")}}, "row 3, column 'a': '4' is above its high"),
        ({}, {"sd": {"a": -1}}, "not negative"),
        ({}, {"sd": {"{}": "{}_sd"}}, "no columns fit"),
        ({}, {"sd": {"a": 1}, "errors": {"a": (1, 2)}}, "two kinds"),
        ({}, {"features": ["a", "y"]}, "both the label and a feature"),
        ({}, {"exclude": ["a"]}, "no column is left"),
        ({}, {"positive": "maybe"}, "no class 'maybe'"),
        ({"y": [0, 1, nan, 1]}, {}, "row 2, column 'y': an empty cell is not a label"),
        ({"y": ["yes", "no", "yes", "ys"]}, {}, "only row of its class"),
        ({"y": 1}, {}, "one class"),
    ],
)
def test_bad_input_names_its_place(change, options, message):
    table = pd.DataFrame({"a": [1, 2, 3, 4], "y": [0, 1, 0, 1]}).assign(**change)
    with pytest.raises(ValueError, match=message):
        frames.describe(table, label="y", **options).features(table)


def test_identifiers_do_not_become_categories():
    table = pd.DataFrame({"name": [f"subject {n}" for n in range(20)]})
    with pytest.raises(ValueError, match="'name' holds 20 different texts"):
        frames.describe(table)


def test_real_detection_limits(data_folder):
    table = pd.read_csv(data_folder / "uncertain/groundwater_cuzn.csv")
    X = frames.describe(table, label="Zone").features(table)
    assert ((X.low == -inf) & (X.high < inf)).sum(axis=0).tolist() == [31, 20]
    assert (X.high == inf).sum(axis=0).tolist() == [4, 1]
