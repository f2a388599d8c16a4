"""The independent units of the data, and how they would vary if they were drawn again."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ulr_jax.fitting import dense_group_ids, read_groups
from ulr_jax.inference.distributions import module_for
from ulr_jax.tracing import AnyArray, is_concrete, round_up

PROBES = 32


class Units(NamedTuple):
    """Each counted row, or else each group.

    Attributes:
        counts: The rows' weights.
        groups: Each row's group, from 0 and under the number of rows; or None.
        strata: Each row's stratum, likewise, if the groups are a survey's sampling units; or None.
    """

    counts: Array
    groups: Array | None
    strata: Array | None = None

    def vary(self, influence: Array) -> Array:
        """The product with the covariance of the rows' counts, were the units drawn again.

        In a survey, the covariance of a total is Σ n/(n − 1) Σ (t − t̄)², over the strata and the
        totals t of each one's n units: that of sampling with replacement.
        """
        if self.groups is None:
            return self.counts * influence
        return self.counts * self._within_strata(_totals(self.counts * influence, self.groups), 1)

    def probes(self) -> Array:
        """(`PROBES`, m) changes of the counts, whose squares sum to about that covariance."""
        if self.groups is None:
            rows = jnp.arange(len(self.counts))
            return jnp.sqrt(jax.lax.stop_gradient(self.counts))[None] * signs(
                rows, self.counts.dtype
            )
        each = signs(self.groups, self.counts.dtype)
        return jax.vmap(lambda values: self.counts * self._within_strata(values, 0.5))(each)

    def _within_strata(self, values: Array, power: float) -> Array:
        """Each row's group's value, less its stratum's mean, times (n / (n − 1)) ** `power`."""
        if self.groups is None or self.strata is None:
            return values
        counts = jax.lax.stop_gradient(self.counts)
        shares = jnp.where(counts > 0, counts / _totals(counts, self.groups), 0)
        size = jnp.maximum(jnp.round(_totals(shares, self.strata)), 1)
        centred = values - _totals(shares * values, self.strata) / size
        # A stratum of one unit has no variance to show, and gives NaN.
        return centred * jnp.where(counts > 0, size / (size - 1), 0) ** power

    def observation_shares(self) -> Array:
        """The share of each row that is one observation: all of it, unless it is a count."""
        if self.strata is not None:
            return jnp.ones_like(self.counts)
        return 1 / jnp.maximum(self.counts, 1)

    def number(self) -> Array:
        if self.groups is None:
            return self.counts.sum()
        weighted = jax.ops.segment_sum(self.counts, self.groups, len(self.groups)) > 0
        return weighted.sum().astype(self.counts.dtype)

    def fourth_power(self, influence: Array) -> Array:
        """The sum over the units of their influence to that power."""
        if self.groups is None:
            return jnp.sum(self.counts * influence**4)
        return jnp.sum(
            jax.ops.segment_sum(self.counts * influence, self.groups, len(influence)) ** 4
        )

    def correction(self, parameters: Array) -> Array | float:
        """The usual small-sample factor of clustered variances. A survey's is part of `vary`."""
        if self.groups is None or self.strata is not None:
            return 1.0
        groups, total = self.number(), self.counts.sum()
        # Weights that add up to little are not counts of anything.
        total = jnp.maximum(total, (self.counts > 0).sum().astype(total.dtype))
        factor = groups / (groups - 1) * (total - 1) / (total - parameters)
        return jnp.where((groups > 1) & (total > parameters), factor, jnp.nan)


def signs(ids: AnyArray, dtype: np.dtype) -> Array:
    """(`PROBES`, n) of ±1 / √`PROBES`: the bits of a hash of each id, whatever the padding."""
    bits = jnp.asarray(ids).astype(jnp.uint32) + np.uint32(1)
    for factor in (0x9E3779B1, 0x85EBCA6B, 0xC2B2AE35):
        bits = (bits ^ (bits >> 15)) * np.uint32(factor)
    chosen = ((bits ^ (bits >> 16))[None] >> np.arange(PROBES, dtype=np.uint32)[:, None]) & 1
    return (2 * chosen.astype(dtype) - 1) / PROBES**0.5


def _totals(values: Array, ids: Array) -> Array:
    """For each row, the sum over the rows that share its id."""
    return jax.ops.segment_sum(values, ids, len(ids))[ids]


