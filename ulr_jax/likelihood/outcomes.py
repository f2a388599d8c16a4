"""The kinds of outcome: how each one's logits give a loss, probabilities and a predicted label.

Logits and targets have shape (m,), or (K, m) for K classes or targets.
"""

from typing import Protocol

import jax
import jax.numpy as jnp
from jax import Array

from ulr_jax.likelihood.datafit import LinearDatafit
from ulr_jax.likelihood.logistic import Logistic
from ulr_jax.likelihood.softmax import Softmax


class Likelihood(Protocol):
    """What fitting and prediction ask of a kind of outcome.

    Attributes:
        joint: One problem holds all K classes' parameters.
        separate: Each of K classes or targets is a binary problem of its own.
        exclusive: Each row is in exactly one of K classes.
        datafit: The loss of one problem on exact features.
    """

    joint: bool
    separate: bool
    exclusive: bool
    datafit: type[LinearDatafit]

    def probabilities(self, logits: Array) -> Array: ...

    def log_probabilities(self, logits: Array) -> Array: ...

    def likeliest(self, logits: Array) -> Array:
        """The position of the predicted label among the model's classes."""
        ...

    def memberships(self, targets: Array) -> Array:
        """(classes, m): each row's share in each class, for class weights and stratified folds."""
        ...

    def settle(self, params: Array, unpenalised: Array) -> Array:
        """The one to report, among parameters of one problem that have the same objective."""
        ...


class Binary:
    """One label of two values."""

    joint = separate = exclusive = False
    datafit: type[LinearDatafit] = Logistic

    def probabilities(self, logits: Array) -> Array:
        return jax.nn.sigmoid(logits)

    def log_probabilities(self, logits: Array) -> Array:
        return jax.nn.log_sigmoid(logits)

    def likeliest(self, logits: Array) -> Array:
        return (logits > 0).astype(jnp.int32)

    def memberships(self, targets: Array) -> Array:
        return jnp.stack([1 - targets, targets])

    def settle(self, params: Array, unpenalised: Array) -> Array:
        return params


class Multilabel(Binary):
    """Several binary labels for each row."""

    separate = True

    def memberships(self, targets: Array) -> Array:
        return jnp.ones_like(targets[:1])


class Multinomial:
    """One of K classes, whose probabilities are the softmax of their logits."""

    joint, separate, exclusive = True, False, True
    datafit: type[LinearDatafit] = Softmax

    def probabilities(self, logits: Array) -> Array:
        return jnp.exp(self.log_probabilities(logits))

    def log_probabilities(self, logits: Array) -> Array:
        return jax.nn.log_softmax(logits, axis=0)

    def likeliest(self, logits: Array) -> Array:
        return logits.argmax(axis=0)

    def memberships(self, targets: Array) -> Array:
        return targets

    def settle(self, params: Array, unpenalised: Array) -> Array:
        # Softmax ignores a shift common to all classes, unless a penalty acts on it.
        shiftless = unpenalised.all(axis=0, keepdims=True)
        return params - jnp.where(shiftless, params.mean(axis=0, keepdims=True), 0)


class NormalizedOneVsRest(Multinomial):
    """Each class is fitted against the rest, and the logits are then put through a softmax."""

    joint, separate = False, True
    datafit: type[LinearDatafit] = Logistic

    def settle(self, params: Array, unpenalised: Array) -> Array:
        return params


class VotingOneVsRest(NormalizedOneVsRest):
    """Each class's probability against the rest is divided by the sum of them all."""

    def log_probabilities(self, logits: Array) -> Array:
        return super().log_probabilities(jax.nn.log_sigmoid(logits))


LIKELIHOODS: dict[str, Likelihood] = {
    "binary": Binary(),
    "multilabel": Multilabel(),
    "softmax": Multinomial(),
    "vote": VotingOneVsRest(),
    "normalized": NormalizedOneVsRest(),
}
"""By the name that a model keeps as `spec.outcome`."""
