"""A fitted model."""

import dataclasses
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ulr_jax.data.tables import numbered_features
from ulr_jax.fitting.correction import Population
from ulr_jax.fitting.spec import Spec
from ulr_jax.fitting.task import Prepared
from ulr_jax.likelihood import parameters
from ulr_jax.matrices.scaling import Scaling
from ulr_jax.solvers.problem import Solution
from ulr_jax.status import Status
from ulr_jax.terms import Terms
from ulr_jax.tracing import AnyArray, is_concrete, namespace, pytree, static

if TYPE_CHECKING:
    import pandas as pd

INTERCEPT = "(intercept)"


class Anchor(NamedTuple):
    """The coefficients and intercept as they were fitted, and the logit at the scaling's centre.

    Where features lie far from zero, the intercept nearly cancels X · coef and has too few digits
    to predict with. Predictions start from the centre instead, and add what was edited since.
    """

    coef: AnyArray
    intercept: AnyArray
    centred_intercept: AnyArray


@pytree
class Model:
    """What `fit` returns: a pytree, so a batch of fits is a model with leading axes.

    The logit is X · coef + intercept, also after `dataclasses.replace` has changed either.

    Attributes:
        coef: (d,), or (K, d) for K classes or targets, in the caller's units. With `terms`, there
            is one for each of `term_names`.
        intercept: (), or (K,).
        status: A `Status`; an integer array in a batch, or for K separate models.
        steps: How many trial points the solver evaluated.
        objective: The penalised mean loss.
        duality_gap: From `interior-point`, a bound on the objective's distance from its optimum.
        classes: The caller's labels: (negative, positive), or 0..K−1.
        spec: The options that define the estimate.
        anchor: Keeps the logit's digits.
        scaling: The centre and scale that the fit worked in.
        population: The distribution of the true features, in `feature_scaling`; or None.
        solver: The name of the solver that ran.
        has_offset: Whether predictions need an offset.
        feature_names: If the features had names.
    """

    coef: Array
    intercept: Array
    status: AnyArray
    steps: Array
    objective: Array | None
    duality_gap: Array | None
    classes: AnyArray
    spec: Spec
    anchor: Anchor
    scaling: Scaling
    population: Population | None
    solver: str = static()
    has_offset: bool = static()
    feature_names: tuple[str, ...] | None = static()

    @property
    def converged(self) -> AnyArray:
        return self.status == int(Status.CONVERGED)

    @property
    def method(self) -> str | None:
        return self.spec.method

    @property
    def term_names(self) -> tuple[str, ...]:
        """A name for each coefficient."""
        return feature_labels(self) if self.spec.terms is None else self.spec.terms.names

    @property
    def terms(self) -> Terms | None:
        """As fitted, knots included. Pass them as `terms=` to give another fit the same ones."""
        return self.spec.terms

    @property
    def feature_scaling(self) -> Scaling:
        """That of `population`."""
        return self.spec.feature_scaling(self.scaling)

    @property
    def l1(self) -> AnyArray:
        return self.spec.l1

    @property
    def l2(self) -> AnyArray:
        return self.spec.l2

    @property
    def penalty_factor(self) -> AnyArray | None:
        return self.spec.penalty_factor

    @property
    def class_weight(self) -> AnyArray | None:
        return self.spec.class_weight

    @property
    def label_accuracy(self) -> AnyArray | None:
        """(sensitivity, specificity), if given."""
        return self.spec.label_accuracy

    @property
    def centred_intercept(self) -> AnyArray:
        """The logit at the scaling's centre, from which predictions start."""
        anchor = self.anchor
        if self.coef is anchor.coef and self.intercept is anchor.intercept:
            return anchor.centred_intercept
        numbers = (self.coef, self.intercept, anchor, self.scaling)
        xp, dtype = (np, np.float64) if is_concrete(numbers) else (jnp, anchor.coef.dtype)
        dtype = dtype if xp is np else jax.dtypes.canonicalize_dtype(dtype)
        coef, intercept, fitted_coef, fitted_intercept, centred, high, low = (
            xp.asarray(array, dtype)
            for array in (self.coef, self.intercept, *anchor, *self.scaling[:2])
        )
        centre = (high + low).reshape(*high.shape[:-1], *[1] * (coef.ndim - high.ndim), -1)

        def at_centre(coef: AnyArray, intercept: AnyArray) -> tuple[AnyArray, AnyArray]:
            """The logit, and the size of its terms, which its rounding error is in step with."""
            terms = coef * centre
            return intercept + terms.sum(axis=-1), abs(intercept) + abs(terms).sum(axis=-1)

        whole, size = at_centre(coef, intercept)
        edit, edit_size = at_centre(coef - fitted_coef, intercept - fitted_intercept)
        # An intercept with more digits than the fitted one needs no help.
        wider = xp is np and np.asarray(self.intercept).itemsize > anchor.intercept.dtype.itemsize
        logit = whole if wider else xp.where(edit_size <= size, centred + edit, whole)
        return logit.astype(anchor.coef.dtype) if xp is np else logit

    def __getitem__(self, index: AnyArray) -> "Model":
        """One model out of a batch, such as a path."""
        if self.classes.ndim < 2:
            raise TypeError("this is a single model, not a batch")
        if isinstance(index, int) and index >= len(self.classes):
            raise IndexError(f"index {index} is past this batch of {len(self.classes)} models")
        traced = not is_concrete(index)
        model = jax.tree.map(lambda leaf: (jnp.asarray(leaf) if traced else leaf)[index], self)
        return dataclasses.replace(model, status=_named(model.status))

    def to_frame(self) -> "pd.DataFrame":
        """A pandas table of the intercept and coefficients, with a column for each class."""
        import pandas as pd

        if self.classes.ndim > 1:
            raise ValueError("this is a batch of models: take one out with models[i]")
        values = np.concatenate([np.asarray(self.intercept)[..., None], self.coef], axis=-1).T
        columns = ["coef"] if values.ndim == 1 else None
        return pd.DataFrame(
            values, pd.Index([INTERCEPT, *self.term_names], name="feature"), columns
        )

    def _repr_html_(self) -> str | None:
        if self.classes.ndim > 1:
            return None
        outcome = ", ".join(Status(code).name for code in np.unique(self.status))
        return f"<p>{outcome}</p>{self.to_frame().to_html(max_rows=60, max_cols=20, border=0)}"

    def __repr__(self) -> str:
        shown = (
            "coef",
            "intercept",
            "status",
            "steps",
            "method",
            "solver",
            "feature_names",
            "terms",
        )
        values = ((name, getattr(self, name)) for name in shown)
        return f"Model({', '.join(f'{n}={v!r}' for n, v in values if v is not None)})"


