"""Each fold's scores, from one out-of-fold logit for each row. Weights count as repeated rows."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from ulr_jax.losses import logistic_loss
from ulr_jax.model.predict import log_probabilities
from ulr_jax.tracing import map_in_blocks


class Scores(NamedTuple):
    log_loss: Array
    accuracy: Array
    auc: Array


METRICS = Scores._fields


def score_folds(
    logits: Array, targets: Array, counts: Array, ids: Array, folds: int, outcome: str
) -> Scores:
    """Scores of shape (folds,), for logits and targets of shape (m,) or (K, m).

    With several classes or targets, AUC is the mean over those that the fold can score, each
    against the rest. It is NaN for a fold of one class.
    """
    logits, targets = jnp.atleast_2d(logits, targets)
    if outcome in ("binary", "multilabel"):
        losses = logistic_loss(logits, targets).mean(axis=0)
        hits = jnp.where(logits > 0, targets, 1 - targets).mean(axis=0)
    else:
        logits = log_probabilities(logits, outcome)
        losses = -jnp.sum(targets * logits, axis=0)
        hits = jnp.take_along_axis(targets, logits.argmax(axis=0)[None, :], axis=0)[0]
    spoiled = jnp.isnan(logits).any(axis=0)
    rows = jnp.stack([losses, jnp.where(spoiled, jnp.nan, hits), jnp.ones_like(hits)])
    totals = _fold_sums(jnp.where(counts[None, :] == 0, 0, counts[None, :] * rows), ids, folds)
    areas = map_in_blocks(
        lambda pair: _auc(*pair, lax.stop_gradient(counts), ids, folds),
        lax.stop_gradient((logits, targets)),
        max(1, 2**22 // len(ids)),
    )
    auc = jnp.where(jnp.isnan(totals[1]), jnp.nan, jnp.nanmean(areas, axis=0))
    return Scores(totals[0] / totals[2], totals[1] / totals[2], auc)


def _fold_sums(rows: Array, ids: Array, folds: int) -> Array:
    """Sums (n, m) values within folds, to (n, folds)."""
    if folds <= 32:
        held = ids[None, None, :] == jnp.arange(folds)[None, :, None]
        return jnp.where(held, rows[:, None, :], 0).sum(axis=2)
    return jax.ops.segment_sum(rows.T, ids, folds).T


def _auc(scores: Array, targets: Array, counts: Array, ids: Array, folds: int) -> Array:
    """The chance that a positive row outranks a negative one of its fold; ties count half."""
    positive, negative = counts * targets, counts * (1 - targets)
    ids, scores, positive, negative = lax.sort(
        (ids, scores, positive, negative), num_keys=2, is_stable=False
    )
    new_fold = jnp.append(True, ids[1:] != ids[:-1])
    new_score = new_fold | jnp.append(True, scores[1:] != scores[:-1])
    through = jnp.cumsum(negative)
    before = jnp.append(0, through[:-1])
    earlier_folds = lax.cummax(jnp.where(new_fold, before, 0))
    below = lax.cummax(jnp.where(new_score, before, 0))
    up_to = lax.cummin(jnp.where(jnp.roll(new_score, -1), through, jnp.inf), reverse=True)
    wins = positive * ((below + up_to) / 2 - earlier_folds)
    totals = _fold_sums(jnp.stack([wins, positive, negative]), ids, folds)
    pairs = totals[1] * totals[2]
    return jnp.where(pairs > 0, totals[0] / pairs, jnp.nan)
