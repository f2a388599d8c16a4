"""Terms that a JAX function of one row states."""

import dataclasses
import hashlib
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, jaxpr_as_fun

from ulr_jax.terms.base import Step, Terms
from ulr_jax.tracing import AnyArray, static, working_dtype

_JUMPS = (
    "stablehlo.compare",
    "stablehlo.floor",
    "stablehlo.ceil",
    "stablehlo.round",
    "stablehlo.sign",
)


@dataclasses.dataclass(frozen=True)
class _Program:
    """A traced function. Equal ones share their compiled fits, whatever they close over."""

    jaxpr: Jaxpr = dataclasses.field(compare=False, repr=False)
    digest: str
    dtype: np.dtype
    jumps: bool


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Function(Terms):
    """The arrays that the function closes over are `parameters`, so a fit has their derivative."""

    program: _Program = static()
    parameters: tuple[AnyArray, ...]

    @classmethod
    def of(cls, function: Callable[[jax.Array], Any], features: tuple[str, ...]) -> "Function":
        names: list[str] = []

        def as_vector(row: jax.Array) -> jax.Array:
            terms = function(row)
            names.extend(map(str, terms) if isinstance(terms, Mapping) else ())
            terms = list(terms.values()) if isinstance(terms, Mapping) else terms
            if isinstance(terms, list | tuple):
                terms = jnp.stack([jnp.asarray(term, row.dtype) for term in terms])
            if jnp.ndim(terms) > 1 or not jnp.size(terms):
                raise ValueError(
                    f"terms must map one row, of shape {row.shape}, to a vector or to a dict of"
                    f" numbers, but it gives shape {jnp.shape(terms)}"
                )
            return jnp.atleast_1d(terms).astype(row.dtype)

        row = jax.ShapeDtypeStruct((len(features),), working_dtype())
        try:
            closed = jax.make_jaxpr(as_vector)(row)
        except jax.errors.JAXTypeError as error:
            raise ValueError(
                "terms must be a function that JAX can trace: use jax.numpy in place of NumPy,"
                " and jnp.where in place of if"
            ) from error
        shapes = [jax.ShapeDtypeStruct(jnp.shape(c), jnp.result_type(c)) for c in closed.consts]
        text = jax.jit(lambda *given: _run(closed.jaxpr, *given)).lower(shapes, row).as_text()
        digest = hashlib.sha256(text.encode()).hexdigest()
        return cls(
            features=features,
            names=tuple(names or (f"term{at}" for at in range(closed.out_avals[0].shape[0]))),
            program=_Program(closed.jaxpr, digest, row.dtype, any(jump in text for jump in _JUMPS)),
            parameters=tuple(map(jnp.asarray, closed.consts)),
        )

    def _evaluate(self, x: Sequence[AnyArray], step: Step | None) -> list[AnyArray]:
        jaxpr = self.program.jaxpr
        rows = jnp.stack([jnp.asarray(own, self.program.dtype).ravel() for own in x])
        terms = jax.vmap(lambda row: _run(jaxpr, self.parameters, row), 1, 1)(rows)
        return [term.reshape(x[0].shape) for term in terms]

    def stepped(self) -> Collection[int]:
        return range(len(self.features)) if self.program.jumps else ()


def _run(jaxpr: Jaxpr, parameters: Sequence[AnyArray], row: jax.Array) -> jax.Array:
    return jaxpr_as_fun(ClosedJaxpr(jaxpr, list(parameters)))(row)[0]
