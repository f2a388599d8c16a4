"""Coefficients and scores along a grid of penalties."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from ulr_jax.fitting import Model
from ulr_jax.inference.terms import steps_of
from ulr_jax.plot import style
from ulr_jax.selection.cross_validation import CrossValidation

_MAX_BACKGROUND_LINES = 2_000


def path(
    models: Model,
    ax: Axes | None = None,
    *,
    names: Sequence[str] | None = None,
    per: Any = None,
    top: int = 10,
    target: int | None = None,
) -> Axes:
    """Each coefficient against the penalty, from strong on the left to weak on the right.

    Args:
        models: From `ulr_jax.path`, along one of `l1` and `l2`.
        ax: Where to draw.
        names: The features' names, if the models have none.
        per: Steps to multiply the coefficients by, (d,) or by name, such as `X.std(axis=0)`.
        top: How many of the largest to colour and name. The next 2,000 are grey.
        target: Which class or target, if there are several.
    """
    if np.ndim(models.l1) != 1:
        raise ValueError("models must be a path along one vector, l1 or l2, from ulr_jax.path")
    name = "l2" if np.ptp(np.asarray(models.l2)) > 0 else "l1"
    strengths = np.asarray(getattr(models, name), float)
    order = np.argsort(-strengths)
    strengths, coef = strengths[order], style.of_target(models.coef, target, models.coef.ndim == 3)
    names = style.names_or_positions(models.term_names if names is None else names, coef.shape[1])
    coef = coef[order] * steps_of(per, names)
    sizes = abs(coef).sum(axis=0)
    ranked = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
    ax = style.axes_or_new(ax, 7.6)
    _penalty_axis(ax, name, strengths)
    rest = [np.column_stack([strengths, coef[:, at]]) for at in ranked[top:_MAX_BACKGROUND_LINES]]
    ax.add_collection(LineCollection(rest, colors="0.8", linewidths=0.8, zorder=0))
    # The legend runs in the order in which the lines end.
    named = sorted(ranked[:top], key=lambda at: -coef[-1, at])
    lines = [ax.plot(strengths, coef[:, at])[0] for at in named]
    ax.axhline(0, color=style.GREY, linewidth=0.8)
    ax.set_ylabel("Coefficient" if per is None else "Coefficient × step")
    if lines:
        style.legend_beside(ax, lines, [names[at] for at in named])
    return ax


def cv_curve(cv: CrossValidation, ax: Axes | None = None, *, metric: str = "log_loss") -> Axes:
    """The held-out score against the penalty, ± one standard error, with both usual choices.

    Args:
        cv: From `ulr_jax.cross_validate` with a vector `l1` or `l2`. With both, each `l2` gets
            a line.
        ax: Where to draw.
        metric: "log_loss", "accuracy" or "auc".
    """
    if np.ndim(cv.l1) == np.ndim(cv.l2) == 0:
        raise ValueError("a curve needs cross_validate with l1 or l2 as a vector")
    name = "l1" if np.size(cv.l1) > 1 or np.ndim(cv.l2) == 0 else "l2"
    strengths = np.asarray(getattr(cv, name), float)
    losses, errors = (np.asarray(part).reshape(len(strengths), -1) for part in cv._losses(metric))
    means, order = losses * (1 if metric == "log_loss" else -1), np.argsort(-strengths)
    ax = style.axes_or_new(ax)
    _penalty_axis(ax, name, strengths)
    for at, (mean, error) in enumerate(zip(means[order].T, errors[order].T, strict=True)):
        label = f"l2 = {float(cv.l2[at]):.3g}" if means.shape[1] > 1 else "mean ± standard error"
        (line,) = ax.plot(strengths[order], mean, ".-", label=label)
        band = (mean - error, mean + error)
        ax.fill_between(strengths[order], *band, color=line.get_color(), alpha=0.15, linewidth=0)
    choices = (("best", cv.best(metric), "--"), ("one se", cv.one_se(metric), ":"))
    for label, choice, dashes in choices:
        strength = float(getattr(choice, name))
        label = f"{label}: {name} = {strength:.3g}"
        label += f", l2 = {float(choice.l2):.3g}" if means.shape[1] > 1 else ""
        ax.axvline(strength, color=style.GREY, linestyle=dashes, linewidth=1.2, label=label)
    ax.set_ylabel(f"Held-out {metric.replace('_', ' ').replace('auc', 'AUC')}")
    style.legend_beside(ax, *ax.get_legend_handles_labels())
    return ax


def _penalty_axis(ax: Axes, name: str, strengths: np.ndarray) -> None:
    if strengths.min() > 0:
        ax.set_xscale("log")
    elif strengths.max() > 0:  # A log axis would drop the unpenalised fit.
        ax.set_xscale("symlog", linthresh=strengths[strengths > 0].min())
    ax.xaxis.set_inverted(True)
    ax.set_xlabel(f"Penalty {name} (strong to weak)")
