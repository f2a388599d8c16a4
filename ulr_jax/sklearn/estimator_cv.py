"""`LogisticRegressionCV`."""

import warnings
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from sklearn.model_selection import check_cv

from ulr_jax import ConvergenceWarning, Model
from ulr_jax.data.tables import read_ids
from ulr_jax.sklearn.array_api import takes_any_array
from ulr_jax.sklearn.base import Classifier, log_probabilities
from ulr_jax.sklearn.estimator import LogisticRegression
from ulr_jax.sklearn.features import is_uncertain
from ulr_jax.sklearn.scoring import scorer_with_errors
from ulr_jax.sklearn.settings import MAX_ITER, Grid, given, read_grid, reciprocal
from ulr_jax.sklearn.training import Penalty, Training
from ulr_jax.status import warn_of_convergence


class _Trial(NamedTuple):
    """One penalty on one fold. `path` holds each class's coefficients, and then its intercept."""

    score: float
    path: np.ndarray
    steps: int
    model: Model | None


class LogisticRegressionCV(Classifier):
    """scikit-learn's `LogisticRegressionCV`: chooses alpha and l1_ratio by cross-validation.

    Folds are row weights over the data, so the fits share one compiled program. With
    `standardize` or error bars, each fold learns its scaling and population from its own rows.

    Args:
        alphas: The values to try, or how many to spread from 1e4 to 1e-4; by default 10.
        Cs: 1 / alphas, in their place.
        l1_ratios: The values to try; by default ridge only.
        cv: A number of stratified folds (5 by default), a splitter, or (train, test) pairs.
        scoring: A scorer or its name; accuracy by default. Held-out rows keep their error bars.
        refit: False averages each fold's best model, in place of a fit to all rows.
        use_legacy_attributes: True gives the attributes their shapes of scikit-learn 1.9, and False
            those of 1.10.

    Where those versions differ, `Cs` selects 1.9's defaults.

    The other arguments and attributes are `LogisticRegression`'s.

    Attributes:
        alpha_, C_, l1_ratio_: The choice; legacy, repeated for each row of `coef_`.
        alphas_, Cs_, l1_ratios_: The grid.
        scores_: (folds, l1_ratios, alphas); legacy, a dict by class of (folds, Cs[, l1_ratios]).
        coefs_paths_: The same, with further axes for `coef_`, the intercept last.
    """

    __metadata_request__fit: ClassVar = {"X_sd": True, "groups": True}

    def __init__(
        self,
        *,
        alphas: Any = None,
        Cs: Any = None,
        l1_ratios: Any = None,
        fit_intercept: bool = True,
        cv: Any = None,
        dual: bool = False,
        penalty: str = "deprecated",
        scoring: Any = None,
        solver: str = "auto",
        tol: float | None = None,
        max_iter: int = MAX_ITER,
        class_weight: Any = None,
        n_jobs: int | None = None,
        verbose: int = 0,
        refit: bool = True,
        intercept_scaling: float = 1.0,
        random_state: Any = None,
        use_legacy_attributes: bool | None = None,
        standardize: bool = False,
        sd_columns: Any = None,
        terms: Any = None,
        method: str | None = None,
        precision: str = "auto",
    ) -> None:
        self.alphas = alphas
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
        self.terms = terms
        self.method = method
        self.precision = precision

    @takes_any_array
    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, X_sd: Any = None, groups: Any = None
    ) -> Self:
        """As `LogisticRegression.fit`. `groups` goes to the splitter."""
        grid = read_grid(self.alphas, self.Cs, self.l1_ratios, self.penalty)
        penalties = [Penalty(alpha, ratio) for alpha in grid.alphas for ratio in grid.l1_ratios]
        training = Training(self, X, y, sample_weight, X_sd, groups)
        if not self.refit and (is_uncertain(training.features.values) or self.terms is not None):
            raise ValueError("refit=False cannot average models fitted with error bars or terms")
        trials = self._try_all(training, penalties, groups, grid.like_1_10)
        blank = np.nan * next(fold[0].path for fold in trials if fold[0].model is not None)
        trials = [[t if t.path.size else t._replace(path=blank) for t in fold] for fold in trials]
        scores, paths, steps = (
            np.array([[getattr(trial, name) for trial in fold] for fold in trials])
            for name in ("score", "path", "steps")
        )
        # A fold that cannot be scored, such as one class under AUC, says nothing about the choice.
        scored = np.flatnonzero(~np.isnan(scores).all(axis=1))
        if not len(scored):
            raise ValueError(f"scoring={self.scoring!r} gave NaN on every fold")
        usable = np.where(np.isnan(scores), -np.inf, scores)[scored]
        best = usable.sum(axis=0, keepdims=True).argmax(axis=1) if self.refit else usable.argmax(1)
        model = trials[scored[0]][best[0]].model
        if self.refit or model is None:
            model = training.fit(penalties[best[0]], training.weights)
        self._adopt(model, training.classes, training.features.kept)
        if not self.refit:
            mean = paths[scored, best].mean(axis=0)
            self.coef_, self.intercept_ = mean[:, :-1], mean[:, -1]
        paths = paths if self.fit_intercept else paths[..., :-1]
        shape = (len(trials), len(grid.alphas), len(grid.l1_ratios))
        self._keep(grid, best, *(a.reshape(shape + a.shape[2:]) for a in (scores, paths, steps)))
        return self

    def _try_all(
        self, training: Training, penalties: list[Penalty], groups: Any, weigh_classes: bool
    ) -> list[list[_Trial]]:
        """Each penalty on each fold, with one warning for all the fits that did not converge."""
        if isinstance(self.cv, int | None) and groups is not None:
            raise ValueError("groups needs a splitter that uses them, such as cv=GroupKFold()")
        groups = None if groups is None else read_ids(groups, "groups")
        labels, positions = training.classes[training.codes], np.arange(len(training.codes))
        splitter = check_cv(self.cv, labels, classifier=True)
        folds = list(splitter.split(training.features.values, labels, groups))
        if not folds:
            raise ValueError("cv gave no folds")
        if not any(training.has_two_classes(positions[train]) for train, _ in folds):
            raise ValueError(
                "the training rows of every fold have weight in only one class: check y and"
                " sample_weight, and use a stratified splitter"
            )
        weights = training.weights
        if weigh_classes and training.class_weight is not None:
            weights = training.counts(positions) * training.class_weight[training.codes]
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", ConvergenceWarning)
            trials = [
                self._try_fold(training, penalties, positions[train], positions[test], weights)
                for train, test in folds
            ]
        failed = [one.message for one in caught if one.category is ConvergenceWarning]
        for one in caught:
            if one.category is not ConvergenceWarning:
                warnings.warn_explicit(one.message, one.category, one.filename, one.lineno)
        if failed:
            count = f"In {len(failed)} of the {len(folds) * len(penalties)} fits to folds:"
            causes = " ".join(dict.fromkeys(map(str, failed)))
            warn_of_convergence(f"{count} {causes}")
        return trials

    def _try_fold(
        self,
        training: Training,
        penalties: list[Penalty],
        train: np.ndarray,
        test: np.ndarray,
        score_weights: np.ndarray | None,
    ) -> list[_Trial]:
        counts, (values, _, kept) = training.counts(train), training.features
        if not training.has_two_classes(train):
            cause = (
                "The training rows hold one class, so the fold is left out: use StratifiedKFold."
            )
            for _ in penalties:
                warn_of_convergence(cause)
            return [_Trial(np.nan, np.empty(0), 0, None)] * len(penalties)
        features, codes = values[test], training.codes[test]
        weights = None if score_weights is None else score_weights[test]
        # As in scikit-learn, a named score such as "f1" takes the last class as the positive one.
        named = isinstance(self.scoring, str)
        classes = np.arange(len(training.classes)) if named else training.classes
        trials = []
        for penalty in penalties:
            model = training.fit(penalty, counts)
            candidate = LogisticRegression(alpha=penalty.alpha, l1_ratio=penalty.l1_ratio)
            candidate._adopt(model, classes, kept)
            candidate.n_features_in_ = features.shape[1]
            path = np.column_stack([candidate.coef_, candidate.intercept_])
            score = self._score_fold(candidate, features, codes, weights)
            trials.append(_Trial(score, path, int(model.steps), model))
        return trials

    def _score_fold(
        self, candidate: Classifier, features: Any, codes: np.ndarray, weights: np.ndarray | None
    ) -> float:
        if weights is not None and not weights.any():
            return np.nan
        if given(self.scoring) and self.scoring not in ("accuracy", "neg_log_loss"):
            scorer = scorer_with_errors(self.scoring)
            return scorer(candidate, features, candidate.classes_[codes], sample_weight=weights)
        # scikit-learn's scorers take longer than a small fit, and need every class in each fold.
        log_probability = log_probabilities(candidate._logits(features))
        if self.scoring == "neg_log_loss":
            return np.average(log_probability[np.arange(len(codes)), codes], weights=weights)
        return np.average(log_probability.argmax(axis=1) == codes, weights=weights)

    def _keep(
        self, grid: Grid, best: np.ndarray, scores: np.ndarray, paths: np.ndarray, steps: np.ndarray
    ) -> None:
        """Lays out the choice, and results of axes (folds, alphas, l1_ratios), as scikit-learn."""
        strengths, ratios = np.divmod(best, len(grid.l1_ratios))
        alpha = grid.alphas[strengths].mean()
        C = grid.Cs[strengths].mean()
        if len(best) > 1:
            by_alpha = grid.like_1_10 and not given(self.Cs)
            alpha, C = (alpha, reciprocal(alpha)) if by_alpha else (reciprocal(C), C)
        choice = (alpha, C, grid.l1_ratios[ratios].mean())
        with_ratios = given(self.l1_ratios) or grid.like_1_10
        self.alphas_, self.Cs_ = grid.alphas, grid.Cs
        self.l1_ratios_ = grid.l1_ratios if with_ratios else np.array([None])
        self.alpha_: Any
        self.C_: Any
        self.l1_ratio_: Any
        self.scores_: Any
        self.coefs_paths_: Any
        legacy = self.use_legacy_attributes
        if not (legacy if given(legacy) else not grid.like_1_10):
            self.alpha_, self.C_, self.l1_ratio_ = map(float, choice)
            self.scores_, self.coefs_paths_, self.n_iter_ = (
                array.swapaxes(1, 2) for array in (scores, paths, steps)
            )
            return
        if not with_ratios:
            scores, paths, steps = (array[:, :, 0] for array in (scores, paths, steps))
        labels = self.classes_[-len(self.coef_) :]
        self.alpha_, self.C_, self.l1_ratio_ = (np.full(len(labels), value) for value in choice)
        self.scores_ = dict.fromkeys(labels, scores)
        self.coefs_paths_ = dict(zip(labels, np.moveaxis(paths, -2, 0), strict=True))
        self.n_iter_ = steps[None]

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, X_sd: Any = None) -> float:
        """The score that `scoring` names."""
        scorer = scorer_with_errors(self.scoring if given(self.scoring) else "accuracy")
        return scorer(self, X, y, X_sd=X_sd, sample_weight=sample_weight)
