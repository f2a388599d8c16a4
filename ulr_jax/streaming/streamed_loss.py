"""A loss whose every value and derivative is a sum over blocks of rows."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ulr_jax.fitting import Task, datafit_of, row_counts
from ulr_jax.likelihood.datafit import Datafit, Moments, Objective, Probe
from ulr_jax.programs import stage
from ulr_jax.tracing import pytree, static, working_dtype


@stage(static=("question",))
def _ask(question: Callable[..., Any], task: Task, total: Array, *arguments: Any) -> Any:
    return question(datafit_of(task, row_counts(task) / total), *arguments)


def _method(name: str) -> Callable[..., Any]:
    return lambda datafit, *arguments: getattr(datafit, name)(*arguments)


_QUESTIONS: dict[str, Callable[..., Any]] = {
    name: _method(name) for name in ("value_and_grad", "hessian", "curvature_moments", "probe")
} | {
    "product": lambda datafit, params, vector: datafit.hessian_product(params)(vector),
    "shares": lambda datafit: datafit.class_shares(),
    "moments": lambda datafit: datafit.moments(datafit.weights),
}


@pytree
class StreamedLoss(Objective):
    """A datafit whose every answer takes one pass over the blocks."""

    like: Datafit
    shares: Array
    total: Array
    tasks: Callable[[], Iterator[Task]] = static()

    def ask(self, name: str, *arguments: Any, combine: np.ufunc = np.add) -> Any:
        answer = None
        with jax.disable_jit(False):
            for task in self.tasks():
                part = jax.device_get(_ask(_QUESTIONS[name], task, self.total, *arguments))
                part = jax.tree.map(np.float64, part)
                answer = part if answer is None else jax.tree.map(combine, answer, part)
        return jax.tree.map(lambda leaf: jnp.asarray(leaf, working_dtype()), answer)

    def value_and_grad(self, params: Array) -> tuple[Array, Array]:
        return self.ask("value_and_grad", params)

    def hessian(self, params: Array) -> Array:
        return self.ask("hessian", params)

    def hessian_product(self, params: Array) -> Callable[[Array], Array]:
        return lambda vector: self.ask("product", params, vector)

    def curvature_moments(self, params: Array) -> Moments:
        return self.ask("curvature_moments", params)

    def probe(self, params: Array, direction: Array) -> Probe:
        return self.ask("probe", params, direction, combine=np.maximum)

    def class_shares(self) -> Array:
        return self.shares

    def null_params(self, shares: Array) -> Array:
        return self.like.null_params(shares)
