"""Clustering and reduction one after the other. Each returns the cells' prototypes and their Lorentz positions."""

from __future__ import annotations

import numpy as np
from anndata import AnnData
from sklearn.cluster import KMeans

import hypercell as hc
from hypercell.geometry.mean import group_means

NEIGHBORS_AMONG_PROTOTYPES = 8  # as in DistR's own start


def _map(x: np.ndarray, n_neighbors: int | None, seed: int) -> np.ndarray:
    hc.tl.poincare_map(cells := AnnData(x), n_neighbors=n_neighbors, use_rep="X", rng=seed)
    return hc.geometry.from_ball(cells.obsm["X_poincare"])


def reduce_then_cluster(x: np.ndarray, n_prototypes: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Map the cells, run k-means in the map's tangent space, and put prototypes at their cells' Fréchet means."""
    points = _map(x, None, seed)
    assignment = KMeans(n_prototypes, random_state=seed).fit_predict(
        hc.geometry.to_tangent(hc.geometry.origin(2), points)
    )
    return assignment, group_means(points, assignment, n_prototypes)


def cluster_then_reduce(x: np.ndarray, n_prototypes: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Run k-means on the cells, and map the centres."""
    fitted = KMeans(n_prototypes, random_state=seed).fit(x)
    return fitted.labels_, _map(fitted.cluster_centers_, min(NEIGHBORS_AMONG_PROTOTYPES, n_prototypes - 1), seed)
