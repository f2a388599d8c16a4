"""Blocks of rows as tasks that share one scaling, one set of labels and few shapes."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from ulr_jax.data.labelled import by_feature
from ulr_jax.fitting import Prepared, Task, encode_labels, explain_invalid, lengthen, prepare
from ulr_jax.matrices.dense import DenseMatrix
from ulr_jax.matrices.scaling import apply_scaling
from ulr_jax.streaming.blocks import BLOCK_CELLS, RowBlock, Source, read_blocks
from ulr_jax.tracing import round_up, working_dtype

_NEED_ALL_ROWS = (
    "terms",
    "weights",
    "offset",
    "method",
    "firth",
    "sensitivity",
    "specificity",
    "mesh",
)


def prepare_from_block(block: RowBlock, options: dict[str, Any]) -> Prepared:
    """Settles labels, scaling and options from some of the rows."""
    given = [name for name in _NEED_ALL_ROWS if options.get(name) is not None]
    refused = [name for name in given if options[name] is not False]
    if refused or options.get("multiclass", "softmax") != "softmax":
        name = refused[0] if refused else "multiclass"
        raise ValueError(f"{name} is not available for blocks of rows; weights go in each block")
    factor = by_feature(options.get("penalty_factor"), "penalty_factor", block.names)
    options = options | {"weights": block.weights, "penalty_factor": factor}
    prepared = prepare(block.X, block.y, **options)
    if not prepared.task.valid:
        explain_invalid(prepared)
    return prepared._replace(feature_names=block.names)


def block_task(prepared: Prepared, block: RowBlock, rows: int) -> Task:
    """The prepared task, on a block's rows instead, padded to `rows` with rows of no weight."""
    task, arguments = prepared.task, prepared.arguments
    classes = arguments["classes"]
    if classes is None and arguments["num_classes"] is None and prepared.classes.tolist() != [0, 1]:
        classes = prepared.classes
    targets, found, valid = encode_labels(np, block.y, classes, arguments["num_classes"])
    if not valid or found.tolist() != prepared.classes.tolist():
        strays = np.setdiff1d(block.y, prepared.classes)[:5].tolist()
        raise ValueError(f"y holds {strays}, but the classes are {prepared.classes.tolist()}")
    return dataclasses.replace(
        task,
        features=DenseMatrix(lengthen(apply_scaling(block.X, task.scaling), rows, 0)),
        targets=lengthen(targets, rows),
        weights=lengthen(block.weights.astype(working_dtype()), rows, fill=0),
    )


def block_tasks(source: Source, prepared: Prepared, expected_rows: int) -> Iterator[Task]:
    """One pass, in pieces of a few sizes, each of which compiles once."""
    limit, rows = max(1, BLOCK_CELLS // prepared.task.shape[1]), 0
    for block in read_blocks(source):
        for first in range(0, len(block.y), limit):
            X, y, weights = (array[first : first + limit] for array in block[:3])
            piece = RowBlock(X, y, weights, block.names)
            size = len(piece.y)
            yield block_task(prepared, piece, min(limit, round_up(size)))
            rows += size
    if rows != expected_rows:
        raise ValueError(f"the source gave {expected_rows:,} rows at first, and then {rows:,}")
