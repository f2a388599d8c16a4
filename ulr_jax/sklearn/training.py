"""scikit-learn's settings as a task of the core, ready for any number of fits."""

import dataclasses
from typing import Any, NamedTuple

import jax
import numpy as np
from sklearn.utils import check_random_state

from ulr_jax.matrices.frame import Frame
from ulr_jax.model.diagnosis import report
from ulr_jax.model.fit import fit_task
from ulr_jax.model.model import Model, assemble
from ulr_jax.model.options import SOLVERS, check_choice
from ulr_jax.model.prepare import prepare
from ulr_jax.sklearn import inputs, padding
from ulr_jax.solvers.problem import default_tolerance
from ulr_jax.tracing import on_cpu, working_dtype

# Every solver reaches the same optimum, so scikit-learn's names leave the choice to the data.
_THEIR_SOLVERS = ("lbfgs", "liblinear", "newton-cg", "newton-cholesky", "sag", "saga")
_SOLVERS = tuple(dict.fromkeys((*SOLVERS, *_THEIR_SOLVERS)))
_MAX_FLOAT64_CELLS = 2**17


class Penalty(NamedTuple):
    C: float
    l1_ratio: float

    def strengths(self, total_weight: float) -> tuple[float, float]:
        """`fit`'s l1 and l2."""
        strength = 1 / (self.C * total_weight) if total_weight else 0.0
        return self.l1_ratio * strength, (1 - self.l1_ratio) * strength


class Training:
    """One data set, checked, padded and centred once.

    Args:
        estimator: Gives the settings, and gets `n_features_in_` and `feature_names_in_`.
        penalties: All that `fit` will be asked for. One solver is chosen to serve them.
        for_folds: Whether `fit` will be given rows.
    """

    def __init__(
        self,
        estimator: Any,
        X: Any,
        y: Any,
        sample_weight: Any,
        X_sd: Any,
        penalties: list[Penalty],
        for_folds: bool = False,
    ) -> None:
        check_choice("solver", estimator.solver, _SOLVERS)
        self.features, names = inputs.read_features(estimator, X, X_sd, reset=True)
        rows, self.columns = self.features.shape
        self.classes, self.codes = inputs.read_labels(y, rows)
        self.weights = inputs.read_weights(sample_weight, rows)
        self.class_weight = inputs.read_class_weight(
            estimator.class_weight, self.classes, self.codes, self.weights
        )
        self.x64 = _needs_float64(estimator, self.features)
        padded = padding.pad_features(self.features)
        self.size = padded.shape[0]
        weights = self.weights
        if weights is None and (for_folds or padded is not self.features or self.size < 2**16):
            weights = np.ones(rows)
        self.total = self._total(weights)
        l1, l2 = zip(*(penalty.strengths(self.total) for penalty in penalties), strict=True)
        with jax.enable_x64(self.x64):
            prepared = prepare(
                padded,
                padding.pad_rows(self.codes, self.size),
                l1=max(l1),
                l2=min(l2),
                weights=None if weights is None else padding.pad_rows(weights, self.size),
                standardize=estimator.standardize,
                num_classes=len(self.classes) if len(self.classes) > 2 else None,
                class_weight=self.class_weight,
                intercept=estimator.fit_intercept,
                method=estimator.method,
                solver="auto" if estimator.solver in _THEIR_SOLVERS else estimator.solver,
                tol=estimator.tol,
                max_steps=estimator.max_iter,
                key=_key(estimator),
            )
            task = prepared.task
            if for_folds:
                task = dataclasses.replace(task, features=jax.device_put(task.features))
        numeric = len(self.classes) == 2 and self.classes.dtype.kind in "biuf"
        classes = self.classes if numeric else np.arange(len(self.classes))
        self.prepared = prepared._replace(task=task, classes=classes, feature_names=names)

    def _total(self, weights: np.ndarray | None) -> float:
        if self.class_weight is not None:
            return float(np.bincount(self.codes, weights) @ self.class_weight)
        return len(self.codes) if weights is None else float(weights.sum())

    def fit(self, penalty: Penalty, rows: np.ndarray | None = None) -> Model:
        """A model of NumPy arrays, fitted to all rows or to those listed. It reports nothing."""
        task, total = self.prepared.task, self.total
        dtype, weights = task.targets.dtype, task.weights
        if rows is not None:
            counts = np.bincount(rows, minlength=len(self.codes))
            counts = counts if self.weights is None else counts * self.weights
            total, weights = self._total(counts), padding.pad_rows(counts, self.size).astype(dtype)
        l1, l2 = (np.asarray(strength, dtype) for strength in penalty.strengths(total))
        task = dataclasses.replace(task, l1=l1, l2=l2, weights=weights)
        with jax.enable_x64(self.x64):
            fields = jax.tree.map(np.asarray, fit_task(task))
        fields["coef"] = fields["coef"][..., : self.columns]
        fields["frame"] = Frame(*(np.asarray(part)[: self.columns] for part in task.frame))
        return assemble(self.prepared._replace(task=task), fields)

    def report(self, status: Any) -> None:
        """Raises for invalid input, and warns of fits that did not converge."""
        if np.any(status):
            with jax.enable_x64(self.x64):
                report(self.prepared, status)


def _needs_float64(estimator: Any, X: Any) -> bool:
    """scikit-learn's users expect its digits, which small fits can give at next to no cost."""
    check_choice("precision", estimator.precision, ("auto", "float32", "float64"))
    if estimator.precision != "auto":
        return bool(estimator.precision == "float64")
    tol = estimator.tol
    tight = isinstance(tol, int | float) and tol < default_tolerance(np.dtype(np.float32)) * 0.99
    small = not inputs.is_uncertain(X) and X.shape[0] * X.shape[1] <= _MAX_FLOAT64_CELLS
    return bool(working_dtype() == np.float64 or tight or (small and on_cpu()))


def _key(estimator: Any) -> jax.Array | None:
    """Only a named method can draw samples."""
    if estimator.method is None:
        return None
    return jax.random.key(check_random_state(estimator.random_state).randint(2**31 - 1))
