"""Matches arguments that are labelled by feature or by class. Labels are honoured or refused."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ulr_jax.data.rows import check_rows
from ulr_jax.data.tables import (
    Names,
    RowLabels,
    column_labels,
    column_names,
    numbered,
    row_labels,
    take_columns,
    to_numbers,
)


def read_labels(
    X: Any, y: Any, weights: Any, offset: Any, penalty_factor: Any, terms: Names = None
) -> tuple[Names, Any]:
    """Checks the labels on a fit's arguments.

    Returns:
        The features' names, and `penalty_factor` in their order, or in that of the `terms`.
    """
    _refuse_series(X)
    check_rows(X=X, y=y, weights=weights, offset=offset)
    names, targets = column_names(X), column_names(y, "y")
    if offset is not None:
        _check_targets("offset", column_labels(offset, "offset"), targets)
    if penalty_factor is not None:
        if column_labels(penalty_factor, "penalty_factor"):
            _check_targets("penalty_factor", _index_labels(penalty_factor), targets)
        penalty_factor = by_feature(penalty_factor, "penalty_factor", terms or names)
    return names, penalty_factor


def select_features(X: Any, names: Names, **others: Any) -> Any:
    """`X` with a fitted model's columns in its order, after a check of all the rows' labels."""
    _refuse_series(X)
    check_rows(X=X, **others)
    if (offset := others.get("offset")) is not None:
        _check_targets("offset", column_labels(offset, "offset"), None)
    labels = column_labels(X)
    if labels is None or labels == names:
        return X
    if names is None:
        if _shuffled(labels, numbered(len(labels))):
            raise ValueError(
                "X has its numbered columns out of order, and the model has no names to match them"
                " with: pass X.sort_index(axis=1), or X.to_numpy() to go by position"
            )
        return X
    present = set(labels)
    missing = [name for name in names if name not in present]
    if not missing:
        return take_columns(X, names)
    if column_names(X) is None:
        return X
    raise ValueError(f"X lacks the model's columns {missing}")


def _refuse_series(X: Any) -> None:
    if hasattr(type(X), "to_frame"):
        raise ValueError(
            f"X must have shape (rows, features), got {X.shape}; for one feature, pass"
            " X.to_frame(), and for one row of pandas, [X]"
        )


def _check_targets(name: str, labels: Names, targets: Names) -> None:
    """A model keeps no names of targets, so a prediction could not repeat a reordering."""
    if labels is not None and _shuffled(labels, wanted := targets or numbered(len(labels))):
        raise ValueError(
            f"{name} has its classes or targets in the order {_some(labels)}: put them in the order"
            f" {_some(wanted)}"
        )


def by_feature(
    value: Any, name: str, names: Names, *, errors: bool = False, absent: float | None = None
) -> Any:
    """A series, dict or data frame as an array whose last axis follows `names`.

    Input without labels comes back as it is.

    Args:
        value: The argument.
        name: What to call it in a message.
        names: The features' names, if they have any.
        errors: Whether the labels may be the names of error columns, such as `dose_sd`.
        absent: The number for a feature that is left out; by default none may be.
    """
    in_columns = column_labels(value, name)
    labels = in_columns or _index_labels(value)
    if labels is None:
        return value
    wanted = names or numbered(len(labels))
    places = _places(labels, wanted, errors, absent is not None)
    if places is None:
        unnamed = labels == numbered(len(labels)) and not isinstance(value, Mapping)
        # A lone column cannot be swapped, and a table beside a bare array has nothing to match.
        by_position = in_columns and (names is None or (errors and len(labels) == len(names) == 1))
        # A series of another length, such as one error for each row, has the wrong shape.
        misshapen = not in_columns and len(labels) > len(wanted) and set(labels).isdisjoint(wanted)
        if unnamed or by_position or (misshapen and not isinstance(value, Mapping)):
            return value
        raise _mismatch(name, labels, names, isinstance(value, Mapping))
    if isinstance(value, Mapping):
        columns = [to_numbers(part, f"{name}[{key!r}]") for key, part in value.items()]
        if len({column.shape for column in columns} - {()}) > 1:
            shapes = [column.shape for column in columns]
            raise ValueError(f"{name} must hold numbers, or columns of one length, got {shapes}")
        array = np.stack(np.broadcast_arrays(*columns), axis=-1)
    else:
        array = to_numbers(value, name)
    if absent is not None and -1 in places:
        return np.where(np.array(places) < 0, absent, array[..., places])
    return array if places == list(range(len(places))) else array[..., places]


def by_pair(cov: Any, name: str, names: Names) -> Any:
    """A covariance table, or a list of them, with both axes following `names`."""
    if isinstance(cov, list | tuple):
        return [by_pair(one, name, names) for one in cov]
    columns = column_labels(cov, name)
    if columns is None or len(columns) != len(cov):
        return cov
    plain, rows = numbered(len(columns)), _index_labels(cov)
    # An axis without labels follows the other.
    if rows is None or (rows == plain and not _shuffled(columns, plain)):
        rows = columns
    elif columns == plain and not _shuffled(rows, plain):
        columns = rows
    if names is None or (columns == plain and not _shuffled(names, plain)):
        names = plain if _shuffled(columns, plain) else columns
    places = []
    for labels in (rows, columns):
        places.append(_places(labels, names, errors=True, partial=False))
        if places[-1] is None:
            raise _mismatch(name, labels, names, False)
    return to_numbers(cov, name)[places[0]][:, places[1]]


def by_class(class_weight: Any, classes: Any) -> Any:
    """Weights that are labelled by class, as a list in the order of `classes`; others as given."""
    if not isinstance(class_weight, Mapping) and row_labels(class_weight) is None:
        return class_weight
    try:
        wanted = np.asarray(classes).tolist()
    except TypeError:
        raise ValueError(
            "class_weight cannot be matched by label while y is traced: pass an array with one"
            " weight for each class, in their order"
        ) from None
    weights = dict(class_weight.items())
    if len(class_weight) == len(wanted) and all(label in weights for label in wanted):
        return [weights[label] for label in wanted]
    if not isinstance(class_weight, Mapping) and list(weights) == list(range(len(wanted))):
        return class_weight
    raise ValueError(
        f"class_weight is labelled {_some(list(weights))}, but the classes are {_some(wanted)}:"
        " label it with those, or pass a list of weights in their order"
    )


def is_labelled(value: Any) -> bool:
    """Whether a series, dict or data frame names its features, and does not only number them."""
    labels = column_labels(value) or _index_labels(value)
    return labels is not None and labels != numbered(len(labels))


def per_row(errors: Any, name: str) -> dict[str, Any]:
    """The parts of an argument of errors whose index labels rows; that of a series does not."""
    if isinstance(errors, Mapping):
        return {f"{name}[{key!r}]": part for key, part in errors.items()}
    return {} if column_labels(errors, name) is None else {name: errors}


def _index_labels(value: Any) -> Names:
    labels = value.keys() if isinstance(value, Mapping) else row_labels(value)
    return None if labels is None else tuple(map(str, labels))


def _shuffled(labels: Sequence[str], names: Sequence[str]) -> bool:
    return labels != names and sorted(labels) == sorted(names)


def _places(
    labels: Sequence[str], names: Sequence[str], errors: bool, partial: bool
) -> list[int] | None:
    """Each name's place among `labels`, or -1 if it is left out; None if they do not match."""
    spellings: list[tuple[Sequence[Any], Sequence[Any]]] = [(labels, names)]
    if errors and len(labels) == len(names):
        # Every label must add the same text to its name, so that no pairing is a guess.
        affixes = (labels[0].partition(name)[::2] for name in names if name and name in labels[0])
        spellings += [(labels, [start + name + end for name in names]) for start, end in affixes]
        spellings.append((_stems(labels), _stems(names)))
    for theirs, ours in spellings:
        place = {label: at for at, label in enumerate(theirs)}
        complete = partial or len(place) == len(ours)
        if len(place) == len(theirs) and place.keys() <= set(ours) and complete:
            return [place.get(name, -1) for name in ours]
    return None


