"""Tables as laboratories and catalogues keep them."""

import json
import re

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal

import ulr_jax as ulr
from ulr_jax import frames

Y = [0, 1, 0, 1]
ENDS = [[-inf, 2, -inf, 3], [1, 2, 1, 3]]


def read(table, name, **options):
    table = pd.DataFrame(table).assign(y=Y)
    columns = frames.describe(table, label="y", **options)
    columns = frames.Columns.from_dict(json.loads(json.dumps(columns.to_dict())))
    assert columns.names == [name]
    (group,) = columns.arrays(table).values()
    return group[name]


@pytest.mark.parametrize(
    "word",
    [
        *("ND", "nd", "n.d.", "N/D", "BDL", "BLQ", "BLOQ", "<LOD", "< LOQ", "<DL", "<MDL", "<"),
        *("not detected", "Non-detect", "below detection limit", "U"),
    ],
)
def test_a_non_detect_takes_the_stated_limit(word):
    table = {"pb": [word, "2", word, "3"]}
    with pytest.raises(ValueError, match=r"row 0, column 'pb': .* --limit 'pb=LIMIT'"):
        read(table, "pb")
    assert_array_equal(read(table, "pb", limits={"pb": 1}), ENDS)
    assert_array_equal(read(table | {"m": [1, 9, 1, nan]}, "pb", limits={"pb": "m"}), ENDS)


@pytest.mark.parametrize(
    "cell", ["<1 U", "<1U", "ND (<1)", "ND<1", "(<1)", "≤ 1", "1 U", "1U", "ND(1)", "<LOD (1)"]
)
def test_a_limit_in_the_cell_needs_no_option_and_comes_first(cell):
    for options in ({}, {"limits": {"pb": 0.2}}):
        assert_array_equal(read({"pb": [cell, "2", cell, "3"]}, "pb", **options), ENDS)


def test_estimates_among_limits_and_doses_in_units():
    assert_array_equal(read({"pb": ["1 U", "2 J", "1 U", "3"]}, "pb"), ENDS)
    with pytest.raises(ValueError, match="'5 U' is not a number"):
        read({"insulin": ["5 U", "10 U"] * 2}, "insulin")
    with pytest.raises(ValueError, match="'>ULOQ' is above a limit: write that limit"):
        read({"pb": ["1", "2", ">ULOQ", "3"]}, "pb", limits={"pb": 0.5})


@pytest.mark.parametrize(
    ("others", "sd"),
    [
        ({}, {"x": "15%"}),
        ({"cv": 15}, {"x": "cv%"}),
        ({"x_cv": 15}, {"{}": "{}_cv %"}),
        ({"cv%": 15}, {"x": "cv%%"}),
        ({"s": ["15%", "15 %", "0", None]}, {"x": "s"}),
        ({"x": ["2 ± 15%", "-4 +/- 15 %", "0 ± 0", None]}, None),
    ],
)
def test_errors_as_percentages_of_the_reading(others, sd):
    table = {"x": [2, -4, 0, nan]} | others
    assert_allclose(read(table, "x", sd=sd), [[2, -4, 0, nan], [0.3, 0.6, 0, 0]])


def test_percentages_that_cannot_be_used():
    table = {"x": [2, -4, 1, 1]}
    assert_allclose(read(table, "x", errors={"x": ("10%", "20%")})[2], [0.4, 0.8, 0.2, 0.2])
    with pytest.raises(ValueError, match="both errors of 'x' as percentages"):
        read(table, "x", errors={"x": ("10%", 0.2)})
    with pytest.raises(ValueError, match="not negative"):
        read(table, "x", sd={"x": "-5%"})
    with pytest.raises(ValueError, match=r"'cv%' may hold .* 'x=cv%%'"):
        read(table | {"cv%": 15}, "x", sd={"x": "cv%"})


@pytest.mark.parametrize(
    ("value", "error"),
    [
        ("Pb (mg/L)", "Pb_sd"),
        ("x_value", "x_error"),
        ("fat %", "fat sd %"),
        ("psfMag_u", "psfMagErr_u"),
        ("MAG_A", "MAGERR_A"),
    ],
)
def test_an_error_named_otherwise_than_its_value(value, error):
    with pytest.raises(ValueError, match=re.escape(f"--sd '{value}={error}'")):
        read({value: [1, 2, 3, 4], error: 0.1}, value)


