"""What all the fits over one data set share, ready to trace."""

import dataclasses
from typing import Any, NamedTuple

import jax
import numpy as np

from ulr_jax.fitting.spec import Spec, Tactics
from ulr_jax.matrices.scaling import Scaling
from ulr_jax.solvers.early_stopping import EarlyStopping
from ulr_jax.solvers.problem import Limits
from ulr_jax.tracing import AnyArray, pytree, static


@pytree
class Task:
    """The data and options that the fits over one data set share.

    Attributes:
        features: A `Matrix` of the terms, in `scaling`; or readings or `Unexpanded` features, from
            which `correct` makes the terms.
        targets: In [0, 1]: (m,), or (K, m).
        weights: Counts, (m,); None for all ones.
        offset: None, (m,) or the shape of `targets`.
        valid: False if labels, weights or settings are bad.
        real_rows: How many rows are not padding; None if the task is not padded.
        mesh: The devices to spread the work over, along one axis; or None.
    """

    features: Any
    targets: AnyArray
    weights: AnyArray | None
    offset: AnyArray | None
    scaling: Scaling
    spec: Spec
    limits: Limits
    early_stopping: EarlyStopping | None
    key: AnyArray | None
    valid: AnyArray
    tactics: Tactics = static()
    real_rows: AnyArray | None = None
    mesh: jax.sharding.Mesh | None = static(None)

    @property
    def shape(self) -> tuple[int, int]:
        return self.targets.shape[-1], self.scaling.scale.shape[-1]

    @property
    def feature_scaling(self) -> Scaling:
        """That of uncertain features; `scaling` is that of the terms."""
        return self.spec.feature_scaling(self.scaling)

    @property
    def l1(self) -> AnyArray:
        return self.spec.l1

    @property
    def l2(self) -> AnyArray:
        return self.spec.l2

    def with_spec(self, **changes: Any) -> "Task":
        return dataclasses.replace(self, spec=dataclasses.replace(self.spec, **changes))

    def with_tactics(self, **changes: Any) -> "Task":
        return dataclasses.replace(self, tactics=dataclasses.replace(self.tactics, **changes))


def row_counts(task: Task) -> AnyArray:
    """The task's weights, or a one for each row."""
    if task.weights is not None:
        return task.weights
    xp = np if isinstance(task.targets, np.ndarray) else jax.numpy
    return xp.ones(task.shape[0], task.targets.dtype)


class Prepared(NamedTuple):
    """A task, and what stays outside the compiled program."""

    task: Task
    classes: AnyArray
    feature_names: tuple[str, ...] | None
    arguments: dict[str, Any]
    """The caller's own arrays, from which to explain an invalid fit."""