def _stems(labels: Sequence[str]) -> list[tuple[str, ...]]:
    """Each label's words, less those that all begin or end with: `dose_low` pairs `dose_high`."""
    words = [tuple(re.findall(r"[^\W_]+", label)) for label in labels]
    for end, rest in ((-1, slice(-1)), (0, slice(1, None))):
        while min(map(len, words)) > 1 and len({one[end] for one in words}) == 1:
            words = [one[rest] for one in words]
    return words


def _mismatch(name: str, labels: Sequence[str], names: Names, is_dict: bool) -> ValueError:
    plain = f"list({name}.values())" if is_dict else f"np.asarray({name})"
    if names is None:
        problem = "the features have no names: pass them as a data frame"
    else:
        problem = f"the features are {_some(names)}: label it with those"
    return ValueError(
        f"{name} is labelled {_some(labels)}, but {problem}; or, if it has one entry for each"
        f" feature and in their order, pass {plain}"
    )


def _some(labels: Sequence[Any], most: int = 8) -> str:
    return f"[{', '.join(map(repr, labels[:most]))}{', ...' if len(labels) > most else ''}]"


def read_errors(tables: Mapping[str, Any], names: Names) -> tuple[dict[str, Any], RowLabels]:
    """Lines up the tables that describe the same cells as the first, such as their error bars.

    Args:
        tables: By argument name, the readings first.
        names: What the caller calls the columns, which the others may be labelled with too.

    Returns:
        The tables after the first, in the order of its columns; and the rows' labels.
    """
    (first, readings), *others = tables.items()
    own = column_names(readings, first) or names
    with_rows, matched = {first: readings}, {}
    for name, table in others:
        labels = column_labels(table, name)
        renamed = names and set(labels or _index_labels(table) or ()) == set(names)
        wanted = names if renamed else own
        if name == "cov":
            matched[name] = by_pair(table, name, wanted)
            continue
        with_rows |= per_row(table, name)
        matched[name] = by_feature(table, name, wanted, errors=True)
        if own is None and labels and not _shuffled(labels, numbered(len(labels))):
            own = column_names(table, name)
    return matched, check_rows(**with_rows)
