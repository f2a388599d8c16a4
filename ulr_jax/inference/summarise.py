"""`summary`."""

import dataclasses
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import ndtr, ndtri

from ulr_jax.fitting import (
    CORRECTIONS,
    Model,
    Task,
    assemble,
    check_count,
    check_predictable,
    explain_invalid,
    fit_task,
    logit_between,
    match_columns,
    options_of,
    params_in,
    plain_features,
    prepare,
    require_memory,
    row_counts,
    scale_features,
)
from ulr_jax.inference.covariance import Fitted, errors_of
from ulr_jax.inference.influence import Units
from ulr_jax.inference.table import Changes, Estimate, Summary
from ulr_jax.inference.terms import Flag, check_level, number_groups
from ulr_jax.matrices.scaling import Scaling
from ulr_jax.programs import stage
from ulr_jax.status import Status
from ulr_jax.tracing import AnyArray, is_concrete

MAX_PARAMETERS = 4_096


def summary(
    model: Model,
    X: Any,
    y: Any,
    *,
    weights: Any = None,
    groups: Any = None,
    offset: Any = None,
    robust: bool | None = None,
    level: Any = 0.95,
    reference: int | None = None,
    plain: bool = True,
) -> Summary:
    """Standard errors, odds ratios, Wald intervals and p-values for a fitted model.

    With uncertain features, the errors allow for having estimated the population model and the
    error variance. The numbers can be jitted, vmapped and differentiated.

    Args:
        model: One fit, of at most 4,096 parameters. For a batch of them, use `jax.vmap`.
        X: The features that it was fitted to.
        y: Its labels.
        weights: Its weights, which are counts.
        groups: (m,) labels, for errors that allow any dependence among rows with one label.
        offset: Its offset.
        robust: Whether to use sandwich errors, which do not assume that the model is right. By
            default only with `groups`, class weights or SIMEX, which need them. Static.
        level: The intervals' coverage.
        reference: Under softmax, the class to compare the others with. By default each is
            compared with the classes' mean, as in `model.coef`. Static.
        plain: Whether to add the fit that takes uncertain features as exact. Static.

    Returns:
        A `Summary`. Numbers that would mislead are NaN, and its `notes` say why.

    Raises:
        ValueError: For a wrong shape or option; on concrete arrays, also if the model was not
            fitted to these data. Under a transformation that gives the status `INVALID_INPUT`.

    Example:
        >>> from ulr_jax import fit
        >>> X, y, weights = [[0], [0], [1], [1]], [0, 1, 0, 1], [30, 10, 10, 30]
        >>> table = summary(fit(X, y, weights=weights), X, y, weights=weights)
        >>> [round(float(x[0]), 2) for x in (table.se, table.odds_low, table.odds_high)]
        [0.52, 3.27, 24.76]
    """
    _check_model(model, offset, reference)
    robust = _needs_sandwich(model, groups, robust)
    level = check_level(level)
    X = match_columns(model, X, y=y, weights=weights, groups=groups, offset=offset)
    check_predictable(X, model.method)
    options: dict[str, Any] = options_of(model) | {"weights": weights, "offset": offset}
    prepared = prepare(X, y, **options)
    task = prepared.task
    if task.targets.shape[:-1] != model.coef.shape[:-1]:
        raise ValueError(f"y of shape {np.shape(y)} does not have the model's targets")
    if model.population is not None and not _same(task.scaling, model.scaling):
        # Changes of the population only make sense in the scaling that the model keeps it in.
        features = scale_features(X, None, model.method, model.scaling)[0]
        task = dataclasses.replace(task, features=features, scaling=model.scaling)
    ids = number_groups(groups, task.shape[0], task.weights)[0]
    fitted = (
        model.coef,
        model.centred_intercept,
        model.scaling,
        np.int32(0) + model.status,
        model.objective,
    )
    fields = _compute(task, fitted, ids, level, robust, reference)
    if is_concrete(fields["status"], model.status, prepared.arguments):
        mismatch = np.asarray(fields["status"]) != np.asarray(model.status)
        if mismatch.any():
            explain_invalid(prepared)
            raise ValueError(
                "the model is not the optimum for these data: pass the X, y, weights and offset"
                " that it was fitted to, and fit with the default tol"
            )
        if fields["status"].ndim == 0:
            fields["status"] = Status(int(fields["status"]))

    naive = None
    if plain and model.method in CORRECTIONS:
        X = plain_features(X)
        options["method"] = None
        prepared = prepare(X, y, **options)
        prepared = prepared._replace(feature_names=model.feature_names)
        shared: dict[str, Any] = {
            "weights": weights,
            "groups": groups,
            "offset": offset,
            "reference": reference,
        }
        naive_model = assemble(prepared, fit_task(prepared.task))
        naive = summary(naive_model, X, y, robust=robust, level=level, **shared)
    kind = "clustered" if groups is not None else "robust" if robust else "model-based"
    return Summary(**fields, level=level, model=model, plain=naive, kind=kind, reference=reference)


