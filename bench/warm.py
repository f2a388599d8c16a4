"""Warm calls here and in another source tree: `python -m bench.warm PATH [WORD ...]`.

Each tree has a process of its own, and they take turns at each job, so that a change in the
machine's load falls on both. Words choose the jobs whose names hold one.
"""

import argparse
import subprocess
import sys
from functools import partial
from pathlib import Path

import jax
import numpy as np

import ulr_jax as ulr
from bench import dense, sparse
from bench.harness import median_time, once, show_time
from ulr_jax.datasets import PAPER_SETS

ROOT = Path(__file__).resolve().parents[1]
# The package comes from the working folder, and the jobs from this tree.
_WORKER = f"import sys, ulr_jax; sys.path[0] = {str(ROOT)!r}; from bench.warm import serve; serve()"


def jobs():
    """Each one's name, and a call."""
    folds = partial(ulr.cross_validate, dense.KEY, standardize=True)
    for name in PAPER_SETS:
        X, y = dense.paper_arrays(name)
        scaled = (X - X.mean(axis=0)) / np.where(X.std(axis=0) > 0, X.std(axis=0), 1)
        grid = np.geomspace(0.3, 3e-4, 50)
        yield f"Sweep, {name}", partial(ulr.sweep, dense.KEY, X, y, repeats=2)
        yield f"Ridge CV, {name}", partial(folds, X, y, l2=1e-3, repeats=10)
        yield f"L1 path, {name}", partial(folds, X, y, l1=grid)
        yield f"Bootstrap, {name}", partial(ulr.bootstrap, dense.KEY, scaled, y, draws=500, l2=1e-3)
    for rows, columns in ((500, 20), (1_000_000, 100)):
        data = dense.simulate(rows, columns, 0.5)
        yield f"One fit, {rows:,} × {columns}", partial(ulr.fit, *data, l2=1 / rows)
    X, labels = sparse.news20()
    ridge, y = partial(ulr.fit, X, l2=1 / len(labels)), labels < 10
    yield "Ridge, news20", partial(ridge, y)
    yield "Softmax, news20", partial(ridge, labels, num_classes=20)
    yield "One against the rest, news20", partial(ridge, labels, num_classes=20, multiclass="vote")
    yield "Ridge CV, news20", partial(ulr.cross_validate, dense.KEY, X, y, l2=1e-3)
    yield "L1, news20", partial(ulr.fit, X, y, l1=5e-4)
    yield "L1, internet_ads", partial(ulr.fit, *sparse.internet_ads(), l1=2e-3)
    truth, y = dense.simulate(20_000, 6, 0.5)
    rng = np.random.default_rng(1)
    sd = rng.uniform(0.2, 1.2, truth.shape)
    yield "`latent`, 20,000 × 6", partial(ulr.fit, ulr.Gaussian(rng.normal(truth, sd), sd), y)


def serve():
    """Answers each job's name with its median seconds."""
    calls, compiled = dict(jobs()), set()
    for name in map(str.strip, sys.stdin):
        if name not in compiled:
            once(calls[name])
            compiled.add(name)
        print(median_time(calls[name], budget=0.3), flush=True)


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.warm", description=__doc__)
    parser.add_argument("against", type=Path, metavar="PATH")
    parser.add_argument("words", nargs="*")
    parser.add_argument("--turns", type=int, default=3)
    options = parser.parse_args()
    if not (options.against / "ulr_jax").is_dir():
        parser.error(f"{options.against} holds no folder ulr_jax")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
    start = partial(subprocess.Popen, [sys.executable, "-X", "utf8", "-c", _WORKER], **pipes)

    def seconds(worker, name):
        print(name, file=worker.stdin, flush=True)
        return float(worker.stdout.readline())

    print(f"jax {jax.__version__}\n\n| Job | Time | The other | Ratio |\n| --- | --- | --- | --- |")
    with start(cwd=ROOT) as here, start(cwd=options.against) as there:
        for name, _ in jobs():
            if any(word in name for word in options.words or [""]):
                turns = [
                    [seconds(each, name) for each in (here, there)] for _ in range(options.turns)
                ]
                ours, other = np.median(turns, axis=0)
                cells = name, show_time(ours), show_time(other), f"{other / ours:.2f}×"
                print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
