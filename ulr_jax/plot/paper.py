"""Pictures of the paper's experiment."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from ulr_jax.measurement.kde import kde_bandwidth, kde_density
from ulr_jax.measurement.point_estimates import point_estimate
from ulr_jax.plot import style
from ulr_jax.selection.sweep_result import SweepResult


def sweep(
    result: SweepResult,
    ax: Axes | None = None,
    *,
    metric: str = "accuracy",
    baseline: str | None = None,
    level: float = 0.95,
    legend: bool = True,
) -> Axes:
    """Each method's score at each uncertainty level, with its interval.

    Args:
        result: From `ulr_jax.sweep`, at one penalty.
        ax: Where to draw.
        metric: "accuracy", "log_loss" or "auc".
        baseline: A method, to plot the differences from it, paired by fold. Their intervals are
            the ones that can tell methods apart.
        level: Of the intervals.
        legend: False leaves it out.
    """
    if result.status.ndim != 4:
        raise ValueError("plot a sweep at one penalty: this one has a vector l1 or l2")
    estimate = (
        result.difference(metric, baseline, level) if baseline else result.mean(metric, level)
    )
    mean, low, high = map(np.asarray, estimate)
    ax, places = style.axes_or_new(ax), np.arange(len(result.w))
    shown = [at for at, method in enumerate(result.methods) if method != baseline]
    for rank, at in enumerate(shown):
        ax.errorbar(
            places + 0.7 * ((rank + 0.5) / len(shown) - 0.5),
            mean[at],
            [mean[at] - low[at], high[at] - mean[at]],
            fmt=style.MARKERS[at],
            color=style.GREY if result.methods[at] == "original" else f"C{at}",
            markersize=4.5,
            linewidth=1.2,
            label=result.methods[at],
        )
    name = style.METRIC_NAMES[metric]
    if baseline:
        ax.axhline(0, color=style.GREY, linewidth=0.8, zorder=0)
    ax.set_xticks(places, [f"{100 * w:.4g}%" for w in np.asarray(result.w)])
    ax.set_xlabel("Uncertainty level w")
    ax.set_ylabel(f"{name}{f' − {baseline}' if baseline else ''} ({100 * level:g}% interval)")
    if legend:
        style.legend_beside(ax, *ax.get_legend_handles_labels())
    return ax


def sweeps(
    results: Mapping[str, SweepResult], axes: Sequence[Axes] | None = None, **options: Any
) -> np.ndarray:
    """The paper's figure: a `sweep` panel for each named data set, under one legend.

    Args:
        results: From names to sweeps over the same methods.
        axes: One for each.
        **options: `sweep`'s.
    """
    count = len(results)
    if len({result.methods for result in results.values()}) != 1:
        raise ValueError("results must hold at least one sweep, all over the same methods")
    columns = min(count, 3)
    rows = -(-count // columns)
    if axes is None:
        grid = style.new_axes(3.6 * columns + 1.5, 3.2 * rows, rows, columns)
        for spare in grid[count:]:
            spare.remove()
    else:
        grid = np.ravel(np.array(axes, object))
    if len(grid) < count:
        raise ValueError(f"{count} sweeps need as many axes, got {len(grid)}")
    for at, (name, result) in enumerate(results.items()):
        own: dict[str, Any] = options | {
            "legend": options.get("legend", True) and at == columns - 1
        }
        sweep(result, grid[at], **own)
        grid[at].set_title(style.literal(name))
        if axes is None and at % columns:
            grid[at].set_ylabel("")
    return grid[:count]


def cell(
    samples: Any,
    ax: Axes | None = None,
    *,
    methods: Sequence[str] = ("average", "mle-gaussian", "mle-uniform", "pdf-gaussian"),
) -> Axes:
    """One cell's samples, their kernel density, and the value that each method takes from them.

    Args:
        samples: (s,), such as `replicates.readings[row, column]`. NaN is padding.
        ax: Where to draw.
        methods: Any that `point_estimate` takes.
    """
    values = np.asarray(samples, float)
    if values.ndim != 1 or np.isinf(values).any() or np.isnan(values).all():
        raise ValueError(f"samples must be one cell's finite readings, (s,); got {values.shape}")
    values, ax = values[~np.isnan(values)], style.axes_or_new(ax)
    # Centred first, readings such as dates keep their digits in float32.
    centred = values - values[0]
    bandwidth = float(kde_bandwidth(centred))
    if bandwidth > 0:
        grid = np.linspace(centred.min() - 3 * bandwidth, centred.max() + 3 * bandwidth, 256)
        density = np.asarray(kde_density(centred, grid))
        label = f"density, h = {bandwidth:.3g}"
        ax.plot(grid + values[0], density, color="black", linewidth=1.2, label=label)
        ax.fill_between(grid + values[0], density, color="0.93", zorder=0)
    in_height = ax.get_xaxis_transform()
    rug = np.full(len(values), 0.025)
    ax.plot(values, rug, "|", color="black", markersize=10, transform=in_height, label="samples")
    for at, method in enumerate(methods):
        # Estimates often nearly coincide, so each stands at its own height.
        value, top = float(point_estimate(values, method)), 0.7 - 0.5 * at / len(methods)
        ax.plot(
            [value, value],
            [0, top],
            color=f"C{at}",
            marker=style.MARKERS[at % len(style.MARKERS)],
            markevery=[1],
            linewidth=1,
            transform=in_height,
            label=f"{method}: {value:.{_decimals(bandwidth)}f}" if bandwidth else method,
        )
    ax.set(xlabel="Value", ylabel="Density", ylim=(0, None))
    style.legend_beside(ax, *ax.get_legend_handles_labels())
    return ax


def _decimals(spread: float) -> int:
    return max(0, 2 - int(np.floor(np.log10(spread))))
