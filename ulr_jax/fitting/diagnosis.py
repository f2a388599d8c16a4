"""Turns the statuses of concrete fits into errors and warnings that name their cause.

Fits only compute whether their input is valid. The search for the bad cell happens here, and
only after a failure.
"""

import dataclasses
from typing import Any

import numpy as np

from ulr_jax.fitting import correction
from ulr_jax.fitting.expansion import LEAST_DEFINED, true_terms
from ulr_jax.fitting.features import correct, has_errors, plain_features, scale_terms
from ulr_jax.fitting.labels import encode_labels
from ulr_jax.fitting.options import allowed_range
from ulr_jax.fitting.padding import pad_task
from ulr_jax.fitting.sizes import parameter_count
from ulr_jax.fitting.solver_choice import MAX_FIRTH_PARAMETERS
from ulr_jax.fitting.spec import Spec
from ulr_jax.fitting.substudy_failures import refuse_unvalidated, substudy_failures
from ulr_jax.fitting.task import Prepared, Task, row_counts
from ulr_jax.matrices.scaling import Scaling
from ulr_jax.programs import eager
from ulr_jax.status import ADVICE, Status, warn_of_convergence
from ulr_jax.terms import Formula
from ulr_jax.tracing import AnyArray, is_concrete, working_dtype


def report(
    prepared: Prepared,
    status: AnyArray,
    fold_ids: AnyArray | None = None,
    population: correction.Population | None = None,
) -> None:
    """Raises for invalid input, and warns of fits that did not converge. Silent when traced.

    `fold_ids`, (repeats, m), say which rows the fits left out, if they were folds. A single fit
    passes its `population`.
    """
    if status is Status.CONVERGED or not is_concrete(status):
        return
    status, task = np.asarray(status), prepared.task
    if not status.any():
        return
    if (status == Status.INVALID_INPUT).any() and is_concrete(prepared.arguments):
        explain_invalid(prepared)
    counts = {kind: int((status == kind).sum()) for kind in ADVICE}
    advice = dict(ADVICE)
    if counts[Status.SEPARATED] and is_concrete(task, fold_ids):
        advice[Status.SEPARATED] = _why_no_optimum(task, fold_ids)
    findings = [
        ("The fit" if status.size == 1 else f"{count} of {status.size} fits")
        + f" {advice[kind]} ({kind.name})."
        for kind, count in counts.items()
        if count
    ]
    if counts[Status.NOT_IDENTIFIED] and has_errors(task) and eager(task):
        findings += _explain_unidentified(task, prepared.feature_names, population)
    if findings:
        warn_of_convergence(" ".join(findings))


def _why_no_optimum(task: Task, fold_ids: AnyArray | None) -> str:
    """The cause of `SEPARATED`, with a remedy that these options allow."""
    spec = task.spec
    penalised = np.min(spec.l1) > 0 or np.min(spec.l2) > 0
    exempt = spec.penalty_factor is not None and np.min(spec.penalty_factor) == 0
    if spec.likelihood.joint:
        absent = _absent_classes(task, fold_ids)
        # With every coefficient penalised, only the intercept of an absent class can run off.
        if absent or (penalised and not exempt):
            named = f"class {', '.join(map(str, absent))}" if absent else "some class"
            return (
                f"had no training rows of {named}, whose intercept then has no finite optimum:"
                " merge so rare a class with another, or drop its rows and renumber the classes"
            )
    remedy = "raise each penalty_factor of 0, with l2 set" if exempt else "add l2"
    if not correction.is_convex(spec.method) or spec.label_accuracy is not None:
        return (
            "found that the stated errors alone can explain every misplaced label, so no finite"
            f" optimum exists: check that they are not too large, or {remedy}"
        )
    if parameter_count(task) <= MAX_FIRTH_PARAMETERS:
        remedy += ", or use Firth's correction (firth=True)"
    return f"found the classes separated, so no finite optimum exists: {remedy}"


