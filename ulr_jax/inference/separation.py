"""Which columns a separated fit owes its separation to."""

import jax.numpy as jnp
from jax import Array

from ulr_jax.likelihood.datafit import Datafit
from ulr_jax.tracing import map_in_blocks

_RUNAWAY_SHARE = 0.05


def separating_columns(datafit: Datafit, params: Array, step: Array, block: int) -> Array:
    """Marks, in the shape of `params`, the columns to blame.

    Those are the ones that divide the classes by themselves. If some rows are still mixed, or no
    single column serves, they include those that Newton's next `step` would move far.
    """
    size = params.shape[-1]
    targets, counted = jnp.atleast_2d(datafit.targets), (datafit.weights > 0)[None, :]
    inside, outside = counted & (targets > 0), counted & (targets < 1)

    def examine(index: Array) -> tuple[Array, Array]:
        column = datafit.linear((jnp.arange(size) == index).astype(params.dtype))[None, :]
        (low_in, high_in), (low_out, high_out) = (
            (jnp.where(rows, column, jnp.inf).min(1), jnp.where(rows, column, -jnp.inf).max(1))
            for rows in (inside, outside)
        )
        width = jnp.maximum(high_in, high_out) - jnp.minimum(low_in, low_out)
        both = inside.any(axis=1) & outside.any(axis=1)
        return both & (width > 0) & ((high_in <= low_out) | (high_out <= low_in)), width

    alone, width = (
        part.T.reshape(params.shape) for part in map_in_blocks(examine, jnp.arange(size), block)
    )
    motion = jnp.abs(step) * width
    running = motion > _RUNAWAY_SHARE * jnp.maximum(motion.max(), 1)
    # With every row classified rightly, any coefficient can grow without harm.
    complete = jnp.where(counted[0], datafit.margins(params)[0], 1).min() > 0
    return alone | jnp.where(complete, (width > 0) & ~alone.any(), running)
