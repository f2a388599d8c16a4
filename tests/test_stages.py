"""Which calls share their compiled stages, how large those are, and how many stay alive."""

import gc

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from programs import compiled_text, kernel_count

import ulr_jax as ulr
from tests.cases import simulate
from ulr_jax import programs
from ulr_jax.programs import recorded, stage

KEY = jax.random.key(0)
X, Y = simulate(rows=250, columns=6)
SD = np.random.default_rng(0).uniform(0.1, 0.4, X.shape)
NOISY = ulr.Gaussian(X, SD)


def compiled_by(call):
    with recorded() as calls:
        call()
    return [each.name for each in calls if each.new]


def test_small_changes_to_a_plain_fit_compile_nothing():
    ulr.predict_proba(ulr.fit(X, Y), X)

    def variations():
        ulr.predict_proba(ulr.fit(X[1:], Y[1:]), X[:-9])
        ulr.fit(X[:, :4], Y)
        ulr.fit(X, Y, weights=1 + Y, l2=0.1, standardize=True, tol=1e-3)

    assert compiled_by(variations) == []


def test_small_changes_to_a_corrected_fit_compile_nothing():
    ulr.fit(NOISY, Y)

    def variations():
        ulr.fit(NOISY[1:], Y[1:])
        ulr.fit(NOISY, Y, weights=1 + Y, l2=0.1, standardize=True)
        ulr.fit(ulr.Gaussian(np.where(X[0, 0] == X, np.nan, X), SD), Y)

    assert compiled_by(variations) == []


@pytest.mark.parametrize(
    "batch",
    [
        lambda: ulr.cross_validate(KEY, NOISY, Y, folds=3),
        lambda: ulr.bootstrap(KEY, NOISY, Y, draws=3),
        lambda: ulr.path(NOISY, Y, l2=[0.1, 0.01]),
    ],
)
def test_corrected_batches_reuse_the_stages_of_a_single_fit(batch):
    with recorded() as single:
        ulr.fit(NOISY, Y)
    assert not {each.name for each in single} & set(compiled_by(batch))


def test_a_summary_without_one_row_compiles_nothing():
    ulr.summary(ulr.fit(X, Y), X, Y)
    assert compiled_by(lambda: ulr.summary(ulr.fit(X[1:], Y[1:]), X[1:], Y[1:])) == []


def test_a_summarys_plain_fit_runs_on_the_corrected_stages_and_equals_one_of_its_own():
    model = ulr.fit(NOISY, Y)
    ulr.summary(model, NOISY, Y, plain=False)
    tables = []
    assert compiled_by(lambda: tables.append(ulr.summary(model, NOISY, Y).plain)) == []
    own = ulr.summary(ulr.fit(X, Y), X, Y)
    for name in ("coef", "se", "covariance", "log_likelihood"):
        assert_allclose(getattr(tables[0], name), getattr(own, name), rtol=1e-3, atol=1e-5)
    assert_allclose(ulr.predict_proba(tables[0].model, X), ulr.predict_proba(own.model, X), 1e-3)


@pytest.mark.parametrize(
    ("call", "stages", "kernels"),
    [
        (lambda: ulr.fit(X, Y), 1, 125),
        (lambda: ulr.fit(NOISY, Y), 1, 190),
        (lambda: ulr.cross_validate(KEY, X, Y, l2=0.01, repeats=10), 1, 350),
    ],
    ids=["plain", "corrected", "cross-validation"],
)
def test_budgets(call, stages, kernels):
    """A first call waits some milliseconds for each kernel."""
    with recorded() as calls:
        call()
    found = len(calls), sum(kernel_count(compiled_text(each.lower())) for each in calls)
    assert found[0] <= stages and found[1] <= kernels, found


def test_new_values_do_not_trace_again():
    @jax.jit
    @chex.assert_max_traces(n=1)
    def slopes(l2, standardize):
        return ulr.fit(X, Y, l2=l2, standardize=standardize).coef

    for l2, standardize in [(0.1, True), (1.0, False)]:
        expected = ulr.fit(X, Y, l2=l2, standardize=standardize).coef
        assert_allclose(slopes(l2, standardize), expected, atol=1e-4)


class TestVariants(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True, with_device=True)
    def test_a_fit_and_its_predictions(self):
        mean = self.variant(lambda x, y: ulr.predict_proba(ulr.fit(x, y), x).mean())(X, Y)
        assert_allclose(mean, Y.mean(), atol=1e-5)  # The intercept's score equation.


def test_fits_of_many_sizes_need_few_programs():
    x, y = simulate(rows=1000, columns=8)

    def many():
        for rows in range(60, 1000, 3):
            ulr.fit(x[:rows, : 1 + rows % 8], y[:rows], l2=0.01)

    assert len(compiled_by(many)) <= 7


def test_old_programs_are_freed_and_the_callers_are_not(monkeypatch):
    monkeypatch.setattr(programs, "MAX_PROGRAMS", 4)
    monkeypatch.setattr(programs, "_programs", type(programs._programs)())
    own = jax.jit(chex.assert_max_traces(lambda x: x + 1, n=1))
    total = stage(lambda x: jnp.sin(x).sum())
    own(1.0)

    def maps_after(sizes):
        for size in sizes:
            total(np.ones(size, np.float32))
        gc.collect()
        return programs.memory_maps()

    before = maps_after(range(1, 9))
    # Each program that stayed would hold several maps.
    assert maps_after(range(9, 49)) - before < 40
    assert compiled_by(lambda: maps_after([48, 1])) == ["<lambda>"]
    assert own(2.0) == 3
