"""The exact fit to data larger than memory: the usual solvers, on sums over blocks of rows."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Unpack

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ulr_jax.losses.datafit import Datafit, Moments, Objective, Probe
from ulr_jax.matrices.dense import DenseMatrix
from ulr_jax.matrices.frame import apply_frame
from ulr_jax.model import engine
from ulr_jax.model.blocks import BLOCK_CELLS, Block, Source, check_block, read_blocks
from ulr_jax.model.diagnosis import explain_invalid, report
from ulr_jax.model.labels import encode_labels
from ulr_jax.model.member import Member, datafit_of, row_counts, spread
from ulr_jax.model.model import Model, assemble, estimates
from ulr_jax.model.options import FitOptions
from ulr_jax.model.starts import pilot, shares_starts
from ulr_jax.model.task import Prepared, Task, prepare
from ulr_jax.tracing import pytree, static, working_dtype

_SAMPLE_CELLS = 2**22
_MAX_LABELS = 1024
_NEED_ALL_ROWS = ("weights", "offset", "method", "firth", "sensitivity", "specificity", "mesh")
_STREAMING_SOLVERS = ("auto", "newton", "newton-cg", "proximal-newton", "interior-point")


class _Survey(NamedTuple):
    """What the first pass finds. `sample` is uniform over rows, plus a row of each label."""

    sample: Block
    rows: int
    total: float


def _survey(source: Source) -> _Survey:
    rng = np.random.default_rng(0)
    kept: list[tuple[np.ndarray, ...]] = []
    seen = np.zeros(0)
    rows, total, cutoff, names = 0, 0.0, 1.0, None
    for block in read_blocks(source):
        check_block(block, rows)
        rows, total, names = rows + len(block.y), total + block.weights.sum(), block.names
        size = int(np.clip(_SAMPLE_CELLS // block.X.shape[1], 256, 2**15))
        ticket = rng.random(len(block.y))
        # Labels are settled on the sample, so it gets a row of each.
        labels, where = np.unique(block.y, return_index=True)
        new = np.flatnonzero(~np.isin(labels, seen))[: _MAX_LABELS - len(seen)]
        ticket[where[new]], seen = -1, np.append(seen, labels[new])
        chosen = ticket < cutoff
        kept.append(tuple(array[chosen] for array in (*block[:3], ticket)))
        if sum(len(part[3]) for part in kept) > 2 * size:
            merged = tuple(map(np.concatenate, zip(*kept, strict=True)))
            cutoff = max(np.partition(merged[3], size)[size], 0)
            kept = [tuple(array[merged[3] < cutoff] for array in merged)]
    if not rows:
        raise ValueError("the source has no rows")
    X, y, weights, _ = map(np.concatenate, zip(*kept, strict=True))
    return _Survey(Block(X, y, weights, names), rows, float(total))


def block_task(prepared: Prepared, block: Block, rows: int) -> Task:
    """The prepared task, on a block's rows instead, padded to `rows` with rows of no weight."""
    task, arguments = prepared.task, prepared.arguments
    classes = arguments["classes"]
    if classes is None and arguments["num_classes"] is None and prepared.classes.tolist() != [0, 1]:
        classes = prepared.classes
    targets, found, valid = encode_labels(np, block.y, classes, arguments["num_classes"])
    if not valid or found.tolist() != prepared.classes.tolist():
        strays = np.setdiff1d(block.y, prepared.classes)[:5].tolist()
        raise ValueError(f"y holds {strays}, but the classes are {prepared.classes.tolist()}")
    values, spare = apply_frame(block.X, task.frame), rows - len(block.y)
    return dataclasses.replace(
        task,
        features=DenseMatrix(np.pad(values, ((0, spare), (0, 0))) if spare else values),
        targets=np.pad(targets, [(0, 0)] * (targets.ndim - 1) + [(0, spare)]),
        weights=np.pad(block.weights.astype(working_dtype()), (0, spare)),
    )


@functools.partial(jax.jit, static_argnums=0)
def _ask(question: Callable[..., Any], task: Task, total: Array, *arguments: Any) -> Any:
    return question(datafit_of(task, task.features, None, row_counts(task) / total), *arguments)


def _method(name: str) -> Callable[..., Any]:
    return lambda datafit, *arguments: getattr(datafit, name)(*arguments)


_QUESTIONS = {
    name: _method(name) for name in ("value_and_grad", "hessian", "curvature_moments", "probe")
} | {
    "product": lambda datafit, params, vector: datafit.hessian_product(params)(vector),
    "shares": lambda datafit: datafit.class_shares(),
    "moments": lambda datafit: datafit.moments(datafit.weights),
}


