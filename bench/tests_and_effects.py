"""The level of tests and coverage of effects, with errors: `python -m bench.tests_and_effects`.

A noisy dose has an effect. A category that shifts the dose has none, so a fit that ignores the
errors blames it for part of the dose's.
"""

import argparse
import warnings

import numpy as np
import pandas as pd
from scipy.special import expit

import ulr_jax as ulr

SLOPE, SMOKING, INTERCEPT, ERROR_SD, HIGH_DOSE = 1.0, 0.5, -1.0, 0.7, 1.5


def study(rng, rows):
    """For one simulated study, whether each test rejected and each interval covered."""
    site, smoker = rng.integers(0, 3, rows), rng.random(rows) < 0.4
    dose = 0.6 * (site - 1) + rng.normal(size=rows)
    risk = expit(SLOPE * dose + SMOKING * smoker + INTERCEPT)
    y = rng.random(rows) < risk
    readings = dose + ERROR_SD * rng.normal(size=rows)
    columns = {"dose": readings, "site=b": site == 1, "site=c": site == 2, "smoker": smoker}
    X = ulr.Gaussian(pd.DataFrame(columns).astype(float), [ERROR_SD, 0, 0, 0])
    model, without = (ulr.fit(X, y, penalty_factor=[1, f, f, 1]) for f in (1, np.inf))
    table = ulr.summary(model, X, y)
    profiled = ulr.summary(model, X, y, intervals="profile", plain=False)
    nested = ulr.likelihood_ratio(table, ulr.summary(without, X, y, plain=False))
    effects, curve = ulr.marginal_effects(table, X), ulr.risk_curve(table, X, "dose", [HIGH_DOSE])
    on, off = (expit(SLOPE * dose + SMOKING * value + INTERCEPT).mean() for value in (1, 0))
    slope = SLOPE * np.mean(risk * (1 - risk))
    high = expit(SLOPE * HIGH_DOSE + SMOKING * smoker + INTERCEPT).mean()
    return {
        "Rejects: one level, Wald": table.p_value[2] < 0.05,
        "Rejects: one level, profile": profiled.p_value[2] < 0.05,
        "Rejects: the category, Wald": table.tests.p_value[1] < 0.05,
        "Rejects: the category, `likelihood_ratio`": nested.p_value[0] < 0.05,
        "Rejects: the category, ignoring the errors": table.plain.tests.p_value[1] < 0.05,
        "Covers: the dose's profile interval": profiled.low[0] < SLOPE < profiled.high[0],
        "Covers: the dose's marginal effect": effects.low[0] < slope < effects.high[0],
        "Covers: a risk difference": effects.low[3] < on - off < effects.high[3],
        "Covers: a risk ratio": effects.ratio_low[3] < on / off < effects.ratio_high[3],
        "Covers: the risk at a high dose": curve.low[0] < high < curve.high[0],
    }


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.tests_and_effects", description=__doc__)
    parser.add_argument("--studies", type=int, default=1000)
    parser.add_argument("--rows", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    warnings.simplefilter("error", ulr.ConvergenceWarning)
    rng = np.random.default_rng(options.seed)
    shares = pd.DataFrame([study(rng, options.rows) for _ in range(options.studies)]).mean()
    print("| At the 5% level | Studies |\n| --- | --- |")
    for name, share in shares.items():
        print(f"| {name} | {share:.1%} |")


if __name__ == "__main__":
    main()
