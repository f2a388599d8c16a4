"""Terms of noisy features beside the fit to the true values: `python -m bench.terms [section ...]`.

`bias` takes five studies of 20,000 rows. It prints the largest gap between a coefficient's mean
and that from the true values, for the plain and the corrected fit; that gap in standard errors;
and how far doubling the points moves any coefficient, in standard errors. `coverage` takes studies
of 2,000 rows. `sdss` needs `ULR_JAX_DATA`.
"""

import argparse
import warnings
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import pandas as pd

import ulr_jax as ulr
from bench.harness import data_file
from bench.uncertainty_figures import header, quasars, show
from ulr_jax.terms.integration import Plan

ERROR_SD = 0.7
QUARTILES = "cut(x, [-inf, -0.6745, 0, 0.6745, inf])"
SPLINE = "ns(x, knots=[2], bounds=[0.5, 4]) + z"


def additive(rng, truth, noisy=("x",)):
    sd = np.array([ERROR_SD * (name in noisy) for name in truth])
    return ulr.Gaussian(truth + sd * rng.normal(size=truth.shape), sd)


def both(rng, truth):
    return additive(rng, truth, ("x", "z"))


def limited(rng, truth):
    """A detection limit hides 40% of x."""
    limit = np.exp(-0.2533)
    hidden = truth.x < limit
    low, high = (truth.assign(x=np.where(hidden, end, truth.x)) for end in (-np.inf, limit))
    return ulr.Interval(low, high)


def capped(rng, truth):
    """An upper limit hides 20% of x."""
    limit = np.quantile(truth.x, 0.8)
    hidden = truth.x > limit
    low, high = (truth.assign(x=np.where(hidden, end, truth.x)) for end in (limit, np.inf))
    return ulr.Interval(low, high)


def percent(rng, truth):
    reading = truth.x * np.exp(0.4 * rng.normal(size=len(truth)))
    return ulr.Gaussian(truth.assign(x=reading), {"x": 0.4 * reading.to_numpy(), "z": 0})


def small_additive(rng, truth):
    reading = truth.x + 0.4 * rng.normal(size=len(truth))
    return ulr.Gaussian(truth.assign(x=reading), [0.4, 0])


def missing(rng, truth):
    readings = additive(rng, truth).value.copy()
    readings[rng.random(len(truth)) < 0.3, 0] = np.nan
    return ulr.Gaussian(pd.DataFrame(readings, columns=truth.columns), [ERROR_SD, 0])


def steps(t):
    return np.array([0, 0.4, 0.8, 1.5])[np.digitize(t.x, [-0.6745, 0, 0.6745])] - 0.2


def quartiles(row):
    x, z = row[0], row[1]
    return jnp.stack([(x > -0.6745) & (x <= 0), (x > 0) & (x <= 0.6745), x > 0.6745, z])


class World(NamedTuple):
    """The logit is −0.5 + 0.3 z + `effect`. `shape` makes x from a normal that goes with z."""

    terms: object
    effect: Callable
    read: Callable = additive
    shape: Callable = lambda u: u


def skewed(u):
    return np.exp(0.5 * u) / 0.6


def gamma_like(u):
    return np.maximum(1 + u / 3.1, 0.05) ** 3


WORLDS = {
    "A group's slope, the same": World("x * g + z", lambda t: t.x + 0.4 * t.g),
    "A group's slope, 0.5 more": World("x * g + z", lambda t: t.x + 0.5 * t.x * t.g),
    "A square": World("x + I(x**2) + z", lambda t: t.x + 0.3 * t.x**2),
    "A natural spline": World(
        "ns(x, knots=[-0.5, 0.5], bounds=[-1.5, 1.5]) + z", lambda t: t.x + 0.5 * np.hypot(t.x, 1)
    ),
    "Quartiles, where the risk steps": World(f"{QUARTILES} + z", steps),
    "The same, by a function": World(quartiles, steps),
    "The product of two noisy columns": World("x * z", lambda t: t.x + 0.5 * t.x * t.z, both),
    "The log, with 40% under a limit": World("log(x) + z", lambda t: np.log(t.x), limited, np.exp),
    # Worlds that the method does not assume.
    "Quartiles, where the risk is smooth": World("qcut(x, 4) + z", lambda t: t.x),
    "A square, with 30% missing": World("x + I(x**2) + z", lambda t: t.x + 0.3 * t.x**2, missing),
    "A square of a skewed column": World(
        "x + I(x**2) + z", lambda t: t.x - 0.15 * t.x**2 - 1, shape=skewed
    ),
    "The log, with errors of 40%": World("log(x) + z", lambda t: np.log(t.x), percent, np.exp),
    "The log, with additive errors": World(
        "log(x) + z", lambda t: np.log(t.x), small_additive, lambda u: np.exp(0.6 * u)
    ),
    "The log of a gamma-like column, with a limit": World(
        "log(x) + z", lambda t: np.log(t.x), limited, gamma_like
    ),
    "A square, with 20% over a limit": World(
        "x + I(x**2) + z", lambda t: t.x - 0.15 * t.x**2 - 1, capped, skewed
    ),
    "A square of a normal column, with a limit": World(
        "x + I(x**2) + z", lambda t: t.x - 0.15 * t.x**2 - 1, limited, lambda u: 1 + u
    ),
    "A spline of a gamma-like column, with a limit": World(
        SPLINE, lambda t: np.minimum(t.x, 3) / 2, limited, gamma_like
    ),
    "A spline, with 40% under a limit": World(
        SPLINE, lambda t: np.minimum(t.x, 3) / 2, limited, np.exp
    ),
}


