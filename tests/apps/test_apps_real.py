"""The figures that each application must reach on real data."""

import pytest

from bench import apps_quality


@pytest.mark.parametrize(
    ("name", "floors"),
    [
        ("deletion", [0.65]),
        ("friends", [0.865, 0.12]),
        ("aliases", [0.895]),
        ("activity", [0.97]),
        ("similarity", [0.55]),
        ("video", [0.999, 0.9]),
    ],
)
@pytest.mark.slow
def test_quality(data_folder, name, floors):
    if name == "aliases":
        pytest.importorskip("rapidfuzz")
    for floor, (figure, value) in zip(floors, getattr(apps_quality, name)(), strict=False):
        assert value >= floor, figure


@pytest.mark.slow
def test_completion_is_level_with_ease(data_folder):
    protocol, _, _, _, ours, ease, *_ = (value for _, value in apps_quality.completion())
    assert protocol >= 0.185 and ours > ease - 0.001  # That is one paired standard error.


@pytest.mark.slow
def test_the_adaptive_quiz_beats_the_commonest_questions(data_folder):
    (_, adaptive), (_, fixed), *_ = apps_quality.quiz()
    assert adaptive < fixed
