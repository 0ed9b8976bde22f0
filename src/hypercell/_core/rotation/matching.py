"""Clouds as weighted landmarks, coupled by unbalanced entropic transport.

A plan P of mass 1 minimises ⟨C, P⟩ + BLUR · KL(P ‖ a ⊗ b) + MASS · (KL(P1 ‖ a) + KL(Pᵀ1 ‖ b)), up to scale.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import rel_entr

from hypercell._core.clusters import Clusters, squared_distances
from hypercell._core.sizes import POPULATION_CELLS

# Prices, in units of the variance within a landmark. In an unknown frame proportions are much of the evidence, but
# stiffer ones than these match populations by size alone.
BLUR, MASS = 0.25, 1.5
SINKHORN_STEPS = 12  # enough to rank plans; POT would solve them one at a time, and a search has thousands


@dataclass(frozen=True)
class Landmarks:
    """Small clusters of cells: their centres, their shares of the cells, and the variance within them."""

    centers: np.ndarray
    shares: np.ndarray
    variance: float

    @classmethod
    def of(cls, v: np.ndarray, most: int, rng: np.random.Generator) -> Landmarks:
        """Summarise the rows of `v`, whose variance is about 1."""
        found = Clusters.of(v, most, POPULATION_CELLS, rng)
        return cls(found.centers, found.shares, found.variance)


def couple(
    cost: np.ndarray, own: np.ndarray, other: np.ndarray, n_steps: int = SINKHORN_STEPS
) -> tuple[np.ndarray, np.ndarray]:
    """Find plans between the masses `own` and `other` for a stack of cost matrices, and what each costs in all."""
    gibbs = np.exp(np.maximum((cost.min((-2, -1), keepdims=True) - cost) / BLUR, -200))
    columns = other[:, None]
    for _ in range(n_steps):
        rows = own[:, None] * (gibbs @ columns) ** (-MASS / (MASS + BLUR))
        columns = other[:, None] * (gibbs.mT @ rows) ** (-MASS / (MASS + BLUR))
    plan = rows * gibbs * columns.mT
    total = plan.sum((-2, -1))
    plan /= total[..., None, None]
    given, taken = plan.sum(-1), plan.sum(-2)
    # Transport cost plus entropy, read off the scalings.
    potentials = np.vecdot(given, np.log(rows[..., 0] / own)) + np.vecdot(taken, np.log(columns[..., 0] / other))
    price = cost.min((-2, -1)) + BLUR * (potentials - np.log(total))
    imbalance = rel_entr(given, own).sum(-1) + rel_entr(taken, other).sum(-1)
    return plan, price + MASS * imbalance


def couple_centers(centers: np.ndarray, batch: Landmarks, reference: Landmarks) -> tuple[np.ndarray, np.ndarray]:
    """Couple a batch, whose centres now lie at `centers` in the leading dimensions, to the reference."""
    cost = squared_distances(centers, reference.centers[:, : centers.shape[-1]]) / reference.variance
    return couple(cost, batch.shares, reference.shares)
