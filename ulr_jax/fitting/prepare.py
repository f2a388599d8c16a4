"""Turns a caller's arguments into a `Task`: checked, centred and ready to trace."""

from typing import Any

import numpy as np

from ulr_jax.data.labelled import by_class, read_labels
from ulr_jax.devices import flat_mesh
from ulr_jax.fitting import methods
from ulr_jax.fitting.labels import encode_labels
from ulr_jax.fitting.memory import require_memory
from ulr_jax.fitting.options import (
    CURVATURES,
    DEFAULT_MAX_STEPS,
    L1_SOLVERS,
    MULTICLASS,
    SOLVERS,
    Structure,
    check_choice,
    check_count,
    shaped,
)
from ulr_jax.fitting.solver_choice import Traits, choose_solver
from ulr_jax.fitting.task import Prepared, Task
from ulr_jax.matrices.chunks import ChunkedMatrix
from ulr_jax.matrices.scaling import uncentred
from ulr_jax.matrices.sparse import SparseMatrix
from ulr_jax.solvers.early_stopping import EarlyStopping
from ulr_jax.solvers.problem import Limits, default_tolerance
from ulr_jax.tracing import (
    AnyArray,
    as_array,
    host_or_device,
    is_concrete,
    namespace,
    working_dtype,
)

MAX_CLASSES = 100_000


def prepare(
    X: Any,
    y: Any,
    *,
    l1: Any = 0.0,
    l2: Any = 0.0,
    weights: Any = None,
    standardize: bool = False,
    classes: Any = None,
    num_classes: int | None = None,
    multiclass: str = "softmax",
    class_weight: Any = None,
    penalty_factor: Any = None,
    offset: Any = None,
    intercept: bool = True,
    firth: bool = False,
    sensitivity: Any = None,
    specificity: Any = None,
    method: str | None = None,
    solver: str = "auto",
    curvature: str = "analytic",
    early_stopping: Any = None,
    tol: Any = None,
    max_steps: Any = DEFAULT_MAX_STEPS,
    key: AnyArray | None = None,
    mesh: Any = None,
    penalty_grid: bool = False,
) -> Prepared:
    """Checks shapes and options; `fit` documents them. `penalty_grid` allows vector penalties."""
    check_choice("solver", solver, SOLVERS)
    check_choice("multiclass", multiclass, MULTICLASS)
    check_choice("curvature", curvature, CURVATURES)
    for name, flag in (("standardize", standardize), ("intercept", intercept), ("firth", firth)):
        if not isinstance(flag, bool | np.bool_):
            raise ValueError(f"{name} must be a static True or False, got {flag!r}")
    names, penalty_factor = read_labels(X, y, weights, offset, penalty_factor)
    X = methods.read_features(X)
    rows, columns = X.shape
    method = methods.resolve_method(X, method)

    if rows == 0:
        raise ValueError("X has no rows")
    y = _labels(y, rows, num_classes)
    if num_classes is not None:
        num_classes = check_count("num_classes", num_classes, 2)
        if classes is not None or num_classes > MAX_CLASSES:
            raise ValueError(f"num_classes must be at most {MAX_CLASSES:,}, and excludes classes")
    outcome = multiclass if num_classes else "multilabel" if y.ndim == 2 else "binary"
    stack = (num_classes,) if num_classes else y.shape[1:]
    balanced = isinstance(class_weight, str)
    if balanced:
        check_choice("class_weight", class_weight, ("balanced",))
    if class_weight is not None and outcome == "multilabel":
        raise ValueError("class_weight needs one label for each row, not several")

    grid: list[tuple[int | None, ...]] = [(), (None,)] if penalty_grid else [()]
    arguments = {
        "l1": shaped("l1", l1, grid),
        "l2": shaped("l2", l2, grid),
        "tol": shaped("tol", default_tolerance(working_dtype()) if tol is None else tol, [()]),
        "max_steps": shaped("max_steps", max_steps, [()]),
        "weights": shaped("weights", weights, [(rows,)]),
        "penalty_factor": shaped("penalty_factor", penalty_factor, [(columns,), (*stack, columns)]),
        "offset": shaped("offset", offset, [(rows,), (rows, *stack)]),
    }
    arguments["label_accuracy"] = _label_accuracy(sensitivity, specificity, outcome)
    count = stack[0] if stack else 1
    dense = 0 if isinstance(X, SparseMatrix) else rows * columns
    require_memory(
        {
            "fit_blocks reads the rows a block at a time": dense,
            "fit fewer classes or targets in one call": count * (rows + 2 * columns),
        }
    )
    classes = shaped("classes", classes, [(2,)])
    # Labels and settings go their own ways, so that one traced number leaves NumPy labels whole.
    encoded = _encode_labels(y, classes, num_classes=num_classes)
    class_weight = None if balanced else by_class(class_weight, encoded.classes)
    arguments["class_weight"] = shaped("class_weight", class_weight, [stack or (2,)])
    numbers, valid = _narrow(arguments, encoded.valid)

    known_l1 = is_concrete(arguments["l1"])
    has_l1 = not known_l1 or bool(np.count_nonzero(arguments["l1"]))
    early_stopping = _stopping_rules(early_stopping, solver)
    solver = solver if early_stopping is None else "newton-cg"
    if has_l1 and solver not in ("auto", *L1_SOLVERS):
        if known_l1:
            raise ValueError(f"solver={solver!r} needs l1=0; for L1, use one of {L1_SOLVERS}")
        has_l1, valid = False, valid & (numbers["l1"] == 0).all()

    features, scaling, usable = methods.condition(X, arguments["weights"], method)
    if not intercept:
        X = X.uncentred() if isinstance(X, SparseMatrix) else X
        features, scaling, usable = methods.condition(X, None, method, uncentred(scaling))
    if firth and (not methods.is_convex(method) or arguments["label_accuracy"] is not None):
        raise ValueError("firth=True needs exact labels, and exact features or point estimates")
    plain = not firth and arguments["label_accuracy"] is None
    parameters = (columns + 1) * (num_classes if outcome == "softmax" and num_classes else 1)
    known_l2 = is_concrete(arguments["l2"])
    traits = Traits(
        rows,
        columns,
        parameters,
        has_l1,
        has_l2=not known_l2 or bool(np.count_nonzero(arguments["l2"])),
        sparse=isinstance(features, ChunkedMatrix),
        needs_hessian=firth,
        linear=plain and methods.is_convex(method) and curvature == "analytic",
    )
    solver, direct = choose_solver(solver, traits)
    require_memory({"solver='newton-cg' needs no Hessian": 3 * parameters**2 * direct})
    structure = Structure(
        outcome,
        method,
        solver,
        direct,
        has_l1 if solver == "nonlinear-cg" else solver in L1_SOLVERS,
        bool(standardize),
        curvature,
        balanced,
        bool(intercept),
        bool(firth),
    )
    task = Task(
        features=features,
        targets=encoded.targets,
        weights=numbers["weights"],
        offset=None if offset is None else numbers["offset"].T,
        scaling=scaling,
        l1=numbers["l1"],
        l2=numbers["l2"],
        penalty_factor=numbers["penalty_factor"],
        class_weight=numbers["class_weight"],
        label_accuracy=numbers["label_accuracy"],
        limits=Limits(numbers["tol"], numbers["max_steps"]),
        early_stopping=early_stopping,
        key=key,
        valid=valid & usable,
        structure=structure,
        mesh=flat_mesh(mesh),
    )
    arguments |= {"X": X, "y": y, "classes": classes, "num_classes": num_classes}
    return Prepared(task, encoded.classes, names, arguments)


