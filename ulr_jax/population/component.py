"""One component's log density in each row, and its derivatives.

The density is that of the readings, times the label's probability where the `Form` is joint. That
comes from a working logistic model, averaged over the posterior by `outcome.log_probability`.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from ulr_jax.population.conditioning import Conditional, condition
from ulr_jax.population.counts import poisson_excess
from ulr_jax.population.outcome import log_probability
from ulr_jax.population.population import Outcome
from ulr_jax.population.row_algebra import diagonal, outer, stretch, times, total
from ulr_jax.population.study import Rows, Units
from ulr_jax.tracing import AnyArray, matmul, pytree, static


@pytree
class Setting:
    """What a mixture's likelihood needs besides the rows.

    Attributes:
        units: Of the noisy columns.
        live: (k,): the columns that are modelled.
        least_variance: (k,), part of every covariance.
        exclusive: Whether the labels are classes of which a row has one.
        labelled: False where the `Form` is known not to be joint.
        counted: False where no column is known to hold counts.
    """

    units: Units
    live: AnyArray
    least_variance: AnyArray
    exclusive: bool = static()
    labelled: bool = static()
    counted: bool = static()


class Component(NamedTuple):
    """Rows lie along the last axis.

    Attributes:
        log_density: (m,).
        by_mean, by_covariance: Its derivatives by the prior's moments: (k, m), symmetric (k, k, m).
        by_truth, by_offset: Those by the working model's (T, k) slopes and (T, m) offsets.
        residuals, precisions: (2k, m) for `hermite_sums`: each column alone, then given the rest.
        distance: (m,): the readings' squared Mahalanobis distance.
    """

    log_density: Array
    by_mean: Array
    by_covariance: Array
    by_truth: Array
    by_offset: Array
    residuals: Array
    precisions: Array
    distance: Array


def differentiate(
    mean: Array, covariance: Array, outcome: Outcome, joint: Array, setting: Setting, rows: Rows
) -> Component:
    """For (k, m) prior means, a (k, k) covariance, and an `outcome` with (T, m) offsets."""
    derive = _in_closed_form if rows.evidence.ends is None else _automatically
    result, (value, by_mean, by_covariance, *by_outcome) = derive(
        mean, covariance, outcome, joint, setting, rows
    )
    if setting.counted:
        excess, by_centre, by_variance = poisson_excess(
            mean, jnp.diagonal(covariance), rows.evidence, setting.units
        )
        eye = jnp.eye(len(mean), dtype=bool)[:, :, None]
        value, by_mean = value + excess, by_mean + by_centre
        by_covariance += jnp.where(eye, stretch(by_variance, len(mean)), 0)
    gap, alone = result.readings.values - mean, 1 / diagonal(result.joint)
    precisions = jnp.concatenate([alone, diagonal(result.inverse)])
    return Component(
        value,
        by_mean,
        by_covariance,
        by_outcome[0],
        by_outcome[1],
        jnp.concatenate([gap * alone, result.pull]),
        jnp.broadcast_to(precisions, (len(precisions), len(value))),
        total(gap * result.pull),
    )


def _features(standard: Array, units: Units) -> tuple[Array, Array]:
    """What the working model's slopes multiply, and its derivative by the standardised values."""
    if units.scale is None:
        return standard, jnp.ones_like(standard)

    def features(x: Array) -> Array:
        own = (units.backward(x) - units.centre) / units.unit
        # A model of a logarithm is nearer a line on the even scale.
        return own if units.logged is None else jnp.where(units.logged, x, own)

    return jax.jvp(features, (standard,), (jnp.ones_like(standard),))


def _in_closed_form(
    mean: Array, covariance: Array, outcome: Outcome, joint: Array, setting: Setting, rows: Rows
) -> tuple[Conditional, tuple[Array, ...]]:
    """In the terms of `conditioning`, and with U = 1 − Σ A, the posterior's mean moves by
    U (δμ + δΣ r) and its covariance by U δΣ Uᵀ.
    """
    result = condition(mean, covariance[:, :, None], rows.evidence)
    pull, value, labels = result.pull, result.log_density, len(rows.labels)
    if not setting.labelled:
        nothing = jnp.zeros((labels, *mean.shape), mean.dtype), jnp.zeros_like(rows.labels)
        return result, (value, pull, (outer(pull, pull) - result.inverse) / 2, *nothing)

    def carried(vectors: Array) -> Array:
        """Uᵀ times (k, m) vectors."""
        return vectors - times(result.inverse, matmul(covariance, vectors))

    centre, coefs = result.mean(), jnp.where(setting.live[None], outcome.by_truth, 0)
    (features, slope), (_, bend) = jax.jvp(
        lambda x: _features(x, setting.units), (centre,), (jnp.ones_like(centre),)
    )
    directions = coefs[:, :, None] * stretch(slope, labels)
    levers = jax.vmap(carried)(directions)
    spreads = matmul(covariance[None], levers)  # The posterior's covariance, times `directions`.
    label, backward = jax.vjp(
        lambda logits, variance: log_probability(logits, variance, rows.labels, setting.exclusive),
        outcome.by_design + matmul(coefs, features),
        jnp.maximum(total(spreads * directions, 1), 0),
    )
    by_logit, by_variance = backward(jnp.where(joint, jnp.ones_like(label), 0))
    by_variance = stretch(by_variance, len(mean), 1)
    by_direction = 2 * by_variance * spreads
    by_centre = matmul(coefs.T, by_logit) * slope + total(by_direction * coefs[:, :, None]) * bend
    extra = carried(by_centre)
    by_covariance = (outer(pull + extra, pull) + outer(pull, extra) - result.inverse) / 2
    by_covariance += total(jax.vmap(outer)(by_variance * levers, levers))
    by_truth = outer(by_logit, features) + by_direction * stretch(slope, labels)
    value += jnp.where(joint, label, 0)
    return result, (value, pull + extra, by_covariance, by_truth, by_logit)


def _automatically(
    mean: Array, covariance: Array, outcome: Outcome, joint: Array, setting: Setting, rows: Rows
) -> tuple[Conditional, tuple[Array, ...]]:
    """The readings that stand in for intervals move with the prior, which the closed form omits."""

    def density(mean: Array, covariance: Array, outcome: Outcome) -> tuple[Array, tuple]:
        result = condition(mean, covariance, rows.evidence)
        value = result.log_density
        if setting.labelled:
            features, slope = _features(result.mean(), setting.units)
            coefs = jnp.where(setting.live[None, :, None], outcome.by_truth, 0)
            logits = outcome.by_design + total(coefs * stretch(features, len(coefs)), 1)
            variance = jnp.stack([result.variance_along(coef * slope) for coef in coefs])
            label = log_probability(logits, variance, rows.labels, setting.exclusive)
            value += jnp.where(joint, label, 0)
        return value.sum(), (result, value)

    # Parameters are repeated for every row, so that one backward pass gives every row's score.
    def each_row(array: Array) -> Array:
        return jnp.broadcast_to(array[..., None], (*array.shape, mean.shape[1]))

    (by_mean, by_covariance, by_outcome), (result, value) = jax.grad(
        density, (0, 1, 2), has_aux=True
    )(mean, each_row(covariance), outcome._replace(by_truth=each_row(outcome.by_truth)))
    return result, (value, by_mean, (by_covariance + by_covariance.swapaxes(0, 1)) / 2, *by_outcome)
