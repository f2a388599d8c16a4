"""`LogisticRegressionCV`."""

import dataclasses
from typing import Any, ClassVar, Self

import jax
import numpy as np
from sklearn.model_selection import check_cv

from ulr_jax.model.model import Model
from ulr_jax.model.options import DEFAULT_MAX_STEPS
from ulr_jax.sklearn.base import Classifier, check_range, l1_ratio_for, log_probabilities
from ulr_jax.sklearn.estimator import LogisticRegression
from ulr_jax.sklearn.scoring import scorer_with_errors
from ulr_jax.sklearn.training import Penalty, Training
from ulr_jax.status import Status


class LogisticRegressionCV(Classifier):
    """scikit-learn's `LogisticRegressionCV`: chooses C and l1_ratio by cross-validation.

    Folds are row weights over one copy of the data, so all fits run one compiled program. With
    `standardize` or error bars, each fold learns its scaling and population from its own rows.

    Args:
        Cs: The values to try, or how many to spread from 1e-4 to 1e4.
        l1_ratios: The values to try; by default ridge only.
        cv: A number of stratified folds (5 by default), a splitter, or (train, test) pairs.
        scoring: A scorer or its name; accuracy by default. Held-out rows keep their error bars.
        refit: False averages each fold's best model, in place of a fit to all rows.
        use_legacy_attributes: False gives the attributes their shapes of scikit-learn 1.10.

    The other arguments and attributes are `LogisticRegression`'s.

    Attributes:
        C_, l1_ratio_: The choice, repeated for each row of `coef_`.
        Cs_, l1_ratios_: The grid.
        scores_: By class, (folds, Cs), with a last axis for `l1_ratios` if given.
        coefs_paths_: The same, with a further axis of coefficients, the intercept last.
    """

    __metadata_request__fit: ClassVar = {"X_sd": True, "groups": True}

    def __init__(
        self,
        *,
        Cs: Any = 10,
        l1_ratios: Any = None,
        fit_intercept: bool = True,
        cv: Any = None,
        dual: bool = False,
        penalty: str = "deprecated",
        scoring: Any = None,
        solver: str = "auto",
        tol: float | None = None,
        max_iter: int = DEFAULT_MAX_STEPS,
        class_weight: Any = None,
        n_jobs: int | None = None,
        verbose: int = 0,
        refit: bool = True,
        intercept_scaling: float = 1.0,
        random_state: Any = None,
        use_legacy_attributes: bool = True,
        standardize: bool = False,
        sd_columns: Any = None,
        method: str | None = None,
        precision: str = "auto",
    ) -> None:
        self.Cs = Cs
        self.l1_ratios = l1_ratios
        self.fit_intercept = fit_intercept
        self.cv = cv
        self.dual = dual
        self.penalty = penalty
        self.scoring = scoring
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.class_weight = class_weight
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.refit = refit
        self.intercept_scaling = intercept_scaling
        self.random_state = random_state
        self.use_legacy_attributes = use_legacy_attributes
        self.standardize = standardize
        self.sd_columns = sd_columns
        self.method = method
        self.precision = precision

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, X_sd: Any = None, groups: Any = None
    ) -> Self:
        """As `LogisticRegression.fit`. `groups` goes to the splitter."""
        Cs, ratios = self._grid()
        grid = [Penalty(C, ratio) for C in Cs for ratio in ratios]
        training = Training(self, X, y, sample_weight, X_sd, grid, for_folds=True)
        if not self.refit and training.prepared.task.structure.method is not None:
            raise ValueError("refit=False cannot average models fitted with error bars")
        labels = training.classes[training.codes]
        splitter = check_cv(self.cv, labels, classifier=True)
        if isinstance(self.cv, int | None) and groups is not None:
            raise ValueError("groups needs a splitter that uses them, such as cv=GroupKFold()")
        positions = np.arange(len(labels))
        folds = [
            self._fit_fold(training, grid, positions[train], positions[test])
            for train, test in splitter.split(training.features, labels, groups)
        ]
        if not folds:
            raise ValueError("cv gave no folds")
        scores, paths, models = (np.array(part) for part in zip(*folds, strict=True))
        training.report(np.vectorize(lambda model: int(model.status))(models))
        # A fold that cannot be scored, such as one class under AUC, says nothing about the choice.
        scored = ~np.isnan(scores).all(axis=1)
        if not scored.any():
            raise ValueError(f"scoring={self.scoring!r} gave NaN on every fold")
        usable = np.where(np.isnan(scores), -np.inf, scores)[scored]
        if self.refit:
            choice = grid[usable.sum(axis=0).argmax()]
            model = training.fit(choice)
            training.report(model.status)
        else:
            best = usable.argmax(axis=1)
            choice = Penalty(*np.mean([grid[at] for at in best], axis=0))
            model = _average(list(models[scored, best]))
        self._adopt(model, training.classes)
        self.Cs_ = np.array(Cs)
        self.l1_ratios_ = np.array([None] if self.l1_ratios is None else ratios)
        steps = np.vectorize(lambda model: int(model.steps))(models)
        shape = (len(folds), len(Cs), len(ratios))
        self._keep(choice, *(a.reshape(shape + a.shape[2:]) for a in (scores, paths, steps)))
        return self

    def _grid(self) -> tuple[list[float], list[float]]:
        Cs = self.Cs
        if isinstance(Cs, int | np.integer):
            Cs = np.logspace(-4, 4, int(check_range("Cs", Cs, 1, 10_000)))
        ratios: Any = [None] if self.l1_ratios is None else self.l1_ratios
        for name, values in (("Cs", Cs), ("l1_ratios", ratios)):
            if np.ndim(values) != 1 or not len(values):
                raise ValueError(f"{name} must list at least one number, got {values!r}")
        return (
            [check_range("each of Cs", C, 0, np.inf, above=True) for C in Cs],
            [l1_ratio_for(self.penalty, ratio) for ratio in ratios],
        )

    def _fit_fold(
        self, training: Training, grid: list[Penalty], train: np.ndarray, test: np.ndarray
    ) -> tuple[list[float], list[np.ndarray], np.ndarray]:
        """Each penalty's score, coefficients and model."""
        features, codes = training.features[test], training.codes[test]
        weights = None if training.weights is None else training.weights[test]
        scores, paths, models = [], [], np.empty(len(grid), object)
        for at, penalty in enumerate(grid):
            models[at] = model = training.fit(penalty, train)
            if model.status == Status.INVALID_INPUT and np.isnan(np.asarray(model.coef)).any():
                training.report(model.status)
            candidate = LogisticRegression(C=penalty.C, l1_ratio=penalty.l1_ratio)
            candidate._adopt(model, training.classes)
            candidate.n_features_in_ = training.columns
            scores.append(self._score_fold(candidate, features, codes, weights))
            path = np.column_stack([candidate.coef_, candidate.intercept_])
            paths.append(path if self.fit_intercept else path[:, :-1])
        return scores, paths, models

    def _score_fold(
        self, candidate: Classifier, features: Any, codes: np.ndarray, weights: np.ndarray | None
    ) -> float:
        if weights is not None and not weights.any():
            return np.nan
        if self.scoring not in (None, "accuracy", "neg_log_loss"):
            scorer = scorer_with_errors(self.scoring)
            return scorer(candidate, features, candidate.classes_[codes], sample_weight=weights)
        # scikit-learn's scorers take longer than a small fit, and need every class in each fold.
        log_probability = log_probabilities(candidate._logits(features))
        if self.scoring == "neg_log_loss":
            return np.average(log_probability[np.arange(len(codes)), codes], weights=weights)
        return np.average(log_probability.argmax(axis=1) == codes, weights=weights)

    def _keep(
        self, choice: Penalty, scores: np.ndarray, paths: np.ndarray, steps: np.ndarray
    ) -> None:
        """Lays out results with axes (folds, Cs, l1_ratios, ...) as scikit-learn does."""
        self.C_: Any
        self.l1_ratio_: Any
        self.scores_: Any
        self.coefs_paths_: Any
        if not self.use_legacy_attributes:
            self.C_, self.l1_ratio_ = map(float, choice)
            self.scores_, self.coefs_paths_, self.n_iter_ = (
                array.swapaxes(1, 2) for array in (scores, paths, steps)
            )
            return
        if self.l1_ratios is None:
            scores, paths, steps = (array[:, :, 0] for array in (scores, paths, steps))
        labels = self.classes_[-len(self.coef_) :]
        self.C_, self.l1_ratio_ = (np.full(len(labels), value) for value in choice)
        self.scores_ = dict.fromkeys(labels, scores)
        self.coefs_paths_ = dict(zip(labels, np.moveaxis(paths, -2, 0), strict=True))
        self.n_iter_ = steps[None]

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, X_sd: Any = None) -> float:
        """The score that `scoring` names."""
        scorer = scorer_with_errors(self.scoring or "accuracy")
        return scorer(self, X, y, X_sd=X_sd, sample_weight=sample_weight)


def _average(models: list[Model]) -> Model:
    """For models that share a frame."""
    names = ("coef", "intercept", "centred_intercept", "l1", "l2", "objective")
    fields = [{name: getattr(model, name) for name in names} for model in models]
    means = jax.tree.map(lambda *leaves: np.mean(leaves, axis=0), *fields)
    return dataclasses.replace(models[0], **means)
