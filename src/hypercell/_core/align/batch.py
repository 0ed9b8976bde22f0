"""A batch's sample, weighted so that each of its populations counts once."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from hypercell._core.clusters import Clusters, squared_distances
from hypercell._core.sizes import POPULATION_CELLS, SUMMARY_CELLS

POPULATIONS = 64  # clusters; with fewer, a rare sorted type shares one with its neighbour, and looks displaced
PRIOR_CELLS = 2.5  # imaginary cells that ask for nothing, wherever few real ones could decide alone


def rarity(clusters: Clusters) -> np.ndarray:
    """Give each cluster one over the number of cells within a population's width of it."""
    sizes = np.bincount(clusters.member)
    gaps = squared_distances(clusters.centers, clusters.centers) / clusters.variance
    beyond_chance = np.maximum(gaps - 1 / sizes - 1 / sizes[:, None], 0)
    return 1 / (np.exp(-beyond_chance) @ sizes + PRIOR_CELLS)


@dataclass(frozen=True)
class Cells:
    """Tangent vectors in a random order, their strata, and weights. Cells are compared only within a stratum."""

    points: np.ndarray
    strata: np.ndarray
    weights: np.ndarray

    def __len__(self) -> int:
        return len(self.points)

    def __getitem__(self, rows: slice | np.ndarray) -> Cells:
        return Cells(self.points[rows], self.strata[rows], self.weights[rows])

    def at(self, points: np.ndarray) -> Cells:
        """Move the cells."""
        return replace(self, points=points.astype(np.float32, copy=False))

    @property
    def mean(self) -> np.ndarray:
        """The weighted mean."""
        return self.weights @ self.points / self.weights.sum()

    @classmethod
    def pooled(cls, parts: Sequence[Cells], most: int = SUMMARY_CELLS) -> Cells:
        """Mix sets of cells in proportion to their sizes, keeping about `most`."""
        share = most / sum(map(len, parts))
        parts = [part[: int(share * len(part)) + 1] for part in parts]
        progress = np.concatenate([np.arange(len(part)) / len(part) for part in parts])
        columns = (np.concatenate([getattr(part, name) for part in parts]) for name in ("points", "strata", "weights"))
        return cls(*columns)[np.argsort(progress, kind="stable")]


@dataclass(frozen=True)
class Batch:
    """Cells and their clusters. A large tumour may fill half of the clusters, and still has the weight of one."""

    cells: Cells
    clusters: Clusters

    @classmethod
    def of(cls, points: np.ndarray, strata: np.ndarray, seed: int) -> Batch:
        """Cluster and weigh cells."""
        points = points.astype(np.float32)
        clusters = Clusters.of(points, POPULATIONS, POPULATION_CELLS, np.random.default_rng(seed))
        weights = rarity(clusters)[clusters.member].astype(np.float32)
        return cls(Cells(points, strata, weights), clusters)

    @property
    def n_populations(self) -> float:
        """How many distinct populations there are, each of which is evidence of the batch's effect."""
        return float(self.cells.weights.sum())

    def distance(self, other: Batch) -> float:
        """Say how far this batch's populations lie from their nearest in the other, if they share a stratum."""
        if not np.isin(other.cells.strata, self.cells.strata).any():
            return np.inf
        gaps = squared_distances(self.clusters.centers, other.clusters.centers).min(1)
        noise = self.clusters.variance / POPULATION_CELLS
        weights = np.bincount(self.clusters.member, self.cells.weights)
        return float(np.average(np.log(gaps + noise), weights=weights))
