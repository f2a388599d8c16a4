"""`ulr-jax cv`."""

import itertools
from argparse import Namespace
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
import pandas as pd

import ulr_jax as ulr
from ulr_jax import files
from ulr_jax.cli import inputs, terminal
from ulr_jax.files.errors import blaming
from ulr_jax.fitting import plain_features, set_aside
from ulr_jax.selection.sweep_result import fold_interval

_METRICS = ("log_loss", "accuracy", "auc")


def run(arguments: Namespace) -> None:
    inputs.check_outputs((arguments.data, arguments.labels), (arguments.output,))
    data = inputs.read_training_data(arguments)
    options = inputs.fit_options(arguments, data)
    options.update(folds=arguments.folds, repeats=arguments.repeats, groups=data.groups)
    options.update(details=False)
    for name in ("l1", "l2"):
        options[name] = options[name] if len(options[name]) > 1 else options[name][0]
    # With one key, both get the same folds, so that their difference is paired.
    key = jax.random.key(arguments.seed)
    with blaming(arguments.data):
        corrected = None
        if data.columns.uncertain or arguments.method:
            corrected = ulr.cross_validate(key, data.X, data.y, **options)
        del options["method"]
        X, y, options["weights"] = set_aside(data.X, data.y, data.weights)
        plain = ulr.cross_validate(key, plain_features(X), y, **options)
    table = pd.DataFrame(_rows(plain, corrected, arguments))
    if arguments.output:
        files.write_table(arguments.output, table)

    terminal.show(inputs.headline(arguments.data, data))
    terminal.show(f"\nMean held-out scores of {arguments.repeats:,} × {arguments.folds:,} folds")
    fixed = [name for name in ("l1", "l2") if len(getattr(arguments, name)) == 1]
    terminal.show_frame(table.drop(columns=fixed))
    if corrected is not None:
        terminal.show(
            f"\nThe difference is corrected minus plain, with its {100 * arguments.level:g}%"
            " interval. A correction is for the coefficients: where all rows have like errors, it"
            " need not predict better."
        )


def _rows(
    plain: "ulr.CrossValidation", corrected: "ulr.CrossValidation | None", arguments: Namespace
) -> Iterator[dict[str, Any]]:
    """One for each metric and pair of penalties."""

    def scores(result: "ulr.CrossValidation", metric: str) -> np.ndarray:
        return np.reshape(
            np.asarray(getattr(result, metric), float), (-1, *plain.status.shape[-2:])
        )

    for metric in _METRICS:
        for at, (l1, l2) in enumerate(itertools.product(arguments.l1, arguments.l2)):
            row, before = {"metric": metric, "l1": l1, "l2": l2}, scores(plain, metric)[at]
            mean, low, high = map(float, fold_interval(before, arguments.level))
            if corrected is None:
                most = np.inf if metric == "log_loss" else 1.0
                yield row | {"mean": mean, "low": max(low, 0.0), "high": min(high, most)}
                continue
            after = scores(corrected, metric)[at]
            row |= {"plain": mean, "corrected": float(fold_interval(after, arguments.level).mean)}
            gain = map(float, fold_interval(after - before, arguments.level))
            yield row | dict(zip(("difference", "low", "high"), gain, strict=True))
