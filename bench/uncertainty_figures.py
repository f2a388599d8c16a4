"""Prints the tables of docs/uncertainty.md: python -m bench.uncertainty_figures [table ...]."""

import sys

import jax
import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import expit

import ulr_jax as ulr
from bench.harness import data_file
from ulr_jax.datasets import paper_set
from ulr_jax.fitting import plain_features

KEY = jax.random.key(0)
POPULATIONS = {
    "normal": stats.norm(),
    "gamma, shape 2": stats.gamma(2),
    "gamma, shape 1": stats.gamma(1),
    "lognormal, σ 0.5": stats.lognorm(0.5),
    "lognormal, σ 1": stats.lognorm(1),
}


def show(*cells):
    print("| " + " | ".join(cells) + " |", flush=True)


def header(*cells):
    print()
    show(*cells)
    show(*["---"] * len(cells))


def hidden_column(seed, population, hiding, rows=20_000):
    """Intervals for one column, an exact column correlated with it, labels, and the true slope."""
    rng, sd = np.random.default_rng(seed), population.std()
    score = rng.normal(size=rows)
    x, other = population.ppf(stats.norm.cdf(score)), 0.5 * score + 0.87 * rng.normal(size=rows)
    y = rng.random(rows) < expit((x - population.mean()) / sd - 0.5 * other)
    if hiding == "rounded":
        low = np.floor(x / sd) * sd
        high = low + sd
    elif hiding == "lower limit":
        limit = population.ppf(0.4)
        low, high = np.where(x < limit, -np.inf, x), np.maximum(x, limit)
    else:
        limit = population.ppf(0.6)
        low, high = np.minimum(x, limit), np.where(x > limit, np.inf, x)
    return ulr.join(ulr.Interval(low[:, None], high[:, None]), other[:, None]), y, 1 / sd


def framingham(folder):
    table = pd.read_csv(folder / "framingham.csv")
    pressure = np.log(table[["SBP21", "SBP22", "SBP31", "SBP32"]].mean(axis=1) - 50)
    noisy = ulr.Gaussian(pressure.to_frame("W"), 0.006295**0.5)
    return ulr.join(noisy, table[["CHOLEST3", "AGE", "SMOKE"]]), table["FIRSTCHD"].to_numpy()


def quasars(folder):
    """Features, labels, and masks of the training and test rows."""
    table = pd.read_csv(folder / "sdss_quasars.csv.gz")
    names = [f"{band}_mag" for band in "ugriz"]
    errors = [f"sig_{name}" for name in names]
    table = table[(table[names + errors] != 0).all(axis=1)]
    place = np.arange(len(table)) % 4
    X = ulr.Gaussian(table[names], table[errors])
    return X, table["high_z"].to_numpy(), place == 0, place == 1


def _nhanes(folder):
    table = pd.read_csv(folder / "nhanes_bp.csv")
    readings = [table[[f"BP{kind}{n}" for n in (1, 2, 3)]] for kind in ("Sys", "Dia")]
    readings = np.stack(readings, axis=1)
    pressure = ulr.Replicates(np.where(readings == 0, np.nan, readings))
    X = ulr.join(pressure, ulr.Gaussian(table[["Age", "BMI"]], 0))
    return X, (table["Diabetes"] == "Yes").to_numpy(), {}


def _china(folder):
    table = pd.read_csv(folder / "china_temp_interval.csv")
    X = ulr.Interval(*(table.filter(like=end).to_numpy() for end in ("LB_", "UB_")))
    stations = pd.factorize(table["station_year"].str.rsplit("_", n=1).str[0])[0]
    options = {"num_classes": 6, "groups": stations, "l2": 1e-3, "standardize": True}
    return X, pd.factorize(table["GeoReg"])[0], options


def _groundwater(folder):
    table = pd.read_csv(folder / "groundwater_cuzn.csv", dtype=str)
    cells = table[["Cu", "Zn"]]
    high = cells.apply(lambda column: column.str.lstrip("<").astype(float)).to_numpy()
    below = cells.apply(lambda column: column.str.startswith("<", na=False)).to_numpy()
    # One well's zinc is seven times any other's, so a single split says little.
    X = ulr.Interval(np.where(below, 0, high), high)
    return X, table["Zone"] == "BasinTrough", {"repeats": 10}


def _vowels(folder):
    table = pd.read_csv(folder / "japanese_vowels.csv.gz")
    X, ids = ulr.Replicates.from_long(table["utterance"], table.filter(like="lpc"))
    utterances = table.groupby("utterance").first().loc[ids]
    train = (utterances["split"] == "train").to_numpy()
    return X, utterances["speaker"].to_numpy() - 1, train, ~train


def _held_out(X, y, train, test, method, **options):
    X = X if method else plain_features(X)
    model = ulr.fit(X[train], y[train], method=method, **options)
    logits = ulr.predict_logit(model, X[test])
    loss = (ulr.softmax_loss if logits.ndim == 2 else ulr.logistic_loss)(logits, y[test]).mean()
    return f"{loss:.3f}, {np.mean(ulr.predict(model, X[test]) == y[test]):.3f}"


def real():
    folder, methods = data_file("uncertain"), (None, "latent")
    header("Data", "Figure", "Plain", *methods[1:])

    def coefficients(name, figure, X, y, form):
        fits = (ulr.fit(X if method else plain_features(X), y, method=method) for method in methods)
        show(name, figure, *(format(float(model.coef[0]), form) for model in fits))

    coefficients("Framingham", "coefficient of W", *framingham(folder), ".3f")
    coefficients("NHANES", "coefficient of systolic pressure", *_nhanes(folder)[:2], ".5f")
    figure, vowels = "test log loss, accuracy", {"num_classes": 9, "l2": 1e-3, "standardize": True}
    for name, read, options in (("SDSS", quasars, {}), ("Japanese vowels", _vowels, vowels)):
        data = read(folder)
        show(name, figure, *(_held_out(*data, method, **options) for method in methods))
    for name, read in (("NHANES", _nhanes), ("China", _china), ("Groundwater", _groundwater)):
        X, y, options = read(folder)
        scores = (
            ulr.cross_validate(KEY, X if m else plain_features(X), y, folds=5, method=m, **options)
            for m in methods
        )
        cells = (f"{cv.log_loss.mean():.3f}, {cv.accuracy.mean():.3f}" for cv in scores)
        repeats = f"{options['repeats']} × " if "repeats" in options else ""
        show(name, f"{repeats}5-fold log loss, accuracy", *cells)


def sweep():
    X, y = paper_set("pima")
    header("Samples", "`uneven`", "`average`", "`latent` minus `average` (95% interval)")
    for samples, uneven in ((100, 1), (100, 5), (1, 1), (1, 5)):
        noise = {"w": [0.4], "samples": samples, "uneven": uneven}
        result = ulr.sweep(KEY, X, y, methods=("average", "latent"), repeats=5, **noise)
        gain = (float(end[1, 0]) for end in result.difference("log_loss", "average"))
        score = f"{result.log_loss[0].mean():.4f}"
        show(str(samples), str(uneven), score, "{:+.4f} ({:+.4f} to {:+.4f})".format(*gain))


if __name__ == "__main__":
    tables = {table.__name__: table for table in (real, sweep)}
    for name in sys.argv[1:] or tables:
        tables[name]()
