"""Predictions from a fitted model."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ulr_jax.data.labelled import select_features
from ulr_jax.devices import follows_its_data
from ulr_jax.fitting import correction
from ulr_jax.fitting.correction import Posterior
from ulr_jax.fitting.diagnosis import explain_features, explain_terms, refuse
from ulr_jax.fitting.expansion import true_terms, used_columns
from ulr_jax.fitting.features import (
    check_predictable,
    make_datafit,
    read_features,
    scale_features,
    scale_terms,
)
from ulr_jax.fitting.model import Model, exact_intercept, params_in
from ulr_jax.fitting.options import shaped
from ulr_jax.fitting.padding import choose_shape, cut, lengthen, pad_features
from ulr_jax.fitting.spec import Spec
from ulr_jax.likelihood.outcomes import LIKELIHOODS
from ulr_jax.matrices.compressed import product_on_host
from ulr_jax.matrices.matrix import Matrix
from ulr_jax.matrices.scaling import Scaling
from ulr_jax.matrices.sparse import as_sparse
from ulr_jax.programs import eager, stage
from ulr_jax.terms import Design
from ulr_jax.tracing import AnyArray, is_concrete, working_dtype


def predict_logit(model: Model, X: Any, *, offset: AnyArray = None) -> Array:
    """The log odds of the positive class, (m,); or each class's or target's score, (m, K).

    Args:
        model: One fitted model. For a batch of them, use `jax.vmap`.
        X: Features of the kind that the model was fitted to. Named columns are matched by name.
        offset: (m,) or (m, K); needed if the fit had one.
    """
    return _predict(model, X, offset, "logit")


def predict_proba(model: Model, X: Any, *, offset: AnyArray = None) -> Array:
    """The probability of the positive class, (m,); or of each class or target, (m, K).

    Under `multiclass="vote"`, each class's probability against the rest is divided by their sum.
    """
    return _predict(model, X, offset, "probability")


def predict(model: Model, X: Any, *, offset: AnyArray = None) -> AnyArray:
    """The likeliest label of each row, in the caller's own values. A logit of 0 is negative."""
    index = _predict(model, X, offset, "class")
    if is_concrete(index, model.classes):
        return np.asarray(model.classes)[np.asarray(index)]
    return jnp.asarray(model.classes)[index]


def match_columns(model: Model, X: Any, **per_row: Any) -> Any:
    """`X` as `read_features` gives it, with the model's columns in the model's order.

    `per_row` are the call's other arguments with one entry a row, whose labels must be X's.
    """
    X = read_features(used_columns(model.terms, select_features(X, model.feature_names, **per_row)))
    _check_width(model, X.shape[1])
    return X


def _width(model: Model) -> int:
    return model.scaling.scale.shape[-1] if model.terms is None else len(model.terms.features)


def _check_width(model: Model, width: int) -> None:
    if width != (expected := _width(model)):
        raise ValueError(f"X has {width} features, but the model was fitted to {expected}")


