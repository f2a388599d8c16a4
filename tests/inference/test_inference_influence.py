"""The summary names the rows that decide a coefficient."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.special import expit

import ulr_jax as ulr
from ulr_jax import programs

RANDOM = np.random.default_rng(3)
X = RANDOM.normal(size=(80, 2))
Y = (RANDOM.random(80) < expit(X @ [1.2, -0.5])).astype(int)
POSITIVE, NEGATIVE = np.flatnonzero(Y), np.flatnonzero(1 - Y)


def summarise(X, y=Y, **options):
    return ulr.summary(ulr.fit(X, y, **options), X, y, weights=options.get("weights"))


def reference(X, y=Y, without=()):
    return sm.Logit(np.delete(y, without), sm.add_constant(np.delete(X, without, 0))).fit(disp=0)


def coded(rows, code=-999.0):
    cells = X.copy()
    cells[rows, 0] = code
    return cells


def test_ordinary_data_need_no_refit():
    model = ulr.fit(X, Y)
    with programs.recorded() as calls:
        assert ulr.summary(model, X, Y).influential == ()
    assert [call.name for call in calls if call.name != "params_in"] == ["_measure"]


@pytest.mark.parametrize("count", [1, 2, 20])
def test_codes_are_named_however_many_mask_each_other(count):
    rows = np.sort(np.c_[POSITIVE[:10], NEGATIVE[:10]].ravel()[:count])
    (found,) = summarise(coded(rows)).influential
    assert (found.rows.tolist(), found.column) == (rows.tolist(), 0)
    assert_allclose(found.coef, reference(X, without=rows.tolist()).params[1:], rtol=1e-3)


def test_a_far_cell_that_moves_nothing_is_not_named():
    assert summarise(coded(NEGATIVE[:2])).influential == ()


def test_codes_among_error_bars_are_named_by_their_labels():
    rows = [POSITIVE[0], NEGATIVE[0]]
    frame = pd.DataFrame(coded(rows), np.arange(80) + 102, ["dose", "age"])
    frame.iloc[-1, 0] = np.nan
    result = summarise(ulr.Gaussian(frame, [0.3, 0]))
    first, second = sorted(frame.index[rows])
    assert result.notes[0].startswith(f"In rows {first}, {second}, dose is -999, far from all")


def test_single_rows_are_those_that_deleting_each_would_find():
    cells = X.copy()
    cells[POSITIVE[0]] = -4.5, 2.5
    whole = reference(cells)
    moves = [abs(reference(cells, without=row).params - whole.params) for row in range(80)]
    expected = np.flatnonzero((moves / whole.bse)[:, 1:].max(axis=1) > 1)
    result = summarise(cells)
    assert [each.rows[0] for each in result.influential] == expected.tolist() == [POSITIVE[0]]
    assert result.notes[0].startswith(f"Without row {POSITIVE[0]}, the coefficient of x0 moves")
