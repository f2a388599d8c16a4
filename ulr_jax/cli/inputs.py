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


class Data(NamedTuple):
    """A training set. `columns` has no inputs if the file was a matrix."""

    X: Any
    y: np.ndarray
    columns: frames.Columns
    weights: np.ndarray | None = None
    groups: np.ndarray | None = None
    index_base: int | None = None


def check_outputs(
    inputs: Iterable[str | Path | None], tables: Sequence[str | None], model: str | None = None
) -> None:
    """Refuses, before any work, outputs that cannot be written or that would destroy a file."""
    outputs = [path for path in (*tables, model) if path is not None]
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
            if path != model:
                table_format(path)


def format_of(path: str, arguments: Namespace) -> str:
    with blaming(path):
        return arguments.format or files.format_of(path)


def read_table(path: str, arguments: Namespace, text: Iterable[str | None]) -> pd.DataFrame:
    options = ("format", "separator", "decimal", "header", "encoding", "sheet")
    given = {name: getattr(arguments, name) for name in options}
    return files.read_table(path, text=list(filter(None, text)), **given)


def read_data(path: str, arguments: Namespace, **uncertainty: Any) -> Data:
    """A training file. `uncertainty` holds further options of `frames.describe`."""
    format = format_of(path, arguments)
    if format in TABLE_FORMATS:
        return _table_data(path, arguments, uncertainty)
    by_column = ("label", "features", "exclude", "categorical", "define", "weights", "groups")
    given = {name: getattr(arguments, name) for name in by_column} | uncertainty
    if unusable := [name for name, value in given.items() if value]:
        raise ValueError(
            f"{path}: has no named columns, so the {unusable[0]} option does not apply"
        )
    label_file = path
    if format == "libsvm":
        X, y, base = files.read_libsvm(path)
    else:
        if (label_file := getattr(arguments, "labels", "")) in (None, ""):
            raise ValueError(f"{path}: a Matrix Market file needs fit's --labels")
        X, base = files.read_matrix_market(path), 1
        y = files.read_matrix_market(label_file)
        if min(y.shape) != 1 or max(y.shape) != X.shape[0]:
            raise ValueError(f"{label_file}: expected {X.shape[0]:,} × 1 labels, got {y.shape}")
        y = y.toarray() if hasattr(y, "toarray") else y
    with blaming(label_file):
        column = pd.Series(y.ravel(), range(1, y.size + 1), name="label")
        label = frames.labels.read_label(column, arguments.positive)
        return Data(X, label.encode(column), frames.Columns((), label), index_base=base)


def _table_data(path: str, arguments: Namespace, uncertainty: dict[str, Any]) -> Data:
    table = read_table(path, arguments, (arguments.groups, uncertainty.get("subject")))
    with blaming(path):
        if arguments.label is None:
            raise ValueError(f"name the outcome with --label: {cells.listing(table.columns)}")
        columns = frames.describe(
            table,
            label=arguments.label,
            positive=arguments.positive,
            features=arguments.features,
            exclude=[
                *filter(None, (*(arguments.exclude or ()), arguments.weights, arguments.groups))
            ],
            categorical=arguments.categorical or (),
            define=dict(arguments.define or ()),
            **uncertainty,
        )
        weights = groups = None
        if arguments.weights:
            column = columns.column(table, arguments.weights)
            weights = cells.numbers(column)
            cells.refuse(column, ~(weights >= 0), "is not a weight, which is 0 or more")
        if arguments.groups:
            column = columns.column(table, arguments.groups)
            cells.refuse(column, column.isna(), "names no group")
            groups = pd.factorize(column)[0]
        return Data(columns.features(table), columns.labels(table), columns, weights, groups)


def headline(name: str, data: Data) -> str:
    """The size of a data set, and which class is which."""
    label = data.columns.label
    rows, width = data.X.shape
    line = f"{name}: {rows:,} observations, {width:,} feature{'s' * (width != 1)}"
    if label is None:
        return line
    if label.num_classes:
        return f"{line}; {label.name} has {label.num_classes} classes"
    return f"{line}; {label.name} = {label.classes[1]} (positive) against {label.classes[0]}"
