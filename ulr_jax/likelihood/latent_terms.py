"""The likelihood of the labels, where the logit is linear in terms of the true features.

    P(y | readings) = Σ components Σ points weight · P(y | terms at the point)

For a binary label, the features in which the terms are linear are integrated in closed form.
"""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.nn import log_softmax, logsumexp

from ulr_jax.likelihood.datafit import Datafit
from ulr_jax.likelihood.latent import Latent
from ulr_jax.likelihood.latent_softmax import softmax_information
from ulr_jax.likelihood.logistic import logistic_loss
from ulr_jax.likelihood.logistic_normal import latent_logit
from ulr_jax.likelihood.softmax import Softmax
from ulr_jax.terms import Design
from ulr_jax.terms.integration import Points, Rows
from ulr_jax.tracing import contract, matmul, pytree, repeat_along


@pytree
class LatentTerms(Latent):
    """The binary loss. `features` are the means of the terms."""

    posterior: Design  # type: ignore[assignment]

    def _split(self, params: Array) -> tuple[Array, Array]:
        """The part of the logit that is known, and the coefficients of the terms that vary."""
        varying = self.posterior.integral.varying
        return self.predictor(params.at[..., varying].set(0)), params[..., varying]

    def _at_points(self, points: Points, known: Array, slopes: Array) -> Array:
        """The logit at each point, (N, m). The slopes may vary by row."""
        integral, count = self.posterior.integral, len(points.log_weights)
        terms, linear = integral.along_linear(points), [points.x[at] for at in integral.plan.linear]
        each = [repeat_along(jnp.broadcast_to(slope, known.shape), count) for slope in slopes]
        logits, pull = jax.vjp(lambda linear: sum(map(jnp.multiply, each, terms(linear))), linear)
        logits += repeat_along(known, count)
        if linear:
            (gradient,) = pull(jnp.ones_like(logits))
            root = jnp.broadcast_to(points.root, (*points.root.shape[:2], len(known)))
            loadings = sum(
                repeat_along(row, count, 1) * repeat_along(own, len(linear))
                for row, own in zip(root, gradient, strict=True)
            )
            logits = latent_logit(logits, jnp.square(loadings).sum(axis=0))
        # Each sum over the points would otherwise compute all the terms again.
        return lax.optimization_barrier(logits)

    def _averaged(self, logits: Array, log_weights: Array) -> Array:
        """The log of each class's mean probability over the points, (K, m)."""
        # σ(z) = exp(min(z, 0)) / (1 + exp(−|z|)), of which only the first factor can underflow.
        negative = jnp.where(logits < 0, logits, 0)
        share = 1 / (1 + jnp.exp(2 * negative - logits))

        def log_mean(logs: Array) -> Array:
            top = lax.stop_gradient(logs.max(axis=0))
            return top + jnp.log((share * jnp.exp(logs - top[None])).sum(axis=0))

        return jnp.stack([log_mean(own + log_weights) for own in (negative, negative - logits)])

    def _cross_entropy(self, given: Array, logits: Array) -> Array:
        """The loss of `logits` at each point, for labels that follow the `given` ones."""
        return logistic_loss(logits, jax.nn.sigmoid(given))

    def _log_probabilities(self, rows: Rows, known: Array, slopes: Array) -> Array:
        """Of each class, (K, m), but for a term that is the same for all."""

        def component(points: Points) -> Array:
            return self._averaged(self._at_points(points, known, slopes), points.log_weights)

        each = self.posterior.integral.over_components(component, rows)
        return each[0] if rows.log_shares is None else logsumexp(each + rows.log_shares[:, None], 0)

    def _block_logits(self, rows: Rows, known: Array, slopes: Array) -> Array:
        positive, negative = self._log_probabilities(rows, known, slopes)
        return positive - negative

    def logits(self, params: Array) -> Array:
        known, slopes = self._split(params)
        return self.posterior.integral.over_blocks(
            lambda rows, known: (self._block_logits(rows, known, slopes), None),
            known,
            slopes.size + 8,
        )[0]

    def logit_gradients(self, params: Array) -> tuple[Array, Array]:
        (known, slopes), integral = self._split(params), self.posterior.integral

        def block(rows: Rows, known: Array) -> tuple[tuple[Array, ...], None]:
            # With slopes of its own for each row, one backward pass gives every row's derivative.
            each = repeat_along(slopes, len(known), 1)
            logits, pull = jax.vjp(functools.partial(self._block_logits, rows), known, each)
            return (logits, *pull(jnp.ones_like(logits))), None

        logits, level, by_slopes = integral.over_blocks(block, known, len(slopes) + 8)[0]
        whole = self.features.values.T * repeat_along(level, self.features.shape[1])
        return logits, jnp.concatenate([whole.at[integral.varying].set(by_slopes), level[None]])

    def value_and_grad(self, params: Array) -> tuple[Array, Array]:
        """In one pass, where automatic differentiation would make each block's points twice."""
        return self.loss_from(*self.logit_gradients(params))

    def loss_from(self, logits: Array, gradients: Array) -> tuple[Array, Array]:
        """The loss and its gradient, for what `logit_gradients` gives."""
        rows = self.calibration()
        value = jnp.sum(self.weights * rows.losses_at(logits))
        return value, matmul(gradients, rows.residuals_at(logits))

    def logit_variances(self, params: Array) -> Array:
        return matmul(params[:-1], matmul(self.posterior.covariance, params[:-1]))


