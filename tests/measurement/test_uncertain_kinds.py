"""The containers: shapes, names, selection, and what they refuse."""

import pickle

import jax
import numpy as np
import pandas as pd
import pytest

import ulr_jax as ulr
from ulr_jax.fitting import plain_features, scale_features
from ulr_jax.fitting.diagnosis import explain_features
from ulr_jax.measurement.values import is_usable

VALUES = np.arange(8.0).reshape(4, 2)
STACK = VALUES[..., None] + [-1, 0, 1]
KINDS = {
    "scalar sd": lambda names: ulr.Gaussian(VALUES, 0.5, names=names),
    "column sd": lambda names: ulr.Gaussian(VALUES, [0, 1], names=names),
    "cell sd": lambda names: ulr.Gaussian(VALUES, VALUES, names=names),
    "shared cov": lambda names: ulr.Gaussian(VALUES, cov=[[1, 0.5], [0.5, 2]], names=names),
    "row cov": lambda names: ulr.Gaussian(VALUES, cov=VALUES[..., None] * np.eye(2), names=names),
    "bars": lambda names: ulr.Gaussian(VALUES, sd_low=VALUES, sd_high=[1, 2], names=names),
    "replicates": lambda names: ulr.Replicates(STACK, names),
    "interval": lambda names: ulr.Interval(VALUES - 1, VALUES + 1, names),
    "draws": lambda names: ulr.Draws(STACK, names, used_label=False),
}


@pytest.mark.parametrize("make", KINDS.values(), ids=KINDS)
def test_rows_and_columns_are_selected_alone_and_joined(make):
    X = make(["a", "b"])
    assert (X.shape, len(X), X.columns) == ((4, 2), 4, ("a", "b"))
    joined = ulr.join(pd.DataFrame({"c": [9.0, 8, 7, 6]}), X)[["b", "c", "a"]]
    expected = np.c_[VALUES[:, 1], [9, 8, 7, 6], VALUES[:, 0]]
    for rows in (slice(1, 3), [3, 0, 0], np.array([True, False, True, False])):
        np.testing.assert_array_equal(plain_features(joined[rows]), expected[rows])
        assert is_usable(joined[rows, ...])
    np.testing.assert_array_equal(plain_features(joined[["a", "c"]]), expected[:, [2, 1]])
    again = pickle.loads(pickle.dumps(joined))
    assert jax.tree.structure(again) == jax.tree.structure(joined)
    assert jax.tree.map(lambda _: None, X).columns == ("a", "b")


def test_selection_carries_the_errors_along():
    X = ulr.Gaussian(VALUES, cov=[[1, 0.5], [0.5, 2]], names=["a", "b"])
    assert X[["b", "a"]][:2].cov.tolist() == [[2, 0.5], [0.5, 1]]
    assert KINDS["cell sd"](["a", "b"])[["b"]][[2]].sd.tolist() == [[5]]


def test_errors_in_a_data_frame_are_matched_by_name():
    table = pd.DataFrame(VALUES, columns=["a", "b"])
    assert ulr.Gaussian(table, pd.Series({"b": 2.0, "a": 1.0})).sd.tolist() == [1, 2]
    np.testing.assert_array_equal(ulr.Interval(table, table[["b", "a"]]).high, VALUES)


def test_long_form_keeps_order_and_digits():
    readings = pd.DataFrame({"day": 2460000 + np.array([0.1, 0.2, 0.3, 0.4])})
    X, ids = ulr.Replicates.from_long(["z", "a", "z", "z"], readings)
    assert ids.tolist() == ["z", "a"] and X.columns == ("day",)
    expected = [[0.1, 0.3, 0.4], [0.2, np.nan, np.nan]]
    np.testing.assert_allclose(X.readings[:, 0] - 2460000, expected, atol=1e-8)


def test_plain_features_take_midpoints_limits_and_means():
    low, high = np.array([[0, -np.inf, 5, np.nan]]).T, np.array([[2, 3, np.inf, np.nan]]).T
    assert plain_features(ulr.Interval(low, high))[:, 0].tolist() == [1, 3, 5, 3]


def test_exact_columns_and_shared_errors_take_the_cheap_path():
    cells = scale_features(ulr.Gaussian(VALUES, np.tile([0, 0.5], (4, 1))), None, "latent")[0]
    assert cells.noisy == (1,) and cells.sd.shape == (1, 1)
    assert scale_features(ulr.Interval(VALUES, VALUES), None, "latent")[0].ends is None


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ulr.Gaussian(VALUES), "needs sd, or cov"),
        (lambda: ulr.Gaussian(VALUES, np.ones(4)), r"\(2,\) or \(4, 2\), got \(4,\)"),
        (lambda: ulr.Gaussian(VALUES[:, 0], 1), r"value\[:, None\]"),
        (lambda: ulr.Gaussian(VALUES, 1, error="other"), "berkson"),
        (lambda: ulr.Gaussian(VALUES, 1, names=["a", "a"]), "twice"),
        (lambda: ulr.Replicates(VALUES), "repeats"),
        (lambda: ulr.Replicates.from_long([1, np.nan], [1, 2]), "no id at row 1"),
        (lambda: ulr.Interval(VALUES, VALUES[:2]), "shape of low"),
        (lambda: ulr.join(VALUES, VALUES[:2]), "equal numbers of rows"),
        (
            lambda: ulr.fit(ulr.Draws(STACK, used_label=False), [0, 1, 0, 1], method="simex"),
            "classical",
        ),
        (lambda: ulr.fit(ulr.Gaussian(VALUES, 1), [0, 1, 0, 1], method="pdf-mass"), "samples"),
        (lambda: ulr.fit(VALUES, [0, 1, 0, 1], method="latent"), "needs uncertain"),
    ],
)
def test_wrong_shapes_and_options_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def spoil(array, value):
    array = np.array(array, float)
    array[2, 1] = value
    return array


@pytest.mark.parametrize(
    ("part", "message"),
    [
        (ulr.Gaussian(VALUES, spoil(VALUES, -1)), "sd holds -1.0"),
        (ulr.Gaussian(VALUES, spoil(VALUES, np.nan)), "sd holds nan"),
        (ulr.Gaussian(spoil(VALUES, np.inf), 1), "value holds inf"),
        (ulr.Gaussian(VALUES, sd_low=spoil(VALUES, -2), sd_high=1), "sd_low holds -2.0"),
        (ulr.Interval(spoil(VALUES, 99), VALUES), "low holds 99.0"),
        (ulr.Interval(VALUES, spoil(VALUES, np.nan)), "high holds nan"),
        (ulr.Replicates(spoil(STACK, np.inf)), "readings holds inf"),
        (ulr.Draws(spoil(STACK, np.nan), used_label=False), "draws holds nan"),
        (spoil(VALUES, np.nan), "X holds nan"),
    ],
)
def test_a_bad_cell_is_named(part, message):
    X = ulr.join(VALUES, part)
    assert not is_usable(X)
    with pytest.raises(ValueError, match=rf"{message} at row 2, column 3 \('d'\)"):
        explain_features(X, "latent", tuple("abcd"))


@pytest.mark.parametrize(
    ("cov", "message"), [([[1, 2], [2, 1]], "semi-definite"), ([[1, 0.5], [0, 1]], "symmetric")]
)
def test_a_bad_covariance_is_refused(cov, message):
    with pytest.raises(ValueError, match=message):
        explain_features(ulr.Gaussian(VALUES, cov=cov), "latent", None)
