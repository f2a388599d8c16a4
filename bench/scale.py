"""Time and peak memory of the largest jobs, a process each: `python -m bench.scale`."""

import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from bench.harness import median_time, once, show_time


def sweep(repeats):
    import ulr_jax as ulr
    from bench.dense import KEY, paper_arrays

    data = paper_arrays("page_blocks")
    result, seconds = once(lambda: ulr.sweep(KEY, *data, repeats=repeats))
    assert not result.status.any()
    return f"Sweep of Page Blocks, {repeats:,} repeats, compilation included", seconds


def sparse(size):
    import ulr_jax as ulr
    from bench.sparse import simulate

    X, y = simulate(size, size, 50)
    assert ulr.fit(X, y, l2=1 / size).converged
    seconds = median_time(lambda: ulr.fit(X, y, l2=1 / size), budget=4)
    return f"Sparse ridge fit, {size:,} × {size:,}, {X.nnz / 1e6:.0f}M non-zeros", seconds


def on_disk(rows, columns=100):
    import ulr_jax as ulr

    rng = np.random.default_rng(0)
    coef, labels, passes = rng.normal(size=columns).astype(np.float32) / 5, [], []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "X"
        with path.open("wb") as stream:
            for _ in range(rows // 100_000):
                block = rng.standard_normal((100_000, columns), np.float32)
                labels.append(block @ coef + rng.logistic(size=len(block)) > 0)
                block.tofile(stream)
        X = np.memmap(path, np.float32, "r", shape=(rows, columns))
        blocks = ulr.array_blocks(X, np.concatenate(labels))
        model, seconds = once(lambda: ulr.fit_blocks(lambda: passes.append(1) or blocks()))
    assert model.converged and abs(model.coef - coef).max() < 0.01
    return f"`fit_blocks`, {X.nbytes / 1e9:.0f} GB on disk, {len(passes)} passes", seconds


JOBS = {"sweep": (1000,), "sparse": (100_000, 1_000_000), "on_disk": (15_000_000,)}

if __name__ == "__main__":
    if len(sys.argv) == 3:
        job, seconds = globals()[sys.argv[1]](int(sys.argv[2]))
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
        print(f"| {job} | {show_time(seconds)} | {peak:.2f} GB |")
    else:
        print("| Job | Time | Peak memory |\n| --- | --- | --- |", flush=True)
        for name in sys.argv[1:] or JOBS:
            for size in JOBS[name]:
                subprocess.run([sys.executable, "-m", "bench.scale", name, str(size)], check=True)
