"""`ulr-jax fit`."""

from argparse import Namespace
from typing import Any

import jax
import numpy as np
import pandas as pd

import ulr_jax as ulr
from ulr_jax import files
from ulr_jax.cli import figures, inputs, terminal
from ulr_jax.cli.inputs import Data
from ulr_jax.files.errors import blaming
from ulr_jax.fitting.storage import save

# Standard errors need a square matrix of this many parameters, and nobody reads more rows.
_MAX_SUMMARY_PARAMETERS = 1000
_COEFFICIENTS_SHOWN = 20


def run(arguments: Namespace) -> None:
    others = (arguments.output, arguments.plot)
    inputs.check_outputs((arguments.data, arguments.labels), (arguments.summary,), others)
    if arguments.plot:
        figures.figure_format(arguments.plot)
    data = inputs.read_training_data(arguments, strata=arguments.strata)
    label = data.columns.label
    assert label is not None
    options = inputs.fit_options(arguments, data)
    design: dict[str, Any] = {"groups": data.groups, "strata": data.strata}
    design |= {"sampling_weights": arguments.sampling_weights}
    key = jax.random.key(arguments.seed)
    with blaming(arguments.data):
        model = ulr.fit(data.X, data.y, key=key if arguments.method else None, **options)
    if arguments.output:
        metadata = {"columns": data.columns.to_dict(), "index_base": data.index_base}
        save(arguments.output, model, metadata=metadata)
    summary = _summary(model, data, design | {"level": arguments.level})
    table = _coefficients(model, data) if summary is None else summary.to_frame()
    if summary is not None and label.num_classes:
        table["class"] = label.decode(table["class"])
    resampled = None
    if arguments.bootstrap:
        if summary is None:
            raise ValueError("--bootstrap needs a table that gets standard errors")
        with blaming(arguments.data):
            draws = ulr.bootstrap(
                key, data.X, data.y, draws=arguments.bootstrap, **design, **options
            )
        resampled = draws.to_frame(arguments.level)
        table = table.join(resampled[["se", "low", "high"]].add_prefix("bootstrap_"))
    if arguments.summary:
        files.write_table(arguments.summary, table)
    if arguments.plot:
        if summary is None:
            raise ValueError("--plot needs a table that gets standard errors")
        figures.write_odds_ratios(arguments.plot, summary, label)

    terminal.show(inputs.headline(arguments.data, data) + "\n")
    if summary is None:
        _show_coefficients(table)
    elif label.num_classes:  # The summary's own text knows the classes by number only.
        terminal.show_frame(table[["class", "feature", "coef", "se", "low", "high", "p_value"]])
        terminal.show("\n".join(summary.notes))
    else:
        terminal.show(summary)
    if resampled is not None:
        _show_bootstrap(table, arguments)


def _summary(model: "ulr.Model", data: Data, options: dict[str, Any]) -> Any:
    """The table with standard errors, for a table of moderate width."""
    if model.coef.size > _MAX_SUMMARY_PARAMETERS or not data.columns.inputs:
        return None
    try:
        return ulr.summary(model, data.X, data.y, weights=data.weights, **options)
    except ValueError as error:
        terminal.tell(f"no standard errors: {error}")
        return None


def _show_bootstrap(table: pd.DataFrame, arguments: Namespace) -> None:
    level = f"{100 * arguments.level:g}%"
    terminal.show(f"\nBootstrap: {arguments.bootstrap:,} draws, {level} percentile intervals")
    shown = table.filter(["class", "feature", "coef"]).assign(se=table["bootstrap_se"])
    with np.errstate(over="ignore"):
        for name, logs in (("ratio", "coef"), ("low", "bootstrap_low"), ("high", "bootstrap_high")):
            shown[f"odds_{name}"] = np.exp(table[logs].astype(float))
    terminal.show_frame(shown)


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
    terminal.show_frame(
        table.loc[[0, *sizes.nlargest(_COEFFICIENTS_SHOWN).index]] if many else table
    )
    if many:
        terminal.show(
            f"\nThese are the largest; {np.count_nonzero(sizes):,} of {len(sizes):,} features have"
            " a coefficient. --summary FILE writes them all."
        )
