"""Reading links, and the applications built on one model for each entity."""

import functools

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from ulr_jax import apps
from ulr_jax.apps import examples, link_completion, link_deletion, quiz, row_similarity
from ulr_jax.apps.links import best, merge_repeats, read_links
from ulr_jax.apps.ridge import association_variance, equal_blocks

COLUMNS = {"link": "link", "entity": "entity"}
NAMES = np.array(["äpfel", "茶", "milk", "œuf", "=1+1", "rice", "salt", "хлеб", "jam"], object)


@pytest.fixture(scope="module")
def baskets():
    """Names three apart in NAMES belong together, and "bag" is in every basket."""
    frame = examples.links(400, 9, groups=3, size=3)
    frame["entity"] = NAMES[frame["entity"]]
    return pd.concat([frame, frame.assign(entity="bag")], ignore_index=True)


@pytest.fixture(scope="module")
def completion(baskets):
    return link_completion.fit(baskets, **COLUMNS, C=1.0)


def test_links_keep_names_and_count_repeats_once():
    frame = pd.DataFrame({"p": ["b", "b", "b", "a"], "who": pd.Categorical(["é", "é", "x", "x"])})
    links = read_links(frame, "p", "who")
    assert (list(links.ids), list(links.entities)) == (["a", "b"], ["x", "é"])
    assert links.matrix.toarray().tolist() == [[1, 0], [1, 1]]
    assert links.over(pd.Index(["é", "new"])).matrix.toarray().tolist() == [[0, 0], [1, 0]]


def test_merged_links_match_numpy(baskets):
    matrix = read_links(baskets, **COLUMNS).matrix
    merged, counts = merge_repeats(matrix)
    rows, expected = np.unique(matrix.toarray(), axis=0, return_counts=True)
    found = dict(zip(map(tuple, merged.toarray()), counts, strict=True))
    assert found == dict(zip(map(tuple, rows), expected, strict=True))


def test_best_is_a_stable_sort_and_blocks_cover_everything():
    rng = np.random.default_rng(0)
    for count, k in rng.integers(1, 30, (50, 2)):
        scores = rng.integers(5, size=count)
        assert list(best(scores, k)) == sorted(range(count), key=lambda i: -scores[i])[:k]
        blocks = np.array(list(equal_blocks(count, k)))
        assert set(blocks.ravel()) == set(range(count))
        assert 2 <= blocks.shape[1] <= max(k, 2)


@pytest.mark.parametrize(
    "call",
    [
        link_completion.fit,
        quiz.fit,
        row_similarity.similar,
        functools.partial(link_deletion.fit, target="milk"),
        functools.partial(apps.friend_finder.fit, time="year"),
        functools.partial(apps.aliases.fit, identity="group"),
        functools.partial(apps.activity.rank, active=["milk"]),
    ],
)
def test_bad_tables_are_explained(baskets, call):
    with pytest.raises(ValueError, match="empty"):
        call(baskets[:0], **COLUMNS)
    with pytest.raises(ValueError, match=r"no column 'item'.*'entity'"):
        call(baskets, link="link", entity="item")
    with pytest.raises(ValueError, match="'entity' has no value in row 3"):
        call(baskets.assign(entity=baskets["entity"].mask(baskets.index == 3)), **COLUMNS)
    with pytest.raises(ValueError, match="DataFrame"):
        call(baskets.to_numpy(), **COLUMNS)


@pytest.fixture(scope="module")
def slopes(baskets):
    """scikit-learn's model of each column's entity, with the half an empty link that ours add."""
    table = pd.crosstab(baskets["link"], baskets["entity"]).clip(upper=1)
    table.loc[-1] = 0
    weights = np.where(table.index < 0, 0.5, 1)
    slopes = pd.DataFrame(0.0, table.columns, table.columns)
    for name in table:
        others = table.drop(columns=name)
        peer = LogisticRegression(tol=1e-8).fit(others, table[name], weights)
        slopes.loc[others.columns, name] = peer.coef_[0]
    return slopes


def test_effects_are_the_mean_of_both_directions_and_keep_the_counts(baskets, completion, slopes):
    table = pd.crosstab(baskets["link"], baskets["entity"]).clip(upper=1)
    assert not np.diag(completion.effects).any()
    np.testing.assert_allclose(completion.effects, (slopes + slopes.T) / 2, atol=0.03)
    chances = expit(table @ completion.effects + completion.intercept)
    np.testing.assert_allclose(chances.sum(), table.sum(), rtol=2e-3)


def test_recommendations_are_ranked_named_and_new(completion):
    found = completion.recommend(["茶", "bag"], k=2)
    assert set(found.index) == {"=1+1", "хлеб"}
    assert (found.index.name, found.name) == ("entity", "probability")
    assert found.is_monotonic_decreasing
    pd.testing.assert_series_equal(completion.recommend(["bag", "茶", "茶", "unseen"], 2), found)
    pd.testing.assert_series_equal(completion.recommend("milk"), completion.recommend(["milk"]))
    assert len(completion.recommend([], k=None)) == 10
    assert completion.recommend([*NAMES, "bag"]).empty
    with pytest.raises(ValueError, match="k must be at least 1"):
        completion.recommend([], k=0)


