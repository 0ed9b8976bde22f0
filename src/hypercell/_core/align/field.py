"""One batch's smooth field of displacements, fitted to its cells' wishes at a price on strain."""

from __future__ import annotations

import numpy as np

from hypercell._backend import smallest, softmax, take
from hypercell._core.clusters import Clusters, squared_distances

POOL = 2000  # cells on which anchors are placed and neighbours are watched
ANCHORS, REACH = 30, 1.2  # local translations, and the width of each over its cells' variance; narrower ones tear types
STIFFNESS = 0.07  # the least price of strain between neighbouring cells; less harms batches of uneven composition
KEPT = 0.885  # the share of its 15 neighbours that a cell keeps, on average, or the price is raised
PRIOR_CELLS, LINEAR_PRIOR = 2.5, 45.0  # imaginary cells that ask for no local move, and for no linear one


class Field:
    """One batch's displacement: linear in the coordinates and in soft memberships of anchors."""

    def __init__(self, v: np.ndarray, seed: int) -> None:
        (n, n_dims), pool = v.shape, v[:POOL]
        anchors = Clusters.of(pool, ANCHORS, 15, np.random.default_rng(seed))
        sharpness = 1 / (REACH * anchors.grain)
        self.gates = 2 * sharpness * anchors.centers.T
        self.offsets = -sharpness * np.vecdot(anchors.centers, anchors.centers)
        self.start = self.cells = v
        self.features = np.hstack([softmax(v @ self.gates + self.offsets), v, np.ones_like(v[:, :1])])
        self.coefficients = np.zeros((self.features.shape[1], n_dims))
        self.candidates = smallest(squared_distances(pool[:300], pool), min(46, n))[:, 1:]
        partners = self.candidates[:, min(7, n - 2)] if n > 1 else [0]  # the middle of a neighbourhood
        edges = (self.features[: len(partners)] - self.features[partners]).astype(float)
        prior = np.full(edges.shape[1], PRIOR_CELLS + n / 1000)
        prior[len(self.offsets) : -1] = (LINEAR_PRIOR + n / 300) / n_dims
        self.growth = self.drift = 0.0  # the uniform dilation, and what is taken off it for all batches' sake
        self.overlap = np.ones(2)  # as `Comparison.overlap` last found it
        self.dilation = np.eye(len(prior), n_dims, -len(self.offsets))
        self.prior, self.strain, self.stiffness = np.diag(prior), edges.T @ edges * (n / len(edges)), STIFFNESS

    def _neighbors_kept(self) -> float:
        """Estimate the share of the nearest third of each probe's candidates that is still nearest."""
        pool, k = slice(POOL), self.candidates.shape[1] // 3
        cells = self.start[pool] + self.features[pool] @ self.coefficients
        gaps = take(cells, self.candidates) - cells[: len(self.candidates), None]
        return float((np.argpartition(np.vecdot(gaps, gaps), k, axis=1)[:, :k] < k).mean()) if k else 1.0

    def _solve(self, gram: np.ndarray, wishes: np.ndarray) -> np.ndarray:
        """Minimise the squared error plus the energy of all but a uniform dilation, which costs no neighbours."""
        energy = self.prior + self.stiffness * self.strain
        tension = energy @ self.dilation
        free, dilated = np.split(np.linalg.solve(gram + energy, np.hstack([wishes, tension])), 2, 1)
        growth = np.vdot(tension, free) / (np.vdot(tension, self.dilation - dilated) + PRIOR_CELLS)
        self.growth = growth - self.drift
        return (free + self.growth * dilated).astype(np.float32)

    def fit(self, weights: np.ndarray, pushes: np.ndarray) -> None:
        """Refit, by least squares, to move each cell by its push over its weight."""
        gram = (self.features * weights).T @ self.features
        wishes = self.features.T @ (weights * (self.cells - self.start) + pushes)
        self.stiffness = max(self.stiffness / 1.5, STIFFNESS)
        self.coefficients = self._solve(gram, wishes)
        while self.stiffness < 1000 and self._neighbors_kept() < KEPT:  # by then it is rigid, and what is lost are ties
            self.stiffness *= 1.5
            self.coefficients = self._solve(gram, wishes)
        self.cells = self.start + self.features @ self.coefficients
