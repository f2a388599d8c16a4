"""Padding changes no result, fold or draw. The reference is `jit`, which never pads."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ulr_jax as ulr
from tests.cases import simulate
from ulr_jax.fitting import pad_task, prepare

pytestmark = pytest.mark.usefixtures("one_normal")

KEY = jax.random.key(0)
X, Y = simulate(rows=123, columns=3)
RNG = np.random.default_rng(0)
SD, WEIGHTS, GROUPS = (
    RNG.uniform(0.1, 0.5, X.shape),
    RNG.integers(0, 4, 123),
    RNG.permutation(123) // 3,
)
NOISY = ulr.Gaussian(X, SD)


def shapes(tree):
    return [np.shape(leaf) for leaf in jax.tree.leaves(tree)]


def both(call):
    return call(), jax.jit(call)()


@pytest.mark.parametrize(
    ("features", "options"),
    [
        (X, {"l1": 0.02, "standardize": True, "penalty_factor": [1, 0, 2], "offset": X[:, 0] / 9}),
        (X, {"intercept": False, "class_weight": "balanced", "weights": WEIGHTS}),
        (NOISY, {"l2": 0.01, "standardize": True}),
    ],
)
@pytest.mark.slow
def test_fits_and_predictions(features, options):
    assert pad_task(prepare(features, Y, **options).task).shape > X.shape

    def call():
        model = ulr.fit(features, Y, **options)
        return model, ulr.predict_logit(model, features, offset=options.get("offset"))

    padded, exact = both(call)
    assert shapes(padded) == shapes(exact)
    assert_allclose(padded[0].coef, exact[0].coef, atol=2e-4)
    assert_allclose(padded[1], exact[1], atol=1e-3)
    assert isinstance(padded[0].coef, jax.Array) and isinstance(padded[1], jax.Array)


@pytest.mark.parametrize(
    ("features", "options"),
    [(X, {"weights": WEIGHTS, "groups": GROUPS}), (NOISY, {"l2": [0.1, 0.01]})],
)
@pytest.mark.slow
def test_folds(features, options):
    padded, exact = both(
        lambda: ulr.cross_validate(KEY, features, Y, folds=3, repeats=2, **options)
    )
    assert_array_equal(padded.fold_ids, exact.fold_ids)
    for name in ("coef", "intercept", "logits", "log_loss", "auc", "status"):
        assert_allclose(getattr(padded, name), getattr(exact, name), atol=2e-3, strict=True)


@pytest.mark.parametrize(
    ("features", "options"),
    [(X, {"weights": WEIGHTS}), (X, {"groups": GROUPS}), (NOISY, {})],
)
@pytest.mark.slow
def test_draws(features, options):
    padded, exact = both(lambda: ulr.bootstrap(KEY, features, Y, draws=5, l2=0.01, **options))
    assert shapes(padded) == shapes(exact)
    assert_allclose(padded.coef, exact.coef, atol=1e-3)


def test_a_corrected_path_is_its_single_fits():
    models = ulr.path(NOISY, Y, l2=[0.1, 0.01])
    single = ulr.fit(NOISY, Y, l2=0.01)
    assert_allclose(models.l2, [0.1, 0.01])
    assert_allclose(
        ulr.predict_logit(models[1], NOISY), ulr.predict_logit(single, NOISY), atol=1e-5
    )


def test_standard_errors():
    model = ulr.fit(X, Y)
    padded, exact = both(lambda: ulr.summary(model, X, Y, groups=GROUPS).se)
    assert_allclose(padded, exact, rtol=1e-4)


def test_large_data_are_not_copied():
    task = prepare(np.ones((2**17 + 1, 9), np.float32), np.arange(2**17 + 1) % 2).task
    assert pad_task(task) is task and pad_task(task, batch=True) is task
