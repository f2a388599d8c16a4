"""The `latent` fit against NumPy and SciPy on the same likelihood, and its memory at scale.

`python -m bench.latent [rows]` prints the peak memory of one fit with ten noisy features.
"""

import resource
import sys

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, ndtr

import ulr_jax as ulr
from bench.harness import once, race, show_time
from ulr_jax.likelihood.logistic_normal import PROBITS

COEF = np.array([1.5, -1, 1, 0, 0.5, -1.5])


def simulate(seed, rows=20_000, coef=COEF, clusters=False):
    """Readings, their sds (log-uniform on 0.1–2) and labels, for features correlated 0.6^lag."""
    rng, lags = np.random.default_rng(seed), np.arange(len(coef))
    Z = rng.normal(size=(rows, len(coef)))
    if clusters:
        Z = 0.5 * Z + 0.87 * rng.choice([-1, 1], (rows, 1))
    X = Z @ np.linalg.cholesky(0.6 ** abs(lags[:, None] - lags)).T
    sd = np.exp(rng.uniform(np.log(0.1), np.log(2), X.shape))
    return X + sd * rng.normal(size=X.shape), sd, rng.random(rows) < expit(X @ coef)


def numpy_posteriors(values, sd, tol):
    """Each row's posterior mean and covariance, after EM for the population."""
    rows, columns = values.shape
    errors, scaled = sd[:, :, None] ** -2 * np.eye(columns), values / sd**2
    mean, covariance, prior = values.mean(axis=0), np.cov(values.T), np.diag(values.var(axis=0))
    while True:
        precision = np.linalg.inv(covariance)
        spread = np.linalg.inv(precision + errors)
        centres = np.einsum("ijk,ik->ij", spread, scaled + precision @ mean)
        mean, previous = centres.mean(axis=0), covariance
        gaps = centres - mean
        covariance = (gaps.T @ gaps + spread.sum(axis=0) + prior) / (rows + 1)
        if abs(covariance - previous).max() < tol:
            return centres, spread


def numpy_loss(params, centres, spread, y):
    """The mean latent loss and its gradient."""
    weights, slopes = np.array(PROBITS).T
    coef, sign = params[:-1], 2.0 * y - 1
    pulled = (spread.reshape(-1, len(coef)) @ coef).reshape(centres.shape)
    widths = (slopes[:, None] ** -2 + pulled @ coef) ** -0.5
    scores = sign * (centres @ coef + params[-1]) * widths
    likelihood = weights @ ndtr(scores)
    density = np.exp(-(scores**2) / 2) * widths / np.sqrt(2 * np.pi)
    by_mean = sign * (weights @ density) / likelihood
    by_spread = weights @ (density * scores * widths) / likelihood
    gradient = np.append(by_spread @ pulled - by_mean @ centres, -by_mean.sum())
    return -np.log(likelihood).mean(), gradient / len(y)


def numpy_fit(values, sd, y, tol):
    """Coefficients, then the intercept."""
    arguments, start = (*numpy_posteriors(values, sd, tol), y), np.zeros(values.shape[1] + 1)
    options = {"gtol": tol / 10, "ftol": 0}
    return minimize(numpy_loss, start, arguments, "L-BFGS-B", jac=True, options=options).x


def per_cell(rows=20_000):
    values, sd, y = simulate(0, rows)
    posteriors = numpy_posteriors(values, sd, 1e-8)

    def ours(tol):
        model = ulr.fit(ulr.Gaussian(values, sd), y, tol=tol)
        return np.append(model.coef, model.intercept)

    def objective(params):
        return numpy_loss(np.asarray(params, float), *posteriors, y)[0]

    peers = {"NumPy EM + SciPy L-BFGS": lambda tol: numpy_fit(values, sd, y, tol)}
    optimum = objective(numpy_fit(values, sd, y, 1e-8))
    yield race(f"`latent`, {rows:,} × 6, per-cell errors", ours, peers, objective, optimum)


def memory(rows=1_000_000):
    coef = np.resize(COEF, 10)
    values, sd, y = simulate(0, rows, coef)
    model, seconds = once(lambda: ulr.fit(ulr.Gaussian(values, sd), y))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    error = np.linalg.norm(model.coef - coef) / np.linalg.norm(coef)
    print(
        f"{rows:,} × 10 noisy features: {model.status.name} in {show_time(seconds)}, relative"
        f" coefficient error {error:.3f}, peak memory of the process {peak:.2f} GB"
    )


if __name__ == "__main__":
    memory(*map(int, sys.argv[1:]))
