"""Every GPU benchmark with its peers, on generated data: `python -m bench.gpu [JOB ...]`.

`--small` checks the same code on a CPU, with SciPy in place of CuPy.
"""

import argparse
import dataclasses
import functools
import os
import warnings

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # The peers need memory too.
os.environ.setdefault("SCIPY_ARRAY_API", "1")

import jax
import jax.numpy as jnp
import numpy as np
import torch

import ulr_jax as ulr
from bench import dense, gpu_peers, latent, numpy_sweep, sparse
from bench.harness import Row, median_time, objective, once, race


def ridge_cv(small, l2=1e-3):
    repeats = 4 if small else 1600
    for shape in [(200, 5)] if small else [(569, 30), (5473, 10)]:
        X, y = dense.simulate(*shape, 0.5)

        def ours(tol, X=X, y=y):
            options = {"l2": l2, "repeats": repeats, "standardize": True, "tol": tol}
            cv = ulr.cross_validate(dense.KEY, X, y, **options)
            return cv.coef, cv.intercept, cv.fold_ids, cv.auc

        # The peers get the folds for nothing, and compute no scores.
        (_, _, ids, _), first = once(functools.partial(ours, None))
        checked = np.asarray(ids[:3])
        on_folds = dense.fold_objectives(X.astype(float), y, checked, 0.0, l2)

        def objectives(result, on_folds=on_folds, columns=shape[1]):
            coef, intercept = (gpu_peers.to_numpy(part) for part in result[:2])
            return on_folds(
                (coef.reshape(1, -1, columns)[:, :30], intercept.reshape(1, -1)[:, :30])
            )

        rivals = {
            "PyTorch Newton": functools.partial(
                gpu_peers.torch_newton, X, y, torch.from_dlpack(ids), l2
            ),
            "optax.lbfgs": functools.partial(gpu_peers.optax_lbfgs, X, y, ids, l2),
        }
        best = on_folds(dense.float64_folds(X, y, checked, l2=l2))
        job = f"{10 * repeats:,} ridge CV fits, {shape[0]} × {shape[1]}"
        yield dataclasses.replace(race(job, ours, rivals, objectives, best), first=first)


def sweep(small):
    repeats = 2 if small else 100
    for shape in [(100, 3)] if small else [(5473, 10), (569, 30), (270, 13)]:
        X, y = dense.simulate(*shape, 0.5, np.float64)
        ours = functools.partial(ulr.sweep, dense.KEY, X, y, repeats=repeats)
        result, first = once(ours)
        ids, rng = np.asarray(result.fold_ids[0]), np.random.default_rng(0)
        scores, seconds = once(
            lambda X=X, y=y, ids=ids, rng=rng: [
                numpy_sweep.liblinear_folds(version, y, ids, 1e-3)[2]
                for version in numpy_sweep.data_sets(rng, X)
            ]
        )
        accuracy = float(result.accuracy[1:, :, 0].mean()), np.mean(scores[1:], axis=(0, 1, 2))[1]
        assert not result.status.any() and abs(accuracy[0] - accuracy[1]) < 0.02
        job = f"Sweep, {repeats} repeats, {shape[0]} × {shape[1]}"
        agreement = "accuracy {:.3f}, {:.3f}".format(*accuracy)
        yield Row(
            job,
            "NumPy + LIBLINEAR, on CPU",
            repeats * seconds,
            first,
            median_time(ours),
            None,
            agreement,
        )


@functools.partial(jax.jit, static_argnums=(0, 1))
def _simulate_on_device(rows, columns, correlation):
    keys = jax.random.split(dense.KEY, 3)
    lags = abs(jnp.arange(columns)[:, None] - jnp.arange(columns))
    X = jax.random.normal(keys[0], (rows, columns)) @ jnp.linalg.cholesky(correlation**lags).T
    logits = X @ jax.random.normal(keys[1], (columns,))
    return X, (2 * logits / logits.std() + jax.random.logistic(keys[2], (rows,)) > 0) * 1.0


