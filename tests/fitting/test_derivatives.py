"""Derivatives of fits against finite differences, and closed forms against autodiff."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse as sp
from cases import simulate
from jax.experimental.sparse import BCOO
from numpy.testing import assert_allclose

import ulr_jax as ulr
from ulr_jax.likelihood.datafit import Objective
from ulr_jax.likelihood.logistic import Logistic
from ulr_jax.likelihood.softmax import Softmax
from ulr_jax.matrices.dense import DenseMatrix
from ulr_jax.population.fixed_point import fixed_point

X, Y = simulate(rows=60, columns=4)
pytestmark = pytest.mark.usefixtures("x64")


def check_derivative(function, point, modes=("forward", "reverse")):
    """Along one random direction, in which the differences move every argument at once."""
    rng = np.random.default_rng(0)
    point = jax.tree.map(jnp.asarray, point)
    direction = jax.tree.map(lambda leaf: leaf * rng.normal(size=leaf.shape), point)
    both = jax.jit(jax.value_and_grad(function, range(len(point))))
    ahead, behind = (
        both(*jax.tree.map(lambda p, d, h=h: p + h * d, point, direction))[0] for h in (1e-5, -1e-5)
    )
    expected = (ahead - behind) / 2e-5
    assert abs(expected) > 1e-5
    if "forward" in modes:
        assert_allclose(jax.jvp(jax.jit(function), point, direction)[1], expected, rtol=1e-4)
    assert_allclose(sum(map(jnp.vdot, both(*point)[1], direction)), expected, rtol=1e-4)


def digest(model):
    return jnp.sum(jnp.sin(model.coef)) + jnp.sum(jnp.cos(model.intercept))


@pytest.mark.parametrize("solver", ["newton", "newton-cg", "nonlinear-cg", "proximal-newton"])
@pytest.mark.slow
def test_by_features_weights_and_penalties(solver):
    def function(x, weights, l1, l2):
        l1 = l1 if solver == "proximal-newton" else 0.0
        return digest(ulr.fit(x, Y, weights=weights, l1=l1, l2=l2, standardize=True, solver=solver))

    check_derivative(function, (X, np.linspace(0.5, 2, 60), 0.05, 0.02))


@pytest.mark.parametrize("multiclass", ["softmax", "vote"])
@pytest.mark.slow
def test_multiclass(multiclass):
    x, y = simulate(rows=60, columns=4, classes=3)
    check_derivative(
        lambda x, l2: digest(ulr.fit(x, y, l2=l2, num_classes=3, multiclass=multiclass)),
        (x, 0.05),
        modes=(),
    )


def test_firth():
    check_derivative(lambda x: digest(ulr.fit(x, Y, firth=True)), (X,), modes=())


@pytest.mark.slow
def test_by_sparse_values():
    pattern = BCOO.from_scipy_sparse(sp.coo_array(np.where(abs(X) > 1, X, 0)))

    def function(values, l2):
        x = BCOO((values, pattern.indices), shape=X.shape)
        return digest(ulr.fit(x, Y, l2=l2, solver="newton-cg"))

    check_derivative(function, (pattern.data, 0.05))


def test_second_derivative():
    check_derivative(jax.grad(lambda l2: digest(ulr.fit(X, Y, l2=l2))), (0.05,), modes=())


@pytest.mark.slow
def test_cross_validated_loss():
    def function(l2, factor):
        options = {"l2": l2, "penalty_factor": factor, "folds": 4, "repeats": 4}
        return ulr.cross_validate(jax.random.key(0), X, Y, **options).log_loss.mean()

    check_derivative(function, (0.05, np.ones(4)), modes=())


@pytest.mark.parametrize("classes", [None, 3])
def test_closed_forms_match_autodiff(classes):
    x, y = simulate(rows=2500, columns=4, classes=classes)
    rng = np.random.default_rng(0)
    kind, targets = (Softmax, np.eye(3)[y].T) if classes else (Logistic, 1.0 * y)
    loss = kind(DenseMatrix(jnp.asarray(x)), targets, rng.dirichlet(np.ones(2500)), None)
    params, vector = jnp.asarray(rng.normal(size=(2, *targets.shape[:-1], 5)))

    def everything(owner):
        product = owner.hessian_product(loss, params)(vector)
        return *owner.value_and_grad(loss, params), owner.hessian(loss, params), product

    for closed, automatic in zip(
        *(jax.jit(lambda o=o: everything(o))() for o in (kind, Objective)), strict=True
    ):
        assert_allclose(closed, automatic, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("size", [5, 60], ids=["by its Jacobian", "by iteration"])
def test_the_limit_of_a_fixed_point(size, x64):
    rng = np.random.default_rng(0)
    matrix, shift = rng.normal(size=(size, size)) / (2 * size**0.5), rng.normal(size=size)

    def update(point, shift):
        image = matrix @ point + shift
        return image, jnp.mean((image - point) ** 2)

    def limit(shift):
        return fixed_point(update, jnp.zeros(size), shift, 0.0)[0]

    expected = np.linalg.inv(np.eye(size) - matrix)
    for jacobian in (jax.jacfwd, jax.jacrev):
        assert_allclose(jax.jit(jacobian(limit))(shift), expected, atol=1e-8)
