"""What a researcher would otherwise run on a GPU. Each returns (coef, intercept)."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import sklearn
import torch
from sklearn.linear_model import LogisticRegression


def to_numpy(array):
    array = array.cpu() if isinstance(array, torch.Tensor) else array
    return np.asarray(array.get() if hasattr(array, "get") else array, float)


def _finished(*tensors):
    if tensors[0].is_cuda:
        torch.cuda.synchronize()
    return tensors


def _design(X):
    """Columns standardised over all rows, with one of ones; and the way back."""
    mean, sd = X.mean(axis=0), X.std(axis=0)
    return np.c_[(X - mean) / sd, np.ones(len(X))].astype(np.float32), mean, sd


def torch_newton(X, y, ids, l2, tol):
    """All folds at once. Their Hessians are one product with the rows' outer products."""
    design, mean, sd, y = (
        torch.as_tensor(part, dtype=torch.float32, device=ids.device) for part in (*_design(X), y)
    )
    size = design.shape[1]
    weights = (
        (ids[:, None, :] != torch.arange(10, device=ids.device)[:, None]).flatten(0, 1).float()
    )
    weights /= weights.sum(dim=1, keepdim=True)
    ridge = l2 * (weights @ design**2 - (weights @ design) ** 2)
    ridge[:, -1] = 0
    outer = (design[:, :, None] * design[:, None, :]).flatten(1)
    params = torch.zeros_like(ridge)
    for _ in range(30):
        probability = torch.sigmoid(params @ design.T)
        gradient = (weights * (probability - y)) @ design + ridge * params
        hessian = ((weights * probability * (1 - probability)) @ outer).view(-1, size, size)
        lower = torch.linalg.cholesky_ex(hessian + torch.diag_embed(ridge)).L
        params -= torch.cholesky_solve(gradient[:, :, None], lower)[:, :, 0]
        if gradient.abs().max() < tol:
            break
    coef = params[:, :-1] / sd
    return _finished(coef, params[:, -1] - coef @ mean)


@jax.jit
def _lbfgs_folds(design, y, ids, l2, tol):
    def fold(train):
        weights = train / train.sum()
        ridge = (l2 * (weights @ design**2 - (weights @ design) ** 2)).at[-1].set(0)

        def loss(params):
            losses = optax.losses.sigmoid_binary_cross_entropy(design @ params, y)
            return weights @ losses + ridge @ params**2 / 2

        optimiser = optax.lbfgs()

        def step(carry):
            params, state, count, _ = carry
            value, grad = optax.value_and_grad_from_state(loss)(params, state=state)
            update, state = optimiser.update(
                grad, state, params, value=value, grad=grad, value_fn=loss
            )
            return params + update, state, count + 1, abs(optax.tree.get(state, "grad")).max()

        params = jnp.zeros(design.shape[1])
        first = (params, optimiser.init(params), 0, jnp.inf)
        return jax.lax.while_loop(lambda c: (c[3] > tol) & (c[2] < 100), step, first)[0]

    with jax.default_matmul_precision("highest"):
        return jax.vmap(fold)(
            (ids[:, None, :] != jnp.arange(10)[:, None]).reshape(-1, len(y)) * 1.0
        )


def optax_lbfgs(X, y, ids, l2, tol):
    design, mean, sd = _design(X)
    params = _lbfgs_folds(design, y.astype(np.float32), ids, l2, tol)
    coef = params[:, :-1] / sd
    return coef, params[:, -1] - (coef * mean).sum(axis=1)


def sklearn_lbfgs(X, y, l2, tol):
    with sklearn.config_context(array_api_dispatch=True):
        model = LogisticRegression(C=1 / (len(y) * l2), tol=tol, max_iter=2000).fit(X, y)
    return _finished(model.coef_[0], model.intercept_[0])


def torch_objective(X, y, l2, fit):
    coef, intercept = (torch.as_tensor(to_numpy(part), device=X.device) for part in fit)
    logits = torch.cat([block.double() @ coef for block in X.split(2**17)]) + intercept
    loss = torch.nn.functional.binary_cross_entropy_with_logits(logits, y.double())
    return float(loss + l2 / 2 * coef @ coef)


def torch_optimum(X, y, l2):
    """Plain Newton in float64."""
    design = torch.nn.functional.pad(X, (0, 1), value=1).double()
    params = torch.zeros_like(design[0])
    ridge = torch.full_like(params, l2)
    ridge[-1] = 0
    for _ in range(8):
        probability = torch.sigmoid(design @ params)
        gradient = (probability - y) @ design / len(y) + ridge * params
        hessian = design.T @ (design * (probability * (1 - probability))[:, None]) / len(y)
        params -= torch.linalg.solve(hessian + torch.diag(ridge), gradient)
    del design
    torch.cuda.empty_cache()
    return params[:-1], params[-1]


class SparseNewtonCG:
    """Newton-CG with a diagonal preconditioner, on CuPy's sparse products or on SciPy's."""

    def __init__(self, on_cpu):
        if on_cpu:
            import scipy.sparse as sparse

            self.xp = np
        else:
            import cupy
            import cupyx.scipy.sparse as sparse

            self.xp = cupy
        self.sparse = sparse

    def upload(self, X):
        parts = tuple(map(self.xp.asarray, (X.data, X.indices, X.indptr)))
        matrix = self.sparse.csr_matrix(parts, shape=X.shape)
        flipped = matrix.T.tocsr()
        squares = self.sparse.csr_matrix(
            (flipped.data**2, flipped.indices, flipped.indptr), flipped.shape
        )
        return matrix, flipped, squares

    def fit(self, matrices, y, l2, tol):
        xp, (X, flipped, squares) = self.xp, matrices
        y = xp.asarray(y).astype(X.dtype)
        ridge = xp.full(X.shape[1] + 1, l2 * len(y), X.dtype)
        ridge[-1] = 0
        params, first_norm = xp.zeros_like(ridge), None

        def pull(matrix, rows):
            return xp.concatenate([matrix @ rows, rows.sum(keepdims=True)])

        for _ in range(30):
            probability = 1 / (1 + xp.exp(-(X @ params[:-1] + params[-1])))
            residual = -(pull(flipped, probability - y) + ridge * params)
            norm = float(xp.linalg.norm(residual))
            first_norm = first_norm or norm
            if norm < tol * first_norm:
                break
            curvature = probability * (1 - probability)
            diagonal = pull(squares, curvature) + ridge
            direction = residual / diagonal
            size = residual @ direction
            goal = 0.01 * float(size)
            for _ in range(100):
                image = (
                    pull(flipped, curvature * (X @ direction[:-1] + direction[-1]))
                    + ridge * direction
                )
                length = size / (direction @ image)
                params += length * direction
                residual -= length * image
                scaled, previous = residual / diagonal, size
                size = residual @ scaled
                direction = scaled + size / previous * direction
                if float(size) < goal:
                    break
        return params[:-1], params[-1]
