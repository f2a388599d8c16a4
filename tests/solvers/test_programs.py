"""No main program holds what hangs, or is miscompiled, in jaxlib's CPU backend."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from programs import batched_lapack_calls, lower

import ulr_jax as ulr


def test_a_batch_of_fits_makes_no_batched_lapack_call():
    """`test_linalg` checks that every other program's calls go through the same guard."""

    def program(x, y):
        return ulr.bootstrap(jax.random.key(0), x, y, draws=20, l1=1e-3).coef

    X, y = jax.ShapeDtypeStruct((20_000, 3), np.float32), jax.ShapeDtypeStruct((20_000,), np.int32)
    assert not batched_lapack_calls(lower(program, X, y))


@pytest.mark.parametrize(
    ("terms", "shapes"),
    [
        (jnp.multiply, [(3, 7, 5000), (3, 1, 1)]),
        (lambda a, b: jnp.square(jnp.matmul(a, b.T, precision="highest")), [(3, 3), (40_000, 3)]),
    ],
)
def test_fused_sums_of_products_are_right(terms, shapes):
    """jaxlib 0.10 gets these wrong, which is why it is not supported."""
    arrays = [np.random.default_rng(0).random(shape, np.float32) for shape in shapes]
    fused = jax.jit(lambda *arrays: terms(*arrays).sum(axis=0))(*arrays)
    np.testing.assert_allclose(fused, np.asarray(terms(*arrays)).sum(axis=0), rtol=1e-5)
