"""Alias detection (MNOP): do two names mean one entity?"""

import dataclasses
from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from ulr_jax.apps.links import (
    Links,
    best,
    check_table,
    encode,
    incidence,
    joint_counts,
    locate,
    present,
    read_links,
)
from ulr_jax.apps.ridge import fit_ridge
from ulr_jax.apps.spelling import candidate_pairs, name_parts, spelling_features

MAX_LINK_SIZE = 500
"""The names in a larger link do not count as each other's company."""
_BLOCK = 2**16


class _Names:
    """A table's distinct names: their spelling, and the company that they keep."""

    def __init__(self, links: Links):
        self.parts = name_parts(links.entities)
        self.links = links.matrix.T.tocsr()
        self.company = present(
            joint_counts(links.matrix[links.matrix.sum(axis=1) <= MAX_LINK_SIZE])
        )
        # The company may have aliases too, so it is also compared by initial and last word.
        short = self.parts.groupby(["initial", "last"]).ngroup().to_numpy()
        shorten = incidence(np.arange(len(short)), short, (len(short), short.max() + 1))
        self.short_company = present(self.company @ shorten)

    def features(self, a: np.ndarray, b: np.ndarray) -> Iterator[pd.DataFrame]:
        """The features of the pairs (a, b), a block of rows at a time."""
        for first in range(0, len(a), _BLOCK):
            pairs = a[first : first + _BLOCK], b[first : first + _BLOCK]
            columns = spelling_features(self.parts, *pairs) | self._co_occurrence(*pairs)
            yield pd.DataFrame(columns, dtype=np.float32)

    def _co_occurrence(self, a: np.ndarray, b: np.ndarray) -> dict[str, np.ndarray]:
        short, sizes = _shared(self.short_company, a, b), np.diff(self.short_company.indptr)
        uses = np.diff(self.links.indptr)
        return {
            "log shared company": np.log1p(_shared(self.company, a, b)),
            "log shared company, shortened": np.log1p(short),
            "any shared company, shortened": short > 0,
            "Jaccard of company, shortened": short / np.maximum(sizes[a] + sizes[b] - short, 1),
            "in one link": _shared(self.links, a, b) > 0,
            "log links, fewer": np.log(np.minimum(uses[a], uses[b])),
            "log links, more": np.log(np.maximum(uses[a], uses[b])),
        }


def _shared(matrix: Any, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """How many columns rows a and b have in common."""
    return matrix[a].multiply(matrix[b]).sum(axis=1)


@dataclasses.dataclass(frozen=True, eq=False)
class AliasDetector:
    """A model of whether two names mean one entity.

    Attributes:
        coef, intercept: The model, with its features' names.
        link, entity: The names of the columns.
    """

    coef: pd.Series = dataclasses.field(repr=False)
    intercept: float
    link: Hashable
    entity: Hashable

    def find(self, frame: pd.DataFrame, k: int | None = 10, *, pairs: Any = None) -> pd.Series:
        """The `k` pairs of names likeliest to be aliases, as probabilities, best first.

        Args:
            frame: The training table, or another with its link and entity columns.
            k: How many; None for all candidates.
            pairs: (name, name) tuples to score, in place of the candidates that blocking finds.
        """
        links = read_links(frame, self.link, self.entity)
        names = _Names(links)
        if pairs is None:
            a, b = candidate_pairs(names.parts)
        else:
            flat = [name for one, other in pairs for name in (one, other)]
            a, b = locate(links.entities, flat).reshape(-1, 2).T
        blocks = (block.to_numpy() @ self.coef.to_numpy() for block in names.features(a, b))
        logits = np.concatenate([np.zeros(0), *blocks]) + self.intercept
        order = best(logits, k)
        index = [links.entities[a[order]], links.entities[b[order]].rename("alias")]
        return pd.Series(expit(logits[order]), pd.MultiIndex.from_arrays(index), name="probability")


def fit(
    frame: pd.DataFrame, *, link: Hashable, entity: Hashable, identity: Hashable, C: float = 1.0
) -> AliasDetector:
    """Learns from the names whose identity is known.

    Args:
        frame: A row for each name in each link.
        link: The column of link ids.
        entity: The column of names as printed.
        identity: A column that says who is meant, and is empty where that is not known. Two names
            are aliases if they share an identity. It gives labels only, never features.
        C: The inverse ridge strength, on standardised features.
    """
    check_table(frame, link, entity, may_lack=(identity,))
    links = read_links(frame, link, entity)
    names = _Names(links)
    who, people = encode(frame[identity])
    rows = encode(frame[entity])[0][who >= 0]
    meant = incidence(rows, who[who >= 0], (len(links.entities), len(people)))
    known = meant.sum(axis=1) > 0
    a, b = candidate_pairs(names.parts)
    a, b = (side[known[a] & known[b]] for side in (a, b))
    same = _shared(meant, a, b) > 0
    if same.all() or not same.any():
        raise ValueError(
            f"column {identity!r} must show some similar names that are aliases and some that are"
            f" not; of {len(same)} pairs with known identities, {same.sum()} are aliases"
        )
    X = pd.concat(names.features(a, b))
    spread = X.std(ddof=0).where(X.max() > X.min(), np.inf).to_numpy(np.float32)
    coef, intercept = fit_ridge(X.to_numpy() / spread, same, C)
    return AliasDetector(pd.Series(coef / spread, X.columns, name="coef"), intercept, link, entity)
