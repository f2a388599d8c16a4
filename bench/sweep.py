"""The paper's sweep, warm and in a fresh process."""

import functools
import subprocess
import sys

import numpy as np

import ulr_jax as ulr
from bench import dense, numpy_sweep, peers
from bench.harness import Row, median_time, once
from ulr_jax.datasets import PAPER_SETS

_FRESH = """
import jax, ulr_jax as ulr
from ulr_jax.datasets import PAPER_SETS, paper_set
for name in PAPER_SETS:
    ulr.sweep(jax.random.key(0), *paper_set(name)).accuracy.block_until_ready()
"""


@functools.cache
def peer_sweep(name):
    """The peer's name, its seconds for one repeat, and its mean accuracy on that repeat's folds.

    Sampling is timed whole. Each of the 17 data sets is charged the time of ten folds by the
    fastest solver, at its loosest accurate tolerance, as measured on one noisy version.
    """
    X, y = dense.paper_arrays(name)
    rng = np.random.default_rng(0)
    sampling = median_time(lambda: numpy_sweep.data_sets(rng, X))
    versions = numpy_sweep.data_sets(rng, X)
    Z, folds = versions[2], []

    def rivals(ids):
        folds.append(ids[0])
        glmnet = {"glmnet": peers.Glmnet(Z, y, ids[0], [numpy_sweep.L1])}
        liblinear = functools.partial(numpy_sweep.liblinear_folds, Z, y, ids[0])
        sklearn = functools.partial(numpy_sweep.sklearn_folds, Z, y, ids[0])
        others = {"LIBLINEAR": liblinear, "sklearn newton-cd-gram": sklearn}
        return (glmnet if peers.has_glmnet() else {}) | others

    fits = dense.race_folds(name, Z, y, rivals, l1=numpy_sweep.L1)
    scores = [numpy_sweep.liblinear_folds(V, y, folds[0], 1e-3)[2] for V in versions[1:]]
    return (
        f"NumPy + {fits.peer}",
        sampling + len(versions) * fits.peer_time,
        np.mean(scores, axis=(0, 1, 2))[1],
    )


def warm(repeats=10):
    for name in PAPER_SETS:
        X, y = dense.paper_arrays(name)
        ours = functools.partial(ulr.sweep, dense.KEY, X, y, repeats=repeats)
        result, first = once(ours)
        peer, seconds, peer_accuracy = peer_sweep(name)
        accuracy = float(result.accuracy[1:, :, 0].mean())
        if result.status.any() or abs(accuracy - peer_accuracy) > 0.01:
            raise AssertionError(f"{name}: accuracy {accuracy}, the peer's {peer_accuracy}")
        agreement = f"accuracy {accuracy:.3f}, {peer_accuracy:.3f}"
        job = f"Sweep, {repeats} repeats, {name}"
        yield Row(job, peer, repeats * seconds, first, median_time(ours), agreement=agreement)


def cold():
    seconds = once(lambda: subprocess.run([sys.executable, "-c", _FRESH], check=True).returncode)[1]
    peer = sum(10 * peer_sweep(name)[1] for name in PAPER_SETS)
    yield Row("Sweep, all five in a fresh process", "the same, warm", peer, seconds, seconds)
