import gzip
import io
import os
import re
import shlex
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.io
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import io as scipy_io
from scipy import sparse
from sklearn.datasets import dump_svmlight_file
from sklearn.linear_model import LogisticRegression

import ulr_jax as ulr
from ulr_jax import frames
from ulr_jax.cli import main
from ulr_jax.fitting.storage import save


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    x, treated = rng.normal(size=120), rng.random(120) < 0.5
    table = pd.DataFrame(
        {
            "id": [f"{n:03}" for n in range(120)],
            "x": x.round(3),
            "arm": np.where(treated, "treated", "placebo"),
            "sick": np.where(x - treated + rng.logistic(size=120) > 0, "yes", "no"),
        }
    )
    table.to_csv("data.csv", index=False)
    return table


@pytest.fixture
def run(capsys):
    def run(line, status=0):
        assert main(line.split()) == status
        output, error = capsys.readouterr()
        if status:
            assert error.count("\n") == 1 and not output
        return error if status else output

    return run


def design(data):
    return np.column_stack([data.x, data.arm == "treated"]), (data.sick == "yes").to_numpy(int)


def test_fit_and_predict_agree_with_statsmodels(data, run):
    output = run("fit data.csv --label sick --exclude id -o m.ulr --summary s.csv")
    assert "sick = yes (positive) against no" in output and "arm=treated" in output
    X, y = design(data)
    reference = sm.Logit(y, sm.add_constant(X, prepend=False)).fit(disp=0)
    assert_allclose(pd.read_csv("s.csv")[["coef", "se"]].T, [reference.params, reference.bse], 1e-3)

    new = data[["arm", "id", "x"]].rename(columns=str.upper)
    new.to_csv("new.csv", sep=";", decimal=",", index=False)
    result = pd.read_csv(io.StringIO(run("predict m.ulr new.csv --keep id")), dtype={"ID": str})
    assert result["row"].tolist() == list(range(2, 122))
    assert result["ID"].tolist() == data["id"].tolist()
    assert_allclose(result.probability, reference.predict(), atol=1e-4)
    assert result.prediction.tolist() == np.where(reference.predict() > 0.5, "yes", "no").tolist()

    assert "m.ulr: this is an input" in run("predict m.ulr new.csv -o m.ulr", 1)
    new.drop(columns="X").to_csv("new.csv", index=False)
    assert "new.csv: no column is named 'x'" in run("predict m.ulr new.csv -o s.csv", 1)
    assert "coef" in pd.read_csv("s.csv")


def test_text_classes_stay_text(data, run):
    classes = np.array(["=A1", "[/bold]", "c\x1b[2J"])
    codes = np.digitize(data.x + np.random.default_rng(1).normal(size=120), [-0.5, 0.5])
    data.assign(sick=classes[codes]).to_csv("data.csv", index=False)
    output = run("fit data.csv --label sick --features x,arm -o m.ulr")
    assert "[/bold]" in output and "\x1b" not in output
    run("predict m.ulr data.csv -o p.csv")
    result, X = pd.read_csv("p.csv"), design(data)[0]
    reference = LogisticRegression(C=np.inf, tol=1e-8).fit(X, codes)
    assert_allclose(result.iloc[:, 2:], reference.predict_proba(X), atol=1e-3)
    assert set(result.prediction) == {"'=A1", *classes[1:]}


def test_error_bars_reach_the_fit_and_the_predictions(data, run):
    data["x_sd"] = np.linspace(0.1, 0.6, 120).round(3)
    data.to_csv("data.csv", index=False)
    assert "--sd 'x=x_sd'" in run("fit data.csv --label sick --exclude id", 1)
    assert "plain_coef" in run("fit data.csv --label sick --exclude id --sd {}={}_sd -o m.ulr")
    model, columns = frames.load("m.ulr")
    X, y = design(data)
    noisy = ulr.Gaussian(X[:, :1], data[["x_sd"]].to_numpy(), names=["x"])
    X = ulr.join(noisy, pd.DataFrame({"arm=treated": X[:, 1]}))
    assert columns.names == list(X.columns)
    expected = ulr.fit(X, y)
    assert_allclose(model.coef, expected.coef, rtol=1e-3)
    result = pd.read_csv(io.StringIO(run("predict m.ulr data.csv")))
    assert_allclose(result.probability, ulr.predict_proba(expected, X), atol=1e-4)


