"""Wald tests of several coefficients at once, and linear contrasts."""

from collections.abc import Sequence

import numpy as np

from ulr_jax import linalg
from ulr_jax.inference.display import Columns, Tabular, labelled
from ulr_jax.inference.distributions import (
    chi_square_p_value,
    critical_value,
    exp,
    module_for,
    normal_p_value,
    product,
)
from ulr_jax.inference.estimates import Estimate
from ulr_jax.inference.terms import Flag
from ulr_jax.terms import Group
from ulr_jax.tracing import AnyArray, pytree, static


@pytree
class Tests(Tabular):
    """Chi-square tests along the last axis; separate models add a first one.

    Attributes:
        statistic, df, p_value: Of each test.
        profiled: Whether it is a likelihood-ratio test, and not Wald's.
        names: What each one tests.
    """

    statistic: AnyArray
    df: AnyArray
    p_value: AnyArray
    profiled: AnyArray
    names: tuple[str, ...] = static()

    __test__ = False  # Its name would make pytest collect it.
    __repr__ = Tabular.__repr__

    def _is_single(self) -> bool:
        return super()._is_single() and self.df.ndim <= 2

    def _columns(self) -> Columns:
        kinds = np.where(self.profiled, "likelihood ratio", "Wald")
        columns = {"statistic": self.statistic, "df": self.df, "p_value": self.p_value}
        return labelled("term", self.names, columns | {"test": kinds})


@pytree
class Contrasts(Tabular):
    """Weighted sums of coefficients along the last axis, with Wald intervals and p-values.

    Attributes:
        coef, se, low, high, p_value: Of each sum.
        joint: The `Tests` that all of them are zero.
        names: Each sum, written out.
    """

    coef: AnyArray
    se: AnyArray
    low: AnyArray
    high: AnyArray
    p_value: AnyArray
    joint: Tests
    names: tuple[str, ...] = static()

    __repr__ = Tabular.__repr__

    @property
    def odds_ratio(self) -> AnyArray:
        return exp(self.coef)

    @property
    def odds_low(self) -> AnyArray:
        return exp(self.low)

    @property
    def odds_high(self) -> AnyArray:
        return exp(self.high)

    def _is_single(self) -> bool:
        return self.joint._is_single()

    def _columns(self) -> Columns:
        shown = ("coef", "se", "low", "high", "odds_ratio", "odds_low", "odds_high", "p_value")
        return labelled("contrast", self.names, {name: getattr(self, name) for name in shown})


def whitener(covariance: AnyArray, known: AnyArray) -> tuple[AnyArray, AnyArray]:
    """W, such that Wᵀ W is a generalised inverse over the `known` entries; and its rank."""
    xp = module_for(covariance, known)
    variance = xp.diagonal(covariance, axis1=-2, axis2=-1)
    known = known & (variance > 0)
    scale = xp.where(known, xp.where(known, variance, 1) ** -0.5, 0)
    covariance = xp.where(known[..., :, None] & known[..., None, :], covariance, 0)
    values, vectors = linalg.eigh(scale[..., :, None] * covariance * scale[..., None, :])
    kept = values > 32 * np.finfo(values.dtype).eps * values[..., -1:]
    weights = xp.where(kept, xp.where(kept, values, 1) ** -0.5, 0)
    return weights[..., :, None] * vectors.mT * scale[..., None, :], kept.sum(axis=-1)


def wald_statistic(
    values: AnyArray, covariance: AnyArray, known: AnyArray
) -> tuple[AnyArray, AnyArray]:
    """vᵀ C⁻ v over the `known` entries of the last axis, and its degrees of freedom."""
    xp = module_for(values, covariance, known)
    mix, rank = whitener(covariance, known)
    values = xp.where(known, values, 0)[..., None]
    covariance = xp.where(known[..., :, None] & known[..., None, :], covariance, 0)
    solved = product(mix.mT, product(mix, values))
    # The maximum of 2 vᵀx − xᵀCx has the right derivative, though eigenvectors carry none.
    statistic = product(solved.mT, 2 * values - product(covariance, solved))[..., 0, 0]
    return xp.maximum(statistic, 0), rank


def places_of(terms: Sequence[Group], shape: tuple[int, ...], joint: bool) -> list[np.ndarray]:
    """Each term's places among one model's flat rows. Under softmax it spans all the classes."""
    starts = np.arange(shape[0] if joint else 1)[:, None] * shape[-1]
    return [(starts + term.columns).ravel() for term in terms]


def term_tests(
    rows: Estimate, covariance: AnyArray, terms: Sequence[Group], members: list[np.ndarray]
) -> Tests:
    """For each term, Wald's test that all its coefficients are zero."""
    xp = module_for(rows, covariance)
    flat = Estimate(*(part.reshape(covariance.shape[:-1]) for part in rows))
    sizes, parts = np.array([len(own) for own in members]), []
    for size in np.unique(sizes):
        own = np.array([own for own in members if len(own) == size])
        known = ~xp.isnan(flat.p_value[..., own])
        block = covariance[..., own[:, :, None], own[:, None, :]]
        statistic, df = wald_statistic(flat.coef[..., own], block, known)
        loose = (flat.flags[..., own] == Flag.NOT_IDENTIFIED).any(axis=-1)
        parts.append((xp.where(loose | (df == 0), np.nan, statistic), xp.where(loose, 0, df)))
    order = np.argsort(np.argsort(sizes, kind="stable"))
    statistic, df = (xp.concatenate(part, axis=-1)[..., order] for part in zip(*parts, strict=True))
    names = tuple(term.name for term in terms)
    return Tests(statistic, df, chi_square_p_value(statistic, df), xp.zeros(df.shape, bool), names)


def contrasts(
    weights: np.ndarray,
    names: Sequence[str],
    coef: AnyArray,
    covariance: AnyArray,
    testable: AnyArray,
    level: AnyArray,
) -> Contrasts:
    """For (n, d) `weights`, (..., d) coefficients and their (..., d, d) covariance."""
    xp = module_for(coef, covariance, level)
    lead, known = coef.shape[:-1], ~xp.isnan(xp.diagonal(covariance, axis1=-2, axis2=-1))
    matrix = xp.broadcast_to(weights.astype(coef.dtype), lead + weights.shape)
    known = (known[..., None, :] | (matrix == 0)).all(axis=-1)
    values = product(matrix, coef[..., None])[..., 0]
    covariance = product(product(matrix, xp.nan_to_num(covariance)), matrix.mT)
    variance = xp.maximum(xp.diagonal(covariance, axis1=-2, axis2=-1), 0)
    se = xp.where(known, xp.sqrt(xp.where(known, variance, 1)), np.nan)
    testable = xp.broadcast_to(testable, lead)[..., None]
    p_value = xp.where(testable, normal_p_value(values / se), np.nan)
    statistic, df = (part[..., None] for part in wald_statistic(values, covariance, known))
    statistic = xp.where(testable & known.all(axis=-1, keepdims=True), statistic, np.nan)
    wald = xp.zeros(df.shape, bool)
    joint = Tests(statistic, df, chi_square_p_value(statistic, df), wald, ("all contrasts",))
    margin, texts = critical_value(level) * se, tuple(_written(row, names) for row in weights)
    return Contrasts(values, se, values - margin, values + margin, p_value, joint, texts)


def _written(weights: np.ndarray, names: Sequence[str]) -> str:
    parts = (
        f"{'-' if weight < 0 else '+'} {'' if abs(weight) == 1 else f'{abs(weight):g} '}{name}"
        for weight, name in zip(weights, names, strict=True)
        if weight
    )
    return " ".join(parts).removeprefix("+ ")
