"""`ulr-jax fit`."""

from argparse import Namespace
from typing import Any

import jax
import numpy as np
import pandas as pd

import ulr_jax as ulr
from ulr_jax import files
from ulr_jax.cli import inputs, terminal
from ulr_jax.cli.inputs import Data
from ulr_jax.files.errors import blaming
from ulr_jax.fitting.storage import save

# Standard errors need a square matrix of this many parameters, and nobody reads more rows.
_MAX_SUMMARY_PARAMETERS = 1000
_COEFFICIENTS_SHOWN = 20
# Each NAME=... option of uncertainty, and its keyword in `frames`.
_BY_NAME = {"interval": "intervals", "flag": "flags", "limit": "limits"}
_BY_NAME |= {name: name for name in ("sd", "errors", "replicates")}


def run(arguments: Namespace) -> None:
    inputs.check_outputs((arguments.data, arguments.labels), (arguments.summary,), arguments.output)
    data = inputs.read_data(
        arguments.data,
        arguments,
        **{keyword: inputs.by_name(arguments, option) for option, keyword in _BY_NAME.items()},
        subject=arguments.subject,
        trials=arguments.trials,
        allow_missing=arguments.allow_missing,
        error="berkson" if arguments.berkson else None,
    )
    label = data.columns.label
    assert label is not None
    passed_on = ("l1", "l2", "standardize", "firth", "multiclass", "method", "solver", "max_steps")
    with blaming(arguments.data):
        model = ulr.fit(
            data.X,
            data.y,
            weights=data.weights,
            num_classes=label.num_classes,
            key=jax.random.key(arguments.seed) if arguments.method else None,
            **{name: getattr(arguments, name) for name in passed_on},
        )
    if arguments.output:
        metadata = {"columns": data.columns.to_dict(), "index_base": data.index_base}
        save(arguments.output, model, metadata=metadata)
    summary = _summary(model, data)
    table = _coefficients(model, data) if summary is None else summary.to_frame()
    if summary is not None and label.num_classes:
        table["class"] = label.decode(table["class"])
    if arguments.summary:
        files.write_table(arguments.summary, table)
    terminal.show(inputs.headline(arguments.data, data) + "\n")
    if summary is None:
        _show_coefficients(table)
    elif label.num_classes:  # The summary's own text knows the classes by number only.
        _show(table[["class", "feature", "coef", "se", "low", "high", "p_value"]])
        terminal.show("\n".join(summary.notes))
    else:
        terminal.show(summary)


def _summary(model: "ulr.Model", data: Data) -> Any:
    """The table with standard errors, for a table of moderate width."""
    if model.coef.size > _MAX_SUMMARY_PARAMETERS or not data.columns.inputs:
        return None
    try:
        return ulr.summary(model, data.X, data.y, weights=data.weights, groups=data.groups)
    except ValueError as error:
        terminal.tell(f"no standard errors: {error}")
        return None


def _coefficients(model: "ulr.Model", data: Data) -> pd.DataFrame:
    """The intercept and the coefficients. A matrix's features go by their index in the file."""
    table = model.to_frame()
    label = data.columns.label
    if label is not None and label.num_classes:
        table.columns = [f"{label.name}={name}" for name in label.classes]
    if data.index_base is not None:
        numbers = np.arange(len(table) - 1) + data.index_base
        table.index = pd.Index([table.index[0], *map(str, numbers)], name="feature")
    return table.reset_index()


def _show_coefficients(table: pd.DataFrame) -> None:
    sizes = table.iloc[1:, 1:].abs().max(axis=1)
    many = len(sizes) > 5 * _COEFFICIENTS_SHOWN
    _show(table.loc[[0, *sizes.nlargest(_COEFFICIENTS_SHOWN).index]] if many else table)
    if many:
        terminal.show(
            f"\nThese are the largest; {np.count_nonzero(sizes):,} of {len(sizes):,} features have"
            " a coefficient. --summary FILE writes them all."
        )


def _show(table: pd.DataFrame) -> None:
    texts = table.map(lambda cell: cell if isinstance(cell, str) else f"{cell:.5g}")
    terminal.show_table(list(table.columns), texts.to_numpy().tolist())
