"""`describe`: settles what each column of a table is."""

import ast
import dataclasses
import functools
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ulr_jax.frames import cells, censoring, companions, definitions, terms
from ulr_jax.frames.columns import Columns
from ulr_jax.frames.declaring import declared_features, with_freedom
from ulr_jax.frames.features import Feature
from ulr_jax.frames.formulas import with_formulas
from ulr_jax.frames.labels import read_label, refuse_successes
from ulr_jax.frames.observations import Observations
from ulr_jax.frames.tables import Table, as_pandas, missing_codes, without_codes

MAX_LEVELS = 1000
_MAX_UNDECLARED_LEVELS = 100
_STARTS_AS_NUMBER = re.compile(r"[\s(~$€£<>≤≥=]*[-+−]?[.,]?\d")
_END = r"[$€£]?\d+(\.\d+)?[kK]?"
# `<40`, `40-59`, `60+` and `(40, 60]`, perhaps with a unit; but not dates such as 2024-01.
_BAND = re.compile(
    rf"\s*([<>≤≥]=?\s*[$€£]?{cells.NUMBER}|{_END}\s*(\+|(and|or) \w+)"
    rf"|(?!\d{{4}}-\d\d\b){_END}\s*(-|–|to)\s*<?{_END}"
    rf"|[(\[]({cells.NUMBER}|-inf), ?({cells.NUMBER}|inf)[)\]])[^\d]*$"
)
_TRIALS_NAME = re.compile(
    r"n|number|(sample|group|batch) size"
    r"|(n |num |number (of )?)?(total|trials|tested|treated|exposed|at risk)( n| count)?"
)


