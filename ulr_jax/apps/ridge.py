"""The ridge fits that the applications share."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse as sp

from ulr_jax.fitting.fit import fit
from ulr_jax.matrices.sparse import SparseMatrix

RANKING_TOLERANCE = 3e-3
_DENSE_CELLS = 2**20


def strength(C: float, total_weight: float) -> float:
    """`fit`'s `l2` for scikit-learn's C."""
    if not (isinstance(C, int | float | np.number) and 0 < C < np.inf):
        raise ValueError(f"C must be a positive number, got {C!r}")
    return float(1 / (C * total_weight))


def fit_ridge(
    X: Any, y: np.ndarray, C: float, weights: np.ndarray | None = None
) -> tuple[np.ndarray, float]:
    """The coefficients and intercept of one model, on a dense or CSR matrix."""
    rows, columns = X.shape
    weights = np.ones(rows) if weights is None else weights
    if sp.issparse(X) and rows * columns <= max(_DENSE_CELLS, 8 * X.nnz):
        X = X.toarray()
    model = fit(X, y.astype(bool), l2=strength(C, weights.sum()), weights=weights, tol=1e-3)
    return np.asarray(model.coef, float), float(model.intercept)


def equal_blocks(count: int, most: int) -> Iterator[np.ndarray]:
    """Positions 0..count−1 in blocks of one size, at least 2. The last repeats its end."""
    blocks = -(-count // max(most, 2))
    size = max(-(-count // blocks), 2)
    for first in range(0, count, size):
        yield np.minimum(np.arange(first, first + size), count - 1)


def fit_columns(
    matrix: Any, counts: np.ndarray, targets: np.ndarray, C: float, solver: str
) -> tuple[np.ndarray, np.ndarray]:
    """A model of each target column from the other columns: (T, d) coefficients, (T,) intercepts.

    Half an empty link joins the data, so that an entity that is in every link has a finite model.
    """
    columns = matrix.shape[1]
    matrix = sp.vstack([matrix, sp.csr_array((1, columns), dtype=matrix.dtype)], format="csr")
    weights = np.append(counts, 0.5)
    options: dict[str, Any] = {
        "l2": strength(C, weights.sum()),
        "weights": weights,
        "solver": solver,
        "tol": RANKING_TOLERANCE,
    }
    X, labels = SparseMatrix.from_scipy(matrix), matrix.astype(bool).tocsc()
    coef, intercept = np.empty((columns, len(targets)), np.float32).T, np.empty(len(targets))
    single = len(targets) == 1
    for block in (
        [np.zeros(1, int)] if single else equal_blocks(len(targets), 2**24 // sum(X.shape))
    ):
        y = labels[:, targets[block]].toarray()
        blind = np.where(np.arange(columns) == targets[block, None], np.inf, 1)
        if single:
            y, blind = y[:, 0], blind[0]
        model = fit(X, y, penalty_factor=blind, **options)
        coef[block], intercept[block] = model.coef, model.intercept
    return coef, intercept


def association_variance(matrix: Any) -> float:
    """A C from the links themselves: the variance of log lift among the commonest entities.

    Ridge is a normal prior of variance C on each coefficient, and a coefficient is close to the
    log of how much more often two entities meet than chance has it. This is the moment estimate
    for a lognormal lift, less the counting noise. Three quarters of it ranked best on validation
    links: with more, a rare entity's model takes chance meetings for real ones. It is kept between
    0.01 and 10.
    """
    common = matrix[:, np.argsort(-matrix.sum(axis=0), kind="stable")[:512]]
    joint = (common.T @ common).toarray().astype(float)
    pairs = np.triu_indices(len(joint), 1)
    seen, expected = joint[pairs], np.outer(joint.diagonal(), joint.diagonal())[pairs]
    if not seen.any():
        return 1.0
    expected *= seen.sum() / expected.sum()
    excess = np.sum(((seen - expected) ** 2 - seen) / expected) / expected.sum()
    return float(np.clip(0.75 * np.log1p(max(excess, 0)), 0.01, 10))
