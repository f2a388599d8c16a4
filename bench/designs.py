"""Bias and coverage under each study design: `python -m bench.designs [WORD ...]`.

Words choose the worlds whose names hold one. It exits with an error if a required world misses
its limits: a bias under 0.05 or two of its own errors, and a coverage of 92% to 97%.
"""

import argparse
import sys
import warnings

import numpy as np

import ulr_jax as ulr
from bench.design_worlds import FURTHER, REQUIRED
from bench.uncertainty_figures import header, show

WORLDS = REQUIRED | FURTHER


def estimates(model):
    return np.append(model.coef, model.intercept)


def bias(world, rows=20_000, seeds=5):
    """The mean gap from the fit to the true values, slopes then intercept; and its own error."""
    gaps = []
    for seed in range(seeds):
        X, y, truth, _ = world(np.random.default_rng(seed), rows)
        with warnings.catch_warnings(action="ignore", category=ulr.ConvergenceWarning):
            model = ulr.fit(X, y)
        found = estimates(model) if model.converged else np.nan
        gaps.append(found - estimates(ulr.fit(truth, y[:rows])))
    gap = np.mean(gaps, axis=0)
    return gap, np.std(gaps, axis=0, ddof=1) / seeds**0.5


def coverage(world, rows=2000, studies=1000):
    """How often the 95% intervals hold the truth, and how many studies had none: each a miss."""
    covered, failed = [], 0
    for seed in range(studies):
        X, y, _, coef = world(np.random.default_rng([1, seed]), rows)
        with warnings.catch_warnings(action="ignore", category=ulr.ConvergenceWarning):
            table = ulr.summary(ulr.fit(X, y), X, y, plain=False)
        low, high = (
            np.append(getattr(table, e), getattr(table.intercept, e)) for e in ("low", "high")
        )
        covered.append((low <= coef) & (high >= coef))
        failed += table.status != ulr.Status.CONVERGED
    return np.mean(covered, axis=0), failed


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.designs", description=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--further", action="store_true", help="also the worlds not required")
    parser.add_argument("--seeds", type=int, default=5, help="studies of 20,000 rows, for the bias")
    parser.add_argument("--studies", type=int, default=1000, help="of 2,000 rows, for the coverage")
    options = parser.parse_args()
    titles = ["Bias: x, z, intercept", "Its error, for x"] * bool(options.seeds)
    header("World", *titles, *["Coverage, %", "No fit"] * bool(options.studies))
    missed = []
    for name, world in (WORLDS if options.further or options.words else REQUIRED).items():
        if options.words and not any(word in name for word in options.words):
            continue
        cells, sound = [name], True
        if options.seeds:
            gap, se = bias(world, seeds=options.seeds)
            cells += ", ".join(f"{each:+.3f}" for each in gap), f"{se[0]:.3f}"
            sound &= np.all(abs(gap) <= np.maximum(0.05, 2 * se))
        if options.studies:
            shares, failed = coverage(world, studies=options.studies)
            cells += ", ".join(f"{100 * share:.1f}" for share in shares), str(failed)
            sound &= np.all((shares >= 0.92) & (shares <= 0.97))
        show(*cells)
        missed += [name] * bool(name in REQUIRED and not sound)
    sys.exit(f"Outside the limits: {'; '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
