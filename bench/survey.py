"""Every public function, first call and warm, on awkward shapes: `python -m bench.survey`."""

import functools
import tempfile
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import scipy.sparse as sp
from sklearn.linear_model import LogisticRegression

import ulr_jax as ulr
import ulr_jax.sklearn
from bench import dense, sparse
from bench.harness import median_time, once, show_time

KEY = dense.KEY


def shapes():
    rng = np.random.default_rng(1)
    yield "tiny, 30 × 3", *dense.simulate(30, 3, 0.3, np.float64)
    yield "tall, 2,000,000 × 8", *dense.simulate(2_000_000, 8, 0.3)
    yield "wide, 150 × 20,000", *dense.simulate(150, 20_000, 0.3)
    X, y = dense.simulate(300_000, 25, 0.3)
    yield "rare events, 300,000 × 25", X, y * (rng.random(len(y)) < 1e-3)
    X, y = dense.simulate(20_000, 40, 0.9, np.float64)
    yield "badly scaled, 20,000 × 40", (X + 50) * 10 ** rng.uniform(-4, 4, 40), y
    lengths = np.minimum(rng.zipf(1.8, 100_000), 5000) + 2
    rows = np.repeat(np.arange(len(lengths)), lengths)
    columns = (200_000 * rng.random(len(rows)) ** 4).astype(np.int32)
    X = sp.csr_matrix((rng.lognormal(size=len(rows)), (rows, columns)), (100_000, 200_000))
    yield (
        "heavy-tailed sparse, 100,000 × 200,000",
        X,
        X @ rng.normal(size=200_000) + rng.logistic(size=100_000) > 0,
    )


def both(function):
    return f"{show_time(once(function)[1])}, {show_time(median_time(function, 0.2))}"


def by_shape():
    print("| Data | `fit` | `fit`, L1 | Estimator | `predict_proba` | 5-fold CV | scikit-learn |")
    print("| --- " * 7 + "|")
    for name, X, y in shapes():
        l2, call = 1 / len(y), functools.partial
        cells = [
            both(call(ulr.fit, X, y, l2=l2)),
            both(call(ulr.fit, X, y, l1=0.3 / len(y) ** 0.5 * y.std(), standardize=True)),
            both(call(ulr_jax.sklearn.LogisticRegression().fit, X, y)),
            both(call(ulr.predict_proba, ulr.fit(X, y, l2=l2), X)),
            both(call(ulr.cross_validate, KEY, X, y, l2=l2, folds=5)),
        ]
        solver = (
            "newton-cholesky"
            if X.shape[1] < 1000
            else "liblinear"
            if sp.issparse(X)
            else "newton-cg"
        )
        peer = median_time(call(LogisticRegression(solver=solver, tol=1e-6).fit, X, y), 0.2)
        print(f"| {name} | {' | '.join(cells)} | {show_time(peer)} |", flush=True)


def by_function():
    X, y = dense.simulate(3000, 12, 0.5, np.float64)
    rng = np.random.default_rng(0)
    noisy = ulr.Gaussian(X, rng.uniform(0.05, 0.4, X.shape))
    readings = X[..., None] + 0.3 * rng.normal(size=(*X.shape, 4))
    frame, on_device = pd.DataFrame(X).add_prefix("x"), jnp.asarray(X)
    model, adam = ulr.fit(X, y, l1=1e-9), optax.adam(0.05)
    folder = tempfile.TemporaryDirectory()
    words = sparse.simulate(3000, 3000, 20)[0]
    calls = {
        "`fit`, data frame": lambda: ulr.fit(frame, y),
        "`fit`, inside `jit`": functools.partial(jax.jit(ulr.fit), on_device, y),
        "`grad` of a fit": functools.partial(
            jax.jit(jax.grad(lambda x: ulr.fit(x, y).coef[0])), on_device
        ),
        "`fit`, softmax": lambda: ulr.fit(X, y + 2 * (rng.random(3000) < 0.3), num_classes=4),
        "`fit`, Firth": lambda: ulr.fit(X, y, firth=True),
        "`fit`, imperfect labels": lambda: ulr.fit(X, y, sensitivity=0.97),
        "`fit`, `Gaussian`": lambda: ulr.fit(noisy, y),
        "`fit`, `Replicates`": lambda: ulr.fit(ulr.Replicates(readings), y),
        "`fit`, `Interval`": lambda: ulr.fit(ulr.Interval(np.floor(X), np.ceil(X)), y),
        "`fit`, `Draws`": lambda: ulr.fit(ulr.Draws(readings), y),
        "`fit`, SIMEX": lambda: ulr.fit(noisy, y, method="simex", key=KEY),
        "`predict`": lambda: ulr.predict(model, X),
        "`path`": lambda: ulr.path(X, y),
        "`sweep`, 2 repeats": lambda: ulr.sweep(KEY, X, y, repeats=2),
        "`bootstrap`, 1,000 draws": lambda: ulr.bootstrap(KEY, X, y),
        "`summary`": functools.partial(ulr.summary, ulr.fit(X, y), X, y),
        "`point_estimate`": lambda: ulr.point_estimate(readings, "mle-gaussian"),
        "`sample`, `kde_smooth`": lambda: ulr.kde_smooth(ulr.sample(KEY, X[:300], 1.0)),
        "`newton`": functools.partial(
            ulr.newton, lambda b, x: jnp.cosh(x @ b - 1).mean(), np.zeros(12), on_device
        ),
        "`fit_blocks`": lambda: ulr.fit_blocks(ulr.array_blocks(X, y, rows=1000)),
        "`fit_stream`, 30 batches": lambda: ulr.fit_stream(ulr.array_blocks(X, y, rows=100), adam),
        "`SparseMatrix.from_scipy`, 60,000 entries": lambda: ulr.SparseMatrix.from_scipy(words),
        "`save`, `load`": lambda: (
            ulr.save(f"{folder.name}/m", model) or ulr.load(f"{folder.name}/m")
        ),
    }
    jax.clear_caches()
    print("\n| On 3,000 × 12 | First call, warm |\n| --- | --- |")
    with folder:
        for name, call in calls.items():
            print(f"| {name} | {both(call)} |", flush=True)


if __name__ == "__main__":
    warnings.simplefilter("error", ulr.ConvergenceWarning)
    by_shape()
    by_function()