def feature_labels(model: Model) -> tuple[str, ...]:
    """A name for each feature."""
    if model.spec.terms is not None:
        return model.spec.terms.features
    return model.feature_names or numbered_features(model.scaling.scale.shape[-1])


class Estimates(NamedTuple):
    """The fields of a `Model` that a fit computes, in the caller's units."""

    coef: Array
    intercept: Array
    centred_intercept: Array
    status: Array
    steps: Array
    objective: Array | None
    duality_gap: Array | None
    population: Population | None = None
    terms: Terms | None = None


def estimates(scaling: Scaling, solution: Solution) -> Estimates:
    slopes, centred = parameters.slopes(solution.params), parameters.intercepts(solution.params)
    coef = slopes * jnp.broadcast_to(scaling.scale, slopes.shape)
    centre = jnp.broadcast_to(scaling.centre + scaling.centre_low, coef.shape)
    intercept = centred - jnp.sum(coef * centre, axis=-1)
    outcome = (solution.status, solution.steps, solution.value, solution.duality_gap)
    return Estimates(coef, intercept, centred, *outcome)


def params_in(scaling: Scaling, coef: Array, centred_intercept: Array, own: Scaling) -> Array:
    """The inverse of `estimates`, for a model that was fitted in the scaling `own`."""
    slopes = coef / jnp.broadcast_to(scaling.scale, coef.shape)
    return parameters.join(slopes, centred_intercept + logit_between(own, scaling, coef))


