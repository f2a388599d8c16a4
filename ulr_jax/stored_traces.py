"""Keeps traced stages on disk, beside JAX's cache of compiled programs.

JAX finds a compiled program by its lowered code, so a new process must still trace and lower each
stage, which is most of its time. `jax.export` saves that code. An entry's name is a hash of all
that the trace could depend on: the stage, its arguments' structure, this package's source, JAX's
version and settings, and the device.
"""

import contextlib
import functools
import hashlib
import io
import pickle
import sys
import types
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jaxlib
import numpy as np

from ulr_jax.atomic import replacing

SUFFIX = "-trace"
_TRUSTED = ("ulr_jax", "builtins", "copyreg", "numpy", "jax", "jaxlib")

folder: Path | None = None
"""Set by `use_compilation_cache`."""


class _Describer(pickle.Pickler):
    """Refuses the caller's own classes and functions, whose code is no part of the hash."""

    def reducer_override(self, value: object) -> Any:
        named = isinstance(value, type | types.FunctionType)
        if named and value.__module__.partition(".")[0] not in _TRUSTED:
            raise pickle.PicklingError(value)
        return NotImplemented


@functools.cache
def _source() -> bytes:
    files = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).digest()


def _path(function: Callable[..., Any], structure: object, leaves: list[Any]) -> Path | None:
    """None for a call that cannot be told from others by its description."""
    if folder is None or getattr(function, "__closure__", True) or jax.device_count() > 1:
        return None
    stream, device = io.BytesIO(), jax.devices()[0]
    describer = _Describer(stream)
    describer.fast = True  # Equal values then give equal bytes.
    versions = (sys.version, jax.__version__, jaxlib.__version__, np.__version__, _source())
    settings = repr(sorted(item for item in jax.config.values.items() if "cache" not in item[0]))
    shapes = [str(jax.typeof(leaf)) + "weak" * jax.typeof(leaf).weak_type for leaf in leaves]
    try:
        describer.dump((function.__module__, function.__qualname__, structure, shapes))
    except (pickle.PicklingError, TypeError, AttributeError, ValueError):
        return None
    describer.dump((versions, settings, device.platform, device.device_kind))
    return folder / f"{function.__name__}-{hashlib.sha256(stream.getvalue()).hexdigest()}{SUFFIX}"


def stored(
    function: Callable[..., Any], structure: object, program: Callable[..., Any], leaves: list[Any]
) -> Callable[..., Any]:
    """`program`, or the same from the disk.

    Args:
        function: The stage.
        structure: Its arguments' tree and its constants.
        program: Calls it with `leaves`.
        leaves: Its arguments' arrays.
    """
    if (path := _path(function, structure, leaves)) is None:
        return program
    try:
        entry = zlib.decompress(path.read_bytes())
    except (OSError, zlib.error):
        entry = _export(program, leaves)
        with contextlib.suppress(OSError), replacing(path) as stream:
            stream.write(zlib.compress(entry, 1))
    # The first process runs the saved form too, so that its compiled program serves the next.
    code, tree = pickle.loads(entry)
    call = jax.export.deserialize(code).call

    @functools.wraps(program)
    def replay(*leaves: Any) -> Any:
        return jax.tree.unflatten(tree, call(*leaves))

    return replay


def _export(program: Callable[..., Any], leaves: list[Any]) -> bytes:
    trees = []

    @functools.wraps(program)
    def flat(*leaves: Any) -> list[Any]:
        results, tree = jax.tree.flatten(program(*leaves))
        trees.append(tree)
        return results

    return pickle.dumps((jax.export.export(jax.jit(flat))(*leaves).serialize(), trees[0]))
