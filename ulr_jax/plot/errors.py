"""Whether the error model fits, and how much depends on it."""

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes

from ulr_jax.inference import Summary
from ulr_jax.inference.cells import ranges_of, readings_of
from ulr_jax.inference.effects import column_of
from ulr_jax.inference.measurement import simulate_column
from ulr_jax.inference.varied_errors import VariedErrors
from ulr_jax.plot import style

_CURVE_BINS = 80
_MOST_CURVES = 8


def population(summary: Summary, feature: str, ax: Axes | None = None) -> Axes:
    """A feature's readings, beside those that the fitted population and errors would give.

    The model fits if the solid line follows the histogram. The dashed line is the true values'
    density. Cells that are only a range count in the lines but have no bars.

    Args:
        summary: From `ulr_jax.summary`, of a fit to uncertain features.
        feature: The name of a feature with classical errors, ranges or missing cells.
        ax: Where to draw.
    """
    sample, column = summary.training_sample(), column_of(summary, feature)
    truth, implied = simulate_column(summary.model, sample, column)
    readings, weights = np.asarray(readings_of(sample.X))[:, column], np.asarray(sample.weights)
    present, ranged = ~np.isnan(readings) & (weights > 0), ranges_of(sample.X)[:, column]
    shares, read = weights / weights[present].sum(dtype=float), present & ~ranged
    fitted = np.quantile(implied, [0.002, 0.998])
    seen = np.quantile(readings[read], [0.002, 0.998]) if read.any() else fitted
    span = (min(fitted[0], seen[0]), max(fitted[1], seen[1]))

    ax = style.axes_or_new(ax, 7.2)
    edges = np.histogram_bin_edges([], int(np.clip(np.sqrt(read.sum()), 10, 60)), tuple(seen))
    heights = np.histogram(readings[read], edges, weights=shares[read])[0] / np.diff(edges)
    handles: list[object] = [ax.stairs(heights, edges, fill=True, color="0.82")]
    for draws, colour, line in ((implied, "C0", "-"), (truth, "C1", "--")):
        counts, edges = np.histogram(draws, _CURVE_BINS, span)
        density = counts / len(draws) / np.diff(edges)
        handles += ax.plot((edges[:-1] + edges[1:]) / 2, density, line, color=colour)
    hidden = shares[present & ranged].sum()
    shown = f"readings, less the {hidden:.0%}\nthat are only ranges" if hidden else "readings"
    style.legend_beside(ax, handles, [shown, "readings, as fitted", "true values, as fitted"])
    ax.set(xlabel=style.literal(feature), ylabel="Density")
    return ax


def varied_errors(
    result: VariedErrors,
    ax: Axes | None = None,
    *,
    features: list[str] | None = None,
    target: int | None = None,
) -> Axes:
    """Odds ratios and their intervals against the size of the errors.

    Args:
        result: From `ulr_jax.vary_errors`.
        ax: Where to draw.
        features: The names to show; by default the eight that move most, in standard errors.
        target: Which class or target, if there are several.
    """
    table, order = result.tables[0], np.argsort(result.factors)
    coef, se, low, high = (
        style.of_target(part, target, table.coef.ndim == 2)[order]
        for part in (result.coef, result.se, result.low, result.high)
    )
    moves = np.nan_to_num((np.fmax.reduce(coef) - np.fmin.reduce(coef)) / np.fmin.reduce(se))
    shown = [column_of(table, name) for name in features or ()]
    shown = shown or sorted(np.argsort(-moves)[:_MOST_CURVES])
    factors, ax, handles = result.factors[order], style.axes_or_new(ax, 7.2), []
    ax.set(xscale="log", yscale="log")
    ax.axhline(1, color="black", linewidth=0.8, zorder=0)
    for rank, at in enumerate(shown):
        logs = np.array([coef[:, at], low[:, at], high[:, at]]) * table.per[at]
        middle, *band = np.exp(logs.clip(-style.LARGEST_LOG_ODDS, style.LARGEST_LOG_ODDS))
        handles += ax.plot(factors, middle, marker=style.MARKERS[rank % len(style.MARKERS)])
        ax.fill_between(factors, *band, color=handles[-1].get_color(), alpha=0.15, linewidth=0)
    failed = np.isnan(coef).all(axis=1)
    marks = [
        f"{factor:g}" + "\nno fit" * bool(gap) for factor, gap in zip(factors, failed, strict=True)
    ]
    ax.set_xticks(factors, marks)
    ax.xaxis.set_minor_locator(ticker.NullLocator())
    style.ratio_ticks(ax.yaxis)
    ax.set_xlabel("Error sd, as a multiple of that stated")
    ax.set_ylabel(f"Odds ratio ({100 * float(table.level):.4g}% interval)")
    style.legend_beside(
        ax, handles, [style.with_step(table.names[at], table.per[at]) for at in shown]
    )
    return ax
