"""The likelihood of a mixture population, and each row's score for it.

A row with design z, readings w, error bars s and label y has the likelihood

    Σ_c share_c(z) ∫ normal_c(x | z) · p(w | x, s) · p(s | x, y, z) · p(y | x, z) dx.

The last two factors enter only where `Form` asks for them. The label's is a working logistic
model, averaged over each component's posterior by σ(mean / √(1 + 0.346 variance)).
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ulr_jax.measurement.description import FAR
from ulr_jax.population.conditioning import Conditional, condition
from ulr_jax.population.population import Bars, Form, Mixture, Outcome
from ulr_jax.population.row_algebra import diagonal, outer, product, stretch, total
from ulr_jax.population.rows import map_leading
from ulr_jax.population.screening import hermite_sums
from ulr_jax.population.study import LEAST_BAR_VARIANCE, Rows, Units, bar_terms, with_bars
from ulr_jax.tracing import AnyArray, matmul, pytree, static

_ATTENUATION = 0.346


@pytree
class Setting:
    """What a mixture's likelihood needs besides the rows.

    Attributes:
        units: Of the noisy columns.
        label_mean: (T,).
        live: (k,): the columns that are modelled.
        exclusive: Whether the labels are classes of which a row has one.
        labelled, barred: False where the `Form` is known not to be joint, or not informative.
    """

    units: Units
    label_mean: AnyArray
    live: AnyArray
    exclusive: bool = static()
    labelled: bool = static()
    barred: bool = static()


class Scored(NamedTuple):
    """A block of rows.

    Attributes:
        log_likelihood: (m,).
        scores: Its derivatives by each parameter, with the rows as a last axis.
        shape: (C, 4, k) weighted `hermite_sums` of each component's rows.
    """

    log_likelihood: Array
    scores: Mixture
    shape: Array


def score_rows(roots: Mixture, form: Form, setting: Setting, rows: Rows, weights: Array) -> Scored:
    """`roots` holds each covariance's lower Cholesky factor in its place."""
    (evidence, design, labels), count = rows, len(weights)
    deviations = labels - setting.label_mean[:, None]

    def each_row(array: Array) -> Array:
        return jnp.broadcast_to(array, (*array.shape[:-1], count))

    # Parameters are repeated for every row, so that one backward pass gives every row's score.
    def merge(*terms: Array) -> tuple[tuple[Array, Array], Array]:
        merged, density = with_bars(evidence, *terms, form.informative)
        return (merged.values, merged.sd), density

    readings, bar_density = (evidence.values, evidence.sd), jnp.zeros_like(weights)
    if setting.barred:
        terms = bar_terms(roots.bars, design, deviations)
        (readings, bar_density), through_bars = jax.vjp(merge, *map(each_row, terms))
    outcome = Outcome(
        each_row(roots.outcome.by_truth[..., None]), matmul(roots.outcome.by_design, design)
    )
    shared = (readings if setting.barred else None, outcome if setting.labelled else None)

    def density(
        mean: Array, covariance: Array, merged: tuple[Array, Array] | None, outcome: Outcome | None
    ) -> tuple[Array, tuple[Array, Array]]:
        own = evidence if merged is None else evidence._replace(values=merged[0], sd=merged[1])
        result = condition(mean, covariance, own)
        value = result.log_density
        if outcome is not None:
            value += jnp.where(form.joint, _label_density(result, outcome, labels, setting), 0)
        precision = 1 / diagonal(result.joint)
        return value.sum(), (value, (result.readings.values - mean) * precision, precision)

    def component(normal: tuple[Array, Array]) -> tuple[Array, ...]:
        slopes, root = normal[0], jnp.tril(normal[1])
        inputs = (matmul(slopes, design), each_row(matmul(root, root.T)[..., None]), *shared)
        (by_mean, by_covariance, *by_shared), extra = jax.grad(density, (0, 1, 2, 3), has_aux=True)(
            *inputs
        )
        by_root = product(root.T[..., None], by_covariance + by_covariance.swapaxes(0, 1))
        return by_mean, by_root.swapaxes(0, 1), by_shared, *extra

    by_mean, by_root, by_shared, densities, gaps, precisions = map_leading(
        component, roots[:2], form.components, jnp
    )
    used = (np.arange(len(roots.gates), dtype=np.int32) < form.components)[:, None]
    log_prior = jax.nn.log_softmax(jnp.where(used, matmul(roots.gates, design), -FAR), axis=0)
    log_likelihood = jax.nn.logsumexp(log_prior + densities, axis=0)
    responsibility = jnp.exp(log_prior + densities - log_likelihood[None])

    def weigh(array: Array) -> Array:
        return array * responsibility.reshape(len(array), *[1] * (array.ndim - 2), count)

    by_readings, by_outcome = jax.tree.map(lambda array: total(weigh(array)), by_shared)
    bars, outcome = jax.tree.map(
        lambda leaf: jnp.zeros((*leaf.shape, count), leaf.dtype), roots[3:]
    )
    if setting.barred:
        by_slope, by_level, by_variance = through_bars((by_readings, jnp.ones_like(weights)))
        by_log = by_variance * (terms[2] - LEAST_BAR_VARIANCE)
        bars = Bars(by_slope, by_log, outer(by_level, deviations), outer(by_level, design))
    if setting.labelled:
        outcome = Outcome(by_outcome.by_truth, outer(by_outcome.by_design, design))
    scores = Mixture(
        stretch(weigh(by_mean), len(design), 2) * design[None, None],
        weigh(by_root),
        outer(responsibility - jnp.exp(log_prior), design),
        bars,
        outcome,
    )
    shape = jax.vmap(hermite_sums)(gaps, precisions, responsibility * weights[None])
    return Scored(log_likelihood + bar_density, scores, shape)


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