def _absent_classes(task: Task, fold_ids: AnyArray | None) -> list[int]:
    """The classes that have no weight, or have it all in one fold."""
    present = np.asarray(task.targets) * np.asarray(row_counts(task)) > 0
    if task.spec.class_weight is not None:
        present &= np.asarray(task.spec.class_weight)[:, None] > 0
    ids = None if fold_ids is None else np.asarray(fold_ids)
    return [
        label
        for label, rows in enumerate(present)
        if not rows.any() or (ids is not None and (np.ptp(ids[:, rows], axis=1) == 0).any())
    ]


def _explain_unidentified(
    task: Task, names: tuple[str, ...] | None, population: correction.Population | None
) -> list[str]:
    """Names the columns whose errors leave no signal; raises if one has no error variance."""

    def label(column: int) -> str:
        return f"column {column}" + (f" ({names[column]!r})" if names else "")

    for column in correction.unreplicated_columns(task.features, row_counts(task)):
        raise ValueError(
            f"no row has two readings of {label(column)}, so its error variance is unknown:"
            " join it as a plain array if it is exact, or as Gaussian(value, sd)"
        )
    refuse_unvalidated(task.features, row_counts(task), label)
    if population is None:
        padded = pad_task(task)
        population = correction.fit_population(padded, row_counts(padded))
    identified = np.asarray(population.identified)[: task.features.shape[1]]
    if identified.all() and not population.determined:
        return [
            f"With {len(task.features.noisy)} noisy columns and so few rows, some combinations of"
            " the columns cannot be told from pure error: add l2, chosen by cross_validate, or use"
            " fewer columns or more rows."
        ]
    if causes := list(substudy_failures(task.features, identified, label)):
        return causes
    columns = ", ".join(map(label, np.flatnonzero(~identified).tolist()))
    return [f"The coefficient is held at 0 for {columns}: check the errors' units."] * bool(columns)


def explain_invalid(prepared: Prepared) -> None:
    """Raises `ValueError` at the first bad value among the caller's arguments, if there is one."""
    arguments = prepared.arguments
    if arguments["label_accuracy"] is not None:
        rates = np.asarray(arguments["label_accuracy"])
        if not (rates.max() <= 1 < rates.sum()):
            raise ValueError(
                "sensitivity and specificity must each be at most 1 and sum to more than 1, got"
                f" {rates[0]} and {rates[1]}"
            )
    for name in (
        "l1",
        "l2",
        "tol",
        "weights",
        "class_weight",
        "penalty_factor",
        "max_steps",
        "offset",
    ):
        if arguments[name] is not None:
            values, (least, greatest, rule) = (
                np.asarray(arguments[name], float),
                allowed_range(name),
            )
            refuse(name, values, ~((values >= least) & (values <= greatest)), rule)
    explain_features(arguments["X"], prepared.task.spec.method, prepared.feature_names)
    _explain_labels(arguments)
    task, population = prepared.task, None
    if task.spec.terms is not None and has_errors(task) and eager(task):
        corrected, population = correct(pad_task(task))
        task = task.with_spec(terms=corrected.spec.terms)
    explain_terms(task.spec, arguments["X"], task.scaling, population, training=True)
    if np.all(prepared.task.valid) and not _all_finite(prepared.task.features):
        raise ValueError(f"X spans too wide a range for {working_dtype()}: use jax.enable_x64")


def _all_finite(features: Any) -> bool:
    return bool(np.isfinite(getattr(features, "values", 0.0)).all())


def explain_features(X: Any, method: str | None, names: tuple[str, ...] | None) -> None:
    """Raises `ValueError` at the first bad cell of what `read_features` returned."""
    for name, values, bad, rule in correction.broken_rules(X) if method else ():
        refuse(name, values, bad, rule, names)
    if method is not None and method not in correction.CORRECTIONS:
        values = np.asarray(correction.reduce(X, method)[0])
        rule = f"finite, with a reading in every cell for method={method!r}"
        refuse("X", values, ~np.isfinite(values), rule, names)
    elif hasattr(X, "dtype"):
        values = np.asarray(X)
        rule = "finite; to treat NaN as missing, pass Gaussian(X, 0)"
        refuse("X", values, ~np.isfinite(values), rule, names)


