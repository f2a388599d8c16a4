"""Activity from demographics and links (AFDL): which other entities are active?"""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from scipy.special import expit

from ulr_jax.apps.links import as_names, encode, incidence, present, ranked, read_links, scale_rows
from ulr_jax.apps.ridge import fit_ridge

_STEPS = 3
_LEVELS = (1, 2, 4)
_MOST_UNLABELLED = 4096
# Smoothed attributes are small, and unscaled step flags would take over from them.
_STEP_SCALE = 0.1


def rank(
    frame: pd.DataFrame,
    *,
    link: Hashable,
    entity: Hashable,
    active: Any,
    inactive: Any = None,
    attributes: pd.DataFrame | None = None,
    k: int | None = None,
    C: float = 1.0,
) -> pd.Series:
    """Ranks the entities of unknown status by how likely they are to be active.

    Args:
        frame: A row for each entity of each link. `from_pairs` makes one from an edge list.
        link: The column of link ids.
        entity: The column of entities.
        active: The entities known to be active.
        inactive: Those known not to be. Without any, a sample of the unknown ones stands in for
            them, and the result is a score that ranks but is no probability.
        attributes: A table indexed by entity: numbers, flags or categories, with gaps allowed.
        k: How many to return; by default all.
        C: The inverse ridge strength.

    Returns:
        Probabilities or scores, indexed by entity, best first.
    """
    links = read_links(frame, link, entity)
    if attributes is not None:
        _check_attributes(attributes, links.entities)
        links = links.over(links.entities.union(attributes.index, sort=False).rename(entity))
    entities = links.entities
    is_active = entities.isin(as_names(active))
    is_inactive = entities.isin([] if inactive is None else as_names(inactive))
    if not is_active.any():
        raise ValueError(f"none of the active entities is in column {entity!r} or the attributes")
    if (both := is_active & is_inactive).any():
        raise ValueError(f"{entities[both][0]!r} is given as both active and inactive")
    unknown, name = ~(is_active | is_inactive), "probability"
    if not unknown.any():
        return ranked(np.zeros(0), entities[:0], k, name)
    if not is_inactive.any():
        shuffled = np.random.default_rng(0).permutation(np.flatnonzero(unknown))
        is_inactive[shuffled[:_MOST_UNLABELLED]], name = True, "score"
    known = np.flatnonzero(is_active | is_inactive)

    graph = _Smoother(links.matrix)
    own = sp.csr_array((len(entities), 0)) if attributes is None else _encode(attributes, entities)
    once = graph.smooth(own)
    smoothed = graph.smooth(once, known)
    steps = np.column_stack([step_features(links.matrix, is_active), graph.around(is_active)])
    steps *= 1 if attributes is None else _STEP_SCALE
    X = sp.hstack([smoothed, sp.csr_array(steps[known])], format="csr", dtype=np.float32)
    coef, intercept = fit_ridge(X, is_active[known], C)
    # Smoothing is linear, so one column of scores can take the place of all the attributes.
    through_attributes = graph.smooth(once @ coef[: own.shape[1], None])[:, 0]
    logits = through_attributes + steps @ coef[own.shape[1] :] + intercept
    return expit(ranked(logits[unknown], entities[unknown], k, name))


def step_features(matrix: Any, is_active: np.ndarray) -> np.ndarray:
    """Whether at least 1, 2 and 4 other active entities lie within 1, 2 and 3 steps: (n, 9).

    Each entity carries the names of at most five active ones, which settles every level in time
    linear in the links. Counting names, where walks would return, keeps out its own label.
    """
    count, most = len(is_active), max(_LEVELS) + 1
    sources = np.flatnonzero(is_active)
    reached, columns = incidence(sources, sources, (count, count)), []
    for _ in range(_STEPS):
        reached = _first(present(reached + matrix.T @ _first(matrix @ reached, most)), most)
        others = np.diff(reached.indptr) - is_active
        columns += [others >= level for level in _LEVELS]
    return np.column_stack(columns).astype(np.float32)


def _first(matrix: Any, most: int) -> Any:
    """Ones at the first few entries of each row."""
    matrix = matrix.tocsr()
    rows = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
    kept = np.arange(len(rows)) - matrix.indptr[rows] < most
    return incidence(rows[kept], matrix.indices[kept], matrix.shape)


class _Smoother:
    """The normalised adjacency with self-loops, applied through the links so as to form no pairs.

    A link gives each member a total weight of 1, shared among the other members.
    """

    def __init__(self, matrix: Any):
        matrix = matrix[matrix.sum(axis=1) > 1]
        share = 1 / (matrix.sum(axis=1) - 1)
        scale = 1 / np.sqrt(matrix.sum(axis=0) + 1)
        self.gather = scale_rows(matrix.T, scale).T.tocsr()
        self.spread = scale_rows(self.gather, share).T.tocsr()
        self.loops = scale**2
        self.own = sp.diags_array(scale**2 * (1 - matrix.T @ share)).tocsr()

    def smooth(self, values: Any, rows: Any = slice(None)) -> Any:
        spread = self.spread[rows]
        used = np.unique(spread.indices)
        return spread[:, used] @ (self.gather[used] @ values) + self.own[rows] @ values

    def around(self, flags: np.ndarray) -> np.ndarray:
        """The weight of each entity's flagged neighbours, without its own flag."""
        return self.smooth(flags.astype(float)) - self.loops * flags


def _check_attributes(attributes: Any, entities: pd.Index) -> None:
    if not isinstance(attributes, pd.DataFrame) or attributes.empty:
        raise ValueError("attributes must be a DataFrame with rows and columns, indexed by entity")
    if attributes.index.has_duplicates:
        repeated = attributes.index[attributes.index.duplicated()][0]
        raise ValueError(f"attributes has several rows for {repeated!r}")
    if not attributes.index.isin(entities).any():
        raise ValueError(f"attributes must be indexed by {entities.name!r}: use set_index")


def _encode(attributes: pd.DataFrame, entities: pd.Index) -> Any:
    """A sparse row for each entity: flags as they are, numbers standardised, text one-hot."""
    places, entries, width = entities.get_indexer(attributes.index), [], 0
    for name, column in attributes.items():
        if column.dtype.kind in "mM":
            column = (column - column.min()).dt.total_seconds()
        if column.dtype.kind in "biuf":
            values = column.to_numpy(float, na_value=np.nan)
            if np.isinf(values).any():
                raise ValueError(f"attribute {name!r} holds an infinite value")
            seen = values[~np.isnan(values)]
            if ((seen != 0) & (seen != 1)).any():
                # Counts that are mostly zero stay sparse.
                centre = seen.mean() if np.count_nonzero(seen) > len(seen) / 2 else 0
                values = (values - centre) / (seen.std() or np.inf)
            rows = np.flatnonzero(np.nan_to_num(values))
            entries.append((values[rows], places[rows], np.full(len(rows), width)))
            width += 1
        else:
            codes, levels = encode(column)
            # A level that one entity has alone, such as its name, says nothing of the others.
            rows = np.flatnonzero((codes >= 0) & column.duplicated(keep=False).to_numpy())
            entries.append((np.ones(len(rows)), places[rows], width + codes[rows]))
            width += len(levels)
    values, rows, columns = map(np.concatenate, zip(*entries, strict=True))
    return sp.csr_array((values.astype(np.float32), (rows, columns)), (len(entities), width))
