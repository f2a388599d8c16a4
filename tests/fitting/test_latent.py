"""Fits to uncertain features: known answers, references, transformations and failures."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from cases import LN3, table
from scipy.special import expit

import ulr_jax as ulr
from bench.latent import numpy_fit, simulate

KEY = jax.random.key(0)
VALUES, SD, Y = simulate(0, 400, np.array([1.5, -1.0]))


def fit(values=VALUES, sd=SD, y=Y, weights=None, **options):
    """Always with weights, so that most tests share one program."""
    weights = np.ones(len(y)) if weights is None else weights
    return ulr.fit(ulr.Gaussian(values, sd, names=["a", "b"]), y, weights=weights, **options)


def changed(array, index, value):
    array = np.array(array, float)
    array[index] = value
    return array


@pytest.mark.slow
def test_no_errors_give_the_plain_fit_and_small_ones_approach_it(one_normal):
    X, y = table()
    for features in (ulr.Gaussian(X, 0), ulr.Interval(X, X)):
        assert ulr.fit(features, y).coef[0] == pytest.approx(2 * LN3, rel=1e-5)

    def slope(sd):
        return ulr.fit(ulr.Gaussian(X, sd), y).coef[0]

    slopes, gradients = jax.jit(jax.vmap(jax.value_and_grad(slope)))(np.array([0, 1e-4, 0.02, 0.1]))
    np.testing.assert_allclose(slopes[:2], 2 * LN3, rtol=1e-5)
    assert slopes[1] < slopes[2] < slopes[3] and gradients[0] == 0
    # The excess grows as sd².
    assert gradients[2] == pytest.approx(2 * (float(slopes[2]) - 2 * LN3) / 0.02, rel=0.01)


@pytest.mark.slow
def test_narrow_intervals_approach_the_plain_fit(one_normal):
    X, y = table()

    def slope(half):
        model = ulr.fit(ulr.Interval(X - half, X + half), y)
        return model.coef[0], model.status

    derivative = jax.jit(jax.value_and_grad(slope, has_aux=True))
    for half in (0.0, 1e-5, 1e-2):
        (value, status), gradient = derivative(half)
        assert value == pytest.approx(2 * LN3, rel=1e-4 + half) and status == 0
        assert np.isfinite(gradient)
    above, below = (derivative(half)[0][0] for half in (0.35, 0.25))
    assert derivative(0.3)[1] == pytest.approx(10 * float(above - below), rel=0.05, abs=1e-3)


def test_the_fit_matches_numpy_and_scipy():
    model = fit()
    assert model.method == "latent" and model.converged
    expected = numpy_fit(VALUES, SD, Y, 1e-8)
    np.testing.assert_allclose(np.append(model.coef, model.intercept), expected, atol=0.003)


def test_a_huge_sd_is_a_missing_cell():
    missing = fit(changed(VALUES, (3, 0), np.nan), changed(SD, (3, 0), np.nan))
    for value in (0.0, 1e6):
        huge = fit(changed(VALUES, (3, 0), value), changed(SD, (3, 0), 1e6))
        np.testing.assert_allclose(huge.coef, missing.coef, rtol=1e-4)


def test_raw_units_change_nothing():
    model, scale, shift = fit(), np.array([1e-2, 1e8]), np.array([2460000.0, 0])
    raw = fit(VALUES * scale + shift, SD * scale)
    np.testing.assert_allclose(raw.coef * scale, model.coef, rtol=2e-4)
    np.testing.assert_allclose(
        ulr.predict_proba(raw, ulr.Gaussian(VALUES * scale + shift, SD * scale)),
        ulr.predict_proba(model, ulr.Gaussian(VALUES, SD)),
        atol=1e-4,
    )


def test_weights_are_repeated_rows_and_a_row_without_weight_is_absent():
    twice = np.tile(np.arange(200), 2)
    repeated = fit(VALUES[twice], SD[twice], Y[twice], l2=0.01)
    weighted = fit(changed(VALUES, 300, 1e6), weights=np.repeat([2.0, 0.0], 200), l2=0.01)
    np.testing.assert_allclose(weighted.coef, repeated.coef, rtol=2e-4)
    np.testing.assert_allclose(fit(weights=np.full(400, 1 / 400)).coef, fit().coef, rtol=0.02)


def test_prediction_uses_each_new_rows_errors_and_matches_names(tmp_path):
    ulr.save(tmp_path / "model.ulr", fit())
    model = ulr.load(tmp_path / "model.ulr")
    new = ulr.Gaussian(np.tile([0.0, 2.0], (3, 1)), [[0, 0], [0, 1], [0, 5]], names=["b", "a"])
    exact, fair, poor = ulr.predict_proba(model, new)
    assert exact == pytest.approx(expit(model.intercept + 2 * model.coef[0]), rel=1e-5)
    assert exact > fair > poor > 0.4
    with pytest.raises(ValueError, match=r"Gaussian\(X, 0\)"):
        ulr.predict(model, VALUES)
    with pytest.raises(ValueError, match="no error variance"):
        ulr.predict(model, ulr.Replicates(np.ones((3, 2, 2))))


@pytest.mark.slow
def test_errors_beyond_a_columns_spread_are_named():
    with pytest.warns(ulr.ConvergenceWarning, match=r"column 1 \('b'\)"):
        model = fit(sd=changed(SD, (slice(None), 1), (1.1 + SD[:, 1]) * VALUES[:, 1].std()))
    assert model.status == ulr.Status.NOT_IDENTIFIED and model.coef[1] == 0


def test_a_bad_sd_raises():
    with pytest.raises(ValueError, match=r"sd holds -1.0 at row 7, column 1 \('b'\)"):
        fit(sd=changed(SD, (7, 1), -1))


def test_errors_that_explain_every_label_mean_no_finite_optimum():
    with pytest.warns(ulr.ConvergenceWarning, match="SEPARATED"):
        model = fit(y=VALUES[:, 0] + 0.1 * SD[:, 0] * np.sin(np.arange(400)) > 0)
    assert np.isfinite(model.coef).all()


def test_replicates_pool_their_error_variance():
    rng = np.random.default_rng(0)
    readings = VALUES[:, :1, None] + 0.8 * rng.normal(size=(400, 1, 3))
    readings[0, :, 1:] = np.nan
    model = ulr.fit(ulr.Replicates(readings), Y)
    pooled = readings[1:].var(axis=-1, ddof=1).mean()
    stored = model.population.basis.error_variance / model.scaling.scale**2
    assert stored[0] == pytest.approx(pooled, rel=1e-5)
    one = ulr.predict_proba(model, ulr.Replicates(readings[:1]))
    same = ulr.predict_proba(model, ulr.Gaussian(readings[:1, :, 0], pooled**0.5))
    assert one[0] == pytest.approx(float(same[0]), rel=1e-5)
    with pytest.raises(ValueError, match="no row has two readings of column 0"):
        ulr.fit(ulr.Replicates(changed(readings, (..., slice(1, 3)), np.nan)), Y)


@pytest.mark.slow
def test_a_batch_matches_single_fits_and_survives_bad_members(one_normal):
    def refit(factor):
        return fit(sd=factor * jnp.asarray(SD))

    batch = jax.jit(jax.vmap(refit))(np.array([1, 0.5, -1, np.nan]))
    assert batch.status.tolist() == [0, 0, ulr.Status.INVALID_INPUT, ulr.Status.INVALID_INPUT]
    np.testing.assert_allclose(batch.coef[:2], [fit().coef, fit(sd=SD / 2).coef], rtol=2e-4)


def test_folds_learn_from_their_training_rows_alone():
    ids = np.arange(400) % 2
    options = {"fold_ids": ids, "l1": [1.0, 0.0], "standardize": True}
    cv = ulr.cross_validate(KEY, ulr.Gaussian(VALUES, SD), Y, **options)
    wild = ulr.Gaussian(changed(VALUES, 0, 1e6 * VALUES[0]), SD)
    # The fold that trains on that row may not converge.
    with warnings.catch_warnings(action="ignore", category=ulr.ConvergenceWarning):
        spoiled = ulr.cross_validate(KEY, wild, Y, **options)
    assert not cv.coef[0].any()
    np.testing.assert_allclose(cv.coef[1, 0, 0], fit(weights=1.0 * ids).coef, rtol=1e-3)
    np.testing.assert_allclose(spoiled.coef[1, 0, 0], cv.coef[1, 0, 0], rtol=1e-3)


@pytest.mark.slow
def test_derivatives_by_the_errors_and_weights_match_finite_differences(x64):
    rng = np.random.default_rng(3)
    skewed = np.exp(VALUES[:, 1:, None] / 2) + 0.3 * rng.normal(size=(400, 1, 2))
    nudge = rng.normal(size=400)

    def slopes(point):
        noisy = ulr.Gaussian(VALUES[:, :1], point[0] * SD[:, :1])
        X = ulr.join(noisy, ulr.Replicates(skewed), np.sin(nudge)[:, None])
        model = ulr.fit(X, Y, weights=1 + point[1] * nudge)
        return model.coef.sum(), model.population.form.components

    derivative, point = jax.jit(jax.value_and_grad(slopes, has_aux=True)), np.array([1.0, 0.01])
    (_, components), gradient = derivative(point)
    # A longer step can reach data for which the search ends on another mixture.
    ends = [[derivative(point + h)[0][0] for h in (step, -step)] for step in np.eye(2) / 1e6]
    assert components > 1
    np.testing.assert_allclose(gradient, -np.diff(ends)[:, 0] / 2e-6, rtol=1e-3)


@pytest.mark.slow
def test_the_cross_validated_loss_shows_which_instrument_to_improve(one_normal):
    sd, truth = SD, np.random.default_rng(5).normal(size=SD.shape)
    y = np.random.default_rng(1).random(400) < expit(2 * truth[:, 0])

    def loss(factors):
        errors = factors[None] * sd / 2
        X = ulr.Gaussian(truth + errors * np.random.default_rng(2).normal(size=sd.shape), errors)
        return ulr.cross_validate(KEY, X, y, folds=2).log_loss.mean()

    along = jax.jit(lambda point, direction: jax.jvp(loss, (point,), (direction,)))
    ones, first, second = np.ones(2), *np.eye(2)
    useful, useless = along(ones, first)[1], along(ones, second)[1]
    difference = along(ones + first / 50, first)[0] - along(ones - first / 50, first)[0]
    assert useful == pytest.approx(25 * float(difference), rel=0.01) and useful > 5 * abs(useless)
