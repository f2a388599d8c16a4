"""The products of a matrix so large that a CPU takes them another way."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from ulr_jax.matrices.dense import DenseMatrix

RNG = np.random.default_rng(0)
X = RNG.normal(size=(300, 500)).astype(np.float32)


@pytest.mark.parametrize(("name", "matrix"), [("dot", X), ("transpose_dot", X.T)])
def test_products_batches_and_derivatives_match_numpy(name, matrix):
    def product(x, vector):
        return getattr(DenseMatrix(x), name)(vector)

    vectors = RNG.normal(size=(3, matrix.shape[1])).astype(np.float32)
    expected = vectors @ matrix.T.astype(float)
    assert_allclose(jax.jit(product)(X, vectors[0]), expected[0], atol=2e-4)
    for size in (1, 3):
        assert_allclose(jax.vmap(product, (None, 0))(X, vectors[:size]), expected[:size], atol=2e-4)
    stacked = jax.vmap(product, (0, None))(np.stack([X, -X]), vectors[0])
    assert_allclose(stacked, [expected[0], -expected[0]], atol=2e-4)
    gradient = jax.grad(lambda vector: product(X, vector).sum())(vectors[0])
    assert_allclose(gradient, matrix.sum(axis=0), atol=2e-4)


def test_a_program_for_a_gpu_keeps_full_precision():
    product = jax.jit(lambda x: DenseMatrix(x).dot(x[0]))
    text = jax.export.export(product, platforms=("cuda",))(X).mlir_module()
    assert text.count("dot_general %") == text.count("[HIGHEST, HIGHEST]") == 1
