"""No main program holds what hangs, or is miscompiled, in jaxlib's CPU backend."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from programs import batched_lapack_calls, compiled_text, lower, risky_fusions

import ulr_jax as ulr
from ulr_jax.tracing import sum_along

# The programs are compiled and never run. They are large, since small arrays are not fused.
X, Y = jax.ShapeDtypeStruct((20_000, 3), np.float32), jax.ShapeDtypeStruct((20_000,), np.int32)
KEY = jax.random.key(0)
GRID = np.array([1e-2, 1e-3])
SOFTMAX = {"num_classes": 3, "class_weight": "balanced", "l2": 1e-3}
FAULTY = jax.__version__.startswith("0.10") and jax.default_backend() == "cpu"


def swept(function):
    """The value and the gradient of a call, by the scale of its features, at three scales."""

    def program(x, y):
        def total(scale):
            return function(scale * x, y).ravel()[0]

        return jax.vmap(jax.value_and_grad(total))(jnp.linspace(0.9, 1.1, 3))

    return program


def fitted(features=lambda x: x, **options):
    return swept(lambda x, y: ulr.fit(features(x), y, **options).coef)


def noisy(x):
    return ulr.Gaussian(x, abs(x) / 5)


def correlated(x):
    return ulr.Gaussian(x, cov=(1 + jnp.eye(3)[None]) * jnp.square(x[:, :1, None]))


def standard_errors(x, y):
    return ulr.summary(ulr.fit(x, y), x, y).se


PROGRAMS = {
    "cross-validation": lambda x, y: ulr.cross_validate(KEY, x, y, repeats=2, l2=GRID).auc,
    "softmax cross-validation": lambda x, y: ulr.cross_validate(KEY, x, y, **SOFTMAX).log_loss,
    "intervals": lambda x, y: ulr.cross_validate(KEY, ulr.Interval(x, x + 1), y, folds=3).auc,
    "bootstrap": lambda x, y: ulr.bootstrap(KEY, x, y, draws=20, l1=1e-3).coef,
    "sweep": lambda x, y: ulr.sweep(KEY, x, y, repeats=2),
    "path": swept(lambda x, y: ulr.path(x, y, l1=GRID).coef),
    "softmax": fitted(**SOFTMAX),
    "softmax by products": fitted(**SOFTMAX, solver="newton-cg"),
    "nonlinear-cg": fitted(**SOFTMAX, l1=1e-3, solver="nonlinear-cg"),
    "row-space": fitted(**SOFTMAX, solver="row-space"),
    "interior-point": fitted(l1=1e-3, solver="interior-point"),
    "firth": fitted(firth=True),
    "latent": fitted(noisy),
    "simex": fitted(correlated, method="simex"),
    "terms": fitted(noisy, terms="x0 * x1 + ns(x0, df=2) + log(x0):x2"),
    "summary": swept(standard_errors),
    "summary with errors": lambda x, y: standard_errors(noisy(x), y),
}


# Other versions have neither fault, and `test_linalg` checks that all LAPACK calls are guarded.
@pytest.mark.parametrize("name", PROGRAMS if FAULTY else ["bootstrap"])
def test_the_program_is_safe_on_cpu(name, request):
    if name in ("simex", "terms"):  # Their population is that of "latent".
        request.getfixturevalue("one_normal")
    lowered = lower(PROGRAMS[name], X, Y)
    assert not batched_lapack_calls(lowered)
    if FAULTY:
        found = risky_fusions(compiled_text(lowered))
        assert not found, "\n".join(sorted(set(found)))


@pytest.mark.skipif(not FAULTY, reason="the fault is in jaxlib 0.10, on CPU")
@pytest.mark.parametrize(
    ("terms", "shapes"),
    [
        (jnp.multiply, [(3, 7, 5000), (3, 1, 1)]),
        (lambda a, b: jnp.square(a @ b.T), [(3, 3), (40_000, 3)]),
    ],
)
def test_the_check_sees_the_known_faults_and_the_guard_cures_them(terms, shapes):
    arrays = [np.random.default_rng(0).random(shape, np.float32) for shape in shapes]
    bare = lower(lambda *arrays: terms(*arrays).sum(axis=0), *arrays)
    assert "test_programs.py" in risky_fusions(compiled_text(bare))[0]
    guarded = lower(lambda *arrays: sum_along(terms(*arrays)), *arrays)
    assert not risky_fusions(compiled_text(guarded))
    expected = np.asarray(terms(*arrays)).sum(axis=0)
    np.testing.assert_allclose(guarded.compile()(*arrays), expected, rtol=1e-5)
