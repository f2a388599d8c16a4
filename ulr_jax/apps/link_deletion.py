"""Link deletion: from which links was one entity removed?"""

import dataclasses
from collections.abc import Hashable

import numpy as np
import pandas as pd
from scipy.special import expit

from ulr_jax.apps.links import Links, locate, merge_repeats, ranked, read_links
from ulr_jax.apps.ridge import association_variance, fit_columns


@dataclasses.dataclass(frozen=True, eq=False)
class LinkDeletion:
    """A model of one entity's presence in a link, from the link's other entities.

    Attributes:
        target: The entity.
        coef: Each entity's effect on the log odds; 0 for the target itself.
        intercept: The log odds in a link that holds nothing else.
        link: The name of the column of link ids.
    """

    target: Hashable
    coef: pd.Series = dataclasses.field(repr=False)
    intercept: float
    link: Hashable

    def score(self, frame: pd.DataFrame) -> pd.Series:
        """Each link's probability of holding the target, whether or not it does, best first."""
        links = self._read(frame)
        return ranked(self._probabilities(links), links.ids, None, "probability")

    def suspects(self, frame: pd.DataFrame, k: int | None = 10) -> pd.Series:
        """The `k` links that lack the target and are likeliest to hold it, best first."""
        links = self._read(frame)
        lacking = links.matrix[:, locate(links.entities, [self.target])].sum(axis=1) == 0
        return ranked(self._probabilities(links)[lacking], links.ids[lacking], k, "probability")

    def _read(self, frame: pd.DataFrame) -> Links:
        return read_links(frame, self.link, self.coef.index.name).over(self.coef.index)

    def _probabilities(self, links: Links) -> np.ndarray:
        return expit(links.matrix @ self.coef.to_numpy() + self.intercept)


def fit(
    frame: pd.DataFrame,
    *,
    link: Hashable,
    entity: Hashable,
    target: Hashable,
    C: float | None = None,
) -> LinkDeletion:
    """Learns which links hold `target`.

    Args:
        frame: A row for each entity of each link.
        link: The column of link ids.
        entity: The column of entities.
        target: The entity that may have been removed.
        C: The inverse ridge strength; by default estimated from the links.
    """
    links = read_links(frame, link, entity)
    column = locate(links.entities, [target])
    C = association_variance(links.matrix) if C is None else C
    coef, intercept = fit_columns(*merge_repeats(links.matrix), column, C, "newton-cg")
    effects = pd.Series(coef[0].astype(float), index=links.entities, name="coef")
    return LinkDeletion(target, effects, float(intercept[0]), link)
