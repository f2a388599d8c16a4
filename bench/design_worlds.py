"""Simulated studies for `bench.designs`. Each takes a random generator and a number of rows.

Unless a world says otherwise, x is standard normal and correlated 0.5 with an exact z, the logit is
−0.5 + x + 0.5 z, and the error sd is 0.7.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

import ulr_jax as ulr


class Study(NamedTuple):
    """Features, labels, the labelled rows' true features, and the true slopes and intercept."""

    X: Any
    y: np.ndarray
    truth: np.ndarray
    coef: tuple[float, ...] = (1.0, 0.5, -0.5)


def sigmoid(logits):
    return 1 / (1 + np.exp(-logits))


def labels(rng, truth, coef=Study._field_defaults["coef"]):
    return rng.logistic(size=len(truth)) < truth @ coef[:-1] + coef[-1]


def pair(rng, rows, skewed=False):
    """x and z. A skewed x is lognormal, of shape 0.75."""
    z = rng.normal(size=rows)
    x = 0.5 * z + 0.75**0.5 * rng.normal(size=rows)
    if skewed:
        x = (np.exp(0.75 * x) - 1.3248) / 1.1512
    return np.c_[x, z]


def chosen(rng, how, share, reading, y, z):
    """Which rows are validated, or read again."""
    score = (reading - reading.mean()) / reading.std()
    chance = {
        "random": share,
        "label": share * np.where(y, 2, 0.35),
        "reading": 2 * share * sigmoid(2 * score),
        "top": score > np.quantile(score, 1 - share),
        "truth": 2 * share * sigmoid(2 * score),
        "ends": abs(score) > np.quantile(abs(score), 1 - share),
        "z": 2 * share * sigmoid(2 * z),
    }[how]
    return rng.random(len(y)) < chance


def with_outside_rows(y, extra):
    return np.append(y, np.full(extra, np.nan)) if extra else y


def questionnaire(rng, rows, how="random", share=0.1, slope=0.6, skewed=False, bias=0.0, outside=0):
    """reading = 2 + slope · x + bias · z + noise. An outside study has a wider, shifted x."""
    truth, extra = pair(rng, rows, skewed), int(outside * rows)
    y = labels(rng, truth)
    x, z = np.r_[truth, pair(rng, extra) * [1.5, 1] + [1, 0]].T
    reading = 2 + slope * x + bias * z + 0.7 * rng.normal(size=len(x))
    known = np.append(chosen(rng, how, share, reading[:rows], y, z[:rows]), np.ones(extra, bool))
    X = ulr.Validated(reading[:, None], np.where(known, x, np.nan)[:, None])
    return Study(ulr.join(X, z[:, None]), with_outside_rows(y, extra), truth)


INSTRUMENTS = {
    "noise grows with x": lambda x, rng: 0.6 * x + scatter(rng, 0.7 * np.exp(0.5 * np.tanh(x))),
    "noise grows with the size of x": lambda x, rng: x + scatter(rng, 0.3 + 0.5 * abs(x)),
    "heavy-tailed noise": lambda x, rng: x + 0.5 * rng.standard_t(3, len(x)),
    "skewed noise": lambda x, rng: x + 0.8 * rng.exponential(size=len(x)),
    "a tenth are wild": lambda x, rng: x + scatter(rng, np.where(rng.random(len(x)) < 0.1, 3, 0.4)),
    "it saturates": lambda x, rng: np.tanh(x) + scatter(rng, 0.25 + 0 * x),
    "it is convex": lambda x, rng: np.exp(0.6 * x) + scatter(rng, 0.5 + 0 * x),
    "five answers": lambda x, rng: np.clip(np.round(x + scatter(rng, 0.7 + 0 * x)), -2, 2),
    "it has a floor": lambda x, rng: np.maximum(x + scatter(rng, 0.7 + 0 * x), 0),
}
"""Readings of x that are not a line with normal noise of one size."""


def scatter(rng, sd):
    return sd * rng.normal(size=sd.shape)


