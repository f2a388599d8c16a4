import ast
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads
from programs import batched_lapack_calls, lower

from ulr_jax import linalg

_HALVES = np.random.default_rng(0).normal(size=(2, 3, 4, 9))
MATRICES = _HALVES @ _HALVES.mT
REFERENCES = {
    linalg.cholesky: np.linalg.cholesky,
    linalg.inverse_root: lambda a: np.linalg.inv(np.linalg.cholesky(a)),
    linalg.inverse: np.linalg.inv,
}
each_function = pytest.mark.parametrize("function", REFERENCES, ids=lambda f: f.__name__)
each_library = pytest.mark.parametrize("convert", [np.asarray, jnp.asarray], ids=["numpy", "jax"])


@pytest.fixture(autouse=True)
def _strict(x64):
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        yield


@each_library
@each_function
def test_bad_matrices_give_nan_and_spare_the_others(function, convert):
    matrices, expected = MATRICES.copy(), REFERENCES[function](MATRICES)
    matrices[0, 0, 2, 2], matrices[0, 1, 0, 0], matrices[0, 2, 0, 1] = -1, np.inf, np.nan
    expected[0] = np.nan
    result = function(convert(matrices))
    assert isinstance(result, np.ndarray) == (convert is np.asarray)
    np.testing.assert_allclose(result, expected, atol=1e-12)
    assert function(convert(np.zeros((3, 0, 0)))).shape == (3, 0, 0)


@each_library
def test_an_inverse_keeps_its_digits_on_any_scale(convert):
    scales = np.outer(*[[1e-15, 1, 1e15, 1e3]] * 2)
    result = np.asarray(linalg.inverse(convert((MATRICES * scales).astype(np.float32))))
    assert result.dtype == np.float32
    np.testing.assert_allclose(result * scales, np.linalg.inv(MATRICES), atol=1e-5)


@each_library
def test_eigenvectors_rebuild_the_matrix(convert):
    matrices = MATRICES.copy()
    matrices[0, :, 1, 2] = np.inf
    values, vectors = map(np.asarray, linalg.eigh(convert(matrices)))
    assert np.isnan(values[0]).all() and np.isnan(vectors[0]).all()
    np.testing.assert_allclose((vectors * values[..., None, :] @ vectors.mT)[1], MATRICES[1])


def test_one_matrix_solves_for_many_vectors():
    result = jax.vmap(linalg.solve, (None, 1))(MATRICES[0, 0], _HALVES[0, 1])
    np.testing.assert_allclose(result.T, np.linalg.solve(MATRICES[0, 0], _HALVES[0, 1]))


def test_derivatives_are_right_and_never_batch_lapack():
    def function(a):
        return jnp.stack([each(a) for each in (*REFERENCES, linalg.general_inverse)])

    check_grads(jax.jit(function), (jnp.asarray(MATRICES[0]),), order=2, eps=1e-5)
    second = jax.hessian(lambda a: jnp.sin(function(a)).sum() + linalg.eigh(a)[0].sum())
    assert not batched_lapack_calls(lower(jax.vmap(jax.vmap(second)), MATRICES))


def test_the_check_sees_a_batched_call():
    assert batched_lapack_calls(lower(jax.vmap(jnp.linalg.cholesky), MATRICES[0]))
    assert not batched_lapack_calls(lower(jnp.linalg.cholesky, MATRICES[0, 0]))


def test_accelerators_keep_batched_calls():
    traced = jax.jit(jax.vmap(linalg.inverse)).trace(MATRICES)
    assert "stablehlo.while" not in traced.lower(lowering_platforms=("tpu",)).as_text()


def test_no_other_module_names_linear_algebra():
    def names(node):
        if isinstance(node, ast.Import):
            return [alias.name for alias in node.names]
        if isinstance(node, ast.ImportFrom):
            return [f"{node.module}.{alias.name}" for alias in node.names]
        return [ast.unparse(node)] if isinstance(node, ast.Attribute) else []

    found = [
        (path.name, name)
        for path in Path(linalg.__file__).parent.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        for name in names(node)
        if "linalg" in name.split(".")[1:]
        and not name.startswith(("np.", "numpy.", "scipy.", "ulr_jax."))
    ]
    assert {file for file, _ in found} == {"linalg.py"}, found
