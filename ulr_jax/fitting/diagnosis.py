"""Turns the statuses of concrete fits into errors and warnings that name their cause.

Fits only compute whether their input is valid. The search for the bad cell happens here, and
only after a failure.
"""

import warnings
from typing import Any

import numpy as np

from ulr_jax.fitting import methods
from ulr_jax.fitting.labels import encode_labels
from ulr_jax.fitting.member import row_counts
from ulr_jax.fitting.task import Prepared, Task
from ulr_jax.measurement.readings import faults, placed_parts, point_values
from ulr_jax.programs import stage
from ulr_jax.status import ADVICE, ConvergenceWarning, Status
from ulr_jax.tracing import AnyArray, is_concrete, working_dtype


def report(prepared: Prepared, status: AnyArray) -> None:
    """Raises for invalid input, and warns of fits that did not converge. Silent when traced."""
    if status is Status.CONVERGED or not is_concrete(status):
        return
    status = np.asarray(status)
    if not status.any():
        return
    if (status == Status.INVALID_INPUT).any() and is_concrete(prepared.arguments):
        explain_invalid(prepared)
    counts = {kind: int((status == kind).sum()) for kind in ADVICE}
    findings = [
        ("The fit" if status.size == 1 else f"{count} of {status.size} fits")
        + f" {ADVICE[kind]} ({kind.name})."
        for kind, count in counts.items()
        if count
    ]
    if counts[Status.NOT_IDENTIFIED] and is_concrete(prepared.task):
        findings += _explain_unidentified(prepared.task, prepared.feature_names)
    if findings:
        warnings.warn(" ".join(findings), ConvergenceWarning, stacklevel=3)


@stage
def _identified(task: Task, counts: AnyArray) -> AnyArray:
    population = methods.learn(task, counts)
    return population and population.identified


def _explain_unidentified(task: Task, names: tuple[str, ...] | None) -> list[str]:
    """Names the columns whose errors leave no signal; raises if one has no error variance."""
    if task.structure.method not in methods.CORRECTIONS:
        return []

    def label(column: int) -> str:
        return f"column {column}" + (f" ({names[column]!r})" if names else "")

    counts, scatter = row_counts(task), task.features.scatter
    if scatter is not None:
        for column in scatter.index[np.asarray(scatter.array[1] @ counts == 0)]:
            raise ValueError(
                f"no row has two readings of {label(column)}, so its error variance is unknown:"
                " join it as a plain array if it is exact, or as Gaussian(value, sd)"
            )
    identified = np.asarray(_identified(task, counts))
    columns = ", ".join(map(label, np.flatnonzero(~identified).tolist()))
    return [f"The coefficient is held at 0 for {columns}: check the errors' units."] * bool(columns)


def explain_invalid(prepared: Prepared) -> None:
    """Raises `ValueError` at the first bad value among the caller's arguments, if there is one."""
    arguments = prepared.arguments
    largest = np.finfo(working_dtype()).max
    for name in ("l1", "l2", "tol", "weights", "class_weight", "penalty_factor", "max_steps"):
        if arguments[name] is not None:
            values = np.asarray(arguments[name], float)
            limit = np.inf if name in ("penalty_factor", "max_steps") else largest
            refuse(name, values, ~((values >= 0) & (values <= limit)), "finite and not negative")
    if arguments["label_accuracy"] is not None:
        rates = np.asarray(arguments["label_accuracy"])
        if not (rates.max() <= 1 < rates.sum()):
            raise ValueError(
                "sensitivity and specificity must each be at most 1 and sum to more than 1, got"
                f" {rates[0]} and {rates[1]}"
            )
    if arguments["offset"] is not None:
        offset = np.asarray(arguments["offset"], float)
        refuse("offset", offset, ~(np.abs(offset) <= largest), "finite")
    explain_features(arguments["X"], prepared.task.structure.method, prepared.feature_names)
    _explain_labels(arguments)
    if np.all(prepared.task.valid) and not _all_finite(prepared.task.features):
        raise ValueError(f"X spans too wide a range for {working_dtype()}: use jax.enable_x64")


def _all_finite(features: Any) -> bool:
    return bool(np.isfinite(getattr(features, "values", 0.0)).all())


def explain_features(X: Any, method: str | None, names: tuple[str, ...] | None) -> None:
    """Raises `ValueError` at the first bad cell of what `read_features` returned."""
    for part, columns in placed_parts(X) if method else ():
        for name, values, bad, rule in faults(part):
            placed = np.zeros((len(bad), X.shape[1]))
            marked = np.zeros(placed.shape, bool)
            # Of a cell's several readings or covariances, the first bad one is shown.
            values, bad = (np.atleast_3d(array) for array in (values, bad))
            shown = np.take_along_axis(values, bad.argmax(axis=2)[..., None], axis=2)[..., 0]
            at = columns[: bad.shape[1]]
            placed[:, at], marked[:, at] = shown, bad.any(axis=2)
            refuse(name, placed, marked, rule, names)
    if method in methods.POINT_METHODS:
        values = np.asarray(point_values(X, method))
        rule = f"finite, with a reading in every cell for method={method!r}"
        refuse("X", values, ~np.isfinite(values), rule, names)
    elif hasattr(X, "dtype"):
        values = np.asarray(X)
        rule = "finite; to treat NaN as missing, pass Gaussian(X, 0)"
        refuse("X", values, ~np.isfinite(values), rule, names)


def refuse(
    name: str, values: np.ndarray, bad: np.ndarray, rule: str, names: tuple[str, ...] | None = None
) -> None:
    """Raises `ValueError` naming the first place where `bad` holds."""
    if not bad.any():
        return
    index = np.unravel_index(bad.argmax(), bad.shape)
    places = (
        [
            f"row {index[0]}"
            if bad.ndim > 1 or name in ("y", "weights", "offset")
            else f"position {index[0]}"
        ]
        if index
        else []
    )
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
