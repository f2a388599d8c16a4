"""What a fitted model says, and how well its probabilities hold."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from scipy.special import ndtri

from ulr_jax.data.rows import check_rows
from ulr_jax.fitting import check_count
from ulr_jax.inference.display import ratio_text
from ulr_jax.inference.terms import steps_of
from ulr_jax.plot import style

MAX_ODDS_RATIOS = 200


def odds_ratios(
    summary: Any,
    ax: Axes | None = None,
    *,
    per: Any = None,
    features: list[str] | None = None,
    target: int | None = None,
) -> Axes:
    """Each feature's odds ratio and interval; with error bars, the plain fit's beside it.

    Args:
        summary: From `ulr_jax.summary`.
        ax: Where to draw.
        per: The step in each feature that a ratio is for: (d,), or by name, as `{"age": 10}`. By
            default the summary's.
        features: The names to show, in order; by default all, up to 200.
        target: Which class or target, if there are several.
    """
    names = style.names_or_positions(summary.names, np.shape(summary.coef)[-1])
    steps = steps_of(getattr(summary, "per", None) if per is None else per, names)
    if unknown := [name for name in features or () if name not in names]:
        raise ValueError(f"the summary has no features {unknown}")
    shown = [names.index(name) for name in features] if features else list(range(len(names)))
    if len(shown) > MAX_ODDS_RATIOS:
        raise ValueError(f"choose at most {MAX_ODDS_RATIOS} of the {len(shown)} with features=")
    fits = [(summary, "corrected", "C0", "o")]
    if summary.plain is not None:
        fits.insert(0, (summary.plain, "plain", style.GREY, "s"))
    ax = style.axes_or_new(ax, 7.2, 1.4 + 0.27 * len(fits) * len(shown))
    ax.set_xscale("log")
    ax.axvline(1, color="black", linewidth=0.8, zorder=0)
    handles, places, texts = [], [], []
    for rank, (table, _, colour, marker) in enumerate(fits):
        parts, stacked = (table.coef, table.low, table.high), np.ndim(table.coef) == 2
        logs = np.array([style.of_target(part, target, stacked) * steps for part in parts])
        rows = np.arange(len(shown)) + 0.4 * (rank - (len(fits) - 1) / 2)
        handles.append(_intervals(ax, rows, logs[:, shown], colour, marker))
        places += list(rows)
        texts += [(ratio_text(*logs[:, at]), colour) for at in shown]
    for place, (text, colour) in zip(places, texts, strict=True):
        beside = ax.get_yaxis_transform()
        ax.text(1.02, place, text, color=colour, fontsize="small", va="center", transform=beside)
    labels = [style.with_step(names[at], steps[at]) for at in shown]
    ax.set_yticks(range(len(shown)), map(style.literal, labels))
    ax.set_ylim(len(shown) - 0.5, -0.5)
    style.ratio_ticks(ax.xaxis)
    ax.set_xlabel(f"Odds ratio ({100 * summary.level:g}% interval)")
    if len(fits) > 1:
        above = {"loc": "lower center", "bbox_to_anchor": (0.5, 1), "ncols": 2}
        style.legend(ax, handles, [fit[1] for fit in fits], **above)
    return ax


def _intervals(ax: Axes, rows: np.ndarray, logs: np.ndarray, colour: str, marker: str) -> Any:
    """Ratios past 10,000 would squash the rest, so they end in an arrow there."""
    logs = np.where(np.isnan(logs).any(axis=0), np.nan, logs)
    middle, low, high = np.exp(logs.clip(-style.LARGEST_LOG_ODDS, style.LARGEST_LOG_ODDS))
    ax.hlines(rows, low, high, color=colour, linewidth=1.4)
    for sign, end, arrow in ((-1, logs[1], "<"), (1, logs[2], ">")):
        cut = rows[sign * end > style.LARGEST_LOG_ODDS]
        ax.plot(np.full(len(cut), np.exp(sign * style.LARGEST_LOG_ODDS)), cut, arrow, color=colour)
    inside = np.where(abs(logs[0]) <= style.LARGEST_LOG_ODDS, middle, np.nan)
    return ax.plot(inside, rows, marker, color=colour, markersize=5)[0]


def calibration(
    y: Any, probabilities: Any, ax: Axes | None = None, *, bins: int = 10, weights: Any = None
) -> Axes:
    """How often rows were positive against how often they were predicted to be.

    Bins hold equal weight, and bars are Wilson's 95% intervals. Use held-out predictions.

    Args:
        y: (m,) booleans, or numbers in [0, 1].
        probabilities: (m,) for the positive class, or a dict of such from names, to compare.
        ax: Where to draw.
        bins: How many, at most: equal predictions share one.
        weights: (m,) counts.
    """
    bins, labels = check_count("bins", bins, 1), y
    y = _shares("y", y, np.shape(y)[:1])
    counts = np.ones(len(y)) if weights is None else np.asarray(weights, float)
    if counts.shape != y.shape or not (np.all((counts >= 0) & (counts < np.inf)) and counts.any()):
        raise ValueError(f"weights must be {len(y)} finite counts, not negative or all zero")
    named = probabilities if isinstance(probabilities, Mapping) else {"": probabilities}
    for given in named.values():
        check_rows(y=labels, probabilities=given, weights=weights)
    curves = [
        _binned(y, _shares("probabilities", p, y.shape), counts, bins) for p in named.values()
    ]
    ax = style.axes_or_new(ax, 4.8, 4.6)
    ax.axline((0, 0), slope=1, color=style.GREY, linewidth=0.8, linestyle="--")
    handles = [
        ax.errorbar(
            predicted,
            observed,
            abs(np.array([observed - low, high - observed])),
            marker=style.MARKERS[at % len(style.MARKERS)],
            markersize=4.5,
            linewidth=1.2,
            elinewidth=0.8,
        )
        for at, (predicted, observed, low, high) in enumerate(curves)
    ]
    top = max(max(predicted.max(), high.max()) for predicted, _, _, high in curves)
    limits = (-0.02 * top, 1.02 * top)
    ax.set(xlim=limits, ylim=limits, xlabel="Predicted probability", ylabel="Share positive")
    if isinstance(probabilities, Mapping):
        style.legend(ax, handles, list(named), loc="upper left")
    return ax


def _shares(name: str, values: Any, shape: tuple[int, ...]) -> np.ndarray:
    array = np.asarray(values)
    if array.shape != shape or array.ndim != 1 or not array.size:
        raise ValueError(f"{name} must be a vector of shape {shape}, got {array.shape}")
    if array.dtype.kind not in "biuf" or not np.all((array >= 0) & (array <= 1)):
        raise ValueError(f"{name} must lie in [0, 1]; for other labels, pass y == positive")
    return array.astype(float)


def _binned(
    y: np.ndarray, probabilities: np.ndarray, counts: np.ndarray, bins: int
) -> tuple[np.ndarray, ...]:
    """Each bin's mean prediction, share of positives, and that share's interval."""
    cuts = np.arange(1, bins) / bins
    edges = np.quantile(probabilities, cuts, weights=counts, method="inverted_cdf")
    place = np.searchsorted(edges, probabilities)
    sums = np.array([np.bincount(place, counts * part) for part in (1, probabilities, y)])
    size, predicted, observed = sums[:, sums[0] > 0]
    predicted, observed, pull = predicted / size, observed / size, ndtri(0.975) ** 2 / size
    half = np.sqrt(pull * observed * (1 - observed) + pull**2 / 4)
    low, high = ((observed + pull / 2 + sign * half) / (1 + pull) for sign in (-1, 1))
    return predicted, observed, low, high