def test_doubtful_columns_are_noted():
    table = pd.DataFrame({"x_mean": [1, 2, 3, 4, 5, 6], "x_sd": 0.1, "y": [0, 1, 2] * 2})
    errors, classes = frames.describe(table, label="y").notes
    assert "--sd 'x_mean=x_sd'" in errors and "--trials" in classes
    words = pd.DataFrame({"the": [4, 2, 3, 1], "error": [0, 2, 1, 0], "limit": [0, 1, 5, 0]})
    assert frames.describe(words).names == list(words)


def test_flags_with_limits():
    halved = {"pb": [0.5, 2, nan, 3], "f": ["<", None, "ND", "J"], "lod": 1}
    both = {"flags": {"pb": "f"}, "limits": {"pb": "lod"}}
    assert_array_equal(read(halved, "pb", **both), ENDS)
    with pytest.raises(ValueError, match=r"row 2, .* non-detect without its limit"):
        read(halved, "pb", flags={"pb": "f"}, exclude="lod")
    above = read({"pb": [1, 2, nan, 3], "f": [">", "=", None, "<"]}, "pb", flags={"pb": "f"})
    assert_array_equal(above, [[1, 2, -inf, -inf], [inf, 2, inf, 3]])
    with pytest.raises(ValueError, match="row 0, column 'f': '1' is not a known flag"):
        read({"pb": [1, 2, 1, 3], "f": [1, 0, 1, 0]}, "pb", flags={"pb": "f"})
    with pytest.raises(ValueError, match="'f' never holds 'yes'"):
        read({"pb": [1, 2, 1, 3], "f": [1, 0, 1, 0]}, "pb", flags={"pb": ("f", "yes")})


@pytest.mark.parametrize(
    "bands",
    [
        ["<40", ">=40"],
        ["≤39", "≥40"],
        ["<40", "40+"],
        ["18-39", "40-64"],
        ["<40 years", "40 and over"],
        ["40 to 59", "under 40"],
        ["(0, 40]", "(40, inf)"],
        ["<$10k", "$10k-$20k"],
    ],
)
def test_a_column_without_a_measured_value_holds_categories(bands):
    table = pd.DataFrame({"age": bands * 2})
    columns = frames.describe(table)
    assert sorted(columns.inputs[0].levels) == sorted(bands)
    assert not columns.uncertain and columns.features(table).to_numpy().sum() == 2


@pytest.mark.parametrize("cells", [["<1", "2 mg"], ["2024-01", "2024-02"]])
def test_units_and_dates_are_not_bands(cells):
    table = pd.DataFrame({"a": cells})
    with pytest.raises(ValueError, match="is not a number"):
        frames.describe(table)


@pytest.mark.parametrize(
    ("value", "other"),
    [("x", "sex"), ("gfr", "egfr"), ("do", "dose"), ("vitamin", "vitamin_e"), ("x", "x_flag")],
)
def test_names_that_only_resemble_a_companions(value, other):
    table = pd.DataFrame({value: [1.0, 2, 3, 4], other: Y})
    assert frames.describe(table).names == [value, other]


def test_a_reading_without_its_error_is_missing_if_that_is_allowed():
    table = {"x": [1.0, 2, 3, 4], "lo": [-0.1, nan, -0.1, -0.1], "hi": [0.2, 0.2, nan, 0.2]}
    found = read(table, "x", errors={"x": ("lo", "hi")}, allow_missing=True)
    assert_array_equal(found, [[1, nan, nan, 4], [0.1, 0, 0, 0.1], [0.2, 0, 0, 0.2]])
    with pytest.raises(ValueError, match="Name the lower error first"):
        read(table, "x", errors={"x": ("hi", "lo")}, allow_missing=True)


@pytest.mark.parametrize(
    ("cells", "missing"),
    [
        ([-999, 2, -999.0, 3], [-999]),
        ([-999, 2, -99, 3], ["-999", "-99.0"]),
        (np.float32([-99.9, 2, -99.9, 3]), -99.9),
        ([".", "2", "Refused", "3"], [".", "refused"]),
        (pd.array([99, 2, None, 3]), {"X": 99}),
    ],
)
def test_missing_value_codes(cells, missing):
    values, _ = read({"x": cells}, "x", sd={"x": 0.3}, missing=missing)
    assert_array_equal(values, [nan, 2, nan, 3])


