"""Logistic regression for uncertain data, in pure JAX.

Names load on first use, so that importing the package does not import JAX.
"""

import importlib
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
    if name in _EDGES + _LAYERS:
        return importlib.import_module(f"ulr_jax.{name}")
    # `from ulr_jax import cli` asks here first, and must not load JAX by doing so.
    if name == "__all__" or not (name.startswith("_") or name in ("api", "cli")):
        api = importlib.import_module("ulr_jax.api")
        if name == "__all__" or name in api.__all__:
            globals()[name] = getattr(api, name)
            return globals()[name]
    raise AttributeError(f"module 'ulr_jax' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted([*__getattr__("__all__"), *_EDGES, *_LAYERS])
