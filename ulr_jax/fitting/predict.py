"""Predictions from a fitted model."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ulr_jax.data.labelled import select_features
from ulr_jax.fitting import methods
from ulr_jax.fitting.diagnosis import explain_features, refuse
from ulr_jax.fitting.model import Model, exact_intercept, params_in
from ulr_jax.fitting.options import Structure, shaped
from ulr_jax.matrices.compressed import product_on_host
from ulr_jax.matrices.scaling import Scaling
from ulr_jax.programs import stage
from ulr_jax.tracing import AnyArray, is_concrete


def predict_logit(model: Model, X: Any, *, offset: Any = None) -> Array:
    """The log odds of the positive class, (m,); or each class's or target's score, (m, K).

    Args:
        model: One fitted model. For a batch of them, use `jax.vmap`.
        X: Features of the kind that the model was fitted to. Named columns are matched by name.
        offset: (m,) or (m, K); needed if the fit had one.
    """
    return _predict(model, X, offset, "logit")


def predict_proba(model: Model, X: Any, *, offset: Any = None) -> Array:
    """The probability of the positive class, (m,); or of each class or target, (m, K).

    Under `multiclass="vote"`, each class's probability against the rest is divided by their sum.
    """
    return _predict(model, X, offset, "probability")


def predict(model: Model, X: Any, *, offset: Any = None) -> AnyArray:
    """The likeliest label of each row, in the caller's own values. A logit of 0 is negative."""
    index = _predict(model, X, offset, "class")
    if is_concrete(index, model.classes):
        return np.asarray(model.classes)[np.asarray(index)]
    return jnp.asarray(model.classes)[index]


def log_probabilities(logits: Array, outcome: str) -> Array:
    """For (K, m) logits of K exclusive classes."""
    return jax.nn.log_softmax(jax.nn.log_sigmoid(logits) if outcome == "vote" else logits, axis=0)


def probabilities(logits: Array, outcome: str) -> Array:
    """For logits with classes or targets, if there are several, along the first axis."""
    if outcome in ("binary", "multilabel"):
        return jax.nn.sigmoid(logits)
    return jnp.exp(log_probabilities(logits, outcome))


def match_columns(model: Model, X: Any, **per_row: Any) -> Any:
    """`X` as `read_features` gives it, with the model's columns in the model's order.

    `per_row` are the call's other arguments with one entry a row, whose labels must be X's.
    """
    X = methods.read_features(select_features(X, model.feature_names, **per_row))
    _check_width(model, X.shape[1])
    return X


def _check_width(model: Model, width: int) -> None:
    if width != (expected := model.coef.shape[-1]):
        raise ValueError(f"X has {width} features, but the model was fitted to {expected}")


def _predict(model: Model, X: Any, offset: Any, output: str) -> Array:
    structure = model.structure
    if model.coef.ndim != 1 + (structure.outcome != "binary"):
        raise ValueError("this is a batch of models: predict with jax.vmap over it")
    if model.has_offset and offset is None:
        raise ValueError("the model was fitted with an offset: pass offset=, or zeros for none")
    on_host = hasattr(type(X), "tocsr") and X.ndim == 2 and is_concrete(model)
    X = X if on_host else match_columns(model, X, offset=offset)
    methods.check_predictable(X, structure.method)
    offset = shaped("offset", offset, [X.shape[:1], (X.shape[0], *model.coef.shape[:-1])])
    if on_host:
        result, finite = _convert(_scipy_logits(model, X), offset, structure.outcome, output)
    else:
        features, scaling, usable = methods.condition(X, None, structure.method, model.scaling)
        fitted = (model.coef, model.centred_intercept, model.scaling, model.population)
        result, finite = _compute(fitted, features, scaling, usable, offset, structure, output)
    if is_concrete(finite, X, offset) and not finite:
        if not on_host:
            explain_features(X, structure.method, model.feature_names)
        if offset is not None:
            refuse("offset", np.asarray(offset), ~np.isfinite(offset), "finite")
        if not np.isfinite(np.asarray(model.coef)).all():
            raise ValueError("the model has no coefficients: its fit had invalid input")
    return result


def _scipy_logits(model: Model, X: Any) -> np.ndarray:
    _check_width(model, X.shape[1])
    return (product_on_host(X, np.asarray(model.coef).T) + exact_intercept(model)).T


@stage(static=("structure", "output"))
def _compute(
    fitted: tuple[Array, Array, Scaling, Any],
    features: Any,
    scaling: Scaling,
    usable: AnyArray,
    offset: Array | None,
    structure: Structure,
    output: str,
) -> tuple[Array, Array]:
    coef, intercept, own, population = fitted
    params = params_in(
        scaling, coef, intercept, own
    )  # Sparse features have a scaling of their own.
    unused = jnp.zeros(0, coef.dtype)

    def score(params: Array, offset: Array | None) -> Array:
        softmax = structure.outcome == "softmax"
        return methods.make_datafit(
            features, population, structure.method, softmax, unused, unused, offset
        ).logits(params)

    offset = None if offset is None else offset.T.astype(coef.dtype)
    if structure.separate_targets:
        axes = (0, 0 if offset is not None and offset.ndim == 2 else None)
        logits = jax.vmap(score, axes)(params, offset)
    else:
        logits = score(params, offset)
    return _convert(jnp.where(usable, logits, jnp.nan), None, structure.outcome, output)


@stage(static=("outcome", "output"))
def _convert(logits: Array, offset: Array | None, outcome: str, output: str) -> tuple[Array, Array]:
    """The output for (m,) or (K, m) logits, and whether they are finite."""
    if offset is not None:
        logits += jnp.broadcast_to(offset.T, logits.shape).astype(logits.dtype)
    exclusive = outcome not in ("binary", "multilabel")
    if output == "logit":
        result = logits
    elif output == "class":
        result = logits.argmax(axis=0) if exclusive else (logits > 0).astype(jnp.int32)
    else:
        result = probabilities(logits, outcome)
    return result.T, jnp.isfinite(logits).all()
