"""Puts one fit's summary together."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import numpy as np

from ulr_jax.fitting import (
    Model,
    Prepared,
    Task,
    correct,
    explain_invalid,
    imputations_of,
    lengthen,
    pad_task,
    row_counts,
    scale_features,
)
from ulr_jax.inference.cells import Census
from ulr_jax.inference.checks import Surface
from ulr_jax.inference.distributions import module_for
from ulr_jax.inference.estimates import Estimate, Measured, in_own_units, measure, wald
from ulr_jax.inference.few_repeats import widened
from ulr_jax.inference.few_validated import with_fiellers_limits
from ulr_jax.inference.hypotheses import Tests, places_of, term_tests
from ulr_jax.inference.measurement import Sample
from ulr_jax.inference.profiles import profile, shape_of_likelihood
from ulr_jax.inference.rubin import measure_pooled, with_student_tails
from ulr_jax.inference.table import Summary
from ulr_jax.inference.units import Design
from ulr_jax.matrices.scaling import Scaling
from ulr_jax.status import Status
from ulr_jax.terms import Group
from ulr_jax.tracing import AnyArray, is_concrete

# A profile's work grows as the cube of this. Larger models get a note, unless they ask for them.
_MOST_PROFILED = 256


class Request(NamedTuple):
    """What the corrected and the plain table share. The names are those of `summary`."""

    design: Design
    robust: bool
    level: AnyArray
    reference: int | None
    intervals: str
    per: np.ndarray
    feature_steps: np.ndarray
    terms: tuple[Group, ...]
    cells: Census


def tabulate(model: Model, X: Any, prepared: Prepared, request: Request) -> tuple[Summary, Surface]:
    """The summary without its plain fit and its influential rows, and what finds those."""
    task, design = _posed(model, X, prepared.task, request.design)
    options: dict[str, Any] = {
        "design": design,
        "robust": request.robust,
        "reference": request.reference,
    }
    if imputations_of(task):
        each = functools.partial(measure, **options)
        measured = measure_pooled(prepared._replace(task=task), model, each)
    else:
        measured = measure(task, model, **options)
    status = measured.status
    if is_concrete(measured):
        measured = jax.tree.map(np.asarray, measured)
        if is_concrete(prepared.arguments) and np.any(measured.status != np.asarray(model.status)):
            explain_invalid(prepared)
            raise ValueError(
                "the model is not the optimum for these data: pass the X, y, weights and offset"
                " that it was fitted to, and fit with the default tol"
            )
        status = measured.status if status.ndim else Status(int(status))
    with np.errstate(all="ignore"):
        rows, tests, bent = _rows_and_tests(task, model, measured, request)
        rows = widened(rows, measured, request.level)
        rows = with_fiellers_limits(rows, measured, model, request.level)
        rows, covariance, root = in_own_units(rows, measured, task.scaling.scale)

    xp, surface, spec = module_for(measured), measured.surface, model.spec
    has_likelihood = not (spec.composite or spec.balanced or spec.class_weight is not None)
    fitted = (measured.status != Status.INVALID_INPUT) & has_likelihood
    targets = xp.asarray(task.targets)
    observations = xp.broadcast_to(design.observations(row_counts(task)), targets.shape)
    errors = "robust" if request.robust else "model-based"
    return Summary(
        **Estimate(*(part[..., :-1] for part in rows))._asdict(),
        **request.cells._asdict(),
        intercept=Estimate(*(part[..., -1] for part in rows)),
        covariance=covariance,
        tests=tests,
        log_likelihood=xp.where(fitted, -surface.total * surface.loss, np.nan),
        parameters=surface.rank,
        per=request.per,
        feature_steps=request.feature_steps,
        status=status,
        penalised=measured.penalised,
        units=measured.units,
        strata=None if design.strata is None else design.strata.max() + 1,
        sampled=design.sampled,
        events=(targets * observations).sum(axis=-1),
        influential=(),
        bent=bent[..., :-1],
        likelihood_root=root,
        changes=measured.changes,
        sample=None if model.population is None else Sample(X, row_counts(prepared.task)),
        level=request.level,
        model=model,
        plain=None,
        terms=request.terms,
        errors=errors if design.groups is None else "clustered",
        reference=request.reference,
        imputations=imputations_of(task),
    ), surface


def _posed(model: Model, X: Any, task: Task, design: Design) -> tuple[Task, Design]:
    """The task in the model's scaling and, like the design, padded to share compiled programs."""
    if (
        model.population is not None
        and model.terms is None
        and not _same(task.scaling, model.scaling)
    ):
        # Changes of the population only make sense in the scaling that the model keeps it in.
        features = scale_features(X, None, model.method, model.scaling)[0]
        task = dataclasses.replace(task, features=features, scaling=model.scaling)
    if not is_concrete(design):
        return task, design
    task = pad_task(task, columns=False, coarse=True)
    groups, strata = (lengthen(ids, task.shape[0]) for ids in (design.groups, design.strata))
    return task, design._replace(groups=groups, strata=strata)


def _same(first: Scaling, second: Scaling) -> bool:
    return is_concrete(first, second) and np.array_equal(first, second)


def _rows_and_tests(
    task: Task, model: Model, measured: Measured, request: Request
) -> tuple[Estimate, Tests, AnyArray]:
    """In the scaling's scale; and which rows have a likelihood far from quadratic."""
    rows, spec = wald(measured, request.level), task.spec
    members = places_of(request.terms, rows.coef.shape, spec.likelihood.joint)
    tests = term_tests(rows, measured.covariance, request.terms, members)
    if measured.freedom is not None:
        if request.intervals == "profile":
            raise ValueError("Rubin's rules have no profile likelihood: use bootstrap")
        pooled = with_student_tails(rows, tests, members, measured.freedom, request.level)
        return *pooled, np.zeros(rows.coef.shape, bool)
    bent, resolved = shape_of_likelihood(measured, rows)
    composite, penalised = spec.composite, measured.penalised
    if request.intervals == "profile" and (
        composite or (is_concrete(penalised) and penalised.any())
    ):
        raise ValueError(
            "SIMEX, cuts of uncertain features and penalised fits have no profile likelihood:"
            " use bootstrap"
        )
    bent = bent & (not composite)
    small = measured.covariance.shape[-1] <= _MOST_PROFILED
    if request.intervals == "wald" or composite or not (small or request.intervals == "profile"):
        return rows, tests, bent
    wanted = resolved if spec.firth or request.intervals == "profile" else bent
    if is_concrete(wanted) and not wanted.any():
        return rows, tests, bent
    corrected = correct(task, population=model.population)[0]
    return *profile(corrected, measured, rows, tests, members, wanted, request.level), bent
