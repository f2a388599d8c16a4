"""Turns a caller's arguments into a `Task`: checked, centred and ready to trace."""

import dataclasses
from typing import Any

import numpy as np

from ulr_jax.data.labelled import by_class, read_labels
from ulr_jax.devices import flat_mesh
from ulr_jax.fitting.correction import CORRECTIONS, Readings, is_convex
from ulr_jax.fitting.expansion import read_terms
from ulr_jax.fitting.features import read_features, resolve_method, scale_features, scale_terms
from ulr_jax.fitting.labels import encode_labels
from ulr_jax.fitting.memory import require_memory
from ulr_jax.fitting.model import Model
from ulr_jax.fitting.options import (
    CURVATURES,
    L1_SOLVERS,
    MULTICLASS,
    SOLVERS,
    allowed_range,
    check_choice,
    check_count,
    shaped,
)
from ulr_jax.fitting.solver_choice import Traits, choose_solver
from ulr_jax.fitting.spec import Spec, Tactics
from ulr_jax.fitting.task import Prepared, Task
from ulr_jax.fitting.unlabelled import set_aside
from ulr_jax.matrices.chunks import ChunkedMatrix
from ulr_jax.matrices.matrix import Matrix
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
_CHOICES = {"solver": SOLVERS, "multiclass": MULTICLASS, "curvature": CURVATURES}


def read_arguments(X: Any, y: Any, options: dict[str, Any], penalty_grid: bool) -> Prepared:
    """Checks shapes and every one of `fit`'s keywords. `penalty_grid` allows vector penalties."""
    for name, choices in _CHOICES.items():
        check_choice(name, options[name], choices)
    for name in ("intercept", "firth"):
        if not isinstance(options[name], bool | np.bool_):
            raise ValueError(f"{name} must be a static True or False, got {options[name]!r}")
    terms, X, intercept = read_terms(options["terms"], options["points"], X)
    per_row = (options["weights"], options["offset"])
    names, factor = read_labels(
        X, y, *per_row, options["penalty_factor"], terms.names if terms else None
    )
    X, y, weights = set_aside(read_features(X), y, options["weights"])
    options = options | {"weights": weights}
    rows, columns = X.shape if terms is None else (X.shape[0], len(terms.names))
    method = resolve_method(X, options["method"])
    if rows == 0:
        raise ValueError("X has no rows")
    num_classes, classes = options["num_classes"], options["classes"]
    y = _labels(y, rows, num_classes)
    if num_classes is not None:
        num_classes = check_count("num_classes", num_classes, 2)
        if classes is not None or num_classes > MAX_CLASSES:
            raise ValueError(f"num_classes must be at most {MAX_CLASSES:,}, and excludes classes")
    outcome = options["multiclass"] if num_classes else "multilabel" if y.ndim == 2 else "binary"
    stack = (num_classes,) if num_classes else y.shape[1:]
    class_weight = options["class_weight"]
    balanced = isinstance(class_weight, str)
    if balanced:
        check_choice("class_weight", class_weight, ("balanced",))
    if class_weight is not None and outcome == "multilabel":
        raise ValueError("class_weight needs one label for each row, not several")

    if options["tol"] is None:
        # Powers are nearly collinear, so the objective settles long before their coefficients do.
        tighter = 100 if terms is not None and method not in CORRECTIONS else 1
        options = options | {"tol": default_tolerance(working_dtype()) / tighter}
    arguments = _numbers(options | {"penalty_factor": factor}, (rows, columns), stack, penalty_grid)
    accuracy = _label_accuracy(options["sensitivity"], options["specificity"], outcome)
    arguments["label_accuracy"] = accuracy
    _check_start(options["start"], (*stack, columns))
    count = stack[0] if stack else 1
    dense = 0 if isinstance(X, SparseMatrix) else rows * columns
    mesh = flat_mesh(options["mesh"])
    require_memory(
        {
            "fit_blocks reads the rows a block at a time": dense,
            "fit fewer classes or targets in one call": count * (rows + 2 * columns),
        },
        mesh,
    )
    classes = shaped("classes", classes, [(2,)])
    # Labels and settings go their own ways, so that one traced number leaves NumPy labels whole.
    encoded = _encode_labels(y, classes, num_classes=num_classes)
    class_weight = None if balanced else by_class(class_weight, encoded.classes)
    arguments["class_weight"] = shaped("class_weight", class_weight, [stack or (2,)])
    numbers, valid = _narrow(arguments, encoded.valid)
    spec = Spec(
        l1=numbers["l1"],
        l2=numbers["l2"],
        standardize=_flag("standardize", options["standardize"]),
        penalty_factor=numbers["penalty_factor"],
        class_weight=numbers["class_weight"],
        label_accuracy=numbers["label_accuracy"],
        outcome=outcome,
        method=method,
        balanced=balanced,
        intercept=intercept and bool(options["intercept"]),
        firth=bool(options["firth"]),
    )
    if spec.firth and (not is_convex(method) or accuracy is not None):
        raise ValueError("firth=True needs exact labels, and exact features or point estimates")

    if terms is not None:
        scaled = scale_terms(X, arguments["weights"], method, terms, None, spec.intercept, mesh)
        (features, scaling, usable), spec = scaled[:3], dataclasses.replace(spec, terms=scaled[3])
    else:
        features, scaling, usable = scale_features(X, arguments["weights"], method, mesh=mesh)
    if terms is None and not spec.intercept:
        X = X.uncentred() if isinstance(X, SparseMatrix) else X
        features, scaling, usable = scale_features(X, None, method, uncentred(scaling), mesh)
    early_stopping = _stopping_rules(options["early_stopping"], options["solver"])
    solver = options["solver"] if early_stopping is None else "newton-cg"
    tactics = _tactics(spec, arguments, features, count, solver, options["curvature"])
    if not tactics.has_l1 and not is_concrete(arguments["l1"]):
        valid &= (numbers["l1"] == 0).all()
    task = Task(
        features=features,
        targets=encoded.targets,
        weights=numbers["weights"],
        offset=None if numbers["offset"] is None else numbers["offset"].T,
        scaling=scaling,
        spec=spec,
        limits=Limits(numbers["tol"], numbers["max_steps"]),
        early_stopping=early_stopping,
        key=options["key"],
        valid=valid & usable,
        tactics=tactics,
        mesh=mesh,
    )
    arguments |= {"X": X, "y": y, "classes": classes, "num_classes": num_classes, "terms": terms}
    return Prepared(task, encoded.classes, names, arguments)


