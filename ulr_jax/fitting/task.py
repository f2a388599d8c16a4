"""What all the fits over one data set share, ready to trace."""

from typing import Any, NamedTuple

from ulr_jax.fitting.options import Structure
from ulr_jax.matrices.scaling import Scaling
from ulr_jax.solvers.early_stopping import EarlyStopping
from ulr_jax.solvers.problem import Limits
from ulr_jax.tracing import AnyArray, pytree, static


@pytree
class Task:
    """Everything that the fits over one data set share.

    Attributes:
        features: In `scaling`: a `Matrix`, or uncertain features.
        targets: In [0, 1]: (m,), or (K, m).
        weights: Counts, (m,); None for all ones.
        offset: None, (m,) or the shape of `targets`.
        l1, l2: Scalars, or vectors where the caller allows them.
        penalty_factor: None, (d,) or (K, d).
        class_weight: None, (2,) or (K,).
        label_accuracy: None, or (sensitivity, specificity).
        mesh: The devices to spread the work over, along one axis; or None.
        valid: False if labels, weights or settings are bad.
    """

    features: Any
    targets: AnyArray
    weights: AnyArray | None
    offset: AnyArray | None
    scaling: Scaling
    l1: AnyArray
    l2: AnyArray
    penalty_factor: AnyArray | None
    class_weight: AnyArray | None
    label_accuracy: AnyArray | None
    limits: Limits
    early_stopping: EarlyStopping | None
    key: AnyArray
    valid: AnyArray
    structure: Structure = static()
    mesh: Any = static(None)

    @property
    def shape(self) -> tuple[int, int]:
        return self.targets.shape[-1], self.scaling.scale.shape[-1]


class Prepared(NamedTuple):
    """A task, and what stays outside the compiled program."""

    task: Task
    classes: AnyArray
    feature_names: tuple[str, ...] | None
    arguments: dict[str, Any]
    """The caller's own arrays, from which to explain an invalid fit."""
