"""Which genes or markers change within which populations.

Each population's cells are added up within each replicate, which is known as pseudobulk. Sums of counts go through the
Poisson-lognormal model. Other values, such as logged expression or arcsinh intensities, are compared by their means.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from hypercell._backend import run_all
from hypercell._core.compare.counts import count_effects, robust_offsets
from hypercell._core.compare.design import Design
from hypercell._core.compare.linear_model import Effects, estimate_effects

MIN_CELLS = 3  # A replicate with fewer cells of a population is left out of that population's tests.
# A feature that is nearly always zero has means that are far from normal. So it is tested in a population only if it is
# detected in this share of the cells, or else in this many cells of the average replicate.
MIN_DETECTED_SHARE, MIN_DETECTED_CELLS = 0.1, 10


@dataclass(frozen=True)
class Pseudobulk:
    """Sums over the cells of each unit and replicate. Units are disjoint groups of cells that make up the populations.

    Attributes
    ----------
    n_cells
        Shape (units, replicates).
    sums
        Shape (units · replicates, features), with the replicates of the first unit first. Sums of the values.
    squares, detected
        Shaped as `sums`. The sums of the squared values, and the numbers of values that are not zero. Both are None for
        counts, whose variance follows from their sums.
    """

    n_cells: np.ndarray
    sums: sparse.csr_array
    squares: sparse.csr_array | None = None
    detected: sparse.csr_array | None = None

    def pooled(self, sums: sparse.csr_array, units: np.ndarray) -> np.ndarray:
        """Add up one of the matrices of sums over the mask `units`, to shape (features, replicates)."""
        n_replicates = self.n_cells.shape[1]
        rows = np.flatnonzero(np.repeat(units, n_replicates))
        pool = sparse.csr_array((np.ones(len(rows)), (rows % n_replicates, rows)), (n_replicates, self.n_cells.size))
        return (pool @ sums).toarray().T


def within_sample_variance(sums: np.ndarray, squares: np.ndarray, n_cells: np.ndarray) -> np.ndarray:
    """Pool each feature's variance between the cells of a sample, from sums of shape (features, samples).

    The result has shape (features,). It is exactly 0 where it cannot be told from a rounding error.
    """
    residual_squares = (squares - sums**2 / n_cells).sum(1)
    return residual_squares * (residual_squares > 1e-13 * squares.sum(1)) / max((n_cells - 1).sum(), 1)


def _is_detected(detected: np.ndarray, n_cells: np.ndarray) -> np.ndarray:
    """Mark the features that are seen often enough to test, given (features, replicates) counts of such cells."""
    return detected.sum(1) >= min(MIN_DETECTED_SHARE * n_cells.sum(), MIN_DETECTED_CELLS * len(n_cells))


def _test_counts(counts: np.ndarray, n_cells: np.ndarray, design: Design) -> tuple[np.ndarray, Effects | None]:
    """Test summed counts, of shape (features, replicates). Return a mask of the tested features, and their effects."""
    # A gene near the limit has about one molecule in each cell that shows it, so molecules stand in for those cells.
    tested = _is_detected(counts, n_cells)
    if tested.sum() < 2:  # One feature alone would be its own measure of depth.
        return tested, None
    return tested, count_effects(counts[tested], robust_offsets(counts[tested], design), design)


def _test_means(
    sums: np.ndarray, squares: np.ndarray, detected: np.ndarray, n_cells: np.ndarray, design: Design
) -> tuple[np.ndarray, Effects | None]:
    """Test means, given three arrays of shape (features, replicates). Return the same as `_test_counts`.

    Each feature is measured in its standard deviation between the cells of a replicate. The features then share one
    scale, on which the sampling variance of a mean is 1 / cells.
    """
    cell_variance = within_sample_variance(sums, squares, n_cells)
    if not (tested := (cell_variance > 0) & _is_detected(detected, n_cells)).any():
        return tested, None
    deviation = np.sqrt(cell_variance[tested])
    values = sums[tested] / n_cells / deviation[:, None]
    return tested, estimate_effects(values, np.broadcast_to(1 / n_cells, values.shape), design).scaled(deviation)


def expression_effects(bulk: Pseudobulk, members: np.ndarray, designs: Sequence[Design]) -> Effects:
    """Estimate each feature's change in each population. The arrays have shape (populations, designs, features).

    `members`, of shape (populations, units), marks the units of each population. Changes are log2 fold changes for
    counts, and otherwise differences of means.
    """
    effects = Effects.untested((len(members), len(designs), bulk.sums.shape[1]))
    matrices = [sums for sums in (bulk.sums, bulk.squares, bulk.detected) if sums is not None]

    def test_population(population: int) -> None:
        n_cells = members[population] @ bulk.n_cells
        tables = [bulk.pooled(sums, members[population]) for sums in matrices]
        for comparison, full_design in enumerate(designs):
            if (design := full_design.restricted_to(n_cells[full_design.replicates] >= MIN_CELLS)) is None:
                continue
            sums, *others = (table[:, design.replicates] for table in tables)
            if bulk.squares is None:
                tested, found = _test_counts(sums, n_cells[design.replicates], design)
            else:
                tested, found = _test_means(sums, others[0], others[1], n_cells[design.replicates], design)
            if found is not None:
                effects.fill((population, comparison, tested), found)

    run_all(test_population, range(len(members)), members)  # Work on NumPy arrays such as `members` uses threads.
    return effects
