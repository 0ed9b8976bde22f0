"""Other ways to move Lorentz points `source` on to `target`. Each returns the moved source."""

from __future__ import annotations

import numpy as np
import ot
from scipy.linalg import orthogonal_procrustes

from hypercell import geometry
from hypercell._backend import Array
from hypercell.geometry.lorentz import normalize

HIDDEN_UNITS = 500  # of HOT-ME's network, as in the HPA paper
ROUNDS, STEPS = 5, 40  # of its plan, and of its weights in each


def _plan(cost: np.ndarray, regularization: float) -> np.ndarray:
    cost = cost - cost.min(1, keepdims=True)
    return ot.sinkhorn(*map(ot.unif, cost.shape), cost, regularization, stopThr=1e-6, warn=False)


def hot_f(source: np.ndarray, target: np.ndarray, regularization: float = 1.0) -> np.ndarray:
    """Send each point to the Fréchet mean of its targets under a Sinkhorn plan."""
    return geometry.frechet_mean(target, _plan(geometry.pairwise_distance(source, target) ** 2, regularization))


def hot_l(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Apply the transport map between Gaussians, through Log and Exp at the two means (Hoyos-Idrobo 2020)."""
    start, end = geometry.frechet_mean(source), geometry.frechet_mean(target)
    v = geometry.to_tangent(start, source)
    linear, _ = ot.gaussian.empirical_bures_wasserstein_mapping(v, geometry.to_tangent(end, target))
    return geometry.from_tangent(end, v @ linear)


def hot_me(source: np.ndarray, target: np.ndarray, regularization: float = 1.0) -> np.ndarray:
    """Fit a hyperbolic network, in turns with a plan, to that plan's gyrobarycentric map (Hoyos-Idrobo 2020)."""
    import torch

    n_dims, seeded = source.shape[1] - 1, torch.Generator().manual_seed(0)
    shapes = (n_dims, HIDDEN_UNITS), (HIDDEN_UNITS, n_dims)
    weights = [torch.randn(shape, generator=seeded) / HIDDEN_UNITS**0.5 for shape in shapes]
    biases = [1e-3 * torch.randn(shape[1], generator=seeded) for shape in shapes]
    optimizer = torch.optim.Adam([part.requires_grad_() for part in weights + biases], 0.01)

    def layer(v: Array, weight: Array, bias: Array) -> Array:
        """Multiply and add in Möbius's sense, with points given by their logarithms at the origin."""
        origin = torch.eye(1, len(bias) + 1)[0]
        moved = geometry.from_tangent(geometry.from_tangent(origin, bias), v @ weight)
        return geometry.to_tangent(origin, moved)

    inputs = torch.tensor(geometry.to_tangent(geometry.origin(n_dims), source), dtype=torch.float32)
    given = learned = geometry.pairwise_distance(source, target) ** 2
    for _ in range(ROUNDS):
        goals = torch.tensor(normalize(_plan((given + learned) / 2, regularization) @ target))
        for _ in range(STEPS):
            v = layer(torch.relu(layer(inputs, weights[0], biases[0])), weights[1], biases[1])
            moved = geometry.from_tangent(torch.tensor(geometry.origin(n_dims)), v.double())
            optimizer.zero_grad()
            torch.log1p(geometry.squared_chord(moved, goals)).mean().backward()
            optimizer.step()
        learned = geometry.pairwise_distance(moved.detach().numpy(), target) ** 2
    return moved.detach().numpy()


def pah(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Centre paired points, and solve orthogonal Procrustes on the space coordinates (Tabaghi and Dokmanić 2021)."""
    origin, (start, end) = geometry.origin(source.shape[1] - 1), (normalize(x.sum(0)) for x in (source, target))
    a, b = geometry.translate(start, origin, source)[:, 1:], geometry.translate(end, origin, target)[:, 1:]
    return geometry.translate(origin, end, geometry.from_space(a @ orthogonal_procrustes(a, b)[0]))


def tangent_procrustes(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Solve Euclidean Procrustes, with scale, for paired points in the tangent space at their common mean."""
    base = geometry.frechet_mean(np.vstack([source, target]))
    a, b = geometry.to_tangent(base, source), geometry.to_tangent(base, target)
    a -= a.mean(0)
    turn, overlap = orthogonal_procrustes(a, b - b.mean(0))
    return geometry.from_tangent(base, a @ turn * (overlap / (a**2).sum()) + b.mean(0))
