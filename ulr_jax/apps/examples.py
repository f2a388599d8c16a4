"""Generated data with a known structure, for trying the applications offline."""

from typing import NamedTuple

import numpy as np
import pandas as pd

_SYLLABLES = ["ba", "do", "fé", "gi", "ka", "lu", "mo", "ne", "pö", "ri", "sa", "tu", "vi", "zo"]


def links(
    count: int = 2000, entities: int = 60, *, groups: int = 6, size: float = 4, seed: int = 0
) -> pd.DataFrame:
    """Links over ten years, each drawn mostly from one group of unequally popular entities.

    Returns:
        The columns "link", "year", "entity", and the entity's "group", which is entity % groups.
    """
    rng = np.random.default_rng(seed)
    link = np.repeat(np.arange(count), 1 + rng.poisson(size - 1, count))
    stray = rng.random(len(link)) < 0.05
    group = np.where(
        stray, rng.integers(groups, size=len(link)), rng.integers(0, groups, count)[link]
    )
    entity = group + groups * (rng.random(len(link)) ** 2 * (entities // groups)).astype(int)
    year = 2015 + 10 * link // count
    table = pd.DataFrame({"link": link, "year": year, "entity": entity, "group": group})
    return table.drop_duplicates(ignore_index=True)


def printed_names(table: pd.DataFrame, seed: int = 0) -> pd.DataFrame:
    """Adds a "name" of random syllables to `links`. A fifth are printed with an initial."""
    rng, count = np.random.default_rng(seed), table["entity"].max() + 1

    def words(how_many: int, syllables: int) -> np.ndarray:
        drawn = rng.choice(_SYLLABLES, (how_many, syllables))
        return np.array(["".join(word).title() for word in drawn], object)

    given = pd.Series(words(count, 3)[table["entity"]], table.index)
    family = rng.choice(words(count // 6 + 1, 5), count)[table["entity"]]
    given = given.where(rng.random(len(table)) > 0.2, given.str[0] + ".")
    return table.assign(name=given + " " + family)


class Clip(NamedTuple):
    """Frames, scribbles on the first, and the true masks."""

    frames: np.ndarray
    foreground: np.ndarray
    background: np.ndarray
    truth: np.ndarray


def clip(length: int = 30, height: int = 72, width: int = 96, seed: int = 0) -> Clip:
    """A disc that crosses a striped scene in noise, while the light dims and turns blue.

    A patch of the disc's own colour stays in one corner, and is not part of the object.
    """
    rng = np.random.default_rng(seed)
    y, x = np.mgrid[:height, :width] / height
    stripes = (np.sin(14 * x + 5 * y) > 0)[..., None]
    scene, colour = np.where(stripes, [90, 140, 90], [130, 120, 150]), [190, 110, 80]
    scene[(y < 0.12) & (x < 0.2)] = colour
    frames, truth = [], []
    for progress in np.linspace(0, 1, length):
        across, down = (0.2 + 0.6 * progress) * width / height, 0.55 + 0.12 * np.sin(6 * progress)
        truth.append(np.hypot(x - across, y - down) < 0.18)
        light = 1 - progress * np.array([0.55, 0.4, 0.15])
        lit = np.where(truth[-1][..., None], colour, scene) * light
        frames.append(np.clip(lit + rng.normal(0, 12, lit.shape), 0, 255).astype(np.uint8))
    foreground = (abs(y - 0.55) < 0.02) & (abs(x - 0.2 * width / height) < 0.1)
    return Clip(np.array(frames), foreground, abs(y - 0.92) < 0.02, np.array(truth))
