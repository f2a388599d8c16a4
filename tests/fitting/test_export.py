"""Every public kernel lowers for CUDA and TPU, with the layouts that those back ends get."""

import jax
import numpy as np
import pytest
import scipy.sparse as sp
from cases import simulate
from jax.experimental.sparse import BCOO

import ulr_jax as ulr

X, Y = simulate(rows=40, columns=3)
KEY = jax.random.key(0)
SPARSE = BCOO.from_scipy_sparse(sp.coo_array(X))


def fit(**options):
    return lambda x: ulr.fit(x, Y, **options)


def fit_and_predict(features, **options):
    def kernel(x):
        model = ulr.fit(features(x), Y, **options)
        return ulr.predict_proba(model, features(x)), ulr.predict(model, features(x))

    return kernel


def repeated(x):
    return ulr.sample(KEY, x, 0.1, 3)


KERNELS = {
    **{
        name: fit(solver=name, l2=0.1)
        for name in ("newton", "newton-cg", "nonlinear-cg", "row-space", "lbfgs")
    },
    **{name: fit(solver=name, l1=0.1) for name in ("proximal-newton", "interior-point")},
    "early stopping": fit(early_stopping=True),
    "firth": fit(firth=True),
    "imperfect labels": fit(sensitivity=0.9),
    "softmax": fit_and_predict(lambda x: x, num_classes=3),
    "vote": fit_and_predict(lambda x: x, num_classes=3, multiclass="vote"),
    "sparse": fit_and_predict(lambda x: BCOO((x.ravel(), SPARSE.indices), shape=X.shape), l1=0.1),
    "gaussian": fit_and_predict(lambda x: ulr.Gaussian(x, 0.1 * abs(x))),
    "replicates": fit_and_predict(lambda x: ulr.Replicates(repeated(x)), method="calibration"),
    "interval": fit_and_predict(lambda x: ulr.Interval(x - 0.5, x + 0.5)),
    "draws": fit_and_predict(lambda x: ulr.Draws(repeated(x), used_label=False)),
    "simex": fit_and_predict(lambda x: ulr.Gaussian(x, 0.1), method="simex", key=KEY),
    "gradient": jax.grad(lambda x: ulr.fit(x, Y).coef.sum()),
    "cross_validate": lambda x: ulr.cross_validate(KEY, x, Y, l2=0.1, repeats=2),
    "sweep": lambda x: ulr.sweep(KEY, x, Y, repeats=2),
    "path": lambda x: ulr.path(x, Y, count=3),
    "bootstrap": lambda x: ulr.bootstrap(KEY, x, Y, draws=20).coef,
    "summary": lambda x: ulr.summary(ulr.fit(x, Y), x, Y).se,
    "predict_interval": lambda x: tuple(ulr.predict_interval(ulr.summary(ulr.fit(x, Y), x, Y), x)),
    "newton on any function": lambda x: ulr.newton(lambda p, x: ((x @ p - 1) ** 4).sum(), x[0], x),
    "kde": lambda x: (ulr.kde_bandwidth(x), ulr.kde_density(x, 0.0), ulr.kde_smooth(x)),
    "point_estimate": lambda x: ulr.point_estimate(ulr.sample(KEY, x, 1.0, 400), "mle-gaussian"),
    "losses": lambda x: (
        ulr.logistic_loss(x, 1.0),
        ulr.softmax_loss(x, Y),
        ulr.latent_loss(x, x * x, 1.0),
    ),
}


@pytest.fixture(scope="module", autouse=True)
def _as_on_an_accelerator():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("ulr_jax.programs.default_platform", lambda: "gpu")
        yield


@pytest.mark.parametrize("name", KERNELS)
def test_lowers_for_cuda_and_tpu(name):
    kernel = jax.jit(lambda x: jax.tree.leaves(KERNELS[name](x)))
    exported = jax.export.export(kernel, platforms=("cuda", "tpu"))(X.astype(np.float32))
    assert exported.platforms == ("cuda", "tpu")
    assert "callback" not in exported.mlir_module()
