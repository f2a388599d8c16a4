"""Tables that are refused, and that give the right answer once the advice is followed."""

import io
import json
import re
import shlex
import zipfile

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

from ulr_jax.cli import inputs, main

RNG = np.random.default_rng(0)
LEAD = RNG.lognormal(size=80).round(2)
Y = (LEAD + RNG.logistic(size=80) > 1.5).astype(int)
BELOW = LEAD < 1
FLOORED = np.maximum(LEAD, 1)
INLINE = {"pb": np.where(BELOW, "<1", LEAD.astype(str)), "y": Y}
SMALL, LARGE = RNG.uniform(0.1, 0.2, 80).round(2), RNG.uniform(0.3, 0.4, 80).round(2)
# An odds ratio of 9.
SMOKER, SICK = np.repeat([0, 0, 1, 1], [30, 10, 10, 30]), np.repeat([0, 1, 0, 1], [30, 10, 10, 30])
ROWS = "".join(f"{x},{y}\n" for x, y in zip(SMOKER, SICK, strict=True))


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(table, name="t.csv"):
    text = table if isinstance(table, str) else pd.DataFrame(table).to_csv(index=False)
    with open(name, "w", encoding="utf-8") as stream:
        stream.write(text)


@pytest.fixture
def run(capsys):
    def run(line, status=0):
        assert main(shlex.split(line)) == status
        output, error = capsys.readouterr()
        return error if status else output

    return run


@pytest.fixture
def advice(run):
    def advice(line):
        """The first option that the refusal offers, as it would be pasted."""
        return re.search(r"--[a-z-]+( '[^']*'| [A-Za-z]\b[^ ]*)?", run(line, 1))[0]

    return advice


@pytest.fixture
def numbers(monkeypatch):
    """The numbers that a command would fit, without the fit."""

    def numbers(line):
        found = []
        read_data, read_table = inputs.read_data, inputs.read_table

        def reading(path, arguments, **options):
            data = read_data(path, arguments, **options)
            found.extend([data.columns.arrays(read_table(path, arguments, ())), data.y])
            raise KeyboardInterrupt

        with monkeypatch.context() as patch:
            patch.setattr(inputs, "read_data", reading)
            assert main(shlex.split(line)) == 130
        return found

    return numbers


def summary(run, line):
    output = run(f"{line} --summary s.csv")
    return output, pd.read_csv("s.csv").iloc[0]


FIT = "fit t.csv --label y"


@pytest.mark.parametrize(
    "columns",
    [
        {"pb": FLOORED, "pb_remark": np.where(BELOW, "<", "=")},
        {"remark_cd": np.where(BELOW, "<", ""), "pb": FLOORED},
        {"pb": FLOORED, "pb qualifier": np.where(BELOW, "U", np.where(LEAD > 3, "J", ""))},
        {"pb": FLOORED, "pb_flag": np.where(BELOW, "ND", "ok")},
        {"pb": FLOORED, "pbCen": BELOW},
        {"pb": FLOORED, "pb_below_lod": np.where(BELOW, "yes", "no")},
        {"pb": FLOORED, "pb_lod": BELOW.astype(int)},
        {"pb": FLOORED, "pb_detected": (~BELOW).astype(int)},
        {"pb": FLOORED, "pb_flag": BELOW.astype(int)},
        {"pb": FLOORED, "censored": BELOW.astype(int)},
        {"pb": FLOORED, "Lab Qualifier": np.where(BELOW, "U", "")},
        {"pb": FLOORED, "op": np.where(BELOW, "LT", "EQ")},
        {"pb": FLOORED, "state": np.where(BELOW, "<LOD", "ok")},
        {"pb": np.where(BELOW, "ND", LEAD.astype(str))},
        {"pb": np.where(BELOW, "<LOD", LEAD.astype(str)), "pb_lod": 1},
    ],
    ids=lambda columns: "+".join(columns),
)
def test_limits_kept_in_other_ways(columns, advice, numbers):
    write(INLINE)
    expected = numbers(FIT)
    write(columns | {"y": Y})
    np.testing.assert_equal(numbers(f"{FIT} {advice(FIT).replace('LIMIT', '1')}"), expected)


@pytest.mark.parametrize(
    "errors",
    [
        {"x_err1": LARGE, "x_err2": -SMALL},
        {"xerr1": LARGE, "xerr2": SMALL},
        {"x_err_hi": LARGE, "x_err_lo": SMALL},
        {"x_plus": LARGE, "x_minus": SMALL},
        {"E_x": LARGE, "e_x": SMALL},
        *({name: SMALL} for name in ("e_x", "sig_x", "xErr", "x.se", "sd(x)", "X std. dev.")),
        *({name: SMALL} for name in ("x ±", "xsd", "x SD (mg/L)", "sigma")),
    ],
    ids=lambda columns: "+".join(columns),
)
def test_error_bars_never_become_features(errors, advice, numbers):
    write({"x": LEAD, **errors, "y": Y})
    (group,) = numbers(f"{FIT} {advice(FIT)}")[0].values()
    np.testing.assert_equal(group, {"x": (LEAD, SMALL, LARGE)[: len(errors) + 1]})


