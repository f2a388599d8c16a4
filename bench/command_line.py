"""The command line in fresh processes: first with an empty compilation cache, then warm."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from bench.harness import Row, median_time, once

_PEER = """
import sys, numpy as np, pandas as pd
from sklearn.linear_model import LogisticRegression
table = pd.read_csv(sys.argv[1])
model = LogisticRegression(alpha=0, solver="newton-cholesky").fit(table.drop(columns="y"), table.y)
np.savetxt(sys.argv[2], model.coef_[0])
"""


def _python(folder, *arguments):
    """A function that runs Python with `folder` as the user's cache."""
    environment = os.environ | {"XDG_CACHE_HOME": str(folder)}
    environment.pop("JAX_COMPILATION_CACHE_DIR", None)
    command = [sys.executable, *map(str, arguments)]
    return lambda: subprocess.run(command, env=environment, check=True, capture_output=True).stdout


def _row(job, ours, peer_name, peer):
    first = once(ours)[1]
    return Row(job, peer_name, median_time(peer, 5), first, median_time(ours, 5))


def start_up():
    """`--help`, and the sweep without arguments. The peers only import, and do no work."""
    with tempfile.TemporaryDirectory() as folder:
        for job, code in (("--help", "argparse"), ("sweep", "jax, pandas, sklearn.datasets")):
            ours = _python(folder, "-m", "ulr_jax", job)
            peer = _python(folder, "-c", f"import {code}")
            yield _row(f"`ulr-jax {job}`", ours, f"`import {code}` alone", peer)


def fit(sizes=(500, 1_000_000), width=20):
    """From a CSV to a saved model. Ours also computes standard errors; the peer does not."""
    rng = np.random.default_rng(0)
    for rows in sizes:
        with tempfile.TemporaryDirectory() as folder:
            data, model, summary, coef = (
                Path(folder, name) for name in ("x.csv", "m", "s.csv", "c")
            )
            X = rng.normal(size=(rows, width)).round(4)
            y = X @ rng.normal(0, 0.3, width) + rng.logistic(size=rows) > 0
            pd.DataFrame(X).add_prefix("x").assign(y=y.astype(int)).to_csv(data, index=False)
            options = ("--label", "y", "--output", model, "--summary", summary)
            row = _row(
                f"`ulr-jax fit`, {rows:,} × {width}",
                _python(folder, "-m", "ulr_jax", "fit", data, *options),
                "a pandas and scikit-learn script",
                _python(folder, "-c", _PEER, data, coef),
            )
            distance = abs(pd.read_csv(summary).coef[:-1] - np.loadtxt(coef)).max()
            if not distance < 1e-2:
                raise AssertionError(f"{row.job}: coefficients differ by {distance:.1e}")
            row.agreement = f"coefficients within {distance:.0e}"
            yield row
