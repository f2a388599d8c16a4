"""`ulr-jax predict`."""

import dataclasses
import sys
from argparse import Namespace
from typing import Any

import numpy as np
import pandas as pd

import ulr_jax as ulr
from ulr_jax import files, frames
from ulr_jax.cli import inputs, terminal
from ulr_jax.files.errors import blaming
from ulr_jax.files.formats import TABLE_FORMATS
from ulr_jax.files.writing import write_delimited
from ulr_jax.fitting.storage import load_with_metadata
from ulr_jax.frames.cells import fold
from ulr_jax.frames.rows import complete_rows, rows_where
from ulr_jax.frames.saving import damaged, saved_columns


def run(arguments: Namespace) -> None:
    inputs.check_outputs((arguments.model, arguments.data), (arguments.output,))
    model, metadata = load_with_metadata(arguments.model)
    if "columns" in metadata:
        columns = saved_columns(arguments.model, model, metadata)
    elif model.method is None:
        names = model.feature_names or ()
        columns = frames.Columns(tuple(frames.Feature(name, "exact", (name,)) for name in names))
    else:
        raise ValueError(
            f"{arguments.model}: does not say which columns hold the errors; save it with"
            " ulr_jax.frames.save"
        )
    if (base := metadata.get("index_base")) not in (None, 0, 1):
        raise damaged(arguments.model, f"its indices start at {base!r}")
    with blaming(arguments.data):
        X, kept = _read(arguments, columns, model.coef.shape[-1], base)
        results = _predictions(model, X, columns.label)
    if clash := set(kept) & set(results):
        raise ValueError(f"--keep cannot name {clash.pop()!r}, which is a column of the output")
    table = pd.DataFrame(kept | results)
    if arguments.output:
        files.write_table(arguments.output, table)
    else:
        write_delimited(sys.stdout, table)


def _read(
    arguments: Namespace, columns: frames.Columns, width: int, base: int | None
) -> tuple[Any, dict[str, Any]]:
    """The features, and the columns to copy."""
    format = inputs.format_of(arguments.data, arguments)
    if format in TABLE_FORMATS:
        if not columns.inputs:
            raise ValueError("the model has no column names, so it takes LIBSVM or Matrix Market")
        names = [name for name in (columns.subject, *(arguments.keep or ())) if name]
        table = inputs.read_table(arguments.data, arguments, set(names) - set(columns.sources))
        if where := inputs.condition(arguments):
            table, note = rows_where(table, columns, where, training=False)
            terminal.tell(note)
        if arguments.drop_incomplete:
            table, note = complete_rows(table, columns)
            terminal.tell(note)
        # Empty rows are passed over, so each prediction says which row it is for.
        kept = {} if columns.subject else {"row": table.index.to_numpy()}
        as_written = dataclasses.replace(columns, missing=())  # An id may well be 999.
        for name in names:
            computed = any(fold(name) == fold(defined) for defined, _ in columns.formulas)
            column = (columns if computed else as_written).column(table, name)
            kept[str(column.name)] = column.array
        return columns.features(table), kept
    if columns.inputs or arguments.keep or arguments.where or arguments.drop_incomplete:
        raise ValueError("has no named columns, which the model or an option needs")
    if format == "matrix-market":
        return files.read_matrix_market(arguments.data), {}
    if base is None:
        raise ValueError("the model does not say if indices start at 0 or 1: fit it with ulr-jax")
    return files.read_libsvm(arguments.data, base=base, width=width).X, {}


def _predictions(model: "ulr.Model", X: Any, label: frames.Label | None) -> dict[str, np.ndarray]:
    probability = np.asarray(ulr.predict_proba(model, X))
    if model.spec.outcome == "multilabel":
        return {f"probability_{at}": column for at, column in enumerate(probability.T)}
    classes = np.asarray(model.classes) if label is None else np.array(label.classes, object)
    if probability.ndim == 1:
        return {"prediction": classes[(probability > 0.5).astype(int)], "probability": probability}
    each = zip(classes, probability.T, strict=True)
    return {"prediction": classes[probability.argmax(axis=1)]} | {
        f"probability_{name}": column for name, column in each
    }
