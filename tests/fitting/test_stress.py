"""Seeded random problems: each fit is right against float64 SciPy, or its status says why not."""

import os

import jax
import numpy as np
import pytest
import scipy.sparse as sp
from cases import objective
from scipy.optimize import linprog, minimize, minimize_scalar
from scipy.special import expit

import ulr_jax as ulr
from ulr_jax import Status

SEEDS = int(os.environ.get("ULR_JAX_STRESS_SEEDS", "40"))
pytestmark = pytest.mark.filterwarnings("ignore::ulr_jax.status.ConvergenceWarning")


def problem(seed, rows, columns):
    """Unused rows get weight 0 and unused columns hold 0, so shapes vary within one program."""
    rng = np.random.default_rng(seed)
    used = int(rng.integers(1, columns + 1))
    Z = rng.standard_t(rng.choice([1.5, 4, 50]), (rows, columns))
    Z += rng.choice([0, 1, 10]) * rng.normal(size=(rows, 1))
    Z = np.where(rng.random(columns) < 0.25, np.quantile(Z, rng.uniform(0.5, 0.97), axis=0) < Z, Z)
    Z[:, used:] = 0
    logits = Z @ rng.normal(size=columns) * rng.choice([0.1, 0.5, 2]) / used**0.5
    y = (rng.random(rows) < expit(logits - rng.choice([0, 0, 3]))).astype(int)
    y[:2] = 0, 1
    weights = np.exp(rng.normal(size=rows) * rng.choice([0, 0, 2]))
    weights[int(rng.integers(10, rows + 1)) :] = 0
    unit = 10 ** rng.uniform(-8, 8, columns) if rng.random() < 0.5 else np.ones(columns)
    shift = rng.choice([0, 0, 100], columns) * (np.arange(columns) < used)
    return (Z + shift) * unit, y, weights, rng


def whitened(x, weights):
    mean = np.average(x, axis=0, weights=weights)
    sd = np.sqrt(np.average((x - mean) ** 2, axis=0, weights=weights))
    varies = sd > 1e-12 * abs(mean)
    return np.where(varies, (x - mean) / np.where(varies, sd, 1), 0), mean, np.where(varies, sd, 0)


def is_separated(x, y, weights):
    """By linear programming: can some direction raise a margin while lowering none?"""
    signed = ((2 * y - 1)[:, None] * np.c_[whitened(x, weights)[0], np.ones(len(y))])[weights > 0]
    return -linprog(-signed.sum(axis=0), -signed, np.zeros(len(signed)), bounds=(-1, 1)).fun > 1e-6


def polished(x, y, weights, model, l1, l2):
    """The lowest objective that L-BFGS-B finds from the model, with β split by sign for L1."""
    Z, mean, sd = whitened(x, weights)
    sd, shares, width = np.where(sd > 0, sd, 1), weights / weights.sum(), x.shape[1]
    stretch = np.sqrt(1 + l2 / sd**2 + (l1 / sd) ** 2)
    Z, unit = Z / stretch, sd * stretch

    def function(point):
        coef = point[:width] - point[width:-1]
        logits = Z @ coef + point[-1]
        residual = shares * (expit(logits) - y)
        value = shares @ (np.logaddexp(0, logits) - y * logits) + np.sum(
            l2 / 2 * (coef / unit) ** 2
        )
        value += np.sum(l1 / unit * (point[:width] + point[width:-1]))
        slope = residual @ Z + l2 * coef / unit**2
        return value, np.r_[l1 / unit + slope, l1 / unit - slope, residual.sum()]

    coef, intercept = exact_parameters(model)
    start = np.r_[np.maximum(coef * unit, 0), np.maximum(-coef * unit, 0), intercept + coef @ mean]
    bounds = [(0, None)] * (2 * width) + [(None, None)]
    limits = {"ftol": 1e-13, "gtol": 1e-11, "maxiter": 2000, "maxcor": 30}
    return minimize(function, start, jac=True, bounds=bounds, options=limits).fun


def exact_parameters(model):
    coef = np.asarray(model.coef, float)
    centre = np.asarray(model.scaling.centre, float) + model.scaling.centre_low
    return coef, float(model.centred_intercept) - coef @ centre


