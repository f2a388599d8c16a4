"""From file names and column options to data. Nothing here loads JAX for exact features."""

import itertools
import os
from argparse import Namespace
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ulr_jax import files, frames
from ulr_jax.files.errors import blaming
from ulr_jax.files.formats import TABLE_FORMATS, table_format
from ulr_jax.frames import cells

# Each NAME=... option of uncertainty, and its keyword in `frames`.
_BY_NAME = {"interval": "intervals", "flag": "flags", "limit": "limits"}
_BY_NAME |= {name: name for name in ("sd", "errors", "replicates", "draws")}
_BY_NAME |= {name: name for name in ("validated", "misclassified", "reliability", "df")}
_NEGATIVE = ("used_label", "visits")  # For these, False is not the default.
_FIT_OPTIONS = (
    *("l1", "l2", "standardize", "firth", "sensitivity", "specificity"),
    *("multiclass", "method", "solver", "max_steps", "points"),
)


class Data(NamedTuple):
    """A training set. `columns` has no inputs if the file was a matrix."""

    X: Any
    y: np.ndarray
    columns: frames.Columns
    weights: np.ndarray | None = None
    groups: np.ndarray | None = None
    index_base: int | None = None
    notes: tuple[str, ...] = ()
    strata: np.ndarray | None = None


def check_outputs(
    inputs: Iterable[str | Path | None],
    tables: Sequence[str | None],
    others: Sequence[str | None] = (),
) -> None:
    """Refuses, before any work, outputs that cannot be written or that would destroy a file."""
    outputs = [path for path in (*tables, *others) if path is not None]
    for path, source in itertools.product(outputs, filter(None, inputs)):
        if os.path.isfile(path) and os.path.exists(source) and os.path.samefile(path, source):
            raise ValueError(f"{path}: this is an input, and will not be overwritten")
    if len(set(map(os.path.realpath, outputs))) < len(outputs):
        raise ValueError(f"{outputs[0]}: two outputs cannot share a file")
    for path in outputs:
        with blaming(path):
            folder = os.path.dirname(os.path.realpath(path))
            if os.path.isdir(path) or not path:
                raise ValueError("this is a folder; name a file")
            if not os.access(path if os.path.exists(path) else folder, os.W_OK):
                raise ValueError("cannot be written" if os.path.isdir(folder) else "no such folder")
            if path in tables:
                table_format(path, writing=True)


def format_of(path: str, arguments: Namespace) -> str:
    with blaming(path):
        return arguments.format or files.format_of(path)


def read_table(path: str, arguments: Namespace, text: Iterable[str | None]) -> pd.DataFrame:
    options = ("format", "separator", "decimal", "header", "names", "encoding", "sheet")
    given = {name: getattr(arguments, name) for name in options}
    given["skip_rows"] = arguments.skip_rows or ()
    return files.read_table(path, text=list(filter(None, text)), **given)


def read_training_data(arguments: Namespace, **further: Any) -> Data:
    """The file of `fit` or `cv`, with its uncertainty."""
    return read_data(
        arguments.data,
        arguments,
        **{keyword: by_name(arguments, option) for option, keyword in _BY_NAME.items()},
        formula=arguments.formula or ("." if arguments.define else None),
        subject=arguments.subject,
        trials=arguments.trials,
        allow_missing=arguments.allow_missing,
        error="berkson" if arguments.berkson else None,
        used_label=arguments.used_label,
        visits=False if arguments.unordered else None,
        **further,
    )


def fit_options(arguments: Namespace, data: Data) -> dict[str, Any]:
    """The keywords of `ulr.fit`, apart from its key."""
    label = data.columns.label
    given = {name: getattr(arguments, name) for name in _FIT_OPTIONS}
    return given | {
        "terms": data.columns.terms,
        "weights": data.weights,
        "num_classes": label and label.num_classes,
    }


def read_data(path: str, arguments: Namespace, **further: Any) -> Data:
    """A training file. `further` holds options of `frames.training_data` that `sweep` lacks."""
    options = column_options(arguments) | {
        name: value
        for name, value in further.items()
        if value or (name in _NEGATIVE and value is False)
    }
    format = format_of(path, arguments)
    if format in TABLE_FORMATS:
        return _table_data(path, arguments, options)
    if options:
        unusable = next(iter(options)).replace("_", "-")
        raise ValueError(f"{path}: has no named columns, so the {unusable} option does not apply")
    label_file = path
    if format == "libsvm":
        X, y, base = files.read_libsvm(path)
    else:
        if (label_file := getattr(arguments, "labels", "")) in (None, ""):
            raise ValueError(f"{path}: a Matrix Market file needs --labels, of fit or cv")
        X, base = files.read_matrix_market(path), 1
        y = files.read_matrix_market(label_file)
        if min(y.shape) != 1 or max(y.shape) != X.shape[0]:
            raise ValueError(f"{label_file}: expected {X.shape[0]:,} × 1 labels, got {y.shape}")
        y = y.toarray() if hasattr(y, "toarray") else y
    with blaming(label_file):
        column = pd.Series(y.ravel(), range(1, y.size + 1), name="label")
        label = frames.labels.read_label(column, arguments.positive)
        return Data(X, label.encode(column), frames.Columns((), label), index_base=base)


def _table_data(path: str, arguments: Namespace, options: dict[str, Any]) -> Data:
    table = read_table(path, arguments, map(options.get, ("groups", "strata", "subject")))
    with blaming(path):
        data = frames.training_data(table, positive=arguments.positive, **options)
    return Data(
        data.X,
        data.y,
        data.columns,
        data.weights,
        data.groups,
        notes=data.notes,
        strata=data.strata,
    )


def column_options(arguments: Namespace) -> dict[str, Any]:
    """The options of `frames.training_data` that `fit` and `sweep` share, where given."""
    missing: dict[str, list[str]] = {}
    for name, codes in arguments.missing or ():
        missing.setdefault(name, []).extend(codes)
    as_given = ("label", "features", "exclude", "categorical", "weights", "groups")
    options = {name: getattr(arguments, name) for name in (*as_given, "drop_incomplete")}
    options |= {name: by_name(arguments, name) for name in ("define", "reference")}
    options |= {"missing": missing, "where": condition(arguments)}
    return {name: value for name, value in options.items() if value}


def by_name(arguments: Namespace, option: str) -> dict[str, Any]:
    """The entries of a NAME=... option, which may be repeated but not for one name."""
    entries: dict[str, Any] = {}
    for name, value in getattr(arguments, option) or ():
        if entries.setdefault(name, value) != value:
            # Two patterns, such as {}={}_sd and {}={}_err, are also two entries for one name.
            raise ValueError(
                f"--{option} is given twice for {name!r}: keep one, or name each column"
            )
    return entries


def condition(arguments: Namespace) -> str | None:
    """Every --where, as one."""
    parts = arguments.where or []
    return " and ".join(f"({part})" if len(parts) > 1 else part for part in parts) or None


def headline(name: str, data: Data) -> str:
    """The size of a data set and which class is which; then what was left out of it."""
    label = data.columns.label
    rows, width = data.X.shape
    line = f"{name}: {rows:,} observations, {width:,} feature{'s' * (width != 1)}"
    if label is not None:
        if label.trials is not None:
            line += f"; {label.name} counts successes out of {cells.spelling(label.trials)}"
        elif label.num_classes:
            line += f"; {label.name} has {label.num_classes} classes"
        else:
            line += f"; {label.name} = {label.classes[1]} (positive) against {label.classes[0]}"
    return "\n".join([line, *data.notes])