def odd_instrument(rng, rows, read, how="random", skewed=False, noisy=False):
    truth = pair(rng, rows, skewed)
    y, (x, z) = labels(rng, truth), truth.T
    reading, other = read(x, rng), z[:, None]
    known = np.where(chosen(rng, how, 0.1, reading, y, z), x, np.nan)
    if noisy:
        other = ulr.Gaussian(other + 0.7 * rng.normal(size=other.shape), 0.7)
    return Study(ulr.join(ulr.Validated(reading[:, None], known[:, None]), other), y, truth)


def assay(rng, rows, additive=False):
    """A lognormal x, read as 30 x^0.8 with errors of 40%; or as 60 + 20 x, with an sd of 10."""
    truth = pair(rng, rows)
    x = truth[:, 0] = np.exp(0.6 * truth[:, 0])
    noise = rng.normal(size=rows)
    reading = 60 + 20 * x + 10 * noise if additive else 30 * x**0.8 * np.exp(0.4 * noise)
    X = ulr.Validated(reading[:, None], np.where(rng.random(rows) < 0.1, x, np.nan)[:, None])
    return Study(ulr.join(X, truth[:, 1:]), labels(rng, truth), truth)


def two_questionnaires(rng, rows):
    """Both columns are validated, and their errors are correlated 0.6."""
    truth = pair(rng, rows)
    noise = 0.7 * rng.multivariate_normal([0, 0], [[1, 0.6], [0.6, 1]], rows)
    known = np.where(rng.random((rows, 1)) < 0.1, truth, np.nan)
    return Study(
        ulr.Validated([2, 5] + [0.6, -1] * truth + noise, known), labels(rng, truth), truth
    )


def misread(rng, x):
    """With a sensitivity of 0.8 and a specificity of 0.9."""
    return (rng.random(x.shape) < np.where(x, 0.8, 0.1)).astype(float)


def exposure(rng, rows, how=None, share=0.1, noisy=False, outside=0.0, gaps=False, bend=0.0):
    """A binary x whose logit is z − 0.7. Its accuracy is given, unless rows are validated `how`."""
    extra = int(outside * rows)
    z = rng.normal(size=rows + extra)
    logits = z - 0.7 + bend * (z * z - 1) + np.append(np.zeros(rows), np.ones(extra))
    x = rng.random(len(z)) < sigmoid(logits)
    truth = np.c_[x, z][:rows]
    y, reading = labels(rng, truth), misread(rng, x)
    if gaps:
        reading[rng.random(rows) < np.where(y, 0.1, 0.6)] = np.nan
    X = ulr.Misclassified(reading[:, None], 0.8, 0.9)
    if how:
        known = chosen(rng, how, share, reading[:rows], y, z[:rows])
        known = np.append(known, np.ones(extra, bool))
        X = ulr.Validated(reading[:, None], np.where(known, x, np.nan)[:, None])
    other = z[:, None]
    if noisy:
        other = ulr.Gaussian(other + 0.7 * rng.normal(size=other.shape), 0.7)
    return Study(ulr.join(X, other), with_outside_rows(y, extra), truth)


def two_exposures(rng, rows):
    first = rng.random(rows) < 0.4
    truth = np.c_[first, rng.random(rows) < np.where(first, 0.7, 0.2)].astype(float)
    return Study(ulr.Misclassified(misread(rng, truth), 0.8, 0.9), labels(rng, truth), truth)


def read_together(rng, rows, correlation=0.6, sd=1.0, uneven=False, share=1.0, percent=False):
    """Two columns, whose errors are correlated within a visit."""
    truth, coef, visits = pair(rng, rows), (0.7, 0.0, -0.5), 4 if uneven else 2
    covariance = [[1, correlation], [correlation, 1]]
    noise = sd * rng.multivariate_normal([0, 0], covariance, (rows, visits)).swapaxes(1, 2)
    readings = truth[..., None] + noise
    if percent:
        truth = np.exp(0.6 * truth)
        readings = truth[..., None] * np.exp(noise + np.array([0, 0.2]))
    if uneven:
        readings += [0, 0.3, -0.2, 0.5]
        readings[rng.random(readings.shape) < [0.05, 0.4, 0.6, 0.8]] = np.nan
    readings[int(share * rows) :, :, 1:] = np.nan
    return Study(ulr.Replicates(readings), labels(rng, truth, coef), truth, coef)


