"""Other libraries, each behind one signature: (X, y, penalty, tol) to (coef, intercept)."""

import shutil
import subprocess
import tempfile
import warnings
from pathlib import Path

import numpy as np
from scipy.stats import rankdata
from sklearn.linear_model import LogisticRegression

# LIBLINEAR penalises its intercept; a large constant feature makes that negligible.
_BIAS = 100.0


def sklearn_ridge(solver, X, y, l2, tol):
    model = LogisticRegression(alpha=len(y) * l2, solver=solver, tol=tol, max_iter=5000)
    model.fit(X, y)
    if len(model.coef_) == 1:
        return model.coef_[0], model.intercept_[0]
    return model.coef_, model.intercept_


def glum_ridge(solver, X, y, l2, tol):
    from glum import GeneralizedLinearRegressor

    model = GeneralizedLinearRegressor(
        family="binomial", alpha=l2, l1_ratio=0, solver=solver, gradient_tol=tol
    ).fit(X, y)
    return model.coef_, model.intercept_


def sklearn_lasso(X, y, l1, tol):
    solver = "newton-cd-gram" if X.shape[1] <= 1000 else "newton-cd"
    model = LogisticRegression(alpha=len(y) * l1, l1_ratio=1, solver=solver, tol=tol).fit(X, y)
    return model.coef_[0], model.intercept_[0]


def liblinear_lasso(X, y, l1, tol):
    """Through scikit-learn, which converts dense data faster than LIBLINEAR's own module."""
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        model = LogisticRegression(
            alpha=len(y) * l1, l1_ratio=1, solver="liblinear", tol=tol, intercept_scaling=_BIAS
        ).fit(X, y)
    return model.coef_[0], model.intercept_[0]


def skglm_path(X, y, grid, tol):
    from skglm import SparseLogisticRegression

    model = SparseLogisticRegression(tol=tol, warm_start=True, max_iter=100)
    X = X if hasattr(X, "tocsc") else np.asfortranarray(X)
    fits = []
    for l1 in grid:
        model.set_params(alpha=float(l1)).fit(X, y)
        fits.append((model.coef_[0].copy(), float(np.ravel(model.intercept_)[0])))
    return fits


def has_glmnet():
    return shutil.which("Rscript") is not None


class Glmnet:
    """Every fold's path in R. R times its own loop, so start-up and files do not count."""

    tolerances = (1e-4, 1e-5, 1e-6, 1e-7, 1e-8, 1e-9, 1e-10, 1e-12)

    def __init__(self, X, y, ids, grid):
        self.inputs = np.concatenate([[*X.shape, len(grid)], X.T.ravel(), y, ids, grid])
        self.shape = (ids.max() + 1, len(grid), X.shape[1] + 1)
        self.seconds = np.inf

    def __call__(self, tol):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "arrays"
            self.inputs.astype(float).tofile(path)
            script = Path(__file__).with_name("glmnet.R")
            subprocess.run(["Rscript", script, path, str(tol)], check=True)
            self.seconds, *fits = np.fromfile(path)
        fits = np.reshape(fits, self.shape).swapaxes(0, 1)
        return fits[..., 1:], fits[..., 0]


def on_standardized(fit, X):
    """`fit(Z)` on standardised columns, as a list of (coef, intercept) in the units of X."""
    mean, sd = X.mean(axis=0), X.std(axis=0)
    sd[sd == 0] = 1
    return [(coef / sd, at - coef @ (mean / sd)) for coef, at in fit((X - mean) / sd)]


def scores(logits, y):
    """Log loss, accuracy and AUC in plain NumPy, which is far quicker than sklearn.metrics."""
    positives = y.sum()
    wins = rankdata(logits) @ y - positives * (positives + 1) / 2
    losses = np.logaddexp(0, logits) - y * logits
    return losses.mean(), np.mean((logits > 0) == y), wins / (positives * (len(y) - positives))


def fold_loop(fit, X, y, ids):
    """Fits and scores each fold. Coefficients have axes (penalties, folds, d)."""
    fits, results = [], []
    for fold in range(ids.max() + 1):
        train = ids != fold
        path = on_standardized(lambda Z, train=train: fit(Z, y[train]), X[train])
        held, labels = X[~train], y[~train]
        results.append([scores(held @ coef + at, labels) for coef, at in path])
        fits.append(path)
    coef, intercept = (np.array([[f[part] for f in path] for path in fits]) for part in (0, 1))
    return coef.swapaxes(0, 1), intercept.swapaxes(0, 1), np.array(results)
