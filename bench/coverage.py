"""How often 95% intervals cover the truth: `python -m bench.coverage`.

Each line simulates its studies, fits them and summarises them in one compiled batch.
"""

import argparse
import functools

import jax
import jax.numpy as jnp
import numpy as np

import ulr_jax as ulr

COEF, INTERCEPT = np.array([1.0, -0.5]), -0.5
CORRELATION = 0.5
KINDS = ("known errors", "replicates")


def simulate(key, kind, rows):
    """A noisy and an exact feature of unit variance, and labels from their true values."""
    keys = jax.random.split(key, 4)
    mixing = np.linalg.cholesky([[1, CORRELATION], [CORRELATION, 1]]).T
    truth = jax.random.normal(keys[0], (rows, 2)) @ mixing
    y = jax.random.bernoulli(keys[1], jax.nn.sigmoid(truth @ COEF + INTERCEPT))
    noisy, exact = truth[:, :1], truth[:, 1:]
    if kind == "known errors":
        sd = jax.random.uniform(keys[2], (rows, 1), minval=0.3, maxval=1.2)
        measured = ulr.Gaussian(noisy + sd * jax.random.normal(keys[3], (rows, 1)), sd)
    else:
        # One subject in five is read twice, so the error variance is itself uncertain.
        readings = noisy[..., None] + 0.7 * jax.random.normal(keys[3], (rows, 1, 2))
        taken = (np.arange(rows) % 5 == 0)[:, None, None] | (np.arange(2) == 0)
        measured = ulr.Replicates(jnp.where(taken, readings, jnp.nan))
    return ulr.join(measured, exact), y


@functools.partial(jax.jit, static_argnums=(0, 1, 2, 3))
def run_studies(kind, studies=1000, rows=1000, plain=True, seed=0):
    """For each study: its status, and each fit's coefficients, errors and intervals."""

    def study(key):
        X, y = simulate(key, kind, rows)
        table = ulr.summary(ulr.fit(X, y), X, y, plain=plain)
        fits = {"latent": table, "plain": table.plain} if plain else {"latent": table}
        return table.status, {name: (t.coef, t.se, t.low, t.high) for name, t in fits.items()}

    return jax.vmap(study)(jax.random.split(jax.random.key(seed), studies))


def coverage(low, high):
    """A study without an interval counts as a miss."""
    return np.mean((np.asarray(low) <= COEF) & (np.asarray(high) >= COEF), axis=0)


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.coverage", description=__doc__)
    parser.add_argument("--studies", type=int, default=1000)
    parser.add_argument("--rows", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    options = vars(parser.parse_args())
    print("| Errors | Fit | Coverage, noisy | Coverage, exact | Mean coef | Its sd | Mean se |")
    print("| --- | --- | --- | --- | --- | --- | --- |")
    for kind in KINDS:
        status, fits = run_studies(kind, **options)
        for name, (coef, se, low, high) in fits.items():
            shares = [f"{share:.1%}" for share in coverage(low, high)]
            noisy = (np.nanmean(coef[:, 0]), np.nanstd(coef[:, 0]), np.nanmean(se[:, 0]))
            print("|", " | ".join([kind, name, *shares, *(f"{x:.3f}" for x in noisy)]), "|")
        if np.any(status):
            print(f"{kind}: {np.count_nonzero(status)} studies did not converge")


if __name__ == "__main__":
    main()
