"""The options that `fit` and everything built on it accept, and their checks."""

import dataclasses
from typing import Any, TypedDict

from ulr_jax.tracing import AnyArray, as_array, is_concrete

L1_SOLVERS = ("proximal-newton", "nonlinear-cg", "interior-point")
SOLVERS = ("auto", "newton", "newton-cg", "row-space", "lbfgs", *L1_SOLVERS)
MULTICLASS = ("softmax", "vote", "normalized")
CURVATURES = ("analytic", "autodiff")
DEFAULT_MAX_STEPS = 300


class FitOptions(TypedDict, total=False):
    """`fit`'s keywords, as the functions that repeat a fit pass them on."""

    l1: Any
    l2: Any
    weights: Any
    standardize: bool
    classes: Any
    num_classes: int | None
    multiclass: str
    class_weight: Any
    penalty_factor: Any
    offset: Any
    intercept: bool
    firth: bool
    sensitivity: Any
    specificity: Any
    method: str | None
    solver: str
    curvature: str
    early_stopping: Any
    tol: Any
    max_steps: Any
    mesh: Any


@dataclasses.dataclass(frozen=True)
class Structure:
    """The options that shape the compiled program.

    Attributes:
        outcome: "binary", "multilabel", or one of `MULTICLASS`.
        method: How uncertain features are used; None for exact ones.
        solver: One of `SOLVERS`, never "auto".
        direct: Whether Newton systems are solved by Cholesky, or else by CG.
        has_l1: False if `l1` is known to be zero.
        balanced: Whether each fit weights its classes equally.
    """

    outcome: str
    method: str | None
    solver: str
    direct: bool
    has_l1: bool
    standardize: bool
    curvature: str
    balanced: bool
    intercept: bool = True
    firth: bool = False

    @property
    def separate_targets(self) -> bool:
        """Whether the model is a stack of independent binary ones."""
        return self.outcome in ("multilabel", "vote", "normalized")


def check_choice(name: str, value: Any, choices: tuple[Any, ...]) -> None:
    if not any(isinstance(value, type(choice)) and value == choice for choice in choices):
        raise ValueError(f"{name} must be one of {choices}, got {value!r}")


def check_count(name: str, value: Any, least: int) -> int:
    """A count that sets a shape, and so cannot be traced."""
    if isinstance(value, bool) or not hasattr(value, "__index__") or not is_concrete(value):
        raise ValueError(f"{name} must be a static integer, got {value!r}")
    if value < least:
        raise ValueError(f"{name} must be at least {least}, got {value}")
    return int(value)


def shaped(name: str, value: Any, shapes: list[tuple[int | None, ...]]) -> AnyArray:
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
