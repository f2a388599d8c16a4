"""Keeps the label out of the error bars that serve as evidence of the true value.

A bar is fair evidence only if, given the true features, it says nothing more of the label. The
working model's slope on the bar tests that. Where the slope is real, as when cases were measured
with more care, the label's part is taken off the bar until the slope is gone. A bar of about two
values would give the label away by that very change, and is dropped instead.
"""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from ulr_jax.population.objective import MixtureLoss
from ulr_jax.tracing import matmul

_SIGNIFICANT, _SETTLED = 4.0, 0.3
_MOST_CHANGES = 5


class Cleaning(NamedTuple):
    """The state of a secant search.

    Attributes:
        by_label: (T, p), as in `Mixture`.
        dropped: (p,): the rows of the design that are given up.
        step, slopes: (T, p): the last change of `by_label`, and the slopes before it.
        changes: How many have been made.
    """

    by_label: Array
    dropped: Array
    step: Array
    slopes: Array
    changes: Array

    @classmethod
    def start(cls, by_label: Array) -> "Cleaning":
        zeros = jnp.zeros_like(by_label)
        return cls(by_label, jnp.zeros(by_label.shape[1], bool), zeros, zeros, jnp.int32(0))

    @property
    def touched(self) -> Array:
        return (self.by_label != 0).any(axis=0) | self.dropped

    def applied(self, loss: MixtureLoss) -> MixtureLoss:
        rows = loss.rows._replace(design=jnp.where(self.dropped[:, None], 0, loss.rows.design))
        return dataclasses.replace(loss, rows=rows, base=loss.base._replace(by_label=self.by_label))

    def advanced(
        self, loss: MixtureLoss, params: Array, variance: Array, last: Array
    ) -> tuple["Cleaning", Array]:
        """After a climb to `params` of this `variance`; and whether anything changed.

        Too few components would also leave a slope, so only the `last` climb can show a new one.
        """
        slopes, variances = (loss.unpack(x).outcome.by_design for x in (params, variance))
        needed = jnp.where(self.touched, _SETTLED, jnp.where(last, _SIGNIFICANT, jnp.inf))
        bars = loss.setting.bars & ~self.dropped & (self.changes < _MOST_CHANGES)
        acts = bars[None] & (slopes * slopes > needed[None] ** 2 * variances) & (slopes != 0)
        dropped = self.dropped | (acts.any(axis=0) & _two_valued(loss))
        # The slope is the label's remaining part of the bar over the bar's residual variance.
        secant = self.step / (self.slopes - slopes)
        residual = jnp.where((self.step != 0) & (secant > 0), jnp.minimum(secant, 1), 0.25)
        step = jnp.where(acts, jnp.clip(slopes * residual, -0.6, 0.6), 0)
        by_label = jnp.where(dropped[None], 0, self.by_label + step)
        return Cleaning(
            by_label, dropped, step, slopes, self.changes + acts.any().astype(jnp.int32)
        ), acts.any()


def _two_valued(loss: MixtureLoss) -> Array:
    """By Pearson's inequality: kurtosis − skew² is at least 1, and just that for two values."""
    design = loss.rows.design
    present = jnp.maximum(matmul((design != 0).astype(design.dtype), loss.weights), 1e-9)
    third, fourth = (matmul(design**power, loss.weights) / present for power in (3, 4))
    return fourth - third * third < 1.4