def _numbers(
    options: dict[str, Any], shape: tuple[int, ...], stack: tuple[int, ...], penalty_grid: bool
) -> dict[str, AnyArray]:
    """The numeric options as arrays, each in one of the shapes that it may have."""
    rows, columns = shape
    penalty: list[tuple[int | None, ...]] = [(), (None,)] if penalty_grid else [()]
    shapes: dict[str, list[tuple[int | None, ...]]] = {
        "l1": penalty,
        "l2": penalty,
        "tol": [()],
        "max_steps": [()],
        "weights": [(rows,)],
        "penalty_factor": [(columns,), (*stack, columns)],
        "offset": [(rows,), (rows, *stack)],
    }
    return {name: shaped(name, options[name], allowed) for name, allowed in shapes.items()}


def _check_start(start: object, shape: tuple[int, ...]) -> None:
    if start is not None and not isinstance(start, Model):
        raise ValueError(f"start must be a Model, such as fit returns, got {type(start).__name__}")
    if start is not None and np.shape(start.coef) != shape:
        raise ValueError(
            f"start has coefficients of shape {np.shape(start.coef)}, and this fit's have {shape}"
        )


def _flag(name: str, value: object) -> AnyArray:
    flag: AnyArray = np.asarray(value) if isinstance(value, bool | np.bool_) else value
    if getattr(flag, "dtype", None) != np.bool_ or np.shape(flag) != ():
        raise ValueError(f"{name} must be True or False, got {value!r}")
    return flag


def _may_be_nonzero(value: AnyArray) -> bool:
    known = type(value) is np.ndarray or is_concrete(value)
    return not known or bool(np.count_nonzero(value))


def _tactics(
    spec: Spec,
    arguments: dict[str, AnyArray],
    features: Matrix | Readings,
    classes: int,
    solver: str,
    curvature: str,
) -> Tactics:
    """Settles the solver. `arguments` are the caller's own, which a trace may leave concrete."""
    has_l1 = _may_be_nonzero(arguments["l1"])
    if has_l1 and solver not in ("auto", *L1_SOLVERS):
        if is_concrete(arguments["l1"]):
            raise ValueError(f"solver={solver!r} needs l1=0; for L1, use one of {L1_SOLVERS}")
        has_l1 = False
    rows, columns = features.shape
    columns = columns if spec.terms is None else len(spec.terms.names)
    parameters = (columns + 1) * (classes if spec.likelihood.joint else 1)
    plain = not spec.firth and spec.label_accuracy is None
    traits = Traits(
        rows,
        columns,
        parameters,
        has_l1,
        has_l2=_may_be_nonzero(arguments["l2"]),
        sparse=isinstance(features, ChunkedMatrix),
        needs_hessian=spec.firth,
        linear=plain and is_convex(spec.method) and curvature == "analytic",
    )
    solver, direct = choose_solver(solver, traits)
    require_memory({"solver='newton-cg' needs no Hessian": 3 * parameters**2 * direct})
    has_l1 = has_l1 if solver == "nonlinear-cg" else solver in L1_SOLVERS
    return Tactics(solver, direct, has_l1, curvature, _may_be_nonzero(spec.standardize))


_encode_labels = host_or_device(encode_labels)


def _stopping_rules(early_stopping: object, solver: str) -> EarlyStopping | None:
    if not early_stopping:
        return None
    rules = EarlyStopping() if early_stopping is True else early_stopping
    if not isinstance(rules, EarlyStopping):
        raise ValueError(f"early_stopping must be True or an EarlyStopping, got {rules!r}")
    check_choice("solver, with early_stopping,", solver, ("auto", "newton-cg"))
    return rules


def _label_accuracy(sensitivity: object, specificity: object, outcome: str) -> AnyArray | None:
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
            least, greatest, _ = allowed_range(name)
            valid &= (low >= least) & (high <= greatest)
            if name == "label_accuracy":
                valid &= value.sum() > 1
    return numbers, valid