_encode_labels = host_or_device(encode_labels)


def _stopping_rules(early_stopping: Any, solver: str) -> EarlyStopping | None:
    if not early_stopping:
        return None
    rules = EarlyStopping() if early_stopping is True else early_stopping
    if not isinstance(rules, EarlyStopping):
        raise ValueError(f"early_stopping must be True or an EarlyStopping, got {rules!r}")
    check_choice("solver, with early_stopping,", solver, ("auto", "newton-cg"))
    return rules


def _label_accuracy(sensitivity: Any, specificity: Any, outcome: str) -> AnyArray | None:
    if sensitivity is None and specificity is None:
        return None
    if outcome != "binary":
        raise ValueError("sensitivity and specificity need one binary label for each row")
    given = {"sensitivity": sensitivity, "specificity": specificity}
    pair = [shaped(name, 1.0 if rate is None else rate, [()]) for name, rate in given.items()]
    return namespace(pair).stack(pair)


def _labels(y: Any, rows: int, num_classes: int | None) -> AnyArray:
    try:
        y = as_array(y, "y")
    except ValueError as error:
        raise ValueError(f"{error}. For text labels, use ulr_jax.sklearn or encode them") from None
    several = y.ndim == 2 and y.shape[1] > 1 and num_classes is None
    if y.shape[:1] != (rows,) or not (y.ndim == 1 or several):
        raise ValueError(f"y must have shape ({rows},), one label per row of X, got {y.shape}")
    return y


@host_or_device
def _narrow(xp: Any, arguments: dict[str, Any], valid: AnyArray) -> tuple[dict[str, Any], AnyArray]:
    """The numbers in the working precision, and whether all are in range."""
    dtype, numbers = working_dtype(), dict(arguments)
    for name, value in arguments.items():
        if value is not None:
            numbers[name] = value = value.astype(dtype)
            low, high = (value.min(), value.max()) if value.ndim else (value[()],) * 2
            valid &= low > -np.inf if name == "offset" else low >= 0
            valid &= name in ("penalty_factor", "max_steps") or high < np.inf
            if name == "label_accuracy":
                valid &= (high <= 1) & (value.sum() > 1)
    return numbers, valid
