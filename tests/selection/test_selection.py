"""Folds, scores, cross-validation and paths."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from cases import relative_error, simulate
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import expit
from sklearn import metrics

import ulr_jax as ulr
from ulr_jax.selection.metrics import score_folds

KEY = jax.random.key(0)
X, Y = simulate(rows=103)
WEIGHTS = np.random.default_rng(1).integers(0, 4, len(Y)).astype(float)
IDS = np.arange(len(Y)) % 5


def alone(x, y, held, weights=1.0, **options):
    """The fold's own fit, with its held-out rows blanked so that they cannot matter."""
    blank = np.where(held[:, None], 0, x)
    return ulr.fit(blank, np.where(held, y[0], y), weights=weights * ~held, **options)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"l2": 0.01, "standardize": True},
        {"l1": 0.02, "standardize": True, "class_weight": "balanced"},
        {"l2": 0.01, "solver": "newton-cg"},
    ],
)
@pytest.mark.slow
def test_each_fold_equals_that_fold_alone(options):
    cv = ulr.cross_validate(KEY, X, Y, folds=5, repeats=4, weights=WEIGHTS, **options)
    for repeat, fold in np.ndindex(4, 5):
        held = np.asarray(cv.fold_ids[repeat] == fold)
        model = alone(X, Y, held, WEIGHTS, **options)
        assert relative_error(cv.coef[repeat, fold], model.coef) < 1e-3
        probability, truth, weight = (
            np.asarray(ulr.predict_proba(model, X))[held],
            Y[held],
            WEIGHTS[held],
        )
        assert_allclose(cv.probabilities[repeat][held], probability, atol=3e-4)
        expected = [
            metrics.log_loss(truth, probability, sample_weight=weight),
            metrics.accuracy_score(truth, probability > 0.5, sample_weight=weight),
            metrics.roc_auc_score(truth, probability, sample_weight=weight),
        ]
        scores = [part[repeat, fold] for part in (cv.log_loss, cv.accuracy, cv.auc)]
        assert_allclose(scores, expected, rtol=1e-3)


@pytest.mark.parametrize("folds", [3, 40])
def test_auc_with_ties_and_weights(folds):
    rng = np.random.default_rng(0)
    logits = np.round(rng.standard_t(2, 2000), 1).astype(np.float32)
    y, weights, ids = rng.random(2000) < expit(logits), rng.random(2000), np.arange(2000) % folds
    scores = jax.jit(score_folds, static_argnums=(4, 5))(
        logits, 1.0 * y, weights, ids, folds, "binary"
    )
    expected = [
        metrics.roc_auc_score(y[ids == f], logits[ids == f], sample_weight=weights[ids == f])
        for f in range(folds)
    ]
    assert_allclose(scores.auc, expected, atol=1e-5)


def test_multiclass_scores():
    x, y = simulate(rows=103, classes=3)
    cv = ulr.cross_validate(KEY, x, y, fold_ids=IDS, num_classes=3, l2=0.01)
    probabilities, truth = np.asarray(cv.probabilities[0])[IDS == 2], y[IDS == 2]
    model = alone(x, y, IDS == 2, num_classes=3, l2=0.01)
    assert_allclose(probabilities, ulr.predict_proba(model, x[IDS == 2]), atol=3e-4)
    assert_allclose(cv.log_loss[0, 2], metrics.log_loss(truth, probabilities), rtol=1e-5)
    assert_allclose(
        cv.auc[0, 2], metrics.roc_auc_score(truth, probabilities, multi_class="ovr"), rtol=1e-5
    )


def test_folds_are_stratified_and_shuffled():
    ids = np.asarray(ulr.cross_validate(KEY, X, Y, l2=1.0, folds=5, repeats=400).fold_ids)
    for rows in (Y == 0, Y == 1, Y >= 0):
        sizes = np.array([np.bincount(repeat[rows], minlength=5) for repeat in ids])
        assert np.ptp(sizes, axis=1).max() <= 1
    # Under a uniform shuffle, any two rows of a class share a fold equally often.
    positives = ids[:, Y == 1]
    pairs = np.triu_indices(positives.shape[1], 1)
    together = (positives[:, :, None] == positives[:, None, :]).sum(axis=0)[pairs]
    chance = together.mean() / 400
    assert_allclose(together.std(), stats.binom(400, chance).std(), rtol=0.1)


def test_a_wild_held_out_row_changes_nothing_in_its_fold():
    wild = X.copy()
    wild[0] *= 1e6
    clean = ulr.cross_validate(KEY, X, Y, fold_ids=IDS, l2=0.01, standardize=True)
    for label in (0, 1):
        y = np.append(label, Y[1:])
        cv = ulr.cross_validate(KEY, wild, y, fold_ids=IDS, l2=0.01, standardize=True)
        assert relative_error(cv.coef[0, 0], clean.coef[0, 0]) < 1e-3


def test_a_column_constant_in_one_fold():
    x = np.c_[X[:, :4], 7 + (IDS == 3) * np.linspace(1, 2, len(Y))]
    cv = ulr.cross_validate(KEY, x, Y, fold_ids=IDS, l2=0.01, standardize=True)
    assert cv.coef[0, 3, 4] == 0
    expected = ulr.fit(X[IDS != 3, :4], Y[IDS != 3], l2=0.01, standardize=True)
    assert relative_error(cv.coef[0, 3, :4], expected.coef) < 1e-3


