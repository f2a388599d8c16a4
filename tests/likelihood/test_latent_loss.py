"""The logistic-normal integral, and the datafits built on it."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import expit, log_expit, logsumexp, softmax

from ulr_jax.likelihood import latent_logit, latent_loss
from ulr_jax.likelihood.latent import Latent
from ulr_jax.likelihood.latent_softmax import LatentSoftmax, Roots
from ulr_jax.matrices.dense import DenseMatrix
from ulr_jax.measurement.posterior import Posterior
from ulr_jax.measurement.readings import Columns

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
    """Twelve rows with a mixture in two of three columns, and a shared variance for the third."""
    rng, draws = np.random.default_rng(0), 20_000
    means, roots = rng.normal(size=(12, 3)), 0.5 * rng.normal(size=(2, 12, 2, 2))
    offsets = np.array([1, -1 / 3])[:, None, None] * rng.normal(size=(12, 2))
    covariance = np.moveaxis(roots @ roots.mT, 1, -1)[:, [0, 1, 1], [0, 0, 1]]
    posterior = Posterior(
        means,
        np.eye(3)[[2, 0]],
        covariance,
        np.log([[0.25], [0.75]]) + np.zeros(12),
        offsets.mT,
        (Columns(np.array([[0.3]]), np.array([1])),),
    )
    component = np.arange(2 * draws) % 4 > 0
    normals = np.concatenate([half := rng.normal(size=(draws, 12, 3)), -half])
    truths = means + normals * [0, 0.3**0.5, 0]
    for own, rows in enumerate([~component, component]):
        scatter = np.einsum("mij,smj->smi", roots[own], normals[rows][..., [0, 2]])
        truths[rows] += (offsets[own] + scatter) @ posterior.placement
    fields = (DenseMatrix(means), targets, rng.dirichlet(np.ones(12)), None, posterior)
    return kind(*fields, *([Roots.of(posterior)] if kind is LatentSoftmax else [])), truths


def test_the_binary_logits_and_information_of_a_mixture():
    fit, truths = datafit(Latent, np.zeros(12))
    params = jnp.array([1, -2, 0.5, 0.3])

    @jax.jit
    def compute(fit):
        # Where each label is its own probability, the Hessian is Fisher's information.
        expected = dataclasses.replace(fit, targets=jax.nn.sigmoid(fit.logits(params)))
        return expected.targets, fit.hessian(params), jax.hessian(expected.value)(params)

    probabilities, *hessians = compute(fit)
    np.testing.assert_allclose(probabilities, expit(truths @ params[:3] + 0.3).mean(0), atol=0.003)
    np.testing.assert_allclose(*hessians, atol=1e-5)


@pytest.mark.parametrize(("classes", "tolerance"), [(2, 0.003), (4, 0.03)])
def test_softmax_probabilities_are_close_to_monte_carlo(classes, tolerance):
    fit, truths = datafit(LatentSoftmax, np.zeros((classes, 12)))
    params = np.random.default_rng(1).normal(size=(classes, 4))
    expected = softmax(truths @ params[:, :3].T + params[:, 3], axis=-1).mean(axis=0)
    logits = jax.jit(LatentSoftmax.logits)
    np.testing.assert_allclose(softmax(logits(fit, params).T, axis=1), expected, atol=tolerance)
    means = fit.features.values
    draws = Columns((truths - means).transpose(0, 2, 1), np.arange(3))
    drawn = Posterior(means, np.zeros((0, 3)), np.zeros((1, 0, 1)), deviations=draws)
    fit = dataclasses.replace(fit, posterior=drawn, roots=Roots.of(drawn))
    np.testing.assert_allclose(softmax(logits(fit, params).T, axis=1), expected, atol=1e-4)


def test_higher_derivatives_match_finite_differences(x64):
    """They come from a recurrence, not from automatic differentiation."""
    point, step = np.array([-0.7, 1.3]), 1e-5
    second = jax.jit(jax.hessian(lambda at: latent_loss(at[0], at[1], 1.0)))
    first = jax.jit(jax.grad(lambda at: latent_loss(at[0], at[1], 1.0)))
    for function, derivative in ((first, second), (second, jax.jit(jax.jacfwd(second)))):
        slopes = [function(point + each) - function(point - each) for each in step * np.eye(2)]
        np.testing.assert_allclose(derivative(point), np.stack(slopes) / (2 * step), atol=1e-8)