def study(world, rows, seed):
    """The true features, their readings and the labels."""
    rng = np.random.default_rng(seed)
    z = rng.normal(size=rows)
    x = world.shape(0.5 * z + 0.866 * rng.normal(size=rows))
    truth = pd.DataFrame({"x": x, "z": z, "g": 1.0 * (rng.random(rows) < 0.5)})
    truth = truth if "g " in str(world.terms) else truth.drop(columns="g")
    y = -0.5 + 0.3 * z + world.effect(truth) + rng.logistic(size=rows) > 0
    return truth, world.read(rng, truth), np.asarray(y)


def bias(world, rows=20_000, seeds=5):
    gaps, plain_gaps = [], []
    for seed in range(seeds):
        truth, X, y = study(world, rows, seed)
        model = ulr.fit(X, y, terms=world.terms)
        reference = np.asarray(ulr.fit(truth, y, terms=world.terms).coef)
        gaps.append(model.coef - reference)
        try:
            plain_gaps.append(ulr.fit(X, y, terms=world.terms, method="average").coef - reference)
        except ValueError:
            plain_gaps.append(np.nan * reference)
    se = ulr.summary(model, X, y, plain=False, intervals="wald").se
    points = max(2 * Plan.of(model.terms, True, False).points, 4)
    moved = ulr.fit(X, y, terms=model.terms, points=points).coef - model.coef
    gap = abs(np.mean(gaps, axis=0))
    met = ((gap < 0.05) | (gap < 2 * se)).all() and (abs(moved) < se / 10).all()
    figures = (abs(np.mean(plain_gaps, axis=0)), gap, gap / se, abs(moved) / se)
    return [f"{np.max(each):.3f}" for each in figures], met


def coverage(world, studies):
    truth, _, y = study(world, 1_000_000, 12345)
    target, covered = np.asarray(ulr.fit(truth, y, terms=world.terms).coef), []
    for seed in range(studies):
        _, X, y = study(world, 2000, seed)
        with warnings.catch_warnings(action="ignore", category=ulr.ConvergenceWarning):
            model = ulr.fit(X, y, terms=world.terms)
        if model.converged:
            table = ulr.summary(model, X, y, plain=False)
            covered.append((table.low < target) & (target < table.high))
    shares = np.mean(covered, axis=0)
    met = 0.92 <= shares.mean() <= 0.97
    return [f"{len(covered):,}", *(f"{f(shares):.1%}" for f in (np.mean, min, max))], met


def sdss():
    """The test log loss with all squares and products of the colours."""
    X, y, train, test = quasars(data_file("uncertain"))
    names = X.columns or [f"x{at}" for at in range(X.shape[1])]
    terms = " + ".join([f"({' + '.join(names)})**2", *(f"I({name}**2)" for name in names)])
    fits = [ulr.fit(X[train], y[train], terms=terms, method=each) for each in ("average", None)]
    return [-float(ulr.log_likelihood(model, X[test], y[test]).mean()) for model in fits]


def table(columns, rows):
    header("World", *columns, "Met")
    for name, judge in rows:
        figures, met = judge()
        show(name, *figures, "yes" if met else "**no**")


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.terms", description=__doc__)
    parser.add_argument("sections", nargs="*", help="of bias, coverage and sdss; by default all")
    parser.add_argument("--studies", type=int, default=1000)
    parser.add_argument(
        "--only", action="append", metavar="NAME", help="worlds whose name holds it"
    )
    options = parser.parse_args()
    sections = options.sections or ["bias", "coverage", "sdss"]
    chosen = [each for each in WORLDS.items() if any(n in each[0] for n in options.only or [""])]
    if "bias" in sections:
        columns = ["Plain", "Corrected", "In errors", "Doubled points"]
        table(columns, [(name, lambda w=world: bias(w)) for name, world in chosen])
    if "coverage" in sections:
        rows = [(name, lambda w=world: coverage(w, options.studies)) for name, world in chosen]
        table(["Converged", "Mean coverage", "Least", "Most"], rows)
    if "sdss" in sections:
        print("\nSDSS, test log loss: plain {:.4f}, corrected {:.4f}".format(*sdss()))


if __name__ == "__main__":
    main()
