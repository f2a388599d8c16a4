"""`LogisticRegression`."""

from typing import Any, Self

import numpy as np

from ulr_jax.sklearn.array_api import takes_any_array
from ulr_jax.sklearn.base import Classifier
from ulr_jax.sklearn.settings import MAX_ITER, alpha_for, l1_ratio_for
from ulr_jax.sklearn.training import Penalty, Training


class LogisticRegression(Classifier):
    """scikit-learn's `LogisticRegression`, which also corrects for error bars on the features.

    It minimises Σ weight · loss + alpha · (l1_ratio · ‖β‖₁ + (1 − l1_ratio) / 2 · ‖β‖²).

    Args:
        penalty: scikit-learn's older spelling: "l1", "l2", "elasticnet" or None.
        alpha: The strength of the penalty; 0 for none.
        C: 1 / alpha, in its place; `np.inf` for none.
        l1_ratio: From 0 (ridge) to 1 (lasso).
        tol: As in `ulr_jax.fit`; by default, as close as the precision allows.
        fit_intercept: False holds the intercept at zero. It is never penalised.
        class_weight: A dict from labels to weights, or "balanced".
        random_state: Seeds a `method` that draws samples.
        solver: One of `ulr_jax.fit`'s. scikit-learn's names mean "auto".
        max_iter: The most trial points to evaluate.
        standardize: Penalise as if after a `StandardScaler`, which would not scale error bars.
            `coef_` stays in the units of X.
        sd_columns: Error bars that travel inside X: a suffix such as "_sd", or a dict from each
            noisy column to the column of its sd, by name or position. They get the coefficient 0.
        terms: A formula or a function, as in `ulr_jax.fit`. `coef_` then has a column for each of
            `model_.term_names`.
        method: How to use error bars, as in `ulr_jax.fit`.
        precision: "float32", "float64", or "auto": JAX's own, but float64 for small exact data on
            a CPU and for a `tol` under 1e-4.
        dual, intercept_scaling, verbose, warm_start, n_jobs: Accepted, and without effect.

    Attributes:
        coef_: (1, d) for two classes, otherwise (K, d).
        intercept_: (1,) or (K,).
        classes_, n_features_in_, feature_names_in_, n_iter_: As in scikit-learn.
        solver_: The solver of `ulr_jax.fit` that was used.
        model_: The `ulr_jax.Model`. It has no columns for `sd_columns`' errors.

    Example:
        >>> X, y = [[0], [0], [1], [1]], ["no", "yes", "no", "yes"]
        >>> fitted = LogisticRegression(alpha=0).fit(X, y, sample_weight=[30, 10, 10, 30])
        >>> fitted.coef_.round(3).tolist(), fitted.predict([[1]]).tolist()
        ([[2.197]], ['yes'])
    """

    def __init__(
        self,
        penalty: str | None = "deprecated",
        *,
        alpha: float = 1.0,
        C: float = 1.0,
        l1_ratio: float | None = 0.0,
        dual: bool = False,
        tol: float | None = None,
        fit_intercept: bool = True,
        intercept_scaling: float = 1,
        class_weight: Any = None,
        random_state: Any = None,
        solver: str = "auto",
        max_iter: int = MAX_ITER,
        verbose: int = 0,
        warm_start: bool = False,
        n_jobs: int | None = None,
        standardize: bool = False,
        sd_columns: Any = None,
        terms: Any = None,
        method: str | None = None,
        precision: str = "auto",
    ) -> None:
        self.penalty = penalty
        self.alpha = alpha
        self.C = C
        self.l1_ratio = l1_ratio
        self.dual = dual
        self.tol = tol
        self.fit_intercept = fit_intercept
        self.intercept_scaling = intercept_scaling
        self.class_weight = class_weight
        self.random_state = random_state
        self.solver = solver
        self.max_iter = max_iter
        self.verbose = verbose
        self.warm_start = warm_start
        self.n_jobs = n_jobs
        self.standardize = standardize
        self.sd_columns = sd_columns
        self.terms = terms
        self.method = method
        self.precision = precision

    @takes_any_array
    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, X_sd: Any = None) -> Self:
        """Fits the model.

        Args:
            X: (m, d): an array, a data frame, a sparse matrix or uncertain features.
            y: (m,) labels of any type.
            sample_weight: (m,) counts.
            X_sd: The sd of each reading's error: a scalar, (d,) or (m, d). A data frame or a
                dict labelled with X's column names may leave out the exact columns. With error
                bars, NaN in X is a missing reading.
        """
        alpha = alpha_for(self.alpha, self.C, self.penalty)
        penalty = Penalty(alpha, l1_ratio_for(self.penalty, self.l1_ratio))
        training = Training(self, X, y, sample_weight, X_sd)
        model = training.fit(penalty, training.weights)
        self._adopt(model, training.classes, training.features.kept)
        self.n_iter_ = np.array([model.steps], np.int32)
        return self
