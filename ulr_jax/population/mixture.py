"""The likelihood of a mixture population, and each row's score for it.

A row with design z, readings w, error bars s and label y has the likelihood

    Σ_c share_c(z) ∫ normal_c(x | z) · p(w | x, s) · p(y | x, z) dx.

The label's factor enters only where the `Form` is joint. It is a working logistic model, averaged
over each component's posterior by σ(mean / √(1 + 0.346 variance)).
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ulr_jax.measurement.description import FAR
from ulr_jax.population.conditioning import Conditional, condition
from ulr_jax.population.population import Form, Mixture, Outcome
from ulr_jax.population.row_algebra import diagonal, outer, product, stretch, total
from ulr_jax.population.rows import map_leading
from ulr_jax.population.screening import hermite_sums
from ulr_jax.population.study import Rows, Units, for_gates, without_labels
from ulr_jax.tracing import AnyArray, matmul, pytree, static

_ATTENUATION = 0.346


@pytree
class Setting:
    """What a mixture's likelihood needs besides the rows.

    Attributes:
        units: Of the noisy columns.
        label_mean: (T,).
        live: (k,): the columns that are modelled.
        least_variance: (k,), part of every covariance.
        bars: (p,): the rows of the design that are error bars.
        exclusive: Whether the labels are classes of which a row has one.
        labelled: False where the `Form` is known not to be joint.
    """

    units: Units
    label_mean: AnyArray
    live: AnyArray
    least_variance: AnyArray
    bars: AnyArray
    exclusive: bool = static()
    labelled: bool = static()


class Scored(NamedTuple):
    """A block of rows.

    Attributes:
        log_likelihood: (m,).
        scores: Its derivatives by each parameter but `by_label`, with the rows as a last axis.
        shape: (C, 4, k) weighted `hermite_sums` of each component's rows.
        unseen: (C, k, k), positive in a direction where a component's readings scatter far less
            than it says, as tied values do. That much curvature does not show in the scores.
        damping: (m,), under 1 for an outlier, whose squared score grows faster than its curvature.
    """

    log_likelihood: Array
    scores: Mixture
    shape: Array
    unseen: Array
    damping: Array


def score_rows(roots: Mixture, form: Form, setting: Setting, rows: Rows, weights: Array) -> Scored:
    """`roots` holds in each covariance's place the lower Cholesky factor of the rest of it."""
    (evidence, design, labels), count = rows, len(weights)
    design = without_labels(design, roots.by_label, labels - setting.label_mean[:, None])

    # Parameters are repeated for every row, so that one backward pass gives every row's score.
    def each_row(array: Array) -> Array:
        return jnp.broadcast_to(array[..., None], (*array.shape, count))

    def density(
        mean: Array, covariance: Array, outcome: Outcome | None
    ) -> tuple[Array, tuple[Array, ...]]:
        result = condition(mean, covariance, evidence)
        value = result.log_density
        if outcome is not None:
            value += jnp.where(form.joint, _label_density(result, outcome, labels, setting), 0)
        precision, gap = 1 / diagonal(result.joint), result.readings.values - mean
        return value.sum(), (value, gap * precision, precision, total(gap * result.pull))

    outcome = Outcome(each_row(roots.outcome.by_truth), matmul(roots.outcome.by_design, design))

    def component(normal: tuple[Array, Array]) -> tuple[Array, ...]:
        slopes, root = normal[0], jnp.tril(normal[1])
        inputs = (
            matmul(slopes, design),
            each_row(matmul(root, root.T) + jnp.diag(setting.least_variance)),
            outcome if setting.labelled else None,
        )
        (by_mean, by_covariance, by_outcome), extra = jax.grad(density, (0, 1, 2), has_aux=True)(
            *inputs
        )
        by_root = product(root.T[..., None], by_covariance + by_covariance.swapaxes(0, 1))
        return by_mean, by_covariance, by_root.swapaxes(0, 1), by_outcome, *extra

    by_mean, by_covariance, by_root, by_outcome, densities, gaps, precisions, distances = (
        map_leading(component, roots[:2], form.components, jnp)
    )
    gated = for_gates(design, roots.by_label)
    used = (np.arange(len(roots.gates), dtype=np.int32) < form.components)[:, None]
    log_prior = jax.nn.log_softmax(jnp.where(used, matmul(roots.gates, gated), -FAR), axis=0)
    log_likelihood = jax.nn.logsumexp(log_prior + densities, axis=0)
    responsibility = jnp.exp(log_prior + densities - log_likelihood[None])

    def weigh(array: Array) -> Array:
        return array * responsibility.reshape(len(array), *[1] * (array.ndim - 2), count)

    by_truth, by_offset = jax.tree.map(jnp.zeros_like, outcome)
    if setting.labelled:
        by_truth, by_offset = (total(weigh(array)) for array in by_outcome)
    scores = Mixture(
        stretch(weigh(by_mean), len(design), 2) * design[None, None],
        weigh(by_root),
        outer(responsibility - jnp.exp(log_prior), gated),
        Outcome(by_truth, outer(by_offset, design)),
        None,
    )
    shape = jax.vmap(hermite_sums)(gaps, precisions, responsibility * weights[None])
    usual = setting.live.sum().astype(weights.dtype) + 8
    damping = usual / jnp.maximum(total(weigh(distances)), usual)
    # A − 1.5 r rᵀ, from the derivatives r and (r rᵀ − A) / 2.
    calm = -2 * weigh(by_covariance) - weigh(jax.vmap(outer)(by_mean, by_mean)) / 2
    return Scored(log_likelihood, scores, shape, matmul(calm, weights * damping**2), damping)


def _label_density(result: Conditional, outcome: Outcome, labels: Array, setting: Setting) -> Array:
    """For `outcome` at every row: (T, k, m) coefficients, and (T, m) offsets."""
    mean, slope, units = result.mean(), None, setting.units
    if units.scale is not None:
        mean, slope = jax.jvp(
            lambda x: (units.backward(x) - units.centre) / units.unit,
            (mean,),
            (jnp.ones_like(mean),),
        )
    coefs = jnp.where(setting.live[None, :, None], outcome.by_truth, 0)
    logits = outcome.by_design + total(coefs * stretch(mean, len(coefs)), 1)
    variance = jnp.stack([result.variance_along(x if slope is None else x * slope) for x in coefs])
    if setting.exclusive:
        logits = logits * jax.lax.rsqrt(1 + 2 * _ATTENUATION * total(variance) / len(coefs))[None]
        return total(labels * jax.nn.log_softmax(logits, axis=0))
    logits = logits * jax.lax.rsqrt(1 + _ATTENUATION * variance)
    return total(labels * logits - jax.nn.softplus(logits))
