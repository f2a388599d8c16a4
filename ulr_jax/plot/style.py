"""What the plots share. None changes matplotlib's settings."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis

GREY = "0.45"
LARGEST_LOG_ODDS = np.log(1e4)
MARKERS = "osD^vPX*"
METRIC_NAMES = {"accuracy": "Accuracy", "log_loss": "Log loss", "auc": "AUC"}


def new_axes(width: float, height: float, rows: int = 1, columns: int = 1) -> np.ndarray:
    """A flat array of axes on a new figure."""
    from matplotlib import pyplot

    _, grid = pyplot.subplots(
        rows, columns, figsize=(width, height), layout="constrained", squeeze=False
    )
    for ax in grid.flat:
        ax.spines[["top", "right"]].set_visible(False)
    return grid.ravel()


def axes_or_new(ax: Axes | None, width: float = 6.4, height: float = 4.2) -> Axes:
    return new_axes(width, height)[0] if ax is None else ax


def literal(text: Any) -> str:
    """A user's text, kept from being read as mathematics."""
    return str(text).replace("$", r"\$")


def legend(owner: Any, handles: Sequence[Any], labels: Sequence[Any], **options: Any) -> None:
    """Handles are passed outright, since matplotlib leaves out labels that start with "_"."""
    texts = [literal(label) for label in labels]
    owner.legend(handles, texts, frameon=False, fontsize="small", **options)


def legend_beside(ax: Axes, handles: Sequence[Any], labels: Sequence[Any]) -> None:
    legend(ax, handles, labels, loc="upper left", bbox_to_anchor=(1.01, 1))


def with_step(name: str, step: float) -> str:
    return name if step == 1 else f"{name} (per {step:.3g})"


def ratio_ticks(axis: Axis) -> None:
    """Plain numbers on a logarithmic axis."""
    decades = np.ptp(np.log10(axis.get_view_interval()))
    spread = ticker.LogLocator(subs=(1, 2, 5) if decades < 3 else (1,))
    axis.set_major_locator(ticker.MaxNLocator(6) if decades < 0.8 else spread)
    axis.set_major_formatter(ticker.StrMethodFormatter("{x:g}"))
    axis.set_minor_locator(ticker.NullLocator())


def of_target(values: Any, target: int | None, stacked: bool) -> np.ndarray:
    """One class's part of (..., K, d) results; binary results, (..., d), as they are."""
    array = np.asarray(values, float)
    if not stacked:
        return array
    count = array.shape[-2]
    if target is None or not 0 <= target < count:
        raise ValueError(f"there are {count} classes or targets: pass target=0..{count - 1}")
    return array[..., target, :]


def names_or_positions(names: Sequence[str] | None, count: int) -> list[str]:
    if names is not None and len(names) != count:
        raise ValueError(f"names must hold {count} names, got {len(names)}")
    return [f"x{at}" for at in range(count)] if names is None else list(names)
