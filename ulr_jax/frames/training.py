"""`training_data`: from a raw table to all that a fit takes, row for row."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ulr_jax.frames import cells
from ulr_jax.frames.choosing import check_features, describe
from ulr_jax.frames.columns import Columns
from ulr_jax.frames.declaring import column_or_number
from ulr_jax.frames.labels import Label, refuse_successes
from ulr_jax.frames.rows import complete_rows, rows_where
from ulr_jax.frames.tables import Table, as_pandas, missing_codes
from ulr_jax.frames.terms import split_label


class TrainingData(NamedTuple):
    """What `training_data` returns.

    Attributes:
        X: Named features.
        y: Codes for `columns.label.classes`, or proportions.
        columns: Makes the same features from other tables, of which it keeps every row.
        weights: For `fit` and `summary`; or None.
        groups, strata: For `summary`; or None.
        rows: Each observation's label in the table's index, or its subject.
        notes: Which rows and columns were left out, a sentence or two each.
    """

    X: Any
    y: np.ndarray
    columns: Columns
    weights: np.ndarray | None = None
    groups: np.ndarray | None = None
    strata: np.ndarray | None = None
    rows: pd.Index | None = None
    notes: tuple[str, ...] = ()

    @property
    def terms(self) -> str | None:
        """For `fit`, if a formula was given."""
        return self.columns.terms


def training_data(
    frame: Table,
    *,
    label: str | None = None,
    formula: str | None = None,
    where: str | None = None,
    drop_incomplete: bool = False,
    trials: str | float | None = None,
    weights: str | None = None,
    groups: str | None = None,
    strata: str | None = None,
    **options: Any,
) -> TrainingData:
    """Chooses a table's rows, describes its columns, and reads both.

    Args:
        frame: The training table: pandas, polars or pyarrow.
        label: The outcome's column.
        formula: As in `describe`. It may name the label.
        where: Keep the rows in which this formula holds, such as "age >= 18 and site != 'B'".
        drop_incomplete: Drop rows that lack a label, weight, group or feature. With
            `allow_missing`, rows that lack only numeric features are kept.
        trials: The column of the numbers of trials, or one number. The label then counts the
            successes among them.
        weights: The column that says how many times each row counts.
        groups: The column whose equal values mark rows that are not independent.
        strata: The column of a survey's strata.
        **options: Those of `describe`.

    Raises:
        ValueError: Naming the row, the column and the cause.

    Example:
        >>> table = pd.DataFrame({"dose": [0, 1, 2, None], "dead": [1, 2, 4, 4], "n": 5})
        >>> data = training_data(table, label="dead", trials="n", drop_incomplete=True)
        >>> data.y.tolist(), data.weights.tolist()
        ([0.2, 0.4, 0.8], [5.0, 5.0, 5.0])
        >>> data.notes
        ('Dropped 1 of 4 rows as incomplete. Missing: dose in 1.',)
    """
    frame, (options["formula"], label) = as_pandas(frame), split_label(formula, label)
    if label is None:
        raise ValueError(f"name the outcome with --label: {cells.listing(frame.columns)}")
    # Enough to compute any column, before the rows that settle the features are known.
    bare = Columns(
        (),
        formulas=tuple((options.get("define") or {}).items()),
        subject=options.get("subject"),
        missing=missing_codes(frame, options.get("missing", ())),
    )
    notes = []
    if where is not None:
        frame, note = rows_where(frame, bare, where, training=True)
        notes.append(note)
    roles = bare.computed(frame, (label, trials, weights, groups, strata))
    label = cells.find(roles, label)
    trials = None if trials is None else column_or_number(roles, trials)
    others = [name for name in (trials, weights, groups, strata) if isinstance(name, str)]
    options["exclude"] = [*cells.listed(options.get("exclude", ())), label, *others]
    if drop_incomplete:
        frame, note = complete_rows(frame, describe(frame, **options), [label, *others])
        notes.append(note)

    table = bare.observations(frame, [label, *others])
    if trials is None:
        classes = {cells.find(table.frame, n) for n in cells.listed(options.get("categorical", ()))}
        if weights is not None and options.get("positive") is None and label not in classes:
            refuse_successes(table.single(label), [table.single(weights)])
        columns = describe(frame, label=label, **options)
    else:
        if options.get("positive") is not None:
            raise ValueError("successes out of trials have no positive class to choose")
        if weights is not None and cells.find(roles, weights) == trials:
            raise ValueError(f"the trials already count each row {trials!r} times: give no weights")
        outcome = Label(label, ("failure", "success"), (), trials)
        columns = dataclasses.replace(describe(frame, **options), label=outcome)
        check_features(columns, label)
    X, y = columns.features(frame), columns.labels(frame)

    counts = None if weights is None else _weights(table.single(weights))
    clusters = None if groups is None else _groups(table.single(groups))
    if trials is not None:
        counts = cells.numbers(table.single(trials)) * (1 if counts is None else counts)
        if columns.uncertain and groups is None and weights is None:
            # A row's trials share one true value, so given only its reading they are correlated.
            clusters = np.arange(len(y))
    layers = None if strata is None else _groups(table.single(strata))
    notes += columns.notes
    return TrainingData(X, y, columns, counts, clusters, layers, table.index, tuple(notes))


def _weights(column: pd.Series) -> np.ndarray:
    cells.refuse(column, column.isna(), f"is not a weight: fill it, or {cells.DROP_INCOMPLETE}")
    weights = cells.numbers(column)
    cells.refuse(column, weights < 0, "is not a weight, which is 0 or more")
    return weights


def _groups(column: pd.Series) -> np.ndarray:
    cells.refuse(column, column.isna(), f"names no group: fill it, or {cells.DROP_INCOMPLETE}")
    return pd.factorize(column)[0]
