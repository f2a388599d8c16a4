"""`ulr-jax sweep`."""

import contextlib
import hashlib
import os
import warnings
from argparse import Namespace
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd

import ulr_jax as ulr
from ulr_jax import datasets, files, frames
from ulr_jax.atomic import is_stream
from ulr_jax.cli import inputs, terminal
from ulr_jax.cli.checkpoint import Block, Checkpoint, digest
from ulr_jax.cli.inputs import Data
from ulr_jax.cli.sweep_tables import show_sweep
from ulr_jax.compilation_cache import cache_folder
from ulr_jax.files.errors import blaming
from ulr_jax.fitting import check_choice
from ulr_jax.selection.sweep import PAPER_LEVELS, SWEEP_METHODS
from ulr_jax.tracing import on_cpu, working_dtype

_KEPT = ("accuracy", "log_loss", "auc", "status", "steps")
# In samples drawn: a sweep that is worth resuming, and a block that keeps an accelerator busy.
_LONG_SWEEP = 2**29
_ACCELERATOR_BLOCK = 2**32
_MAX_DENSE_CELLS = 2**28


def run(arguments: Namespace) -> None:
    options = _options(arguments)
    names = [
        each
        for name in arguments.data
        for each in (
            datasets.PAPER_SETS if name == "paper" and not os.path.isfile(name) else [name]
        )
    ]
    sets = {name: _read(name, arguments) for name in names}
    if not sets:
        sets["breast cancer"] = _packaged(datasets.breast_cancer(), arguments)
    in_folder = (datasets.set_file(name, arguments.data_folder) for name in names)
    inputs.check_outputs([*names, *in_folder], (arguments.output, arguments.summary))
    checkpoint = _checkpoint(arguments, options, sets)

    results = {}
    with checkpoint or contextlib.nullcontext():
        for index, (name, data) in enumerate(sets.items()):
            results[name] = _sweep_in_blocks(name, index, data, arguments, options, checkpoint)
            terminal.show(("\n" if index else "") + inputs.headline(name, data))
            show_sweep(results[name], arguments.metric, arguments.baseline)
    if arguments.output:
        _write(arguments.output, {name: result.to_frame() for name, result in results.items()})
    if arguments.summary:
        chosen = (arguments.metric, arguments.baseline)
        _write(arguments.summary, {name: each.summary(*chosen) for name, each in results.items()})
    if checkpoint and not arguments.checkpoint:
        checkpoint.remove()


def _options(arguments: Namespace) -> dict[str, Any]:
    """`sweep`'s keywords, apart from the data and the repeats."""
    methods = tuple(dict.fromkeys(arguments.methods or ulr.PAPER_METHODS))
    for method in methods:
        check_choice("each of --methods", method, SWEEP_METHODS)
    if arguments.baseline is not None:
        check_choice("--baseline", arguments.baseline, methods)
    return {
        "w": arguments.w or list(PAPER_LEVELS),
        "methods": methods,
        "samples": arguments.samples,
        "folds": arguments.folds,
        "l1": arguments.l1 if len(arguments.l1) > 1 else arguments.l1[0],
        "l2": arguments.l2 if len(arguments.l2) > 1 else arguments.l2[0],
        "standardize": not arguments.no_standardize,
    }


def _read(name: str, arguments: Namespace) -> Data:
    if name in datasets.PAPER_SETS and not os.path.isfile(name):
        return _packaged(datasets.paper_set(name, arguments.data_folder), arguments)
    if not os.path.exists(name):
        sets = ", ".join(datasets.PAPER_SETS)
        raise ValueError(f"{name}: no such file, and not one of the paper's sets ({sets})")
    data = inputs.read_data(name, arguments)
    if data.columns.uncertain:
        raise ValueError(f"{name}: has limits or errors, but sweep adds its own to exact values")
    if hasattr(data.X, "toarray"):
        if data.X.shape[0] * data.X.shape[1] > _MAX_DENSE_CELLS:
            raise ValueError(f"{name}: sweep fills every cell, and {data.X.shape} is too many")
        return data._replace(X=data.X.toarray())
    return data


