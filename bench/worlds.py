"""Simulated studies whose true feature values are known.

A world is a function of `seed` and `rows` that returns a `Study`. The first column is always an
uncertain one. `ONE_COLUMN`, `PROPORTIONAL`, `SIX_COLUMNS`, `EDGES`, `OWN` and `FURTHER` hold
them by name. `OWN` were written before the correction, and `FURTHER` while it was tuned.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import stats
from scipy.special import expit, ndtr

import ulr_jax as ulr

ROWS = 20_000
ERROR_SD = 0.816  # Leaves a column of unit variance a reliability of 0.6.
Z_COEF, INTERCEPT = 0.5, -0.5
POSITIVE_SLOPE = 1.65  # About one per sd of a lognormal with σ 0.5.
PAIR_COEF = np.array([1.0, -0.5])
SIX_COEF = np.array([1, -0.7, 0.7, 0, 0.4, -1])
COLLINEAR_SCALE = 0.002**0.5  # The sd of the difference of two columns correlated 0.999.
COLLINEAR_COEF = np.array([1.0, -1.0]) / COLLINEAR_SCALE


class Study(NamedTuple):
    """The uncertain features, the labels, and the (m, d) true values."""

    X: Any
    y: np.ndarray
    truth: np.ndarray


def _scaled(x):
    return (x - x.mean(axis=0)) / x.std(axis=0)


def _normals(rng, rows, columns, correlation=0.5):
    lags = np.arange(columns)
    mixing = np.linalg.cholesky(correlation ** abs(lags[:, None] - lags))
    return rng.normal(size=(rows, columns)) @ mixing.T


def _labels(rng, truth, coef):
    return rng.random(len(truth)) < expit(INTERCEPT + (truth - truth.mean(axis=0)) @ coef)


def _noisy(rng, x, sd):
    """Readings with additive normal errors, and their sds."""
    return x + sd * rng.normal(size=x.shape), np.broadcast_to(sd, x.shape)


# A population takes a generator and two standard normals correlated 0.5, and returns x and z.


def _normal(rng, u, z):
    return u, z


def _lognormal(sigma):
    return lambda rng, u, z: (np.exp(sigma * u), z)


def _marginal(distribution):
    return lambda rng, u, z: (distribution.ppf(ndtr(u)), z)


def _clusters(rng, u, z):
    return 0.35 * u + 2 * (rng.random(len(u)) < 0.25), z


def _half_zeros(rng, u, z):
    return np.maximum(u, 0) ** 1.5, z


def _curved(rng, u, z):
    return z**2 + 0.7 * rng.normal(size=len(z)), z


def _spread_by_group(rng, u, z):
    group = rng.random(len(u)) < 0.5
    return u * np.where(group, 1.8, 0.5), group.astype(float)


# An instrument takes a generator, x, z and the labels, and returns readings and their sds. With
# no sds, the readings are repeats.


def _constant(rng, x, z, y):
    return _noisy(rng, x, ERROR_SD)


def _sd_by_value(rng, x, z, y):
    return _noisy(rng, x, 0.6 * np.exp(0.6 * x + 0.3 * rng.normal(size=len(x))))


def _laboratories(rng, x, z, y):
    return _noisy(rng, x, np.where(x + rng.normal(size=len(x)) > 0, 1.2, 0.3))


def _sd_by_label(rng, x, z, y):
    return _noisy(rng, x, np.where(y, 0.3, 1.2))


def _missing(chance):
    def read(rng, x, z, y):
        value, sd = _noisy(rng, x, ERROR_SD)
        return np.where(rng.random(len(x)) < chance(x, z, y), np.nan, value), sd

    return read


def _percent(rng, x, z=None, y=None, share=0.3):
    value = x * (1 + share * rng.normal(size=x.shape))
    return value, share * abs(value)


def _log_percent(rng, x, z=None, y=None):
    value = x * np.exp(0.3 * rng.normal(size=x.shape))
    return value, 0.3 * value


def _counts(exposure, least=0):
    def read(rng, x, z, y):
        counts = rng.poisson(exposure * x)
        return counts / exposure, np.sqrt(np.maximum(counts, least)) / exposure

    return read


def _repeats(count, sd=1.0):
    def read(rng, x, z, y):
        counts = count(rng, x, y)
        readings, _ = _noisy(rng, np.repeat(x[:, None], counts.max(), axis=1), sd)
        return np.where(np.arange(counts.max()) < counts[:, None], readings, np.nan), None

    return read


def _percent_of_truth(rng, x, z, y):
    return _noisy(rng, x, 0.25 * x)


def _uneven_percent(rng, x, z, y):
    return _percent(rng, x, share=rng.uniform(0.05, 0.4, len(x)))


def _assay(rng, x, z, y):
    """The error is drawn at the true value, but reported at the reading, which may be negative."""
    value, _ = _noisy(rng, x, np.hypot(0.4, 0.2 * x))
    return value, np.hypot(0.4, 0.2 * value)


def _beside_exact(value, sd, z):
    if sd is None:
        return ulr.join(ulr.Replicates(value[:, None]), z[:, None])
    return ulr.Gaussian(np.column_stack([value, z]), np.column_stack([sd, np.zeros_like(z)]))


def _one_column(population, instrument=_constant, slope=None):
    """A noisy x and an exact z. Without a slope, x is scaled to unit sd and has a slope of 1."""

    def world(seed=0, rows=ROWS):
        rng = np.random.default_rng(seed)
        x, z = population(rng, *_normals(rng, rows, 2).T)
        x = x if slope else _scaled(x)
        truth = np.column_stack([x, z])
        y = _labels(rng, truth, [slope or 1, Z_COEF])
        return Study(_beside_exact(*instrument(rng, x, z, y), z), y, truth)

    return world


ONE_COLUMN = {
    "normal": _one_column(_normal),
    "lognormal 0.5": _one_column(_lognormal(0.5)),
    "lognormal 1": _one_column(_lognormal(1)),
    "exponential": _one_column(_marginal(stats.expon())),
    "student t3": _one_column(_marginal(stats.t(3))),
    "uniform": _one_column(_marginal(stats.uniform())),
    "two clusters": _one_column(_clusters),
    "half zeros": _one_column(_half_zeros),
    "curved": _one_column(_curved),
    "spread by group": _one_column(_spread_by_group),
    "sd by value": _one_column(_normal, _sd_by_value),
    "two laboratories": _one_column(_normal, _laboratories),
    "sd by label": _one_column(_normal, _sd_by_label),
    "missing by label": _one_column(_normal, _missing(lambda x, z, y: np.where(y, 0.1, 0.6))),
    "missing by z": _one_column(_normal, _missing(lambda x, z, y: np.where(z > 0, 0.1, 0.6))),
}
PROPORTIONAL = {
    "30% normal": _one_column(_lognormal(0.5), _percent, POSITIVE_SLOPE),
    "30% lognormal": _one_column(_lognormal(1.5), _log_percent, -0.3),
    "counts": _one_column(_lognormal(0.5), _counts(5), POSITIVE_SLOPE),
}


def _log_uniform(rng, x):
    return _noisy(rng, x, np.exp(rng.uniform(np.log(0.3), np.log(1.2), x.shape)))


def _six_columns(seed=0, rows=ROWS, *, instrument):
    rng = np.random.default_rng(seed)
    truth = np.exp(0.75 * _normals(rng, rows, len(SIX_COEF)))
    truth /= truth.std(axis=0)
    y = _labels(rng, truth, SIX_COEF)
    return Study(ulr.Gaussian(*instrument(rng, truth)), y, truth)


SIX_COLUMNS = {
    "additive": partial(_six_columns, instrument=_log_uniform),
    "30% lognormal": partial(_six_columns, instrument=_log_percent),
}


def _normal_columns(seed, rows, coef=PAIR_COEF, correlation=0.5, scale=1.0):
    """The generator, true values, labels, readings, and sds uniform on 0.2–0.8 times `scale`."""
    rng = np.random.default_rng(seed)
    truth = _normals(rng, rows, len(coef), correlation)
    y = _labels(rng, truth, coef)
    return rng, truth, y, *_noisy(rng, truth, scale * rng.uniform(0.2, 0.8, truth.shape))


def normal_columns(seed=0, rows=4000, **options):
    """By default, two noisy columns correlated 0.5, with the coefficients `PAIR_COEF`."""
    _, truth, y, value, sd = _normal_columns(seed, rows, **options)
    return Study(ulr.Gaussian(value, sd), y, truth)


def blank_cells(seed=0, rows=4000, written="nan"):
    """30% of the cells say nothing. They are `written` as "nan", "sentinel" or "honest"."""
    rng, truth, y, value, sd = _normal_columns(seed, rows)
    blank = rng.random(truth.shape) < 0.3
    forms = {"nan": (np.nan, sd), "sentinel": (-9999, 9999), "honest": _noisy(rng, truth, 1e4)}
    cells = (np.where(blank, *pair) for pair in zip(forms[written], (value, sd), strict=True))
    return Study(ulr.Gaussian(*cells), y, truth)


def _censored(x, share, end):
    """Hides a share of x in intervals that reach to `end`: the top if it is positive."""
    limit = np.quantile(x, 1 - share if end > 0 else share)
    hidden = x > limit if end > 0 else x < limit
    return ulr.Interval(*(np.where(hidden, at, x)[:, None] for at in sorted([limit, end])))


def censored_normal(seed=0, rows=4000, share=0.15, end=np.inf):
    """A column that is exact but for its hidden share, beside a noisy one."""
    _, truth, y, value, sd = _normal_columns(seed, rows)
    X = ulr.join(_censored(truth[:, 0], share, end), ulr.Gaussian(value[:, 1:], sd[:, 1:]))
    return Study(X, y, truth)


def hidden_tail(seed=0, rows=ROWS, *, population):
    """An upper limit hides 40% of a positive column of unit sd. The other column is exact."""
    rng = np.random.default_rng(seed)
    x, z = population(rng, *_normals(rng, rows, 2).T)
    truth = np.column_stack([x / x.std(), z])
    X = ulr.join(_censored(truth[:, 0], 0.4, np.inf), truth[:, 1:])
    return Study(X, _labels(rng, truth, PAIR_COEF), truth)


def few_repeats(seed=0, rows=1000, twice=2):
    """Both columns are read with sd 0.7, and only the first subjects are read twice."""
    rng, truth, y, *_ = _normal_columns(seed, rows)
    readings, _ = _noisy(rng, np.stack([truth, truth], axis=-1), 0.7)
    readings[twice:, :, 1] = np.nan
    return Study(ulr.Replicates(readings), y, truth)


def collinear(seed=0, rows=500):
    """The effect and the errors are on the scale of the difference of two near copies."""
    return normal_columns(seed, rows, coef=COLLINEAR_COEF, correlation=0.999, scale=COLLINEAR_SCALE)


def many_columns(seed=0, rows=1000, columns=200):
    """More noisy columns than the rows can support."""
    return normal_columns(seed, rows, coef=np.resize(PAIR_COEF, columns) * 3 / columns**0.5)


HIDDEN_TAILS = {
    "upper limit, gamma 2": partial(hidden_tail, population=_marginal(stats.gamma(2))),
    "upper limit, gamma 1": partial(hidden_tail, population=_marginal(stats.gamma(1))),
    "upper limit, lognormal 0.5": partial(hidden_tail, population=_lognormal(0.5)),
    "upper limit, lognormal 1": partial(hidden_tail, population=_lognormal(1)),
}
EDGES = {
    "missing cells": blank_cells,
    "sentinel cells": partial(blank_cells, written="sentinel"),
    "huge error bars": partial(blank_cells, written="honest"),
    "top to infinity": censored_normal,
    "top to 999": partial(censored_normal, end=999),
    "top to 99999": partial(censored_normal, end=99999),
    **HIDDEN_TAILS,
    "97% below a limit": partial(censored_normal, share=0.97, end=-np.inf),
    "collinear": collinear,
    "2 read twice": few_repeats,
    "10 read twice": partial(few_repeats, twice=10),
    "200 columns": many_columns,
}


def three_classes(seed=0, rows=ROWS):
    """Two grades of disease, of which the worse follows a skewed marker more closely."""
    rng = np.random.default_rng(seed)
    u, z = _normals(rng, rows, 2).T
    truth = np.column_stack([_scaled(np.exp(0.8 * u)), z])
    logits = truth @ [[0, 0.6, 1.3], [0, 0.5, -0.4]] + [0, -0.3, -0.8]
    y = np.argmax(logits + rng.gumbel(size=logits.shape), axis=1)
    return Study(_beside_exact(*_noisy(rng, truth[:, 0], 0.7), z), y, truth)


def bounded_score(seed=0, rows=ROWS):
    """A score that piles up under its ceiling, beside age, sex and one of three sites."""
    rng = np.random.default_rng(seed)
    age, sex, site = _scaled(rng.random(rows)), rng.integers(2, size=rows), rng.choice(3, rows)
    mean = expit(1.6 - 0.5 * age + 0.3 * sex + np.array([0, -0.7, 0.5])[site])
    x = _scaled(rng.beta(5 * mean, 5 * (1 - mean)))
    truth = np.column_stack([x, age, sex, site == 1, site == 2])
    noisy = ulr.Gaussian(*_noisy(rng, truth[:, :1], rng.uniform(0.4, 1, (rows, 1))))
    y = _labels(rng, truth, [-1, 0.4, 0.3, 0.5, -0.3])
    return Study(ulr.join(noisy, truth[:, 1:]), y, truth)


def curved_pair(seed=0, rows=ROWS):
    """Two noisy columns that lie around a parabola."""
    rng = np.random.default_rng(seed)
    u, scatter = rng.normal(size=(2, rows))
    truth = _scaled(np.column_stack([u, 0.6 * u + 0.6 * u**2 + 0.5 * scatter]))
    X = ulr.Gaussian(*_noisy(rng, truth, rng.uniform(0.4, 0.9, truth.shape)))
    return Study(X, _labels(rng, truth, [1, -0.8]), truth)


OWN = {
    "repeats by label": _one_column(
        _lognormal(0.5), _repeats(lambda rng, x, y: 1 + rng.binomial(3, np.where(y, 0.7, 0.1)))
    ),
    "repeats by value": _one_column(
        _normal, _repeats(lambda rng, x, y: 1 + rng.binomial(3, expit(2 * x - 1)))
    ),
    "25% of the truth": _one_column(_lognormal(0.5), _percent_of_truth, POSITIVE_SLOPE),
    "uneven percentages": _one_column(_lognormal(0.8), _uneven_percent, 0.8),
    "two-component assay": _one_column(_lognormal(1), _assay, 0.6),
    "missing when high": _one_column(_normal, _missing(lambda x, z, y: expit(1.5 * x - 1))),
    "low counts": _one_column(_marginal(stats.gamma(2)), _counts(1), 0.7),
    "three classes": three_classes,
    "bounded score": bounded_score,
    "curved pair": curved_pair,
}


def _sd_by_both(rng, x, z, y):
    return _noisy(rng, x, 0.6 * np.exp(0.5 * x - 0.6 * (y - 0.4) + 0.3 * rng.normal(size=len(x))))


def _laboratories_by_both(rng, x, z, y):
    return _noisy(rng, x, np.where(x + 2 * y + rng.normal(size=len(x)) > 0.8, 0.3, 1.2))


def _proportional_repeats(rng, x, z, y):
    return x[:, None] * np.exp(0.4 * rng.normal(size=(len(x), 2)) - 0.08), None


def _three_laboratories(rng, x, z, y):
    place = np.digitize(x - 1.5 * y + rng.normal(size=len(x)), [-1.2, 0])
    return _noisy(rng, x, np.array([0.3, 0.6, 1.2])[place])


def _mostly_by_label(rng, x, z, y):
    return _noisy(rng, x, np.where(y, 0.3, 1.1) * np.exp(0.2 * x + 0.15 * rng.normal(size=len(x))))


def _some_zeros(rng, u, z):
    return np.where(rng.random(len(u)) < 0.3, 0, np.exp(1 + 0.5 * u)), z


def rounded(seed=0, rows=ROWS, *, population, sign=1):
    """A column of unit sd in bins one wide, beside an exact one."""
    rng = np.random.default_rng(seed)
    x, z = population(rng, *_normals(rng, rows, 2).T)
    truth = np.column_stack([sign * x / x.std(), z])
    low = np.floor(truth[:, :1])
    X = ulr.join(ulr.Interval(low, low + 1), truth[:, 1:])
    return Study(X, _labels(rng, truth, PAIR_COEF), truth)


FURTHER = {
    "sd by value and label": _one_column(_normal, _sd_by_both),
    "laboratory by value and label": _one_column(_normal, _laboratories_by_both),
    "skewed, two laboratories": _one_column(_lognormal(0.7), _laboratories),
    "30% with zeros": _one_column(_half_zeros, _percent, 1),
    "30% of either sign": _one_column(_normal, _percent, 1),
    "repeats with 40% errors": _one_column(_lognormal(0.7), _proportional_repeats, 1),
    "three laboratories by value and label": _one_column(_normal, _three_laboratories),
    "skewed, laboratory by value and label": _one_column(_lognormal(0.7), _laboratories_by_both),
    "repeats by value and label": _one_column(
        _normal, _repeats(lambda rng, x, y: 1 + rng.binomial(3, expit(1.5 * x + 2 * y - 1.5)))
    ),
    "sd mostly by label": _one_column(_normal, _mostly_by_label),
    "counts with a mean of 1": _one_column(_marginal(stats.expon()), _counts(1), 1),
    "counts with extra zeros": _one_column(_some_zeros, _counts(1), 0.5),
    "counts, sd at least 1": _one_column(_marginal(stats.gamma(2)), _counts(1, least=1), 0.7),
    "rounded exponential": partial(rounded, population=_marginal(stats.expon())),
    "rounded gamma 0.5": partial(rounded, population=_marginal(stats.gamma(0.5))),
    "rounded lognormal 1": partial(rounded, population=_lognormal(1)),
    "rounded under a ceiling": partial(rounded, population=_lognormal(0.8), sign=-1),
}
