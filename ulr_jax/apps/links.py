"""Tables of links as sparse matrices and neighbourhoods. A link is a set of entities."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp

from ulr_jax.fitting import check_count


class Links(NamedTuple):
    """Which entities each link holds, under the caller's names.

    Attributes:
        matrix: (links, entities) zeros and ones, as a CSR array.
        ids: The links' ids, named after their column.
        entities: The entities' names, likewise.
    """

    matrix: Any
    ids: pd.Index
    entities: pd.Index

    def over(self, entities: pd.Index) -> "Links":
        """The same links over other entities. Those not among them are left out."""
        entries = self.matrix.tocoo()
        columns = entities.get_indexer(self.entities)[entries.col]
        kept = columns >= 0
        shape = (len(self.ids), len(entities))
        return Links(incidence(entries.row[kept], columns[kept], shape), self.ids, entities)


def check_table(frame: Any, *columns: Hashable, may_lack: tuple[Hashable, ...] = ()) -> None:
    """Raises unless `frame` has rows and these columns. Only `may_lack` ones may have gaps."""
    if not isinstance(frame, pd.DataFrame):
        raise ValueError(f"expected a pandas DataFrame, got {type(frame).__name__}")
    if len(set(columns)) < len(columns):
        raise ValueError(f"each role needs a column of its own, got {list(columns)}")
    if len(frame) == 0:
        raise ValueError("the table is empty")
    for column in (*columns, *may_lack):
        found = list(frame.columns).count(column)
        if found != 1:
            problem = "several columns" if found else "no column"
            raise ValueError(f"the table has {problem} {column!r}; it has {list(frame.columns)}")
    for column in columns:
        missing = frame[column].isna().to_numpy()
        if missing.any():
            raise ValueError(f"column {column!r} has no value in row {frame.index[missing][0]}")


def encode(column: pd.Series) -> tuple[np.ndarray, pd.Index]:
    """Each value's position among the distinct values (-1 if missing), and those, sorted."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(object)
    codes, values = pd.factorize(column, sort=True)
    return codes, pd.Index(values, name=column.name)


def read_links(frame: pd.DataFrame, link: Hashable, entity: Hashable) -> Links:
    """From a table with a row for each entity of each link. Repeated rows count once."""
    check_table(frame, link, entity)
    (rows, ids), (columns, entities) = encode(frame[link]), encode(frame[entity])
    return Links(incidence(rows, columns, (len(ids), len(entities))), ids, entities)


def from_pairs(frame: pd.DataFrame, source: Hashable, target: Hashable) -> pd.DataFrame:
    """An edge list as a table with the columns "link" and "entity", and the list's others.

    Example:
        >>> from_pairs(pd.DataFrame({"a": ["x"], "b": ["y"]}), "a", "b").to_dict("list")
        {'link': [0, 0], 'entity': ['x', 'y']}
    """
    check_table(frame, source, target)
    rest = frame.drop(columns=[source, target])
    if taken := {"link", "entity"} & set(rest.columns):
        raise ValueError(f"rename the columns {sorted(taken)}: the result needs those names")
    ends = [rest.assign(link=np.arange(len(frame)), entity=frame[end]) for end in (source, target)]
    return pd.concat(ends).sort_values("link", kind="stable", ignore_index=True)


def incidence(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> Any:
    """A CSR array with a one at each given place."""
    matrix = sp.csr_array((np.ones(len(rows), np.float32), (rows, columns)), shape=shape)
    matrix.data[:] = 1
    return matrix


def present(matrix: Any) -> Any:
    """Ones where a sparse matrix is positive."""
    return (matrix > 0).astype(np.float32)


def scale_rows(matrix: Any, factors: np.ndarray) -> Any:
    return (sp.diags_array(factors.astype(np.float32)) @ matrix).tocsr()


def joint_counts(matrix: Any, link_weights: np.ndarray | None = None) -> Any:
    """(entities, entities): the links that two different entities share. Never dense."""
    weighted = matrix if link_weights is None else scale_rows(matrix, link_weights)
    counts = (matrix.T @ weighted).tocsr()
    counts = counts - sp.diags_array(counts.diagonal())
    counts.sort_indices()
    return counts


def merge_repeats(matrix: Any) -> tuple[Any, np.ndarray]:
    """The distinct links, found by a 64-bit hash, and how often each occurs."""
    keys = np.random.default_rng(0).integers(2**64, size=matrix.shape[1], dtype=np.uint64)
    hashes = matrix.astype(np.uint64) @ keys
    _, first, counts = np.unique(hashes, return_index=True, return_counts=True)
    return matrix[first], counts.astype(float)


def as_names(names: Any) -> list[Any]:
    """Several names as a list, or one name as a list of one."""
    return list(names) if pd.api.types.is_list_like(names) else [names]


def locate(index: pd.Index, names: Any) -> np.ndarray:
    """The positions of names that must be in the index."""
    names = as_names(names)
    positions = index.get_indexer(names)
    if (positions < 0).any():
        raise ValueError(f"{names[positions.argmin()]!r} is not in column {index.name!r}")
    return positions


def best(scores: np.ndarray, k: int | None) -> np.ndarray:
    """The positions of the `k` highest scores, or of all, best first. Ties keep their order."""
    if k is None or check_count("k", k, 1) >= len(scores):
        return np.argsort(-scores, kind="stable")
    close = np.flatnonzero(scores >= np.partition(scores, -k)[-k])
    return close[np.argsort(-scores[close], kind="stable")[:k]]


def ranked(scores: np.ndarray, index: pd.Index, k: int | None, name: str) -> pd.Series:
    """The `k` highest scores under their names, best first."""
    order = best(scores, k)
    return pd.Series(scores[order], index=index[order], name=name)
