"""A model and its columns in one file, which `ulr_jax.load` and the command line also read."""

import os
from typing import TYPE_CHECKING, Any

from ulr_jax.atomic import AnyPath
from ulr_jax.frames.columns import Columns

if TYPE_CHECKING:
    from ulr_jax.fitting.model import Model


def save(path: AnyPath, model: "Model", columns: Columns) -> None:
    """Saves a model with the `Columns` whose features it was fitted to."""
    from ulr_jax.fitting import storage

    if list(getattr(model, "feature_names", None) or ()) != columns.names:
        raise ValueError(f"the model was not fitted to these columns' features, {columns.names}")
    storage.save(path, model, metadata={"columns": columns.to_dict()})


def load(path: AnyPath) -> tuple["Model", Columns]:
    """The model and the columns that `save` or `ulr-jax fit` wrote."""
    from ulr_jax.fitting import storage

    model, metadata = storage.load_with_metadata(path)
    if "columns" not in metadata:
        raise ValueError(f"{os.fspath(path)}: saved without columns; read it with ulr_jax.load")
    return model, saved_columns(path, metadata)


def saved_columns(path: AnyPath, metadata: dict[str, Any]) -> Columns:
    try:
        return Columns.from_dict(metadata["columns"])
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{os.fspath(path)}: the saved columns cannot be read ({error})") from None
