"""Derivatives of a solution, from its optimality condition, for every solver."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from ulr_jax.solvers.linear import Operator, centring, conjugate_gradients, factor
from ulr_jax.solvers.problem import Problem
from ulr_jax.tracing import matmul


@functools.partial(jax.custom_jvp, nondiff_argnums=(2,))
def attach_derivative(params: Array, problem: Problem, direct: bool) -> Array:
    """Returns `params`, the optimum of `problem`, now differentiable by everything in it.

    On the non-zero parameters the gradient plus l1 · sign stays zero, which gives a linear system
    for their change; zeros stay zero. `direct` preconditions that system by a Cholesky factor.
    """
    return params


@attach_derivative.defjvp
def _differentiate(
    direct: bool, primals: tuple[Array, Problem], tangents: tuple[Any, Problem]
) -> tuple[Array, Array]:
    problem = primals[1]
    params = attach_derivative(primals[0], problem, direct)
    support = problem.free
    if problem.l1 is not None:
        support &= (params != 0) | (problem.l1 == 0)
    if params.ndim == 2:
        # Softmax ignores a shift common to all classes, so the first class holds still.
        support = support.at[0].set(support[0] & ~problem.unpenalised.all(axis=0))

    def condition(problem: Problem, point: Array) -> Array:
        gradient = problem.value_and_grad(point)[1]
        if problem.l1 is not None:
            gradient += problem.l1 * jnp.sign(params)
        return jnp.where(support, gradient, 0)

    shift = jax.jvp(lambda problem: condition(problem, params), (problem,), (tangents[1],))[1]
    hessian_product = jax.linearize(lambda point: condition(problem, point), params)[1]
    precondition = _preconditioner(*lax.stop_gradient((problem, params)), support, direct)

    def product(vector: Array) -> Array:
        return hessian_product(jnp.where(support, vector, 0))

    def solve(product: Operator, right: Array) -> Array:
        # Tangents come in any size, and their squares must not underflow.
        size = jnp.maximum(jnp.abs(right).max(), jnp.finfo(right.dtype).tiny)
        accuracy = jnp.finfo(right.dtype).eps ** 0.75
        steps = 20 if direct else 2000
        return size * conjugate_gradients(product, right / size, precondition, accuracy, steps)

    return params, -lax.custom_linear_solve(product, shift, solve, symmetric=True)


def _preconditioner(problem: Problem, params: Array, support: Array, direct: bool) -> Operator:
    if not direct:
        return centring(problem.loss.curvature_moments(params), problem.l2, support).precondition
    inverse = factor(problem.hessian(params), support.ravel()).inverse()
    return lambda vector: matmul(inverse, vector.ravel()).reshape(params.shape)