def test_a_code_reaches_formulas_and_only_the_columns_it_is_for():
    table = pd.DataFrame({"id": [9, 1, 2, 3], "a": [9, 1, 2, 3], "b": [1, 9, 1, 1], "y": Y})
    options = {"label": "y", "subject": "id", "define": {"c": "a + 1"}, "drop_incomplete": True}
    assert frames.training_data(table, missing={"a": 9}, **options).rows.tolist() == [1, 2, 3]
    assert frames.training_data(table, missing={"b": 9}, **options).rows.tolist() == [9, 2, 3]
    unread = frames.training_data(table, missing=[9], **options | {"features": ["b"]})
    assert unread.rows.tolist() == [9, 2, 3]


def test_incomplete_rows_are_dropped_and_counted():
    table = pd.DataFrame(
        {
            "x": [1, nan, 3, 4, 5, 6, 7, 8],
            "x_sd": [1, 1, nan, 1, 1, 1, 1, 1],
            "arm": ["a", "b", "a", None, "only", "a", "b", "b"],
            "n": [1, 1, 1, 1, 1, nan, 1, 2],
            "unused": nan,
            "y": [0, 1, 0, 1, nan, 0, 1, 0],
        }
    )
    options = {"label": "y", "sd": {"x": "x_sd"}, "weights": "n", "exclude": "unused"}
    data = frames.training_data(table, drop_incomplete=True, **options)
    assert (data.rows.tolist(), data.weights.tolist()) == ([0, 6, 7], [1, 1, 2])
    assert data.columns.names == ["x", "arm=b"]
    assert data.notes == (
        "Dropped 5 of 8 rows as incomplete. Missing: x in 2, y in 1, n in 1, arm in 1.",
    )
    lenient = frames.training_data(table, drop_incomplete=True, allow_missing=True, **options)
    assert lenient.rows.tolist() == [0, 1, 2, 6, 7]


def test_a_subject_is_dropped_whole():
    ids, ages = [1, 1, 2, 2, 3, 3, None], [nan, 30, nan, nan, 50, 50, 1]
    table = pd.DataFrame({"id": ids, "age": ages, "y": [0, 0, 1, 1, 1, 1, 1]})
    data = frames.training_data(table, label="y", subject="id", drop_incomplete=True)
    assert data.X["age"].to_dict() == {1: 30, 3: 50}
    assert data.notes[0].startswith("Dropped 3 of 7 rows")


def test_successes_out_of_trials():
    table = pd.DataFrame({"dose": [0.0, 1, 2], "dead": [0, 1, 4], "alive": [0, 3, 1]})
    data = frames.training_data(table, label="dead", trials="n", define={"n": "dead + alive"})
    assert (data.y.tolist(), data.weights.tolist()) == ([0, 0.25, 0.8], [0, 4, 5])
    assert (data.columns.names, data.groups) == (["dose"], None)
    noisy = frames.training_data(table, label="dead", trials=5, sd={"dose": 0.1})
    assert (noisy.weights.tolist(), noisy.groups.tolist()) == ([5, 5, 5], [0, 1, 2])
    for change, message in (({"dead": 6}, "more than the number"), ({"dead": 0.5}, "not a count")):
        with pytest.raises(ValueError, match=f"row 0, column 'dead': .*{message}"):
            frames.training_data(table.assign(**change), label="dead", trials=5)


def test_reference_levels():
    table = pd.DataFrame({"arm": ["drug", "placebo", "high", "drug"], "ward": [1, 2, 3, 1], "y": Y})
    columns = frames.describe(table, label="y", reference={"arm": "Placebo", "ward": 3})
    assert columns.names == ["arm=drug", "arm=high", "ward=1", "ward=2"]
    assert columns.features(table).iloc[1].tolist() == [0, 0, 0, 1]
    for reference, message in (({"arm": "x"}, "no category 'x'"), ({"y": 1}, "not a categorical")):
        with pytest.raises(ValueError, match=message):
            frames.describe(table, label="y", reference=reference)


