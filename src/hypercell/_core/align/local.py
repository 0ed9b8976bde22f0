"""The second level: smooth local translations, held back where they would cost a batch its own neighbours.

Each round clusters all batches together, finer than the round before. Where a batch and the others both populate
a cluster, its cells there should take on the others' mean and variances. A smooth field is fitted to those wishes.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hypercell._backend import run_all, smallest, softmax
from hypercell._core.align.model import N_ANCHORS
from hypercell._core.sampling import lloyd, spread_out, squared_distances

CLUSTERS = (24, 31, 40, 51, 66, 85, 109, 140, 140, 140)  # in each round; fewer at first would merge unshared types
CLUSTERED_CELLS = 4000
SOFTNESS = 0.08  # of cluster memberships, in units of the variance within a cluster
REACH = 0.75  # of an anchor's translation, in the same units
STEP = 0.65  # of the way to the others, who come to meet the batch
SCARCITY = 2.5  # a cluster counts in full for a batch until it is this many times rarer there than elsewhere
STIFFNESS = 0.45  # the least price of strain between neighbouring cells
MAX_STIFFNESS = 1000.0  # the field is rigid by then, and any neighbours still lost are ties
KEPT = 0.88  # the share of its 15 neighbours that a cell keeps, on average, or the field is stiffened
PROBES, PROBE_POOL = 400, 2000  # cells on which both are measured, and among which their neighbours are sought
PRIOR_CELLS = 6.0  # imaginary cells that ask for no local move
LINEAR_PRIOR = 45.0  # the same for the linear part, shared among the dimensions
VARIANCE_CELLS = 20.0  # cells at which half of a cluster's change of variance is believed
MAX_RATIO = 4.0  # of variances, in one round; larger ones come from a few stray cells
OVERSTRETCH = 1.6  # of that change, since the smooth field realises only part of it


class Field:
    """One batch's displacement: linear in the coordinates and in soft memberships of anchors."""

    def __init__(self, v: np.ndarray, rng: np.random.Generator) -> None:
        (n, n_dims), pool = v.shape, v[:PROBE_POOL]
        anchors, group = lloyd(pool, pool[spread_out(pool, int(np.clip(n // 15, 1, N_ANCHORS)), rng)], 4)
        sharpness = 1 / (REACH * _grain(pool, anchors, group))
        self.gates, self.offsets = 2 * sharpness * anchors.T, -sharpness * np.vecdot(anchors, anchors)
        self.start = self.cells = v
        self.features = np.hstack([softmax(v @ self.gates + self.offsets), v, np.ones_like(v[:, :1])])
        self.coefficients = np.zeros((self.features.shape[1], n_dims))
        self.candidates = smallest(squared_distances(pool[:PROBES], pool), min(46, n))[:, 1:]
        partners = self.candidates[:, min(7, n - 2)] if n > 1 else [0]
        edges = (self.features[: len(partners)] - self.features[partners]).astype(float)
        self.strain = edges.T @ edges * (n / len(edges))
        prior = np.full(len(self.strain), PRIOR_CELLS + n / 1000)
        prior[len(anchors) : -1] = (LINEAR_PRIOR + n / 300) / n_dims
        self.prior, self.stiffness, self.matched = np.diag(prior), STIFFNESS, 1.0

    def neighbors_kept(self, cells: np.ndarray) -> float:
        """Estimate the share of the nearest third of each probe's candidates that is still nearest."""
        candidates, k = self.candidates, self.candidates.shape[1] // 3
        gaps = cells[candidates] - cells[: len(candidates), None]
        return float((np.argpartition(np.vecdot(gaps, gaps), k, axis=1)[:, :k] < k).mean()) if k else 1.0

    def fit(self, weights: np.ndarray, pushes: np.ndarray) -> None:
        """Refit, by least squares, to move each cell by its push over its weight."""
        gram = (self.features * weights).T @ self.features + self.prior
        wishes = self.features.T @ (weights * (self.cells - self.start) + pushes).astype(np.float32)
        self.stiffness = max(self.stiffness / 1.3, STIFFNESS)
        while True:
            self.coefficients = np.linalg.solve(gram + self.stiffness * self.strain, wishes).astype(np.float32)
            probed = self.start[:PROBE_POOL] + self.features[:PROBE_POOL] @ self.coefficients
            if self.stiffness > MAX_STIFFNESS or self.neighbors_kept(probed) >= KEPT:
                break
            self.stiffness *= 1.3
        self.cells = self.start + self.features @ self.coefficients


def _grain(v: np.ndarray, centers: np.ndarray, group: np.ndarray) -> float:
    return max(float(((v - centers[group]) ** 2).sum(1).mean()), 1e-4)


@dataclass(frozen=True)
class _Census:
    """A batch's cells in the shared clusters."""

    membership: np.ndarray
    counts: np.ndarray
    means: np.ndarray
    variances: np.ndarray

    @classmethod
    def of(cls, v: np.ndarray, centers: np.ndarray, grain: float, expected: np.ndarray) -> _Census:
        likelihood = softmax((2 * v @ centers.T - np.vecdot(centers, centers)) / np.float32(SOFTNESS * grain))
        prior = np.ones_like(likelihood[0])
        for _ in range(2):  # the batch's own proportions, so that composition does not pass for displacement
            counts = (1 / (likelihood @ prior)) @ likelihood * prior
            prior = ((counts + 1) / (expected * len(v) + 1)).astype(np.float32)
        membership = likelihood * prior / (likelihood @ prior)[:, None]
        membership[membership < 1e-6] = 0  # products of tiny numbers are slow
        counts = membership.sum(0, dtype=float)[:, None] + 1e-6
        means = membership.T @ v / counts
        return cls(membership, counts, means, np.maximum(membership.T @ v**2 / counts - means**2, 0))


def _one_round(fields: Sequence[Field], fixed: int | None, n_clusters: int, rng: np.random.Generator) -> None:
    pooled = np.vstack([field.cells for field in fields])
    some = pooled[rng.choice(len(pooled), min(len(pooled), CLUSTERED_CELLS), replace=False)]
    centers, group = lloyd(some, some[spread_out(some, int(np.clip(len(some) // 10, 1, n_clusters)), rng)], 3)
    grain, expected = _grain(some, centers, group), np.bincount(group, minlength=len(centers)) / len(some)
    census = run_all(lambda field: _Census.of(field.cells, centers, grain, expected), fields, pooled)
    counts, means, variances = (
        np.array([getattr(c, part) for c in census]) for part in ("counts", "means", "variances")
    )

    shares = counts / counts.sum(1, keepdims=True)
    present = np.minimum(SCARCITY * shares * counts.sum(0) / (counts * shares).sum(0), 1) ** 2
    votes = counts * present + 1e-9
    other_votes = np.maximum(votes.sum(0) - votes, 1e-9)

    def of_others(values: np.ndarray) -> np.ndarray:
        return ((votes * values).sum(0) - votes * values) / other_votes

    shared = np.clip(SCARCITY * of_others(shares) / shares, 0, 1) ** 2
    gaps = of_others(means) - means
    trust = present * shared * other_votes / (other_votes + PRIOR_CELLS)
    floor = 0.1 * grain / pooled.shape[1]  # of a variance, for markers that are constant in a cluster
    evidence = 1 / (1 / counts + 1 / other_votes)
    ratio = np.clip((np.maximum(of_others(variances), 0) + floor) / (variances + floor), 1 / MAX_RATIO, MAX_RATIO)
    stretch = ratio ** (OVERSTRETCH * evidence / (evidence + VARIANCE_CELLS) / 2) - 1

    wishes = np.concatenate([gaps - stretch * means, stretch, np.ones_like(trust)], axis=2) * trust

    def move(b: int) -> None:
        field = fields[b]
        field.matched = float((shares[b] * shared[b]).sum())
        if b != fixed:
            offset, slope, weights = np.split(
                census[b].membership @ wishes[b].astype(np.float32), [gaps.shape[2], -1], 1
            )
            field.fit(weights, STEP * (offset + field.cells * slope))

    run_all(move, range(len(fields)), pooled)


def fit_local(clouds: Sequence[np.ndarray], fixed: int | None, seed: int) -> list[Field]:
    """Fit a field for each batch. The clouds are float32, roughly aligned, and together have a variance of 1."""
    fields = run_all(lambda v: Field(v, np.random.default_rng(seed)), clouds, clouds[0])
    rng = np.random.default_rng(seed)
    for n_clusters in CLUSTERS:
        _one_round(fields, fixed, n_clusters, rng)
    return fields
