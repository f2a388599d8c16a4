"""`ulr-jax fit`."""

from argparse import Namespace
from typing import Any

import jax
import numpy as np
import pandas as pd

import ulr_jax as ulr
from ulr_jax import files
from ulr_jax.cli import inputs, reports, terminal
from ulr_jax.cli.inputs import Data
from ulr_jax.files.errors import blaming
from ulr_jax.fitting.storage import save
from ulr_jax.frames import cells

# Standard errors need a square matrix of this many parameters, and nobody reads more rows.
_MAX_SUMMARY_PARAMETERS = 1000
_COEFFICIENTS_SHOWN = 20


def run(arguments: Namespace) -> None:
    others = (arguments.output, arguments.plot)
    inputs.check_outputs((arguments.data, arguments.labels), (arguments.summary,), others)
    reports.check_names(arguments.plot, arguments.summary)
    data = inputs.read_training_data(arguments, strata=arguments.strata)
    label = data.columns.label
    assert label is not None
    options, request = inputs.fit_options(arguments, data), _request(arguments, data)
    effect = _effect(arguments, data)
    key = jax.random.key(arguments.seed)
    with blaming(arguments.data):
        model = ulr.fit(data.X, data.y, key=key if arguments.method else None, **options)
    if arguments.output:
        metadata = {"columns": data.columns.to_dict(), "index_base": data.index_base}
        save(arguments.output, model, metadata=metadata)
    summary = _summary(model, data, request)
    if summary is None:
        _report_coefficients(model, data, arguments)
        return
    table = summary.to_frame()
    table = table[table["note"] != "reference"].reset_index(drop=True)
    if label.num_classes:
        table["class"] = label.decode(table["class"])
    if arguments.bootstrap:
        options |= {name: request[name] for name in ("groups", "strata", "sampling_weights")}
        with blaming(arguments.data):
            draws = ulr.bootstrap(key, data.X, data.y, draws=arguments.bootstrap, **options)
        spread = draws.to_frame(arguments.level)[["se", "low", "high"]]
        table = table.join(spread.add_prefix("bootstrap_"))
    if reports.is_typeset(arguments.summary):
        reports.write_typeset(arguments.summary, summary, label)
    elif arguments.summary:
        files.write_table(arguments.summary, table)
    if effect is not None:
        reports.write_effect(arguments.plot, summary, data.X, effect, data.weights)
    elif arguments.plot:
        reports.write_odds_ratios(arguments.plot, summary, label)

    terminal.show(inputs.headline(arguments.data, data) + "\n")
    if label.num_classes:  # The summary's own text knows the classes by number only.
        odds = ["per", "odds_ratio", "odds_low", "odds_high"] if "per" in table else []
        shown = ["class", "feature", "coef", "se", "low", "high", *odds, "p_value"]
        terminal.show_frame(table[shown])
        terminal.show("\n".join(summary.notes))
    else:
        terminal.show(summary)
    if arguments.bootstrap:
        _show_bootstrap(table, arguments)


def _request(arguments: Namespace, data: Data) -> dict[str, Any]:
    """The keywords of `ulr.summary`."""
    names = pd.DataFrame(columns=data.columns.names)
    steps = inputs.by_name(arguments, "per") if data.columns.inputs else {}
    with blaming(arguments.data):
        per = {cells.find(names, name): step for name, step in steps.items()}
    categories = (each for each in data.columns.inputs if each.names != [each.name])
    levels = {each.name: each.levels for each in categories if len(each.levels) > 1}
    request = {name: getattr(data, name) for name in ("weights", "groups", "strata")}
    request |= {name: getattr(arguments, name) for name in ("sampling_weights", "level")}
    return request | {"intervals": arguments.intervals, "per": per or None, "categories": levels}


def _effect(arguments: Namespace, data: Data) -> str | None:
    """The feature of --effect, checked before any work."""
    if arguments.effect is None:
        return None
    if arguments.plot is None:
        raise ValueError("--effect needs --plot FILE, to draw the curve in")
    with blaming(arguments.data):
        return cells.find(pd.DataFrame(columns=data.columns.names), arguments.effect)


def _summary(model: "ulr.Model", data: Data, request: dict[str, Any]) -> "ulr.Summary | None":
    """The table with standard errors, for a table of moderate width."""
    if model.coef.size > _MAX_SUMMARY_PARAMETERS or not data.columns.inputs:
        return None
    try:
        return ulr.summary(model, data.X, data.y, **request)
    except ValueError as error:
        terminal.tell(f"no standard errors: {error}")
        return None


def _show_bootstrap(table: pd.DataFrame, arguments: Namespace) -> None:
    level = f"{100 * arguments.level:g}%"
    terminal.show(f"\nBootstrap: {arguments.bootstrap:,} draws, {level} percentile intervals")
    shown = table.filter(["class", "feature", "coef", "bootstrap_se", "per", "odds_ratio"])
    with np.errstate(over="ignore"):
        for end in ("low", "high"):
            logs = table[f"bootstrap_{end}"].astype(float) * table.get("per", 1)
            shown[f"odds_{end}"] = np.exp(logs)
    terminal.show_frame(shown.rename(columns={"bootstrap_se": "se"}))


def _report_coefficients(model: "ulr.Model", data: Data, arguments: Namespace) -> None:
    """For a fit without standard errors."""
    needing = [name for name in ("bootstrap", "plot", "per") if getattr(arguments, name)]
    if needing or reports.is_typeset(arguments.summary):
        what = f"--{needing[0]}" if needing else "a summary in Markdown or LaTeX"
        raise ValueError(f"{what} needs standard errors, and this fit has none")
    table = _coefficients(model, data)
    if arguments.summary:
        files.write_table(arguments.summary, table)
    terminal.show(inputs.headline(arguments.data, data) + "\n")
    _show_coefficients(table)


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
