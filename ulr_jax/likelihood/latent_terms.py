"""The likelihood of the labels, where the logit is linear in terms of the true features.

    P(y | readings) = Σ components Σ points weight · P(y | terms at the point)

For a binary label, the features in which the terms are linear are integrated in closed form.
"""

import jax
import jax.numpy as jnp
from jax import Array
from jax.nn import log_sigmoid, log_softmax, logsumexp

from ulr_jax.likelihood.datafit import Datafit
from ulr_jax.likelihood.latent import Latent
from ulr_jax.likelihood.latent_softmax import softmax_information
from ulr_jax.likelihood.logistic_normal import latent_logit
from ulr_jax.likelihood.softmax import Softmax
from ulr_jax.terms import Design
from ulr_jax.terms.integration import Points, Rows
from ulr_jax.tracing import contract, matmul, pytree, repeat_along, sum_along


@pytree
class LatentTerms(Latent):
    """The binary loss. `features` are the means of the terms."""

    posterior: Design  # type: ignore[assignment]

    def _split(self, params: Array) -> tuple[Array, Array]:
        """The part of the logit that is known, and the coefficients of the terms that vary."""
        varying = self.posterior.integral.varying
        return self.predictor(params.at[..., varying].set(0)), params[..., varying]

    def _at_points(self, points: Points, known: Array, slopes: Array) -> Array:
        """The log probability of each class at each point, (2, N, m)."""
        integral, count = self.posterior.integral, len(points.log_weights)
        terms, linear = integral.along_linear(points), [points.x[at] for at in integral.plan.linear]
        logits, pull = jax.vjp(lambda linear: contract(slopes, terms(linear)), linear)
        logits += repeat_along(known, count)
        if linear:
            (gradient,) = pull(jnp.ones_like(logits))
            root = jnp.broadcast_to(points.root, (*points.root.shape[:2], len(known)))
            loadings = sum(
                repeat_along(row, count, 1) * repeat_along(own, len(linear))
                for row, own in zip(root, gradient, strict=True)
            )
            logits = latent_logit(logits, sum_along(jnp.square(loadings)))
        return log_sigmoid(jnp.stack([logits, -logits]))

    def _log_probabilities(self, rows: Rows, known: Array, slopes: Array) -> Array:
        """Of each class, (K, m), but for a term that is the same for all."""

        def component(points: Points) -> Array:
            each = self._at_points(points, known, slopes)
            return logsumexp(each + repeat_along(points.log_weights, len(each)), axis=1)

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

        def block(rows: Rows, known: Array) -> tuple[tuple[Array, Array], None]:
            def logits(change: Array) -> tuple[Array, Array]:
                own = self._block_logits(rows, known + change[-1], slopes + change[:-1])
                return own, own

            gradients, own = jax.jacfwd(logits, has_aux=True)(
                jnp.zeros(len(slopes) + 1, known.dtype)
            )
            return (own, gradients.T), None

        logits, gradients = integral.over_blocks(block, known, 2 * len(slopes) + 8)[0]
        whole = self.features.values.T * repeat_along(gradients[-1], self.features.shape[1])
        whole = whole.at[integral.varying].set(gradients[:-1])
        return logits, jnp.concatenate([whole, gradients[-1:]])

    def logit_variances(self, params: Array) -> Array:
        return matmul(params[:-1], matmul(self.posterior.covariance, params[:-1]))


@pytree
class LatentTermsSoftmax(LatentTerms):
    """The multinomial loss, for which every noisy feature has points."""

    def calibration(self) -> Softmax:
        return Softmax(self.features, self.targets, self.weights, self.offset)

    def _at_points(self, points: Points, known: Array, slopes: Array) -> Array:
        varying = contract(slopes, self.posterior.integral.varying_terms(points.x))
        return log_softmax(repeat_along(known, len(points.log_weights), 1) + varying, axis=0)

    def _block_logits(self, rows: Rows, known: Array, slopes: Array) -> Array:
        return log_softmax(self._log_probabilities(rows, known, slopes), axis=0)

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
                chances = jnp.exp(larger._at_points(points, known[1], given_slopes))
                losses = -sum_along(chances * larger._at_points(points, known[0], slopes))
                return sum_along(losses * jnp.exp(points.log_weights))

            each = integral.over_components(component, rows)
            shares = 1 if rows.log_shares is None else jnp.exp(rows.log_shares)
            return sum_along(each * shares), None

        return integral.over_blocks(block, (known, given), 4 * slopes.size + 8)[0]

    def null_params(self, shares: Array) -> Array:
        return self.larger.null_params(shares)[..., -self.features.shape[1] - 1 :]

    def probe(self, params: Array, direction: Array) -> None:  # type: ignore[override]
        """No label is certain, so the optimum is finite."""