def recalled(rng, rows, binary=False):
    """Cases over-report, so the reading says more of the label than the truth does."""
    truth = pair(rng, rows)
    x = truth[:, 0] = truth[:, 0] > 0.5 if binary else truth[:, 0]
    y = labels(rng, truth)
    reading = x + 0.5 * y + 0.7 * rng.normal(size=rows)
    if binary:
        reading = np.maximum(misread(rng, x > 0), y & (rng.random(rows) < 0.3))
    X = ulr.Validated(reading[:, None], np.where(rng.random(rows) < 0.2, x, np.nan)[:, None])
    return Study(ulr.join(X, truth[:, 1:]), y, truth)


def rechecked(rng, rows, side=1, percent=False):
    """Two positive columns are read again if the first reads high, or low."""
    truth = pair(rng, rows)
    noise = rng.multivariate_normal([0, 0], [[1, 0.5], [0.5, 1]], (rows, 2)).swapaxes(1, 2)
    truth = np.exp(0.6 * truth) if percent else truth + 5
    readings = truth[..., None] * np.exp(0.3 * noise) if percent else truth[..., None] + 0.6 * noise
    first = side * readings[:, 0, 0]
    readings[first < np.quantile(first, 0.7), :, 1] = np.nan
    coef = (1.0, 0.5, -2.0 if percent else -8.0)
    return Study(ulr.Replicates(readings), labels(rng, truth, coef), truth, coef)


def second_visit(rng, rows, shift=0.8, how="random", share=1.0, skewed=False, sd=0.5):
    truth = pair(rng, rows, skewed)
    y = labels(rng, truth)
    readings = truth[:, :1] + [0, shift] + sd * rng.normal(size=(rows, 2))
    by = truth[:, 0] if how == "truth" else readings[:, 0]
    readings[~chosen(rng, how, share, by, y, truth[:, 1]), 1] = np.nan
    return Study(ulr.join(ulr.Replicates(readings[:, None]), truth[:, 1:]), y, truth)


def stated(rng, rows, df=None, skewed=False):
    """An sd from `df` outside pairs; or else the reliability."""
    truth = pair(rng, rows, skewed)
    reading = truth[:, :1] + 0.7 * rng.normal(size=(rows, 1))
    X = ulr.Gaussian(reading, reliability=1 / 1.49)
    if df:
        X = ulr.Gaussian(reading, 0.7 * (rng.chisquare(df) / df) ** 0.5, df=df)
    return Study(ulr.join(X, truth[:, 1:]), labels(rng, truth), truth)


def imputed(rng, rows, count=40):
    """Half of x is imputed from z and the label, by Bayesian linear regression, as mice does."""
    truth, coef = pair(rng, rows), (1.5, 0.5, -0.5)
    y, (x, z), seen = labels(rng, truth, coef), truth.T, rng.random(rows) < 0.5
    design = np.c_[np.ones(rows), z, y]
    fit, squares = np.linalg.lstsq(design[seen], x[seen])[:2]
    root = np.linalg.cholesky(np.linalg.inv(design[seen].T @ design[seen]))
    sd = np.sqrt(squares / rng.chisquare(seen.sum() - 3, count))
    means = design @ (fit[:, None] + sd * (root @ rng.normal(size=(3, count))))
    draws = np.where(seen[:, None], x[:, None], means + sd * rng.normal(size=means.shape))
    return Study(ulr.join(ulr.Draws(draws[:, None], used_label=True), z[:, None]), y, truth, coef)