@pytest.mark.parametrize(
    ("errors", "which"),
    [
        ({"x_ivar": SMALL**-2}, 0),
        ({"x_cv": 100 * SMALL / LEAD}, 0),
        ({"x_rel_err": SMALL / LEAD}, 1),
        ({"x_err_stat": 0.6 * SMALL, "x_err_sys": 0.8 * SMALL}, 0),
    ],
)
def test_errors_that_are_not_sds(errors, which, run, numbers):
    write({"x": LEAD, **errors, "y": Y})
    options = re.findall(r"(?:--define '[^']*' )?--sd '[^']*'", run(FIT, 1))
    (group,) = numbers(f"{FIT} {options[which]}")[0].values()
    assert list(group) == ["x"]
    assert_allclose(group["x"], (LEAD, SMALL))


def test_a_laboratorys_own_word_for_a_non_detect(run, numbers):
    write(INLINE)
    expected = numbers(FIT)
    write({"pb": np.where(BELOW, "n.n.", LEAD.astype(str)), "y": Y})
    option = re.search(r"--limit '[^']*'", run(FIT, 1))[0]
    np.testing.assert_equal(numbers(f"{FIT} {option.replace('LIMIT', '1')}"), expected)


def test_a_flag_for_upper_and_lower_limits(advice, numbers):
    write({"pb": np.where(LEAD > 3, ">3", INLINE["pb"]), "y": Y})
    expected = numbers(FIT)
    write({"pb": LEAD.clip(1, 3), "pb_lim": 1 * BELOW - (LEAD > 3), "y": Y})
    np.testing.assert_equal(numbers(f"{FIT} {advice(FIT)}"), expected)


@pytest.mark.slow
def test_a_limit_in_prediction_for_a_column_that_had_none(run, advice, one_normal):
    write({"pb": LEAD, "y": Y})
    write("pb\n<0.1\n2.5\n", "new.csv")
    run(f"{FIT} -o m.ulr")
    exact = pd.read_csv(io.StringIO(run("predict m.ulr t.csv"))).probability
    assert "fitted to a column that had none" in run("predict m.ulr new.csv", 1)
    run(f"{FIT} -o m.ulr {advice('predict m.ulr new.csv').replace('LIMIT', '0.1')}")
    assert_allclose(pd.read_csv(io.StringIO(run("predict m.ulr t.csv"))).probability, exact, 1e-3)
    below, _ = pd.read_csv(io.StringIO(run("predict m.ulr new.csv"))).probability
    assert below < exact[LEAD > 0.1].min()


@pytest.mark.parametrize(
    "text",
    [
        f"smoker,y\npacks,\n-----,--\n{ROWS}",
        f"smoker,y\n{ROWS}Average,0.5\n",
        f"smoker,y\n{ROWS}1,\n",
        f"smoker,y\n{ROWS},1\n",
        "smoker,y\n" + ROWS.replace("0,", "no,").replace("1,", "yes,") + ",1\n",
        ROWS,
    ],
    ids=["units", "average", "no label", "no number", "no category", "no header"],
)
def test_rows_that_are_not_observations(text, run, advice):
    write(text)
    option = advice(FIT).replace("A,B,...", "smoker,y,")
    # For a number, the first advice is to keep the row.
    option = "--drop-incomplete" if option == "--allow-missing" else option
    assert option.split()[0] in run(FIT, 1)
    output, row = summary(run, f"{FIT} {option}")
    assert row.odds_ratio == pytest.approx(9, rel=1e-4) and "80 observations" in output
    assert ("Dropped 1 of 81 rows" in output) == (option == "--drop-incomplete")


def test_negated_labels_bands_and_a_reference_level(run):
    write({"age": np.where(SMOKER, ">=40", "<40"), "y": np.where(SICK, "Disease", "No disease")})
    assert summary(run, FIT)[1].odds_ratio == pytest.approx(9, rel=1e-4)
    row = summary(run, f"{FIT} --reference 'age=>=40'")[1]
    assert (row.feature, row.odds_ratio) == ("age=<40", pytest.approx(1 / 9, rel=1e-4))


