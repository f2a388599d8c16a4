"""Data that is read a block at a time."""

import numpy as np
import optax
import pandas as pd
import pytest
from cases import relative_error, simulate
from numpy.testing import assert_allclose

import ulr_jax as ulr

X, Y = simulate(rows=90_000, columns=4)


@pytest.mark.parametrize(
    "options", [{}, {"l1": 0.05, "standardize": True, "class_weight": "balanced"}]
)
@pytest.mark.slow
def test_memory_map_reaches_the_same_optimum_in_a_few_passes(tmp_path, options):
    order = np.argsort(Y)
    x, y = X[order] + [2460000, 0, 0, 0], 2 * Y[order] - 1
    np.save(tmp_path / "x.npy", x)
    blocks, passes = ulr.array_blocks(np.load(tmp_path / "x.npy", mmap_mode="r"), y, rows=8000), []
    model = ulr.fit_blocks(lambda: passes.append(1) or blocks(), **options)
    expected = ulr.fit(x, y, **options)
    assert model.converged
    assert relative_error(model.coef, expected.coef) < 1e-4
    assert_allclose(ulr.predict_proba(model, x), ulr.predict_proba(expected, x), atol=1e-4)
    assert len(passes) <= 8


def test_weighted_named_blocks_of_several_classes():
    x, y = simulate(rows=300, classes=3)
    frame, weights = pd.DataFrame(x, columns=list("abcde")), np.arange(300) % 3
    blocks = [
        (frame[:100], y[:100], weights[:100]),
        (frame[100:][list("edcba")], y[100:], weights[100:]),
    ]
    model = ulr.fit_blocks(blocks, l2=0.01, num_classes=3)
    assert model.feature_names == tuple("abcde")
    assert (
        relative_error(model.coef, ulr.fit(x, y, weights=weights, l2=0.01, num_classes=3).coef)
        < 1e-3
    )


def test_parquet_row_groups(tmp_path):
    pytest.importorskip("pyarrow")
    frame = pd.DataFrame(X, columns=list("abcd"), index=np.arange(len(Y))[::-1] ** 2)
    frame.assign(sick=Y).to_parquet(tmp_path / "rows.parquet", row_group_size=7000)
    model = ulr.fit_blocks(ulr.files.parquet_blocks(tmp_path / "rows.parquet", "sick"))
    assert model.feature_names == tuple("abcd")
    assert relative_error(model.coef, ulr.fit(X, Y).coef) < 1e-4
    with pytest.raises(ValueError, match=r"rows\.parquet.*no column 'ill'"):
        ulr.files.parquet_blocks(tmp_path / "rows.parquet", "ill")


def test_bad_sources():
    good, bad = (X[:50], Y[:50]), X[:50].copy()
    bad[3, 1] = np.nan
    shrinking = [[good], [good, good]]
    for source, message in [
        ([good, (bad, Y[:50])], "starts at row 50, holds nan at row 3, column 1"),
        ([good, (X[:50, :2], Y[:50])], r"block 1 must have shape \(rows, 4\)"),
        ([good, (X[:50], 2 * Y[:50])], "3 distinct values"),
        (iter([good]), "several times"),
        ([], "no rows"),
        (shrinking.pop, "100 rows at first, and then 50"),
    ]:
        with pytest.raises(ValueError, match=message):
            ulr.fit_blocks(source)


@pytest.mark.parametrize("optimiser", [optax.adam(0.05), optax.sgd(0.3, momentum=0.9)])
def test_stream_comes_close(optimiser):
    x = X * [1e4, 1, 1e-3, 1] + 2000
    model = ulr.fit_stream(ulr.array_blocks(x, Y + 1, rows=256)(), optimiser)
    assert model.status is ulr.Status.STOPPED_EARLY
    assert_allclose(ulr.predict_proba(model, x), ulr.predict_proba(ulr.fit(x, Y), x), atol=0.03)
    assert set(ulr.predict(model, x)) == {1, 2}


def test_stream_refuses_a_new_label():
    with pytest.raises(ValueError, match=r"y holds \[5\]"):
        ulr.fit_stream([(X[:256], Y[:256]), (X[:256], 5 * Y[:256])], optax.sgd(0.1))
