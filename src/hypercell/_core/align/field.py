"""The bending part of a move: a smooth field of displacements, fitted by reweighted least squares."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from hypercell._backend import smallest, softmax, take
from hypercell._core.align.batch import PRIOR_CELLS, Batch, Cells
from hypercell._core.align.loss import ROOM, Target
from hypercell._core.clusters import squared_distances
from hypercell._core.sizes import POPULATION_CELLS, SUMMARY_CELLS

UNEVEN = 64, 84, 104, 124, 144  # clusters, by turn: so fine that composition leaves no gap within them
REPLICATES = 1, 2, 4, 8, 16, 32, 32  # controls are the same material, so any gap between them is a batch effect
STIFFNESS = 0.03  # the price of strain between neighbouring cells
YIELD, HARDENING = 0.45, 9  # that price doubles once distances to neighbours change by this share of their spacing
OUTLYING = 4.0  # a cluster that would move this many times the usual misfit is as likely to be another type
FARTHEST = 18.0  # the squared move, in variances, beyond which a query's cluster is a new type and is not drawn in
RIDGE = 0.0015  # keeps the field small where no cluster asks for it


class Bending(NamedTuple):
    """How freely a batch bends, and what its cells are."""

    stiffness: float = 1.0
    replicates: bool = False  # controls
    rotated: bool = False  # frames that were embedded apart; rotating them presumed like compositions
    query: bool = False  # one of few types neither bends nor goes far, which would hide that they are new


@dataclass(frozen=True)
class Field:
    """v ↦ [softmax(v·gates + offsets), v, 1] · coefficients."""

    gates: np.ndarray
    offsets: np.ndarray
    coefficients: np.ndarray

    @classmethod
    def still(cls, batch: Batch) -> Field:
        """Anchor a local translation, as wide as a cluster, at each of the batch's clusters."""
        centers = batch.clusters.centers
        n_dims = batch.cells.points.shape[1]
        gates = centers * np.float32(2 / batch.clusters.variance)
        return cls(gates.T, -np.vecdot(gates, centers) / 2, np.zeros((len(centers) + n_dims + 1, n_dims)))

    def features(self, points: np.ndarray) -> np.ndarray:
        """Give what the displacement is linear in."""
        return np.hstack([softmax(points @ self.gates + self.offsets), points, np.ones_like(points[:, :1])])

    def __call__(self, points: np.ndarray) -> np.ndarray:
        return self.features(points) @ self.coefficients.astype(np.float32)


