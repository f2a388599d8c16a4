"""The options of a fit, once they are read: what is estimated, and how it is computed."""

import dataclasses

from ulr_jax.likelihood.outcomes import LIKELIHOODS, Likelihood
from ulr_jax.matrices.scaling import Scaling
from ulr_jax.terms import Terms
from ulr_jax.tracing import AnyArray, pytree, static


@pytree
class Spec:
    """The options that define the estimate. The model keeps them; `fit` documents them.

    Attributes:
        l1, l2: Scalars, or vectors where the caller allows them.
        standardize: A boolean scalar.
        penalty_factor: None, (d,) or (K, d).
        class_weight: None, (2,) or (K,).
        label_accuracy: None, or (sensitivity, specificity).
        outcome: A key of `LIKELIHOODS`.
        method: How uncertain features are used; None for exact ones.
        balanced: Whether each fit weights its classes equally.
        terms: None if each feature is one term.
    """

    l1: AnyArray
    l2: AnyArray
    standardize: AnyArray
    penalty_factor: AnyArray | None
    class_weight: AnyArray | None
    label_accuracy: AnyArray | None
    outcome: str = static()
    method: str | None = static()
    balanced: bool = static()
    intercept: bool = static()
    firth: bool = static()
    terms: Terms | None = None

    @property
    def likelihood(self) -> Likelihood:
        return LIKELIHOODS[self.outcome]

    @property
    def projects(self) -> bool:
        """Whether terms jump with an uncertain feature, and so are fitted by `projection`."""
        return self.method == "latent" and bool(self.terms and self.terms.with_trends())

    @property
    def composite(self) -> bool:
        """Whether the estimate is made of several fits, and so maximises no likelihood."""
        return self.method == "simex" or self.projects

    def feature_scaling(self, of_terms: Scaling) -> Scaling:
        """That of uncertain features, in a fit whose terms have this one."""
        return of_terms if self.terms is None or self.terms.scaling is None else self.terms.scaling


@dataclasses.dataclass(frozen=True)
class Tactics:
    """The options that change the time to the estimate, and not the estimate.

    Attributes:
        solver: One of `SOLVERS`, never "auto".
        direct: Whether Newton systems are solved by Cholesky, or else by CG.
        has_l1: False if `l1` is known to be zero.
        curvature: One of `CURVATURES`.
        variances: Whether to compute the columns' variances. False if nothing needs them.
    """

    solver: str
    direct: bool
    has_l1: bool
    curvature: str
    variances: bool
