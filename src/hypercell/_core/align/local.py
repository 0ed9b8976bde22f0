"""The second level: a smooth field of displacements for each batch.

The fields minimise their energy plus, summed over clusters and batches,

    cells · trust · W₂²(the batch's cells there, all cells there).

W₂ is the Wasserstein distance between Gaussians with the cells' means and variances. Proportions do not enter.
`trust` is a posterior weight: a gap counts as far as the batch's other gaps make it a likely batch effect.
Each round clusters the cells anew, a little finer, and solves the weighted least squares problem for the fields.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from hypercell._backend import run_all, smallest, softmax, take
from hypercell._core.align.batch import Batch, coverage
from hypercell._core.clusters import Clusters, squared_distances

Purpose = Literal["mix", "query", "controls"]

CLUSTERED_CELLS, CLUSTER_CELLS = 4000, 16
SOFTNESS = 0.04  # of memberships, in units of the variance within a cluster: a Gaussian's, in 50 dimensions
ANCHORS, REACH = 30, 1.2  # a field's local translations, and the width of each in the same units
STIFFNESS = 0.07  # the least price of strain between neighbouring cells
KEPT = 0.885  # the share of its 15 neighbours that a cell keeps, on average, or the price is raised
MAX_STIFFNESS = 1000.0  # the field is rigid by then, and any neighbours still lost are ties
PRIOR_CELLS, LINEAR_PRIOR = 2.5, 45.0  # imaginary cells that ask for no local move, and for no linear one
EXCESS = 20.0  # a cluster that is this many times commoner in the batch than in the others is as likely another type
VARIANCE_CELLS = 5.0  # at which half of a cluster's change of variance is believed
ALIKE = 0.65  # controls that cover this much of one another are taken for the same material


@dataclass(frozen=True)
class Caution:
    """What a fit assumes of the batches."""

    rounds: tuple[int, ...]  # the clusters in each: coarse ones see across wide gaps, and fine ones mix
    faked_gap: float  # the squared gap, over a cluster's variance, that uneven composition alone leaves within it
    outlying_gap: float  # a squared gap this many times the batch's typical one is as likely to be another type


UNEVEN = Caution((12, 12, 16, 20, 24, 32, 32, 48, 64, 90, 130, 130, 130), 0.04, 2.5)
REPLICATES = Caution((1, 1, 2, 4, 8, 12, 16, 24, 32), 0.01, 10.0)  # any difference between them is a batch effect


class Field:
    """One batch's displacement: linear in the coordinates and in soft memberships of anchors."""

    def __init__(self, v: np.ndarray, seed: int) -> None:
        (n, n_dims), pool = v.shape, v[: CLUSTERED_CELLS // 2]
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
        self.overlap = np.ones(2)  # as `_Comparison.overlap` last found it
        self.dilation = np.eye(len(prior), n_dims, -len(self.offsets))
        self.prior, self.strain, self.stiffness = np.diag(prior), edges.T @ edges * (n / len(edges)), STIFFNESS

    def _neighbors_kept(self) -> float:
        """Estimate the share of the nearest third of each probe's candidates that is still nearest."""
        pool, k = slice(CLUSTERED_CELLS // 2), self.candidates.shape[1] // 3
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
        while self.stiffness < MAX_STIFFNESS and self._neighbors_kept() < KEPT:
            self.stiffness *= 1.5
            self.coefficients = self._solve(gram, wishes)
        self.cells = self.start + self.features @ self.coefficients


@dataclass(frozen=True)
class _Census:
    """A batch's cells in the shared clusters."""

    membership: np.ndarray
    counts: np.ndarray
    means: np.ndarray
    variances: np.ndarray
    origins: np.ndarray  # the means before any local move

    @classmethod
    def of(cls, v: np.ndarray, start: np.ndarray, centers: np.ndarray, grain: float, usual: np.ndarray) -> _Census:
        likelihood = softmax((2 * v @ centers.T - np.vecdot(centers, centers)) / np.float32(SOFTNESS * grain))
        prior = np.ones_like(centers[:, 0])
        for _ in range(3):  # the batch's own proportions, so that composition does not pass for displacement
            counts = (1 / (likelihood @ prior)) @ likelihood * prior
            prior = ((counts + 1) / (usual * len(v) + 1)).astype(np.float32)
        membership = likelihood * prior / (likelihood @ prior)[:, None]
        membership[membership < 1e-6] = 0  # products of tiny numbers are slow
        counts = membership.sum(0, dtype=float)[:, None] + 1e-6
        means = membership.T @ v / counts
        freedom = np.maximum(1 - np.vecdot(membership.T, membership.T)[:, None] / counts**2, 0.2)  # Bessel's correction
        variances = np.maximum(membership.T @ v**2 / counts - means**2, 0) / freedom
        return cls(
            membership,
            counts,
            means,
            variances,
            membership.T @ start / counts,
        )


@dataclass(frozen=True)
class _Comparison:
    """Each batch against the others, cluster by cluster. The arrays' axes are batches, clusters and dimensions."""

    census: list[_Census]
    rivals: np.ndarray  # the others' cells
    evidence: np.ndarray  # the cells that a gap rests on
    gaps: np.ndarray
    sizes: np.ndarray  # of the gaps before any local move: their squares over the cluster's variance
    ratios: np.ndarray  # the logarithm of the others' variances over the batch's, to first order, which has no bias

    @classmethod
    def of(
        cls, clouds: Sequence[np.ndarray], starts: Sequence[np.ndarray], n_clusters: int, rng: np.random.Generator
    ) -> _Comparison:
        pooled = np.vstack(clouds)
        some = pooled[rng.choice(len(pooled), min(len(pooled), CLUSTERED_CELLS), replace=False)]
        found = Clusters.of(some, n_clusters, CLUSTER_CELLS, rng)
        shared = found.centers, found.grain, found.shares
        census = run_all(lambda b: _Census.of(clouds[b], starts[b], *shared), range(len(clouds)), pooled)
        counts, means, variances, origins = (
            np.array([getattr(c, part) for c in census]) for part in ("counts", "means", "variances", "origins")
        )
        rivals = np.maximum(counts.sum(0) - counts, 1e-9)

        def of_others(values: np.ndarray) -> np.ndarray:
            return ((counts * values).sum(0) - counts * values) / rivals

        gaps, floor = of_others(means) - means, 0.1 * found.grain / pooled.shape[1]  # for markers that are constant
        spread = (counts * variances).sum((0, 2))[:, None] / counts.sum(0) + floor
        pooled_variances = (counts * variances).sum(0) / counts.sum(0) + floor
        ratios = np.clip((of_others(variances) - variances) / pooled_variances, -1.5, 1.5)
        return cls(
            census,
            rivals,
            counts * rivals / (counts + rivals),
            gaps,
            ((of_others(origins) - origins) ** 2).sum(2)[..., None] / spread,
            ratios,
        )

    def wishes(
        self, b: int, v: np.ndarray, caution: Caution, *, alone: bool, general: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Give each cell, now at `v`, its weight, and its weighted way to the transport map's image.

        Batches meet where all cells' mean is, unless this one moves `alone`. A cell's own part in its
        cluster's gap helps to mix these very cells, but would contract others, so a `general` fit leaves it out.
        """
        own, rivals, evidence, sizes = self.census[b], self.rivals[b], self.evidence[b], self.sizes[b]
        typical = max(float(np.quantile(sizes - 1 / evidence, 0.5, weights=evidence, method="inverted_cdf")), 1e-4)
        outlying = sizes / (caution.outlying_gap * (typical + 1 / evidence))
        excess = own.counts / own.counts.sum() / (EXCESS * rivals / rivals.sum())
        shared = rivals / (rivals + PRIOR_CELLS) / (1 + outlying**2) / (1 + excess**2)
        trust = shared * typical / (typical + caution.faked_gap)
        stretch = self.ratios[b] * evidence / (evidence + VARIANCE_CELLS) / 2
        pull = trust * (1 if alone else rivals / (rivals + own.counts))
        offset, slope, weights = (
            own.membership @ part.astype(np.float32)
            for part in (pull * (self.gaps[b] - stretch * own.means), pull * stretch, trust)
        )
        if general:
            squares, own_pull = own.membership**2, (pull / own.counts).astype(np.float32)
            offset -= squares @ (own_pull * (own.means + self.gaps[b])).astype(np.float32)
            slope += squares @ own_pull
        return weights, offset + v * slope

    def overlap(self, b: int) -> tuple[float, float]:
        """Give the share of the batch's cells that have counterparts, and the share of the others' that it covers."""
        shares, rivals = self.census[b].counts / self.census[b].counts.sum(), self.rivals[b]
        return coverage(rivals / rivals.sum(), shares), coverage(shares, rivals / rivals.sum())


def fit_local(batches: Sequence[Batch], purpose: Purpose, seed: int, *, first_fixed: bool) -> list[Field]:
    """Fit a field for each roughly aligned batch."""
    fields = run_all(lambda batch: Field(batch.cells, seed), batches, batches[0].cells)
    strata = np.unique(np.concatenate([batch.strata for batch in batches]))
    members = [{b: rows for b, batch in enumerate(batches) if (rows := batch.strata == s).any()} for s in strata]
    members = [
        {b: slice(None) if rows.all() else rows for b, rows in part.items()} for part in members if len(part) > 1
    ]
    rng, general = np.random.default_rng(seed), purpose != "mix"

    def compare(part: dict[int, Any], n_clusters: int) -> _Comparison:
        clouds = [fields[b].cells[rows] for b, rows in part.items()]
        return _Comparison.of(clouds, [fields[b].start[rows] for b, rows in part.items()], n_clusters, rng)

    def move(b: int) -> None:
        field = fields[b]
        field.overlap = np.zeros(2)
        weights, pushes = np.zeros_like(field.cells[:, :1]), np.zeros_like(field.cells)
        for part, compared in zip(members, comparisons, strict=True):
            if b in part:
                rows, place, alone = part[b], list(part).index(b), first_fixed and 0 in part and len(part) == 2
                weights[rows], pushes[rows] = compared.wishes(
                    place, field.cells[rows], caution, alone=alone, general=general
                )
                field.overlap += len(pushes[rows]) / len(pushes) * np.array(compared.overlap(place))
        field.fit(weights, pushes)

    trials = ((compare(part, 24), len(part)) for part in members)
    alike = purpose == "controls" and all(min(trial.overlap(b)) > ALIKE for trial, n in trials for b in range(n))
    caution = REPLICATES if alike else UNEVEN
    for n_clusters in caution.rounds:
        comparisons = [compare(part, n_clusters) for part in members]
        run_all(move, range(first_fixed, len(fields)), strata)
        # Shrinking all batches would shrink their gaps too, so the mean dilation is held at zero.
        drift = 0 if first_fixed else np.average([field.growth for field in fields], weights=[len(b) for b in batches])
        for field in fields:
            field.drift += drift
    return fields
