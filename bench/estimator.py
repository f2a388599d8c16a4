"""The estimators beside scikit-learn's, from the user's arrays to the fitted object."""

import functools

import numpy as np
from sklearn import linear_model

from bench.dense import simulate
from bench.harness import Row, median_time, objective, once, race
from ulr_jax.sklearn import LogisticRegression, LogisticRegressionCV

SIZES = ((500, 20, np.float64), (1_000_000, 20, np.float64), (1_000_000, 100, np.float32))
SOLVERS = ("lbfgs", "newton-cholesky", "newton-cg")


def _fit(kind, X, y, tol, **options):
    fitted = kind(tol=tol, max_iter=10_000, **options).fit(X, y)
    return fitted.coef_[0], fitted.intercept_[0]


def fits(sizes=SIZES):
    """At C = 1. The peer is scikit-learn's best solver at its loosest accurate tolerance."""
    for rows, columns, dtype in sizes:
        X, y = simulate(rows, columns, 0.5, dtype)
        theirs = functools.partial(_fit, linear_model.LogisticRegression, X, y)

        def value(fit, X=X, y=y):
            return objective(X, y, *fit, l2=1 / len(y))

        best = _fit(linear_model.LogisticRegression, X.astype(float), y, 1e-9, solver="newton-cg")
        yield race(
            f"LogisticRegression, {rows:,} × {columns}, {np.dtype(dtype)}",
            functools.partial(_fit, LogisticRegression, X, y),
            {f"sklearn {name}": functools.partial(theirs, solver=name) for name in SOLVERS},
            value,
            value(best),
        )


def cross_validated(sizes=((500, 20), (50_000, 50))):
    """Five folds × ten values of C, each library with its own default solver and tolerance."""
    options = {"scoring": "neg_log_loss", "l1_ratios": (0.0,), "use_legacy_attributes": False}
    for rows, columns in sizes:
        X, y = simulate(rows, columns, 0.5, np.float64)
        ours = functools.partial(LogisticRegressionCV(**options).fit, X, y)
        theirs = functools.partial(linear_model.LogisticRegressionCV(**options).fit, X, y)
        fitted, first = once(ours)
        gap = abs(fitted.scores_ - theirs().scores_).max()
        job = f"LogisticRegressionCV, {rows:,} × {columns}"
        times = median_time(theirs), first, median_time(ours)
        yield Row(job, "sklearn lbfgs", *times, agreement=f"scores within {gap:.0e}")
