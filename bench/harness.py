"""Timing at equal accuracy, and the table of results."""

import dataclasses
import os
import time
from pathlib import Path

import jax
import numpy as np
from scipy.special import logsumexp

MAX_GAP = 1e-5
PEER_TOLERANCES = (3e-2, 1e-2, 3e-3, 1e-3, 3e-4, 1e-4, 3e-5, 1e-5, 1e-6, 1e-7, 1e-8, 1e-10)
OUR_TOLERANCES = (3e-2, 1e-2, 3e-3, 1e-3, 3e-4, 1e-4)


def data_file(name):
    if "ULR_JAX_DATA" not in os.environ:
        raise SystemExit(f"set ULR_JAX_DATA to a folder that holds {name}")
    return Path(os.environ["ULR_JAX_DATA"]) / name


def once(function):
    """The result and the seconds of one call."""
    start = time.perf_counter()
    result = jax.block_until_ready(function())
    return result, time.perf_counter() - start


def median_time(function, budget=0.7):
    """The median of at least three calls, or one call that uses up twice the budget."""
    times = [once(function)[1]]
    while times[0] < 2 * budget and (len(times) < 3 or (sum(times) < budget and len(times) < 200)):
        times.append(once(function)[1])
    return float(np.median(times))


def objective(X, y, coef, intercept, l1=0.0, l2=0.0):
    """In float64, for 0/1 labels, or for 0..K-1 labels and (K, d) coefficients."""
    coef, intercept = np.asarray(coef, float), np.asarray(intercept, float)
    blocks = range(0, X.shape[0], 100_000)
    logits = np.concatenate([X[at : at + 100_000] @ coef.T for at in blocks]) + intercept
    if coef.ndim == 2:
        losses = logsumexp(logits, axis=1) - logits[np.arange(len(y)), y]
    else:
        losses = np.logaddexp(0, logits) - y * logits
    return losses.mean() + np.sum(l1 * abs(coef) + l2 / 2 * coef**2)


@dataclasses.dataclass
class Row:
    """One job. `ours` is at the default tolerance; `matched` at the loosest that is accurate."""

    job: str
    peer: str
    peer_time: float
    first: float
    ours: float
    matched: float | None = None
    agreement: str = ""

    HEADER = (
        "| Job | Best peer | Peer | First call | Warm | Ratio | Ratio, matched | Agreement |\n"
        "| --- | --- | --- | --- | --- | --- | --- | --- |"
    )

    def __str__(self):
        matched = f"{self.peer_time / self.matched:.1f}×" if self.matched else ""
        times = " | ".join(map(show_time, (self.peer_time, self.first, self.ours)))
        ratio = f"{self.peer_time / self.ours:.1f}×"
        return f"| {self.job} | {self.peer} | {times} | {ratio} | {matched} | {self.agreement} |"


def show_time(seconds):
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{seconds * 1e3:.3g} ms"


def race(job, ours, peers, objectives, optimum):
    """Times us and each peer at the loosest tolerance that comes within `MAX_GAP` of the optimum.

    Args:
        job: Its name.
        ours: Takes a tolerance, or None for the default, and returns a result.
        peers: Names to such functions. One may bring its own `tolerances`, `seconds` or `gap`,
            or say that it is `compiled` already.
        objectives: Takes a result and returns the objective of each of its fits.
        optimum: The float64 optimum of each fit.
    """

    def gap(result):
        return float(np.max(np.asarray(objectives(result)) / optimum - 1))

    result, first = once(lambda: ours(None))
    our_gap = gap(result)
    if not abs(our_gap) <= MAX_GAP:
        raise AssertionError(f"{job}: our gap to the optimum is {our_gap:.1e}")
    warm = median_time(lambda: ours(None))
    loose = next(tol for tol in OUR_TOLERANCES if gap(ours(tol)) <= MAX_GAP)
    matched = min(warm, median_time(lambda: ours(loose)))

    best = (np.inf, "none accurate", np.nan)
    for name, peer in peers.items():
        peer_gap = getattr(peer, "gap", gap)
        for index, tol in enumerate(getattr(peer, "tolerances", PEER_TOLERANCES)):
            result, seconds = once(lambda peer=peer, tol=tol: peer(tol))
            seconds, reached = getattr(peer, "seconds", seconds), peer_gap(result)
            if reached <= MAX_GAP:
                if not hasattr(peer, "seconds") and seconds < 3:
                    seconds = median_time(lambda peer=peer, tol=tol: peer(tol))
                best = min(best, (seconds, name, reached))
                break
            # The first call may include compilation; a later one that is already slower is out.
            if (index or hasattr(peer, "compiled")) and seconds > 1.2 * best[0]:
                break
    agreement = f"gaps {max(our_gap, 0):.0e}, {max(best[2], 0):.0e}"
    return Row(job, best[1], best[0], first, warm, matched, agreement)
