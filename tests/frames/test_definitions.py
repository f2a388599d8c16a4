"""Formulas: what they may use, and conditions on rows."""

import numpy as np
import pandas as pd
import pytest
from numpy import nan

from ulr_jax import frames


@pytest.fixture
def table():
    numbers = {"x": [1.0, 2, 3, 5], "e": 0.5, "x2": [2.0, 3, 4, 6], "z": [2.0, 1, 4, 3]}
    return pd.DataFrame(numbers | {"y": [0, 1, 0, 1]})


PRODUCT = {"define": {"xz": "x * z"}}


@pytest.mark.parametrize(
    "options",
    [
        PRODUCT | {"sd": {"x": 0.7}},
        PRODUCT | {"sd": {"x": 0.7, "xz": 1.0}},
        PRODUCT | {"sd": {"X": "e"}, "features": ["xz", "z"]},
        PRODUCT | {"errors": {"x": ("e", "e")}},
        PRODUCT | {"intervals": {"t": ("x", "x2")}},
        PRODUCT | {"replicates": {"t": ("x", "x2")}},
        PRODUCT | {"limits": {"x": 0.5}},
        {"define": {"xz": "t * z"}, "replicates": {"t": ("x", "x2")}},
        {"define": {"half": "x / 2", "xz": "half * z"}, "sd": {"x": 0.7}},
        {"define": {"w": "log(x)", "xz": "w * z"}, "sd": {"w": 0.1}},
        {"define": {"w": "log(x)", "xz": "log(x) * z"}, "sd": {"w": 0.1}},
        {"define": {"xz": "x > 2"}, "sd": {"x": 0.7}, "categorical": ["xz"]},
    ],
)
def test_a_feature_defined_from_an_uncertain_column_is_refused(table, options):
    with pytest.raises(ValueError, match=r"definition of 'xz' uses .* which is uncertain"):
        frames.describe(table, label="y", **options)


def test_uncertainty_in_the_cells_or_across_rows_is_seen_too(table):
    for cells in (["<1", "2", "3", "5"], ["1 ± 0.1"] * 4):
        with pytest.raises(ValueError, match=r"row 0, column 'x': .* is uncertain"):
            frames.describe(table.assign(x=cells), label="y", **PRODUCT)
    long = table.assign(id=[1, 1, 2, 2], y=[0, 0, 1, 1], z=[1, 1, 2, 2])
    with pytest.raises(ValueError, match="definition of 'xz' uses 'x'"):
        frames.describe(long, label="y", subject="id", features=["x", "xz"], **PRODUCT)
    with pytest.raises(ValueError, match="'x' is defined from itself"):
        frames.describe(table, label="y", define={"x": "log(x)"}, sd={"x": "e"})
    with pytest.raises(ValueError, match=r"'x_sd' looks like the error of 'x'. A formula uses 'x'"):
        frames.describe(table.rename(columns={"e": "x_sd"}), label="y", **PRODUCT)


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ({"define": {"w": "log(x + x2)"}, "sd": {"w": 0.1}}, ["e", "z", "w"]),
        ({"define": {"s": "0.15 * x"}, "sd": {"x": "s"}}, ["x", "e", "x2", "z"]),
        ({"define": {"w": "log(x)", "s": "e / x"}, "sd": {"w": "s"}}, ["x2", "z", "w"]),
        ({"define": {"a": "x", "b": "log(x2)"}, "replicates": {"r": ["a", "b"]}}, ["e", "z", "r"]),
        ({"define": {"zz": "z * z"}, "sd": {"x": "e"}}, ["x", "x2", "zz"]),
    ],
)
def test_errors_and_uncertain_columns_may_be_defined(table, options, names):
    assert frames.describe(table, label="y", **options).names == names


def test_a_note_names_the_columns_that_a_definition_takes_out(table):
    (note,) = frames.describe(table, label="y", **PRODUCT).notes
    assert "because a definition uses them: x, z." in note
    kept = frames.describe(table, label="y", features=["x", "z", "xz"], **PRODUCT)
    assert (kept.names, kept.notes) == (["x", "z", "xz"], ())


def test_prediction_needs_only_the_formulas_of_the_features(table):
    columns = frames.describe(table, label="high", define={"high": "y > 0", "r": "x / z"})
    assert columns.labels(table).tolist() == [0, 1, 0, 1]
    assert columns.features(table.drop(columns="y"))["r"].tolist() == [0.5, 2, 0.75, 5 / 3]


PEOPLE = pd.DataFrame(
    {
        "age": [15, 30, nan, 60, 45, 0],
        "home town": ["Ayr", "Bath", "Ayr", None, "bath", "Ely"],
        "gene": ["AA", "Aa", "AA", "aa", "AA", "Aa"],
        "smokes": [True, False, True, False, True, True],
        "x": 1.0,
        "y": [0.5] * 6,
    }
)


@pytest.mark.parametrize(
    ("where", "rows"),
    [
        ("age >= 30", [1, 3, 4]),
        ("not age >= 30", [0, 5]),
        ("15 < age <= 45", [1, 4]),
        ("age != 30", [0, 3, 4, 5]),
        ("age in (15, 60)", [0, 3]),
        ("'home town' == 'Bath'", [1, 4]),
        ("home_town not in ['Ayr', 'Ely']", [1, 4]),
        ("age > 50 or home_town == 'Ayr'", [0, 2, 3]),
        ("smokes and age < 20", [0, 5]),
        ("not (smokes and age > 20)", [0, 1, 3, 5]),
        ("gene == 'AA'", [0, 2, 4]),
        ("months > 400", [3, 4]),
    ],
)
def test_where(where, rows):
    options = {"features": ["x"], "define": {"months": "12 * age"}}
    data = frames.training_data(PEOPLE, label="y", where=where, **options)
    assert (data.rows.tolist(), len(data.X), len(data.y)) == (rows, len(rows), len(rows))
    assert data.notes[0].startswith(f"Kept {len(rows)} of 6 rows")
    assert len(data.columns.features(PEOPLE)) == 6


def test_where_comes_before_the_formulas_of_features():
    data = frames.training_data(
        PEOPLE, label="y", where="age > 0", define={"l": "log(age)"}, features=["l"]
    )
    np.testing.assert_allclose(data.X["l"], np.log([15, 30, 60, 45]))
    assert "In 1 of the others, a cell that this needs is empty" in data.notes[0]


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("home_town != 'Bth'", "never holds 'Bth', only 'Ayr', 'Bath'"),
        ("home_town == Bath", "text needs quotes, as in 'Bath'"),
        ("age = 30", "the comparisons =="),
        ("age > 1 & age < 50", "the words and, or, not"),
        ("age", "age is not true or false"),
        ("age > 100", "no row where"),
        ("__import__('os')", "may hold only"),
    ],
)
def test_a_bad_condition(where, message):
    with pytest.raises(ValueError, match=message):
        frames.training_data(PEOPLE, label="y", where=where, features=["x"])
