"""Which fold holds out each row."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ulr_jax.fitting import Task, check_count, dense_group_ids, lengthen, read_groups, row_counts
from ulr_jax.tracing import AnyArray, as_array, is_concrete, pytree, static

DEFAULT_FOLDS = 10


@pytree
class FoldPlan:
    """How to split the rows: by the given `ids`, (repeats, m) or (1, m), or else at random."""

    ids: AnyArray | None
    groups: AnyArray | None
    folds: int = static()
    repeats: int = static()
    rounds: int = static()
    """Of the shuffle. They follow the number of rows before padding."""

    def padded(self, rows: int) -> "FoldPlan":
        """For a task padded to `rows`."""
        ids, groups = (lengthen(array, rows) for array in (self.ids, self.groups))
        return dataclasses.replace(self, ids=ids, groups=groups)


def plan_folds(
    rows: int,
    folds: int | None,
    repeats: int | None,
    default_repeats: int,
    ids: AnyArray,
    groups: object,
) -> FoldPlan:
    """Checks the caller's folding options. Counts left as None follow `ids`, if given."""
    groups = read_groups(groups, rows)
    if ids is not None:
        if groups is not None:
            raise ValueError("pass fold_ids or groups, not both")
        ids = as_array(ids, "fold_ids")
        if ids.ndim not in (1, 2) or ids.shape[-1] != rows or ids.dtype.kind not in "iu":
            raise ValueError(
                f"fold_ids must be integers of shape ({rows},) or (repeats, {rows}), got"
                f" {ids.dtype} {ids.shape}"
            )
        if ids.ndim == 2 and repeats not in (None, len(ids)):
            raise ValueError(f"fold_ids has {len(ids)} repeats, but repeats={repeats}")
        repeats = len(ids) if ids.ndim == 2 else repeats
        folds = int(ids.max()) + 1 if folds is None and is_concrete(ids) else folds
        ids = ids.reshape(-1, rows)
    folds = check_count("folds", DEFAULT_FOLDS if folds is None else folds, 2)
    repeats = check_count("repeats", default_repeats if repeats is None else repeats, 1)
    units, name = rows, "rows"
    if groups is not None and is_concrete(groups):
        units, name = int(groups.max()) + 1, "groups"
    if folds > units:
        raise ValueError(f"{folds} folds need at least as many {name}, got {units}")
    if ids is not None and is_concrete(ids):
        _check_ids(np.asarray(ids), folds)
    return FoldPlan(ids, groups, folds, repeats, 2 * rows.bit_length() + 8)


def _check_ids(ids: np.ndarray, folds: int) -> None:
    if ids.min() < 0 or ids.max() >= folds:
        raise ValueError(f"fold_ids must lie in 0..{folds - 1}, got {ids.min()}..{ids.max()}")
    for assignment in ids:
        sizes = np.bincount(assignment.astype(np.intp), minlength=folds)
        if not sizes.all():
            raise ValueError(f"fold_ids leave fold {sizes.argmin()} of 0..{folds - 1} empty")


@pytree
class Splitter:
    """Deals units (rows or groups) to folds class by class, each class in a shuffled order.

    For each row: its unit's `rank` among the `size` units of its class, which start at `first`.
    """

    plan: FoldPlan
    rank: Array | None = None
    size: Array | None = None
    first: Array | None = None

    def fold_ids(self, key: AnyArray, repeat: Array, place: Array) -> Array:
        """(m,) ids for the repeat of this number, which has this `place` among the plan's."""
        if self.plan.ids is not None:
            return jnp.asarray(self.plan.ids, jnp.int32)[place % len(self.plan.ids)]
        assert self.rank is not None and self.size is not None and self.first is not None
        key = jax.random.fold_in(key, repeat)
        shuffled = _shuffle(key, self.rank, self.size, self.first, self.plan.rounds)
        return (self.first + shuffled) % self.plan.folds

    def ids_are_valid(self) -> AnyArray:
        ids = self.plan.ids
        return True if ids is None else jnp.all((ids >= 0) & (ids < self.plan.folds))


def make_splitter(task: Task, plan: FoldPlan) -> Splitter:
    if plan.ids is not None:
        return Splitter(plan)
    counts, targets = lax.stop_gradient((row_counts(task), task.targets))
    votes = task.spec.likelihood.memberships(targets) * counts[None, :]
    units = None if plan.groups is None else dense_group_ids(plan.groups)
    if units is not None:
        votes = jax.ops.segment_sum(votes.T, units, len(units)).T
    # Units without weight come last, so that they do not unbalance the folds.
    stratum = jnp.where(votes.max(axis=0) > 0, votes.argmax(axis=0), len(votes))
    if task.real_rows is not None:  # Padding comes after even those.
        stratum = jnp.where(jnp.arange(len(stratum)) < task.real_rows, stratum, len(votes) + 1)
    members = stratum[None, :] == jnp.arange(len(votes) + 2)[:, None]
    running = jnp.cumsum(members, axis=1, dtype=jnp.int32)
    sizes = running[:, -1]
    rank = jnp.take_along_axis(running, stratum[None, :], axis=0)[0] - 1
    parts = (rank, sizes[stratum], (jnp.cumsum(sizes, dtype=jnp.int32) - sizes)[stratum])
    return Splitter(plan, *(part if units is None else part[units] for part in parts))


def _shuffle(key: Array, rank: Array, size: Array, first: Array, rounds: int) -> Array:
    """A random permutation of 0..size−1, by Hoang, Morris and Rogaway's swap-or-not shuffle.

    Each round pairs the ranks up and swaps each pair on a hashed coin. It is elementwise, where
    a shuffle by sorting would take longer on CPU than the fits themselves.
    """
    secrets = jax.random.bits(key, (rounds, 2), jnp.uint32)

    def one_round(rank: Array, secret: Array) -> tuple[Array, None]:
        pivot = ((secret[0] >> 8).astype(jnp.float32) * 2.0**-24 * size.astype(jnp.float32)).astype(
            jnp.int32
        )
        partner = jnp.minimum(pivot, size - 1) - rank
        partner = jnp.where(partner < 0, partner + size, partner)
        coin = (first + jnp.maximum(rank, partner)).astype(jnp.uint32) ^ secret[1]
        for multiplier in (0x85EBCA6B, 0xC2B2AE35):  # MurmurHash3's mixing constants.
            coin = (coin ^ (coin >> 15)) * np.uint32(multiplier)
        return jnp.where(coin >> 31 == 1, partner, rank), None

    return lax.scan(one_round, rank, secrets)[0]
