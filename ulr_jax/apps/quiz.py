"""An adaptive quiz on the link completion models: our reading of Komarek's CosmoQuiz.

A question is "does your link hold this entity?". The training links stand in for the person who
answers. Each answer reweights them by its probability under that entity's model, and is then
written into them; a prediction is the completion models' weighted mean over them.
"""

import dataclasses
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import entr, expit, log_expit, softmax

from ulr_jax.apps import link_completion
from ulr_jax.apps.links import best, locate, merge_repeats, ranked, read_links

_MOST_LINKS = 8192
_MOST_CELLS = 2**24
_CANDIDATES = 128
# An answer also settles its own question. Counted in full, that drowns what it says of the rest.
_OWN_SHARE = 0.06

type Answers = Mapping[Any, bool] | pd.Series


@dataclasses.dataclass(frozen=True, eq=False)
class Quiz:
    """Chooses questions and predicts answers. It keeps no state: pass the answers so far.

    Attributes:
        completion: The entities' models.
        links, counts: Distinct training links as a sparse matrix, and how often each occurs.
    """

    completion: link_completion.LinkCompletion
    links: Any = dataclasses.field(repr=False)
    counts: np.ndarray = dataclasses.field(repr=False)

    def predict(self, answers: Answers, k: int | None = None) -> pd.Series:
        """The probability of a yes to each unanswered question, likeliest first."""
        unasked, weights, chances = self._condition(answers)
        means = np.clip((weights @ chances).astype(float), 0, 1)
        return ranked(means, self.completion.entities[unasked], k, "probability")

    def questions(self, answers: Answers, k: int | None = 10) -> pd.Series:
        """The questions that tell most, in bits, best first.

        A question's worth is its mutual information with each other open one, summed, plus a
        small share of its own entropy. The 128 most uncertain questions are considered.
        """
        unasked, weights, chances = self._condition(answers)
        links, means = self.links[:, unasked], weights @ chances
        candidates = best(_entropy(means), _CANDIDATES)
        saying_yes = links[:, candidates].T.multiply(weights[None, :]).tocsr()
        yes, joint = saying_yes.sum(axis=1)[:, None], saying_yes @ chances
        left = sum(
            share * _entropy(part / np.maximum(share, 1e-9))
            for share, part in ((yes, joint), (1 - yes, means - joint))
        )
        gains = _entropy(means) - left
        gains[np.arange(len(candidates)), candidates] = _OWN_SHARE * _entropy(means[candidates])
        bits = np.maximum(gains.sum(axis=1), 0) / np.log(2)
        return ranked(bits, self.completion.entities[unasked[candidates]], k, "bits")

    def next_question(self, answers: Answers) -> Any:
        """The entity to ask about next, or None when all are answered."""
        return next(iter(self.questions(answers, 1).index), None)

    def _condition(self, answers: Answers) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The open questions, each link's weight, and its probabilities for those questions."""
        entities, effects = self.completion.entities, self.completion.effects.to_numpy()
        intercept = self.completion.intercept.to_numpy(np.float32)
        for name, answer in answers.items():
            if not (isinstance(answer, int | float | np.number | np.bool_) and answer in (0, 1)):
                raise ValueError(f"the answer for {name!r} must be True or False, got {answer!r}")
        given = {name: bool(answer) for name, answer in answers.items() if name in entities}
        asked = locate(entities, list(given))
        replies = np.array(list(given.values()), np.float32)
        changes = replies - self.links[:, asked].toarray()
        # Each answer's probability, in a link that already holds the earlier answers.
        logits = self.links @ effects[:, asked] + intercept[asked]
        logits += changes @ np.triu(effects[np.ix_(asked, asked)])
        weights = softmax(np.log(self.counts) + log_expit(logits * (2 * replies - 1)).sum(axis=1))
        unasked = np.setdiff1d(np.arange(len(entities)), asked)
        logits = self.links @ effects + changes @ effects[asked] + intercept
        return unasked, weights.astype(np.float32), expit(logits[:, unasked])


def _entropy(chances: np.ndarray) -> np.ndarray:
    chances = np.clip(chances.astype(float), 0, 1)
    return entr(chances) + entr(1 - chances)


def fit(
    frame: pd.DataFrame,
    *,
    link: Hashable,
    entity: Hashable,
    C: float | None = None,
    min_links: int = 1,
) -> Quiz:
    """Learns a quiz from links, each the yes answers of one person.

    The arguments and the limit are those of `link_completion.fit`.
    """
    links = link_completion.frequent(read_links(frame, link, entity), min_links)
    completion = link_completion.fit_links(links, C)
    most = min(_MOST_LINKS, _MOST_CELLS // len(links.entities))
    sample = np.random.default_rng(0).permutation(len(links.ids))[:most]
    return Quiz(completion, *merge_repeats(links.matrix[sample]))
