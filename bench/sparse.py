"""Sparse data. Both sides start from a SciPy matrix, so their own layouts count."""

import functools

import jax
import numpy as np
import scipy.io
import scipy.sparse as sp
from sklearn.datasets import load_svmlight_file
from sklearn.preprocessing import StandardScaler

import ulr_jax as ulr
from bench import dense, peers
from bench.harness import data_file, objective, race


def news20():
    X, labels = load_svmlight_file(str(data_file("sparse/news20_train.libsvm.gz")))
    # scikit-learn's coordinate descent takes no 64-bit indices.
    X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)
    return X, labels.astype(int) - 1


def internet_ads():
    X, labels = (scipy.io.mmread(data_file(f"sparse/internet_ads_{part}.mtx")) for part in "Xb")
    X = StandardScaler(with_mean=False).fit_transform(sp.csr_matrix(X, dtype=float))
    return X, (labels[:, 0] > 0).astype(int)


def simulate(rows, columns, per_row, seed=0):
    """Positive values in columns of very unequal popularity, like weighted word counts."""
    rng = np.random.default_rng(seed)
    # One draw from each of `per_row` disjoint ranges leaves every row sorted, without repeats.
    edges = (np.linspace(0, 1, per_row + 1) ** 3 * (columns - 2 * per_row)).astype(np.int32)
    edges += 2 * np.arange(per_row + 1, dtype=np.int32)
    indices = rng.integers(edges[:-1], edges[1:], (rows, per_row), np.int32).ravel()
    values = rng.random(rows * per_row, np.float32)
    values *= np.float32(2 / per_row**0.5)
    pointers = np.arange(rows + 1, dtype=np.int32) * per_row
    X = sp.csr_matrix((values, indices, pointers), (rows, columns))
    logits = X @ rng.standard_normal(columns, np.float32)
    return X, (2 * (logits - logits.mean()) + rng.logistic(size=rows) > 0).astype(int)


def heavy_tailed():
    """Most rows have three entries and a few have thousands, of lognormal size."""
    rng = np.random.default_rng(1)
    lengths = np.minimum(rng.zipf(1.8, 100_000), 5000) + 2
    rows = np.repeat(np.arange(len(lengths)), lengths)
    columns = (200_000 * rng.random(len(rows)) ** 4).astype(np.int32)
    X = sp.csr_matrix((rng.lognormal(size=len(rows)), (rows, columns)), (100_000, 200_000))
    return X, (X @ rng.normal(size=200_000) + rng.logistic(size=100_000) > 0).astype(int)


def liblinear(solver, X, targets, strengths, tol):
    """A fit for each 0/1 target and strength, all on one converted matrix."""
    from liblinear.liblinearutil import problem, train

    converted, fits = problem(targets[0].astype(float), X), []
    for y in targets:
        np.ctypeslib.as_array(converted.y, (len(y),))[:] = y
        for strength in strengths:
            # The dual solver cannot leave the intercept unpenalised.
            free = "" if solver == 7 else "-R"
            options = f"-q -s {solver} -B 1 {free} -c {1 / (len(y) * strength)} -e {tol}"
            model = train(converted, options)
            w = np.ctypeslib.as_array(model.w, (X.shape[1] + 1,)) * (2 * model.label[0] - 1)
            fits.append((w[:-1], w[-1]))
    return fits


class Dual:
    """LIBLINEAR's `-s 7`, judged on the problem that it solves: with a penalised intercept."""

    tolerances = (3, 1, 0.3, 0.1, 0.03, 0.01, 1e-3)

    def __init__(self, run, objectives):
        self.run, self.objectives = run, objectives

    @functools.cached_property
    def optimum(self):
        return self.objectives(self.run(7, 1e-4), intercept_penalty=1)

    def __call__(self, tol):
        return self.run(7, tol)

    def gap(self, fits):
        return np.max(self.objectives(fits, intercept_penalty=1) / self.optimum - 1)


def race_ridge(job, ours, problems, strengths, solvers=(0, 7)):
    """`problems()` yields (X, targets); `ours(tol)` gives their fits in the same order."""

    def run(solver, tol):
        return [fit for X, ys in problems() for fit in liblinear(solver, X, ys, strengths, tol)]

    def objectives(fits, intercept_penalty=0):
        cases = [(X, y, l2) for X, ys in problems() for y in ys for l2 in strengths]
        return np.array(
            [
                objective(X, y, *fit, l2=l2) + intercept_penalty * l2 / 2 * float(fit[1]) ** 2
                for (X, y, l2), fit in zip(cases, fits, strict=True)
            ]
        )

    rivals = {"LIBLINEAR -s 0": functools.partial(run, 0)}
    if 7 in solvers:
        rivals = {"LIBLINEAR -s 7": Dual(run, objectives)} | rivals
    return race(job, ours, rivals, objectives, objectives(run(0, 1e-6)))


