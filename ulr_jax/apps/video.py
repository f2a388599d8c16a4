"""Video segmentation: follow an object that is scribbled on in the first frame."""

import dataclasses
from typing import Any

import numpy as np
from scipy import ndimage
from scipy.special import expit, logit

from ulr_jax.apps.ridge import fit_ridge

_SAMPLES = 1024
_COLOUR_LIMIT = 6.0
_PRIOR_FLOOR = 0.05


@dataclasses.dataclass(frozen=True, eq=False)
class ColourModel:
    """A model of a pixel's class, quadratic in its channels less `centre`, over `scale`."""

    coef: np.ndarray
    intercept: float
    centre: np.ndarray
    scale: float

    def logit(self, colours: Any) -> np.ndarray:
        """The log odds for (..., channels) colours."""
        return _terms(colours, self.centre, self.scale) @ self.coef + self.intercept


def _terms(colours: Any, centre: np.ndarray, scale: float) -> np.ndarray:
    linear = ((np.asarray(colours) - centre) / scale).astype(np.float32)
    one, other = np.triu_indices(len(centre))
    return np.concatenate([linear, linear[..., one] * linear[..., other]], axis=-1)


def fit_colours(colours: Any, is_object: Any, C: float = 1.0) -> ColourModel:
    """Fits (pixels, channels) colours, in any units, to (pixels,) flags."""
    colours, is_object = np.asarray(colours, float), np.asarray(is_object)
    if colours.ndim != 2 or is_object.shape != colours.shape[:1] or is_object.dtype != bool:
        raise ValueError(
            "expected (pixels, channels) colours and (pixels,) booleans, got"
            f" {colours.shape} and {is_object.dtype} {is_object.shape}"
        )
    centre, scale = colours.mean(axis=0), float(np.sqrt(colours.var(axis=0).mean())) or 1.0
    return ColourModel(*fit_ridge(_terms(colours, centre, scale), is_object, C), centre, scale)


def segment(frames: Any, foreground: Any, background: Any, *, motion: float | None = None) -> Any:
    """The object's mask in each frame.

    A pixel's log odds are its colour's, plus those of the previous frame's probability around its
    position. The colour model is refitted on each frame's inner pixels, to follow the light.

    Args:
        frames: (time, height, width, channels) or (time, height, width), in any units.
        foreground: (height, width) booleans: scribbles on the object in the first frame. Mark
            each of its separate pieces.
        background: Likewise, on everything else. Mark each of its main colours.
        motion: About how many pixels the object moves between frames; by default 4% of the
            longer side.

    Returns:
        (time, height, width) booleans.
    """
    frames, foreground, background = _checked(frames, foreground, background)
    motion = max(0.04 * max(foreground.shape), 1) if motion is None else motion
    if not 0 < motion < np.inf:
        raise ValueError(f"motion must be a positive number of pixels, got {motion!r}")
    reach, rng = 2 * int(np.ceil(min(motion, max(foreground.shape)))) + 1, np.random.default_rng(0)

    def learn(frame: np.ndarray, inside: np.ndarray, outside: np.ndarray) -> ColourModel:
        colours = [rng.choice(frame[part], _SAMPLES) for part in (inside, outside)]
        return fit_colours(np.concatenate(colours), np.arange(2 * _SAMPLES) < _SAMPLES)

    model = learn(frames[0], foreground, background)
    masks, prior, seeds = np.zeros(frames.shape[:3], bool), np.zeros(()), foreground
    for time, frame in enumerate(frames):
        evidence = np.clip(model.logit(frame), -_COLOUR_LIMIT, _COLOUR_LIMIT)
        logits = ndimage.gaussian_filter(evidence, 1.0) + prior
        if time == 0:
            logits[foreground], logits[background] = np.inf, -np.inf
        masks[time] = mask = _pieces_touching(logits > 0, seeds)
        if not mask.any():
            # The object is hidden: keep its colours, and accept it anywhere.
            prior, seeds = np.zeros(()), ~mask
            continue
        nearby = ndimage.uniform_filter(np.where(mask, expit(logits), 0), reach)
        prior = 0.5 * logit(np.clip(nearby, _PRIOR_FLOOR, 1 - _PRIOR_FLOOR))
        seeds = ndimage.maximum_filter(mask, reach)
        inside = ndimage.minimum_filter(mask, 3)
        outside = ndimage.minimum_filter(~mask & (logits < 0), 3)
        if inside.any() and outside.any():
            model = learn(frame, inside, outside)
    return masks


def _pieces_touching(mask: np.ndarray, seeds: np.ndarray) -> np.ndarray:
    pieces, _ = ndimage.label(mask)
    return mask & np.isin(pieces, np.unique(pieces[seeds]))


def _checked(frames: Any, foreground: Any, background: Any) -> tuple[np.ndarray, ...]:
    frames = np.asarray(frames)
    if frames.ndim not in (3, 4) or frames.size == 0 or frames.dtype.kind not in "buif":
        raise ValueError(
            "frames must be numbers of shape (time, height, width[, channels]), got"
            f" {frames.dtype} {frames.shape}"
        )
    for time, frame in enumerate(frames):
        if not np.isfinite(frame).all():
            raise ValueError(f"frame {time} holds a value that is not finite")
    marks = {"foreground": np.asarray(foreground) != 0, "background": np.asarray(background) != 0}
    for name, mark in marks.items():
        if mark.shape != frames.shape[1:3]:
            raise ValueError(f"{name} must have shape {frames.shape[1:3]}, got {mark.shape}")
        if not mark.any():
            raise ValueError(f"{name} marks no pixel")
    if (marks["foreground"] & marks["background"]).any():
        raise ValueError("a pixel is marked as both foreground and background")
    return frames if frames.ndim == 4 else frames[..., None], *marks.values()
