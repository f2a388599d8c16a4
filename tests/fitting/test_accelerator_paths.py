"""The layouts and block sizes that accelerators get give the same results, run here."""

import jax
import numpy as np
import pytest
import scipy.sparse as sp
from cases import relative_error, simulate

import ulr_jax as ulr

X, Y = simulate(rows=150, columns=40)
THIN = (X * (abs(X) > 2)).astype(np.float32)
KEY = jax.random.key(0)

PROGRAMS = {
    "sparse": lambda: ulr.fit(sp.csr_array(THIN), np.c_[Y, 1 - Y], l2=0.01).coef,
    "ones": lambda: ulr.fit(sp.csr_array(THIN != 0, dtype=np.float32), Y, l2=0.01).coef,
    "sweep": lambda: ulr.sweep(KEY, X[:, :3], Y, w=0.5, repeats=6, folds=3).log_loss,
}


def pretend(monkeypatch, platform):
    monkeypatch.setattr("ulr_jax.programs.default_platform", lambda: platform)


@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.slow
def test_same_results(name, monkeypatch):
    pretend(monkeypatch, "cpu")
    expected = PROGRAMS[name]()
    pretend(monkeypatch, "gpu")
    assert relative_error(PROGRAMS[name](), expected) < 1e-3


def test_a_malformed_matrix_is_refused(monkeypatch):
    pretend(monkeypatch, "gpu")
    matrix = sp.csr_array(THIN)
    matrix.indices[-1] = 40
    with pytest.raises(ValueError, match="column index 40"):
        ulr.SparseMatrix.from_scipy(matrix)
