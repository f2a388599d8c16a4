"""A sweep's results as the paper lays them out: methods by uncertainty level."""

import numpy as np

from ulr_jax.cli import terminal
from ulr_jax.selection.sweep_result import SweepResult, default_baseline
from ulr_jax.status import ADVICE


def show_sweep(result: SweepResult, metric: str, baseline: str | None) -> None:
    """For each pair of penalties, the mean scores and then their paired differences."""
    baseline = baseline or default_baseline(result.methods)
    summary = result.summary(metric, baseline)
    summary["score"] = summary[metric].map("{:.4f}".format)
    summary["gain"] = [
        f"{gain:+z.4f}±{high - gain:.4f}" + ("*" if low > 0 or high < 0 else " ")
        for gain, low, high in zip(summary.difference, summary.low, summary.high, strict=True)
    ]
    summary = summary.assign(
        **{p: float(getattr(result, p)) for p in ("l1", "l2") if p not in summary}
    )
    repeats, folds = result.status.shape[-2:]
    header = ["method", *(f"w = {100 * level:g}%" for level in result.w)]
    for (l1, l2), part in summary.groupby(["l1", "l2"], sort=False):
        methods = dict(list(part.groupby("method", sort=False)))
        title = {"auc": "AUC"}.get(metric, metric.replace("_", " "))
        terminal.show(f"\nMean {title} of {repeats:,} × {folds} folds, l1 = {l1:g}, l2 = {l2:g}")
        terminal.show_table(header, ([name, *rows["score"]] for name, rows in methods.items()))
        del methods[baseline]
        if methods:
            terminal.show(f"\nPaired difference from {baseline}, ± its 95% interval (* excludes 0)")
            terminal.show_table(header, ([name, *rows["gain"]] for name, rows in methods.items()))
    for status, advice in ADVICE.items():
        if count := np.count_nonzero(result.status == status):
            terminal.tell(f"warning: {count:,} of {result.status.size:,} fits {advice}")
