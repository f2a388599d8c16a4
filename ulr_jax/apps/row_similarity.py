"""Row similarity: a model of one row against the others scores how like it each row is."""

from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from ulr_jax.apps.links import best, locate, read_links, scale_rows
from ulr_jax.apps.ridge import RANKING_TOLERANCE, strength
from ulr_jax.fitting import check_count
from ulr_jax.fitting.fit import fit
from ulr_jax.matrices.sparse import SparseMatrix
from ulr_jax.tracing import round_up

MAX_RIVALS = 4096
"""In a larger table, a row's model is trained against a random group of at most so many rows."""
MAX_CANDIDATES = 8192
"""The most rows scored for one row, found through its entities from the rarest on."""
_BLOCK = 64


def similar(
    frame: pd.DataFrame,
    *,
    link: Hashable,
    entity: Hashable,
    k: int = 10,
    rows: Any = None,
    C: float = 0.1,
) -> pd.Series:
    """The `k` rows most like each row, among those that share an entity with it.

    Args:
        frame: A table of links. Each link is a row, and its entities are the row's features.
        link: The column of row ids.
        entity: The column of features, such as words.
        k: How many to keep for each row.
        rows: The ids to find matches for; by default all.
        C: The inverse ridge strength.

    Returns:
        Scores indexed by (row, "similar"), best first within each row. A score is the other row's
        logit above an average row's, as a share of the row's own: 1 for a copy, 0 for average.
    """
    check_count("k", k, 1)
    strength(C, 1)
    links = read_links(frame, link, entity)
    if len(links.ids) < 2:
        raise ValueError("row similarity needs at least two rows")
    queries = np.arange(len(links.ids)) if rows is None else pd.unique(locate(links.ids, rows))
    # Half way to unit length: long rows neither win by their length nor lose by it.
    matrix = scale_rows(links.matrix, links.matrix.sum(axis=1) ** -0.25)
    holders, average = matrix.T.tocsr(), matrix.mean(axis=0)
    coef, found = np.zeros(matrix.shape[1], np.float32), {}
    for row, columns, effects in _models(matrix, queries, C):
        coef[columns] = effects
        others = _candidates(matrix, holders, row)
        logits = matrix[np.append(others, row)] @ coef - average[columns] @ effects
        scores = logits[:-1] / logits[-1] if logits[-1] > 1e-9 else np.ones(len(others))
        order = best(scores, k)
        found[row] = others[order], scores[order]
        coef[columns] = 0
    matches = np.concatenate([np.zeros(0, int), *(found[row][0] for row in queries.tolist())])
    scores = np.concatenate([np.zeros(0), *(found[row][1] for row in queries.tolist())])
    owners = np.repeat(queries, [len(found[row][0]) for row in queries.tolist()])
    names = [links.ids[owners], links.ids[matches].rename("similar")]
    return pd.Series(scores, pd.MultiIndex.from_arrays(names), name="score")


def _models(
    matrix: Any, queries: np.ndarray, C: float
) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """Yields each query row, the columns that its model uses, and their coefficients."""
    count = matrix.shape[0]
    wanted = np.isin(np.arange(count), queries)
    shuffled = np.random.default_rng(0).permutation(count)
    groups = np.array_split(shuffled, -(-count // MAX_RIVALS))
    for group in groups:
        members = np.flatnonzero(wanted[group])
        if len(members) == 0:
            continue
        columns = np.unique(matrix[group].indices)
        part = matrix[group][:, columns]
        part.resize((len(groups[0]), max(round_up(len(columns), 2), 64)))
        X, positions = SparseMatrix.from_scipy(part), np.arange(part.shape[0])
        for first in range(0, len(members), _BLOCK):
            block = members[first : first + _BLOCK]
            model = fit(
                X,
                positions[:, None] == np.resize(block, _BLOCK),
                l2=strength(C, len(group)),
                weights=(positions < len(group)).astype(float),
                solver="row-space",
                tol=RANKING_TOLERANCE,
            )
            for row, effects in zip(group[block], np.asarray(model.coef), strict=False):
                yield row, columns, effects[: len(columns)]


def _candidates(matrix: Any, holders: Any, row: int) -> np.ndarray:
    """Other rows that share an entity with this one."""
    own = matrix.indices[matrix.indptr[row] : matrix.indptr[row + 1]]
    starts, sizes = holders.indptr[own], holders.indptr[own + 1] - holders.indptr[own]
    room = MAX_CANDIDATES if matrix.shape[0] > MAX_CANDIDATES else sizes.sum()
    parts = []
    for at in np.argsort(sizes, kind="stable"):
        parts.append(holders.indices[starts[at] : starts[at] + min(sizes[at], room)])
        room -= len(parts[-1])
    others = np.unique(np.concatenate(parts))
    return others[others != row]
