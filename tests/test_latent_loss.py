"""The logistic-normal integral, and the datafits built on it."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import expit, log_expit, logsumexp, softmax
from ulr_jax.uncertainty.cells import Block

from ulr_jax.likelihood import latent_logit, latent_loss
from ulr_jax.likelihood.latent import Latent
from ulr_jax.likelihood.latent_softmax import LatentSoftmax, square_root
from ulr_jax.matrices.dense import DenseMatrix

loss = jax.jit(latent_loss)


def test_known_means_of_the_sigmoid():
    mean, sd = np.array([[1, 2, 3, -12], [1, 10, 50, 2]], float)
    expected = [0.696735, 0.578015, 0.523906, 4.5295e-5]
    np.testing.assert_allclose(np.exp(-loss(mean, sd**2, 1)), expected, rtol=1e-5)


def test_the_loss_matches_quadrature_far_into_both_tails():
    mean, sd = np.meshgrid([-60, -25, -8, -1, 0, 0.3, 4, 15, 30], [0, 0.01, 0.7, 2, 5, 12])
    grid = np.linspace(-14, 14, 8001)
    log_weights = -(grid**2) / 2 - logsumexp(-(grid**2) / 2)
    for target, sign in ((1, 1), (0, -1)):
        logits = sign * (mean[..., None] + sd[..., None] * grid)
        other = np.exp(logsumexp(log_weights + log_expit(-logits), axis=-1))
        direct = -logsumexp(log_weights + log_expit(logits), axis=-1)
        expected = np.where(other < 0.1, -np.log1p(-np.minimum(other, 0.1)), direct)
        np.testing.assert_allclose(loss(mean, sd**2, target), expected, rtol=5e-4)


def test_derivatives_at_zero_variance_and_at_extremes():
    def derivatives(point):
        function = lambda point: latent_loss(point[0], point[1], 1.0)  # noqa: E731
        return function(point), jax.grad(function)(point), jax.hessian(function)(point)

    points = np.array([[0, 0], [-800, 0], [2, 0], [800, 0], [-1e4, 1e4], [-1e6, 1e9], [3, 1e12]])
    value, gradient, hessian = jax.jit(jax.vmap(derivatives))(points)
    assert all(np.isfinite(array).all() for array in (value, gradient, hessian))
    p = expit(points[:3, 0])
    np.testing.assert_allclose(value[:3], -log_expit(points[:3, 0]), rtol=1e-5)
    np.testing.assert_allclose(gradient[:3, 0], p - 1, rtol=1e-5)
    np.testing.assert_allclose(gradient[:3, 1], (1 - p) * (2 * p - 1) / 2, atol=1e-5)
    np.testing.assert_allclose(hessian[:3, 0, 0], p * (1 - p), atol=1e-5)
    assert latent_logit(0.0, 3.0) == 0 and np.isnan(latent_logit(0.0, -1.0))


def datafit(kind, targets):
    """Twelve rows with a covariance for two of three columns, and a shared variance for one."""
    rng = np.random.default_rng(0)
    means, roots = rng.normal(size=(12, 3)), 0.5 * rng.normal(size=(12, 2, 2))
    spreads = (Block((roots @ roots.mT).T, (2, 0)), Block(np.array([[0.3]]), (1,)))
    noise = np.zeros((20_000, 12, 3))
    noise[..., [2, 0]] = np.einsum("mij,smj->smi", roots, rng.normal(size=(20_000, 12, 2)))
    noise[..., 1] = 0.3**0.5 * rng.normal(size=(20_000, 12))
    roots = [tuple(map(square_root, spreads))] if kind is LatentSoftmax else []
    fit = kind(DenseMatrix(means), targets, rng.dirichlet(np.ones(12)), None, spreads, None, *roots)
    return fit, means + np.concatenate([noise, -noise])


def test_the_closed_form_hessian_matches_autodiff():
    fit, _ = datafit(Latent, np.linspace(0, 1, 12))
    both = jax.jit(lambda fit, params: (fit.hessian(params), jax.hessian(fit.value)(params)))
    np.testing.assert_allclose(*both(fit, jnp.array([1, -2, 0.5, 0.3])), atol=1e-5)


@pytest.mark.parametrize(("classes", "tolerance"), [(2, 0.003), (4, 0.03)])
def test_softmax_probabilities_are_close_to_monte_carlo(classes, tolerance):
    fit, truths = datafit(LatentSoftmax, np.zeros((classes, 12)))
    params = np.random.default_rng(1).normal(size=(classes, 4))
    expected = softmax(truths @ params[:, :3].T + params[:, 3], axis=-1).mean(axis=0)
    logits = jax.jit(LatentSoftmax.logits)
    np.testing.assert_allclose(softmax(logits(fit, params).T, axis=1), expected, atol=tolerance)
    drawn = Block((truths - fit.features.values).transpose(0, 2, 1), (0, 1, 2))
    fit = dataclasses.replace(fit, spreads=(), roots=(), deviations=drawn)
    np.testing.assert_allclose(softmax(logits(fit, params).T, axis=1), expected, atol=1e-4)
