"""`summary`."""

import contextlib
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ulr_jax.data.rows import check_rows
from ulr_jax.devices import follows_its_data
from ulr_jax.fitting import (
    CORRECTIONS,
    Model,
    Prepared,
    assemble,
    check_choice,
    check_count,
    check_predictable,
    fit_task,
    imputations_of,
    in_corrected_form,
    match_columns,
    options_of,
    pad_task,
    plain_features,
    prepare,
    require_memory,
    row_counts,
    set_aside,
    without_padding,
)
from ulr_jax.inference.cells import census, readings_of
from ulr_jax.inference.checks import Surface
from ulr_jax.inference.influential import Influence, influential_rows
from ulr_jax.inference.table import Summary
from ulr_jax.inference.tabulation import Request, tabulate
from ulr_jax.inference.terms import check_level, groups_of, steps_for
from ulr_jax.inference.units import Design, read_design
from ulr_jax.programs import eager, meanwhile
from ulr_jax.status import Status
from ulr_jax.tracing import is_concrete

MAX_PARAMETERS = 4_096
_MOST_OVERLAPPED = 2**20  # Cells. With more, two fits at once would only add to the peak memory.


@follows_its_data
def summary(
    model: Model,
    X: Any,
    y: Any,
    *,
    weights: Any = None,
    groups: Any = None,
    strata: Any = None,
    sampling_weights: bool | None = None,
    offset: Any = None,
    robust: bool | None = None,
    level: Any = 0.95,
    reference: int | None = None,
    plain: bool = True,
    intervals: str = "auto",
    per: Any = None,
    categories: Mapping[str, Sequence[Any]] | None = None,
) -> Summary:
    """Standard errors, odds ratios, intervals and tests for a fitted model.

    With uncertain features, the errors allow for having estimated the population model and the
    error variance. The numbers can be jitted, vmapped and differentiated.

    Args:
        model: One fit, of at most 4,096 parameters. For a batch of them, use `jax.vmap`.
        X: The features that it was fitted to.
        y: Its labels.
        weights: Its weights.
        groups: (m,) labels, for errors that allow any dependence among rows with one label.
        strata: (m,) labels of a survey's strata, within which the groups or rows were sampled.
        sampling_weights: Whether each row is one observation, whatever its weight. Otherwise the
            weights are counts. By default true with `strata`, or with fractions. Static.
        offset: Its offset.
        robust: Whether to use sandwich errors, which do not assume that the model is right. By
            default only where needed: with `groups`, sampling or class weights, or SIMEX. Static.
        level: The intervals' coverage.
        reference: Under softmax, the class to compare the others with. By default each is
            compared with the classes' mean, as in `model.coef`. Static.
        plain: Whether to add the fit that takes uncertain features as exact. Static.
        intervals: "wald"; "profile", for profile-likelihood intervals and likelihood-ratio tests;
            or "auto", for those in Firth's fits and where the likelihood is far from quadratic.
            Static.
        per: The step in each feature that its odds ratio is for: (d,), or by name, as
            `{"age": 10}`. Concrete.
        categories: Each category's levels, to give its reference a row: the one level that has no
            column `name=level`. Such columns are tested together even without this. Static.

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
    level = check_level(level)
    check_choice("intervals", intervals, ("auto", "wald", "profile"))
    steps = [each.astype(level.dtype) for each in steps_for(per, model)]
    terms = groups_of(model, categories)
    per_row = {"y": y, "weights": weights, "groups": groups, "strata": strata, "offset": offset}
    labels = check_rows(X=X, **per_row)
    X, y, weights = set_aside(match_columns(model, X, offset=offset), y, weights)
    check_predictable(X, model.method)
    options: dict[str, Any] = options_of(model) | {"weights": weights, "offset": offset}
    prepared = prepare(X, y, **options)
    if prepared.task.targets.shape[:-1] != model.coef.shape[:-1]:
        raise ValueError(f"y of shape {np.shape(y)} does not have the model's targets")
    design = read_design(
        X.shape[0], prepared.arguments["weights"], groups, strata, sampling_weights
    )
    robust, readings = _needs_sandwich(model, design, robust), readings_of(X)
    observations = design.observations(row_counts(prepared.task))
    cells = census(X, readings, observations)
    request = Request(design, robust, level, reference, intervals, steps[0], steps[1], terms, cells)

    def plain_table() -> Summary | None:
        exact = plain_features(X)
        own = prepare(exact, y, **dict[str, Any](options, method=None))
        own = own._replace(feature_names=model.feature_names)
        task = own.task
        if overlap and model.population is not None:
            task = in_corrected_form(task, prepared.task, model.population)
        found = fit_task(pad_task(task, coarse=True))
        naive = assemble(own, without_padding(found, task))
        # A reading can be negative where the terms take the logarithm of the truth.
        if is_concrete(naive.status) and np.all(naive.status == Status.INVALID_INPUT):
            return None
        return tabulate(naive, exact, own._replace(task=task), request)[0]

    plain = plain and model.method in CORRECTIONS and not imputations_of(prepared.task)
    overlap = plain and np.prod(X.shape) <= _MOST_OVERLAPPED and eager(model, prepared.arguments)
    with (meanwhile if overlap else contextlib.nullcontext)(plain_table) as beside:
        table, surface = tabulate(model, X, prepared, request)
        if not table.imputations and is_concrete(table, prepared.arguments):
            found = _influential(table, surface, readings, prepared, options, labels)
            table = dataclasses.replace(table, influential=found)
        return dataclasses.replace(table, plain=beside()) if plain else table


def _influential(
    table: Summary,
    surface: Surface,
    readings: np.ndarray | None,
    prepared: Prepared,
    options: dict[str, Any],
    labels: Any,
) -> tuple[Influence, ...]:
    if np.isnan(table.se).all():
        return ()
    X, y, weights = (prepared.arguments[name] for name in ("X", "y", "weights"))
    counts = np.ones(len(y)) if weights is None else np.asarray(weights, float)
    sound = np.asarray(table.status) == Status.CONVERGED

    def refit(counts: np.ndarray) -> np.ndarray | None:
        own = prepare(X, y, **dict[str, Any](options, weights=counts))
        model = assemble(own, fit_task(own.task))  # `fit` would warn of its status.
        status = np.where(sound, model.status, Status.CONVERGED)
        if not np.isin(status, (Status.CONVERGED, Status.SEPARATED)).all():
            return None
        coef = np.where(status[..., None] == Status.SEPARATED, np.nan, model.coef)
        return coef if table.reference is None else coef - coef[table.reference]

    found = influential_rows(
        table.coef, table.se, surface, readings, counts, bool(table.sampled), refit
    )
    if labels is None:
        return tuple(found)
    return tuple(each._replace(labels=labels[each.rows].to_numpy()) for each in found)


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


def _needs_sandwich(model: Model, design: Design, robust: bool | None) -> bool:
    if robust is not None and not isinstance(robust, bool | np.bool_):
        raise ValueError(f"robust must be a static True, False or None, got {robust!r}")
    causes = {
        "groups need": design.groups is not None,
        "sampling weights need": is_concrete(design.sampled) and design.sampled,
        "class weights are not counts, and need": (
            model.spec.balanced or model.class_weight is not None
        ),
        "SIMEX has no likelihood, and needs": model.method == "simex",
        "cuts of uncertain features need": model.spec.projects,
    }
    cause = next((cause for cause, holds in causes.items() if holds), None)
    if cause and robust is not None and not robust:
        counts = ", or pass sampling_weights=False for counts" if "sampling" in cause else ""
        raise ValueError(f"{cause} robust errors: leave out robust=False{counts}")
    return bool(robust or cause)
