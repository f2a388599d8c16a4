"""`describe`: settles what each column of a table is."""

import dataclasses
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ulr_jax.frames import cells
from ulr_jax.frames.columns import Columns, Feature
from ulr_jax.frames.formulas import with_formulas
from ulr_jax.frames.labels import read_label

MAX_LEVELS = 1000
_MAX_UNDECLARED_LEVELS = 100
_STARTS_AS_NUMBER = re.compile(r"[\s(~$€£<>]*[-+−]?[.,]?\d")
_ERROR_WORDS = "sd|se|sem|std|stdev|stderr|err|error|sig|sigma|unc|uncertainty"
_ERROR_NAME = re.compile(rf"(?:{_ERROR_WORDS}|e)[ .](.+)|(.+)[ .]\(?(?:{_ERROR_WORDS})\)?")


def describe(
    frame: pd.DataFrame,
    *,
    label: str | None = None,
    positive: Any = None,
    features: Sequence[str] | None = None,
    exclude: Sequence[str] = (),
    sd: Mapping[str, str | float] | None = None,
    errors: Mapping[str, Sequence[str | float]] | None = None,
    intervals: Mapping[str, Sequence[str]] | None = None,
    replicates: Mapping[str, Sequence[str]] | None = None,
    subject: str | None = None,
    categorical: Sequence[str] = (),
    define: Mapping[str, str] | None = None,
    allow_missing: bool = False,
    error: str = "classical",
) -> Columns:
    """Settles how a table's columns become features and labels.

    Columns that no option names are read as their cells show: numbers are exact, `<0.5` is a
    detection limit, `1.5 ± 0.2` a reading with its sd, and text a category. In `sd`, `errors`,
    `intervals` and `replicates`, `{}` stands for any name: `sd={"{}": "{}_err"}`.

    Args:
        frame: The training table.
        label: The outcome's column.
        positive: The positive class, which is set against all the others.
        features: The features, in order; those of the options below are always used. By default,
            every column that has no other role.
        exclude: Columns to leave out of that default.
        sd: A value column to the column of its sds, or to one number.
        errors: A value column to its (lower, upper) errors.
        intervals: A new name to its (low, high) columns. An empty end is open.
        replicates: A new name to the columns of its repeated readings.
        subject: For a long table, the column that says whose each row is. Numeric columns that
            vary within a subject are replicates.
        categorical: Columns whose values, even numbers, are categories exactly as spelled.
        define: A new name to a formula over columns, such as "log(a / b)". Its columns leave
            the default features.
        allow_missing: Treat empty cells of exact columns as unknown, instead of refusing them.
        error: "classical" or "berkson", as in `Gaussian`.

    Raises:
        ValueError: Naming the row, the column and the cause.

    Example:
        >>> table = pd.DataFrame({"x": [1, 2], "dx": [0.1, 0.3], "sex": ["f", "m"], "y": [0, 1]})
        >>> describe(table, label="y", sd={"x": "dx"}).names
        ['x', 'sex=m']
    """
    formulas = tuple((define or {}).items())
    given = frame
    frame, taken = with_formulas(given, formulas)
    if frame.empty:
        raise ValueError("the table is empty")
    exact_levels = {cells.find(frame, name) for name in _listed(categorical)}
    label, subject = (name and cells.find(frame, name) for name in (label, subject))
    taken |= {cells.find(frame, name) for name in _listed(exclude)} | {label or "", subject or ""}

    stated = {"sd": sd, "errors": errors, "interval": intervals, "replicates": replicates}
    declared: dict[str, Feature] = {}
    for kind, entries in stated.items():
        for feature in _declared(frame, kind, entries or {}):
            if declared.setdefault(feature.name, feature) is not feature:
                raise ValueError(f"{feature.name!r} is given two kinds of uncertainty")
    if features is None:
        names = _default_names(frame, declared, taken)
    else:
        known = {cells.fold(name): name for name in declared}
        names = [
            name if name in frame else known.get(cells.fold(name)) or cells.find(frame, name)
            for name in _listed(features)
        ]
    subjects = None if subject is None else frame[subject]
    inputs = tuple(
        declared.get(name) or _infer(frame[name], name in exact_levels, allow_missing, subjects)
        for name in dict.fromkeys([*names, *declared])
    )
    if any(label in feature.sources for feature in inputs):
        raise ValueError(f"column {label!r} cannot be both the label and a feature")
    columns = Columns(inputs, None, formulas, subject, error)
    if not columns.names:
        raise ValueError("no column is left to be a feature")
    if len(set(columns.names)) < len(columns.names):
        raise ValueError(f"two features have the same name, among {cells.listing(columns.names)}")
    if label is None:
        return columns
    outcome = read_label(columns.column(given, label), positive, label in exact_levels)
    return dataclasses.replace(columns, label=outcome)


