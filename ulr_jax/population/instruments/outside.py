"""Evidence on the errors from outside the labelled rows: an estimated sd, or validation rows.

Another such study would have given other numbers. Each is taken to vary by a factor that has a
gamma distribution with mean 1 and shape n, for half the degrees of freedom or a row's count.
"""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ulr_jax.measurement.readings import Readings
from ulr_jax.measurement.substudies import EstimatedBars, Substudy, Validation, find
from ulr_jax.population.instruments.instrument import rearranged
from ulr_jax.programs import eager, stage
from ulr_jax.tracing import AnyArray


def outside_weights(readings: Readings) -> AnyArray:
    """(m,) of the validation rows that have no label; empty if there are none."""
    own = find(Validation, readings.substudies)
    return np.zeros(0) if own is None or own.outside is None else own.outside_weights()


def outside_sizes(weights: AnyArray, sampled: AnyArray) -> Array:
    """How many observations each of those rows is: one, unless its weight is a count."""
    return jnp.where((weights > 0) & ~jnp.asarray(sampled), weights, 1)


def with_growth(readings: Readings, noisy: tuple[int, ...], growth: Array) -> Readings:
    """With relative changes of the `noisy` columns' stated variances, then of `outside_weights`."""

    def grow(own: Substudy) -> Substudy:
        if isinstance(own, EstimatedBars):
            factor = 1 + rearranged(growth[: len(noisy), None], noisy, own.columns, 0)
            return dataclasses.replace(own, factor=own.factor * factor)
        if isinstance(own, Validation) and own.outside is not None:
            return dataclasses.replace(own, outside=own.outside * (1 + growth[None, len(noisy) :]))
        return own

    return dataclasses.replace(readings, substudies=tuple(map(grow, readings.substudies)))


def redrawn(readings: Readings, seed: AnyArray, sampled: AnyArray) -> Readings:
    """With the outside evidence of one bootstrap draw, whose two-word seed this is."""

    def draw(sizes: AnyArray, stream: int) -> AnyArray:
        factors = _factors(seed, np.uint32(stream), sizes)
        return np.asarray(factors) if eager(factors) else factors

    def redraw(own: Substudy) -> Substudy:
        if isinstance(own, EstimatedBars):
            # The true variance is the estimate times ν / χ², so percentiles have the right skew.
            return dataclasses.replace(own, factor=1 / draw(own.freedom[:, :1] / 2, 0))
        if isinstance(own, Validation) and own.outside is not None:
            factors = draw(outside_sizes(own.outside[:1], sampled), 1)
            return dataclasses.replace(own, outside=own.outside * factors)
        return own

    return dataclasses.replace(readings, substudies=tuple(map(redraw, readings.substudies)))


@stage
def _factors(seed: Array, stream: AnyArray, sizes: Array) -> Array:
    key = jax.random.fold_in(jax.random.wrap_key_data(seed, impl="threefry2x32"), stream)
    shape = jnp.where(sizes < np.inf, sizes, 1)
    return jnp.where(sizes < np.inf, jax.random.gamma(key, shape, dtype=sizes.dtype) / shape, 1)
