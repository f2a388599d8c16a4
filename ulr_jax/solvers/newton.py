"""Damped Newton with a Cholesky solve, and BFGS updates for as long as they serve."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree

from ulr_jax.likelihood.datafit import Objective
from ulr_jax.programs import stage
from ulr_jax.solvers.descent import descend
from ulr_jax.solvers.implicit import attach_derivative
from ulr_jax.solvers.linear import factor
from ulr_jax.solvers.problem import Limits, Problem, default_tolerance
from ulr_jax.tracing import matmul, pytree, static, working_dtype


def common_shrinkage(ratio: Array) -> Array:
    """What to scale all curvature by, if a step met `ratio` times the curvature expected.

    Curvature falls in all directions at once as a fit sharpens, which BFGS alone learns slowly.
    """
    return jnp.sqrt(jnp.clip(ratio, 1 / 3, 1))


@dataclasses.dataclass(frozen=True)
class Newton:
    """A `Stepper` whose memory is the inverse Hessian."""

    patience: int

    def blank(self, params: Array) -> Array:
        return jnp.zeros((params.size, params.size), params.dtype)

    def refresh(self, problem: Problem, params: Array) -> tuple[Array, Array]:
        factored = factor(problem.hessian(params), problem.free.ravel())
        return factored.inverse(), factored.full_rank

    def update(self, problem: Problem, memory: Array, step: Array, gradient_change: Array) -> Array:
        step, gradient_change = step.ravel(), gradient_change.ravel()
        curvature = jnp.sum(step * gradient_change)
        rate = jnp.where(curvature > jnp.finfo(step.dtype).tiny ** 0.8, 1 / curvature, 0)
        image = matmul(memory, gradient_change) * rate
        growth = jnp.where(rate > 0, 1 / common_shrinkage(jnp.sum(image * gradient_change)), 1)
        memory, image = growth * memory, growth * image
        half = (1 + jnp.sum(image * gradient_change)) / 2 * rate * step - image
        return memory + jnp.outer(half, step) + jnp.outer(step, half)

    def propose(
        self, problem: Problem, memory: Array, params: Array, gradient: Array, goal: Array
    ) -> Array:
        return jnp.where(problem.free, -matmul(memory, gradient.ravel()).reshape(params.shape), 0)


class Minimum(NamedTuple):
    """The result of `newton`."""

    params: Any
    value: Array
    status: Array
    steps: Array


@pytree
class _Function(Objective):
    arguments: tuple[Any, ...]
    template: Any
    function: Callable[..., Array] = static()

    def value(self, params: Array) -> Array:
        return self.function(ravel_pytree(self.template)[1](params), *self.arguments)

    def magnitude(self, value: Array) -> Array:
        # A general objective may have any constant added, and a minimum of zero.
        return jnp.clip(jnp.abs(value), jnp.finfo(value.dtype).eps ** 0.5, 1)


@stage(static=("function",))
def newton(
    function: Callable[..., Array],
    initial: Any,
    *arguments: Any,
    tol: float | None = None,
    max_steps: int = 200,
) -> Minimum:
    """Minimises any smooth function by damped Newton steps, with curvature from `jax.hessian`.

    Args:
        function: `function(params, *arguments)`, a scalar. Static.
        initial: The starting parameters, an array or any pytree of them.
        *arguments: Data. The minimum is differentiable by them.
        tol: It ends when the predicted decrease is under tol² · min(1, |value|).
        max_steps: The most trial points to evaluate.

    Returns:
        The parameters, the value there, a `Status` and the number of steps.

    Example:
        >>> round(float(newton(lambda x, a: jnp.cosh(x - a), 0.0, 2.0).params), 4)
        2.0
    """
    initial = jax.tree.map(lambda leaf: jnp.asarray(leaf, working_dtype()), initial)
    flat, unravel = ravel_pytree(jax.lax.stop_gradient(initial))
    loss = _Function(arguments, unravel(flat), function)
    everywhere = jnp.ones(flat.shape, bool)
    # Claiming that it may diverge has the result confirmed with exact curvature.
    problem = Problem(loss, None, jnp.zeros_like(flat), everywhere, 1 / jnp.zeros_like(flat), True)
    limits = Limits(default_tolerance(flat.dtype) if tol is None else tol, max_steps)
    solution = descend(jax.lax.stop_gradient(problem), Newton(patience=1), flat, limits)
    params = attach_derivative(solution.params, problem, True)
    return Minimum(unravel(params), loss.value(params), solution.status, solution.steps)
