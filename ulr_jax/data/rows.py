"""Checks that arguments which label their rows agree on them."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np

from ulr_jax.data.tables import Labelled, RowLabels, row_labels


def check_rows(**arguments: Any) -> RowLabels:
    """Refuses arguments whose row labels differ, and returns the labels that they share.

    Rows are never reordered: results come back by position, and would not say in whose order.
    An index of 0, 1, 2, ... only numbers the rows, so it goes with any labels but its own in
    another order. Arguments of unequal length are left to the check of shapes.
    """
    labelled = {
        name: labels
        for name, value in arguments.items()
        if value is not None and (labels := row_labels(value)) is not None
    }
    if not labelled:
        return None
    for (first, ours), (second, theirs) in itertools.combinations(labelled.items(), 2):
        if len(ours) != len(theirs) or ours.equals(theirs):
            continue
        ours, theirs = ours.to_flat_index(), theirs.to_flat_index()
        shuffled = bool(ours.isin(theirs).all() and theirs.isin(ours).all())
        if shuffled or not (_only_numbers(ours) or _only_numbers(theirs)):
            _refuse(first, ours, second, theirs, shuffled, arguments[second])
    given = list(labelled.values())
    return next((labels for labels in given if not _only_numbers(labels)), given[0])


def check_fit_rows(X: Any, y: Any, options: Mapping[str, Any], **others: Any) -> None:
    """`check_rows`, for a function that passes `fit`'s options on and has rows of its own."""
    check_rows(X=X, y=y, weights=options.get("weights"), offset=options.get("offset"), **others)


def _only_numbers(labels: RowLabels) -> bool:
    return labels.dtype.kind in "iu" and np.array_equal(labels, np.arange(len(labels)))


def _refuse(
    first: str, ours: RowLabels, second: str, theirs: RowLabels, shuffled: bool, value: Any
) -> None:
    pairs = enumerate(zip(map(repr, ours.tolist()), map(repr, theirs.tolist()), strict=True))
    differences = ((row, one, other) for row, (one, other) in pairs if one != other)
    # Equal labels can sit in indexes of unequal types, such as int64 and pandas' Int64.
    if (difference := next(differences, None)) is None:
        return
    row, one, other = difference
    problem = "its rows in another order than" if shuffled else "other row labels than"
    remedy = "Take both from one table"
    if shuffled and theirs.is_unique:
        remedy = f"Reorder it with {second}.loc[{first}.index]"
    within = " (on the data frames that it was made from)" if isinstance(value, Labelled) else ""
    raise ValueError(
        f"{second} has {problem} {first}: row {row} is {one} in {first}, but {other} in {second}."
        f" {remedy}; or, if the rows already belong together by position, say so with"
        f" {second}.set_axis({first}.index){within}"
    )
