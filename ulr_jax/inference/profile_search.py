"""One point of a profile likelihood: the best fit with some values held where they are told.

The search is in coordinates u in which the loss rises by about |u|² / 2 from its optimum. The
identity is then the inverse curvature at the start, and BFGS updates follow it from there: so any
loss with a gradient will do, convex or not.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from ulr_jax.tracing import inner, matmul, select

FURTHEST = 1000.0
"""An interval whose end is not within this many standard errors is open on that side."""
_MOST_STEPS = 400


class Search(NamedTuple):
    """Minimise the loss over the u with `direction` · u = t and `held` u = 0.

    Attributes:
        direction: (p,), of unit length.
        held: (k, p) such that heldᵀ held projects on the other directions to hold; or zeros.
        goal: For a test, t. For an interval's end, the √(2 · rise) at which to find t.
        is_end: Which of the two this is.
        wanted: False to do nothing.
    """

    direction: Array
    held: Array
    goal: Array
    is_end: Array
    wanted: Array


class Point(NamedTuple):
    """Where a search ended: u, the profile's derivative by t there, and whether it converged."""

    place: Array
    slope: Array
    found: Array


class _State(NamedTuple):
    point: Point
    rise: Array
    gradient: Array
    inverse: Array
    step: Array
    moves_t: Array
    inside: Array
    outside: Array


def follow(rise: Callable[[Array], Array], search: Search) -> Point:
    """Alternates between settling at one t, and a safeguarded Newton step to the next."""
    direction, goal = search.direction, search.goal
    eps = jnp.finfo(direction.dtype).eps
    tolerance = 0.2 * eps**0.4  # In standard errors; 3e-4 in float32.

    def accept(state: _State, value: Array, gradient: Array) -> _State:
        place = state.point.place + state.step
        inverse = _bfgs_update(state.inverse, state.step, gradient - state.gradient)
        newton, path = matmul(jnp.stack([gradient, direction]), inverse)
        path /= inner(direction, path)  # How the best u changes with t.
        slope, t = inner(gradient, path), inner(direction, place)
        step = path * inner(direction, newton) - newton
        settled = -inner(gradient, step) < 10 * tolerance**2 * (1 + jnp.abs(value))

        root = jnp.sqrt(2 * jnp.maximum(value, 0))
        inside = jnp.where(settled & (root < goal), t, state.inside)
        outside = jnp.where(settled & (root >= goal), t, state.outside)
        end = t + (goal - root) * root / slope
        end = jnp.where((inside < end) & (end < outside), end, (inside + outside) / 2)
        end = jnp.where(root == goal, t, jnp.minimum(end, 3 * t))
        move = jnp.where(search.is_end, end, goal) - t
        found = settled & (jnp.abs(move) < 10 * tolerance * jnp.maximum(1, t / 10))
        found |= search.is_end & (inside > FURTHEST)
        step = jnp.where(settled, move * path, step)
        point = Point(place, slope, found)
        return _State(point, value, gradient, inverse, step, settled, inside, outside)

    def advance(carry: tuple[_State, Array]) -> tuple[_State, Array]:
        state, count = carry
        value, gradient = jax.value_and_grad(rise)(state.point.place + state.step)
        slope = inner(state.gradient, state.step)
        # Near the optimum, rounding hides a fall of the loss that its gradient still shows.
        level = value <= state.rise + 0.01 * (1 + jnp.abs(state.rise))
        better = (value < state.rise) | (level & (inner(gradient, state.step) < -0.8 * slope))
        usable = jnp.isfinite(value + inner(gradient, gradient)) & (state.moves_t | better)
        shorter = state._replace(step=0.3 * state.step)
        return select(usable, accept(state, value, gradient), shorter), count + 1

    def running(carry: tuple[_State, Array]) -> Array:
        return search.wanted & ~carry[0].point.found & (carry[1] < _MOST_STEPS)

    zero, origin = jnp.zeros_like(goal), jnp.zeros_like(direction)
    inverse = jnp.eye(len(origin), dtype=origin.dtype) - matmul(search.held.T, search.held)
    point = Point(origin, zero + 1, jnp.asarray(False))
    start = _State(
        point, zero, origin, inverse, goal * direction, jnp.asarray(True), zero, zero + jnp.inf
    )
    return lax.while_loop(running, advance, (start, jnp.int32(0)))[0].point


def _bfgs_update(inverse: Array, step: Array, change: Array) -> Array:
    """The inverse curvature after a `step` that changed the gradient; as it was, if that fell."""
    bend, image = inner(step, change), matmul(inverse, change)
    weight = jnp.where(bend > 1e-6 * inner(step, step), 1 / bend, 0)
    half = weight * ((1 + weight * inner(change, image)) / 2 * step - image)
    return inverse + jnp.outer(half, step) + jnp.outer(step, half)
