"""A table's model formula, and definitions over uncertain columns."""

import numpy as np
import pandas as pd
import pytest

import ulr_jax as ulr
from ulr_jax import frames
from ulr_jax.cli import main


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    x, site = rng.normal(size=1000), rng.choice(["hill", "town"], 1000)
    y = x + 0.8 * x * (site == "town") + rng.logistic(size=1000) > 0
    lead = rng.lognormal(size=1000).round(2)
    columns = {
        "x": x + 0.5 * rng.normal(size=1000),
        "Site": site,
        "body mass": rng.normal(size=1000),
    }
    return pd.DataFrame(columns | {"lead": np.where(lead < 0.5, "<0.5", lead), "y": 1 * y})


@pytest.mark.parametrize(
    ("options", "terms", "names"),
    [
        ({"formula": "Y ~ X * site"}, "x + Site + x:Site", ["x", "Site=town"]),
        ({"formula": "y ~ log(lead) + body_mass - 1"}, "0 + log(lead) + `body mass`", None),
        ({"formula": "y ~ . - lead + I(x^2)"}, "x + Site + `body mass` + I(x ** 2)", None),
        ({"formula": "y ~ x + I(site == 'HILL')"}, "x + I(Site not in ['town'])", None),
        ({"formula": "y ~ ."}, None, ["x", "Site=town", "body mass", "lead"]),
        (
            {"formula": "y ~ .", "define": {"both": "x * 'body mass'", "l": "log(lead)"}},
            "x + Site + `body mass` + I(x * `body mass`, name='both') + I(log(lead), name='l')",
            ["x", "Site=town", "body mass", "lead"],
        ),
        (
            {"formula": "y ~ q", "define": {"h": "x / 2", "m": "2 * body_mass", "q": "h * m"}},
            "I(x / 2 * m, name='q')",
            ["m", "x"],
        ),
    ],
)
def test_a_formula_chooses_the_features_and_gives_the_terms(table, options, terms, names):
    data = frames.training_data(table, sd={"x": 0.5}, **options)
    assert data.terms == terms and data.columns.label.name == "y"
    assert names in (None, data.columns.names)


def test_a_label_is_named_once_and_a_model_must_have_the_columns_terms(table, tmp_path):
    with pytest.raises(ValueError, match="give one"):
        frames.training_data(table, label="x", formula="y ~ site")
    data = frames.training_data(table, formula="y ~ x * site")
    with pytest.raises(ValueError, match="with terms="):
        frames.save(tmp_path / "m", ulr.fit(data.X, data.y), data.columns)


@pytest.mark.slow
def test_the_command_line_takes_a_formula_or_a_definition(table, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    table.drop(columns=["lead", "body mass"]).to_csv("t.csv", index=False)
    start = ["fit", "t.csv", "--sd", "x=0.5", "--per", "x=2"]
    formula = ["--formula", "y ~ x * site", "--plot", "curve.png", "--effect", "x"]
    assert not main([*start, *formula, "--summary", "a.csv", "-o", "m.ulr"])
    first = pd.read_csv("a.csv")
    assert first.feature[2] == "x:Site=town"
    assert (abs(first.coef[:3] - [1, 0, 0.8]) < 2 * first.se[:3]).all()
    assert (tmp_path / "curve.png").stat().st_size > 10_000

    assert not main(["predict", "m.ulr", "t.csv", "-o", "p.csv"])
    model, columns = frames.load("m.ulr")
    expected = ulr.predict_proba(model, columns.features(table))
    np.testing.assert_allclose(pd.read_csv("p.csv").probability, expected, atol=1e-5)

    # Calibration is the quickest to compile, and takes the same terms.
    start = ["fit", "t.csv", "--sd", "x=0.5", "--method", "calibration", "--label", "y"]
    monkeypatch.setattr("ulr_jax.cli.fit._MAX_SUMMARY_PARAMETERS", 0)
    assert not main([*start, "--define", "both=x * (site == 'town')", "--summary", "b.csv"])
    second = pd.read_csv("b.csv").set_index("feature").coef
    data = frames.training_data(table, formula="y ~ x * site", sd={"x": 0.5})
    model = ulr.fit(data.X, data.y, terms=data.terms, method="calibration")
    np.testing.assert_allclose(second[["x", "Site=town", "both"]], model.coef, atol=1e-4)
