"""Komarek's applications of logistic regression, one module each."""

from ulr_jax.apps import (
    activity,
    aliases,
    friend_finder,
    link_completion,
    link_deletion,
    quiz,
    row_similarity,
    video,
)
from ulr_jax.apps.links import from_pairs

__all__ = [
    "activity",
    "aliases",
    "friend_finder",
    "from_pairs",
    "link_completion",
    "link_deletion",
    "quiz",
    "row_similarity",
    "video",
]
