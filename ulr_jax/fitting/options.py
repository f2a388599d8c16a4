"""The options that `fit` and everything built on it accept, and their checks."""

from typing import Any, TypedDict

import numpy as np
from jax.sharding import Mesh

from ulr_jax.solvers.early_stopping import EarlyStopping
from ulr_jax.tracing import AnyArray, as_array, is_concrete, working_dtype

L1_SOLVERS = ("proximal-newton", "nonlinear-cg", "interior-point")
SOLVERS = ("auto", "newton", "newton-cg", "row-space", "lbfgs", *L1_SOLVERS)
MULTICLASS = ("softmax", "vote", "normalized")
CURVATURES = ("analytic", "autodiff")
DEFAULT_MAX_STEPS = 300


class FitOptions(TypedDict, total=False):
    """`fit`'s keywords, as the functions that repeat a fit pass them on."""

    terms: Any
    points: int | None
    l1: AnyArray
    l2: AnyArray
    weights: AnyArray
    standardize: bool
    classes: AnyArray
    num_classes: int | None
    multiclass: str
    class_weight: AnyArray
    penalty_factor: AnyArray
    offset: AnyArray
    intercept: bool
    firth: bool
    sensitivity: AnyArray
    specificity: AnyArray
    method: str | None
    solver: str
    curvature: str
    early_stopping: EarlyStopping | bool | None
    tol: AnyArray
    max_steps: AnyArray
    start: object
    mesh: Mesh | None


def check_choice(name: str, value: object, choices: tuple[object, ...]) -> None:
    if not any(isinstance(value, type(choice)) and value == choice for choice in choices):
        raise ValueError(f"{name} must be one of {choices}, got {value!r}")


def check_count(name: str, value: Any, least: int) -> int:
    """A count that sets a shape, and so cannot be traced."""
    if isinstance(value, bool) or not hasattr(value, "__index__") or not is_concrete(value):
        raise ValueError(f"{name} must be a static integer, got {value!r}")
    if value < least:
        raise ValueError(f"{name} must be at least {least}, got {value}")
    return int(value)


def shaped(name: str, value: object, shapes: list[tuple[int | None, ...]]) -> AnyArray:
    """`value` as an array of one of `shapes`, in which None is any length but 0. None stays."""
    if value is None:
        if name in ("l1", "l2", "max_steps"):
            raise ValueError(f"{name} must be a number, got None")
        return None
    array = as_array(value, name)
    if array.shape in shapes or ((None,) in shapes and array.ndim == 1 and array.size):
        return array
    expected = " or ".join(dict.fromkeys(str(shape).replace("None", "n") for shape in shapes))
    raise ValueError(f"{name} must have shape {expected}, got {array.shape}")


def allowed_range(name: str) -> tuple[float, float, str]:
    """The least and the greatest value of a numeric option, and that rule in words."""
    largest = float(np.finfo(working_dtype()).max)
    if name == "offset":
        return -largest, largest, "finite"
    if name == "label_accuracy":
        return 0, 1, "between 0 and 1"
    if name in ("penalty_factor", "max_steps"):
        return 0, np.inf, "a number, and not negative"
    return 0, largest, "finite and not negative"