def with_centred(model: Model, coef: Array, centred_intercept: Array) -> Model:
    """The model with these coefficients, and this logit at its scaling's centre."""
    centre = jnp.broadcast_to(model.scaling.centre + model.scaling.centre_low, coef.shape)
    intercept = centred_intercept - jnp.sum(coef * centre, axis=-1)
    anchor = Anchor(coef, intercept, centred_intercept)
    return dataclasses.replace(model, coef=coef, intercept=intercept, anchor=anchor)


def exact_intercept(model: Model) -> np.ndarray:
    """A concrete model's intercept in float64, where it cancels a large centre exactly."""
    centre = np.asarray(model.scaling.centre, float) + np.asarray(model.scaling.centre_low)
    return np.asarray(model.centred_intercept) - np.asarray(model.coef, float) @ centre


def logit_between(start: Scaling, end: Scaling, coef: Array) -> Array:
    """What the logit gains from one scaling's centre to another's."""
    moved = (end.centre - start.centre) + (end.centre_low - start.centre_low)
    return jnp.sum(coef * jnp.broadcast_to(moved, coef.shape), axis=-1)


def assemble(prepared: Prepared, found: Estimates, batch: tuple[int, ...] = ()) -> Model:
    """A model, or a `batch` of them. A task's vector penalties must be the batch's axes.

    Labels never enter the compiled program, so they keep their type.
    """
    task = prepared.task
    classes, spec, scaling = prepared.classes, task.spec, task.scaling
    spec = spec if found.terms is None else dataclasses.replace(spec, terms=found.terms)
    if batch:

        def repeated(leaf: AnyArray, shape: tuple[int, ...] | None = None) -> AnyArray:
            return namespace(leaf).broadcast_to(leaf, shape or batch + leaf.shape)

        l1 = task.l1.reshape(task.l1.shape + (1,) * task.l2.ndim)
        classes, spec, scaling = jax.tree.map(repeated, (classes, spec, scaling))
        spec = dataclasses.replace(spec, l1=repeated(l1, batch), l2=repeated(task.l2, batch))
    return Model(
        coef=found.coef,
        intercept=found.intercept,
        status=_named(found.status),
        steps=found.steps,
        objective=found.objective,
        duality_gap=found.duality_gap,
        classes=classes,
        spec=spec,
        anchor=Anchor(found.coef, found.intercept, found.centred_intercept),
        scaling=scaling,
        population=found.population,
        solver=task.tactics.solver,
        has_offset=task.offset is not None,
        feature_names=prepared.feature_names,
    )


def _named(status: AnyArray) -> AnyArray:
    return Status(int(status)) if status.ndim == 0 and is_concrete(status) else status


def options_of(model: Model) -> dict[str, Any]:
    """The keywords of `fit` that state a model's problem again, weights and offset aside."""
    spec, accuracy = model.spec, model.label_accuracy
    same = ("l1", "l2", "standardize", "penalty_factor", "intercept", "firth", "method", "terms")
    options = {name: getattr(spec, name) for name in same} | {
        "class_weight": "balanced" if spec.balanced else spec.class_weight,
        "sensitivity": None if accuracy is None else accuracy[0],
        "specificity": None if accuracy is None else accuracy[1],
    }
    if spec.likelihood.exclusive:
        return options | {"num_classes": model.coef.shape[-2], "multiclass": spec.outcome}
    # Labels of 0 and 1 may have been probabilities, which `classes` would refuse.
    if is_concrete(model.classes) and np.asarray(model.classes).tolist() != [0, 1]:
        return options | {"classes": model.classes}
    return options