@pytest.mark.parametrize(
    ("negative", "positive"),
    [
        *(("No disease", "Disease"), ("no_event", "event"), ("NoCancer", "Cancer")),
        *(("non-diabetic", "diabetic"), ("Nonfatal", "Fatal"), ("not cured", "cured")),
        *(("Unaffected", "Affected"), ("inactive", "active"), ("without CHD", "with CHD")),
        *(("disease-free", "disease"), ("HIV-", "HIV+"), ("Never smoked", "Ever smoked")),
        *(("FALSE POSITIVE", "CONFIRMED"), ("Healthy control", "Case"), ("normal", "abnormal")),
        *(("no", "yes"), ("AB", "B"), ("alive", "dead")),
    ],
)
@pytest.mark.parametrize("kind", [list, pd.Categorical])
def test_a_label_that_negates_the_other_is_negative(negative, positive, kind):
    table = pd.DataFrame({"x": 1.0, "y": kind([positive, negative])})
    columns = frames.describe(table, label="y")
    assert (columns.label.classes, columns.labels(table).tolist()) == ((negative, positive), [1, 0])


@pytest.mark.parametrize(
    "visits",
    [
        np.tile([1, 2, 3], 20),
        np.tile([24, 0, 12], 20),
        np.arange(60),
        np.tile([0, 90, 180], 20) + np.arange(60) % 7,
    ],
)
def test_a_column_that_numbers_the_visits(visits):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"id": np.arange(60) // 3, "v": visits, "score": rng.integers(1, 4, 60)})
    with pytest.raises(ValueError, match="'v' seems to number the visits of each 'id'"):
        frames.describe(table, subject="id")
    assert frames.describe(table, subject="id", exclude="v").inputs[0].kind == "replicates"
    assert frames.describe(table, subject="id", replicates={"v": "v"}).names == ["v", "score"]


MIXED = {
    "id": [2**62 + 1, 2**62 + 2, None, 2**62 + 3],
    "x": [1.0, None, 3.0, 4.0],
    "n": [1, 2, None, 4],
    "smokes": [True, False, True, True],
    "site": ["b", "a", "c", "a"],
    "pb": ["<1", "2", None, "3"],
    "y": ["no", "yes", "no", "yes"],
}


@pytest.mark.parametrize(
    "table",
    [
        pl.DataFrame(MIXED),
        pl.DataFrame(MIXED, schema_overrides={"site": pl.Categorical, "x": pl.Float32}),
        pa.table(MIXED),
        pa.table(MIXED | {"site": pa.array(MIXED["site"]).dictionary_encode()}),
        pa.table(MIXED).to_pandas(types_mapper=pd.ArrowDtype),
    ],
    ids=["polars", "polars categories", "pyarrow", "pyarrow dictionary", "pandas on arrow"],
)
def test_every_librarys_table_reads_alike(table):
    options = {"label": "y", "exclude": "id", "allow_missing": True, "missing": [4]}
    expected = frames.describe(pd.DataFrame(MIXED), **options)
    columns = frames.describe(table, **options)
    assert columns == expected
    np.testing.assert_equal(columns.arrays(table), expected.arrays(pd.DataFrame(MIXED)))
    assert columns.column(table, "id").dropna().tolist() == [2**62 + 1, 2**62 + 2, 2**62 + 3]
    data = frames.training_data(table, where="site != 'c'", **options)
    assert data.y.tolist() == [0, 1, 1]


def test_an_enum_keeps_its_order_and_other_things_are_refused():
    table = pl.DataFrame({"g": ["high", "low"]}, {"g": pl.Enum(["low", "high"])})
    assert frames.describe(table).names == ["g=high"]
    for other in (table.lazy(), np.ones((2, 2)), {"a": [1]}):
        with pytest.raises(ValueError, match="expected a pandas, polars or pyarrow table"):
            frames.describe(other)
    with pytest.raises(ValueError, match="two columns are named 'a'"):
        frames.describe(pd.DataFrame([[1, 2]], columns=["a", "a"]))


@pytest.mark.parametrize("options", [{}, {"sd": {"x": 0.1}}])
def test_features_keep_the_row_labels(options):
    table = pd.DataFrame({"x": [3.0, 1, 4, 2], "z": [0, 1, 1, 0], "y": Y})
    ordered = table.sort_values("x")
    columns = frames.describe(table, label="y", **options)
    assert columns.column(ordered, "z").index.tolist() == [1, 3, 0, 2]
    with pytest.raises(ValueError, match=r"\by\b.*(order|row)"):
        ulr.fit(columns.features(ordered), table["y"])