class _Strain:
    """Pairs of neighbouring cells, and what a field does to them."""

    def __init__(self, points: np.ndarray, features: np.ndarray) -> None:
        gaps = squared_distances(points[: SUMMARY_CELLS // 10], points)
        ranked = smallest(gaps, min(POPULATION_CELLS + 1, len(points)))
        self.partners = ranked[:, [ranked.shape[1] // 2, -1]]
        edges = (features[: len(ranked)] - features[self.partners[:, 0]]).astype(float)
        self.energy = edges.T @ edges / len(edges)
        self.spacings = self._spacings(points)

    def _spacings(self, points: np.ndarray) -> np.ndarray:
        gaps = take(points, self.partners) - points[: len(self.partners), None]
        return np.diff(np.log(np.vecdot(gaps, gaps) + 1e-9))

    def hardening(self, points: np.ndarray) -> float:
        """Give the factor on the stiffness, for the cells at these points. Turning and dilating do not raise it."""
        change = np.abs(self._spacings(points) - self.spacings).mean() / (self.spacings.mean() + 1e-9)
        return 1 + min(change / YIELD, 2) ** HARDENING


def _targets(
    cells: Cells, moved: np.ndarray, target: Target, variance: float, farthest: float
) -> tuple[np.ndarray, np.ndarray]:
    """Give each cell, which has `moved` so far, a weight, and that times the displacement that its clusters ask for."""
    found = target.compare(cells)
    own, others = found.own, target.moments.counts
    needed = found.gaps + own.membership @ moved / own.counts[:, None]
    squares = (np.vecdot(needed, needed) + found.stretches**2 * own.variances) / target.unit

    # A cluster counts less if the others have few cells in it, if it has far to go, or if the batch overfills it.
    outlying = squares / (OUTLYING * (variance + found.chance))
    excess = own.counts / own.counts.sum() / (ROOM * others / others.sum())
    trust = others / (others + PRIOR_CELLS) / (1 + outlying**2) / (1 + excess**2)
    trust *= squares - found.chance < farthest

    columns = np.c_[np.ones(len(trust)), found.stretches, found.gaps - found.stretches[:, None] * own.means]
    sums = own.membership.T @ (trust[:, None] * columns).astype(np.float32)
    weights, slopes, offsets = np.split(sums, [1, 2], axis=1)
    return weights, weights * moved + slopes * cells.points + offsets


def _ridge(field: Field, n_cells: int) -> np.ndarray:
    """Price each of a field's coefficients."""
    ridge = np.full(len(field.coefficients), RIDGE + PRIOR_CELLS / n_cells)
    ridge[len(field.offsets) : -1] *= POPULATION_CELLS / len(field.gates)  # a linear map has more ways to fit noise
    return np.diag(ridge)


def _levels(n_cells: int, is_alike: bool) -> list[int]:
    """List the numbers of clusters, by turn. Chasing the noise in small ones would shrink a treatment."""
    most = n_cells // (3 * POPULATION_CELLS) + 1
    return [min(n_clusters, most) for n_clusters in REPLICATES] if is_alike else list(UNEVEN)


def bend(
    batch: Batch, rigid: np.ndarray, start: np.ndarray, target: Target, bending: Bending, rng: np.random.Generator
) -> tuple[Field, float]:
    """Fit a field that adds to the batch's `rigid` places. Also give its squared length from `start`, strain included.

    Cells in strata that the target lacks follow the others.
    """
    cells, n = batch.cells, len(batch.cells)
    field = Field.still(batch)
    features = field.features(cells.points)
    strain = _Strain(cells.points, features)
    gram = (features.T @ features).astype(float) / n
    inherited = np.linalg.solve(gram + 1e-5 * np.eye(len(gram)), features.T @ (start - rigid) / n)
    start = places = rigid + features @ inherited.astype(np.float32)

    is_shared = np.isin(cells.strata, target.strata)
    shared = slice(None) if is_shared.all() else is_shared  # which copies nothing
    variance = target.compare(cells.at(start)[shared]).variance
    prior = _ridge(field, n) + RIDGE / variance * gram
    is_alike = bending.replicates or bending.rotated  # in composition, so that no gap is too large to be believed
    usual = np.inf if is_alike else variance
    farthest = FARTHEST if bending.query else np.inf
    stiffness = STIFFNESS * bending.stiffness
    hardening = 1.0
    for level, n_clusters in enumerate(_levels(n, is_alike)):
        # At first only the others are clustered, so that a type with an effect of its own still finds its counterpart.
        finer = Target(target.others, n_clusters, rng, cells.at(places)[shared] if level else None)
        for _ in range(2):
            weights, wanted = _targets(cells.at(places)[shared], (places - start)[shared], finer, usual, farthest)
            normal = (features[shared] * weights).T @ features[shared] / n + prior
            asked = features[shared].T @ wanted / n
            for _ in range(2):
                energy = stiffness * hardening * strain.energy
                step = np.linalg.solve(normal + energy, asked - energy @ inherited)
                places = start + features @ step.astype(np.float32)
                hardening *= np.cbrt(strain.hardening(places) / hardening)  # damped, or it would swing
    moved = places - start
    length = np.average(np.vecdot(moved, moved), weights=cells.weights) + np.vdot(step, energy @ step)
    return replace(field, coefficients=inherited + step), float(length) / target.unit
