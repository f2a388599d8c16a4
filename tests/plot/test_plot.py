"""What each plot draws is what its result holds."""

import dataclasses
import io
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure
from scipy import stats
from sklearn.calibration import calibration_curve

import ulr_jax as ulr
from ulr_jax import plot

pyplot.switch_backend("agg")
RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(100, 3)), columns=[r"$\bad$", "_hidden", "noise"])
Y = X.to_numpy() @ [2, -1, 0] + RNG.logistic(size=100) > 0


@pytest.fixture
def ax():
    """The caller's own axes, which must draw without error after the test."""
    axes = Figure().subplots()
    yield axes
    axes.figure.savefig(io.BytesIO(), dpi=20)
    pyplot.close("all")


def legend_of(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def made_sweep(shape=(3, 2, 2, 5)):
    scores = np.random.default_rng(1).uniform(0.8, 0.9, shape)
    zeros, w = np.zeros(shape, int), np.array([0.01, 0.2], np.float32)
    methods = ulr.PAPER_METHODS[:3]
    return ulr.SweepResult(scores, scores, scores, zeros, zeros, None, None, None, w, 0, 0, methods)


def made_cv(l1, l2, means):
    scores = np.asarray(means)[..., None, None] + np.array([[-0.1, 0.1]])
    unused = dict.fromkeys(("status", "steps", "coef", "intercept", "logits", "fold_ids", "model"))
    return ulr.CrossValidation(
        scores, scores, scores, l1=np.array(l1), l2=np.array(l2), outcome="binary", **unused
    )


def made_summary(coef, low, high, plain=None):
    arrays = {"coef": np.array(coef), "low": np.array(low), "high": np.array(high)}
    return SimpleNamespace(**arrays, names=list(X.columns), level=0.95, plain=plain)


@pytest.mark.parametrize("baseline", [None, "original"])
def test_sweep_shows_each_method_s_interval(ax, baseline):
    result = made_sweep()
    assert plot.sweep(result, ax, baseline=baseline) is ax
    expected = result.difference() if baseline else result.mean()
    assert legend_of(ax) == list(result.methods[bool(baseline) :])
    assert [label.get_text() for label in ax.get_xticklabels()] == ["1%", "20%"]
    points, _, (bars,) = ax.containers[-1]
    np.testing.assert_allclose(points.get_ydata().astype(float), expected.mean[-1])
    ends = np.array(bars.get_segments())[:, :, 1].T
    np.testing.assert_allclose(ends, [expected.low[-1], expected.high[-1]])


def test_sweeps_has_a_panel_for_each_data_set(ax):
    axes = plot.sweeps({name: made_sweep() for name in "abcd"})
    assert [panel.get_title() for panel in axes[0].figure.axes] == list("abcd")
    assert sum(panel.get_legend() is not None for panel in axes) == 1
    assert plot.sweeps({"mine": made_sweep()}, [ax])[0] is ax
    with pytest.raises(ValueError, match="one penalty"):
        plot.sweep(made_sweep((2, 3, 2, 2, 5)))


def test_path_names_its_lines(ax):
    models = ulr.path(X, Y, l1=np.array([0.3, 0.1, 0.01, 0.0]))
    plot.path(models, ax, per={"_hidden": 10}, top=2)
    assert legend_of(ax) == [r"\$\bad\$", "_hidden"]
    np.testing.assert_allclose(ax.lines[1].get_ydata(), 10 * np.asarray(models.coef)[:, 1], 1e-6)
    assert len(ax.collections[0].get_segments()) == 1
    assert ax.get_xlim()[0] > 0.3 and ax.get_xlim()[1] <= 0
    with pytest.raises(ValueError, match="path along"):
        plot.path(models[0])


def test_cv_curve_marks_both_choices(ax):
    plot.cv_curve(made_cv(0.0, [0.01, 0.1, 1.0], [0.5, 0.55, 0.9]), ax)
    np.testing.assert_allclose(ax.lines[0].get_xydata(), [[1, 0.9], [0.1, 0.55], [0.01, 0.5]], 1e-6)
    assert legend_of(ax)[1:] == ["best: l2 = 0.01", "one se: l2 = 0.1"]


def test_cv_curve_has_a_line_for_each_l2(ax):
    cv = made_cv([1.0, 0.1], [0.5, 0.0], [[0.5, 0.6], [0.9, 0.7]])
    plot.cv_curve(cv, ax, metric="accuracy")
    np.testing.assert_allclose(ax.lines[1].get_ydata(), [0.6, 0.7], 1e-6)
    assert legend_of(ax)[:3] == ["l2 = 0.5", "l2 = 0", "best: l1 = 0.1, l2 = 0.5"]


def test_odds_ratios_of_a_real_summary(ax):
    x, y = pd.DataFrame({"exposed": [0, 0, 1, 1]}), [0, 1, 0, 1]
    weights = [30, 10, 10, 30]
    plot.odds_ratios(ulr.summary(ulr.fit(x, y, weights=weights), x, y, weights=weights), ax)
    assert [text.get_text() for text in ax.texts] == ["9.00 (3.27 to 24.8)"]
    assert [label.get_text() for label in ax.get_yticklabels()] == ["exposed"]


def test_odds_ratios_plain_beside_corrected(ax):
    plain = made_summary([0.1, 20.0, 0], [0.0, -np.inf, np.nan], [0.2, np.inf, np.nan])
    table = made_summary([0.2, 1.0, 0], [0.1, -30, np.nan], [0.3, 30, np.nan], plain)
    plot.odds_ratios(table, ax, per=[10, 1, 1])
    assert legend_of(ax) == ["plain", "corrected"]
    first_bars = [bars.get_segments()[0][:, 0] for bars in ax.collections]
    np.testing.assert_allclose(np.log(first_bars), [[0, 2], [1, 3]])
    assert [text.get_text() for text in ax.texts][1:3] == ["no interval"] * 2
    assert ax.get_xlim()[1] < 1e5


def test_odds_ratios_of_one_class(ax):
    table = made_summary(*np.arange(18).reshape(3, 2, 3)[[1, 0, 2]] / 10)
    plot.odds_ratios(table, ax, target=1, features=["noise"])
    np.testing.assert_allclose(np.log(ax.collections[0].get_segments()[0][:, 0]), [0.5, 1.7])
    with pytest.raises(ValueError, match=r"target=0\.\.1"):
        plot.odds_ratios(table)


def test_calibration_agrees_with_scikit_learn_and_scipy(ax):
    p = np.random.default_rng(2).uniform(size=100)
    plot.calibration(Y, {"model": p}, ax, bins=4)
    observed, predicted = calibration_curve(Y, p, n_bins=4, strategy="quantile")
    points, _, (bars,) = ax.containers[0]
    np.testing.assert_allclose(points.get_xydata(), np.column_stack([predicted, observed]))
    wilson = stats.binomtest(round(25 * observed[0]), 25).proportion_ci(method="wilson")
    np.testing.assert_allclose(bars.get_segments()[0][:, 1], wilson)


def test_calibration_counts_weights_and_keeps_ties_together(ax):
    plot.calibration([0, 1, 0, 1], [0.2, 0.2, 0.7, 0.7], ax, weights=[30, 10, 10, 30])
    np.testing.assert_allclose(ax.containers[0][0].get_xydata(), [[0.2, 0.25], [0.7, 0.75]])
    with pytest.raises(ValueError, match="y == positive"):
        plot.calibration([-1, 1], [0.2, 0.7])


def test_cell_shows_the_density_and_the_estimates(ax):
    samples = np.array([1, 2, 2.5, 4, 7]) + 2460000
    plot.cell([*samples, np.nan], ax, methods=["mle-uniform"])
    grid, density = ax.lines[0].get_data()
    np.testing.assert_allclose(density, stats.gaussian_kde(samples, 1.06 * 5**-0.2)(grid), 1e-4)
    assert legend_of(ax) == ["density, h = 1.79", "samples", "mle-uniform: 2460006.19"]


def test_cell_without_spread(ax):
    assert legend_of(plot.cell([3.0] * 5, ax, methods=[])) == ["samples"]


def test_effect_draws_the_curve_and_its_band(ax):
    table = ulr.summary(ulr.fit(X, Y), X, Y)
    plot.effect(dataclasses.replace(table, plain=table), X, r"$\bad$", ax)
    values, risks = ax.lines[1].get_data()
    np.testing.assert_allclose(values[[0, -1]], X.iloc[:, 0].quantile([0.01, 0.99]))
    highest = ulr.predict_proba(table.model, X.assign(**{r"$\bad$": values[-1]})).mean()
    np.testing.assert_allclose(risks[-1], highest, rtol=1e-5)
    band = ax.collections[1].get_paths()[0].vertices[:, 1]
    assert band.min() < risks[0] < risks[-1] < band.max()
    assert legend_of(ax) == ["plain", "corrected"]
