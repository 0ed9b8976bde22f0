"""A batch's sample, as the multilevel fit sees it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from hypercell._backend import run_all
from hypercell._core.clusters import Clusters, nearest_center

POPULATIONS, POPULATION_CELLS = 48, 20  # about as fine as cell types are, each with cells enough for a mean
SUMMARY_CELLS = 3000  # which show a type of 1% with 30 cells
SCARCITY = 3.0  # a population counts as covered until a batch has under a third of the usual share of it


@dataclass(frozen=True)
class Batch:
    """Tangent vectors in a random order, and each cell's stratum. Cells are compared only within a stratum."""

    cells: np.ndarray
    strata: np.ndarray

    def __len__(self) -> int:
        return len(self.cells)

    def __getitem__(self, rows: slice | np.ndarray) -> Batch:
        return Batch(self.cells[rows], self.strata[rows])

    @classmethod
    def pooled(cls, batches: Sequence[Batch], most: int) -> Batch:
        """Mix batches in proportion to their sizes, keeping about `most` cells."""
        share = most / sum(map(len, batches))
        parts = [batch[: int(share * len(batch)) + 1] for batch in batches]
        turns = np.concatenate([(np.arange(len(part)) + 0.5) / len(part) for part in parts])
        mixed = cls(np.vstack([part.cells for part in parts]), np.concatenate([part.strata for part in parts]))
        return mixed[np.argsort(turns, kind="stable")]

    def beside(self, other: Batch) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Pair this batch's cells with the other's, for each stratum that both have."""
        for stratum in np.intersect1d(self.strata, other.strata):
            yield self.cells[self.strata == stratum], other.cells[other.strata == stratum]


def populations(cells: np.ndarray, seed: int) -> Clusters:
    """Cut cells into populations."""
    return Clusters.of(cells[:SUMMARY_CELLS], POPULATIONS, POPULATION_CELLS, np.random.default_rng(seed))


def coverage(shares: np.ndarray, usual: np.ndarray) -> float:
    """Measure how much of the others, whose populations have the `usual` shares, a batch has cells for."""
    return float(np.minimum(usual, SCARCITY * shares).sum())


def covered(cells: np.ndarray, centers: np.ndarray, usual: np.ndarray) -> float:
    """Measure that `coverage` for cells, which each count for the population with the nearest centre."""
    return coverage(np.bincount(nearest_center(cells, centers), minlength=len(centers)) / len(cells), usual)


def find_parents(batches: Sequence[Batch]) -> np.ndarray:
    """Link each batch to the earlier one that has most of its nearest cells; to itself if none shares a stratum."""
    strata = [set(np.unique(batch.strata)) for batch in batches]

    def parent_of(b: int) -> int:
        if len(options := [a for a in range(b) if strata[a] & strata[b]]) < 2:
            return options[0] if options else b
        samples = [batches[a].cells[: SUMMARY_CELLS // len(options) + 1] for a in options]
        owner = np.repeat(options, list(map(len, samples)))
        return int(np.bincount(owner[nearest_center(batches[b].cells[:200], np.vstack(samples))]).argmax())

    return np.array(run_all(parent_of, range(len(batches)), batches[0].cells))
