"""A fitted model."""

import dataclasses
from typing import Any

import jax.numpy as jnp
from jax import Array

from ulr_jax.matrices.frame import Frame
from ulr_jax.model.engine import Member
from ulr_jax.model.options import Structure
from ulr_jax.model.task import Prepared, Task
from ulr_jax.solvers.problem import Solution
from ulr_jax.status import Status
from ulr_jax.tracing import AnyArray, is_concrete, pytree, static


@pytree
class Model:
    """What `fit` returns: a pytree, so a batch of fits is a model with leading axes.

    Attributes:
        coef: (d,), or (K, d) for K classes or targets, in the caller's units.
        intercept: (), or (K,).
        status: A `Status`; an integer array in a batch, or for K separate models.
        steps: How many trial points the solver evaluated.
        objective: The penalised mean loss.
        duality_gap: From `interior-point`, a bound on the objective's distance from its optimum.
        classes: The caller's labels: (negative, positive), or 0..K−1.
        l1, l2, penalty_factor, class_weight: As given to `fit`.
        centred_intercept: The logit at the frame's centre, from which predictions start.
        frame: The centre and scale that the fit worked in.
        population: What the method learned about uncertain features, in that frame; or None.
        structure: The fit's static options.
        has_offset: Whether predictions need an offset.
        feature_names: If the features had names.
    """

    coef: Array
    intercept: Array
    status: AnyArray
    steps: Array
    objective: Array
    duality_gap: Array | None
    classes: AnyArray
    l1: AnyArray
    l2: AnyArray
    penalty_factor: AnyArray | None
    class_weight: AnyArray | None
    centred_intercept: Array
    frame: Frame
    population: Any
    structure: Structure = static()
    has_offset: bool = static()
    feature_names: tuple[str, ...] | None = static()

    @property
    def converged(self) -> AnyArray:
        return self.status == Status.CONVERGED

    @property
    def method(self) -> str | None:
        return self.structure.method

    @property
    def solver(self) -> str:
        return self.structure.solver

    def __repr__(self) -> str:
        shown = ("coef", "intercept", "status", "steps", "method", "solver", "feature_names")
        values = ((name, getattr(self, name)) for name in shown)
        return f"Model({', '.join(f'{n}={v!r}' for n, v in values if v is not None)})"


def estimates(task: Task, member: Member, solution: Solution) -> dict[str, Any]:
    """The fields of a `Model` that the compiled program produces."""
    frame, params = task.frame, solution.params
    coef = params[..., :-1] * jnp.broadcast_to(frame.scale, params[..., :-1].shape)
    centre = jnp.broadcast_to(frame.centre + frame.centre_low, coef.shape)
    return {
        "coef": coef,
        "intercept": params[..., -1] - jnp.sum(coef * centre, axis=-1),
        "centred_intercept": params[..., -1],
        "status": solution.status,
        "steps": solution.steps,
        "objective": solution.value,
        "duality_gap": None,
        "population": member.learned,
    }


def assemble(prepared: Prepared, fields: dict[str, Any]) -> Model:
    """A model from its `estimates`. The rest never enters the program, so labels keep their type."""
    task = prepared.task
    settings = {
        "classes": prepared.classes,
        "l1": task.l1,
        "l2": task.l2,
        "penalty_factor": task.penalty_factor,
        "class_weight": task.class_weight,
        "frame": task.frame,
        "structure": task.structure,
        "has_offset": task.offset is not None,
        "feature_names": prepared.feature_names,
    }
    model = Model(**(settings | fields))
    if is_concrete(model.status) and model.status.ndim == 0:
        return dataclasses.replace(model, status=Status(int(model.status)))
    return model