def _fits(model):
    coef, intercept = np.asarray(model.coef), np.asarray(model.intercept)
    return list(zip(coef.reshape(intercept.size, -1), intercept.ravel(), strict=True))


def ridge():
    words, labels = news20()
    large = simulate(200_000, 200_000, 50)
    for name, (X, y) in {
        "news20": (words, (labels < 10).astype(int)),
        "10M non-zeros": large,
    }.items():
        l2 = 1 / len(y)
        for solvers, against in (((0,), "-s 0"), ((0, 7), "any solver")):
            yield race_ridge(
                f"One ridge fit, {name}, against {against}",
                lambda tol, X=X, y=y, l2=l2: _fits(ulr.fit(X, y, l2=l2, tol=tol)),
                lambda X=X, y=y: [(X, [y])],
                [l2],
                solvers,
            )


def many():
    X, labels = news20()
    l2 = 1 / len(labels)
    yield race_ridge(
        "One against the rest, news20",
        lambda tol: _fits(ulr.fit(X, labels, l2=l2, tol=tol, num_classes=20, multiclass="vote")),
        lambda: [(X, [(labels == label).astype(int) for label in range(20)])],
        [l2],
    )
    y, ids, grid = (labels < 10).astype(int), np.arange(len(labels)) % 10, np.logspace(-1, -4, 4)

    def ours(tol):
        fits = _fits(ulr.cross_validate(dense.KEY, X, y, l2=grid, fold_ids=ids, tol=tol))
        return [fits[10 * penalty + fold] for fold in range(10) for penalty in range(len(grid))]

    def folds():
        return ((X[ids != fold], [y[ids != fold]]) for fold in range(10))

    yield race_ridge("10 folds × 4 ridge values, news20", ours, folds, grid)


def lasso():
    X, labels = news20()
    sets = {"internet_ads": internet_ads(), "news20": (X, (labels < 10).astype(int))}
    jobs = {
        f"at λmax / 100, {name}": (X, y, float(ulr.l1_grid(X, y, count=1)[0]) / 100)
        for name, (X, y) in sets.items()
    }
    small = set(jobs)
    X, y = heavy_tailed()
    X = StandardScaler(with_mean=False).fit_transform(X)
    jobs["with 50,000 coefficients, heavy-tailed rows"] = (X, y, 0.3 * y.std() / len(y) ** 0.5)
    for name, (X, y, l1) in jobs.items():

        def ours(tol, X=X, y=y, l1=l1):
            return _fits(ulr.fit(X, y, l1=l1, tol=tol))

        def objectives(fits, X=X, y=y, l1=l1):
            return objective(X, y, *fits[0], l1=l1)

        rivals = {"LIBLINEAR -s 6": functools.partial(liblinear, 6, X, [y], [l1])}
        if name in small:
            rivals["sklearn newton-cd"] = lambda tol, X=X, y=y, l1=l1: [
                peers.sklearn_lasso(X, y, l1, tol)
            ]
            rivals["skglm"] = lambda tol, X=X, y=y, l1=l1: peers.skglm_path(X.tocsc(), y, [l1], tol)
            best = objectives(liblinear(6, X, [y], [l1], 1e-7))
        else:
            # Tighter tolerances take LIBLINEAR many minutes here.
            rivals["LIBLINEAR -s 6"].tolerances = (3e-4, 1e-4, 8e-5, 6e-5)
            with jax.enable_x64(True):
                best = objectives(ours(1e-4))
        yield race(f"One L1 fit {name}", ours, rivals, objectives, best)


def softmax():
    X, y = news20()
    l2 = 1 / len(y)

    def ours(tol):
        model = ulr.fit(X, y, l2=l2, num_classes=20, tol=tol)
        return model.coef, model.intercept

    with jax.enable_x64(True):
        best = objective(X, y, *ours(1e-6), l2=l2)
    rivals = {
        f"sklearn {solver}": functools.partial(peers.sklearn_ridge, solver, X, y, l2)
        for solver in ("newton-cg", "lbfgs")
    }
    yield race("Softmax, news20", ours, rivals, lambda fit: objective(X, y, *fit, l2=l2), best)
