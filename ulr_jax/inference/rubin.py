"""Rubin's rules, for imputations that used the label (Rubin, 1987).

With S imputations whose fits have the mean covariance W, and whose estimates have the covariance
B, the mean estimate has the covariance T = W + (1 + 1 / S) B. Its error is Student's t on
(S − 1) / λ² degrees of freedom, where λ = 1 − W / T is the share of T that is due to imputing.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import betainc

from ulr_jax.fitting import Model, Prepared, Task, assemble, fit_task, for_each_imputation
from ulr_jax.inference.distributions import module_for, product
from ulr_jax.inference.estimates import Changes, Estimate, Measured
from ulr_jax.inference.hypotheses import Tests
from ulr_jax.programs import stage
from ulr_jax.status import Status
from ulr_jax.tracing import AnyArray

_MOST_FREEDOM = 1000.0  # Student's t is then normal to 0.1%, and float32 would lose its tail.


def measure_pooled(
    prepared: Prepared, model: Model, measure: Callable[[Task, Model], Measured]
) -> Measured:
    """What `measure` finds of the fit to each imputation, pooled."""

    def one(task: Task) -> tuple[Measured, AnyArray]:
        own = assemble(prepared, fit_task(task))
        return measure(task, own), own.coef

    each, coefs = for_each_imputation(prepared.task, one, model)
    xp, count = module_for(each, model), len(coefs)
    growth = ((1 + 1 / count) / (count - 1)) ** 0.5
    within = each.covariance.mean(axis=0)
    gaps = growth * (each.values - each.values.mean(axis=0, keepdims=True))
    gaps = xp.moveaxis(gaps.reshape(count, *within.shape[:-1]), 0, -1)
    covariance = within + product(gaps, gaps.mT)
    own, whole = (xp.diagonal(matrix, axis1=-2, axis2=-1) for matrix in (within, covariance))
    share = 1 - own / xp.where(whole > 0, whole, 1)

    scale = xp.broadcast_to(xp.asarray(prepared.task.scaling.scale), coefs.shape)
    gap = abs(coefs.mean(axis=0) - xp.asarray(model.coef)) / scale[0]
    matches = (gap <= 0.01 + 0.01 * abs(coefs / scale).max(axis=0)).all()
    status = each.status.max(axis=0)

    def joined(changes: AnyArray, estimates: AnyArray) -> AnyArray:
        between = growth * (estimates - estimates.mean(axis=0, keepdims=True))
        return xp.concatenate([changes.reshape(-1, *changes.shape[2:]) / count**0.5, between])

    changes = Changes(
        joined(each.changes.coef, coefs),
        joined(each.changes.centred_intercept, each.params[..., -1]),
        None,
    )
    first = jax.tree.map(lambda leaf: leaf[0], each)
    return first._replace(
        values=each.values.mean(axis=0),
        covariance=covariance,
        flags=each.flags.max(axis=0),
        surface=first.surface._replace(loss=first.surface.loss * np.nan),
        params=each.params.mean(axis=0),
        status=xp.where(matches | (status != 0), status, np.int32(Status.INVALID_INPUT)),
        changes=changes,
        repeats=None,
        freedom=(count - 1) / xp.maximum(share * share, (count - 1) / _MOST_FREEDOM),
    )


def with_student_tails(
    rows: Estimate, tests: Tests, members: list[np.ndarray], freedom: AnyArray, level: AnyArray
) -> tuple[Estimate, Tests]:
    """Wald's rows and tests, by t and F. A test takes the least `freedom` of its `members`."""
    xp = module_for(rows, tests, freedom, level)
    least = xp.stack([freedom[..., own].min(axis=-1) for own in members], axis=-1)
    freedom, df = freedom.reshape(rows.coef.shape), tests.df.astype(least.dtype)
    found = _tails((rows.coef / rows.se) ** 2, freedom, level, tests.statistic, df, least)
    critical, p_value, joint = map(xp.asarray, found)
    rows = rows._replace(
        low=rows.coef - critical * rows.se,
        high=rows.coef + critical * rows.se,
        p_value=xp.where(xp.isnan(rows.p_value), np.nan, p_value),
    )
    return rows, Tests(tests.statistic, tests.df, joint, tests.profiled, tests.names)


def _tail(statistic: Array, df: AnyArray, freedom: Array) -> Array:
    """The chance that `df` times an F on (`df`, `freedom`) exceeds `statistic`."""
    df, freedom = lax.stop_gradient((jnp.full_like(freedom, df), freedom))
    return betainc(freedom / 2, df / 2, freedom / (freedom + statistic))


@stage
def _tails(
    square: Array, freedom: Array, level: Array, statistic: Array, df: Array, least: Array
) -> tuple[Array, Array, Array]:
    def halve(step: Array, log_t: Array) -> Array:
        short = _tail(jnp.exp(2 * log_t), 1, freedom) > 1 - level
        return log_t + jnp.where(short, 8, -8).astype(log_t.dtype) / 2 ** step.astype(log_t.dtype)

    critical = jnp.exp(lax.fori_loop(np.int32(0), np.int32(24), halve, jnp.zeros_like(freedom)))
    return critical, _tail(square, 1, freedom), _tail(statistic, df, least)
