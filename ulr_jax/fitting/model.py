"""A fitted model."""

import dataclasses
import time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ulr_jax.fitting.options import MULTICLASS, Structure
from ulr_jax.fitting.task import Prepared
from ulr_jax.matrices.scaling import Scaling
from ulr_jax.solvers.problem import Solution
from ulr_jax.status import Status
from ulr_jax.tracing import AnyArray, is_concrete, namespace, pytree, static

INTERCEPT = "(intercept)"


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
        label_accuracy: (sensitivity, specificity), if given.
        centred_intercept: The logit at the scaling's centre, from which predictions start.
        scaling: The centre and scale that the fit worked in.
        population: What the method learned about uncertain features, in that scaling; or None.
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
    label_accuracy: AnyArray | None
    centred_intercept: Array
    scaling: Scaling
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

    def __getitem__(self, index: Any) -> "Model":
        """One model out of a batch, such as a path."""
        if self.classes.ndim < 2:
            raise TypeError("this is a single model, not a batch")
        if isinstance(index, int) and index >= len(self.classes):
            raise IndexError(f"index {index} is past this batch of {len(self.classes)} models")
        traced = not is_concrete(index)
        return _with_named_status(
            jax.tree.map(lambda leaf: (jnp.asarray(leaf) if traced else leaf)[index], self)
        )

    def to_frame(self) -> Any:
        """A pandas table of the intercept and coefficients, with a column for each class."""
        import pandas as pd

        if self.classes.ndim > 1:
            raise ValueError("this is a batch of models: take one out with models[i]")
        values = np.concatenate([np.asarray(self.intercept)[..., None], self.coef], axis=-1).T
        columns = ["coef"] if values.ndim == 1 else None
        return pd.DataFrame(
            values, pd.Index([INTERCEPT, *feature_labels(self)], name="feature"), columns
        )

    def _repr_html_(self) -> str | None:
        if self.classes.ndim > 1:
            return None
        outcome = ", ".join(Status(code).name for code in np.unique(self.status))
        return f"<p>{outcome}</p>{self.to_frame().to_html(max_rows=60, max_cols=20, border=0)}"

    def __repr__(self) -> str:
        shown = ("coef", "intercept", "status", "steps", "method", "solver", "feature_names")
        values = ((name, getattr(self, name)) for name in shown)
        return f"Model({', '.join(f'{n}={v!r}' for n, v in values if v is not None)})"


def feature_labels(model: Model) -> tuple[str, ...]:
    return model.feature_names or tuple(f"x{index}" for index in range(model.coef.shape[-1]))


def estimates(scaling: Scaling, solution: Solution) -> dict[str, Any]:
    """The fields of a `Model` that a solution gives, in the caller's units."""
    params = solution.params
    coef = params[..., :-1] * jnp.broadcast_to(scaling.scale, params[..., :-1].shape)
    centre = jnp.broadcast_to(scaling.centre + scaling.centre_low, coef.shape)
    return {
        "coef": coef,
        "intercept": params[..., -1] - jnp.sum(coef * centre, axis=-1),
        "centred_intercept": params[..., -1],
        "status": solution.status,
        "steps": solution.steps,
        "objective": solution.value,
        "duality_gap": solution.duality_gap,
    }


def params_in(scaling: Scaling, coef: Array, centred_intercept: Array, own: Scaling) -> Array:
    """The inverse of `estimates`, for a model that was fitted in the scaling `own`."""
    intercept = centred_intercept + logit_between(own, scaling, coef)
    scaled = coef / jnp.broadcast_to(scaling.scale, coef.shape)
    return jnp.concatenate([scaled, intercept[..., None]], axis=-1)


def exact_intercept(model: Model) -> np.ndarray:
    """A concrete model's intercept in float64, where it cancels a large centre exactly."""
    centre = np.asarray(model.scaling.centre, float) + np.asarray(model.scaling.centre_low)
    return np.asarray(model.centred_intercept) - np.asarray(model.coef, float) @ centre


def logit_between(start: Scaling, end: Scaling, coef: Array) -> Array:
    """What the logit gains from one scaling's centre to another's."""
    moved = (end.centre - start.centre) + (end.centre_low - start.centre_low)
    return jnp.sum(coef * jnp.broadcast_to(moved, coef.shape), axis=-1)


def assemble(prepared: Prepared, fields: dict[str, Any], batch: tuple[int, ...] = ()) -> Model:
    """A model from its `estimates`. Labels never enter the program, so they keep their type."""
    task = prepared.task
    settings = {
        "classes": prepared.classes,
        "l1": task.l1,
        "l2": task.l2,
        "penalty_factor": task.penalty_factor,
        "class_weight": task.class_weight,
        "label_accuracy": task.label_accuracy,
        "scaling": task.scaling,
    }
    if batch:
        settings = jax.tree.map(
            lambda leaf: namespace(leaf).broadcast_to(leaf, batch + leaf.shape), settings
        )
    model = Model(
        **(settings | fields),
        structure=task.structure,
        has_offset=task.offset is not None,
        feature_names=prepared.feature_names,
    )
    return _with_named_status(model)


def _with_named_status(model: Model) -> Model:
    if is_concrete(model.status) and model.status.ndim == 0:
        # Sleeping and being woken again would add a sixth to a tiny fit's time.
        deadline = time.perf_counter() + 3e-4
        while hasattr(model.status, "is_ready") and not model.status.is_ready():
            if time.perf_counter() > deadline:
                break
        return dataclasses.replace(model, status=Status(int(model.status)))
    return model


def options_of(model: Model) -> dict[str, Any]:
    """The keywords of `fit` that pose a model's problem again, weights and offset aside."""
    structure, accuracy = model.structure, model.label_accuracy
    exclusive = structure.outcome in MULTICLASS
    options = {
        "l1": model.l1 if structure.has_l1 else 0.0,
        "l2": model.l2,
        "standardize": structure.standardize,
        "class_weight": "balanced" if structure.balanced else model.class_weight,
        "penalty_factor": model.penalty_factor,
        "intercept": structure.intercept,
        "firth": structure.firth,
        "sensitivity": None if accuracy is None else accuracy[0],
        "specificity": None if accuracy is None else accuracy[1],
        "method": structure.method,
    }
    if exclusive:
        return options | {"num_classes": model.coef.shape[-2], "multiclass": structure.outcome}
    # Labels of 0 and 1 may have been probabilities, which `classes` would refuse.
    if is_concrete(model.classes) and np.asarray(model.classes).tolist() != [0, 1]:
        return options | {"classes": model.classes}
    return options