def test_missing_value_codes_are_kept_for_prediction(run, advice, capsys):
    write(f"smoker,y\n{ROWS}-999,1\n-99,0\n.,1\n")
    options = f"{advice(FIT)} --missing -999,-99 --drop-incomplete"
    output, row = summary(run, f"{FIT} {options} -o m.ulr")
    assert row.odds_ratio == pytest.approx(9, rel=1e-4) and "Dropped 3 of 83" in output
    write("id,smoker\n-999,1\n2,-999\n3,0\n4,0\n", "new.csv")
    assert "row 3, column 'smoker'" in run("predict m.ulr new.csv", 1)
    assert (
        main(shlex.split("predict m.ulr new.csv --keep id --drop-incomplete --where smoker>=0"))
        == 0
    )
    output, error = capsys.readouterr()
    result = pd.read_csv(io.StringIO(output))
    assert result[["row", "id"]].to_numpy().tolist() == [[2, -999], [4, 3], [5, 4]]
    assert "Kept 3 of 4" in error and "Dropped 0 of 3" in error


@pytest.mark.parametrize("line", ["fit t.csv --label dead --weights n", "fit t.csv --label dead"])
def test_successes_out_of_trials(line, run, advice):
    dead = [0, 0, 1, 0, 1, 2, 1, 2, 3, 2, 3, 4, 3, 4, 5, 4, 5, 5]
    dose = np.repeat(range(6), 3)
    write({"dose": dose, "dead": dead, "n": 5})
    output, row = summary(run, f"fit t.csv --label dead {advice(line)}")
    counts = np.column_stack([dead, np.subtract(5, dead)])
    reference = sm.GLM(counts, sm.add_constant(dose), sm.families.Binomial()).fit()
    assert_allclose([row.coef, row.se], [reference.params[1], reference.bse[1]], rtol=1e-3)
    assert "dead counts successes out of n" in output


def test_classes_that_look_like_counts_can_be_declared(run, numbers):
    write({"x": LEAD, "y": np.arange(80) % 3, "n": 10})
    assert "--categorical 'y'" in run(f"{FIT} --weights n", 1)
    assert numbers(f"{FIT} --weights n --categorical y")[1].tolist() == list(np.arange(80) % 3)


def test_a_definition_from_an_uncertain_column_and_one_that_replaces_its_sources(run):
    write({"x": SMOKER, "z": 1, "y": SICK})
    assert "make it a term" in run(f"{FIT} --sd x=0.7 --sd xz=1 --define xz=x*z", 1)
    output, row = summary(run, f"{FIT} --define xz=x*z")
    assert "because a definition uses them: x, z" in output
    assert row.odds_ratio == pytest.approx(9, rel=1e-4)


def test_the_raw_kepler_table(data_folder, run, advice):
    line = f"fit {shlex.quote(str(data_folder / 'uncertain/kepler_koi.csv.gz'))}"
    line += " --label koi_disposition --exclude kepid --where \"koi_disposition != 'CANDIDATE'\""
    for expected in ("--errors '{}={}_err2,{}_err1'", "--exclude 'kepoi_name'"):
        assert advice(line) == expected
        line += f" {expected}"
    assert "--drop-incomplete" in run(line, 1)
    # This is about reading the table. Correcting nine such columns takes minutes.
    output = run(f"{line} --drop-incomplete --method average")
    assert "6,694 observations, 9 features; koi_disposition = CONFIRMED (positive)" in output
    assert "Kept 7,140 of 9,564 rows" in output and "Dropped 446 of 7,140" in output


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data.update(columns=None),
        lambda data: data.update(index_base="one"),
        *(
            lambda data, key=key: data["columns"].update({key: None})
            for key in ("inputs", "formulas", "error", "missing")
        ),
        *(
            lambda data, change=change: data["columns"]["inputs"][0].update(change)
            for change in (
                *({key: None} for key in ("name", "kind", "sources", "levels")),
                *({"sources": []}, {"sources": [1.0]}, {"kind": "sd"}, {"name": "other"}),
            )
        ),
        lambda data: data["columns"].update(inputs=[]),
        lambda data: data["columns"].update(formulas=[["a", "+"]]),
        *(
            lambda data, classes=classes: data["columns"]["label"].update(classes=classes)
            for classes in (None, ["0"], ["0", "1", "2"])
        ),
    ],
)
def test_damaged_columns_in_a_model_are_blamed_on_the_model(run, damage):
    write(f"smoker,y\n{ROWS}")
    run(f"{FIT} -o m.ulr")
    with zipfile.ZipFile("m.ulr") as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    manifest = json.loads(members["model.json"])
    damage(manifest["metadata"])
    with zipfile.ZipFile("m.ulr", "w") as archive:
        for name, content in (members | {"model.json": json.dumps(manifest)}).items():
            archive.writestr(name, content)
    assert "m.ulr: the model file is damaged" in run("predict m.ulr t.csv", 1)