CASES = [
    *[(solver, (120, 8), False) for solver in ("newton", "newton-cg", "row-space", "lbfgs")],
    *[(solver, (120, 8), False) for solver in ("proximal-newton", "interior-point")],
    ("row-space", (40, 300), False),
    ("proximal-newton", (40, 300), False),
    ("nonlinear-cg", (40, 300), False),
    ("nonlinear-cg", (120, 40), True),
    ("newton-cg", (120, 40), True),
    ("interior-point", (120, 40), True),
]


@pytest.mark.parametrize(("solver", "shape", "sparse"), CASES, ids=str)
@pytest.mark.slow
def test_no_fit_is_wrong_while_converged(solver, shape, sparse):
    statuses, faults = [], []
    for seed in range(SEEDS):
        x, y, weights, rng = problem(seed, *shape)
        features = x
        if sparse:
            # One pattern, with zeros stored, keeps to one compiled program.
            pattern = np.nonzero(
                np.random.default_rng(0).random(shape) < np.linspace(0.05, 2, shape[1])
            )
            features = sp.csr_array((x[pattern], pattern), shape)
            x = features.toarray()
        lasso = solver in ("proximal-newton", "interior-point")
        lasso |= solver == "nonlinear-cg" and seed % 2 == 0
        l1 = lasso * 10 ** rng.uniform(-4, -1)
        l2 = (solver == "row-space" or rng.random() < 0.5) * 10 ** rng.uniform(-6, 0)
        # Standardising is a penalty factor here, which keeps to one program.
        sd = whitened(x, weights)[2]
        factor = (
            np.where(sd > 0, sd, 1) ** (1 if lasso else 2)
            if rng.random() < 0.5
            else np.ones(len(sd))
        )
        model = ulr.fit(
            features, y, weights=weights, l1=l1, l2=l2, penalty_factor=factor, solver=solver
        )
        statuses.append(model.status)
        separated = l1 == l2 == 0 and is_separated(x, y, weights)
        if model.status is Status.CONVERGED:
            value = objective(x, y, *exact_parameters(model), l1 * factor, l2 * factor, weights)
            gap = value / polished(x, y, weights, model, l1 * factor, l2 * factor) - 1
            if separated or not gap < 1e-5:
                faults.append((seed, "separated" if separated else gap))
        elif (
            model.status is Status.SEPARATED and not separated
        ) or model.status is Status.INVALID_INPUT:
            faults.append((seed, model.status))
    assert not faults
    settled = np.isin(statuses, [Status.CONVERGED, Status.SEPARATED])
    assert settled.mean() >= 0.8, np.bincount(statuses)


@pytest.mark.parametrize(
    "options", [{"l2": 1e-4}, {"l1": np.geomspace(0.1, 1e-4, 6)}], ids=["ridge", "path"]
)
@pytest.mark.slow
def test_no_fold_is_wrong_while_converged(options):
    faults = []
    for seed in range(SEEDS // 2):
        x, y, weights, _ = problem(seed, 120, 8)
        arguments = {"weights": weights, "standardize": True, "folds": 4, "repeats": 4, **options}
        cv = ulr.cross_validate(jax.random.key(seed), x, y, **arguments)
        with jax.enable_x64(True):
            exact = ulr.cross_validate(jax.random.key(0), x, y, fold_ids=cv.fold_ids, **arguments)
        l1 = np.ravel(options.get("l1", 0.0))
        both = np.reshape((cv.status == 0) & (np.asarray(exact.status) == 0), (-1, 4, 4))
        for stage, repeat, fold in np.argwhere(both):
            train = weights * (np.asarray(cv.fold_ids[repeat]) != fold)
            _, mean, sd = whitened(x, train)

            def value(
                result,
                stage=stage,
                repeat=repeat,
                fold=fold,
                mean=mean,
                sd=sd,
                train=train,
                x=x,
                y=y,
                l1=l1,
            ):
                coef = np.asarray(result.coef, float).reshape(-1, 4, 4, 8)[stage, repeat, fold]
                # The intercept is refitted, since float32 cannot hold it beside large offsets.
                penalties = (l1[stage] * sd, options.get("l2", 0.0) * sd**2, train)
                return minimize_scalar(lambda at: objective(x - mean, y, coef, at, *penalties)).fun

            if not value(cv) <= value(exact) * (1 + 1e-5):
                faults.append((seed, stage, repeat, fold, value(cv) / value(exact) - 1))
    assert not faults