def tall(small):
    for shape in [(20_000, 10)] if small else [(10_000_000, 100), (1_000_000, 1000)]:
        for kind, correlation in (("independent", 0.0), ("correlated", 0.9)):
            X, y = _simulate_on_device(*shape, correlation)
            tensors, l2 = (torch.from_dlpack(X), torch.from_dlpack(y)), 1 / shape[0]

            def ours(tol, X=X, y=y, l2=l2):
                model = ulr.fit(X, y, l2=l2, tol=tol)
                return model.coef, model.intercept

            objectives = functools.partial(gpu_peers.torch_objective, *tensors, l2)
            rivals = {"sklearn lbfgs": functools.partial(gpu_peers.sklearn_lbfgs, *tensors, l2)}
            best = objectives(gpu_peers.torch_optimum(*tensors, l2))
            yield race(
                f"One fit, {shape[0]:,} × {shape[1]}, {kind}", ours, rivals, objectives, best
            )


def sparse_ridge(small):
    size = 2000 if small else 1_000_000
    X, y = sparse.simulate(size, size, 48)
    l2, peer = 1 / size, gpu_peers.SparseNewtonCG(small)

    def ours(matrix, tol):
        model = ulr.fit(matrix, y, l2=l2, tol=tol)
        return model.coef, model.intercept

    def objectives(fit):
        return objective(X, y, *map(gpu_peers.to_numpy, fit), l2=l2)

    best = objectives(peer.fit(peer.upload(X.astype(float)), y, l2, 1e-8))
    job = f"One sparse ridge fit, {size:,} × {size:,}"
    rivals = {"CuPy Newton-CG": lambda tol: peer.fit(peer.upload(X), y, l2, tol)}
    yield race(f"{job}, from SciPy", functools.partial(ours, X), rivals, objectives, best)
    rivals = {"CuPy Newton-CG": functools.partial(peer.fit, peer.upload(X), y, l2)}
    laid_out = functools.partial(ours, ulr.SparseMatrix.from_scipy(X))
    yield race(f"{job}, laid out before", laid_out, rivals, objectives, best)


def corrected(small):
    """The peer is the CPU's: no library fits this model on a GPU."""
    return latent.per_cell(10_000 if small else 100_000)


def corrected_bootstrap(small, timed=3):
    """The peer fits `timed` samples, and is charged as if the others took as long."""
    rows, draws = (2000, 20) if small else (20_000, 200)
    values, sd, y = latent.simulate(0, rows)
    ours = functools.partial(ulr.bootstrap, dense.KEY, ulr.Gaussian(values, sd), y, draws=draws)
    coef, first = once(lambda: np.asarray(ours().coef))
    samples = np.random.default_rng(0).integers(rows, size=(timed, rows))
    fits, seconds = once(
        lambda: np.array([latent.numpy_fit(values[at], sd[at], y[at], 1e-4) for at in samples])
    )
    # The two sides draw different samples, so the peer's fits need only look like ours.
    distance = np.max(abs(fits[:, :-1] - coef.mean(axis=0)) / coef.std(axis=0))
    assert distance < 5
    yield Row(
        f"{draws} bootstrap draws of `latent`, {rows:,} × 6",
        "NumPy EM + SciPy L-BFGS, on CPU",
        seconds * draws / timed,
        first,
        median_time(lambda: ours().coef),
        None,
        f"its fits within {distance:.1f} sd of ours",
    )


JOBS = {
    "ridge-cv": ridge_cv,
    "sweep": sweep,
    "tall": tall,
    "sparse": sparse_ridge,
    "corrected": corrected,
    "corrected-bootstrap": corrected_bootstrap,
}


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.gpu", description=__doc__)
    parser.add_argument("jobs", nargs="*", help=f"by default all of: {', '.join(JOBS)}")
    parser.add_argument("--small", action="store_true")
    arguments = parser.parse_args()
    if jax.default_backend() != "gpu" and not arguments.small:
        parser.error("JAX sees no GPU; --small runs on a CPU")
    print(f"jax {jax.__version__} on {jax.devices()[0].device_kind}\n\n{Row.HEADER}")
    with warnings.catch_warnings(action="ignore"):  # Peers warn at loose tolerances.
        for job in arguments.jobs or JOBS:
            for row in JOBS[job](arguments.small):
                print(row, flush=True)


if __name__ == "__main__":
    main()
