"""Link completion and collaborative filtering: which entities does a link lack?"""

import dataclasses
from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from ulr_jax.apps.links import Links, as_names, best, merge_repeats, ranked, read_links
from ulr_jax.apps.ridge import association_variance, fit_columns
from ulr_jax.fitting import check_count

MAX_ENTITIES = 20_000
"""The coefficients take 4 bytes for each ordered pair of entities: 1.6 GB at this limit."""
SOLVER = "newton-cg"
_BLOCK_CELLS = 2**20


@dataclasses.dataclass(frozen=True, eq=False)
class LinkCompletion:
    """For each entity, a model of its presence in a link from the link's other entities.

    Attributes:
        effects: At [given, entity], what `given` adds to the log odds of `entity`. It is symmetric.
        intercept: Each entity's log odds in a link that holds nothing else.
        C: The inverse ridge strength that was used.
        link: The name of the column of link ids.
    """

    effects: pd.DataFrame = dataclasses.field(repr=False)
    intercept: pd.Series = dataclasses.field(repr=False)
    C: float
    link: Hashable

    @property
    def entities(self) -> pd.Index:
        return self.intercept.index

    def recommend(self, entities: Any, k: int | None = 10) -> pd.Series:
        """The `k` entities likeliest to join these, as probabilities, best first.

        Entities unseen in training tell nothing, and are passed over.
        """
        given = self.entities.isin(as_names(entities))
        logits = self.effects.to_numpy()[given].sum(axis=0) + self.intercept.to_numpy()
        return expit(ranked(logits[~given], self.entities[~given], k, "probability"))

    def complete(self, frame: pd.DataFrame, k: int | None = 10) -> pd.Series:
        """`recommend` for every link of a table: probabilities indexed by (link, entity)."""
        links = read_links(frame, self.link, self.entities.name).over(self.entities)
        effects, intercept = self.effects.to_numpy(), self.intercept.to_numpy()
        block, chosen, scores = max(_BLOCK_CELLS // len(intercept), 1), [], []
        for first in range(0, len(links.ids), block):
            part = links.matrix[first : first + block]
            logits = part @ effects + intercept
            logits[part.nonzero()] = -np.inf
            for row in logits:
                order = best(row, k)
                chosen.append(order[row[order] > -np.inf])
                scores.append(row[chosen[-1]])
        rows = np.repeat(np.arange(len(chosen)), [len(order) for order in chosen])
        index = pd.MultiIndex([links.ids, self.entities], [rows, np.concatenate(chosen)])
        index.names = [self.link, self.entities.name]
        return pd.Series(expit(np.concatenate(scores)), index=index, name="probability")


def fit(
    frame: pd.DataFrame,
    *,
    link: Hashable,
    entity: Hashable,
    C: float | None = None,
    min_links: int = 1,
    solver: str = SOLVER,
) -> LinkCompletion:
    """Fits all entities' models as one batch, each blind to its own column.

    Each pair of entities then gets the mean of its two coefficients.

    Args:
        frame: A row for each entity of each link.
        link: The column of link ids.
        entity: The column of entities.
        C: The inverse ridge strength; by default estimated from the links.
        min_links: Leave out entities that are in fewer links.
        solver: As in `ulr_jax.fit`.

    Raises:
        ValueError: For more than `MAX_ENTITIES` entities.
    """
    return fit_links(frequent(read_links(frame, link, entity), min_links), C, solver)


def frequent(links: Links, min_links: int) -> Links:
    """The links over the entities that are in at least `min_links` of them."""
    kept = links.matrix.sum(axis=0) >= check_count("min_links", min_links, 1)
    return links if kept.all() else links.over(links.entities[kept])


def fit_links(links: Links, C: float | None, solver: str = SOLVER) -> LinkCompletion:
    """`fit`, for links that have been read."""
    entities = links.entities
    if len(entities) > MAX_ENTITIES:
        raise ValueError(
            f"link completion keeps a coefficient for each pair of entities, and takes at most"
            f" {MAX_ENTITIES:,}; got {len(entities):,}. Raise min_links to leave out rare ones"
        )
    if len(entities) < 2:
        raise ValueError(f"link completion needs at least two entities, got {len(entities)}")
    C = association_variance(links.matrix) if C is None else C
    targets = np.arange(len(entities))
    matrix, counts = merge_repeats(links.matrix)
    coef, intercept = fit_columns(matrix, counts, targets, C, solver)
    _average_with_transpose(coef.T)
    intercept = _matching_frequencies(matrix, counts, coef.T, intercept)
    effects = pd.DataFrame(coef.T, index=entities, columns=entities, copy=False)
    return LinkCompletion(effects, pd.Series(intercept, entities), C, links.ids.name)


def _average_with_transpose(effects: np.ndarray) -> None:
    """In place. What a adds to the log odds of b, and b to those of a, estimate one odds ratio."""
    step = max(_BLOCK_CELLS // len(effects), 1)
    for first in range(0, len(effects), step):
        block = slice(first, first + step)
        mean = (effects[block, first:] + effects[first:, block].T) / 2
        effects[block, first:], effects[first:, block] = mean, mean.T


def _matching_frequencies(
    matrix: Any, counts: np.ndarray, effects: np.ndarray, intercept: np.ndarray
) -> np.ndarray:
    """Intercepts at which each entity is predicted about as often as it occurs.

    They are two of Newton's steps from `intercept`, on the log of the predicted count.
    """
    step, weights = max(_BLOCK_CELLS // len(effects), 1), counts.astype(np.float32)
    for _ in range(2):
        predicted = slope = np.full(len(effects), 1e-30)
        for first in range(0, len(counts), step):
            block = slice(first, first + step)
            chances = expit(matrix[block] @ effects + intercept.astype(np.float32))
            predicted = predicted + weights[block] @ chances
            slope = slope + weights[block] @ (chances * (1 - chances))
        intercept = intercept + np.clip(
            np.log(counts @ matrix / predicted) * predicted / slope, -2, 2
        )
    return intercept
