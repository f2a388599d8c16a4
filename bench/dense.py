"""Dense data: single fits, cross-validation and paths."""

import functools

import jax
import numpy as np

import ulr_jax as ulr
from bench import peers
from bench.harness import data_file, objective, race
from ulr_jax.datasets import PAPER_SETS, paper_set

KEY = jax.random.key(0)


def paper_arrays(name):
    X, y = paper_set(name)
    return np.ascontiguousarray(X, float), y


def simulate(rows, columns, correlation=0.0, dtype=np.float32):
    """Normal columns that share one factor, and labels with a signal of sd about 2."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((rows, columns), dtype)
    if correlation:
        for column in range(1, columns):
            X[:, column] = (
                correlation * X[:, column - 1] + (1 - correlation**2) ** 0.5 * X[:, column]
            )
    logits = X @ rng.standard_normal(columns, dtype)
    return X, (2 * logits / logits.std() + rng.logistic(size=rows) > 0).astype(int)


def single_fit(job, X, y, l2, solvers, **options):
    def ours(tol):
        model = ulr.fit(X, y, l2=l2, tol=tol, **options)
        return model.coef, model.intercept

    rivals = {
        name: functools.partial(
            getattr(peers, f"{name.split()[0]}_ridge"), name.split()[1], X, y, l2
        )
        for name in solvers
    }
    best = peers.sklearn_ridge("newton-cg", X.astype(float), y, l2, 1e-9)
    return race(
        job, ours, rivals, lambda fit: objective(X, y, *fit, l2=l2), objective(X, y, *best, l2=l2)
    )


SOLVERS = ("sklearn lbfgs", "sklearn newton-cholesky", "sklearn newton-cg", "glum irls-ls")


def tall():
    for kind, correlation in (("independent", 0.0), ("correlated", 0.9)):
        X, y = simulate(1_000_000, 100, correlation)
        yield single_fit(f"One fit, 1,000,000 × 100, {kind}", X, y, 1e-6, SOLVERS)


def small():
    yield single_fit("One fit, 500 × 20", *simulate(500, 20, 0.5, np.float64), 2e-3, SOLVERS)


def softmax():
    import pandas as pd

    table = pd.read_csv(data_file("uci/image_segmentation.csv"))
    y = pd.factorize(table.pop("class"))[0]
    X = np.ascontiguousarray((table - table.mean()) / table.std().replace(0, 1))
    yield single_fit("Softmax, image_segmentation", X, y, 1 / len(y), SOLVERS[:3], num_classes=7)


def fold_objectives(X, y, ids, l1, l2):
    """Maps (coef, intercept) with axes (penalties, folds) to each fit's training objective."""

    def objectives(result):
        coef, intercept = (np.asarray(part, float) for part in result[:2])
        values = np.empty(intercept.shape)
        for fold in range(intercept.shape[1]):
            train = ids[fold // 10] != fold % 10
            logits = coef[:, fold] @ X[train].T + intercept[:, fold, None]
            scaled = coef[:, fold] * X[train].std(axis=0)
            loss = (np.logaddexp(0, logits) - y[train] * logits).mean(axis=1)
            values[:, fold] = loss + l1 * abs(scaled).sum(axis=1) + l2 / 2 * (scaled**2).sum(axis=1)
        return values

    return objectives


def our_folds(X, y, tol, **options):
    cv = ulr.cross_validate(KEY, X, y, standardize=True, tol=tol, **options)
    fits = cv.fold_ids.shape[0] * 10
    coef = np.asarray(cv.coef).reshape(-1, fits, X.shape[1])
    return coef, np.asarray(cv.intercept).reshape(-1, fits), np.asarray(cv.fold_ids)


def float64_folds(X, y, ids, **options):
    with jax.enable_x64(True):
        return our_folds(X, y, 1e-9, fold_ids=ids, **options)


def race_folds(job, X, y, rivals, repeats=1, l1=0.0, l2=0.0):
    """`rivals` takes the fold ids. The peers' own gaps confirm our float64 optimum."""
    ids = np.asarray(ulr.cross_validate(KEY, X[:, :1], y, l2=1.0, repeats=repeats).fold_ids)
    objectives = fold_objectives(X, y, ids, l1, l2)
    ours = functools.partial(our_folds, X, y, l1=l1, l2=l2, repeats=repeats)
    return race(
        job, ours, rivals(ids), objectives, objectives(float64_folds(X, y, ids, l1=l1, l2=l2))
    )


def _paper_sets_and(rows, columns):
    yield from ((name, *paper_arrays(name)) for name in PAPER_SETS)
    yield f"{rows:,} × {columns}", *simulate(rows, columns, 0.5, np.float64)


def ridge_cv(l2=1e-3):
    for name, X, y in _paper_sets_and(50_000, 50):

        def loop(ids, tol, X=X, y=y):
            def fit(Z, labels):
                return [peers.sklearn_ridge("newton-cholesky", Z, labels, l2, tol)]

            repeats = [peers.fold_loop(fit, X, y, assignment) for assignment in ids]
            return [np.concatenate([one[part] for one in repeats], axis=1) for part in (0, 1)]

        def rivals(ids, loop=loop):
            return {"sklearn newton-cholesky": functools.partial(loop, ids)}

        yield race_folds(f"10 × 10-fold ridge CV, {name}", X, y, rivals, repeats=10, l2=l2)


def l1_path():
    for name, X, y in _paper_sets_and(50_000, 100):
        grid = np.asarray(ulr.l1_grid(X, y, standardize=True), float)

        def rivals(ids, X=X, y=y, grid=grid):
            def skglm(tol):
                return peers.fold_loop(
                    lambda *fold: peers.skglm_path(*fold, grid, tol), X, y, ids[0]
                )

            peers.skglm_path(X[:200], np.arange(200) % 2, grid[:2], 1e-2)
            skglm.compiled = True
            glmnet = {"glmnet": peers.Glmnet(X, y, ids[0], grid)} if peers.has_glmnet() else {}
            return glmnet | {"skglm": skglm}

        yield race_folds(f"10 folds × 50 L1 values, {name}", X, y, rivals, l1=grid)