def explain_terms(
    spec: Spec,
    X: Any,
    scaling: Scaling,
    population: correction.Population | None,
    training: bool = False,
) -> None:
    """Raises `ValueError` at the first row that has an undefined term."""
    if spec.terms is None or not eager(spec, X, population):
        return
    features, _, _, terms = scale_terms(X, None, spec.method, spec.terms, scaling)
    for name, knots in terms.knot_values().items() if isinstance(terms, Formula) else ():
        if name.startswith(("cr(", "ns(")) and not (np.diff(knots) > 0).all():
            raise ValueError(
                f"the knots of {name} must rise, and are {knots}: lower df, or give knots"
            )
    defined = 1.0
    if isinstance(features, correction.Readings) and population is not None:
        design = true_terms(dataclasses.replace(spec, terms=terms), scaling, features, population)
        bad, defined = ~np.isfinite(np.asarray(design.mean)), float(np.mean(design.defined))
    else:
        bad = ~np.isfinite(getattr(features, "values", np.zeros((1, 1))))
    remedy = (
        "A logarithm needs positive values, a cut needs ends that cover them all, and a category"
        " can hold only its training levels"
    )
    if bad.any():
        row = bad.any(axis=1).argmax()
        # With errors, one undefined term takes all the others of its row with it.
        plain = spec.method in (None, *correction.CORRECTIONS)
        values = plain_features(X) if plain else correction.reduce(X, str(spec.method))[0]
        values = np.asarray(values)[row]
        own = ~np.isfinite(np.asarray(terms.design(values[None]))[0])
        at = (own if own.any() else bad[row]).argmax()
        cells = [f"{terms.features[j]} = {values[j]:.6g}" for j in np.flatnonzero(terms.uses[at])]
        raise ValueError(
            f"the term {terms.names[at]} has no finite value at row {row}, where"
            f" {', '.join(cells[:6])}. {remedy}"
        )
    if training and defined <= LEAST_DEFINED:
        raise ValueError(
            f"the terms are undefined for {1 - defined:.0%} of the true values. {remedy}"
        )


def refuse(
    name: str, values: np.ndarray, bad: np.ndarray, rule: str, names: tuple[str, ...] | None = None
) -> None:
    """Raises `ValueError` naming the first place where `bad` holds."""
    if not bad.any():
        return
    index = np.unravel_index(bad.argmax(), bad.shape)
    by_row = bad.ndim > 1 or name in ("y", "weights", "offset")
    places = [f"{'row' if by_row else 'position'} {at}" for at in index[:1]]
    if bad.ndim > 1:
        places.append(f"column {index[1]}" + (f" ({names[index[1]]!r})" if names else ""))
    where = f" at {', '.join(places)}" if places else ""
    raise ValueError(f"{name} holds {values[index]}{where}; it must be {rule}")


def _explain_labels(arguments: dict[str, Any]) -> None:
    y, count = np.asarray(arguments["y"]), arguments["num_classes"]
    classes = None if arguments["classes"] is None else np.asarray(arguments["classes"])
    refuse("y", y, ~np.isfinite(y), "finite")
    if count is not None:
        refuse("y", y, ~np.isin(y, np.arange(count)), f"an integer from 0 to {count - 1}")
    elif classes is not None:
        if classes[0] == classes[1]:
            raise ValueError(f"classes must be two different labels, got {classes.tolist()}")
        refuse("y", y, ~np.isin(y, classes), f"one of classes={tuple(classes.tolist())}")
    targets, _, valid = encode_labels(np, y, classes, count)
    distinct = np.unique(y)
    if not valid and len(distinct) > 2:
        shown = ", ".join(map(str, distinct[:5])) + (", ..." if len(distinct) > 5 else "")
        raise ValueError(
            f"y has {len(distinct)} distinct values ({shown}): binary labels take two values or"
            " lie in [0, 1]. For K classes numbered from 0, pass num_classes=K"
        )
    weights = np.ones(len(y)) if arguments["weights"] is None else np.asarray(arguments["weights"])
    if not weights.any():
        raise ValueError("weights are all zero")
    if y.ndim == 1:
        shares = (targets if count else np.stack([1 - targets, targets])) @ weights
        if arguments["class_weight"] is not None:
            shares = shares * np.asarray(arguments["class_weight"])
        if np.count_nonzero(shares) < 2:
            raise ValueError("y has only one class among the rows with weight; a fit needs two")
