"""Every public function, first call and warm, on awkward shapes: `python -m bench.survey`.

With words after that, it times only the functions whose rows hold one.
"""

import functools
import sys
import tempfile
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import scipy.sparse as sp
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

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
    yield "heavy-tailed sparse, 100,000 × 200,000", *sparse.heavy_tailed()


def both(function):
    return f"{show_time(once(function)[1])}, {show_time(median_time(function, 0.2))}"


def peer_time(X, y, **options):
    """At a fixed tolerance: these show the scale, where `python -m bench` matches accuracy."""
    options["random_state"] = 0  # In some orders of the columns, LIBLINEAR takes many minutes.
    with warnings.catch_warnings(action="ignore"):
        return show_time(median_time(lambda: LogisticRegression(**options).fit(X, y), 0.2))


def by_shape():
    ours = ("`fit`", "Estimator", "Peer", "`fit`, L1", "Peer, L1", "`predict_proba`", "5-fold CV")
    print(f"| Data | {' | '.join(ours)} |\n{'| --- ' * 8}|")
    for name, X, y in shapes():
        l2, l1, call = 1 / len(y), 0.3 / len(y) ** 0.5 * y.std(), functools.partial
        wide = "liblinear" if sp.issparse(X) else "newton-cg"
        scaled = StandardScaler(with_mean=not sp.issparse(X)).fit_transform(X)
        cells = [
            both(call(ulr.fit, X, y, l2=l2)),
            both(call(ulr_jax.sklearn.LogisticRegression().fit, X, y)),
            peer_time(X, y, solver="newton-cholesky" if X.shape[1] < 1000 else wide, tol=1e-6),
            both(call(ulr.fit, X, y, l1=l1, standardize=True)),
            peer_time(scaled, y, solver="liblinear", l1_ratio=1, alpha=l1 / l2, tol=1e-4),
            both(call(ulr.predict_proba, ulr.fit(X, y, l2=l2), X)),
            both(call(ulr.cross_validate, KEY, X, y, l2=l2, folds=5)),
        ]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def by_function(chosen):
    X, y = dense.simulate(3000, 12, 0.5, np.float64)
    rng = np.random.default_rng(0)
    noisy = ulr.Gaussian(X, rng.uniform(0.05, 0.4, X.shape))
    readings = X[..., None] + 0.3 * rng.normal(size=(*X.shape, 4))
    frame, on_device = pd.DataFrame(X).add_prefix("x"), jnp.asarray(X)
    model, adam = ulr.fit(X, y, l1=1e-9), optax.adam(0.05)
    folder = tempfile.TemporaryDirectory()
    words = sparse.simulate(3000, 3000, 20)[0]
    plain, corrected = ulr.fit(X, y), ulr.fit(noisy, y)
    table, corrected_table = ulr.summary(plain, X, y), ulr.summary(corrected, noisy, y)
    draws, estimator = ulr.bootstrap(KEY, X, y), ulr_jax.sklearn.LogisticRegression()
    sheet, csv = frame.assign(label=y), f"{folder.name}/table.csv"
    samples, logits = np.tile(readings[:300], 25), X[:, 0]
    checked = np.where(rng.random((3000, 1)) < 0.1, X[:, :1], np.nan)
    validated = ulr.join(ulr.Validated(readings[:, :1, 0], checked), X[:, 1:])
    misread = ulr.join(ulr.Misclassified(readings[:, :1, 0] > 0, 0.9, 0.9), X[:, 1:])
    reduced = ulr.summary(ulr.fit(X[:, :-1], y), X[:, :-1], y)
    formula = "cr(x0, df=4) + x1 * x2"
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
        "`fit`, `Draws`": lambda: ulr.fit(ulr.Draws(readings, used_label=False), y),
        "`fit`, `Validated`": lambda: ulr.fit(validated, y),
        "`fit`, `Misclassified`": lambda: ulr.fit(misread, y),
        "`fit`, a spline and a product": lambda: ulr.fit(frame, y, terms=formula),
        "The same, `Gaussian`": lambda: ulr.fit(noisy, y, terms=formula),
        "`fit`, SIMEX": lambda: ulr.fit(noisy, y, method="simex", key=KEY),
        "`predict`, `predict_logit`": lambda: (ulr.predict(model, X), ulr.predict_logit(model, X)),
        "`predict_proba`, `Gaussian`": lambda: ulr.predict_proba(corrected, noisy),
        "`posterior`": lambda: ulr.posterior(corrected, noisy),
        "`log_likelihood`, `Gaussian`": lambda: ulr.log_likelihood(corrected, noisy, y),
        "Estimator, `X_sd=`": lambda: estimator.fit(X, y, X_sd=noisy.sd),
        "`LogisticRegressionCV`": lambda: ulr_jax.sklearn.LogisticRegressionCV().fit(X, y),
        "`cross_validate`, 10 × 10": lambda: ulr.cross_validate(KEY, X, y, repeats=10),
        "`cross_validate`, `Gaussian`": lambda: ulr.cross_validate(KEY, noisy, y),
        "`l1_grid`": lambda: ulr.l1_grid(X, y),
        "`path`": lambda: ulr.path(X, y),
        "`sweep`, 2 repeats": lambda: ulr.sweep(KEY, X, y, repeats=2),
        "`bootstrap`, 1,000 draws": lambda: ulr.bootstrap(KEY, X, y),
        "`sweep_features`": lambda: ulr.sweep_features(KEY, X, "mle-gaussian", 0.1),
        "`summary`": lambda: ulr.summary(plain, X, y),
        "`summary`, `Gaussian`": lambda: ulr.summary(corrected, noisy, y, plain=False),
        "`likelihood_ratio`": lambda: ulr.likelihood_ratio(table, reduced),
        "`marginal_effects`": lambda: ulr.marginal_effects(table, X),
        "`marginal_effects`, `Gaussian`": lambda: ulr.marginal_effects(corrected_table, noisy),
        "`risk_curve`, `Gaussian`": lambda: ulr.risk_curve(corrected_table, noisy, "x0", X[:20, 0]),
        "`vary_errors`": lambda: ulr.vary_errors(corrected, noisy, y),
        "`predict_interval`, summary": lambda: ulr.predict_interval(table, X),
        "`predict_interval`, `Gaussian`": lambda: ulr.predict_interval(corrected_table, noisy),
        "`predict_interval`, bootstrap": lambda: ulr.predict_interval(draws, X),
        "`point_estimate`": lambda: ulr.point_estimate(readings, "mle-gaussian"),
        "`sample`, 360,000 draws": lambda: ulr.sample(KEY, X[:300], 1.0),
        "`kde_smooth`, as many": lambda: ulr.kde_smooth(samples),
        "`kde_bandwidth`, `kde_density`": lambda: (
            ulr.kde_bandwidth(samples),
            ulr.kde_density(samples, 0.0),
        ),
        "`logistic_loss`": lambda: ulr.logistic_loss(logits, y),
        "`softmax_loss`": lambda: ulr.softmax_loss(X, y),
        "`latent_loss`, `latent_logit`": lambda: (
            ulr.latent_loss(logits, 0.5, y),
            ulr.latent_logit(logits, 0.5),
        ),
        "`newton`": functools.partial(
            ulr.newton, lambda b, x: jnp.cosh(x @ b - 1).mean(), np.zeros(12), on_device
        ),
        "`fit_blocks`": lambda: ulr.fit_blocks(ulr.array_blocks(X, y, rows=1000)),
        "`fit_stream`, 30 batches": lambda: ulr.fit_stream(ulr.array_blocks(X, y, rows=100), adam),
        "`SparseMatrix.from_scipy`, 60,000 entries": lambda: ulr.SparseMatrix.from_scipy(words),
        "`files.write_table`, CSV": lambda: ulr.files.write_table(csv, sheet),
        "`files.read_table`": lambda: ulr.files.read_table(csv),
        "`frames.describe`, `features`": lambda: ulr.frames.describe(sheet, label="label").features(
            sheet
        ),
        "`save`, `load`": lambda: (
            ulr.save(f"{folder.name}/m", model) or ulr.load(f"{folder.name}/m")
        ),
    }
    print("\n| On 3,000 × 12 | First call, warm |\n| --- | --- |")
    with folder:
        for name, call in calls.items():
            if any(word in name for word in chosen):
                jax.clear_caches()
                print(f"| {name} | {both(call)} |", flush=True)


if __name__ == "__main__":
    warnings.simplefilter("error", ulr.ConvergenceWarning)
    if not sys.argv[1:]:
        by_shape()
    by_function(sys.argv[1:] or [""])
