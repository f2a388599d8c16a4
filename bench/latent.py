"""The `latent` fit against NumPy and SciPy on the same likelihood, and its memory at scale.

`python -m bench.latent [rows [1]]` prints the peak memory of one fit with ten noisy features,
which a second argument makes lognormal.
"""

import functools
import resource
import sys

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, ndtr, softmax

import ulr_jax as ulr
from bench.harness import once, race, show_time
from ulr_jax.likelihood.logistic_normal import PROBITS

COEF = np.array([1.5, -1, 1, 0, 0.5, -1.5])


def simulate(seed, rows=20_000, coef=COEF, clusters=False, skewed=False):
    """Readings, their sds (log-uniform on 0.1–2) and labels, for features correlated 0.6^lag."""
    rng, lags = np.random.default_rng(seed), np.arange(len(coef))
    Z = rng.normal(size=(rows, len(coef)))
    if clusters:
        Z = 0.5 * Z + 0.87 * rng.choice([-1, 1], (rows, 1))
    X = Z @ np.linalg.cholesky(0.6 ** abs(lags[:, None] - lags)).T
    if skewed:
        X = np.exp(0.75 * X) / 1.15 - 1.15
    sd = np.exp(rng.uniform(np.log(0.1), np.log(2), X.shape))
    return X + sd * rng.normal(size=X.shape), sd, rng.random(rows) < expit(X @ coef)


def numpy_posteriors(values, sd, tol, components=1):
    """Each row's posterior means, covariances and shares, by EM for a mixture of normals."""
    rows, columns = values.shape
    errors, scaled = sd[:, :, None] ** -2 * np.eye(columns), values / sd**2
    parts = np.array_split(values[np.argsort(values.sum(axis=1))], components)
    mean, covariance = (
        np.array([p.mean(axis=0) for p in parts]),
        np.array([np.cov(p.T) for p in parts]),
    )
    # One imaginary row scatters as a typical error does.
    prior = np.diag(np.average(sd**2, 0, (values.var(axis=0) + sd**2) ** -2))
    shares = np.full((components, rows), 1 / components)
    while True:
        precision = np.linalg.inv(covariance)
        pulled = scaled + (precision @ mean[..., None]).mT
        spread = np.linalg.inv(precision[:, None] + errors)
        centres = np.einsum("cijk,cik->cij", spread, pulled)
        if components > 1:
            own = (
                np.einsum("cj,cjk,ck->c", mean, precision, mean) + np.linalg.slogdet(covariance)[1]
            )
            fit = (centres * pulled).sum(axis=-1) + np.linalg.slogdet(spread)[1] - own[:, None]
            shares = softmax(np.log(shares.mean(axis=1, keepdims=True)) + fit / 2, axis=0)
        sizes, previous = shares.sum(axis=1)[:, None, None], covariance
        mean = (shares[:, None] @ centres / sizes)[:, 0]
        gaps = centres - mean[:, None]
        unknown = (shares[:, None] @ spread.reshape(components, rows, -1)).reshape(previous.shape)
        covariance = ((gaps * shares[..., None]).mT @ gaps + unknown + prior) / (sizes + 1)
        if abs(covariance - previous).max() < tol:
            return centres, spread, shares


def numpy_loss(params, centres, spread, shares, y):
    """The mean latent loss and its gradient."""
    weights, slopes = np.array(PROBITS).T
    coef, sign = params[:-1], np.tile(2.0 * y - 1, len(shares))
    centres = centres.reshape(-1, len(coef))
    pulled = (spread.reshape(-1, len(coef)) @ coef).reshape(centres.shape)
    widths = (slopes[:, None] ** -2 + pulled @ coef) ** -0.5
    scores = sign * (centres @ coef + params[-1]) * widths
    likelihood = (shares * (weights @ ndtr(scores)).reshape(shares.shape)).sum(axis=0)
    density = np.exp(-(scores**2) / 2) * widths / np.sqrt(2 * np.pi)
    by_mean = sign * (weights @ density) * (shares / likelihood).ravel()
    by_spread = weights @ (density * scores * widths) * (shares / likelihood).ravel()
    gradient = np.append(by_spread @ pulled - by_mean @ centres, -by_mean.sum())
    return -np.log(likelihood).mean(), gradient / len(y)


def numpy_fit(values, sd, y, tol, components=1):
    """Coefficients, then the intercept."""
    arguments = (*numpy_posteriors(values, sd, tol, components), y)
    start, options = np.zeros(values.shape[1] + 1), {"gtol": tol / 10, "ftol": 0}
    return minimize(numpy_loss, start, arguments, "L-BFGS-B", jac=True, options=options).x


def per_cell(rows=20_000):
    """The peer is told the number of components, which we must find."""
    for name, components in (("one normal", 1), ("two clusters", 2)):
        values, sd, y = simulate(0, rows, clusters=components > 1)
        posteriors = numpy_posteriors(values, sd, 1e-7, components)

        def ours(tol, values=values, sd=sd, y=y):
            model = ulr.fit(ulr.Gaussian(values, sd), y, tol=tol)
            return np.append(model.coef, model.intercept)

        def objective(params, posteriors=posteriors, y=y):
            return numpy_loss(np.asarray(params, float), *posteriors, y)[0]

        peer = functools.partial(numpy_fit, values, sd, y, components=components)
        optimum = minimize(
            numpy_loss, np.append(COEF, 0), (*posteriors, y), "BFGS", jac=True, tol=1e-8
        ).fun
        job = f"`latent`, {rows:,} × 6, {name}"
        yield race(job, ours, {"NumPy EM + SciPy L-BFGS": peer}, objective, optimum)


def memory(rows=1_000_000, skewed=False):
    coef = np.resize(COEF, 10)
    values, sd, y = simulate(0, rows, coef, skewed=skewed)
    model, seconds = once(lambda: ulr.fit(ulr.Gaussian(values, sd), y))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    error = np.linalg.norm(model.coef - coef) / np.linalg.norm(coef)
    print(
        f"{rows:,} × 10 noisy features, {model.population.form.components} components:"
        f" {model.status.name} in {show_time(seconds)}, relative"
        f" coefficient error {error:.3f}, peak memory of the process {peak:.2f} GB"
    )


if __name__ == "__main__":
    memory(*map(int, sys.argv[1:]))
