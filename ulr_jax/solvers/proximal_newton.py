"""Proximal Newton for L1: each step minimises a quadratic model plus the exact penalty.

The model is minimised on a working set, the parameters with a sign. Those that violate their
optimality condition join it, and those that reach zero leave it.
"""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from ulr_jax.linalg import add_diagonal, diagonal
from ulr_jax.solvers.linear import Operator, factor, solve_free
from ulr_jax.solvers.newton import common_shrinkage
from ulr_jax.solvers.problem import Problem
from ulr_jax.tracing import AnyArray, matmul


class _Face(NamedTuple):
    """A point, and the signs that fix a face of the L1 ball, on which the model is smooth."""

    point: Array
    gradient: Array  # Of the quadratic model, at `point`.
    sign: Array
    done: Array
    rounds: Array


def _minimise_model(
    problem: Problem,
    params: Array,
    gradient: Array,
    product: Operator,
    solve_on: Callable[[Array, Array], Array],
    max_rounds: AnyArray,
) -> Array:
    """An active-set method in which every round lowers the model."""
    l1 = problem.l1
    assert l1 is not None

    def signs(point: Array, gradient: Array) -> Array:
        joins = problem.free & (jnp.abs(gradient) > l1 * (1 + 4 * jnp.finfo(l1.dtype).eps))
        return jnp.where(point != 0, jnp.sign(point), jnp.where(joins, -jnp.sign(gradient), 0))

    def one_round(face: _Face) -> _Face:
        working = problem.free & ((face.sign != 0) | (l1 == 0))
        step = solve_on(working, jnp.where(working, -face.gradient - l1 * face.sign, 0))
        target = face.point + step
        crosses = (l1 > 0) & (face.sign * target < 0)
        projected = jnp.where(crosses, 0, target)
        image = product(projected - face.point)
        fall = problem.slope(face.point, face.gradient + image / 2, projected - face.point)
        # If stopping all crossings at zero does not help, going as far as the first one does.
        reach = jnp.where(crosses, -face.point / step, 1)
        length = reach.min()
        partial = jnp.where(crosses & (reach <= length), 0, face.point + length * step)
        whole = ~crosses.any()
        project = whole | (fall < 0)
        point = jnp.where(project, projected, partial)
        gradient = face.gradient + jnp.where(project, image, product(partial - face.point))
        left = crosses & (point == 0)
        sign = jnp.where(whole, signs(point, gradient), jnp.where(left, 0, face.sign))
        joined = jnp.any((sign != 0) & ~working)
        return _Face(point, gradient, sign, whole & ~joined, face.rounds + 1)

    first = _Face(params, gradient, signs(params, gradient), jnp.asarray(False), jnp.int32(0))
    last = lax.while_loop(lambda face: ~face.done & (face.rounds < max_rounds), one_round, first)
    return last.point - params


@dataclasses.dataclass(frozen=True)
class ProximalNewton:
    """A `Stepper` that solves by Cholesky on the working set.

    Its memory is the Hessian of the loss alone, which holds along a path of either penalty.
    """

    patience: int

    def blank(self, params: Array) -> Array:
        return jnp.zeros((params.size, params.size), params.dtype)

    def refresh(self, problem: Problem, params: Array) -> tuple[Array, Array]:
        hessian = problem.loss.hessian(params)
        factored = factor(add_diagonal(hessian, problem.l2.ravel()), problem.free.ravel())
        damping = factored.damping * jnp.abs(diagonal(hessian))
        return add_diagonal(hessian, damping), factored.full_rank

    def update(self, problem: Problem, memory: Array, step: Array, gradient_change: Array) -> Array:
        step, gradient_change = step.ravel(), (gradient_change - problem.l2 * step).ravel()
        image = matmul(memory, step)
        seen, expected = jnp.sum(step * gradient_change), jnp.sum(step * image)
        usable = (seen > 1e-3 * expected) & (expected > jnp.finfo(step.dtype).tiny ** 0.8)
        added = jnp.where(usable, gradient_change * lax.rsqrt(seen), 0)
        removed = jnp.where(usable, image * lax.rsqrt(expected), 0)
        shrink = jnp.where(usable, common_shrinkage(seen / expected), 1)
        return shrink * (memory - jnp.outer(removed, removed)) + jnp.outer(added, added)

    def propose(
        self, problem: Problem, memory: Array, params: Array, gradient: Array, goal: Array
    ) -> Array:
        hessian = add_diagonal(memory, problem.l2.ravel())

        def product(vector: Array) -> Array:
            return matmul(hessian, vector.ravel()).reshape(params.shape)

        def solve_on(working: Array, right: Array) -> Array:
            return solve_free(hessian, working.ravel(), right.ravel()).reshape(params.shape)

        if problem.l1 is None:
            return solve_on(problem.free, -gradient)
        rounds = jnp.where(goal < jnp.inf, 20 + params.size, 0)
        return _minimise_model(problem, params, gradient, product, solve_on, rounds)
