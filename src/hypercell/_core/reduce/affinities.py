"""The input side of the objective: similarities between cells, sparse or of low rank."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from hypercell._backend import Array, at_least, like, namespace, require_memory, segment_sum, to_host
from hypercell._core.neighbors import Cloud, Graph, Neighbors, entropic_graph, perplexity
from hypercell._core.sizes import N_COMPS

NEAREST = 7  # cells whose prototypes a cell may join; those that merely reach out to it would draw it into a rare type


def _strongest(graph: sparse.csr_array) -> np.ndarray:
    """List each row's heaviest edges, repeating the row itself where it has too few."""
    rows = np.repeat(np.arange(graph.shape[0]), np.diff(graph.indptr))
    order = np.lexsort((-graph.data, rows))
    place = np.arange(graph.nnz) - graph.indptr[rows]
    kept = place < NEAREST
    nearest = np.tile(np.arange(graph.shape[0])[:, None], NEAREST)
    nearest[rows[kept], place[kept]] = graph.indices[order][kept]
    return nearest


@dataclass(frozen=True)
class Sparse:
    """A symmetric, non-negative affinity. The matrix C of mean 1 is n times this graph, whose mean row sums to 1."""

    graph: Graph
    nearest: Array  # the cells that are most like each cell, in order

    @classmethod
    def of(cls, matrix: sparse.csr_array, where: Array) -> Sparse:
        """Symmetrise and scale a SciPy matrix, and put it where the array `where` is."""
        both = sparse.csr_array(matrix + matrix.T)
        graph = Graph.from_scipy((both * (both.shape[0] / both.sum(dtype=float))).astype(np.float32))
        parts = (like(part, where) for part in (graph.indptr, graph.indices, graph.weights))
        return cls(Graph(*parts), like(_strongest(both), where))

    def constant(self, loss: str) -> float:
        """Return the part of the objective that no plan or position changes."""
        xp = namespace(self.graph.weights)
        n = len(self.graph)
        weights = xp.astype(self.graph.weights, xp.float64)
        weights /= xp.sum(weights)
        entries = weights * n**2
        return float(weights @ (xp.log(at_least(entries, 1e-300)) if loss == "kl" else entries))

    def times(self, plan: Array) -> Array:
        """Compute C·plan / n."""
        xp = namespace(plan)
        return self.graph @ plan * (len(plan) / xp.sum(self.graph.weights, dtype=xp.float64))


@dataclass(frozen=True)
class LowRank:
    """The affinity C = factor·factorᵀ."""

    factor: Array

    def constant(self, loss: str) -> float:
        """Return the part of the squared loss that no plan or position changes."""
        return float(namespace(self.factor).sum((self.factor.T @ self.factor) ** 2)) / len(self.factor) ** 2

    def times(self, plan: Array) -> Array:
        """Compute C·plan / n."""
        return self.factor @ (self.factor.T @ plan) / len(plan)

    def pooled(self, assignment: Array, n_prototypes: int) -> Array:
        """Compute Tᵀ·factor for a hard plan."""
        return segment_sum(self.factor, assignment, n_prototypes) / len(assignment)


