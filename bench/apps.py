"""The applications' speed: completion against a LIBLINEAR loop, and each one on large tables."""

import functools

import numpy as np
import pandas as pd
import scipy.sparse as sp

from bench.apps_quality import BASKETS, groceries
from bench.harness import Row, median_time, objective, once, show_time
from ulr_jax import apps
from ulr_jax.apps import examples
from ulr_jax.apps.links import read_links

LINKS = {"link": "link", "entity": "entity"}


def _sklearn_loop(X, C):
    from sklearn.linear_model import LogisticRegression

    fits, columns = [], X.tocsc()
    for target in range(X.shape[1]):
        others = np.arange(X.shape[1]) != target
        y = columns[:, [target]].toarray()[:, 0]
        model = LogisticRegression(alpha=1 / C, solver="liblinear").fit(X[:, others], y)
        fits.append((np.insert(model.coef_[0], target, 0), model.intercept_[0]))
    return fits


def completion(C=0.1, solvers=("newton-cg", "row-space")):
    """We start from the table, and LIBLINEAR from a ready matrix, both at default tolerances."""
    train, _ = groceries()
    X = sp.csr_matrix(read_links(train, **BASKETS).matrix, dtype=float)
    X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)
    labels, l2 = X.toarray().T, 1 / (C * X.shape[0])

    def total(fits):
        return sum(objective(X, y, *fit, l2=l2) for y, fit in zip(labels, fits, strict=True))

    peer = functools.partial(_sklearn_loop, X, C)
    theirs, peer_time = total(peer()), median_time(peer)
    for solver in solvers:
        ours = functools.partial(apps.link_completion.fit, train, **BASKETS, C=C, solver=solver)
        model, first = once(ours)
        ratio = total(zip(model.effects.to_numpy().T, model.intercept, strict=True)) / theirs
        if ratio > 1.001:
            raise AssertionError(f"our objective is {ratio:.4f} of LIBLINEAR's")
        job, agreement = f"Link completion, groceries, {solver}", f"objective {ratio:.4f} of its"
        yield Row(job, "LIBLINEAR loop", peer_time, first, median_time(ours), None, agreement)


def _jobs(times):
    """Yields each application's name, its input's size and its call, on generated tables.

    At `times=1` the tables are the size of the real ones.
    """
    baskets = examples.links(int(9835 * times), 169, groups=4, size=4.7)
    size = f"{len(baskets):,} rows, 168 entities"
    yield "Link deletion", size, lambda: apps.link_deletion.fit(baskets, **LINKS, target=0)
    yield "Link completion", size, lambda: apps.link_completion.fit(baskets, **LINKS)

    def ten_questions():
        quiz, answers = apps.quiz.fit(baskets, **LINKS), {}
        for _ in range(10):
            answers[quiz.next_question(answers)] = len(answers) % 3 == 0

    yield "Quiz: fit and ten questions", size, ten_questions

    papers = examples.links(int(3750 * times), int(7000 * times), groups=int(200 * times))
    size = f"{len(papers):,} rows, {papers['entity'].nunique():,} entities"
    yield (
        "Friend finder: fit and predict",
        size,
        lambda: apps.friend_finder.fit(papers, **LINKS, time="year").predict(papers),
    )
    named = examples.printed_names(papers)
    yield (
        "Aliases: fit and find",
        size,
        lambda: apps.aliases.fit(named, link="link", entity="name", identity="entity").find(named),
    )

    nodes = int(2708 * times)
    graph = examples.links(2 * nodes, nodes, groups=7, size=2)
    words = examples.links(nodes, 1433, groups=7, size=19)
    present = sp.csc_array((np.ones(len(words), bool), (words["link"], words["entity"])))
    attributes, known = pd.DataFrame.sparse.from_spmatrix(present), np.arange(0, nodes, 10)
    status = {"active": known[known % 7 == 0], "inactive": known[known % 7 != 0]}
    size = f"{nodes:,} entities, {len(words):,} words"
    yield (
        "Activity",
        size,
        lambda: apps.activity.rank(graph, **LINKS, **status, attributes=attributes),
    )
    queries = np.arange(min(nodes, 2708))
    yield (
        f"Row similarity, {len(queries):,} queries",
        size,
        lambda: apps.row_similarity.similar(words, **LINKS, rows=queries),
    )

    clip = examples.clip(30, int(72 * times**0.5), int(96 * times**0.5))
    yield "Video", " × ".join(map(str, clip.truth.shape)), lambda: apps.video.segment(*clip[:3])


def scale(times=100):
    """One call each, compilation included. There is no peer."""
    print("| Application | Input | Time |\n| --- | --- | --- |")
    for name, size, call in _jobs(times):
        print(f"| {name} | {size} | {show_time(once(call)[1])} |", flush=True)


if __name__ == "__main__":
    scale()
