"""The loss of moving a batch on to other cells.

    loss = Σ share · log(1 + min(misfit, UNMATCHED) / FLOOR)
         + PRICE / populations · (1 + 2 log(1 + length² / 2 variance))

The sum is over clusters of the others, with the batch's share of its weights in each. A misfit is the squared
difference in mean and in width, beyond chance, in units of a cluster's variance. Proportions never enter.
The second term is a prior on the move, Gaussian with a heavy tail. Its variance is the misfit that the best matched
clusters had before the move: where overlapping cells coincide, the effect is small everywhere. Staying put has no
second term.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hypercell._core.align.batch import PRIOR_CELLS, Cells, rarity
from hypercell._core.clusters import Clusters
from hypercell._core.sizes import POPULATION_CELLS

FLOOR = 0.03  # the misfit that uneven composition alone leaves within a cluster
UNMATCHED = 3.0  # the misfit between two types: a population that is further off pays no more
PRICE = 1.7  # of moving at all, for a batch of one population
CHANCE = 1.25  # times the squared gap that sampling gives on average: a standard deviation more, in 30 dimensions
ROOM = 10.0  # a cluster that the batch fills this many times over holds other types, with no counterpart
SOFTNESS = 0.04  # of memberships, in units of a cluster's variance: a Gaussian's, in 50 dimensions
APART = 10.0  # radii between strata, so that no cluster spans two


class Moments(NamedTuple):
    """Some cells in each cluster."""

    membership: np.ndarray  # clusters by cells
    counts: np.ndarray
    freedom: np.ndarray  # the degrees of it in a variance
    means: np.ndarray
    variances: np.ndarray


@dataclass(frozen=True)
class Comparison:
    """A batch against the other cells, cluster by cluster."""

    own: Moments
    shares: np.ndarray
    gaps: np.ndarray  # from the batch's means to the others'
    stretches: np.ndarray  # the logarithm of the others' widths over the batch's
    chance: np.ndarray  # the squared gap that sampling gives
    misfits: np.ndarray
    coverage: float  # the share of the others that the batch has cells for

    @property
    def loss(self) -> float:
        """The first term of the loss."""
        return float(self.shares @ np.log1p(self.misfits / FLOOR))

    @property
    def variance(self) -> float:
        """The prior's: a mean of the misfits in which the least count most."""
        return float(self.shares @ (FLOOR + self.misfits) ** -0.5) ** -2


def price(n_populations: float, length: float, variance: float) -> float:
    """Give the second term of the loss, for a move of this squared length."""
    return PRICE / n_populations * (1 + 2 * np.log1p(length / (2 * variance)))


class Target:
    """The cells that a batch is moved on to, in soft clusters."""

    def __init__(self, others: Cells, n_clusters: int, rng: np.random.Generator, own: Cells | None = None) -> None:
        """Cluster the `others`. With the batch's `own` cells too, its private types get clusters to themselves."""
        self.strata = np.unique(others.strata)
        sample = others if own is None else Cells.pooled([others, own])
        clusters = Clusters.of(self._placed(sample), n_clusters, POPULATION_CELLS, rng)
        self.unit, self.usual = clusters.variance, clusters.shares
        self.gates = clusters.centers * np.float32(2 / (SOFTNESS * self.unit))
        self.offsets = np.vecdot(self.gates, clusters.centers)[:, None] / 2
        self.others = others
        self.moments = self._moments(others)
        self.room = rarity(clusters) * np.bincount(clusters.member)  # in populations
        centered = others.points - others.points.mean(0)
        self.spread = centered.T @ centered / (np.mean(centered**2) * len(centered) + 1e-30)

    def _placed(self, cells: Cells) -> np.ndarray:
        if len(self.strata) == 1:
            return cells.points
        return np.hstack([cells.points, np.float32(APART) * (cells.strata[:, None] == self.strata)])

    def _membership(self, cells: Cells) -> np.ndarray:
        """Share each cell among the clusters, under the cells' own proportions, lest those pass for displacement."""
        membership = self.gates @ self._placed(cells).T - self.offsets
        membership -= membership.max(0)
        np.exp(np.maximum(membership, -20, out=membership), out=membership)  # products of tinier numbers are slow
        prior = np.ones(len(membership), np.float32)
        for _ in range(2):
            counts = membership @ (1 / (prior @ membership)) * prior
            prior = ((counts + 1) / (self.usual * len(cells) + 1)).astype(np.float32)
        membership *= prior[:, None]
        membership /= membership.sum(0)
        return membership

    def _moments(self, cells: Cells) -> Moments:
        x, membership = cells.points, self._membership(cells)
        counts = membership.sum(1).astype(float)
        means = membership @ x / counts[:, None]
        effective = np.maximum(counts**2 / (np.vecdot(membership, membership) + 1e-3), 1)
        scatter = np.maximum(membership @ np.vecdot(x, x) / counts - np.vecdot(means, means), 0)
        return Moments(membership, counts, effective - 1, means, scatter + self.unit / effective)

    def compare(self, cells: Cells) -> Comparison:
        """Measure the misfits of a batch's cells, whose strata the others all have."""
        own, theirs = self._moments(cells), self.moments
        gaps = theirs.means - own.means
        squares = np.vecdot(gaps, gaps)
        chance = own.variances / (own.freedom + 1) + theirs.variances / (theirs.freedom + 1)
        # Composition leaves gaps along the directions in which cells vary, and a real effect also shows across them.
        along = np.vecdot(gaps @ self.spread, gaps) / (squares + 1e-30)
        in_mean = np.maximum(squares - CHANCE * chance, 0) / np.sqrt(np.maximum(along, 1))

        freedom = np.minimum(own.freedom, theirs.freedom)
        stretches = np.log(theirs.variances / own.variances) / 2 * freedom / (freedom + PRIOR_CELLS)
        in_width = stretches**2 * (own.variances + theirs.variances)

        weights = own.membership @ cells.weights
        unmatched = np.maximum(1 - ROOM * self.room / weights, 0)  # this share pays the full price
        misfits = np.minimum((in_mean + in_width) / self.unit, UNMATCHED)
        misfits = (FLOOR + misfits) ** (1 - unmatched) * (FLOOR + UNMATCHED) ** unmatched - FLOOR
        coverage = np.minimum(self.usual, ROOM * own.counts / len(cells)).sum()
        return Comparison(own, weights / weights.sum(), gaps, stretches, chance / self.unit, misfits, coverage)
