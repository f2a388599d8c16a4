"""Wider intervals where an instrument rests on few validation rows.

Such a feature's coefficient β is a ratio, whose denominator those rows estimate. A denominator that
comes out too large shrinks both β and its standard error, so Wald's interval stops short of the
larger effects. If the first stage adds the error s, Fieller's (1954) far margin for that part is
z s / (1 − z r), not z s, where r is the denominator's relative error s / |β|. It is joined
with the rest of the error as in `few_repeats`. The end nearer zero stays, and agrees with the test.

Where readings have long tails, s itself rests on the few validation rows out there, and is too
small in the studies that drew none of the wild ones. So that numerator takes Student's t for z.
"""

import numpy as np

from ulr_jax.fitting import Model
from ulr_jax.inference.distributions import critical_value, module_for
from ulr_jax.inference.estimates import Estimate, Measured, validated_columns
from ulr_jax.tracing import AnyArray

_LEAST_FREEDOM = 2


def with_fiellers_limits(
    rows: Estimate, measured: Measured, model: Model, level: AnyArray
) -> Estimate:
    if measured.first_stage is None or measured.freedom is not None:
        return rows
    xp, z = module_for(rows, measured, level), critical_value(level)
    uses = np.eye(model.coef.shape[-1], dtype=bool) if model.terms is None else model.terms.uses
    ratios = np.append(uses[:, list(validated_columns(model))].any(axis=1), False)
    added, freedom = (part.reshape(rows.coef.shape) for part in measured.first_stage)
    applies = xp.broadcast_to(ratios, added.shape) & (added > 0) & (rows.se > 0)
    s, coef, se = (xp.where(applies, part, 1) for part in (added, rows.coef, rows.se))
    s = xp.sqrt(s)
    # Near zero, s is no longer in proportion to β. Its mean square given the data keeps r finite.
    left = 1 - z * s * abs(coef) / (coef * coef + se * se)
    bounded = left > 0
    # Student's quantile, by Gaver and Kafadar's (1984) approximation.
    freedom = xp.maximum(freedom, _LEAST_FREEDOM)
    t = xp.sqrt(freedom * xp.expm1(z * z * (freedom - 1.5) / (freedom - 1) ** 2))
    extra = s * s * ((t / xp.where(bounded, left, 1)) ** 2 - z * z)

    def end(sign: int, wald: AnyArray) -> AnyArray:
        margin = xp.where(bounded, xp.sqrt((wald - coef) ** 2 + extra), np.inf)
        return xp.where(applies & (sign * coef > 0), coef + sign * margin, wald)

    return rows._replace(low=end(-1, rows.low), high=end(1, rows.high))