def test_a_table_is_completed_as_its_links_are_one_by_one(completion):
    frame = pd.DataFrame({"link": ["x", "x", "y"], "entity": ["milk", "rice", "unseen"]})
    found = completion.complete(frame, k=9)
    assert found.index.names == ["link", "entity"]
    for link, given in frame.groupby("link")["entity"]:
        pd.testing.assert_series_equal(found[link], completion.recommend(given, 9), rtol=1e-5)


def test_too_many_entities_are_refused():
    frame = pd.DataFrame({"link": 0, "entity": range(link_completion.MAX_ENTITIES + 1)})
    with pytest.raises(ValueError, match=r"at most 20,000.*min_links"):
        link_completion.fit(frame, **COLUMNS)
    with pytest.raises(ValueError, match="at least two entities, got 0"):
        link_completion.fit(frame, **COLUMNS, min_links=2)


def test_the_default_ridge_loosens_with_association():
    loose, tight = (read_links(examples.links(groups=g), **COLUMNS).matrix for g in (10, 1))
    assert association_variance(loose) > 1 > 0.1 > association_variance(tight)


def test_deletion_is_blind_to_its_target_and_finds_where_it_was(baskets, slopes):
    model = link_deletion.fit(baskets, **COLUMNS, target="milk", C=1.0)
    np.testing.assert_allclose(model.coef[NAMES], slopes["milk"][NAMES], atol=0.03)
    without = baskets[baskets["entity"] != "milk"]
    pd.testing.assert_series_equal(model.score(without), model.score(baskets))
    holders = baskets.loc[baskets["entity"] == "milk", "link"]
    assert model.suspects(without, 40).index.isin(holders).mean() > 0.6
    assert not model.suspects(baskets, None).index.isin(holders).any()
    with pytest.raises(ValueError, match="'tofu' is not in column 'entity'"):
        link_deletion.fit(baskets, **COLUMNS, target="tofu")


def test_the_quiz_follows_the_conditional_frequencies(baskets):
    game = quiz.fit(baskets, **COLUMNS, C=1.0)
    table = pd.crosstab(baskets["link"], baskets["entity"]) > 0
    for answers in ({}, {"milk": True}, {"milk": False, "茶": False}):
        agree = table[(table[list(answers)] == pd.Series(answers, dtype=bool)).all(axis=1)]
        expected = agree.mean().drop(list(answers))
        np.testing.assert_allclose(game.predict(answers)[expected.index], expected, atol=0.05)
    answers = {}
    while (question := game.next_question(answers)) is not None:
        assert question not in answers
        answers[question] = question in ("milk", "bag")
    assert len(answers) == 10
    assert game.questions({}, None).index[-1] == "bag"
    pd.testing.assert_series_equal(game.predict({"unseen": True}), game.predict({}))
    with pytest.raises(ValueError, match="must be True or False, got 'no'"):
        game.predict({"milk": "no"})


@pytest.fixture(scope="module")
def documents():
    frame = examples.links(90, 60, groups=3, size=8)
    return pd.concat([frame, frame[frame["link"] == 0].assign(link=90)], ignore_index=True)


def test_row_scores_match_scikit_learn(documents):
    found = row_similarity.similar(documents, **COLUMNS, k=5)
    assert found[0].index[0] == 90
    assert found[0].iloc[0] == pytest.approx(1)
    assert all(row != other for row, other in found.index)
    X = pd.crosstab(documents["link"], documents["entity"]).to_numpy(float)
    X = X / X.sum(axis=1, keepdims=True) ** 0.25
    logits = LogisticRegression(C=0.1, tol=1e-8).fit(X, np.arange(91) == 7).decision_function(X)
    expected = (logits - logits.mean()) / (logits[7] - logits.mean())
    np.testing.assert_allclose(found[7], np.sort(expected)[-2:-7:-1], atol=0.01)
    alone = row_similarity.similar(documents, **COLUMNS, k=5, rows=[7])
    np.testing.assert_allclose(alone, found[7], atol=1e-4)


@pytest.mark.slow
def test_rows_of_a_large_table_find_their_own_kind(documents, monkeypatch):
    monkeypatch.setattr(row_similarity, "MAX_RIVALS", 50)
    monkeypatch.setattr(row_similarity, "MAX_CANDIDATES", 30)
    found = row_similarity.similar(documents, **COLUMNS, k=3)
    kind = documents.groupby("link")["group"].agg(lambda groups: groups.mode()[0])
    assert len(found) == 3 * 91
    assert np.mean([kind[row] == kind[other] for row, other in found.index]) > 0.95