@pytree
class LatentTermsSoftmax(LatentTerms):
    """The multinomial loss, for which every noisy feature has points."""

    def calibration(self) -> Softmax:
        return Softmax(self.features, self.targets, self.weights, self.offset)

    def _at_points(self, points: Points, known: Array, slopes: Array) -> Array:
        varying = contract(slopes, jnp.stack(self.posterior.integral.varying_terms(points.x)))
        return repeat_along(known, len(points.log_weights), 1) + varying

    def _averaged(self, logits: Array, log_weights: Array) -> Array:
        each = lax.optimization_barrier(log_softmax(logits, axis=0))
        return logsumexp(each + repeat_along(log_weights, len(each)), axis=1)

    def _cross_entropy(self, given: Array, logits: Array) -> Array:
        return -(jax.nn.softmax(given, axis=0) * log_softmax(logits, axis=0)).sum(axis=0)

    def _block_logits(self, rows: Rows, known: Array, slopes: Array) -> Array:
        return log_softmax(self._log_probabilities(rows, known, slopes), axis=0)

    def value_and_grad(self, params: Array) -> tuple[Array, Array]:
        return Datafit.value_and_grad(self, params)

    def hessian(self, params: Array) -> Array:
        return softmax_information(self, params, len(self.posterior.integral.weights))

    def null_params(self, shares: Array) -> Array:
        return self.calibration().null_params(shares)


@pytree
class Projection(Datafit):
    """The loss that the true features would give, were their labels to follow a `larger` model.

    `features` are the means of the terms to fit, which are the first of that model's. `fitted` are
    its parameters.
    """

    larger: LatentTerms
    fitted: Array

    def row_losses(self, params: Array) -> Array:
        larger, integral = self.larger, self.larger.posterior.integral
        padded = jnp.zeros_like(self.fitted).at[..., : params.shape[-1] - 1].set(params[..., :-1])
        known, slopes = larger._split(padded.at[..., -1].set(params[..., -1]))
        given, given_slopes = larger._split(self.fitted)

        def block(rows: Rows, known: tuple[Array, Array]) -> tuple[Array, None]:
            def component(points: Points) -> Array:
                losses = larger._cross_entropy(
                    larger._at_points(points, known[1], given_slopes),
                    larger._at_points(points, known[0], slopes),
                )
                return (losses * jnp.exp(points.log_weights)).sum(axis=0)

            each = integral.over_components(component, rows)
            shares = 1 if rows.log_shares is None else jnp.exp(rows.log_shares)
            return (each * shares).sum(axis=0), None

        return integral.over_blocks(block, (known, given), 4 * slopes.size + 8)[0]

    def null_params(self, shares: Array) -> Array:
        return self.larger.null_params(shares)[..., -self.features.shape[1] - 1 :]

    def probe(self, params: Array, direction: Array) -> None:  # type: ignore[override]
        """No label is certain, so the optimum is finite."""
