"""A working logistic model of the labels, averaged over normal logits.

The mean of σ(z) is taken as σ(mean / √(1 + 0.346 variance)). Arrays are (T, m).
"""

import jax
from jax import Array

from ulr_jax.population.row_algebra import stretch, total

_ATTENUATION = 0.346


def attenuation(variance: Array, exclusive: bool) -> Array:
    """What to multiply the logits' means by. `exclusive` labels are the classes of a softmax."""
    if exclusive:
        variance = stretch(2 * total(variance) / len(variance), len(variance))
    return jax.lax.rsqrt(1 + _ATTENUATION * variance)


def log_probability(logits: Array, variance: Array, labels: Array, exclusive: bool) -> Array:
    """(m,), of all a row's labels together."""
    logits = logits * attenuation(variance, exclusive)
    if exclusive:
        return total(labels * jax.nn.log_softmax(logits, axis=0))
    return total(labels * logits - jax.nn.softplus(logits))
