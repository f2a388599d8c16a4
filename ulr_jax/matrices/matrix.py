"""What a loss may ask of a feature matrix."""

from typing import Protocol

from jax import Array


class Matrix(Protocol):
    """An (m, d) matrix. Several vectors at once go through `jax.vmap`."""

    @property
    def shape(self) -> tuple[int, int]: ...

    def dot(self, vector: Array) -> Array:
        """X v, of shape (m,)."""
        ...

    def transpose_dot(self, vector: Array) -> Array:
        """Xᵀ v, of shape (d,)."""
        ...

    def squared(self) -> "Matrix":
        """The matrix of squared entries."""
        ...

    def gram(self, weights: Array) -> Array:
        """Aᵀ diag(weights) A for A = [X, 1], of shape (d + 1, d + 1)."""
        ...
