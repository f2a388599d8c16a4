"""Inputs and independent references that several test files use."""

import numpy as np
from scipy.special import expit, logsumexp

LN3 = np.log(3)


def table(positives=(10, 30)):
    """Forty rows at x = 0 and forty at x = 1. By default the slope is 2 ln 3."""
    y = np.concatenate([np.arange(40) < count for count in positives]).astype(int)
    return np.repeat([0.0, 1.0], 40)[:, None], y


def simulate(seed=0, rows=200, columns=5, classes=None):
    """Correlated columns of unequal scale and offset, with labels from a logistic model."""
    rng = np.random.default_rng(seed)
    Z = rng.normal(size=(rows, columns)) + 0.5 * rng.normal(size=(rows, 1))
    X = Z * rng.uniform(0.5, 3, columns) + rng.normal(size=columns)
    scores = Z @ rng.normal(size=(columns, classes or 1)) * 1.5 / np.sqrt(columns)
    if classes:
        return X, (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
    return X, (rng.random(rows) < expit(scores[:, 0])).astype(int)


def objective(X, y, coef, intercept, l1=0.0, l2=0.0, weights=None):
    """The objective in float64, for 0/1 or 0..K-1 labels."""
    coef, intercept = np.asarray(coef, float), np.asarray(intercept, float)
    logits = X @ coef.T + intercept
    if coef.ndim == 2:
        losses = logsumexp(logits, axis=1) - logits[np.arange(len(y)), y]
    else:
        losses = np.logaddexp(0, logits) - y * logits
    return np.average(losses, weights=weights) + np.sum(l1 * abs(coef) + l2 / 2 * coef**2)


def relative_error(actual, expected):
    return np.linalg.norm(np.asarray(actual, float) - expected) / np.linalg.norm(expected)
