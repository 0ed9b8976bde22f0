"""A batch's sample, weighted so that each of its populations counts once."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from hypercell._core.clusters import POPULATION_CELLS, Clusters, squared_distances

CELLS = 3000  # that stand for a batch, or for the others: they show a type of 1% with 30 cells
POPULATIONS = 64  # clusters; with fewer, a rare sorted type shares one with its neighbour, and looks displaced
PRIOR_CELLS = 2.5  # imaginary cells that ask for nothing, wherever few real ones could decide alone


def rarity(clusters: Clusters) -> np.ndarray:
    """Give each cluster one over the number of cells within a population's width of it."""
    sizes = np.bincount(clusters.member)
    gaps = squared_distances(clusters.centers, clusters.centers) / clusters.variance
    return 1 / (np.exp(-np.maximum(gaps - 1 / sizes - 1 / sizes[:, None], 0)) @ sizes + PRIOR_CELLS)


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
    def pooled(cls, parts: Sequence[Cells], most: int = CELLS) -> Cells:
        """Mix sets of cells in proportion to their sizes, keeping about `most`."""
        share = most / sum(map(len, parts))
        parts = [part[: int(share * len(part)) + 1] for part in parts]
        turns = np.concatenate([np.arange(len(part)) / len(part) for part in parts])
        columns = (np.concatenate([getattr(part, name) for part in parts]) for name in ("points", "strata", "weights"))
        return cls(*columns)[np.argsort(turns, kind="stable")]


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
        return cls(Cells(points, strata, rarity(clusters)[clusters.member].astype(np.float32)), clusters)

    @property
    def n_populations(self) -> float:
        """How many distinct populations there are, each a witness of the batch's effect."""
        return float(self.cells.weights.sum())

    def distance(self, other: Batch) -> float:
        """Say how far this batch's populations lie from their nearest in the other, if they share a stratum."""
        if not np.isin(other.cells.strata, self.cells.strata).any():
            return np.inf
        gaps = squared_distances(self.clusters.centers, other.clusters.centers).min(1)
        noise = self.clusters.variance / POPULATION_CELLS
        return float(np.average(np.log(gaps + noise), weights=np.bincount(self.clusters.member, self.cells.weights)))
