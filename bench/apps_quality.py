"""The applications' quality on real data: `python -m bench.apps_quality [name ...]`."""

import argparse
import functools
import itertools
import re
import unicodedata

import numpy as np
import pandas as pd
from scipy.special import xlogy
from sklearn.metrics import average_precision_score, roc_auc_score

from bench.harness import data_file
from ulr_jax import apps
from ulr_jax.apps import examples
from ulr_jax.apps.links import read_links

BASKETS = {"link": "basket", "entity": "item"}


def table(name):
    return pd.read_csv(data_file(f"links/{name}.csv"), keep_default_na=False)


def split(frame, held_out=(0,)):
    """Training baskets, and those of the last held-out residue. One-item baskets are dropped."""
    frame = frame[frame.groupby("basket")["item"].transform("size") > 1]
    residue = frame["basket"] % 10
    return frame[~residue.isin(held_out)], frame[residue == held_out[-1]]


def groceries(held_out=(0,)):
    return split(table("groceries"), held_out)


def holds(frame, items):
    return pd.crosstab(frame["basket"], frame["item"]).reindex(columns=items, fill_value=0) > 0


def hidden_ranks(effects, intercept, train, test):
    """The mid-rank of each item of each test basket, when it alone is hidden.

    Returns:
        A table of ranks, infinite for an item unseen in training. `chosen` marks one item a basket.
    """
    items, rows = train.entities, []
    for basket, names in test.groupby("basket")["item"]:
        places = items.get_indexer(sorted(names))
        for at, hidden in enumerate(places):
            given = np.setdiff1d(places, [hidden, -1])
            scores = (effects[given].sum(axis=0, dtype=float) + intercept).round(10)
            scores[given] = -np.inf
            rank = np.sum(scores > scores[hidden]) + (np.sum(scores == scores[hidden]) + 1) / 2
            rows.append((rank if hidden >= 0 else np.inf, at == basket // 10 % len(places)))
    return pd.DataFrame(rows, columns=["rank", "chosen"])


def ease(links, strength):
    """Steck's EASE with an intercept: ridge least squares of each column on the others."""
    X = links.matrix
    mean = X.mean(axis=0).astype(float)
    gram = (X.T @ X).toarray() - X.shape[0] * np.outer(mean, mean)
    precision = np.linalg.inv(gram + strength * np.eye(len(mean)))
    effects = -precision / precision.diagonal()
    np.fill_diagonal(effects, 0)
    return effects, mean - mean @ effects


def against_ease(frame, min_links):
    """Our defaults, and EASE at the strength that is best on validation baskets."""

    def read(part):
        return apps.link_completion.frequent(read_links(part, **BASKETS), min_links)

    inner, validation = split(frame, (0, 1))
    inner = read(inner)
    strength = max(
        (1, 3, 10, 30, 100, 300),
        key=lambda each: np.mean(1 / hidden_ranks(*ease(inner, each), inner, validation)["rank"]),
    )
    train, test = split(frame)
    model, train = apps.link_completion.fit(train, **BASKETS, min_links=min_links), read(train)
    ours = hidden_ranks(model.effects.to_numpy(), model.intercept.to_numpy(), train, test)
    theirs = hidden_ranks(*ease(train, strength), train, test)
    for name, rows in (("one item", ours["chosen"]), ("every item", ours.index)):
        first, second = ours["rank"][rows], theirs["rank"][rows]
        error = np.std(1 / first - 1 / second) / len(first) ** 0.5
        yield f"MRR, {name} ({len(first)} queries, C = {model.C:.3f})", np.mean(1 / first)
        yield f"the same, EASE (λ = {strength}, paired se {error:.4f})", np.mean(1 / second)
        yield f"recall@10, {name}", np.mean(first <= 10)
        yield "the same, EASE", np.mean(second <= 10)


def completion():
    yield from against_ease(table("groceries"), 1)


def coauthors():
    frame = table("vis_coauthors").rename(columns={"paper": "basket", "author": "item"})
    yield from against_ease(frame.drop_duplicates(), 2)


def deletion():
    train, test = groceries()
    counts = test["item"].value_counts()
    truth = holds(test, counts.index[counts >= 5])
    scores = []
    for item in truth:
        chances = apps.link_deletion.fit(train, **BASKETS, target=item).score(test)
        scores.append(roc_auc_score(truth[item], chances[truth.index].round(10)))
    yield f"AUC ({len(scores)} items)", np.mean(scores)


def friends():
    frame, parts = table("vis_coauthors"), []
    model = apps.friend_finder.fit(
        frame[frame["year"] <= 2020], link="paper", entity="author", time="year"
    )
    for year in (2021, 2022, 2023):
        papers = frame[frame["year"] == year].groupby("paper")["author"]
        linked = {pair for _, team in papers for pair in itertools.permutations(team, 2)}
        past = frame[frame["year"] < year]
        scores = model.predict(past, None).round(10).to_frame()
        new = model.predict(past, None, new_only=True).index
        parts.append(scores.assign(linked=scores.index.isin(linked), new=scores.index.isin(new)))
    pooled = pd.concat(parts)
    new = pooled[pooled["new"]]
    size = f"{len(pooled):,} pairs, {pooled['linked'].sum():,} linked"
    yield f"AUC ({size})", roc_auc_score(pooled["linked"], pooled["probability"])
    yield "average precision", average_precision_score(pooled["linked"], pooled["probability"])
    yield "the same, on new pairs", average_precision_score(new["linked"], new["probability"])


def last_token(name):
    plain = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode().lower()
    return ["", *re.findall("[a-z]+", plain)][-1]


def aliases():
    frame = table("vis_aliases")
    authors = frame.groupby("name")["author"].agg(set).to_dict()
    names = pd.Series(list(authors))
    blocks = names.groupby(names.map(last_token))
    pairs = [pair for _, block in blocks for pair in itertools.combinations(block, 2)]
    labels, scores = [], []
    for fold in range(5):
        held = [name for name, ids in authors.items() if any(i % 5 == fold for i in ids)]
        training = frame.assign(author=frame["author"].mask(frame["name"].isin(held)))
        model = apps.aliases.fit(training, link="paper", entity="name", identity="author")
        own = [
            (a, b)
            for a, b in pairs
            if min(authors[a] & authors[b] or authors[a] | authors[b]) % 5 == fold
        ]
        found = model.find(frame[["paper", "name"]], None, pairs=own).round(10)
        labels += [bool(authors[a] & authors[b]) for a, b in found.index]
        scores += list(found)
    size = f"{len(labels):,} pairs, {sum(labels)} aliases"
    yield f"average precision ({size})", average_precision_score(labels, scores)
    found = model.find(frame, None).index
    caught = sum(bool(authors[a] & authors[b]) for a, b in found)
    yield f"alias pairs among the {len(found):,} that our own blocking keeps", caught


def cora():
    """The nodes' labels, and a row for each word of each node."""
    nodes = table("cora_nodes").set_index("node")
    return nodes["label"], nodes["words"].str.split().explode().rename("word").reset_index()


def activity():
    labels, words = cora()
    rank = functools.partial(
        apps.activity.rank,
        apps.from_pairs(table("cora_edges"), "source", "target"),
        link="link",
        entity="entity",
        attributes=pd.crosstab(words["node"], words["word"]),
    )
    for case in ("active and inactive known", "only active known"):
        scores = []
        for residue, label in itertools.product(range(5), labels.unique()):
            known = labels[labels.index % 10 == residue]
            inactive = None if case.startswith("only") else known.index[known != label]
            found = rank(active=known.index[known == label], inactive=inactive)
            found = found.drop(known.index, errors="ignore").round(10)
            scores.append(roc_auc_score(labels[found.index] == label, found))
        yield f"AUC, {case}", np.mean(scores)


def similarity():
    labels, words = cora()
    queries = labels.index[labels.index % 10 == 0]
    found = apps.row_similarity.similar(words, link="node", entity="word", rows=queries)
    own, other = (labels[found.index.get_level_values(side)].to_numpy() for side in (0, 1))
    yield "share of the ten best with the row's label", np.sum(own == other) / (10 * len(queries))


def video():
    pixels = pd.read_csv(data_file("uci/skin_segmentation.csv.gz"))
    colours, skin = pixels[["B", "G", "R"]].to_numpy(), pixels["class"].to_numpy() == 1
    test = colours.sum(axis=1) % 5 == 0
    model = apps.video.fit_colours(colours[~test], skin[~test])
    yield "AUC on skin pixels", roc_auc_score(skin[test], model.logit(colours[test]).round(10))
    clip = examples.clip()
    masks = apps.video.segment(*clip[:3])
    overlap = (masks & clip.truth).sum(axis=(1, 2)) / (masks | clip.truth).sum(axis=(1, 2))
    yield "IoU through the generated clip, mean", overlap.mean()
    yield "IoU, worst frame", overlap.min()


def quiz(held_out=(0,)):
    train, test = groceries(held_out)
    model = apps.quiz.fit(train, **BASKETS)
    common = train["item"].value_counts().index[:10]
    # Many baskets give the same answers.
    ask = functools.cache(lambda answers: model.next_question(dict(answers)))
    predict = functools.cache(lambda answers: model.predict(dict(answers)))
    neither, every = [], []
    for _, basket in holds(test, model.completion.entities).iterrows():
        adaptive = ()
        for _ in range(10):
            adaptive += ((ask(adaptive), basket[ask(adaptive)]),)
        chances = pd.concat(map(predict, (adaptive, tuple(basket[common].items()))), axis=1)
        truth = basket[chances.index].to_numpy(float)[:, None]
        losses = -xlogy(truth, chances.to_numpy()) - xlogy(1 - truth, 1 - chances.to_numpy())
        neither.append(losses[~np.isnan(chances.to_numpy()).any(axis=1)].mean(axis=0))
        every.append(np.nansum(losses, axis=0) / len(basket))
    for items, losses in (("items that neither asked", neither), ("all items", every)):
        ours, fixed = np.transpose(losses)
        error = np.std(ours - fixed) / len(ours) ** 0.5
        yield f"log loss on {items}, adaptive (paired se {error:.5f})", ours.mean()
        yield f"log loss on {items}, ten most common", fixed.mean()


FIGURES = (deletion, completion, coauthors, friends, aliases, activity, similarity, video, quiz)


def main():
    known = {function.__name__: function for function in FIGURES}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"by default all of: {', '.join(known)}")
    names = parser.parse_args().names or known
    if unknown := set(names) - set(known):
        parser.error(f"unknown applications: {', '.join(unknown)}")
    print("| Application | Figure | Value |\n| --- | --- | --- |")
    for name in names:
        for figure, value in known[name]():
            print(f"| {name} | {figure} | {value:.5g} |", flush=True)


if __name__ == "__main__":
    main()