REQUIRED = {
    "questionnaire": questionnaire,
    "questionnaire, cases validated more": partial(questionnaire, how="label"),
    "exposure, accuracy given": exposure,
    "exposure, validated": partial(exposure, how="random"),
    "errors correlated 0.6": read_together,
    "errors correlated 0.8": partial(read_together, correlation=0.8, sd=1.2),
    "second visit higher": second_visit,
    "sd from 30 pairs": partial(stated, df=30),
    "sd from 100 pairs": partial(stated, df=100),
    "imputed with the label": imputed,
}
"""The designs that the methods are meant for. `bench.designs` holds these to its limits."""

FURTHER = {
    "questionnaire, outside study": partial(questionnaire, share=0, outside=0.1),
    "questionnaire, both studies": partial(questionnaire, share=0.05, outside=0.05),
    "questionnaire, high readings validated more": partial(questionnaire, how="reading"),
    "questionnaire, top readings validated": partial(questionnaire, how="top"),
    "questionnaire, biased by z": partial(questionnaire, bias=0.4),
    "questionnaire, reversed": partial(questionnaire, slope=-0.6),
    "questionnaire, weak": partial(questionnaire, slope=0.15),
    "questionnaire, useless": partial(questionnaire, slope=0.0),
    "questionnaire, 2.5% validated": partial(questionnaire, share=0.025),
    "questionnaire, 1.5% validated": partial(questionnaire, share=0.015),
    "questionnaire, skewed": partial(questionnaire, skewed=True),
    "questionnaire, skewed, by label": partial(questionnaire, skewed=True, how="label"),
    "questionnaire, skewed, by reading": partial(questionnaire, skewed=True, how="reading"),
    "questionnaire, skewed, top readings": partial(questionnaire, skewed=True, how="top"),
    **{
        f"odd instrument, {name}{suffix}": partial(odd_instrument, read=read, **options)
        for suffix, options in {
            "": {},
            "; skewed, by label": {"skewed": True, "how": "label"},
            "; z noisy, by reading": {"noisy": True, "how": "reading"},
        }.items()
        for name, read in INSTRUMENTS.items()
    },
    "assay, errors of 40%": assay,
    "assay, additive errors": partial(assay, additive=True),
    "two questionnaires": two_questionnaires,
    "exposure, cases validated more": partial(exposure, how="label"),
    "exposure, positives validated more": partial(exposure, how="reading"),
    "exposure, validated by z": partial(exposure, how="z"),
    "exposure, 2% validated": partial(exposure, how="random", share=0.02),
    "exposure, outside study": partial(exposure, how="random", share=0, outside=0.1),
    "exposure, z noisy": partial(exposure, noisy=True),
    "exposure, missing by label": partial(exposure, gaps=True),
    "exposure, prevalence bends with z": partial(exposure, bend=0.5),
    "two exposures": two_exposures,
    "independent errors": partial(read_together, correlation=0.0),
    "unequal repeats": partial(read_together, uneven=True),
    "5% read twice": partial(read_together, sd=0.7, share=0.05),
    "errors of 30%, shift of 20%": partial(read_together, sd=0.3, percent=True),
    "a third come back": partial(second_visit, share=0.33),
    "high readings repeated, no shift": partial(second_visit, shift=0, how="top", share=0.3),
    "the same, skewed": partial(second_visit, shift=0, how="top", share=0.3, skewed=True),
    "high readings repeated, shift": partial(second_visit, how="top", share=0.3),
    **{
        f"repeats chosen by {how}, shift {shift}{', skewed' * skewed}": partial(
            second_visit, how=how, shift=shift, skewed=skewed, share=0.15, sd=0.7
        )
        for how in ("top", "ends", "reading", "label", "truth")
        for shift, skewed in ((0, False), (0.8, False), (-0.5, True))
    },
    "a pair, repeated if high": rechecked,
    "a pair, repeated if low": partial(rechecked, side=-1),
    "a pair with errors of 30%, repeated if high": partial(rechecked, percent=True),
    "a pair with errors of 30%, repeated if low": partial(rechecked, side=-1, percent=True),
    "reliability": stated,
    "reliability, skewed": partial(stated, skewed=True),
}
"""Other designs, and worlds that the methods do not assume."""
