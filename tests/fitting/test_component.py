"""The losses and `fit` as parts of a larger JAX program."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import optimize, special
from sklearn.linear_model import LogisticRegression

import ulr_jax as ulr

RNG = np.random.default_rng(0)
X = RNG.normal(size=(200, 3))
Y = (X @ [1.0, -1.0, 0.5] + RNG.logistic(size=200) > 0).astype(float)


def train(loss, params, optimiser, steps):
    def step(carry, _):
        params, state = carry
        value, grad = jax.value_and_grad(loss)(params)
        extra = {"value": value, "grad": grad, "value_fn": loss}
        with jax.numpy_dtype_promotion("standard"):  # optax mixes step counts with floats.
            updates, state = optimiser.update(grad, state, params, **extra)
        return (optax.apply_updates(params, updates), state), None

    optimiser = optax.with_extra_args_support(optimiser)
    return jax.lax.scan(step, (params, optimiser.init(params)), length=steps)[0][0]


def central_difference(function, point, direction, step=1e-5):
    def moved(sign):
        return function(jax.tree.map(lambda x, d: x + sign * step * d, point, direction))

    return float(moved(1) - moved(-1)) / (2 * step)


@pytest.mark.parametrize(
    ("optimiser", "steps"),
    [(optax.adam(0.05), 600), (optax.sgd(1.0, momentum=0.8), 200), (optax.lbfgs(), 20)],
    ids=["adam", "sgd", "lbfgs"],
)
def test_logistic_loss_trains_to_the_optimum(optimiser, steps):
    def loss(params):
        return ulr.logistic_loss(X @ params["coef"] + params["intercept"], Y).mean()

    params = train(loss, {"coef": jnp.zeros(3), "intercept": jnp.zeros(())}, optimiser, steps)
    reference = LogisticRegression(C=np.inf, tol=1e-10).fit(X, Y)
    np.testing.assert_allclose(params["coef"], reference.coef_[0], atol=1e-3)


def test_softmax_loss_trains_to_the_optimum():
    labels = (Y + (X[:, 2] > 0)).astype(int)

    def loss(coef):
        return ulr.softmax_loss(X @ coef.T, labels).mean() + jnp.sum(coef**2) / (2 * len(X))

    coef = train(loss, jnp.zeros((3, 3)), optax.adam(0.05), 1000)
    reference = LogisticRegression(fit_intercept=False, tol=1e-10).fit(X, labels)
    np.testing.assert_allclose(coef, reference.coef_, atol=1e-3)


def test_latent_loss_trains_to_the_optimum_of_the_integral():
    variance = np.linspace(0, 1, 200)[:, None] * np.ones(3)
    nodes, weights = np.polynomial.hermite_e.hermegauss(60)

    def by_quadrature(coef):
        logits = (X @ coef)[:, None] + np.sqrt(variance @ coef**2)[:, None] * nodes
        return -np.log(special.expit((2 * Y - 1)[:, None] * logits) @ weights).mean()

    def loss(coef):
        return ulr.latent_loss(X @ coef, variance @ coef**2, Y).mean()

    # The start has no variance, where a square root would have no derivative.
    coef = train(loss, jnp.zeros(3), optax.adam(0.05), 600)
    np.testing.assert_allclose(coef, optimize.minimize(by_quadrature, np.ones(3)).x, atol=2e-3)


def test_latent_last_layer_undoes_a_network_s_attenuation():
    rng = np.random.default_rng(1)
    context, estimate = rng.uniform(-2, 2, (4000, 1)), rng.normal(size=4000)
    sd = rng.uniform(0, 2, 4000)
    truth = estimate + sd * rng.normal(size=4000)
    y = 2 * truth + 2 * np.cos(2 * context[:, 0]) + rng.logistic(size=4000) > 0
    start = {"in": rng.normal(size=(1, 8)), "bias": rng.normal(size=(1, 8)), "out": np.zeros(8)}

    @jax.jit
    def slope(sd):
        def loss(params):
            hidden = jnp.tanh(context @ params["in"] + params["bias"])
            mean = hidden @ params["out"] + params["slope"] * estimate
            return ulr.latent_loss(mean, (params["slope"] * sd) ** 2, y).mean()

        return train(loss, start | {"slope": jnp.zeros(())}, optax.adam(0.05), 300)["slope"]

    assert float(slope(sd)) == pytest.approx(2, abs=0.25)
    assert slope(0 * sd) < 1.5


@pytest.mark.parametrize("options", [{}, {"l1": 0.02}], ids=["ridge", "elastic-net"])
@pytest.mark.slow
def test_fit_is_a_layer_with_the_right_gradient(x64, options):
    def loss(params):
        features = jnp.tanh(X @ params["embedding"])
        weights, l2 = jnp.exp(params["log_weights"]), jnp.exp(params["log_l2"])
        head = ulr.fit(features[:120], Y[:120], weights=weights, l2=l2, **options)
        return ulr.logistic_loss(ulr.predict_logit(head, features[120:]), Y[120:]).mean()

    rng = np.random.default_rng(2)
    params = {"embedding": rng.normal(size=(3, 4)), "log_weights": np.zeros(120), "log_l2": -3.0}
    params = jax.tree.map(jnp.asarray, jax.tree.map(np.asarray, params))
    value_and_grad = jax.jit(jax.value_and_grad(loss))
    before, gradient = value_and_grad(params)
    for name in params:
        direction = {key: (key == name) * rng.normal(size=params[key].shape) for key in params}
        expected = central_difference(lambda p: value_and_grad(p)[0], params, direction)
        assert float(optax.tree.vdot(gradient, direction)) == pytest.approx(expected, rel=1e-4)

    optimiser = optax.adam(0.03)
    state, update = optimiser.init(params), jax.jit(optimiser.update)
    for _ in range(30):
        gradient = value_and_grad(params)[1]
        with jax.numpy_dtype_promotion("standard"):
            updates, state = update(gradient, state)
        params = optax.apply_updates(params, updates)
    assert value_and_grad(params)[0] < before - 0.01
