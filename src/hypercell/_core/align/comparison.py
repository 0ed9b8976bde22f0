"""Batches, cluster by cluster: the gaps between them, and how far each is to be believed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from hypercell._backend import run_all, softmax
from hypercell._core.align.batch import POPULATION_CELLS, SUMMARY_CELLS, coverage
from hypercell._core.align.field import PRIOR_CELLS
from hypercell._core.clusters import Clusters

SOFTNESS = 0.04  # of memberships, in units of the variance within a cluster: a Gaussian's, in 50 dimensions
LEAST_VIEW = 1 / 3  # of any direction: less squeezes a batch's own states, and more lets species' types slip
EXCESS = 20.0  # a cluster that is this many times commoner in the batch than in the others is as likely another type


@dataclass(frozen=True)
class Caution:
    """What a fit assumes of the batches."""

    clusters: tuple[int, int]  # in the first round and the last: coarse ones see across wide gaps, and fine ones mix
    faked_gap: float  # the squared gap, over a cluster's variance, that uneven composition alone leaves within it
    outlying_gap: float  # a squared gap this many times the batch's typical one is as likely to be another type


def _of_matrix(function: Callable[[np.ndarray], np.ndarray], symmetric: np.ndarray) -> np.ndarray:
    values, axes = np.linalg.eigh(symmetric)
    return axes * function(values)[..., None, :] @ axes.mT


def common_view(clouds: Sequence[np.ndarray]) -> np.ndarray:
    """Give the matrix that discounts directions in which only some batches vary.

    A type's own batch effect, as between species, lies along such a direction. Left in, it gives the type a cluster to
    itself, from where it drifts to any neighbour. Each direction is scaled by the batches' geometric mean of second
    moments over their arithmetic one. The moments are about the common mean, so that a sorted batch counts for the
    direction in which it lies.
    """
    sizes, n_dims = np.array(list(map(len, clouds))), clouds[0].shape[1]
    center, one = sum(v.sum(0) for v in clouds) / sizes.sum(), np.eye(n_dims)
    moments = np.array(run_all(lambda v: (centered := v - center).T @ centered, clouds, sizes), float)
    total = moments.sum(0) / sizes.sum()
    root = _of_matrix(np.sqrt, total + (1e-3 * total.trace() / n_dims + 1e-12) * one)
    inverse = np.linalg.inv(root)
    relative = (inverse @ moments @ inverse + n_dims * one) / (sizes + n_dims)[:, None, None]  # few cells say little
    logs = np.average(_of_matrix(np.log, relative), 0, sizes)
    return (inverse @ _of_matrix(lambda values: np.maximum(np.exp(values), LEAST_VIEW), logs) @ root).astype(np.float32)


@dataclass(frozen=True)
class _Census:
    """A batch's cells in the shared clusters."""

    membership: np.ndarray
    counts: np.ndarray
    means: np.ndarray
    scatter: np.ndarray  # the total variance
    variances: np.ndarray  # in the common view, or a state that only one batch has would be squeezed out
    origins: np.ndarray  # the means before any local move

    @classmethod
    def of(cls, v: np.ndarray, start: np.ndarray, view: np.ndarray, found: Clusters) -> _Census:
        centers, usual, seen = found.centers, found.shares, v @ view
        closeness = seen @ (2 * centers.T) - np.vecdot(centers, centers)
        likelihood, prior = softmax(closeness / np.float32(SOFTNESS * found.grain)), np.ones_like(centers[:, 0])
        for _ in range(3):  # the batch's own proportions, so that composition does not pass for displacement
            counts = (1 / (likelihood @ prior)) @ likelihood * prior
            prior = ((counts + 1) / (usual * len(v) + 1)).astype(np.float32)
        membership = likelihood * prior / (likelihood @ prior)[:, None]
        membership[membership < 1e-6] = 0  # products of tiny numbers are slow
        counts = membership.sum(0, dtype=float)[:, None] + 1e-6
        means = membership.T @ v / counts
        freedom = np.maximum(1 - np.vecdot(membership.T, membership.T)[:, None] / counts**2, 0.2)  # Bessel's correction
        variances = np.maximum(membership.T @ seen**2 / counts - (means @ view) ** 2, 0) / freedom
        scatter = (
            np.maximum(membership.T @ np.vecdot(v, v) / counts[:, 0] - np.vecdot(means, means), 0)[:, None] / freedom
        )
        return cls(membership, counts, means, scatter, variances, membership.T @ start / counts)


@dataclass(frozen=True)
class Comparison:
    """Each batch against the others, cluster by cluster. The arrays' axes are batches, clusters and dimensions."""

    census: list[_Census]
    rivals: np.ndarray  # the others' cells
    evidence: np.ndarray  # the cells that a gap rests on
    gaps: np.ndarray
    sizes: np.ndarray  # of the gaps before any local move: their squares over the cluster's variance
    ratios: np.ndarray  # the logarithm of the others' variances over the batch's, to first order, which has no bias
    view: np.ndarray

    @classmethod
    def of(
        cls,
        clouds: Sequence[np.ndarray],
        starts: Sequence[np.ndarray],
        view: np.ndarray,
        n_clusters: int,
        rng: np.random.Generator,
        *,
        by_leader: bool,
    ) -> Comparison:
        """Cluster the cells in a `view`. With `by_leader` the first batch defines the clusters, and the rest join."""
        pool = clouds[0] if by_leader else np.vstack(clouds)
        some = pool[rng.choice(len(pool), min(len(pool), SUMMARY_CELLS), replace=False)]
        found = Clusters.of(some @ view, n_clusters, POPULATION_CELLS, rng)
        census = run_all(lambda b: _Census.of(clouds[b], starts[b], view, found), range(len(clouds)), pool)
        counts, means, scatter, variances, origins = (
            np.array([getattr(c, part) for c in census])
            for part in ("counts", "means", "scatter", "variances", "origins")
        )
        rivals = np.maximum(counts.sum(0) - counts, 1e-9)

        def of_others(values: np.ndarray) -> np.ndarray:
            return ((counts * values).sum(0) - counts * values) / rivals

        gaps, floor = of_others(means) - means, 0.1 * found.grain / pool.shape[1]  # for markers that are constant
        spread = (counts * scatter).sum(0) / counts.sum(0) + floor
        pooled_variances = (counts * variances).sum(0) / counts.sum(0) + floor
        ratios = np.clip((of_others(variances) - variances) / pooled_variances, -1.5, 1.5)
        sizes = ((of_others(origins) - origins) ** 2).sum(2)[..., None] / spread
        return cls(census, rivals, counts * rivals / (counts + rivals), gaps, sizes, ratios, view)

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
        stretch = self.ratios[b] * evidence / (evidence + PRIOR_CELLS) / 2
        pull = trust * (1 if alone else rivals / (rivals + own.counts))
        offset, slope, weights = (
            own.membership @ part.astype(np.float32)
            for part in (pull * (self.gaps[b] - stretch * (own.means @ self.view)), pull * stretch, trust)
        )
        pushes = offset + v @ self.view * slope
        if general:
            squares, own_pull = own.membership**2, (pull / own.counts).astype(np.float32)
            pushes += v * (squares @ own_pull) - squares @ (own_pull * (own.means + self.gaps[b])).astype(np.float32)
        return weights, pushes

    def overlap(self, b: int) -> tuple[float, float]:
        """Give the share of the batch's cells that have counterparts, and the share of the others' that it covers."""
        shares, rivals = self.census[b].counts / self.census[b].counts.sum(), self.rivals[b]
        return coverage(rivals / rivals.sum(), shares), coverage(shares, rivals / rivals.sum())
