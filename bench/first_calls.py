"""What the first calls cost: `python -m bench.first_calls [row ...] [--against PATH]`.

Each job runs in a fresh process with an empty cache, on 3,000 rows of six correlated normal
features with an error bar in each cell. Its time includes the imports, unless it is called warm.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bench.harness import once, show_time
from bench.latent import COEF, simulate
from bench.uncertainty_figures import header, show

_START = """
import sys
import numpy as np
import ulr_jax as ulr
value, sd, y = np.load(sys.argv[1]).values()
"""
_CACHE = """
if hasattr(ulr, "use_compilation_cache"):
    ulr.use_compilation_cache(sys.argv[2])
"""
_FIT = """
X = ulr.Gaussian(value, sd)
model = ulr.fit(X, y)
"""
_SUMMARY = _FIT + "print(ulr.summary(model, X, y))"
_NOTEBOOK = """
import jax
def corrected(rows, columns=slice(None), **options):
    X = ulr.Gaussian(value[rows][:, columns], sd[rows][:, columns])
    model = ulr.fit(X, y[rows], **options)
    print(model.coef)
    return model, X, y[rows]
train, test = slice(2400), slice(2400, None)
print(ulr.predict_proba(ulr.fit(value[train], y[train]), value[test]))
model, X, labels = corrected(train)
print(ulr.predict_proba(model, ulr.Gaussian(value[test], sd[test])))
print(ulr.summary(model, X, labels))
without_a_row = corrected(slice(1, 2400))
print(ulr.summary(*without_a_row))
corrected(train, [0, 1, 2, 3, 4])
corrected(train, [0, 1, 2, 3, 5])
corrected(train, l2=0.01, standardize=True)
print(ulr.cross_validate(jax.random.key(0), X, labels, folds=5).log_loss)
corrected(slice(None))
"""
_WARM = """
from bench.harness import median_time, once
once(lambda: ulr.summary(model, X, y))
print(median_time(lambda: ulr.summary(model, X, y), budget=2))
"""
_FOLDS = """
import jax
X = ulr.Gaussian(value, sd)
print(ulr.cross_validate(jax.random.key(0), X, y, folds=10, repeats=10).log_loss)
"""
_SWEEPS = """
from bench.sweep import cold
(row,) = cold()
print(row.first, row.peer_time)
"""


class Job(NamedTuple):
    """A script to time. One that `reports` ends by printing its own seconds, and any peer's."""

    title: str
    script: str
    columns: int = 6
    earlier_rows: int = 0
    reports: bool = False


JOBS = {
    "summary": Job("A corrected fit and its printed summary", _SUMMARY),
    "cached": Job("The same, with a cache from 2,800 rows", _CACHE + _SUMMARY, earlier_rows=2800),
    "notebook": Job("Ten notebook cells", _NOTEBOOK),
    "warm": Job("A warm summary with errors, 3,000 × 12", _FIT + _WARM, columns=12, reports=True),
    "cv": Job("The first 10 × 10 cross-validation", _FOLDS),
    "sweeps": Job("The paper's five sweeps, 10 repeats", _SWEEPS, reports=True),
}


def measure(job, tree, rows=3000):
    """The job's seconds with the source in `tree`, followed by its peer's if it has one."""
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"PYTHONPATH": str(tree), "XDG_CACHE_HOME": folder}
        environment.pop("JAX_COMPILATION_CACHE_DIR", None)
        data, cache = Path(folder, "data.npz"), Path(folder, "compiled")
        command = [sys.executable, "-c", _START + job.script, data, cache]

        def run(rows):
            np.savez(data, *simulate(rows, rows, np.resize(COEF, job.columns)))
            options = {"cwd": tree, "env": environment, "text": True}
            return once(lambda: subprocess.check_output(command, **options))

        if job.earlier_rows:
            run(job.earlier_rows)
        output, seconds = run(rows)
    return [float(word) for word in output.splitlines()[-1].split()] if job.reports else [seconds]


def _cell(seconds, peer=None):
    return show_time(seconds) + (f" ({peer / seconds:.2f}× the peer)" if peer else "")


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.first_calls", description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"by default all of: {', '.join(JOBS)}")
    parser.add_argument("--against", type=Path, metavar="PATH", help="another source tree")
    parser.add_argument("--repeats", type=int, default=1, help="print the median of this many")
    options = parser.parse_args()
    if unknown := set(options.rows) - set(JOBS):
        parser.error(f"unknown rows: {', '.join(unknown)}")
    trees = [Path(__file__).resolve().parents[1]]
    if options.against:
        if not (options.against / "ulr_jax").is_dir():
            parser.error(f"{options.against} holds no folder ulr_jax")
        trees.append(options.against.resolve())
    header("Job", "Time", *(("The other", "Ratio") if options.against else ()))
    for name in options.rows or JOBS:
        # The trees take turns, so that a change in the machine's load falls on both.
        runs = [[measure(JOBS[name], tree) for tree in trees] for _ in range(options.repeats)]
        times = np.median(runs, axis=0)
        ratios = (f"{other / times[0, 0]:.2f}×" for other in times[1:, 0])
        show(JOBS[name].title, *(_cell(*pair) for pair in times), *ratios)


if __name__ == "__main__":
    main()
