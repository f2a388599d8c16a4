"""Each fold's scores, from one out-of-fold logit for each row. Weights count as repeated rows."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ulr_jax.likelihood import logistic_loss
from ulr_jax.likelihood.outcomes import LIKELIHOODS
from ulr_jax.tracing import map_in_blocks, matmul


class Scores(NamedTuple):
    log_loss: Array
    accuracy: Array
    auc: Array


METRICS = Scores._fields


def score_folds(
    logits: Array,
    targets: Array,
    counts: Array,
    ids: Array,
    folds: int,
    outcome: str,
    order: Array | None = None,
) -> Scores:
    """Scores of shape (folds,), for logits and targets of shape (m,) or (K, m).

    With several classes or targets, AUC is the mean over those that the fold can score, each
    against the rest. It is NaN for a fold of one class. `order` can stand in for the logits in
    the AUC: it ranks each fold's rows as they do, but with more digits.
    """
    logits, targets = jnp.atleast_2d(logits, targets)
    if not LIKELIHOODS[outcome].exclusive:
        losses = logistic_loss(logits, targets).mean(axis=0)
        hits = jnp.where(logits > 0, targets, 1 - targets).mean(axis=0)
    else:
        logits = LIKELIHOODS[outcome].log_probabilities(logits)
        losses = -(targets * logits).sum(axis=0)
        hits = jnp.take_along_axis(targets, logits.argmax(axis=0)[None, :], axis=0)[0]
    # A failed fit's NaN must reach its own fold's scores and no other's.
    spoiled = (~jnp.isfinite(losses) & (counts != 0)).astype(losses.dtype)
    rows = jnp.stack(
        [jnp.where(jnp.isfinite(losses), losses, 0), hits, jnp.ones_like(hits), spoiled]
    )
    loss, hit, size, failures = _fold_sums(counts[None, :] * rows, ids, folds)
    areas = map_in_blocks(
        lambda pair: _auc(pair[0], pair[1], lax.stop_gradient(counts), ids, folds),
        lax.stop_gradient((logits if order is None else jnp.atleast_2d(order), targets)),
        max(1, 2**22 // len(ids)),
    )
    scores = (loss / size, hit / size, jnp.nanmean(areas, axis=0))
    return Scores(*(jnp.where(failures == 0, score, jnp.nan) for score in scores))


def _fold_sums(rows: Array, ids: Array, folds: int) -> Array:
    """Sums finite (n, m) values within folds, to (n, folds)."""
    if folds <= 32 and len(rows) == 1:
        # A batch of products with one vector each is several times slower than this.
        held = ids[None, :] == np.arange(folds, dtype=np.int32)[:, None]
        return jnp.where(held, rows, 0).sum(axis=1)[None, :]
    if folds <= 32:
        held = jax.nn.one_hot(ids, folds, dtype=rows.dtype)
        return matmul(*lax.optimization_barrier((rows, held)))  # Fused, the product is slower.
    return jax.ops.segment_sum(rows.T, ids, folds).T


def _auc(scores: Array, targets: Array, counts: Array, ids: Array, folds: int) -> Array:
    """The chance that a positive row outranks a negative one of its fold; ties count half."""
    place = _ranks(scores, ids, folds)
    positive, negative = counts * targets, counts * (1 - targets)
    tied = jnp.zeros_like(negative).at[place].add(negative, mode="promise_in_bounds")
    beaten = (jnp.cumsum(tied) - tied / 2).at[place].get(mode="promise_in_bounds")
    positives, negatives = _fold_sums(jnp.stack([positive, negative]), ids, folds)
    in_earlier_folds = (jnp.cumsum(negatives) - negatives)[ids]
    wins = _fold_sums((positive * (beaten - in_earlier_folds))[None, :], ids, folds)[0]
    return jnp.where(positives * negatives > 0, wins / (positives * negatives), jnp.nan)


def _ranks(scores: Array, ids: Array, folds: int) -> Array:
    """How many rows come before each, by fold and then by score. Equal scores share a rank.

    XLA sorts one array of 32-bit integers far faster than anything else, and a fold with a score
    needs more bits. So this is a radix sort: `_coarse_keys` come first, and only if they tie some
    unequal scores, the scores' own bits follow, as many at a time as fit beside a rank.
    """
    unsigned, bits = np.dtype(f"u{scores.dtype.itemsize}"), 8 * scores.dtype.itemsize
    size, sign = lax.bitcast_convert_type(jnp.abs(scores), unsigned), unsigned.type(2 ** (bits - 1))
    exact = jnp.where(scores < 0, sign - size, sign + size)
    width = 32 - len(scores).bit_length()

    def refine(carry: tuple[Array, Array, Array, Array]) -> tuple[Array, Array, Array, Array]:
        _, keys, rest, _ = carry
        place = _first_place(lax.sort(keys, is_stable=False), keys)
        one_of_each = exact.at[place].set(exact, mode="promise_in_bounds")
        mixed = jnp.any(one_of_each.at[place].get(mode="promise_in_bounds") != exact)
        keys = (place.astype(jnp.uint32) << width) | (rest >> (bits - width)).astype(jnp.uint32)
        return place, keys, rest << width, mixed

    first = (ids.astype(jnp.int32), _coarse_keys(scores, ids, folds), exact, jnp.asarray(True))
    return lax.while_loop(lambda carry: carry[-1], refine, first)[0]


def _coarse_keys(scores: Array, ids: Array, folds: int) -> Array:
    """Integers that order rows by fold, then score, and seldom tie ordinary logits.

    Logits need few of a float32's exponents, which frees four bits for the fold. Between 1/16 and
    2048 in size they keep every digit, less one bit for each doubling of the folds past 16.
    """
    size = jnp.minimum(jnp.abs(scores).astype(jnp.float32), 2047)
    size = jnp.where(size < 2.0**-4, size / 2 + 2.0**-5, size)
    steps = lax.bitcast_convert_type(size, jnp.uint32) - np.float32(2.0**-5).view(np.uint32)
    ordered = jnp.where(scores < 0, 2**27 - steps, 2**27 + steps) & np.uint32(2**28 - 1)
    fold_bits = max(4, (folds - 1).bit_length())
    return (ids.astype(jnp.uint32) << (32 - fold_bits)) | (ordered >> (fold_bits - 4))


def _first_place(ordered: Array, keys: Array) -> Array:
    """`jnp.searchsorted` for keys known to be present, in one pass for each bit."""

    def narrow(place: Array, stride: Array) -> tuple[Array, None]:
        probe = jnp.minimum(place + (stride - 1), len(keys) - 1)
        below = ordered.at[probe].get(mode="promise_in_bounds", wrap_negative_indices=False) < keys
        return jnp.where(below, place + stride, place), None

    strides = 2 ** jnp.arange(len(keys).bit_length() - 1, -1, -1, dtype=jnp.int32)
    return lax.scan(narrow, jnp.zeros(len(keys), jnp.int32), strides)[0]
