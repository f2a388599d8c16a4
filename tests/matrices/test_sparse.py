"""Sparse features: products, formats, bad input, and agreement of all solvers on real data."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse as sp
from cases import objective, relative_error
from jax.experimental.sparse import BCOO, BCSR
from numpy.testing import assert_allclose
from sklearn.datasets import load_svmlight_file
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import ulr_jax as ulr
from ulr_jax.fitting import prepare
from ulr_jax.fitting.training import penalised_problem, training_set
from ulr_jax.matrices import layout
from ulr_jax.solvers.descent import descend
from ulr_jax.solvers.projected_cg import ProjectedCG


def awkward(seed=0, rows=120, columns=300):
    """Empty rows, one full row, unused columns and very unequal scales."""
    rng = np.random.default_rng(seed)
    dense = rng.normal(size=(rows, columns)) * (rng.random((rows, columns)) < 0.04)
    dense[5], dense[7:12], dense[:, -20:] = rng.normal(size=columns), 0, 0
    y = dense @ rng.normal(size=columns) + rng.logistic(size=rows) > 0
    return dense * np.where(np.arange(columns) % 50 == 0, 100, 1), y.astype(int)


DENSE, Y = awkward()
CSR = sp.csr_array(DENSE)


@pytest.mark.parametrize(
    "dense", [DENSE, 1.0 * (DENSE != 0), np.c_[DENSE, DENSE[:, 0] + 50], 0 * DENSE]
)
def test_products(dense):
    matrix, rng = ulr.SparseMatrix.from_scipy(sp.csr_array(dense)), np.random.default_rng(0)
    right, left = rng.normal(size=(2, 3, dense.shape[1])), rng.normal(size=len(dense))
    assert_allclose(jax.jit(jax.vmap(jax.vmap(matrix.dot)))(right), right @ dense.T, atol=2e-4)
    assert_allclose(jax.jit(matrix.transpose_dot)(left), left @ dense, atol=2e-4, rtol=1e-5)


@pytest.mark.parametrize("dense", [DENSE, 1.0 * (DENSE != 0), DENSE[5:6], DENSE[:, :1]])
def test_threads_give_the_same_layout(dense, monkeypatch):
    expected = ulr.SparseMatrix.from_scipy(sp.csr_array(dense))
    monkeypatch.setattr(layout, "thread_count", lambda cells: 8)
    threaded = ulr.SparseMatrix.from_scipy(sp.csr_array(dense))
    jax.tree.map(np.testing.assert_array_equal, threaded, expected)


@pytest.mark.slow
def test_every_format_gives_the_dense_fit():
    expected = ulr.fit(DENSE, Y, l2=0.01, solver="newton")
    halves = sp.coo_array(CSR / 2)
    repeated = sp.coo_array((np.tile(halves.data, 2), np.tile(halves.coords, 2)), CSR.shape)
    padded = BCOO.fromdense(DENSE, nse=CSR.nnz + 9)
    kinds = [CSR.asformat(name) for name in ("csr", "csc", "coo", "lil", "dok", "bsr")]
    for matrix in (*kinds, sp.csr_matrix(DENSE), repeated, padded, BCSR.fromdense(DENSE)):
        model = ulr.fit(matrix, Y, l2=0.01)
        assert relative_error(model.coef, expected.coef) < 1e-3
        assert_allclose(
            ulr.predict_proba(expected, matrix), ulr.predict_proba(model, DENSE), atol=1e-3
        )
    assert repeated.nnz == 2 * CSR.nnz
    traced = jax.jit(lambda matrix: ulr.fit(matrix, Y, l2=0.01).coef)
    assert relative_error(traced(padded), expected.coef) < 1e-3
    assert relative_error(traced(ulr.SparseMatrix.from_scipy(CSR)), expected.coef) < 1e-3


@pytest.mark.parametrize(
    "options",
    [
        {"l2": [0.1, 0.01]},
        {"l1": [0.02, 0.005], "l2": 1e-3},
        {"l2": 0.1, "standardize": True, "solver": "newton-cg"},
    ],
)
@pytest.mark.slow
def test_cross_validation_matches_dense(options):
    def logits(x, **more):
        return ulr.cross_validate(jax.random.key(0), x, Y, folds=3, **(options | more)).logits

    direct = {} if "l1" in options else {"solver": "newton"}
    assert relative_error(logits(CSR), logits(DENSE, **direct)) < 2e-3


def test_it_is_never_made_dense():
    rng = np.random.default_rng(0)
    matrix = ulr.SparseMatrix.from_scipy(sp.random_array((50_000, 50_000), density=1e-4, rng=rng))
    fit = jax.jit(lambda x, y: ulr.fit(x, y, l1=1e-4, standardize=True).coef)
    program = fit.lower(matrix, rng.random(50_000) < 0.5).compile()
    assert program.memory_analysis().temp_size_in_bytes < 50e6


def damaged(part, position, value, kind="csr"):
    matrix = CSR.asformat(kind, copy=True)
    getattr(matrix, part)[position] = value
    return matrix


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        (damaged("indices", 3, 300), "column index 300, out of range"),
        (damaged("indices", 3, -1), "column index -1"),
        (damaged("indices", 3, 120, "csc"), "row index 120"),
        (damaged("row", 3, 999, "coo"), "row index 999"),
        (damaged("indptr", 3, 10**6), "indptr"),
        (damaged("data", CSR.indptr[5] + 2, np.nan), "nan at row 5, column 2"),
        (BCOO((jnp.ones(1), jnp.array([[0, 300]])), shape=(120, 300)), "column index 300"),
    ],
)
def test_malformed_matrices(matrix, message):
    with pytest.raises(ValueError, match=message):
        ulr.fit(matrix, Y, l2=0.01)
    with pytest.raises(ValueError, match=message):
        ulr.predict(ulr.fit(CSR, Y, l2=0.01), matrix)


@pytest.mark.parametrize("offset_shape", [(120,), (120, 3)])
def test_scipy_predicts_as_the_other_forms_do(offset_shape):
    offset = np.random.default_rng(0).normal(size=offset_shape)
    dated = np.c_[DENSE[:, :4], 2_460_000 + DENSE[:, 5] + np.arange(120) / 100]
    model = ulr.fit(dated, np.arange(120) % 3, num_classes=3, l2=0.01)
    matrix, expected = sp.csc_array(dated), ulr.predict_logit(model, dated, offset=offset)
    for form in (matrix, ulr.SparseMatrix.from_scipy(matrix)):
        assert_allclose(ulr.predict_logit(model, form, offset=offset), expected, atol=1e-5)
    assert (ulr.predict(model, matrix) == ulr.predict(model, dated)).all()


def test_traced_index_out_of_range_and_wrong_width():
    matrix = BCOO((jnp.ones(2), jnp.array([[0, 300], [1, 2]])), shape=(120, 300))
    assert jax.jit(lambda x: ulr.fit(x, Y, l2=0.01).status)(matrix) == ulr.Status.INVALID_INPUT
    with pytest.raises(ValueError, match="299 features, but the model was fitted to 300"):
        ulr.predict(ulr.fit(CSR, Y, l2=0.01), CSR[:, :-1])


def load(folder, name):
    if name == "internet_ads":
        x, labels = (scipy.io.mmread(folder / f"sparse/{name}_{part}.mtx") for part in "Xb")
        x, labels = sp.csr_matrix(x, dtype=float), labels[:, 0]
    else:
        file = "news20_train.libsvm.gz" if name == "news20" else f"{name}.libsvm"
        x, labels = load_svmlight_file(str(folder / "sparse" / file))
    x = sp.csr_matrix((x.data, x.indices.astype(np.int32), x.indptr.astype(np.int32)), x.shape)
    return x, (labels > (10 if name == "news20" else 0)).astype(int)


# Each solver meets narrow data and wide data. Every further pair would be another compilation.
SOLVERS = {
    "heart_scale": {"l2": ["newton"], "l1": ["proximal-newton"]},
    "a1a": {
        "l2": ["newton-cg", "nonlinear-cg", "row-space", "lbfgs"],
        "l1": ["nonlinear-cg", "interior-point"],
    },
    "internet_ads": {
        "l2": ["newton-cg", "nonlinear-cg", "lbfgs"],
        "l1": ["proximal-newton", "interior-point"],
    },
    "news20": {"l2": ["row-space"], "l1": ["nonlinear-cg"]},
}


@pytest.mark.parametrize("name", SOLVERS)
@pytest.mark.slow
def test_all_solvers_reach_the_optimum(data_folder, name):
    x, y = load(data_folder, name)
    matrix, strength = ulr.SparseMatrix.from_scipy(x), 10 / len(y)
    # LIBLINEAR penalises its intercept, negligibly if that feature is large.
    liblinear = {"solver": "liblinear", "intercept_scaling": 100, "tol": 1e-6, "max_iter": 1000}
    peers = {
        "l2": [{"solver": "newton-cg", "tol": 1e-9}, liblinear],
        "l1": [liblinear | {"l1_ratio": 1, "tol": 1e-5}],
    }
    for kind, names in SOLVERS[name].items():
        fits = [LogisticRegression(C=0.1, **peer).fit(x, y) for peer in peers[kind]]
        values = [objective(x, y, f.coef_[0], f.intercept_[0], **{kind: strength}) for f in fits]
        runs = [(matrix, solver) for solver in names]
        runs += [(x.toarray(), "auto")] if name == "a1a" else []
        for features, solver in runs:
            model = ulr.fit(features, y, solver=solver, **{kind: strength})
            reached = objective(x, y, model.coef, model.intercept, **{kind: strength})
            assert reached <= min(values) * (1 + 1e-6), solver
            assert_allclose(values, reached, rtol=1e-3)
            if solver == "interior-point":
                assert 0 <= model.duality_gap < 1e-2 * reached
                assert (model.coef == 0).any()


@pytest.mark.slow
def test_image_segmentation(data_folder):
    table = pd.read_csv(data_folder / "uci/image_segmentation.csv")
    y = pd.factorize(table.pop("class"))[0]
    x = ((table - table.mean()) / table.std().replace(0, 1)).to_numpy()
    expected = LogisticRegression(solver="newton-cholesky", tol=1e-10).fit(x, y)
    for features, solver in ((x, "newton"), (x, "lbfgs"), (sp.csr_array(x), "newton-cg")):
        model = ulr.fit(features, y, l2=1 / len(y), num_classes=7, solver=solver)
        assert relative_error(model.coef, expected.coef_) < 2e-3
    lasso = [
        ulr.fit(features, y, l1=1e-3, num_classes=7, solver=solver)
        for features, solver in ((x, "auto"), (x, "interior-point"), (sp.csr_array(x), "auto"))
    ]
    values = [objective(x, y, model.coef, model.intercept, l1=1e-3) for model in lasso]
    assert_allclose(values, values[0], rtol=1e-6)


def test_the_duality_gap_bounds_the_distance_to_the_optimum():
    best = ulr.fit(CSR, Y, l1=0.01)
    with pytest.warns(ulr.ConvergenceWarning):
        rough = ulr.fit(CSR, Y, l1=0.01, solver="interior-point", max_steps=4)
    values = [objective(DENSE, Y, model.coef, model.intercept, l1=0.01) for model in (rough, best)]
    assert 1e-5 < values[0] - values[1] <= rough.duality_gap


def heavy_tailed(size, longest):
    rng = np.random.default_rng(1)
    rows = np.repeat(np.arange(size), np.minimum(rng.zipf(1.8, size), longest) + 2)
    columns = (2 * size * rng.random(len(rows)) ** 4).astype(int)
    x = sp.csr_matrix((rng.lognormal(size=len(rows)), (rows, columns)), (size, 2 * size))
    return x, x @ rng.normal(size=2 * size) + rng.logistic(size=size) > 0


def test_rare_columns_in_long_rows_do_not_slow_the_lasso():
    """Their rows saturate at once, and leave them no curvature to size a later step by."""
    x, y = heavy_tailed(30_000, 5000)
    model = ulr.fit(x, y, l1=0.15 / len(y) ** 0.5, standardize=True, tol=3e-3)
    assert model.converged and model.steps <= 8


def test_rows_of_very_unequal_length():
    x, y = heavy_tailed(5000, 1000)
    for kind, peer in (
        ("l2", {"solver": "newton-cg"}),
        ("l1", {"solver": "liblinear", "l1_ratio": 1}),
    ):
        expected = LogisticRegression(tol=1e-5, intercept_scaling=100, max_iter=1000, **peer).fit(
            x, y
        )
        fits = [(expected.coef_[0], expected.intercept_[0])]
        model = ulr.fit(x, y, **{kind: 1 / len(y)})
        fits.append((model.coef, model.intercept))
        best, reached = (objective(x, y, *fit, **{kind: 1 / len(y)}) for fit in fits)
        assert reached <= best * (1 + 1e-6)


def test_a_coefficient_comes_back_from_where_its_rows_are_saturated():
    expected = ulr.fit(CSR, Y, l1=0.01)
    task = prepare(CSR, Y, l1=0.01).task
    column = np.argmax((DENSE != 0).sum(axis=0) == 1)  # It has the full row alone.
    far = np.zeros(301, np.float32)
    far[column] = 500 * (2 * Y[5] - 1) / DENSE[5, column]

    @jax.jit
    def solve(task, start):
        problem = penalised_problem(task, training_set(task), task.l1, task.l2)[0]
        return descend(problem, ProjectedCG(nonlinear=True), start, task.limits)

    solution = solve(task, far)
    assert solution.status == 0 and solution.params[column] == 0
    assert_allclose(solution.value, expected.objective, rtol=1e-6)


@pytest.mark.parametrize("solver", ["nonlinear-cg", "row-space"])
def test_solvers_that_follow_the_logits_refuse_other_losses(solver):
    with pytest.raises(ValueError, match="exact features or point estimates"):
        ulr.fit(ulr.Gaussian(DENSE[:, :3], 0.1), Y, l2=0.1, solver=solver)


def test_early_stopping(data_folder):
    x, y = load(data_folder, "a1a")
    exact, early = ulr.fit(x, y, l2=10 / len(y)), ulr.fit(x, y, early_stopping=True)
    assert early.status is ulr.Status.STOPPED_EARLY
    assert exact.objective < early.objective < 1.05 * exact.objective
    areas = [roc_auc_score(y, ulr.predict_logit(model, x)) for model in (exact, early)]
    assert_allclose(*areas, atol=0.01)
    rules = ulr.EarlyStopping(irls_steps=1, cg_steps=1)
    assert ulr.fit(x, y, early_stopping=rules).objective > early.objective
