"""Large batches give the same numbers with and without XLA's newer fusions on CPU.

A miscompiled sum of products would show only past a few thousand rows, and in a batch.
"""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from cases import relative_error, simulate

import ulr_jax as ulr

pytestmark = pytest.mark.skipif(jax.default_backend() != "cpu", reason="they are the CPU's fusions")
X, Y = simulate(rows=20_000, columns=3, classes=7)
KEY = jax.random.key(0)
PLAIN = {"xla_cpu_experimental_ynn_fusion_type": ""}


def scores(features, y, **options):
    return ulr.cross_validate(KEY, features, y, l2=1e-3, max_steps=30, **options).log_loss


def slopes_by_scale(features, y, **options):
    def slope(scale):
        return ulr.fit(features(scale), y, l2=1e-3, max_steps=30, **options).coef.ravel()[0]

    return jnp.stack(jax.vmap(jax.value_and_grad(slope))(jnp.linspace(0.9, 1.1, 3)))


PROGRAMS = {
    "softmax": lambda x: scores(x, Y, num_classes=7, class_weight="balanced"),
    "latent": lambda x: slopes_by_scale(lambda s: ulr.Gaussian(x, s * abs(x) / 5), Y < 3),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_fusions_change_nothing(name, one_normal):
    # Rounding can lead a mixture to another optimum.
    lowered = jax.jit(PROGRAMS[name]).lower(X.astype(np.float32))
    usual, plain = (lowered.compile(options)(X.astype(np.float32)) for options in (None, PLAIN))
    assert relative_error(usual, plain) < 1e-3
