"""Seeded random uncertain and multiclass problems: float32 in any units against float64."""

import os

import jax
import numpy as np
import pytest
from cases import simulate

import ulr_jax as ulr

SEEDS = int(os.environ.get("ULR_JAX_STRESS_SEEDS", "15"))
pytestmark = pytest.mark.filterwarnings("ignore::ulr_jax.status.ConvergenceWarning")

# Normal, skewed and clustered.
POPULATIONS = (
    lambda x: x,
    lambda x: np.exp((x - x.mean(axis=0)) / x.std(axis=0) * 0.7) * 2,
    lambda x: x + 6 * (np.arange(len(x))[:, None] % 4 == 0),
)

# Each takes the truth, an sd for each cell, three standard errors for each, and the units.
KINDS = {
    "gaussian": lambda x, sd, z, unit: ulr.Gaussian((x + sd * z[..., 0]) * unit, sd * unit),
    "replicates": lambda x, sd, z, unit: ulr.Replicates((x[..., None] + z / 2) * unit[:, None]),
    "interval": lambda x, sd, z, unit: ulr.Interval(np.floor(x) * unit, np.ceil(x) * unit),
    "draws": lambda x, sd, z, unit: ulr.Draws(
        (x[..., None] + sd[..., None] * z) * unit[:, None], used_label=False
    ),
    "softmax": lambda x, sd, z, unit: x * unit,
    "terms": lambda x, sd, z, unit: ulr.join(
        *(
            KINDS[kind](x[:, [at]], sd[:, [at]], z[:, [at]], unit[[at]])
            for at, kind in enumerate(("gaussian", "replicates", "draws"))
        )
    ),
}


def plain_errors(x, weights, risks, l2):
    """The slopes' standard errors, had the true features been seen."""
    design = np.c_[x - x.mean(axis=0), np.ones(len(x))]
    information = design.T * (weights * risks * (1 - risks)) @ design
    ridge = np.diag(np.append(l2 * weights.sum() * x.var(axis=0), 0))
    return np.sqrt(np.diag(np.linalg.inv(information + ridge)))[:-1]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.slow
def test_converged_fits_agree_with_float64(kind):
    gaps, shifts, classes = {}, {}, 3 if kind == "softmax" else None
    for seed in range(SEEDS):
        rng = np.random.default_rng(seed)
        x, y = simulate(seed, 300, 3, classes)
        x = POPULATIONS[seed % 3](x) if kind == "gaussian" else x
        x, y = x + rng.choice([0, 1000]), y * (rng.random(300) < rng.choice([1, 0.15]))
        sd, z = rng.uniform(0.01, 0.5, x.shape), rng.normal(size=(*x.shape, 3))
        weights = rng.integers(0, 4, 300) if seed % 2 else np.ones(300)
        l2 = rng.choice([0, 1e-2])
        options = {"weights": weights, "l2": l2, "standardize": True, "num_classes": classes}
        options["terms"] = "ns(x0, df=2) + center(x1) * center(x2)" if kind == "terms" else None

        units = 10 ** rng.uniform(-8, 8, 3)
        features = KINDS[kind](x, sd, z, units)
        model = ulr.fit(features, y, **options)
        probabilities = np.asarray(ulr.predict_proba(model, features))
        with jax.enable_x64(True):
            features = KINDS[kind](x, sd, z, np.ones(3))
            exact = ulr.fit(features, y, **options)
            expected = np.asarray(ulr.predict_proba(exact, features))
        if not model.converged:
            continue
        assert exact.converged, seed
        if kind not in ("terms", "softmax") and exact.population.form.components > 2:
            # So many components have several optima of like merit, among which rounding chooses.
            moves = np.asarray(model.coef) * units - np.asarray(exact.coef)
            shifts[seed] = abs(moves / plain_errors(x, weights, expected, l2)).max()
        else:
            gaps[seed] = abs(probabilities - expected).max()
    assert len(gaps) + len(shifts) >= 0.8 * SEEDS and len(gaps) >= SEEDS / 2
    assert not {seed: gap for seed, gap in gaps.items() if not gap < 2e-3}
    assert not {seed: shift for seed, shift in shifts.items() if not shift < 1 / 3}
