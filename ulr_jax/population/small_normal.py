"""The equations of one normal on few rows, by NumPy: the usual summary then compiles little."""

import dataclasses
from typing import NamedTuple

import numpy as np
from jax import Array

from ulr_jax import linalg
from ulr_jax.measurement.posterior import Posterior
from ulr_jax.measurement.readings import Readings
from ulr_jax.population.basis import Weights
from ulr_jax.population.equations import Change, Information, first_component, training_view
from ulr_jax.population.population import Population
from ulr_jax.population.row_algebra import product, stretch, total
from ulr_jax.population.rows import suits_numpy
from ulr_jax.population.study import Layout
from ulr_jax.tracing import AnyArray, matmul, pytree


class Lever(NamedTuple):
    """How a posterior follows its prior, in the terms of `conditioning`.

    With U = 1 − Σ A, its mean moves by U (δslopes · design + δΣ r), and its covariance by U δΣ Uᵀ.

    Attributes:
        gain: U, (k, k, m), with its rows in scaled units.
        pull: r, (k, m).
        design: (p, m).
    """

    gain: AnyArray
    pull: AnyArray
    design: AnyArray


@pytree
class Nudged(Posterior):
    """A posterior whose prior has moved a little. Only `project` knows, and only to first order."""

    lever: Lever | None = None
    slopes: AnyArray = None
    change: AnyArray = None

    def project(self, coef: Array) -> tuple[Array, Array]:
        assert self.lever is not None
        (shift, variance), (gain, pull, design) = Posterior.project(self, coef), self.lever
        along = matmul(matmul(self.placement, coef), gain.reshape(len(gain), -1)).reshape(
            pull.shape
        )
        moved = matmul(self.slopes, design) + matmul(self.change, pull)
        return shift + total(along * moved)[None], variance + total(
            along * matmul(self.change, along)
        )[None]


def is_small_normal(readings: Readings, population: Population, layout: Layout) -> bool:
    """For a concrete population and readings."""
    simple = readings.ends is None and readings.scatter is None and readings.deviations is None
    count, width = len(layout.noisy), len(layout.exact) + 1
    return bool(
        simple
        and not population.instruments
        and not (population.form.flexible or population.basis.scale.bent.any())
        and suits_numpy(readings.shape[0], count * max(count, width))
    )


class SmallNormal:
    """Each row's score, and the inverse information, of a population that `is_small_normal`."""

    def __init__(
        self, readings: Readings, population: Population, layout: Layout, counts: AnyArray
    ) -> None:
        weights = Weights.of(counts)
        self.local = local = training_view(readings, population, layout, counts)
        self.result = result = first_component(local, local.evidence, local.design)
        root = linalg.cholesky(local.mixture.covariances[0])
        information = Information.of(root, result.inverse, local.design, weights.shares)
        self.solve, self.layout = information.inverse(root, 0.1 / weights.total), layout
        pull, rows = result.pull / counts.sum(), len(counts)
        self.cross = (stretch(pull, 0, 1) * local.design[None]).reshape(-1, rows)
        self.moments = (pull[:, None] * result.pull[None] - result.inverse / counts.sum()).reshape(
            -1, rows
        )

    def lever(self, count: int, width: int) -> Lever:
        """Padded to k = `count` and p = `width`."""
        result, design = self.result, self.local.design
        own, rows, dtype = len(result.pull), design.shape[1], design.dtype
        lever = Lever(
            *(np.zeros((*shape, rows), dtype) for shape in ((count, count), (count,), (width,)))
        )
        gain = np.eye(own, dtype=dtype)[:, :, None] - product(
            result.prior_covariance, result.inverse
        )
        lever.gain[:own, :own] = gain * self.local.units.unit[:, None]
        lever.pull[:own], lever.design[: len(design)] = result.pull, design
        return lever

    def pull(self, by_slopes: np.ndarray, by_covariance: np.ndarray) -> np.ndarray:
        """(n, m) derivatives by the counts, from (n, ·, ·) ones by the fields of `Nudged`."""
        count, width = len(self.result.pull), len(self.local.design)
        by_covariance = by_covariance[:, :count, :count]
        cross, moments = self.solve(
            by_slopes[:, :count, :width], (by_covariance + by_covariance.mT) / 2
        )
        return (
            cross.reshape(len(cross), -1) @ self.cross
            + moments.reshape(len(cross), -1) @ self.moments
        )

    def push(self, changes: np.ndarray) -> Change:
        """The population's change for each of (n, m) changes of the counts."""
        number, count = len(changes), len(self.result.pull)
        sums = (
            (changes @ scores.T).reshape(number, count, -1) for scores in (self.cross, self.moments)
        )
        slopes, covariances = self.solve(*sums)
        zeros = np.zeros_like(slopes)
        return Change(
            zeros[:, :, 0], slopes[:, None], covariances[:, None], zeros[:, :1], self.layout
        )


def nudged(posterior: Posterior, lever: Lever, slopes: Array, change: Array) -> Nudged:
    fields = {field.name: getattr(posterior, field.name) for field in dataclasses.fields(posterior)}
    return Nudged(**fields, lever=lever, slopes=slopes, change=change)
