"""Batches as weighted landmarks, coupled by unbalanced transport so that unshared populations stay out."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import rel_entr

from hypercell._core.clusters import group_centers, lloyd, nearest_center, spread_out, squared_distances

CELLS_PER_LANDMARK = 12
# Prices in the transport problem, in units of the variance within a landmark.
BLUR = 0.25  # of the plan's entropy
OWN_MASS = 1.0  # of leaving the batch's cells unmatched
OTHER_MASS = 0.25  # of leaving the reference's unmatched: cheap, since a batch may lack most types
SINKHORN_STEPS = 12


@dataclass(frozen=True)
class Landmarks:
    """Small clusters of cells: their centres, cell counts and variances."""

    centers: np.ndarray
    counts: np.ndarray
    spreads: np.ndarray

    @classmethod
    def of(cls, v: np.ndarray, most: int, rng: np.random.Generator) -> Landmarks:
        """Summarise the rows of `v` by k-means."""
        centers, group = lloyd(v, v[spread_out(v, int(np.clip(len(v) // CELLS_PER_LANDMARK, 1, most)), rng)], 4)
        spreads, counts = group_centers(((v - centers[group]) ** 2).sum(1, keepdims=True), group, len(centers))
        return cls(centers[counts > 0], counts[counts > 0], spreads[counts > 0, 0])

    @cached_property
    def grain(self) -> float:
        """The mean variance within a landmark, kept above zero."""
        return float(max(np.average(self.spreads, weights=self.counts), 1e-4 * self.moments()[1], 1e-20))

    def moments(self, weights: np.ndarray | None = None, centers: np.ndarray | None = None) -> tuple:
        """Return the cells' mean and dispersion, or a stack of them for stacked `weights` and moved `centers`."""
        weights = self.counts / self.counts.sum() if weights is None else weights
        centers = self.centers if centers is None else centers
        mean = (weights[..., None, :] @ centers)[..., 0, :]
        second = np.vecdot(weights, np.vecdot(centers, centers) + self.spreads)
        return mean, np.maximum(second - np.vecdot(mean, mean), 1e-20)

    def moved(self, scale: float, shift: np.ndarray) -> Landmarks:
        """Scale, then shift."""
        return Landmarks(self.centers * scale + shift, self.counts, self.spreads * scale**2)

    def joined(self, other: Landmarks, most: int, rng: np.random.Generator) -> Landmarks:
        """Take in the landmarks of another batch, and thin them out to `most`."""
        pairs = (self.centers, other.centers), (self.counts, other.counts), (self.spreads, other.spreads)
        both = Landmarks(*map(np.concatenate, pairs))
        if len(both.counts) <= most:
            return both
        kept = np.unique(spread_out(both.centers, most * 2 // 3, rng))
        counts = np.bincount(nearest_center(both.centers, both.centers[kept]), both.counts, len(kept))
        return Landmarks(both.centers[kept], counts + 1e-9, both.spreads[kept])


def couple(cost: np.ndarray, own: np.ndarray, other: np.ndarray, stiffness: float = 1) -> tuple[np.ndarray, np.ndarray]:
    """Find plans of total mass 1 for a stack of cost matrices, and what each costs in all.

    `own` and `other` are the masses on either side. `stiffness` multiplies the price of departing from them.
    """
    own, other = own / own.sum(), other / other.sum()
    own_price, other_price = stiffness * OWN_MASS, stiffness * OTHER_MASS
    gibbs = np.exp(np.maximum((cost.min((-2, -1), keepdims=True) - cost) / BLUR, -200))
    columns = other[:, None]
    for _ in range(SINKHORN_STEPS):
        rows = own[:, None] * (gibbs @ columns) ** (-own_price / (own_price + BLUR))
        columns = other[:, None] * (gibbs.mT @ rows) ** (-other_price / (other_price + BLUR))
    plan = rows * gibbs * columns.mT
    total = plan.sum((-2, -1))
    plan /= total[..., None, None]
    given, taken = plan.sum(-1), plan.sum(-2)
    # Transport cost plus entropy, read off the scalings.
    price = cost.min((-2, -1)) + BLUR * (
        np.vecdot(given, np.log(rows[..., 0] / own)) + np.vecdot(taken, np.log(columns[..., 0] / other)) - np.log(total)
    )
    return plan, price + own_price * rel_entr(given, own).sum(-1) + other_price * rel_entr(taken, other).sum(-1)


def couple_centers(centers: np.ndarray, batch: Landmarks, reference: Landmarks, stiffness: float = 1) -> tuple:
    """Couple a batch, whose centres now lie at `centers`, to the reference."""
    cost = squared_distances(centers, reference.centers[:, : centers.shape[-1]]) / reference.grain
    return couple(cost, batch.counts, reference.counts, stiffness)