def _listed(names: Any) -> list[Any]:
    return [names] if isinstance(names, str) or np.ndim(names) == 0 else list(names)


def _declared(frame: pd.DataFrame, kind: str, entries: Mapping[str, Any]) -> Iterator[Feature]:
    for pattern, given in entries.items():
        given = _listed(given)
        count = {"sd": 1, "errors": 2, "interval": 2}.get(kind, max(len(given), 1))
        if len(given) != count:
            raise ValueError(f"the {kind} of {pattern!r} must name {count} column(s), got {given}")
        has_value = kind in ("sd", "errors")
        for name, *sources in _expand(frame, [pattern, *given], has_value):
            found = [_source(frame, source, has_value) for source in sources]
            if has_value:
                found.insert(0, name := cells.find(frame, name))
            yield Feature(name, kind, tuple(found))


def _expand(frame: pd.DataFrame, parts: list[Any], has_value: bool) -> list[list[Any]]:
    """`parts` with `{}` replaced by each name that gives columns of the frame."""
    if "{}" not in parts[0]:
        return [parts]
    needed = [part for part in parts[0 if has_value else 1 :] if "{}" in str(part)]
    present, found = set(map(cells.fold, frame.columns)), []
    for column in frame.columns if needed else ():
        form = re.escape(needed[0]).replace(r"\{\}", "(.+)").replace("_", "[_ ]")
        match = re.fullmatch(form, column, re.IGNORECASE)
        if match and all(cells.fold(part.replace("{}", match[1])) in present for part in needed):
            found.append([p.replace("{}", match[1]) if isinstance(p, str) else p for p in parts])
    if not found:
        raise ValueError(f"no columns fit the patterns {cells.listing(parts)}")
    return found


def _source(frame: pd.DataFrame, source: Any, may_be_number: bool) -> str | float:
    if may_be_number and not (isinstance(source, str) and source in frame):
        number = pd.to_numeric(source, errors="coerce")
        if not (isinstance(source, str) and np.isnan(number)):
            if not 0 <= number < np.inf:
                raise ValueError(f"an error must be finite and not negative, got {source}")
            return float(number)
    return cells.find(frame, str(source))


def _default_names(frame: pd.DataFrame, declared: dict[str, Feature], taken: set[str]) -> list[str]:
    """The free columns and the declared features, in the table's order."""
    owner = {source: feature.name for feature in declared.values() for source in feature.sources}
    free = [name for name in frame.columns if name not in taken and name not in owner]
    by_fold = {cells.fold(name): name for name in (*free, *declared)}
    for name in free:
        match = _ERROR_NAME.fullmatch(cells.fold(name))
        if match and (value := by_fold.get(match[1] or match[2])):
            raise ValueError(
                f"column {name!r} looks like the error of {value!r}. Give it as that column's sd"
                f" (on the command line, --sd '{value}={name}'), exclude it, or list the features"
            )
    kept = set(free) | set(owner)
    return [owner.get(name, name) for name in frame.columns if name in kept]


def _infer(
    column: pd.Series, categorical: bool, allow_missing: bool, subjects: pd.Series | None
) -> Feature:
    name = str(column.name)
    kind = "category"
    if not categorical and not isinstance(column.dtype, pd.CategoricalDtype):
        kind = _kind_of_cells(column)
    if kind == "category":
        count = column.nunique()
        undeclared = not categorical and not isinstance(column.dtype, pd.CategoricalDtype)
        identifies = count > min(_MAX_UNDECLARED_LEVELS, max(len(column) // 2, 5))
        if count > MAX_LEVELS or (undeclared and identifies):
            raise ValueError(
                f"column {name!r} holds {count:,} different texts, too many for categories:"
                f" exclude it, or with up to {MAX_LEVELS:,} declare it categorical"
            )
        return Feature(name, kind, (name,), tuple(cells.find_levels(column, categorical)))
    if kind == "exact":
        if subjects is not None and column.groupby(subjects.to_numpy()).nunique().max() > 1:
            kind = "replicates"
        elif allow_missing:
            kind = "incomplete"
    return Feature(name, kind, (name,))


def _kind_of_cells(column: pd.Series) -> str:
    if column.isna().all():
        raise ValueError(f"column {column.name!r} is empty: exclude it")
    if cells.is_numeric(column):
        return "exact"
    if cells.matching(column, cells.PLUS_MINUS).any():
        return "plus-minus"
    is_number, is_limit = (
        ~np.isnan(cells.loose_numbers(column)),
        cells.matching(column, cells.LIMIT),
    )
    # One stray cell must not turn a column of numbers into categories.
    if is_number.any() or is_limit.any() or cells.matching(column, _STARTS_AS_NUMBER).any():
        cause = "is not a number: correct it, exclude the column, or declare it categorical"
        cells.refuse(column, ~is_number & ~is_limit & column.notna(), cause)
        return "limits" if is_limit.any() else "exact"
    return "category"
