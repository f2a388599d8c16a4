"""The paper's sweep as one would write it well without JAX: the peer for `ulr.sweep`."""

import numpy as np

from bench import peers

LEVELS = (0.01, 0.05, 0.10, 0.20)
L1 = 1e-3
_BLOCK = 16  # Cells whose pairs stay in the cache.


def _smooth(samples, points):
    bandwidth = 1.06 * samples.std(axis=1, ddof=1, keepdims=True) * samples.shape[1] ** -0.2
    scale = np.float32(0.5**0.5) / bandwidth
    kernel = (points * scale)[:, :, None] - (samples * scale)[:, None, :]
    kernel *= kernel
    np.exp(np.negative(kernel, out=kernel), out=kernel)
    sums = kernel @ np.stack([samples, np.ones_like(samples)], axis=2)
    return sums[..., 0] / sums[..., 1]


def noise(rng, shape, samples=100):
    """Each of the four methods' error for w · range = 1. All levels share the draws."""
    cells, parts = shape[0] * shape[1], []
    steps = np.linspace(0, 1, samples, dtype=np.float32)
    for start in range(0, cells, 1024):
        size = (min(1024, cells - start), samples)
        normal = rng.standard_normal(size, np.float32)
        uniform = (2 * rng.random(size, np.float32) - 1) * np.float32(3**0.5)
        blocks = np.split(normal, range(_BLOCK, len(normal), _BLOCK))
        smoothed = np.concatenate([_smooth(block, block).mean(axis=1) for block in blocks])
        low, high = normal.min(axis=1, keepdims=True), normal.max(axis=1, keepdims=True)
        grid = low + (high - low) * steps
        scores = (grid - normal.mean(1, keepdims=True)) / normal.std(1, ddof=1, keepdims=True)
        density = np.exp(-0.5 * scores**2)
        top = uniform.max(axis=1, keepdims=True)
        parts.append(
            [
                smoothed / 4,
                _smooth(uniform, top)[:, 0] / 12,
                (density * grid).sum(axis=1) / density.sum(axis=1) / 4,
                (uniform.min(axis=1) + top[:, 0]) / 24,
            ]
        )
    return np.concatenate(parts, axis=1).reshape(4, *shape)


def data_sets(rng, X):
    """The original, and each method's version at each level."""
    errors = noise(rng, X.shape) * np.ptp(X, axis=0)
    return [X] + [X + w * error for error in errors for w in LEVELS]


def liblinear_folds(X, y, ids, tol):
    return peers.fold_loop(lambda *fold: [peers.liblinear_lasso(*fold, L1, tol)], X, y, ids)


def sklearn_folds(X, y, ids, tol):
    return peers.fold_loop(lambda *fold: [peers.sklearn_lasso(*fold, L1, tol)], X, y, ids)
