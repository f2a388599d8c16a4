"""The friend finder, alias detection and activity."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy.sparse.csgraph import shortest_path
from sklearn.metrics import average_precision_score, roc_auc_score

from ulr_jax.apps import activity, aliases, examples, friend_finder, from_pairs, spelling
from ulr_jax.apps.links import joint_counts, read_links
from ulr_jax.apps.periods import Periods, choose_periods

COLUMNS = {"link": "link", "entity": "entity"}


@pytest.fixture(scope="module")
def papers():
    return examples.links(500, 300, groups=20, size=3)


def history_features(frame, year):
    timeline = friend_finder._Timeline(frame, ("link", "entity", "year"), Periods(1))
    past = friend_finder._History(timeline, year, 3)
    a, b = past.candidates()
    pairs = pd.MultiIndex.from_arrays([timeline.entities[a], timeline.entities[b]])
    return pd.DataFrame(dict(past.features(a, b)), pairs)


def test_friend_features_see_nothing_from_the_target_period_on(papers):
    earlier = papers[papers["year"] < 2021]
    pd.testing.assert_frame_equal(history_features(papers, 2021), history_features(earlier, 2021))


def test_friend_features_count_links_and_neighbours_by_lag():
    teams = [(2020, "ab"), (2020, "abc"), (2019, "cd"), (2010, "az"), (2020, "y")]
    rows = [(link, who, year) for link, (year, team) in enumerate(teams) for who in team]
    found = history_features(pd.DataFrame(rows, columns=["link", "entity", "year"]), 2021)
    assert list(found.index) == list(itertools.combinations("abcd", 2))
    assert list(found["joint links >= 2, lag 1"]) == [1, 0, 0, 0, 0, 0]
    assert list(found["joint links >= 1, lag 2"]) == [0, 0, 0, 0, 0, 1]
    assert list(found["common neighbours >= 1, lag 1"]) == [1, 1, 0, 1, 0, 0]
    assert found["log Adamic-Adar"]["a", "d"] == pytest.approx(np.log1p(1 / np.log(3)))


def test_friends_are_found_from_years_or_dates(papers):
    past, last = papers[papers["year"] < 2024], papers[papers["year"] == 2024]
    model = friend_finder.fit(past, **COLUMNS, time="year")
    found = model.predict(past, None)
    teams = last.groupby("link")["entity"]
    linked = found.index.isin([p for _, team in teams for p in itertools.permutations(team, 2)])
    recent = past[past["year"] >= 2019].groupby("entity")["link"].agg(set)
    joint_links = [len(recent[a] & recent[b]) for a, b in found.index]
    assert roc_auc_score(linked, found) > roc_auc_score(linked, joint_links) > 0.5
    one, other = found.index[0]
    assert model.friends(past, other, 1).to_dict() == pytest.approx({one: found.iloc[0]})
    assert model.friends(past, "unseen").empty
    assert not any(recent[a] & recent[b] for a, b in model.predict(past, new_only=True).index)
    dated = past.assign(year=past["year"].astype(str) + "-06-30")
    again = friend_finder.fit(dated, **COLUMNS, time="year").predict(dated, None)
    pd.testing.assert_series_equal(again, found)
    with pytest.raises(ValueError, match="nothing to learn"):
        friend_finder.fit(last, **COLUMNS, time="year")


def test_a_giant_link_and_a_hub_make_no_flood_of_pairs():
    giant = pd.DataFrame({"link": -1, "entity": range(5000)})
    star = from_pairs(pd.DataFrame({"hub": -1, "spoke": range(5000)}), "hub", "spoke")
    assert len(history_features(pd.concat([giant, star]).assign(year=2020), 2021)) == 5000


@pytest.mark.parametrize(
    ("times", "length", "expected"),
    [
        ([2000, 2005, 2015], None, [0, 1, 3]),
        ([0.0, 0.3, 0.65], 0.1, [0, 3, 6]),
        ([1_700_000_000, 1_700_000_001, 1_790_000_000], None, [0, 0, 19]),
        (["2024-01-31", "2024-02-01", "2024-04-10"], None, [0, 1, 3]),
        (pd.to_datetime(["2023-12-31", "2024-01-01"], utc=True), "Y", [0, 1]),
        (["2024-01-01", "2024-01-03", "2024-01-07"], "2D", [0, 1, 3]),
    ],
)
def test_periods(times, length, expected):
    times = pd.Series(times)
    numbers = choose_periods(times, length).number(times)
    assert list(numbers - numbers[0]) == expected


def test_bad_times_are_explained():
    with pytest.raises(ValueError, match="'when' must hold numbers, dates"):
        choose_periods(pd.Series(["soon"], name="when"), None)
    with pytest.raises(ValueError, match="numbers a width"):
        Periods("Y").number(pd.Series([2020]))


def test_names_in_any_script_keep_their_words():
    assert spelling.words_of("Müller, José-Luis") == ["jose", "luis", "muller"]
    assert spelling.words_of("Ann Lee, Jr.") == ["ann", "lee"]
    assert spelling.words_of("王 小明") == ["王", "小明"]
    assert spelling.words_of("?") == ["?"]


def test_blocking_is_linear_and_keeps_near_names():
    names = pd.Index(["Ann Lee", "Bo Kim", "Z. Lee", "Ann Leee", ""])
    pairs = zip(*spelling.candidate_pairs(spelling.name_parts(names)), strict=True)
    assert list(pairs) == [(0, 2), (0, 3)]
    crowd = spelling.name_parts(pd.Index([f"n{number} Wang" for number in range(2000)]))
    assert len(spelling.candidate_pairs(crowd)[0]) <= 2000 * spelling.WINDOW


def test_aliases_are_found_among_names_without_a_known_identity(papers):
    pytest.importorskip("rapidfuzz")
    named = examples.printed_names(papers)
    labelled = named.assign(who=named["entity"].where(named["entity"] % 2 == 0))
    model = aliases.fit(labelled, link="link", entity="name", identity="who")
    found = model.find(named[["link", "name"]], None)
    meant = named.groupby("name")["entity"].agg(set)
    found = found[[all(who % 2 for who in meant[a] | meant[b]) for a, b in found.index]]
    assert average_precision_score([bool(meant[a] & meant[b]) for a, b in found.index], found) > 0.8
    one, other = found.index[0]
    assert model.find(named, pairs=[(other, one)]).iloc[0] == pytest.approx(found.iloc[0])
    assert model.find(named[:1]).empty
    with pytest.raises(ValueError, match="0 are aliases"):
        aliases.fit(named.assign(who=named["name"]), link="link", entity="name", identity="who")


@pytest.mark.parametrize("seed", range(3))
def test_step_features_match_shortest_paths_and_ignore_the_own_label(seed):
    matrix = read_links(examples.links(60, 80, groups=2, size=2.5, seed=seed), **COLUMNS).matrix
    active = np.random.default_rng(seed).random(matrix.shape[1]) < 0.3
    distance = shortest_path(joint_counts(matrix).toarray(), unweighted=True)[:, active]
    counts = [((distance > 0) & (distance <= steps)).sum(axis=1) for steps in (1, 2, 3)]
    found = activity.step_features(matrix, active)
    np.testing.assert_array_equal(found.T, [n >= level for n in counts for level in (1, 2, 4)])
    for node in range(0, len(active), 5):
        flipped = active ^ (np.arange(len(active)) == node)
        np.testing.assert_array_equal(activity.step_features(matrix, flipped)[node], found[node])


def test_smoothing_an_edge_list_uses_the_normalised_adjacency():
    edges = pd.DataFrame({"a": [0, 0, 1, 3, 4], "b": [1, 2, 2, 2, 4]})
    adjacency = np.eye(5)
    adjacency[edges["a"], edges["b"]] = adjacency[edges["b"], edges["a"]] = 1
    degree = adjacency.sum(axis=1)
    smoother = activity._Smoother(read_links(from_pairs(edges, "a", "b"), **COLUMNS).matrix)
    expected = adjacency / np.sqrt(np.outer(degree, degree))
    np.testing.assert_allclose(smoother.smooth(np.eye(5)), expected, atol=1e-6)
    np.fill_diagonal(expected, 0)
    flags = np.array([True, False, True, False, True])
    np.testing.assert_allclose(smoother.around(flags), expected @ flags, atol=1e-6)


@pytest.mark.parametrize("case", ["both", "only active", "no attributes"])
def test_active_entities_rank_first(papers, case):
    rng, everyone = np.random.default_rng(0), np.arange(310)
    truth = pd.Series(everyone % 20 < 5)
    attributes = pd.DataFrame(
        {
            "income": np.where(everyone % 9, 1e5 + 1e4 * rng.normal(truth), np.nan),
            "town": rng.choice(["Århus", "Łódź", None], 310),
            "joined": pd.Timestamp("2020") + pd.to_timedelta(rng.integers(99, size=310), "D"),
        }
    )
    known = truth[everyone % 3 == 0]
    found = activity.rank(
        papers,
        **COLUMNS,
        active=known.index[known],
        inactive=None if case == "only active" else known.index[~known],
        attributes=None if case == "no attributes" else attributes,
    )
    assert roc_auc_score(truth[found.index], found) > 0.85
    assert found.name == ("score" if case == "only active" else "probability")
    assert not found.index.isin(known.index[known]).any()
    assert (307 in found.index) == (case != "no attributes")


def test_bad_activity_input_is_explained(papers):
    with pytest.raises(ValueError, match="none of the active"):
        activity.rank(papers, **COLUMNS, active=["nobody"])
    with pytest.raises(ValueError, match="both active and inactive"):
        activity.rank(papers, **COLUMNS, active=[0], inactive=[0])
    with pytest.raises(ValueError, match="indexed by 'entity'"):
        activity.rank(papers, **COLUMNS, active=[0], attributes=pd.DataFrame({"x": 1}, ["a"]))
