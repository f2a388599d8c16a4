"""`optax.lbfgs`, on centred and scaled parameters."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from ulr_jax.solvers.linear import centring
from ulr_jax.solvers.problem import Limits, Problem


def approach(problem: Problem, initial: Array, limits: Limits) -> tuple[Array, Array]:
    """Parameters near the optimum of a smooth problem, and the steps taken."""
    import optax

    basis = centring(problem.loss.curvature_moments(initial), problem.l2, problem.free)
    scale = jnp.sqrt(basis.inverse_diagonal)

    def params_at(point: Array) -> Array:
        return initial + basis.to_params(scale * point)

    @jax.custom_jvp
    def objective(point: Array) -> Array:
        return problem.value_and_grad(params_at(point))[0]

    @objective.defjvp
    def derivative(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
        value, gradient = problem.value_and_grad(params_at(primals[0]))
        return value, jnp.sum(scale * basis.centre(gradient) * tangents[0])

    optimiser = optax.lbfgs()
    evaluate: Any = optax.value_and_grad_from_state(objective)
    # Separation must be judged before the fit runs so far that rounding hides it.
    goal = jnp.where(problem.may_diverge, jnp.maximum(limits.tol**2, 1e-4), limits.tol**2)

    def advance(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        point, state, steps = carry[:3]
        value, grad = evaluate(point, state=state)
        with jax.numpy_dtype_promotion("standard"):  # Under x64, optax mixes int32 and int64.
            step, state = optimiser.update(
                grad, state, point, value=value, grad=grad, value_fn=objective
            )
        fell = optax.tree.get(state, "value") < value
        steep = jnp.sum(jnp.square(optax.tree.get(state, "grad"))) > goal * value
        return jnp.where(fell, point + step, point), state, steps + 1, fell & steep

    point = jnp.zeros_like(initial)
    first = (point, optimiser.init(point), jnp.int32(0), jnp.asarray(True))
    point, _, steps, _ = lax.while_loop(lambda c: c[3] & ~limits.reached(c[2]), advance, first)
    return params_at(point), steps
