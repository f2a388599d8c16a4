"""Wider intervals where an error variance rests on few repeats.

Such a variance is a chi-square, skewed, and a coefficient grows without bound as the variance nears
the readings' own. So the variance's limits are carried to each coefficient, and joined with the
rest of its error by the method of variance estimates recovery (Zou and Donner, 2008).
"""

import numpy as np

from ulr_jax.inference.distributions import critical_value, module_for
from ulr_jax.inference.estimates import Estimate, Measured
from ulr_jax.tracing import AnyArray


def widened(rows: Estimate, measured: Measured, level: AnyArray) -> Estimate:
    if measured.repeats is None:
        return rows
    xp, z = module_for(rows, measured, level), critical_value(level)
    noise_ratio = measured.repeats.noise_ratio
    lead = (None,) * rows.coef.ndim
    few = (measured.repeats.freedom < np.inf)[lead]
    freedom = xp.where(few, measured.repeats.freedom[lead], 1)
    by_sd = xp.moveaxis(measured.by_variance, -2, -1)[..., : len(noise_ratio)]
    by_sd = by_sd.reshape(*rows.coef.shape, -1)
    slope = by_sd * xp.sqrt(freedom / 2)

    def moved(sign: int) -> AnyArray:
        # Wilson and Hilferty's chi-square quantile, over its degrees of freedom.
        quantile = (
            xp.maximum(1 - 2 / (9 * freedom) + sign * z * xp.sqrt(2 / (9 * freedom)), 1e-2) ** 3
        )
        change = 1 / quantile - 1
        # Regression calibration's coefficients follow this hyperbola exactly.
        left = 1 - noise_ratio[lead] * change
        far = xp.where(
            left > 0, slope * change / xp.where(left > 0, left, 1), xp.sign(slope) * np.inf
        )
        return xp.where(few & (slope != 0), far, 0)

    ends, linear = xp.stack([moved(-1), moved(1)]), ((z * by_sd) ** 2).sum(axis=-1)

    def margin(wald: AnyArray, moves: AnyArray) -> AnyArray:
        joined = xp.sqrt(
            xp.maximum(wald * wald - linear, 0) + (moves.max(axis=0) ** 2).sum(axis=-1)
        )
        return xp.where(linear > 0, joined, wald)

    return rows._replace(
        low=rows.coef - margin(rows.coef - rows.low, -ends),
        high=rows.coef + margin(rows.high - rows.coef, ends),
    )
