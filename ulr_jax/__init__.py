"""Logistic regression for uncertain data, in pure JAX.

Names load on first use, so that importing the package does not import JAX.
"""

import importlib.util
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ulr_jax.api import *  # noqa: F403

__version__ = "0.1.0"

_EDGES = ("apps", "datasets", "files", "frames", "plot", "sklearn")
_LAYERS = (
    "inference",
    "fitting",
    "likelihood",
    "matrices",
    "measurement",
    "selection",
    "solvers",
    "streaming",
)


def __getattr__(name: str) -> Any:
    public = name.isidentifier() and not name.startswith("_")
    # `from ulr_jax import cli` asks here first, and must not load the whole API by doing so.
    if public and importlib.util.find_spec(f"ulr_jax.{name}"):
        return importlib.import_module(f"ulr_jax.{name}")
    if public or name == "__all__":
        api = importlib.import_module("ulr_jax.api")
        if name == "__all__" or name in api.__all__:
            globals()[name] = getattr(api, name)
            return globals()[name]
    raise AttributeError(f"module 'ulr_jax' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted([*__getattr__("__all__"), *_EDGES, *_LAYERS])
