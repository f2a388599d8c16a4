"""Stages, and the bounded cache of the programs that they compile.

A stage is a pure function with its own `jit`. Calls on concrete arrays share its compiled
programs, and an outer `jit` inlines it. JAX keeps an executable for as long as its function lives,
and on CPU each holds hundreds of memory maps, of which Linux allows a process about 65,000. So
each program here belongs to a function of its own, which is dropped when it falls out of use.
"""

import collections
import concurrent.futures
import contextlib
import functools
import inspect
import threading
from collections.abc import Callable, Hashable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, overload

import jax
import numpy as np
from jax.extend.core import get_opaque_trace_state

from ulr_jax.stored_traces import stored

MAX_PROGRAMS = 128
_MAX_MEMORY_MAPS = 30_000
_ALWAYS_KEPT = 16  # One call's stages must not evict each other.

with jax.core.eval_context():  # This module may first be imported under a trace.
    _TOP_LEVEL = get_opaque_trace_state()


class Call(NamedTuple):
    """One eager call of a stage. `new` says whether it had to compile."""

    name: str
    new: bool
    lower: Callable[[], jax.stages.Lowered]


_programs: collections.OrderedDict[Hashable, Any] = collections.OrderedDict()
_lock = threading.Lock()
_logs: list[list[Call]] = []


def default_platform() -> str:
    device = jax.default_device.value
    return getattr(device, "platform", device) or jax.default_backend()


def default_device() -> Any:
    """Where JAX computes, unless an array is committed to another device."""
    device = jax.default_device.value
    return device if hasattr(device, "platform") else jax.local_devices(backend=device)[0]


def eager(*trees: object) -> bool:
    """Whether Python may branch on values: nothing is being traced, and no leaf is a tracer."""
    return get_opaque_trace_state() == _TOP_LEVEL and not any(
        type(leaf) is not np.ndarray and isinstance(leaf, jax.core.Tracer)
        for leaf in jax.tree_util.tree_leaves(trees)
    )


@overload
def stage[**P, T](
    function: Callable[P, T], /, *, static: tuple[str, ...] = ()
) -> Callable[P, T]: ...
@overload
def stage[**P, T](
    *, static: tuple[str, ...] = ()
) -> Callable[[Callable[P, T]], Callable[P, T]]: ...
def stage(function: Any = None, /, *, static: tuple[str, ...] = ()) -> Any:
    """Makes a pure function of pytrees a stage.

    Args:
        function: The function, when this is used without arguments.
        static: The names of the arguments that are hashable constants.
    """
    if function is None:
        return functools.partial(stage, static=static)
    parameters = inspect.signature(function).parameters.values()
    names = [each.name for each in parameters if each.kind == each.POSITIONAL_OR_KEYWORD]
    places = [at for at, name in enumerate(names) if name in static]

    @functools.wraps(function)
    def call(*args: Any, **keywords: Any) -> Any:
        placed = tuple([(at, args[at]) for at in places if at < len(args)])
        if placed:
            args = tuple([None if at in places else value for at, value in enumerate(args)])
        constants = placed + tuple(
            [(name, keywords.pop(name)) for name in static if name in keywords]
        )
        leaves, tree = jax.tree_util.tree_flatten((args, keywords))
        top = get_opaque_trace_state() == _TOP_LEVEL
        types = tuple(map(_type_of if top else _traced_type_of, leaves))
        key = (function, tree, constants, types, top, jax.enable_x64.value, default_platform())
        program: Any = _programs.get(key)
        if new := program is None:
            flat = _over_leaves(function, tree, dict(constants))
            flat = stored(function, (tree, constants), flat, leaves) if top else flat
            program = jax.jit(flat)
        with _lock:
            if new:
                _make_room()
            _programs[key] = program
            _programs.move_to_end(key)
        for log in _logs if top else ():
            log.append(Call(function.__name__, new, functools.partial(program.lower, *leaves)))
        return program(*leaves)

    return call


@contextlib.contextmanager
def meanwhile[T](compute: Callable[[], T]) -> Iterator[Callable[[], T]]:
    """Starts `compute`, on concrete arrays, in another thread; gives what waits for its result.

    Tracing and much of compiling use one core, so two first calls end sooner side by side.
    """
    x64, device = jax.enable_x64.value, jax.default_device.value

    def run() -> T:
        with jax.enable_x64(x64), jax.default_device(device):  # Each thread has its own.
            return compute()

    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        yield pool.submit(run).result


@contextlib.contextmanager
def recorded() -> Iterator[list[Call]]:
    """Lists the eager calls of stages that are made within the block."""
    _logs.append([])
    try:
        yield _logs[-1]
    finally:
        _logs.pop()


def _type_of(leaf: Any) -> object:
    try:
        return leaf.shape, leaf.dtype
    except AttributeError:
        return type(leaf)


def _traced_type_of(leaf: Any) -> object:
    """An eager `vmap` or `grad` compiles for each batch size and choice of mapped arguments."""
    inner = getattr(leaf, "val", getattr(leaf, "primal", None))
    return _type_of(leaf), type(leaf), None if inner is None else _traced_type_of(inner)


def _over_leaves(function: Callable[..., Any], tree: Any, constants: dict[Any, Any]) -> Any:
    """`constants` are the static arguments, by position or by name."""
    named = {name: value for name, value in constants.items() if isinstance(name, str)}

    def program(*leaves: Any) -> Any:
        args, keywords = jax.tree_util.tree_unflatten(tree, leaves)
        args = [constants.get(at, value) for at, value in enumerate(args)]
        return function(*args, **keywords, **named)

    program.__name__ = program.__qualname__ = function.__name__
    return program


def _make_room() -> None:
    """Drops the least recently used programs. They differ in size, so maps are counted too."""
    keep = MAX_PROGRAMS - 1
    # A trace compiles nothing, and counting takes milliseconds.
    if len(_programs) > _ALWAYS_KEPT and not _staging() and memory_maps() > _MAX_MEMORY_MAPS:
        keep = max(_ALWAYS_KEPT, len(_programs) * 3 // 4)
    while len(_programs) > keep:
        _programs.popitem(last=False)


def _staging() -> bool:
    return isinstance(jax.device_put(0.0), jax.core.Tracer)


def memory_maps() -> int:
    """How many memory maps this process holds; 0 where the system does not say."""
    try:
        return Path("/proc/self/maps").read_bytes().count(b"\n")
    except OSError:
        return 0