class Design(NamedTuple):
    """How the rows were drawn.

    Attributes:
        groups: Each row's group from 0; or None.
        strata: Each row's stratum from 0; or None.
        sampled: Whether the weights are sampling weights. It is traced if only they can tell.
    """

    groups: AnyArray | None
    strata: AnyArray | None
    sampled: AnyArray

    def as_survey(self, rows: int) -> tuple[AnyArray, AnyArray]:
        """The sampling units and the strata; by default single rows, and one stratum."""
        groups = np.arange(rows, dtype=np.int32) if self.groups is None else self.groups
        return groups, np.zeros(rows, np.int32) if self.strata is None else self.strata

    def observations(self, weights: AnyArray) -> AnyArray:
        """How many each row stands for."""
        xp = module_for(self.sampled, weights)
        return xp.where(self.sampled, xp.sign(weights), weights)

    def group_bound(self, rows: int) -> int:
        """A static bound on the number of groups, or of rows if there are none."""
        if self.groups is None or not is_concrete(self.groups):
            return rows
        return min(rows, round_up(int(self.groups.max()) + 1))


def read_design(
    rows: int, weights: AnyArray | None, groups: Any, strata: Any, sampling_weights: bool | None
) -> Design:
    """Checks and numbers what `summary` and `bootstrap` are told of the sampling."""
    if sampling_weights is not None and not isinstance(sampling_weights, bool | np.bool_):
        raise ValueError(
            f"sampling_weights must be a static True, False or None, got {sampling_weights!r}."
            " The weights themselves go in weights="
        )
    if strata is not None and sampling_weights is not None and not sampling_weights:
        raise ValueError("strata belong to a sample, not to counts: leave out sampling_weights")
    sampled = np.bool_(sampling_weights or strata is not None)
    if sampling_weights is None and strata is None and weights is not None:
        sampled = _fractional(weights)
    labels, groups, strata = strata, _numbered(groups, rows), _numbered(strata, rows, "strata")
    if groups is not None and strata is not None:
        groups = _nested(groups, strata)
    design = Design(groups, strata, sampled)
    if is_concrete(design) and (groups is not None or strata is not None):
        known = weights is not None and is_concrete(weights)
        _check_sizes(design, np.asarray(weights) != 0 if known else np.ones(rows, bool), labels)
    return design


def _fractional(weights: AnyArray) -> AnyArray:
    """Whether any weight is further from a whole number than rounding could have put it."""
    if not jnp.issubdtype(weights.dtype, jnp.floating):
        return np.False_
    xp = module_for(weights)
    weights = xp.asarray(weights)
    with np.errstate(invalid="ignore"):
        return (abs(weights - xp.round(weights)) > 4 * np.finfo(np.float32).eps * weights).any()


def _numbered(labels: Any, rows: int, name: str = "groups") -> AnyArray | None:
    try:
        ids = read_groups(labels, rows)
    except ValueError as error:
        raise ValueError(str(error).replace("groups", name)) from None
    return ids if is_concrete(ids) else dense_group_ids(ids)


def _nested(groups: AnyArray, strata: AnyArray) -> AnyArray:
    """Surveys number their units afresh in each stratum, so a unit is a pair of labels."""
    if is_concrete(groups, strata):
        pairs = np.asarray(strata, np.int64) * len(groups) + groups
        return np.unique(pairs, return_inverse=True)[1].astype(np.int32)
    pairs = jnp.stack([strata, groups], axis=1)
    return jnp.unique(pairs, axis=0, return_inverse=True, size=len(groups))[1].ravel()


def _check_sizes(design: Design, counted: np.ndarray, labels: Any) -> None:
    groups, strata = (np.asarray(ids) for ids in design.as_survey(len(counted)))
    firsts = np.flatnonzero(counted)[np.unique(groups[counted], return_index=True)[1]]
    lonely = firsts[np.bincount(strata[firsts])[strata[firsts]] == 1]
    if len(lonely) and design.strata is None:
        raise ValueError("groups holds one group only; variation between groups needs two or more")
    if len(lonely):
        unit = "row" if design.groups is None else "group"
        raise ValueError(
            f"stratum {np.asarray(labels)[lonely[0]]} holds only one {unit} with weight, and its"
            " variance needs two or more: give it the label of a similar stratum"
            + ("" if design.groups is None else ", and its group a label of its own")
        )
