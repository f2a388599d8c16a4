"""From the true features to the terms in which the logit is linear."""

from ulr_jax.terms.base import Group, Intervention, Terms
from ulr_jax.terms.design import Design
from ulr_jax.terms.formula import Formula

__all__ = ["Design", "Formula", "Group", "Intervention", "Terms"]
