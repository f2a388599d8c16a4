"""What goes in a paper: the figure of `--plot`, and `--summary` as Markdown or LaTeX."""

import importlib.util
from pathlib import Path
from typing import TYPE_CHECKING, Any

import ulr_jax as ulr
from ulr_jax.atomic import replacing
from ulr_jax.files.errors import blaming
from ulr_jax.frames import Label

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FIGURES = ("png", "pdf", "svg", "eps", "tif", "tiff", "jpg", "jpeg")
# The package with which pandas writes each.
_TYPESET = {"md": "tabulate", "tex": "jinja2"}


def _suffix(path: str) -> str:
    return Path(path).suffix.lower()[1:]


def is_typeset(path: str | None) -> bool:
    return path is not None and _suffix(path) in _TYPESET


def check_names(figure: str | None, table: str | None) -> None:
    """Refuses, before any work, a format that cannot be written."""
    if figure and _suffix(figure) not in _FIGURES:
        raise ValueError(f"{figure}: a figure's name must end in one of .{', .'.join(_FIGURES)}")
    for path, package in ((figure, "matplotlib"), (table, table and _TYPESET.get(_suffix(table)))):
        if path and package and importlib.util.find_spec(package) is None:
            raise ValueError(f"{path}: this format needs another package: pip install {package}")


def write_typeset(path: str, summary: "ulr.Summary", label: Label) -> None:
    """The table knows several classes by number only, so a key to them follows it."""
    key = "Classes: " + "; ".join(f"{at}, {name!r}" for at, name in enumerate(label.classes))
    with blaming(path), replacing(path) as stream:
        if _suffix(path) == "md":
            text, key = summary.to_markdown(), f"\n    {key}\n"  # Indented, it is not markup.
        else:
            text, key = summary.to_latex(), f"% {key}\n"
        stream.write((text + key if label.num_classes else text).encode())


def write_odds_ratios(path: str, summary: "ulr.Summary", label: Label) -> None:
    """The odds ratios with their intervals; with several classes, a panel for each."""
    from matplotlib.figure import Figure

    from ulr_jax.plot import odds_ratios, style

    panels = label.num_classes or 1
    rows = len(summary.names) * (1 if summary.plain is None else 2)
    # Not through pyplot, which would look for a display.
    figure = Figure((7.2, panels * (1.4 + 0.27 * rows)), layout="constrained")
    with blaming(path):
        for at, ax in enumerate(figure.subplots(panels, squeeze=False).flat):
            odds_ratios(summary, ax, target=at if label.num_classes else None)
            if label.num_classes:
                ax.set_title(style.literal(f"{label.name} = {label.classes[at]}"), loc="left")
        _save(path, figure)


def write_effect(path: str, summary: "ulr.Summary", X: Any, feature: str, weights: Any) -> None:
    """One feature's dose-response curve."""
    from matplotlib.figure import Figure

    from ulr_jax.plot import effect

    figure = Figure((6.4, 4.2), layout="constrained")
    with blaming(path):
        effect(summary, X, feature, figure.subplots(), weights=weights)
        _save(path, figure)


def _save(path: str, figure: "Figure") -> None:
    with replacing(path) as stream:
        figure.savefig(stream, format=_suffix(path), dpi=200)