def describe(
    frame: Table,
    *,
    label: str | None = None,
    formula: str | None = None,
    positive: Any = None,
    features: Sequence[str] | None = None,
    exclude: Sequence[str] = (),
    sd: Mapping[str, str | float] | None = None,
    errors: Mapping[str, Sequence[str | float]] | None = None,
    intervals: Mapping[str, Sequence[str]] | None = None,
    replicates: Mapping[str, Sequence[str]] | None = None,
    validated: Mapping[str, str] | None = None,
    misclassified: Mapping[str, Sequence[str | float]] | None = None,
    reliability: Mapping[str, str | float] | None = None,
    df: Mapping[str, str | float] | None = None,
    draws: Mapping[str, Sequence[str]] | None = None,
    flags: Mapping[str, str | Sequence[str | float]] | None = None,
    limits: Mapping[str, str | float | Sequence[str | float]] | None = None,
    subject: str | None = None,
    categorical: Sequence[str] = (),
    reference: Mapping[str, str | float] | None = None,
    define: Mapping[str, str] | None = None,
    missing: Sequence[str | float] | Mapping[str, Any] = (),
    allow_missing: bool = False,
    error: str = "classical",
    used_label: bool | None = None,
    visits: bool = True,
) -> Columns:
    """Settles how a table's columns become features and labels.

    Columns that no option names are read as their cells show: numbers are exact, `<0.5` is a
    detection limit, `1.5 ± 0.2` a reading with its sd, and text a category. One column may have
    `sd`, `flags` and `limits` together. In the options from `sd` to `limits`, `{}` stands for any
    name: `sd={"{}": "{}_err"}`. To choose rows, or for successes out of trials, use
    `training_data`.

    Args:
        frame: The training table: pandas, polars or pyarrow.
        label: The outcome's column.
        formula: The model, such as "y ~ dose * sex + cr(age, df=4)", in which a dot is the default
            features. It chooses the features, and `Columns.terms` is then what `fit` takes.
        positive: The positive class, which is set against all the others.
        features: The features, in order; those of the options below are always used. By default,
            every column that has no other role.
        exclude: Columns to leave out of that default.
        sd: A value column to the column of its sds, or to one number. "15%" is that share of
            each reading, and "cv%" takes the percentages from the column `cv`.
        errors: A value column to its (lower, upper) errors.
        intervals: A new name to its (low, high) columns. An empty end is open.
        replicates: A new name to the columns of its repeated readings.
        validated: A column of readings to that of the truth, which is empty outside the validation
            rows. Rows with both and no label are an outside study.
        misclassified: A column of two categories to its (sensitivity, specificity): numbers or
            columns. Text is coded as a label's is.
        reliability: A value column to its reliability, as in `Gaussian`.
        df: A column that has an sd to that sd's degrees of freedom.
        draws: A new name to the columns of its draws or imputations. It needs `used_label`.
        flags: A value column to the column that marks its limits, with `<`, `>` or `U`. For other
            marks, follow that name with the codes that mean below the limit: ("censored", 1).
            A code after `>` means above it: ("limit_flag", 1, ">-1").
        limits: A value column to the limit of its cells such as `ND`: a column or a number.
            Other words for a non-detect may follow: (0.5, "trace").
        subject: For a long table, the column that says whose each row is. Numeric columns that
            vary within a subject are replicates.
        categorical: Columns whose values, even numbers, are categories exactly as spelled.
        reference: A column of categories to the one that the others are compared with.
        define: A new name to a formula over exact columns, such as "log(a / b)". Those leave the
            default features, as `Columns.notes` says. With a `formula`, if only ".", it may use
            uncertain columns too, and is then a term.
        missing: Codes that stand for an empty cell, such as -999; or a column to its own codes.
        allow_missing: Treat empty cells of exact columns, and readings whose error is empty, as
            unknown, instead of refusing them.
        error: "classical" or "berkson", as in `Gaussian`.
        used_label: Whether the label was used to make the `draws`, as in `Draws`.
        visits: False if the order of repeated readings means nothing, as in `Replicates`.

    Raises:
        ValueError: Naming the row, the column and the cause.

    Example:
        >>> table = pd.DataFrame({"x": [1, 2], "dx": [0.1, 0.3], "sex": ["f", "m"], "y": [0, 1]})
        >>> describe(table, label="y", sd={"x": "dx"}).names
        ['x', 'sex=m']
    """
    frame = as_pandas(frame)
    if frame.empty:
        raise ValueError("the table is empty")
    formulas, codes = tuple((define or {}).items()), missing_codes(frame, missing)
    if bool(draws) == (used_label is None):
        raise ValueError(
            "draws go with --used-label if the label was used to make them, as in multiple"
            " imputation, or else with --no-used-label (used_label= in Python). Give both or none"
        )
    formula, label = terms.split_label(formula, label)
    stated: dict[str, Any] = {"sd": sd, "errors": errors, "interval": intervals}
    stated |= {"replicates": replicates, "validated": validated, "misclassified": misclassified}
    stated |= {"reliability": reliability, "draws": draws, "flag": flags, "limit": limits}
    frame = without_codes(frame, codes, subject)
    as_terms: dict[str, ast.expr] = {}
    if formula is not None and formulas:
        shows_errors = functools.partial(_shows_errors, frame, allow_missing, subject)
        formulas, as_terms = terms.sort_definitions(
            frame, formulas, stated, (label, subject), shows_errors
        )
    made = [*(intervals or ()), *(replicates or ()), *(draws or ())]
    ancestors = definitions.ancestry(frame, formulas, made)
    frame = with_formulas(frame, formulas, training=True)
    exact_levels = {cells.find(frame, name) for name in cells.listed(categorical)}
    references = {cells.find(frame, name): level for name, level in (reference or {}).items()}
    label, subject = (name and cells.find(frame, name) for name in (label, subject))
    declared = declared_features(frame, stated)
    known, notes = [*frame.columns, *declared, *as_terms], list[str]()
    taken = {terms.find(known, name) for name in cells.listed(exclude)} | {label, subject}

    def default_names() -> list[str]:
        if features is not None:
            names = [terms.find(known, name) for name in cells.listed(features)]
            behind = terms.sources_of(as_terms)
            return list(dict.fromkeys([*names, *(n for n in declared if n not in behind)]))
        used = {source for name in ancestors for source in ancestors[name] - {name}}
        replaced = terms.replaced_columns(as_terms)
        names, consumed, found = _default_names(frame, declared, taken, used | replaced)
        notes.extend(found)
        if left_out := [
            n for n in dict.fromkeys([*consumed, *sorted(replaced)]) if n not in ancestors
        ]:
            notes.append(
                f"Left out of the features, because a definition uses them: {', '.join(left_out)}."
                " To keep them, list the features."
            )
        names = [*names, *declared, *(name for name in as_terms if name not in taken)]
        return [name for name in dict.fromkeys(names) if name not in replaced]

    parsed = None
    if formula is not None and (as_terms or formula != terms.EVERY_FEATURE):
        parsed = terms.resolve(formula, default_names, known, as_terms)
    names = default_names() if parsed is None else parsed.columns
    subjects = None if subject is None else frame[subject]

    def infer(name: str) -> Feature:
        column = frame[name]
        declares = name in exact_levels or isinstance(column.dtype, pd.CategoricalDtype)
        if declares or name in references or (kind := _kind_of_cells(column)) == "category":
            feature = _category(column, declares or name in references, name in exact_levels)
            return _with_reference(feature, references[name]) if name in references else feature
        return _measured(column, kind, allow_missing, subjects)

    inputs = tuple(declared.get(name) or infer(name) for name in names)
    inputs = with_freedom(frame, inputs, df)
    definitions.refuse_uncertain_sources(inputs, declared, ancestors)
    if unused := references.keys() - {each.name for each in inputs if each.kind == "category"}:
        raise ValueError(
            f"{unused.pop()!r} is not a categorical feature, so it has no reference level. For the"
            " label, name the positive class"
        )
    if constant := [feature.name for feature in inputs if not feature.names]:
        notes.append(f"Left out of the features, having one category: {', '.join(constant)}.")
    if repeated := [f.name for f in inputs if f.kind == "replicates" and f.name not in declared]:
        notes.append(f"Taken as repeated readings of each {subject}: {', '.join(repeated)}.")
    columns = Columns(inputs, None, formulas, subject, error, codes, allow_missing, tuple(notes))
    columns = dataclasses.replace(columns, used_label=bool(used_label), visits=bool(visits))
    if parsed is not None:
        columns = dataclasses.replace(columns, terms=terms.over_features(parsed, inputs))
    check_features(columns, label)
    if label is None:
        return columns
    table = Observations(frame, subject)
    outcome = table.single(label)
    if (outside := columns.outside_rows(table, label)).any():
        outcome = outcome[~table.of_observations(outside)]
        count = len(table.index) - len(outcome)
        notes.append(f"Taken as an outside validation study, having no {label}: {count:,} rows.")
    if positive is None and label not in exact_levels and features is None and subject is None:
        totals = (
            frame[n][~outside] for n in columns.sources if _TRIALS_NAME.fullmatch(cells.fold(n))
        )
        refuse_successes(outcome, totals)
    found = read_label(outcome, positive, label in exact_levels)
    if found.num_classes and label not in exact_levels and all(map(str.isdecimal, found.classes)):
        notes.append(f"Each value of {label} is a class. If it counts successes, use --trials.")
    return dataclasses.replace(columns, label=found, notes=tuple(notes))