@pytest.mark.filterwarnings("ignore::ulr_jax.status.ConvergenceWarning")
@pytest.mark.parametrize(
    ("case", "options"),
    [
        ("collinear", {}),
        ("collinear", {"l2": 1e-9}),
        ("collinear", {"l1": 1e-3}),
        ("separated", {}),
        ("ordinary", {"max_steps": 2}),
    ],
)
def test_held_out_labels_do_not_leak_through_the_shared_start(case, options):
    x, y, held = X.copy(), Y.copy(), IDS == 0
    if case == "collinear":
        x[:, 4] = np.where(held, x[:, 4], x[:, 3])
    elif case == "separated":
        y = np.where(held, y, x[:, 0] > np.median(x[:, 0]))
    first, second = (
        ulr.cross_validate(KEY, x, labels, fold_ids=IDS, **options)
        for labels in (y, np.where(held, 1 - y, y))
    )
    assert first.status[0, 0] == second.status[0, 0]
    assert_allclose(first.coef[0, 0], second.coef[0, 0], atol=1e-4)


@pytest.mark.slow
def test_groups_stay_together():
    def accuracy(seed, grouped):
        rng = np.random.default_rng(seed)
        subject = np.repeat(np.arange(60), 5)
        x = rng.normal(size=(60, 40))[subject] + 0.05 * rng.normal(size=(300, 40))
        groups = np.char.add("subject ", subject.astype(str)) if grouped else None
        cv = ulr.cross_validate(jax.random.key(seed), x, subject % 2, l2=1e-3, groups=groups)
        assert not grouped or np.ptp(np.reshape(cv.fold_ids, (60, 5)), axis=1).max() == 0
        return cv.accuracy.mean()

    assert 0.45 < np.mean([accuracy(seed, True) for seed in range(30)]) < 0.55
    assert accuracy(0, False) > 0.9


def test_penalty_grid_choices_and_refit():
    l1, l2 = np.array([0.2, 0.05, 0.01, 0.001]), np.array([1e3, 1e-4])
    cv = ulr.cross_validate(KEY, X, Y, l1=l1, l2=l2, fold_ids=IDS, refit="one_se")
    assert cv.log_loss.shape == (4, 2, 1, 5)
    assert len(cv.to_frame()) == 40
    for i, j in np.ndindex(4, 2):
        assert_allclose(
            cv.coef[i, j, 0, 1], alone(X, Y, IDS == 1, l1=l1[i], l2=l2[j]).coef, atol=5e-4
        )
    losses = np.asarray(cv.log_loss)[:, :, 0]
    mean, best = losses.mean(axis=2), tuple(map(int, cv.best().position))
    assert mean[best] == mean.min()
    close = mean <= mean.min() + stats.sem(losses[best])
    assert tuple(map(int, cv.one_se().position)) == tuple(np.argwhere(close)[0])
    expected = ulr.fit(X, Y, l1=cv.one_se().l1, l2=cv.one_se().l2)
    assert_allclose(cv.model.coef, expected.coef, atol=1e-5)
    assert "<table" in cv._repr_html_()


@pytest.mark.parametrize("solver", ["newton", "row-space"])
def test_ridge_path_with_large_jumps(solver):
    l2 = np.array([1e12, 1e-1, 1e-6, 1e2])
    models = ulr.path(X, Y, l2=l2, solver=solver)
    for model, strength in zip(models, l2, strict=True):
        assert_allclose(model.coef, ulr.fit(X, Y, l2=strength).coef, atol=5e-4)


def test_l1_path_with_an_unpenalised_feature():
    factor = np.array([0, 1, 1, 2, 1.0])
    models = ulr.path(X, Y, penalty_factor=factor, standardize=True, count=20)
    assert np.flatnonzero(models.coef[0]).tolist() == [0]
    below = ulr.fit(X, Y, l1=0.99 * models.l1[0], penalty_factor=factor, standardize=True)
    assert np.count_nonzero(below.coef) == 2
    expected = ulr.fit(X, Y, l1=models.l1[9], penalty_factor=factor, standardize=True)
    assert_allclose(ulr.predict_proba(models[9], X), ulr.predict_proba(expected, X), atol=2e-4)


@pytest.mark.slow
def test_small_blocks_give_the_same_result(monkeypatch):
    whole = ulr.cross_validate(KEY, X, Y, l2=0.01, folds=7, repeats=2)
    monkeypatch.setattr("ulr_jax.selection.fold_fits.samples_per_block", lambda task: 3)
    # Without the details it is another program, which is traced with the patch in place.
    blocked = ulr.cross_validate(KEY, X, Y, l2=0.01, folds=7, repeats=2, details=False)
    assert_array_equal(blocked.fold_ids, whole.fold_ids)
    assert_allclose(blocked.log_loss, whole.log_loss, atol=1e-4)


def test_traced_fold_ids():
    status = jax.jit(lambda ids: ulr.cross_validate(KEY, X, Y, fold_ids=ids, folds=5).status)
    assert not status(IDS).any()
    assert (status(jnp.asarray(IDS).at[0].set(5)) == ulr.Status.INVALID_INPUT).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"folds": 1}, "at least 2"),
        ({"folds": 200}, "at least as many rows"),
        ({"groups": IDS}, "at least as many groups, got 5"),
        ({"groups": np.where(IDS == 3, np.nan, IDS)}, "no label at row 3"),
        ({"fold_ids": IDS + 1}, "fold 0 of 0..5 empty"),
        ({"fold_ids": IDS, "folds": 3}, "must lie in 0..2"),
        ({"fold_ids": IDS[1:]}, "shape"),
        ({"key": 0}, "random key"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        ulr.cross_validate(**({"key": KEY, "X": X, "y": Y} | options))