def test_libsvm_and_matrix_market(data, run):
    X, y = design(data)
    reference = LogisticRegression(C=1 / 12, tol=1e-8).fit(X, y)
    dump_svmlight_file(X, 2 * y - 1, "train.libsvm")
    scipy_io.mmwrite("X.mtx", sparse.coo_array(X))
    scipy_io.mmwrite("y.mtx", 2 * y[:, None] - 1)
    for files in ("X.mtx --labels y.mtx", "train.libsvm"):
        run(f"fit {files} --l2 0.1 -o m.ulr --summary s.csv")
        assert_allclose(pd.read_csv("s.csv").coef[1:], reference.coef_[0], rtol=1e-3)
    with open("test.libsvm", "w") as stream:
        stream.write("1 1:7\n")  # With a base of its own, this would be the first column.
    result = pd.read_csv(io.StringIO(run("predict m.ulr test.libsvm")))
    assert_allclose(result.probability, reference.predict_proba([[0, 7]])[:, 1], atol=1e-3)
    assert result.prediction.tolist() == [-1]
    assert "--labels" in run("fit X.mtx", 1)
    assert "no column names" in run("predict m.ulr data.csv", 1)


def test_a_model_saved_from_python(data, run):
    X, y = design(data)
    table = pd.DataFrame(X, columns=["x", "treated"])
    model = ulr.fit(table, y)
    save("m.ulr", model)
    table[["treated", "x"]].to_csv("new.csv", index=False)
    result = pd.read_csv(io.StringIO(run("predict m.ulr new.csv")))
    assert_allclose(result.probability, ulr.predict_proba(model, table), atol=1e-6)


def test_a_fit_that_does_not_converge_warns_in_one_line(data, capsys):
    data.assign(sick=data.x > 0).to_csv("data.csv", index=False)
    assert main(["fit", "data.csv", "--label", "sick", "--exclude", "id"]) == 0
    error = capsys.readouterr().err
    assert error.startswith("ulr-jax: warning:") and "SEPARATED" in error and error.count("\n") == 1


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit none.csv --label y", "none.csv: No such file"),
        ("fit data.csv", "data.csv: name the outcome with --label: 'id', 'x'"),
        ("fit data.csv --label sik", "did you mean 'sick'"),
        ("fit data.csv --label sick -o data.csv", "this is an input"),
        ("fit data.csv --label sick -o .", "this is a folder"),
        ("fit data.csv --label sick --weights x -o m.ulr", "data.csv: row 3, column 'x': '-0.132'"),
        ("fit data.csv --label sick --encoding nope", "unknown encoding"),
        ("fit data.csv --label sick --plot odds.csv", "odds.csv: a figure's name must end in"),
        ("predict data.csv data.csv", "data.csv: not a ulr_jax model file"),
        ("predict none.ulr data.csv", "none.ulr: No such file"),
    ],
)
def test_mistakes_get_one_line(data, run, line, message):
    assert message in run(line, 1)
    assert os.listdir() == ["data.csv"]


def blocks(language):
    page = (Path(__file__).parents[2] / "docs/command-line.md").read_text(encoding="utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```", page, re.M | re.S)


def commands():
    lines = "".join(blocks("sh")).replace("\\\n", "").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines]


@pytest.fixture
def patients(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100, 1))
    y = (X[:, 0] + rng.logistic(size=100) > 0).astype(int)
    patients = pd.DataFrame({"id": range(100), "dose": X[:, 0], "dose_sd": 0.2, "outcome": y})
    patients.to_csv("patients.csv", index=False)
    return patients


def test_cv_scores_both_fits_on_the_same_folds(patients, run):
    line = "cv patients.csv --label outcome --features dose -o scores.csv"
    run(line)
    exact = pd.read_csv("scores.csv", index_col="metric")
    assert "corrected minus plain" in run(f"{line} --sd dose=dose_sd")
    both = pd.read_csv("scores.csv", index_col="metric")
    assert_allclose(both.plain, exact["mean"], rtol=1e-5)
    assert_allclose(both.difference, both.corrected - both.plain, atol=1e-12)
    # Only scores of the same folds differ this little.
    assert 0 < both.high["log_loss"] - both.low["log_loss"] < 0.02
    X = ulr.Gaussian(patients[["dose"]], np.full((100, 1), 0.2))
    scores = ulr.cross_validate(jax.random.key(0), X, patients.outcome, details=False)
    assert both.corrected["log_loss"] == pytest.approx(float(scores.log_loss.mean()), rel=1e-5)


