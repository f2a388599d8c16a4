"""Anderson's acceleration of a fixed-point iteration, and the derivative of its limit."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ulr_jax import linalg
from ulr_jax.population.row_algebra import dot
from ulr_jax.population.rows import choose, constant, ravel, repeat_while
from ulr_jax.tracing import AnyArray, map_in_blocks, matmul, namespace

_MEMORY = 8
_MAX_STEPS = 1000
_PATIENCE = 8
_LARGEST_DIRECT = 48
# A squared residual under this may be rounding, once it has stopped falling.
_NEGLIGIBLE = 1e-6

Residual = Callable[[Array], tuple[Array, Array]]


class _State(NamedTuple):
    trial: Array
    residual: Array  # Of the last accepted point, as are `image` and `size`.
    image: Array
    size: Array
    residual_changes: Array
    image_changes: Array
    accepted: AnyArray  # Points since the history was last cleared.
    least_size: Array
    idle: AnyArray  # Steps since `least_size` last halved.
    steps: AnyArray


def _iterate(
    residual_at: Residual, start: AnyArray, goal: AnyArray = 0.0
) -> tuple[AnyArray, AnyArray]:
    """The limit of x ← x + residual, and whether it was reached. Residuals come with a size."""
    xp, eps = namespace(start), float(np.finfo(start.dtype).eps)
    goal = xp.clip(goal, 10 * eps**1.5, 1e-5)
    slots = np.arange(_MEMORY, dtype=np.int32)[:, None]

    def unfinished(state: _State) -> AnyArray:
        stuck = (state.idle >= _PATIENCE) & (state.size < _NEGLIGIBLE)
        return (state.size > goal) & ~stuck & (state.steps < _MAX_STEPS)

    def advance(state: _State) -> _State:
        residual, size = residual_at(state.trial)
        image = state.trial + residual
        slot = (slots == state.accepted % _MEMORY) & (state.accepted > 0)
        residuals = xp.where(slot, (residual - state.residual)[None], state.residual_changes)
        images = xp.where(slot, (image - state.image)[None], state.image_changes)
        length = xp.sqrt((residuals * residuals).sum(axis=1, keepdims=True))
        unit = xp.where(length > 0, 1 / length, 0)
        directions = residuals * unit
        gram = dot(directions, directions.T) + 100 * eps * xp.eye(_MEMORY, dtype=size.dtype)
        right = dot(directions, residual)
        mix = np.linalg.solve(gram, right) if xp is np else linalg.solve(gram, right)
        accepted = state._replace(
            trial=image - dot(mix, images * unit),
            residual=residual,
            image=image,
            size=size,
            residual_changes=residuals,
            image_changes=images,
            accepted=state.accepted + 1,
        )
        # An extrapolation that made things worse gives way to the plain step, which is safe.
        rejected = state._replace(
            trial=state.image,
            residual_changes=xp.zeros_like(residuals),
            image_changes=xp.zeros_like(images),
            accepted=np.int32(1),
        )
        progress = size < state.least_size / 2
        return choose((state.accepted > 1) & ~(size < 4 * state.size), rejected, accepted)._replace(
            least_size=xp.where(progress, size, state.least_size),
            idle=xp.where(progress, 0, state.idle + 1),
            steps=state.steps + 1,
        )

    history, zero = xp.zeros((_MEMORY, start.size), start.dtype), np.int32(0)
    large = xp.full((), np.inf, start.dtype)
    state = _State(start, start, start, large, history, history, zero, large, zero, zero)
    state = repeat_while(unfinished, advance, state)
    return state.image, state.size <= xp.maximum(goal, _NEGLIGIBLE)


def fixed_point(
    update: Callable[[Any, Any], tuple[Any, Array]], start: Any, data: Any, goal: AnyArray
) -> tuple[Any, Array]:
    """Iterates `update` to its limit, which is differentiable by `data`.

    Args:
        update: Takes parameters and `data`. Returns better parameters, and the squared size of a
            residual that is zero at the limit and of order one far from it.
        start: A pytree of parameters, each of order one.
        data: Everything else that `update` depends on.
        goal: The squared size at which to stop.

    Returns:
        The limit, and whether it was reached.
    """
    flat, unravel = ravel(constant(start))

    def residual_at(point: Array, data: Any) -> tuple[Array, Array]:
        image, size = update(unravel(point), data)
        return ravel(image)[0] - point, size

    fixed, goal = constant((data, goal))
    limit, reached = _iterate(lambda point: residual_at(point, fixed), flat, goal)
    if namespace(limit) is np:
        return unravel(limit), reached
    limit = lax.custom_root(
        lambda point: residual_at(point, data)[0],
        limit,
        lambda _, point: point,
        _solve_directly if len(flat) <= _LARGEST_DIRECT else _solve_iteratively,
    )
    return unravel(limit), reached


def _solve_directly(product: Callable[[Array], Array], right: Array) -> Array:
    """One small Jacobian serves any number of derivatives, forward and reverse."""
    columns = map_in_blocks(product, jnp.eye(len(right), dtype=right.dtype), 8)
    return matmul(right, linalg.general_inverse(columns))


def _solve_iteratively(product: Callable[[Array], Array], right: Array) -> Array:
    return lax.custom_linear_solve(product, right, _solve, _solve)


def _solve(product: Callable[[Array], Array], right: Array) -> Array:
    """Solves J x = right for the residual's Jacobian, by the iteration that found the limit."""
    unit = jnp.maximum(jnp.abs(right).max(), jnp.finfo(right.dtype).tiny)

    def residual_at(point: Array) -> tuple[Array, Array]:
        residual = product(point) - right / unit
        return residual, jnp.mean(residual * residual)

    return unit * _iterate(residual_at, jnp.zeros_like(right))[0]
