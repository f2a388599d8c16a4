"""The problem that every solver takes, and the solution that it returns.

Solvers are written for one problem. A batch is `jax.vmap` over whatever differs between its
problems; the features are shared, so their products become matrix products.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from ulr_jax.likelihood.datafit import Objective
from ulr_jax.linalg import add_diagonal
from ulr_jax.tracing import AnyArray, pytree, static

RUNNING = -1


@pytree
class Problem:
    """Minimise loss(θ) + Σ l1·|θ| + ½ Σ l2·θ² over the free parameters.

    Attributes:
        loss: The smooth part.
        l1: Per-parameter strengths, or None for a smooth problem.
        l2: Per-parameter strengths.
        free: False where a parameter is held at zero.
        curvature_bound: A rough upper bound on each diagonal entry of the loss's Hessian. It
            keeps an outdated curvature from passing off a large gradient as converged.
        may_diverge: Whether the optimum could lie at infinity.
    """

    loss: Objective
    l1: Array | None
    l2: Array
    free: Array
    curvature_bound: Array
    may_diverge: AnyArray

    @property
    def unpenalised(self) -> Array:
        return self.free & (self.l2 == 0) & (True if self.l1 is None else self.l1 == 0)

    def value_and_grad(self, params: Array) -> tuple[Array, Array]:
        """The whole objective, and the gradient of its smooth part."""
        value, gradient = self.loss.value_and_grad(params)
        penalty = self.l2 * params * params / 2
        if self.l1 is not None:
            penalty += self.l1 * jnp.abs(params)
        return value + penalty.sum(), jnp.where(self.free, gradient + self.l2 * params, 0)

    def hessian(self, params: Array) -> Array:
        return add_diagonal(self.loss.hessian(params), self.l2.ravel())

    def hessian_product(self, params: Array) -> Callable[[Array], Array]:
        product = self.loss.hessian_product(params)
        return lambda vector: product(vector) + self.l2 * vector

    def slope(self, params: Array, gradient: Array, step: Array) -> Array:
        """The objective's change over `step`, with its smooth part taken as linear."""
        change = gradient * step
        if self.l1 is not None:
            change += self.l1 * (jnp.abs(params + step) - jnp.abs(params))
        return change.sum()

    def violation(self, params: Array, gradient: Array) -> Array:
        """The smallest subgradient, which is zero at the optimum."""
        if self.l1 is None:
            return gradient
        at_zero = gradient - jnp.clip(gradient, -self.l1, self.l1)
        return jnp.where(params == 0, at_zero, gradient + self.l1 * jnp.sign(params))


class Limits(NamedTuple):
    """When to stop: at a predicted decrease of tol² of the objective, or after `max_steps`."""

    tol: AnyArray
    max_steps: AnyArray

    def reached(self, steps: Array) -> Array:
        """Whether no step is left. `max_steps` may be a float, and infinite."""
        return ~(steps.astype(jnp.result_type(self.max_steps)) < self.max_steps)


class Solution(NamedTuple):
    params: Array
    value: Array
    status: Array
    steps: Array
    memory: Any
    """The solver's curvature, from which a neighbouring problem can start."""
    full_rank: Array
    """Whether the last exact curvature determined every free parameter."""
    duality_gap: Array | None = None


@pytree
class Start:
    """A neighbouring problem's solution. It changes the time to the optimum and nothing else.

    Attributes:
        params: Where to begin.
        memory: The curvature to begin with, or None to compute it.
        usable: False if the neighbour failed.
        bounded: Whether the neighbour proves that a finite optimum exists.
        saw_held_out: Whether the neighbour saw rows that this problem must not learn from.
    """

    params: Array
    memory: Any
    usable: AnyArray
    bounded: AnyArray = False
    saw_held_out: bool = static(False)


def default_tolerance(dtype: Any) -> float:
    return 1e-4 if jnp.finfo(dtype).bits == 32 else 1e-8