def _packaged(data_set: datasets.Dataset, arguments: Namespace) -> Data:
    for name in (*inputs.column_options(arguments), *["positive"] * bool(arguments.positive)):
        if name != "label":
            option = name.replace("_", "-")
            raise ValueError(f"--{option} applies to a file, not to the paper's data sets")
    if arguments.label and not any(map(os.path.isfile, arguments.data)):
        raise ValueError("--label applies to a file, and none was given")
    return Data(*data_set, frames.Columns(()))


def _samples_per_repeat(data: Data, arguments: Namespace) -> int:
    return data.X.shape[0] * data.X.shape[1] * arguments.samples


def _checkpoint(
    arguments: Namespace, options: dict[str, Any], sets: dict[str, Data]
) -> Checkpoint | None:
    settings = options | {
        "repeats": arguments.repeats,
        "seed": arguments.seed,
        "data": [digest(np.asarray(d.X), d.y, d.weights, d.groups) for d in sets.values()],
        "software": f"ulr-jax {ulr.__version__}, jax {jax.__version__}",
        "back end": f"{jax.default_backend()} {working_dtype()}",
    }
    output = arguments.output or arguments.summary
    if arguments.checkpoint:
        return Checkpoint(Path(arguments.checkpoint), settings)
    if output and not is_stream(output):
        return Checkpoint(Path(f"{os.path.realpath(output)}.parts"), settings)
    work = arguments.repeats * sum(_samples_per_repeat(data, arguments) for data in sets.values())
    if work >= _LONG_SWEEP and (folder := cache_folder("sweeps")):
        return Checkpoint(folder / hashlib.sha256(str(settings).encode()).hexdigest(), settings)
    return None


def block_size(repeats: int, most: int) -> int:
    """One size for all blocks, so that they share a program. The last may run a little over."""
    blocks = -(-repeats // max(most, 1))
    return -(-repeats // blocks)


def _sweep_in_blocks(
    name: str,
    index: int,
    data: Data,
    arguments: Namespace,
    options: dict[str, Any],
    checkpoint: Checkpoint | None,
) -> "ulr.SweepResult":
    # A CPU runs repeats one by one anyway, and one cached program then serves any --repeats.
    most = 1 if on_cpu() else min(_ACCELERATOR_BLOCK // _samples_per_repeat(data, arguments), 250)
    size = block_size(arguments.repeats, most)
    X, label = np.asarray(data.X), data.columns.label
    given: dict[str, Any] = {"weights": data.weights, "groups": data.groups, "repeats": size}
    given["num_classes"] = label and label.num_classes

    def compute(first: int) -> Block:
        key = jax.random.key(arguments.seed)
        # Fits that do not converge are counted once, at the end.
        with blaming(name), warnings.catch_warnings():
            warnings.simplefilter("ignore", ulr.ConvergenceWarning)
            part = ulr.sweep(key, X, data.y, first_repeat=first, **given, **options)
        return {field: np.asarray(getattr(part, field)) for field in _KEPT}

    firsts = range(0, arguments.repeats, size)
    blocks = {
        first: block for first in firsts if checkpoint and (block := checkpoint.read(index, first))
    }
    if blocks:
        done = min(len(blocks) * size, arguments.repeats)
        terminal.tell(f"{name}: resuming with {done:,} of {arguments.repeats:,} repeats done")
    with terminal.progress(name, arguments.repeats) as report:
        for first in firsts:
            if first not in blocks:
                blocks[first] = compute(first)
                if checkpoint:
                    checkpoint.write(index, first, blocks[first])
                report(min(len(blocks) * size, arguments.repeats))
    fields: dict[str, Any] = dict.fromkeys(("coef", "intercept", "fold_ids"))
    for field in _KEPT:
        whole = np.concatenate([blocks[first][field] for first in firsts], axis=-2)
        fields[field] = whole[..., : arguments.repeats, :]
    fields |= {axis: np.asarray(options[axis]) for axis in ("w", "l1", "l2")}
    return ulr.SweepResult(**fields, methods=options["methods"])


def _write(path: str, tables: dict[str, pd.DataFrame]) -> None:
    files.write_table(path, pd.concat(tables, names=["data"]).reset_index(level="data"))
