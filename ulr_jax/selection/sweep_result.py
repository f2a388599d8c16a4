"""The scores of a sweep, and the paired comparison of its methods."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

import jax.numpy as jnp
from jax import Array

from ulr_jax.fitting import check_choice
from ulr_jax.selection.metrics import METRICS
from ulr_jax.selection.tables import axis_labels, html_table, long_frame, penalty_axes
from ulr_jax.status import Status
from ulr_jax.tracing import AnyArray, as_array, namespace, pytree, static

if TYPE_CHECKING:
    import pandas as pd


class Estimate(NamedTuple):
    """A mean over repeats and folds, and the ends of its confidence interval."""

    mean: AnyArray
    low: AnyArray
    high: AnyArray


def fold_interval(scores: AnyArray, level: float) -> Estimate:
    """Nadeau and Bengio's corrected resampled t interval, over (..., repeats, folds) scores.

    Folds share training rows, so the variance of the mean is s² · (1/n + 1/(folds − 1)), not
    s²/n: more repeats cannot shrink the interval to nothing. Undefined scores are left out.
    """
    from scipy.special import stdtrit

    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, got {level}")
    xp, (repeats, folds) = namespace(scores), scores.shape[-2:]
    defined = ~xp.isnan(scores)
    count = xp.where(
        defined.any(axis=(-2, -1)), defined.sum(axis=(-2, -1), dtype=scores.dtype), jnp.nan
    )
    mean = xp.where(defined, scores, 0).sum(axis=(-2, -1)) / count
    squares = xp.square(xp.where(defined, scores - mean[..., None, None], 0)).sum(axis=(-2, -1))
    variance = squares / xp.where(count > 1, count - 1, jnp.nan) * (1 / count + 1 / (folds - 1))
    half = float(stdtrit(repeats * folds - 1, (1 + level) / 2)) * xp.sqrt(variance)
    return Estimate(mean, mean - half, mean + half)


def default_baseline(methods: tuple[str, ...]) -> str:
    return "original" if "original" in methods else methods[0]


@pytree
class SweepResult:
    """What `sweep` returns. Each vector penalty adds a leading axis, l1's first.

    Attributes:
        accuracy, log_loss, auc, status, steps: (methods, w, repeats, folds).
        coef, intercept: Each fold's model, if `details=True`.
        fold_ids: (repeats, m).
        w, l1, l2, methods: As given.
    """

    accuracy: Array
    log_loss: Array
    auc: Array
    status: Array
    steps: Array
    coef: Array | None
    intercept: Array | None
    fold_ids: Array
    w: AnyArray
    l1: AnyArray
    l2: AnyArray
    methods: tuple[str, ...] = static()

    def _scores(self, metric: str) -> AnyArray:
        check_choice("metric", metric, METRICS)
        return as_array(getattr(self, metric), metric)

    def mean(self, metric: str = "accuracy", level: float = 0.95) -> Estimate:
        """Each method's mean score with its interval, of shape (methods, w)."""
        return fold_interval(self._scores(metric), level)

    def difference(
        self, metric: str = "accuracy", baseline: str = "original", level: float = 0.95
    ) -> Estimate:
        """Each method's score minus the baseline's, paired by fold, of shape (methods, w)."""
        check_choice("baseline", baseline, self.methods)
        scores, at = self._scores(metric), self.methods.index(baseline)
        return fold_interval(scores - scores[..., at : at + 1, :, :, :], level)

    def _repr_html_(self) -> str:
        return html_table(
            self.summary(), "Mean accuracy, and its paired difference with a 95% interval"
        )

    def _axes(self) -> dict[str, Iterable[object]]:
        return penalty_axes(self.l1, self.l2) | {"method": self.methods, "w": axis_labels(self.w)}

    def to_frame(self) -> "pd.DataFrame":
        """A pandas table with one row for each fit."""
        repeats, folds = self.status.shape[-2:]
        axes = self._axes() | {"repeat": range(repeats), "fold": range(folds)}
        return long_frame(axes, {name: getattr(self, name) for name in (*METRICS, "status")})

    def summary(
        self, metric: str = "accuracy", baseline: str | None = None, level: float = 0.95
    ) -> "pd.DataFrame":
        """A pandas table of means and paired differences, with one row for each method and w.

        The baseline is by default `original`, or the first method of a sweep without it.
        """
        difference = self.difference(metric, baseline or default_baseline(self.methods), level)
        columns = {
            metric: self.mean(metric, level).mean,
            "difference": difference.mean,
            "low": difference.low,
            "high": difference.high,
            "not_converged": (as_array(self.status, "status") != Status.CONVERGED).sum(
                axis=(-2, -1)
            ),
        }
        return long_frame(self._axes(), columns)