@follows_its_data
def _predict(model: Model, X: Any, offset: AnyArray | None, output: str) -> Array:
    spec = model.spec
    if model.classes.ndim > 1:
        raise ValueError("this is a batch of models: predict with jax.vmap over it")
    for name in ("coef", "intercept"):
        found, fitted = np.shape(getattr(model, name)), getattr(model.anchor, name).shape
        if found != fitted:
            raise ValueError(f"the model's {name} must keep its shape {fitted}, got {found}")
    if model.has_offset and offset is None:
        raise ValueError("the model was fitted with an offset: pass offset=, or zeros for none")
    on_host = hasattr(type(X), "tocsr") and X.ndim == 2 and is_concrete(model)
    if spec.terms is not None and (on_host or as_sparse(X) is not None):
        raise ValueError("terms need dense features: pass X.toarray()")
    X = X if on_host else match_columns(model, X, offset=offset)
    check_predictable(X, spec.method)
    rows = X.shape[0]
    offset = shaped("offset", offset, [(rows,), (rows, *model.anchor.intercept.shape)])
    if on_host:
        _check_width(model, X.shape[1])
        logits = product_on_host(X, np.asarray(model.coef).T) + exact_intercept(model)
        if offset is not None:
            logits = (logits.T + offset.T).T
        result, finite = _convert(logits.T, spec.outcome, output)
    else:
        result, finite = _through_stages(model, X, None if offset is None else offset.T, output)
    if is_concrete(finite, X, offset) and not finite:
        if not on_host:
            explain_features(X, spec.method, model.feature_names)
            explain_terms(spec, X, model.scaling, model.population)
        if offset is not None:
            refuse("offset", np.asarray(offset), ~np.isfinite(offset), "finite")
        if not np.isfinite(np.asarray(model.coef)).all():
            raise ValueError("the model has no coefficients: its fit had invalid input")
    return cut(result, rows, 0)


def _through_stages(
    model: Model, X: Any, offset: AnyArray | None, output: str
) -> tuple[Array, Array]:
    """`_convert`'s results, for X's rows and any padding after them."""
    features: Any
    spec, terms = model.spec, model.terms
    if terms is None:
        features, scaling, usable = scale_features(X, None, model.method, model.scaling)
    else:
        features, scaling, usable, terms = scale_terms(X, None, model.method, terms, model.scaling)
        spec = dataclasses.replace(spec, terms=None)
    shape = choose_shape(features) if X.shape[0] and eager(model, features, offset) else None
    if shape is not None:
        features = pad_features(features, shape._replace(columns=features.shape[1]))
        offset = lengthen(offset, shape.rows)
    if isinstance(features, correction.Readings):
        assert model.population is not None
        if terms is None:
            features = correction.true_features(features, model.population)
        else:
            own = dataclasses.replace(spec, terms=terms)
            features = true_terms(own, scaling, features, model.population)
    coef = model.coef if hasattr(model.coef, "dtype") else np.asarray(model.coef)
    fitted = (coef, model.centred_intercept, model.scaling)
    return _output((spec, features, scaling, offset, *fitted), usable, output)


@stage(static=("output",))
def _output(arguments: tuple[Any, ...], usable: AnyArray, output: str) -> tuple[Array, Array]:
    logits = jnp.where(usable, row_logits(*arguments), jnp.nan)
    return _convert(logits, arguments[0].outcome, output)


@stage
def row_logits(
    spec: Spec,
    features: Matrix | Posterior | Design,
    scaling: Scaling,
    offset: Array | None,
    coef: AnyArray,
    centred_intercept: AnyArray,
    own: Scaling,
) -> Array:
    """(m,) or (K, m) logits of features in `scaling`, for a model that was fitted in `own`."""
    dtype = working_dtype()
    scaling, own, coef, centred_intercept, offset = jax.tree.map(
        lambda leaf: jnp.asarray(leaf, dtype), (scaling, own, coef, centred_intercept, offset)
    )
    params, unused = params_in(scaling, coef, centred_intercept, own), jnp.zeros(0, dtype)

    def score(params: Array, offset: Array | None) -> Array:
        return make_datafit(spec, features, unused, unused, offset).logits(params)

    if not spec.likelihood.separate:
        return score(params, offset)
    return jax.vmap(score, (0, 0 if offset is not None and offset.ndim == 2 else None))(
        params, offset
    )


@stage(static=("outcome", "output"))
def _convert(logits: AnyArray, outcome: str, output: str) -> tuple[Array, Array]:
    """The output for (m,) or (K, m) logits, with the rows first; and whether they are finite."""
    likelihood, result = LIKELIHOODS[outcome], logits
    if output != "logit":
        result = (likelihood.likeliest if output == "class" else likelihood.probabilities)(logits)
    return result.T, jnp.isfinite(logits).all()