def check_features(columns: Columns, label: str | None) -> None:
    if label in columns.sources:
        raise ValueError(f"column {label!r} cannot be both the label and a feature")
    if len({len(each.sources) for each in columns.inputs if each.kind == "draws"}) > 1:
        raise ValueError("every feature of draws needs the same number of columns")
    if not columns.names:
        raise ValueError("no column is left to be a feature")
    if len(set(columns.names)) < len(columns.names):
        raise ValueError(f"two features have the same name, among {cells.listing(columns.names)}")


def _default_names(
    frame: pd.DataFrame,
    declared: dict[str, Feature],
    taken: Collection[str | None],
    used: Collection[str],
) -> tuple[list[str], list[str], list[str]]:
    """The features in the table's order, the columns that formulas took out of them, and notes."""
    owner = {source: feature.name for feature in declared.values() for source in feature.columns}
    spare = [name for name in frame.columns if name not in taken and name not in owner]
    free, consumed = [n for n in spare if n not in used], [n for n in spare if n in used]
    notes = companions.check_companions(frame, free, {*free, *declared}, consumed)
    kept = set(free) | set(owner)
    return [owner.get(name, name) for name in frame.columns if name in kept], consumed, notes


def _shows_errors(frame: pd.DataFrame, allow_missing: bool, subject: str | None, name: str) -> bool:
    """Whether a column that no option names would be an uncertain feature."""
    column = frame[name]
    if (kind := _kind_of_cells(column)) == "category":
        return False
    subjects = subject and frame[cells.find(frame, subject)]
    kind = _measured(column, kind, False, subjects).kind
    return kind != "exact" or (allow_missing and column.isna().any())


def _category(column: pd.Series, declared: bool, exact: bool) -> Feature:
    name, count = str(column.name), column.nunique()
    identifies = count > min(_MAX_UNDECLARED_LEVELS, max(len(column) // 2, 5))
    if count > MAX_LEVELS or (identifies and not declared):
        raise ValueError(
            f"column {name!r} holds {count:,} different texts, too many for categories: leave it"
            f" out with {cells.option('exclude', name)}, or with up to {MAX_LEVELS:,} declare it"
            " categorical"
        )
    return Feature(name, "category", (name,), tuple(cells.find_levels(column, exact)))


def _with_reference(feature: Feature, level: str | float) -> Feature:
    levels = list(feature.levels)
    levels.insert(0, levels.pop(cells.level_position(feature.name, levels, level, "category")))
    return dataclasses.replace(feature, levels=tuple(levels))


def _measured(
    column: pd.Series, kind: str, allow_missing: bool, subjects: pd.Series | None
) -> Feature:
    if kind == "exact":
        if subjects is not None and column.groupby(pd.factorize(subjects)[0]).nunique().max() > 1:
            companions.refuse_visit_numbers(column, subjects)
            kind = "replicates"
        elif allow_missing:
            kind = "incomplete"
    return Feature(str(column.name), kind, (str(column.name),))


def _kind_of_cells(column: pd.Series) -> str:
    if column.isna().all():
        raise ValueError(f"column {column.name!r} is empty: exclude it")
    if cells.is_numeric(column):
        return "exact"
    if cells.matching(column, cells.PLUS_MINUS).any():
        return "plus-minus-limits" if censoring.marks_limit(column).any() else "plus-minus"
    is_number = ~np.isnan(cells.loose_numbers(column))
    is_limit = censoring.marks_limit(column)
    looks_measured = cells.matching(column, _STARTS_AS_NUMBER) & ~cells.matching(column, _BAND)
    if is_limit.any():  # By itself, J is as likely to mean joules as an estimate.
        is_number |= cells.matching(column, censoring.ESTIMATED)
    if not (is_number | looks_measured).any():
        return "category"
    # One stray cell must not turn a column of numbers into categories.
    remedies = "correct it, exclude the column, or declare it categorical"
    if not is_number.any():  # Such as `5 U` and `10 U`, which are then doses rather than limits.
        cells.refuse_text(column, looks_measured, remedies)
    censoring.refuse_text(column, ~is_number & ~is_limit & column.notna(), remedies)
    return "limits" if is_limit.any() else "exact"
