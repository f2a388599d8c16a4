"""A model and its columns in one file, which `ulr_jax.load` and the command line also read."""

import dataclasses
import os
import types
import typing
from typing import TYPE_CHECKING, Any

from ulr_jax.atomic import AnyPath
from ulr_jax.frames.columns import Columns
from ulr_jax.frames.features import KINDS
from ulr_jax.frames.formulas import names_in

if TYPE_CHECKING:
    from ulr_jax import Model


def save(path: AnyPath, model: "Model", columns: Columns) -> None:
    """Saves a model with the `Columns` whose features it was fitted to."""
    from ulr_jax.fitting import storage

    if not _goes_with(model, columns):
        raise ValueError(
            f"the model was not fitted to these columns' features, {columns.names}"
            + f", with terms={columns.terms!r}" * bool(columns.terms)
        )
    storage.save(path, model, metadata={"columns": columns.to_dict()})


def _goes_with(model: "Model", columns: Columns) -> bool:
    """A formula need not use every feature."""
    names = list(getattr(model, "feature_names", None) or ())
    if getattr(model, "terms", None) is None:
        return names == columns.names and columns.terms is None
    return bool(names) and set(names) <= set(columns.names)


def load(path: AnyPath) -> tuple["Model", Columns]:
    """The model and the columns that `save` or `ulr-jax fit` wrote."""
    from ulr_jax.fitting import storage

    model, metadata = storage.load_with_metadata(path)
    if "columns" not in metadata:
        raise ValueError(f"{os.fspath(path)}: saved without columns; read it with ulr_jax.load")
    return model, saved_columns(path, model, metadata)


def saved_columns(path: AnyPath, model: "Model", metadata: dict[str, Any]) -> Columns:
    """The columns in a model file's metadata, checked against the model."""
    try:
        columns = Columns.from_dict(metadata["columns"])
        _check(columns)
        if not _goes_with(model, columns):
            raise ValueError("they are not the model's features")
        rows = model.coef.shape[0] if model.coef.ndim == 2 else None
        if columns.label and columns.label.num_classes not in (None, rows) and model.coef.ndim < 3:
            raise ValueError("they are not the model's classes")
    except (KeyError, TypeError, ValueError) as error:
        raise damaged(path, f"its columns cannot be read: {error}") from None
    return columns


def damaged(path: AnyPath, cause: str) -> ValueError:
    return ValueError(
        f"{os.fspath(path)}: the model file is damaged, or from a newer ulr-jax ({cause})."
        " Fit it again, or upgrade ulr-jax"
    )


def _check(columns: Columns) -> None:
    if not _has_type(columns, Columns):
        raise ValueError("a field has the wrong type")
    if columns.error not in ("classical", "berkson"):
        raise ValueError(f"unknown error model {columns.error!r}")
    for feature in columns.inputs:
        if feature.kind not in KINDS:
            raise ValueError(f"unknown kind of feature {feature.kind!r}")
        count = KINDS[feature.kind][1] or len(feature.sources)
        if len(feature.sources) != count or not feature.columns:
            raise ValueError(f"{feature.name!r} has the wrong number of sources")
    if columns.label is not None and len(columns.label.classes) < 2:
        raise ValueError("the label has too few classes")
    for _, formula in columns.formulas:
        names_in(formula)


def _has_type(value: object, hint: Any) -> bool:
    """Whether a value read from JSON is what its annotation says."""
    if isinstance(hint, typing.TypeAliasType):
        return _has_type(value, hint.__value__)
    parts = typing.get_args(hint)
    if isinstance(hint, types.UnionType):
        return any(_has_type(value, part) for part in parts)
    if typing.get_origin(hint) is tuple:
        if not isinstance(value, tuple):
            return False
        parts = parts[:1] * len(value) if parts[-1] is ... else parts
        return len(value) == len(parts) and all(map(_has_type, value, parts))
    if not isinstance(value, int | float if hint is float else hint):
        return False
    fields = dataclasses.fields(hint) if dataclasses.is_dataclass(hint) else ()
    return all(_has_type(getattr(value, field.name), field.type) for field in fields)
