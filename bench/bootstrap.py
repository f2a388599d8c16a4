"""The bootstrap, against a loop of scikit-learn fits to the same samples."""

import jax
import numpy as np

import ulr_jax as ulr
from bench import peers
from bench.dense import KEY, paper_arrays, simulate
from bench.harness import objective, race
from ulr_jax.datasets import PAPER_SETS
from ulr_jax.inference.bootstrapping import draw_seeds
from ulr_jax.inference.resampling import resampler


def race_draws(name, X, y, draws, l2=1e-3):
    """The features are scaled beforehand, and the peer is handed its samples' row numbers."""
    X = (X - X.mean(axis=0)) / np.where(X.std(axis=0) > 0, X.std(axis=0), 1)
    counts = np.asarray(jax.vmap(resampler(len(y), None, None, 0))(draw_seeds(KEY, draws)))
    samples = [np.repeat(np.arange(len(y)), row) for row in counts]

    def ours(tol):
        boot = ulr.bootstrap(KEY, X, y, draws=draws, l2=l2, tol=tol)
        return np.asarray(boot.coef), np.asarray(boot.intercept)

    def loop(tol):
        fits = [peers.sklearn_ridge("newton-cholesky", X[at], y[at], l2, tol) for at in samples]
        return tuple(zip(*fits, strict=True))

    def objectives(result):
        fits = zip(samples, *result, strict=True)
        return np.array([objective(X[at], y[at], *fit, l2=l2) for at, *fit in fits])

    with jax.enable_x64(True):
        optimum = objectives(ours(1e-9))
    job = f"{draws:,} ridge bootstrap draws, {name}"
    return race(job, ours, {"sklearn newton-cholesky": loop}, objectives, optimum)


def ridge():
    for name in PAPER_SETS:
        yield race_draws(name, *paper_arrays(name), draws=500)
    yield race_draws("50,000 × 50", *simulate(50_000, 50, 0.5, np.float64), draws=32)
