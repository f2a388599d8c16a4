"""How a model's parameters lie in one array: (d + 1,) or (K, d + 1), with the intercept last."""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike


def slopes(params: Array) -> Array:
    return params[..., :-1]


def intercepts(params: Array) -> Array:
    return params[..., -1]


def join(slopes: Array, intercepts: ArrayLike) -> Array:
    """The inverse of `slopes` and `intercepts`. One intercept may stand for all."""
    last = jnp.broadcast_to(jnp.asarray(intercepts, slopes.dtype), slopes.shape[:-1])
    return jnp.concatenate([slopes, last[..., None]], axis=-1)
