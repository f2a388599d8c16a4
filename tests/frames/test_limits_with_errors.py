"""One column of readings with error bars, limits on either side, and missing cells."""

import json
import re
import shlex

import numpy as np
import pandas as pd
import pytest
from numpy import inf, nan
from numpy.testing import assert_allclose

import ulr_jax as ulr
from ulr_jax import frames
from ulr_jax.cli import main

Y = [0, 1, 0, 1]
ENDS = [[2, -inf, 9, -inf], [2, 1, inf, inf]]
WRITTEN, BARS = ["2", "<1", ">9", None], [0.2, nan, nan, nan]


def read(table, **options):
    table = pd.DataFrame(table)
    columns = frames.describe(table, **options)
    columns = frames.Columns.from_dict(json.loads(json.dumps(columns.to_dict())))
    X = columns.features(table)
    assert isinstance(X, ulr.Interval) and X.names == ("x",)
    return np.array([X.low, X.high, X.sd])[..., 0]


@pytest.mark.parametrize(
    ("table", "options"),
    [
        ({"x": WRITTEN, "s": BARS}, {}),
        ({"x": ["2", "ND", ">9", None], "s": BARS}, {"limits": {"x": 1}}),
        ({"x": [2, 1, 9, nan], "s": BARS, "f": ["=", "<", ">", None]}, {"flags": {"x": "f"}}),
        (
            {"x": [2, nan, 9, nan], "s": BARS, "f": [0, 1, -1, 0], "m": 1},
            {"flags": {"x": ("f", 1, ">-1")}, "limits": {"x": "m"}},
        ),
        ({"x": ["2 ± 0.2", "<1", ">9", None]}, {"sd": None}),
        ({"x": ["2 ± 10%", "trace", ">9", None]}, {"sd": None, "limits": {"x": (1, "trace")}}),
    ],
)
def test_each_way_to_write_it(table, options):
    options = {"sd": {"x": "s"}} | options
    assert_allclose(read(table, **options), [*ENDS, [0.2, 0, 0, 0]])
    data = frames.training_data(
        pd.DataFrame(table).assign(y=Y), label="y", drop_incomplete=True, **options
    )
    assert list(data.rows) == [0, 1, 2]


def test_a_limit_carries_the_sd_that_it_is_given():
    assert_allclose(read({"x": WRITTEN}, sd={"x": 0.2})[2], [0.2, 0.2, 0.2, 0])
    assert_allclose(read({"x": WRITTEN}, sd={"x": "10%"})[2], [0.2, 0.1, 0.9, 0])


def test_a_reading_among_limits_needs_its_error():
    table = {"x": ["2", "<1", ">9", "5"], "s": BARS}
    with pytest.raises(ValueError, match=r"row 3, column 's': .* without its error"):
        read(table, sd={"x": "s"})
    assert_allclose(read(table, sd={"x": "s"}, allow_missing=True)[:2], ENDS)
    with pytest.raises(ValueError, match="row 3, column 'x': '5' is not of the form"):
        read({"x": ["2 ± 0.2", "<1", ">9", "5"]})


def test_unequal_bars_beside_limits_are_refused_with_a_remedy():
    table = {"x": WRITTEN, "lo": [-0.1, nan, nan, nan], "x up": [0.3, nan, nan, nan]}
    with pytest.raises(ValueError, match="must be symmetric") as refusal:
        read(table, errors={"x": ("lo", "x up")})
    formula = re.search(r"--define 'x_sd=([^']*)' --sd 'x=x_sd'", str(refusal.value))[1]
    found = read(table, define={"x_sd": formula}, sd={"x": "x_sd"})
    assert_allclose(found, [*ENDS, [0.2, 0, 0, 0]])


@pytest.mark.slow
def test_from_a_file_to_a_fit_and_predictions(tmp_path, monkeypatch, one_normal):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    truth = rng.normal(size=1500)
    y, x = truth + rng.logistic(size=1500) > 0, (truth + 0.7 * rng.normal(size=1500)).round(3)
    text = np.select([rng.random(1500) < 0.05, x < -1, x > 1.5], ["", "<-1", ">1.5"], x.astype(str))
    pd.DataFrame({"x": text, "x_sd": 0.7, "y": y}).to_csv("t.csv", index=False)
    assert main(shlex.split("fit t.csv --label y --sd x=x_sd --summary s.csv -o m.ulr")) == 0
    row = pd.read_csv("s.csv").iloc[0]
    assert row.low < 1 < row.high and row.plain_coef + 2 * row.plain_se < 1
    assert main(shlex.split("predict m.ulr t.csv -o p.csv")) == 0
    risk = pd.read_csv("p.csv").probability.groupby(text).mean()
    assert risk["<-1"] < risk[""] < risk[">1.5"]