def test_level_step_bootstrap_and_plot(patients, run):
    output = run(
        "fit patients.csv --label outcome --features dose --level 80% --bootstrap 200"
        " --per Dose=2 --plot odds.svg --summary s.csv"
    )
    row = pd.read_csv("s.csv").iloc[0]
    reference = sm.Logit(patients.outcome, sm.add_constant(patients.dose)).fit(disp=0)
    assert_allclose([row.low, row.high], reference.conf_int(0.2).loc["dose"], rtol=1e-3)
    assert_allclose([row.bootstrap_low, row.bootstrap_high], [row.low, row.high], atol=row.se / 2)
    assert row.odds_ratio == pytest.approx(np.exp(2 * reference.params["dose"]), rel=1e-3)
    assert f"{np.exp(2 * row.bootstrap_high):.5g}" in output
    assert "200 draws, 80% percentile intervals" in output
    assert "Odds ratio (80% interval)" in Path("odds.svg").read_text()


@pytest.mark.parametrize(("name", "package"), [("table.md", "tabulate"), ("table.tex", "jinja2")])
def test_a_table_for_a_paper(data, run, name, package):
    pytest.importorskip(package)
    assert "reference" in run(f"fit data.csv --label sick --exclude id --summary {name}")
    X = sm.add_constant(np.column_stack([data.x, data.arm == "treated"]))
    ratio = np.exp(sm.Logit(data.sick == "yes", X).fit(disp=0).params.iloc[2])
    lines = Path(name).read_text().splitlines()
    assert any("arm=placebo" in line and "reference" in line for line in lines)
    assert any("arm=treated" in line and f"{ratio:#.3g} (" in line for line in lines)


def test_imperfect_labels(tmp_path, monkeypatch, run):
    monkeypatch.chdir(tmp_path)
    # True risks of 1/4 and 3/4, as a test of this accuracy reports them.
    Path("t.csv").write_text("x,y,n\n0,1,150\n0,0,250\n1,1,290\n1,0,110\n")
    run("fit t.csv --label y --weights n --sensitivity 0.9 --specificity 80% --summary s.csv")
    assert pd.read_csv("s.csv").odds_ratio[0] == pytest.approx(9, rel=1e-3)


def test_a_surveys_weights_and_strata(patients, run):
    patients = patients.assign(w=1 + patients.id % 3, area=patients.id // 50)
    patients.to_csv("survey.csv", index=False)
    line = "fit survey.csv --label outcome --exclude id,dose_sd --weights w"
    assert "199 observations, model-based" in run(f"{line} --exclude area")
    assert "100 observations, sampling-weight" in run(f"{line} --exclude area --sampling-weights")
    assert "100 observations in 2 strata" in run(f"{line} --strata area")


@pytest.mark.slow
def test_the_manuals_commands_run(data_folder, tmp_path, patients, one_normal):
    (tmp_path / "data").symlink_to(data_folder)
    X, y = patients[["dose"]].to_numpy(), patients.outcome.to_numpy()
    patients.to_excel("new.xlsx", index=False)
    pd.DataFrame({"x": X[:, 0], "class": y}).to_csv("mine.csv", index=False)
    with gzip.open("train.libsvm.gz", "wb") as stream:
        dump_svmlight_file(X, y, stream)
    scipy.io.mmwrite("features.mtx", X)
    scipy.io.mmwrite("labels.mtx", y[:, None])
    for words in commands():
        # One set stands for the paper's five, each of which would compile.
        words = ["wdbc" if word == "paper" else word for word in words]
        has_its_own_test = "$ULR_JAX_DATA" in shlex.join(words)
        assert has_its_own_test or main(words) == 0, words
    assert len(pd.read_csv("predictions.csv")) == 100
    assert len(pd.read_csv("folds.csv")) == 5 * 2 * 100 * 10


@pytest.mark.slow
def test_the_manuals_three_ways_to_analyse_framingham_agree(
    data_folder, tmp_path, monkeypatch, one_normal
):
    monkeypatch.setenv("ULR_JAX_DATA", str(data_folder))
    monkeypatch.chdir(tmp_path)
    (words,) = (words for words in commands() if "FIRSTCHD" in words)
    assert main([os.path.expandvars(word) for word in words]) == 0
    from_command = pd.read_csv("framingham-summary.csv").coef[:-1]
    with_frames, with_estimator = {}, {}
    for block, namespace in zip(blocks("python"), (with_frames, with_estimator), strict=True):
        assert block.count("\n") <= 10
        exec(block, namespace)
    assert_allclose(with_frames["model"].coef, from_command, rtol=1e-5)
    assert_allclose(with_estimator["estimator"].coef_[0], from_command, rtol=1e-3)
    assert from_command[0] == pytest.approx(1.95, abs=0.1)  # As SIMEX and MCEM; plain, 1.71.
