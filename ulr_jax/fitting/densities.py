"""What a fitted model says of each row: its true features, and the likelihood of its label."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ulr_jax.data.rows import check_rows
from ulr_jax.devices import follows_its_data
from ulr_jax.fitting import correction
from ulr_jax.fitting.diagnosis import explain_features, refuse
from ulr_jax.fitting.features import check_predictable, scale_features
from ulr_jax.fitting.model import Model
from ulr_jax.fitting.options import shaped
from ulr_jax.fitting.predict import match_columns, predict_logit
from ulr_jax.likelihood.outcomes import LIKELIHOODS
from ulr_jax.measurement.description import safe_sqrt
from ulr_jax.programs import stage
from ulr_jax.tracing import AnyArray, is_concrete, namespace


class TrueFeatures(NamedTuple):
    """The posterior mean and sd of each cell's true value: (m, d), in the caller's units."""

    mean: AnyArray
    sd: AnyArray


@follows_its_data
def posterior(model: Model, X: Any) -> TrueFeatures:
    """The true features behind uncertain ones, given each row's readings and the population.

    No label is used, so the means are fair inputs to another model, for training rows and new
    ones alike. They vary less than the true values do; `sd` holds the rest.

    Args:
        model: One fit to uncertain features, by "latent", "calibration" or "simex".
        X: Uncertain features. Named columns are matched by name.

    Example:
        >>> from ulr_jax import Gaussian, fit
        >>> rng = np.random.default_rng(0)
        >>> x = rng.normal(size=(2000, 1))
        >>> X = Gaussian(x + rng.normal(size=x.shape), 1.0)
        >>> model = fit(X, x[:, 0] + rng.logistic(size=2000) > 0)
        >>> [round(float(part[0, 0]), 1) for part in posterior(model, Gaussian([[2.0]], 1.0))]
        [1.0, 0.7]
    """
    if model.population is None:
        raise ValueError(
            "the model has no population of true features: fit it to uncertain features, such as"
            " Gaussian(X, sd), by the default method"
        )
    if model.classes.ndim > 1:
        raise ValueError("this is a batch of models: take one out with models[i], or use jax.vmap")
    X = match_columns(model, X)
    check_predictable(X, model.method)
    readings, scaling, usable = scale_features(X, None, model.method, model.feature_scaling)
    if is_concrete(usable, X) and not usable:
        explain_features(X, model.method, model.feature_names)
    assert isinstance(readings, correction.Readings)
    found = correction.true_features(readings, model.population)
    mean, variance = found.mean, _variances(found).T
    if is_concrete(mean, variance, scaling):
        # NumPy's float64 keeps the digits of a large centre.
        mean, variance, scaling = jax.tree.map(
            lambda x: np.asarray(x, float), (mean, variance, scaling)
        )
    xp, (centre, low, scale) = namespace(mean, variance, scaling), (part[None] for part in scaling)
    sd = xp.broadcast_to(safe_sqrt(variance) / scale, mean.shape)
    return TrueFeatures(*(xp.where(usable, x, np.nan) for x in (mean / scale + low + centre, sd)))


_variances = stage(correction.Posterior.variances)


@follows_its_data
def log_likelihood(model: Model, X: Any, y: Any, *, offset: AnyArray = None) -> Array:
    """log p(label | features) for each row, (m,), with uncertain features integrated out.

    It is differentiable by the model's `coef` and `intercept`, which `dataclasses.replace` sets,
    so its sum is a density for a sampler. The population stays as it was fitted. No weight or
    penalty enters; a stated sensitivity and specificity do.

    Args:
        model: One fitted model.
        X: As in `predict_proba`.
        y: Labels as in `fit`. With several targets, their terms are added up.
        offset: As in `predict_proba`.

    Example:
        >>> from ulr_jax import fit
        >>> model = fit([[0], [0], [1], [1]], [0, 1, 0, 1], weights=[30, 10, 10, 30])
        >>> np.exp(log_likelihood(model, [[1], [1]], [1, 0])).round(2)
        array([0.75, 0.25], dtype=float32)
    """
    check_rows(X=X, y=y, offset=offset)
    logits = predict_logit(model, X, offset=offset)
    exclusive = model.spec.likelihood.exclusive
    y = shaped("y", y, [logits.shape[:1] if exclusive else logits.shape])
    xp, classes = namespace(y, model.classes), model.classes
    matches = y[..., None].astype(float) == classes[(None,) * y.ndim].astype(float)
    targets, known = matches if exclusive else matches[..., 1], matches.any(axis=-1)
    if not exclusive:
        share = y.astype(logits.dtype)
        between = (classes[0] == 0) & (classes[1] == 1) & (share > 0) & (share < 1)
        targets, known = xp.where(between, share, targets.astype(share.dtype)), known | between
    if is_concrete(known, classes):
        refuse(
            "y",
            np.asarray(y),
            ~np.asarray(known),
            f"one of the model's classes, {np.asarray(classes).tolist()}",
        )
    return _log_likelihood(logits, targets, known, model.label_accuracy, outcome=model.spec.outcome)


@stage(static=("outcome",))
def _log_likelihood(
    logits: Array, targets: Array, known: Array, accuracy: Array | None, outcome: str
) -> Array:
    likelihood, targets = LIKELIHOODS[outcome], targets.astype(logits.dtype)
    if likelihood.exclusive:
        each = jnp.where(targets > 0, likelihood.log_probabilities(logits.T).T, 0)
        return jnp.where(known, each.sum(axis=1), jnp.nan)
    positive, negative = jax.nn.log_sigmoid(logits), jax.nn.log_sigmoid(-logits)
    if accuracy is not None:
        (found, cleared), (missed, false) = jnp.log(accuracy), jnp.log1p(-accuracy)
        positive, negative = (
            jnp.logaddexp(positive + found, negative + false),
            jnp.logaddexp(positive + missed, negative + cleared),
        )
    each = jnp.where(known, targets * positive + (1 - targets) * negative, jnp.nan)
    return each if each.ndim == 1 else each.sum(axis=1)
