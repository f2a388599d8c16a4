"""The dose-response curve."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from ulr_jax.fitting import match_columns, plain_features
from ulr_jax.inference import Summary, risk_curve
from ulr_jax.inference.cells import readings_of
from ulr_jax.inference.effects import check_table, column_of
from ulr_jax.plot import style

_POINTS = 41


def effect(
    summary: Summary,
    X: Any,
    feature: str,
    ax: Axes | None = None,
    *,
    values: Any = None,
    weights: Any = None,
    offset: Any = None,
) -> Axes:
    """The average risk against one feature, with its band; with error bars, the plain fit's too.

    Args:
        summary: From `ulr_jax.summary`, of a binary model.
        X: The rows to average over; usually the training rows.
        feature: The name of the feature, whose true value is set in every row.
        ax: Where to draw.
        values: Where to compute the risk; by default over the middle 98% of the readings.
        weights: The rows' weights.
        offset: Their offset, if the model has one.
    """
    check_table(summary)
    column = column_of(summary, feature)
    X = match_columns(summary.model, X, weights=weights, offset=offset)
    terms = summary.model.terms
    levels = {} if terms is None else terms.levels().get(column, {})
    levels = levels or ({"0": 0.0, "1": 1.0} if summary.binary[column] else {})
    discrete = values is None and bool(levels)
    if values is None:
        values = np.array(list(levels.values())) if discrete else _span(summary, X, column)
    fits = [(summary, X, "corrected", "C0", "-")]
    if summary.plain is not None and not np.isnan(summary.plain.se).all():
        fits.insert(0, (summary.plain, plain_features(X), "plain", style.GREY, "--"))
    curves = [
        risk_curve(table, rows, feature, values, weights=weights, offset=offset)
        for table, rows, *_ in fits
    ]
    ax, handles, values = style.axes_or_new(ax), [], np.asarray(values)
    for rank, ((*_, colour, line), curve) in enumerate(zip(fits, curves, strict=True)):
        if discrete:
            places = np.arange(len(values)) + 0.08 * (rank - (len(fits) - 1) / 2)
            ax.vlines(places, curve.low, curve.high, color=colour)
            handles += ax.plot(places, curve.risk, "o", color=colour)
            ax.set_xticks(range(len(values)), map(style.literal, levels))
            ax.set_xlim(-0.5, len(values) - 0.5)
        else:
            ax.fill_between(values, curve.low, curve.high, color=colour, alpha=0.2, linewidth=0)
            handles += ax.plot(values, curve.risk, line, color=colour)
    ax.set_xlabel(style.literal(feature))
    ax.set_ylabel(f"Average risk ({100 * float(summary.level):.4g}% interval)")
    ax.set_ylim(bottom=0)
    if len(fits) > 1:
        style.legend(ax, handles, [fit[2] for fit in fits])
    return ax


def _span(summary: Summary, X: Any, column: int) -> np.ndarray:
    readings = readings_of(X)
    if readings is None:
        raise ValueError("for sparse features, say where to draw the curve with values=")
    own = readings[:, column].astype(float)
    if summary.model.terms is not None and column in summary.model.terms.positive():
        own = own[own > 0]
    low, high = np.nanquantile(own, [0.01, 0.99])
    return np.linspace(*((low, high) if low < high else (np.nanmin(own), np.nanmax(own))), _POINTS)