def symmetric_entropic(cloud: Cloud, near: Neighbors, perplexity: float) -> sparse.csr_array:
    """Find the cheapest symmetric matrix on the neighbour graph whose rows sum to 1 and have at least this perplexity.

    By the dual of Van Assel et al. (2023): P_ij = exp((λ_i + λ_j − 2 C_ij) / (γ_i + γ_j)).
    """
    from scipy.optimize import Bounds, minimize

    n = len(cloud)
    directed = Graph.from_rows(to_host(near.indices), np.ones(near.indices.shape)).to_scipy()
    i, j = (directed + directed.T + sparse.eye_array(n)).nonzero()
    cost = to_host(cloud.distance(like(i, cloud.points), like(j, cloud.points))).astype(float) ** 2
    unit = np.bincount(i, cost) / np.bincount(i) + 1e-3 * cost.mean()  # each row's own, which conditions the dual

    def log_affinity(duals: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        gamma, lam = duals.reshape(2, n) * unit
        logs = (lam[i] + lam[j] - 2 * cost) / (gamma[i] + gamma[j])
        return np.minimum(logs, 30), gamma, lam

    def negative_dual(duals: np.ndarray) -> tuple[float, np.ndarray]:
        logs, gamma, lam = log_affinity(duals)
        p = np.exp(logs)
        short = np.log(perplexity) + 1 + np.bincount(i, p * (logs - 1)), 1 - np.bincount(i, p)
        value = p @ cost + gamma @ short[0] + lam @ short[1]
        slope = (np.stack(short) * unit).ravel()
        return -value / unit.mean(), -slope / unit.mean()

    limits = Bounds(np.repeat([1e-3, -np.inf], n), np.inf)
    found = minimize(
        negative_dual, np.repeat([1.0, -2.0], n), jac=True, method="L-BFGS-B", bounds=limits, options={"maxiter": 300}
    )
    return sparse.csr_array((np.exp(log_affinity(found.x)[0]), (i, j)), (n, n))


def _leading(matrix: np.ndarray | sparse.csr_array, rank: int) -> tuple[np.ndarray, np.ndarray]:
    """Find a symmetric matrix's largest eigenvalues, largest first, and their vectors."""
    from scipy.sparse.linalg import eigsh

    n = matrix.shape[0]
    values, vectors = eigsh(matrix, min(rank, n - 1), which="LA", v0=np.random.default_rng(0).normal(size=n), tol=1e-8)
    return values[::-1], vectors[:, ::-1]


def _centered_factor(cloud: Cloud, kernel: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    require_memory(
        3 * 8 * len(cloud) ** 2, f"A dense affinity on {len(cloud)} cells", "Use affinity='entropic' or 'linear'."
    )
    matrix = kernel(to_host(cloud.pairwise(cloud)) ** 2)
    matrix -= matrix.mean(0)
    matrix -= matrix.mean(1, keepdims=True)
    shift = np.abs(matrix).max() or 1.0  # ARPACK's tolerance is relative, so it cannot settle eigenvalues at 0
    np.fill_diagonal(matrix, matrix.diagonal() + shift)
    values, vectors = _leading(matrix, N_COMPS)
    return vectors * np.sqrt(np.maximum(values - shift, 0))


def _walk(near: Neighbors) -> tuple[np.ndarray, np.ndarray]:
    """Return the random walk's leading eigenvalues and right eigenvectors, less the constant one."""
    graph = entropic_graph(near).to_scipy().astype(float)
    root = np.sqrt(graph.sum(1))
    values, vectors = _leading(sparse.csr_array(graph / root / root[:, None]), N_COMPS + 1)
    vectors -= np.outer(root, root @ vectors) / (root @ root)  # by projection, as a disconnected graph has several
    return values, vectors / root[:, None]


def _laplacian(cloud: Cloud, near: Neighbors) -> np.ndarray:
    values, vectors = _walk(near)
    return vectors / np.sqrt(np.maximum(1 - values, 1e-3))


def _diffusion(cloud: Cloud, near: Neighbors) -> np.ndarray:
    values, vectors = _walk(near)
    return vectors * values**4  # steps of the walk


def _lle(cloud: Cloud, near: Neighbors) -> np.ndarray:
    from sklearn.manifold import locally_linear_embedding

    require_memory(3 * 8 * len(cloud) ** 2, f"LLE on {len(cloud)} cells", "Use affinity='laplacian'.")
    x = to_host(cloud.flat()).astype(float)
    rank = min(N_COMPS, x.shape[1], len(x) - 2)
    vectors = locally_linear_embedding(x, n_neighbors=near.indices.shape[1], n_components=rank, eigen_solver="dense")[0]
    return vectors / np.sqrt(np.arange(1, rank + 1))  # keeps the vectors' order, which is all that LLE defines


SPECTRAL: dict[str, Callable[[Cloud, Neighbors], np.ndarray]] = {
    "linear": lambda cloud, _: to_host(cloud.flat()).astype(float),
    "kernel_pca": lambda cloud, _: _centered_factor(cloud, lambda squares: np.exp(-squares / squares.mean())),
    "mds": lambda cloud, _: _centered_factor(cloud, lambda squares: squares / -2),
    "laplacian": _laplacian,
    "diffusion": _diffusion,
    "lle": _lle,
}
AFFINITIES = ("entropic", "symmetric_entropic", *SPECTRAL)


def make_affinity(name: str, cloud: Cloud, near: Neighbors) -> Sparse | LowRank:
    """Build one of `AFFINITIES`."""
    if name == "entropic":
        return Sparse(entropic_graph(near), near.indices[:, :NEAREST])
    if name == "symmetric_entropic":
        return Sparse.of(symmetric_entropic(cloud, near, perplexity(near.indices.shape[1])), cloud.points)
    factor = SPECTRAL[name](cloud, near)
    return LowRank(like(factor - factor.mean(0) if name == "linear" else factor, cloud.points))