def _same(first: Scaling, second: Scaling) -> bool:
    return is_concrete(first, second) and np.array_equal(first, second)


def _check_model(model: Model, offset: Any, reference: int | None) -> None:
    if not isinstance(model, Model):
        raise ValueError(f"model must be what fit returns, got {type(model).__name__}")
    spec, shape = model.spec, model.coef.shape
    if len(shape) != 1 + (spec.outcome != "binary"):
        raise ValueError("this is a batch of models: pick one, or summarise with jax.vmap over it")
    if model.has_offset != (offset is not None):
        had = "an offset: pass the same offset=" if model.has_offset else "no offset"
        raise ValueError(f"the model was fitted with {had}")
    count = shape[0] if len(shape) == 2 else 1
    size = (shape[-1] + 1) * (1 if spec.likelihood.separate else count)
    if size > MAX_PARAMETERS:
        raise ValueError(
            f"summary takes at most {MAX_PARAMETERS:,} parameters, got {size:,}: use bootstrap"
        )
    require_memory({"summarise fewer targets at a time": 3 * count * (shape[-1] + 1) * size})
    if reference is not None and (
        not spec.likelihood.joint or check_count("reference", reference, 0) >= count
    ):
        raise ValueError(f"reference must be one of a softmax model's classes, got {reference}")


def _needs_sandwich(model: Model, groups: Any, robust: bool | None) -> bool:
    if robust is not None and not isinstance(robust, bool | np.bool_):
        raise ValueError(f"robust must be a static True, False or None, got {robust!r}")
    causes = {
        "groups need": groups is not None,
        "class weights are not counts, and need": (
            model.spec.balanced or model.class_weight is not None
        ),
        "SIMEX has no likelihood, and needs": model.method == "simex",
    }
    cause = next((cause for cause, holds in causes.items() if holds), None)
    if cause and robust is not None and not robust:
        raise ValueError(f"{cause} robust errors: leave out robust=False")
    return bool(robust or cause)


@stage(static=("robust", "reference"))
def _compute(
    task: Task,
    fitted: tuple[Array, Array, Scaling, AnyArray, Array | None],
    groups: Array | None,
    level: Array,
    robust: bool,
    reference: int | None,
) -> dict[str, Any]:
    coef, centred_intercept, own, status, objective = fitted
    scaling = task.scaling

    def like(vector: AnyArray, array: Array) -> Array:
        return jnp.broadcast_to(vector, array.shape)

    # The same rows in another order or form have another scaling.
    params = params_in(scaling, coef, centred_intercept, own)
    units = Units(jnp.asarray(row_counts(task)), groups)
    errors = errors_of(task, Fitted(params, status, objective), units, robust, reference)

    converged = status == Status.CONVERGED
    status = jnp.where(converged & ~errors.matches, Status.INVALID_INPUT, status)

    def per_model(flag: Array) -> Array:
        return like(flag[..., None], params)

    sound = per_model(status == Status.CONVERGED)
    flags = jnp.where(sound | (errors.flags != Flag.NOT_IDENTIFIED), errors.flags, Flag.NONE)
    known = sound & (flags == Flag.NONE)
    unit = like(jnp.append(scaling.scale, 1), params)
    variance = jnp.diagonal(errors.covariance, axis1=-2, axis2=-1).reshape(params.shape)
    variance = jnp.where(known, jnp.maximum(variance, 0), 1)
    value, se = unit * errors.values, jnp.where(known, unit * jnp.sqrt(variance), jnp.nan)
    margin = -ndtri((1 - level) / 2) * se
    p_value = jnp.where(per_model(errors.penalised), jnp.nan, 2 * ndtr(-jnp.abs(value / se)))
    rows = Estimate(value, se, value - margin, value + margin, p_value, flags)

    unit = jnp.where(known, unit, jnp.nan).reshape(errors.covariance.shape[:-1])
    directions, population = errors.directions, errors.population
    if task.spec.likelihood.separate:
        directions = jnp.moveaxis(directions, 0, 1)
        population = population and [leaf[0] for leaf in population]
    directions = jnp.where(sound[None], directions, jnp.nan)
    slopes = directions[..., :-1] * like(scaling.scale, directions[..., :-1])
    levels = directions[..., -1] - logit_between(own, scaling, slopes)
    features = Estimate(*(part[..., :-1] for part in rows))
    return features._asdict() | {
        "intercept": Estimate(*(part[..., -1] for part in rows)),
        "covariance": unit[..., :, None] * errors.covariance * unit[..., None, :],
        "status": status,
        "penalised": errors.penalised,
        "units": units.number(),
        "changes": Changes(slopes, levels, population),
    }
