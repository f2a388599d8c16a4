"""Poisson's own likelihood, for columns of counts.

On the even scale, a count n enters as a normal reading of u = √x at √(n + ¼), with an sd of ½.
That is within a few percent of its likelihood, u²ⁿ exp(−u²). But low counts say so little of a
population's shape that its fit would chase those few percent. So each cell's posterior is weighted
by the true likelihood over the normal one, at the nodes of a quadrature rule.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ulr_jax.population.conditioning import MISSING, Evidence
from ulr_jax.population.row_algebra import stretch, total
from ulr_jax.population.scale import Scale
from ulr_jax.population.study import Units
from ulr_jax.population.truncation import Rule, whole_normal
from ulr_jax.tracing import AnyArray, namespace

_NODES = 6
_LOW = 25  # Where the usual count is higher, the normal will do for one normal population.


def count_columns(units: Units) -> AnyArray:
    """(k, 1), or False."""
    return units.scale.counted if isinstance(units.scale, Scale) else np.False_


def has_low_counts(units: Units) -> AnyArray:
    scale = units.scale
    if not isinstance(scale, Scale):
        return np.False_
    return (scale.counted & (scale.pivot**2 < _LOW * scale.typical**2)).any()


def reweigh(
    mean: AnyArray, sd: AnyArray, evidence: Evidence, units: Units
) -> tuple[Rule, AnyArray, AnyArray]:
    """For the (k, m) normal posteriors of standardised cells: a rule for the true ones, the log of
    the factor in their density, and which cells it bears on.
    """
    xp, scale = namespace(mean, sd, evidence, units), units.scale
    assert isinstance(scale, Scale)
    zero = (scale.forward(-scale.origin)[0] - units.centre) / units.unit
    used = scale.counted & ~evidence.bounded & (evidence.sd > 0) & (evidence.sd < MISSING)
    unit = xp.where(used, 2 * evidence.sd, 1)
    root = (evidence.values - zero) / unit
    used = used & (root > 0.75)  # A count of 0 has its exact likelihood already.

    rule = whole_normal(mean, sd, _NODES)
    # In steps from √(n + ¼), so that a large count keeps its digits.
    steps = rule._replace(
        anchor=xp.where(used, (mean - evidence.values) / unit, 0),
        width=xp.where(used, sd / unit, 0),
    ).nodes
    root = stretch(xp.where(used, root, 1), _NODES)
    growth = xp.maximum(steps / root * (2 + steps / root), -1 + 1e-5)
    logs = (root * root - 0.25) * xp.log1p(growth) + steps * (steps - 2 * root)
    top = logs.max(axis=0)
    weights = rule.weights * xp.exp(logs - stretch(top, _NODES))
    height = total(weights)
    return rule._replace(weights=weights / stretch(height, _NODES)), top + xp.log(height), used


def poisson_excess(
    mean: Array, variance: Array, evidence: Evidence, units: Units
) -> tuple[Array, Array, Array]:
    """What a row's log density gains, (m,), with each column taken alone; and its derivatives by
    the prior's (k, m) `mean` and by its (k,) `variance`, each (k, m).
    """

    def cells(mean: Array, variance: Array) -> tuple[Array, Array]:
        noise = jnp.maximum(evidence.sd**2, 1e-12)
        kept = noise / (noise + variance)
        centre = evidence.values + kept * (mean - evidence.values)
        excess = reweigh(centre, jnp.sqrt(kept * variance), evidence, units)[1]
        return excess.sum(), excess

    def compute() -> tuple[Array, Array, Array]:
        slopes, excess = jax.grad(cells, (0, 1), has_aux=True)(
            mean, jnp.broadcast_to(variance[:, None], mean.shape)
        )
        return total(excess), *slopes

    zeros = jnp.zeros_like(mean)
    return jax.lax.cond(count_columns(units).any(), compute, lambda: (zeros[0], zeros, zeros))
