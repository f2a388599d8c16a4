"""`--plot`. matplotlib loads only if it is given."""

import importlib.util
from pathlib import Path

import ulr_jax as ulr
from ulr_jax.atomic import replacing
from ulr_jax.files.errors import blaming
from ulr_jax.frames import Label

_FORMATS = ("png", "pdf", "svg", "eps", "tif", "tiff", "jpg", "jpeg")


def figure_format(path: str) -> str:
    """The format that the name implies, once it is known that it can be written."""
    with blaming(path):
        if (format := Path(path).suffix.lower()[1:]) not in _FORMATS:
            raise ValueError(f"a figure's name must end in one of .{', .'.join(_FORMATS)}")
        if importlib.util.find_spec("matplotlib") is None:
            raise ValueError("a figure needs the plot extra: pip install matplotlib")
    return format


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
        with replacing(path) as stream:
            figure.savefig(stream, format=figure_format(path), dpi=200)
