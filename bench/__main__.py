"""Runs us and the peers side by side, checks that the answers agree, and prints a table."""

import argparse
import importlib
import warnings

JOBS = {
    "sweep": "sweep.warm",
    "sweep-cold": "sweep.cold",
    "ridge-cv": "dense.ridge_cv",
    "l1-path": "dense.l1_path",
    "tall": "dense.tall",
    "small": "dense.small",
    "softmax": "dense.softmax",
    "sparse-softmax": "sparse.softmax",
    "sparse-many": "sparse.many",
    "sparse-ridge": "sparse.ridge",
    "sparse-l1": "sparse.lasso",
    "latent": "latent.per_cell",
    "bootstrap": "bootstrap.ridge",
    "estimator": "estimator.fits",
    "estimator-cv": "estimator.cross_validated",
    "cli-start": "command_line.start_up",
    "cli-fit": "command_line.fit",
    "completion": "apps.completion",
}


def main():
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("jobs", nargs="*", help=f"by default all of: {', '.join(JOBS)}")
    jobs = parser.parse_args().jobs or JOBS
    if unknown := set(jobs) - set(JOBS):
        parser.error(f"unknown jobs: {', '.join(unknown)}")
    from bench.harness import Row

    print(Row.HEADER)
    for job in jobs:
        module, function = JOBS[job].split(".")
        rows = getattr(importlib.import_module(f"bench.{module}"), function)()
        with warnings.catch_warnings(action="ignore"):  # Peers warn at loose tolerances.
            for row in rows:
                print(row, flush=True)


if __name__ == "__main__":
    main()
