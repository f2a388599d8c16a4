"""Large batches give the same numbers with and without XLA's newer fusions on CPU.

A miscompiled sum of products would show only past a few thousand rows, and in a batch.
"""

import jax
import numpy as np
import pytest
from cases import relative_error, simulate

import ulr_jax as ulr

pytestmark = pytest.mark.skipif(jax.default_backend() != "cpu", reason="they are the CPU's fusions")
X, Y = simulate(rows=20_000, columns=3, classes=7)
KEY = jax.random.key(0)
PLAIN = {"xla_cpu_experimental_ynn_fusion_type": ""}


def scores(features):
    options = {"l2": 1e-3, "max_steps": 30, "num_classes": 7, "class_weight": "balanced"}
    return ulr.cross_validate(KEY, features, Y, **options).log_loss


def test_fusions_change_nothing():
    lowered = jax.jit(scores).lower(X.astype(np.float32))
    usual, plain = (lowered.compile(options)(X.astype(np.float32)) for options in (None, PLAIN))
    assert relative_error(usual, plain) < 1e-3