@pytree
class _Streamed(Objective):
    """A datafit whose every answer takes one pass over the blocks."""

    like: Datafit
    shares: Array
    total: Array
    tasks: Callable[[], Iterator[Task]] = static()

    def ask(self, name: str, *arguments: Any, combine: Any = np.add) -> Any:
        answer = None
        with jax.disable_jit(False):
            for task in self.tasks():
                part = jax.device_get(_ask(_QUESTIONS[name], task, self.total, *arguments))
                part = jax.tree.map(np.float64, part)
                answer = part if answer is None else jax.tree.map(combine, answer, part)
        return jax.tree.map(lambda leaf: jnp.asarray(leaf, working_dtype()), answer)

    def value_and_grad(self, params: Array) -> tuple[Array, Array]:
        return self.ask("value_and_grad", params)

    def hessian(self, params: Array) -> Array:
        return self.ask("hessian", params)

    def hessian_product(self, params: Array) -> Callable[[Array], Array]:
        return lambda vector: self.ask("product", params, vector)

    def curvature_moments(self, params: Array) -> Moments:
        return self.ask("curvature_moments", params)

    def probe(self, params: Array, direction: Array) -> Probe:
        return self.ask("probe", params, direction, combine=np.maximum)

    def class_shares(self) -> Array:
        return self.shares

    def null_params(self, shares: Array) -> Array:
        return self.like.null_params(shares)


def fit_blocks(source: Source, **options: Unpack[FitOptions]) -> Model:
    """`fit`, to the same optimum, on dense rows that are read a block at a time.

    The first pass checks the data and keeps a sample, whose fit gives the start and the
    curvature. About five more passes finish it. It cannot be traced.

    Args:
        source: Blocks `(X, y)` or `(X, y, weights)` that can be read again: a list, or a function
            that yields them anew, such as `array_blocks` returns.
        **options: `fit`'s, for one binary or softmax model on exact features and labels.
    """
    if isinstance(source, Iterator):
        raise ValueError(
            "fit_blocks reads its source several times: pass a function that returns the"
            " iterator, or use fit_stream"
        )
    survey = _survey(source)
    prepared = prepare_from_block(survey.sample, dict(options))
    task = prepared.task
    if options.get("solver", "auto") not in _STREAMING_SOLVERS or task.early_stopping is not None:
        raise ValueError(f"fit_blocks takes the solvers {_STREAMING_SOLVERS}, run to the optimum")
    # Passes are what costs here, and a direct solver needs the fewest.
    if options.get("solver", "auto") == "auto":
        direct, has_l1 = (
            task.targets.size // task.shape[0] * task.shape[1] < 4096,
            task.structure.has_l1,
        )
        solver = "proximal-newton" if has_l1 else "newton" if direct else "newton-cg"
        structure = dataclasses.replace(task.structure, solver=solver, direct=direct)
        task = dataclasses.replace(task, structure=structure)
    start = None
    if shares_starts(task):
        start = jax.jit(pilot, static_argnames="borrowed")(task, task.l1, task.l2, borrowed=False)

    like = datafit_of(task, task.features, None, row_counts(task))
    plain = dataclasses.replace(task.structure, balanced=False)

    def streamed(class_weight: Any, shares: Any, total: float) -> _Streamed:
        base = dataclasses.replace(task, structure=plain, class_weight=class_weight)
        tasks = functools.partial(_block_tasks, source, prepared._replace(task=base), survey.rows)
        return _Streamed(like, shares, jnp.asarray(total, working_dtype()), tasks)

    counted = streamed(None, None, survey.total)
    variance, mean_square = None, None
    shares = counted.ask("shares")
    class_weight = task.class_weight
    if task.structure.balanced:
        class_weight = 1 / jnp.where(shares > 0, shares, 1)
    scale = 1.0 if class_weight is None else float(shares @ class_weight)
    weighted = shares if class_weight is None else shares * class_weight / scale
    datafit = streamed(class_weight, weighted, survey.total * scale)
    if task.structure.standardize:
        variance, mean_square = spread(counted.ask("moments"))
    member = Member(datafit, None, counted.total, variance, mean_square)  # type: ignore[arg-type]
    # Without jit the solver's loops run in Python, and so can read the source.
    with jax.disable_jit():
        solution = engine.solve(task, member, task.l1, task.l2, start)
    prepared = prepared._replace(task=task)
    model = assemble(prepared, estimates(task.frame, solution) | {"population": None})
    report(prepared, model.status)
    return model


def prepare_from_block(block: Block, options: dict[str, Any]) -> Prepared:
    """Settles labels, frame and options from some of the rows."""
    given = [name for name in _NEED_ALL_ROWS if options.get(name) is not None]
    refused = [name for name in given if options[name] is not False]
    if refused or options.get("multiclass", "softmax") != "softmax":
        name = refused[0] if refused else "multiclass"
        raise ValueError(f"{name} is not available for blocks of rows; weights go in each block")
    prepared = prepare(block.X, block.y, **{**options, "weights": block.weights})
    if not prepared.task.valid:
        explain_invalid(prepared)
    return prepared._replace(feature_names=block.names)


def _block_tasks(source: Source, prepared: Prepared, expected_rows: int) -> Iterator[Task]:
    """One pass, in pieces of a few sizes, each of which compiles once."""
    limit, rows = max(1, BLOCK_CELLS // prepared.task.shape[1]), 0
    for block in read_blocks(source):
        for first in range(0, len(block.y), limit):
            X, y, weights = (array[first : first + limit] for array in block[:3])
            piece = Block(X, y, weights, block.names)
            size = len(piece.y)
            yield block_task(prepared, piece, min(limit, 1 << (size - 1).bit_length()))
            rows += size
    if rows != expected_rows:
        raise ValueError(f"the source gave {expected_rows:,} rows at first, and then {rows:,}")
