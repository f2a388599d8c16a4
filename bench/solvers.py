"""The tables of docs/solvers.md: `python -m bench.solvers`."""

import functools

import numpy as np
from sklearn.datasets import load_svmlight_file
from sklearn.metrics import roc_auc_score

import ulr_jax as ulr
from bench import dense, sparse
from bench.harness import data_file, median_time, once, show_time

SMOOTH = ("newton", "newton-cg", "nonlinear-cg", "row-space", "lbfgs")
LASSO = ("proximal-newton", "nonlinear-cg", "interior-point")


def problems():
    yield "Dense 5,000 × 100", *dense.simulate(5000, 100, 0.7)
    yield "Dense 5,000 × 1,000", *dense.simulate(5000, 1000, 0.7)
    yield "Dense 300 × 3,000", *dense.simulate(300, 3000, 0.7)
    yield "Sparse 100,000 × 5,000", *sparse.simulate(100_000, 5000, 20)
    X, labels = sparse.news20()
    yield "`news20`, 11,314 × 86,145", X, labels < 10


def compare():
    print(f"| Data | {' | '.join(f'`{name}`' for name in SMOOTH + LASSO)} |\n{'| --- ' * 9}|")
    for name, X, y in problems():
        X = ulr.SparseMatrix.from_scipy(X) if hasattr(X, "tocsr") else X
        l1, cells = float(ulr.l1_grid(X, y, count=1)[0]) / 30, []
        for solvers, penalty in ((SMOOTH, {"l2": 1 / len(y)}), (LASSO, {"l1": l1})):
            chosen = ulr.fit(X, y, **penalty)
            for solver in solvers:
                if solver == "newton" and X.shape[1] > 3000:
                    cells.append("")
                    continue
                run = functools.partial(ulr.fit, X, y, solver=solver, **penalty)
                assert abs(once(run)[0].objective / chosen.objective - 1) < 1e-5
                time = show_time(median_time(run, 0.2))
                cells.append(f"**{time}**" if solver == chosen.solver else time)
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def early_stopping():
    print("\n| Data | To the optimum | Stopped early | Test AUC, optimum | Test AUC, early |")
    print("| --- " * 5 + "|")
    files = {
        "a1a": ("a1a.libsvm", "a1a_test.libsvm.gz", 123, 0),
        "news20": ("news20_train.libsvm.gz", "news20_test.libsvm.gz", 86145, 10),
    }
    for name, (*paths, width, threshold) in files.items():
        train, test = (
            load_svmlight_file(str(data_file(f"sparse/{path}")), n_features=width) for path in paths
        )
        X, y = ulr.SparseMatrix.from_scipy(train[0]), train[1] > threshold
        runs = [
            functools.partial(
                ulr.fit, X, y, l2=10 / len(y), solver="newton-cg", early_stopping=early
            )
            for early in (False, True)
        ]
        areas = [
            roc_auc_score(test[1] > threshold, np.asarray(ulr.predict_logit(run(), test[0])))
            for run in runs
        ]
        times = " | ".join(show_time(median_time(run)) for run in runs)
        print(f"| `{name}` | {times} | {areas[0]:.4f} | {areas[1]:.4f} |")


if __name__ == "__main__":
    compare()
    early_stopping()
