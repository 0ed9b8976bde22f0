"""Finding the new cells that a reference does not cover.

A single cell's distance from the reference is mostly noise. Cells of a type that the reference lacks all lie off it in
one direction, so their offsets from their nearest reference cells do not cancel when averaged over a neighbourhood.
Nor do those of a known type that is poorly aligned. But then its reference cells lie off the new cells in turn, whereas
those beside a new type have their own kind among the new cells.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from hypercell import geometry
from hypercell._backend import Array, like, to_host
from hypercell._core.align.loss import FLOOR
from hypercell._core.cloud import Cloud
from hypercell._core.neighbors import Graph, Index, search
from hypercell._core.sizes import NEIGHBORS
from hypercell.geometry.lorentz import normalize

OFFSET_CELLS = 9  # cells from which an offset is measured: fewer than a rare type has
NOVEL = 0.5  # the score above which a cell gets no label
# Offsets are squared lengths over the reference's scatter. One scores NOVEL at the first value, which is well over what
# noise gives, plus the second times the offset back. No alignment of the same types left as much as the third.
LEAST_OFFSET, ECHO, MOST_OFFSET = 0.16, 3.0, 1.9
FAMILY_OFFSET = 4.0  # a new subtype lies no further than this beyond the limit for its nearest known one
GUESS = 1.5  # added to the loss of a long move that the batch's mirror image does about as well by
FOREIGN = 1.6  # the misfit, in a cluster's variance, at which an aligned batch is as likely to be another tissue


def foreignness(losses: np.ndarray, doubtful: np.ndarray) -> np.ndarray:
    """Turn what a batch's alignment cost, and left unexplained, into the chance that it has no counterpart at all."""
    is_guess = doubtful & (losses[:, -1] < losses[:, 0])
    misfit = FLOOR * np.expm1(np.nan_to_num(losses[:, -1]) + GUESS * is_guess)
    return misfit / (misfit + FOREIGN)


@dataclass(frozen=True)
class _Offsets:
    """The ways to some cells from their nearest rows of a cloud, less what the cloud's own slope gives."""

    vectors: np.ndarray
    nearest: np.ndarray  # the coordinates of some of those rows, and of others
    usual: np.ndarray  # the ways to those from their own nearest rows
    places: np.ndarray  # each cell's places among them

    @classmethod
    def of(cls, x: np.ndarray, cloud: Cloud) -> _Offsets:
        index = Index.of(cloud, OFFSET_CELLS + 1)
        points = cloud.points

        def residuals(x: np.ndarray, skip: int) -> tuple[np.ndarray, np.ndarray]:
            near = index.nearest(Cloud(like(x, points), cloud.hyperbolic), min(OFFSET_CELLS + skip, len(cloud))).indices
            near = near[:, min(skip, len(cloud) - 1) :]
            means = to_host(Graph.from_rows(near, like(np.full(near.shape, 1 / near.shape[1]), points)) @ points)
            return geometry.to_tangent(normalize(means), x) if cloud.hyperbolic else x - means, to_host(near)

        own, near = residuals(x, 0)
        more = np.arange(0, len(cloud), len(cloud) // 500 + 1)  # for the scatter, if the cells are few
        rows, places = np.unique(np.append(near[:, ::2], more), return_inverse=True)
        nearest = to_host(points[like(rows, points)])
        places = places[: -len(more)].reshape(len(x), -1)
        usual = residuals(nearest, 1)[0]
        return cls(own - usual[places].mean(1), nearest, usual, places)


@dataclass(frozen=True)
class Novelty:
    """A sample of the new cells, with a score from 0 to 1 for each."""

    sample: Cloud
    scores: Array  # beside each, whether the cell is too far off even for a family of types

    @classmethod
    def of(cls, sample: Cloud, reference: Cloud, covered: float) -> Novelty:
        """Score a sample that is on the host against a reference on the backend, of which it has `covered` a share."""
        forth = _Offsets.of(sample.points, reference)
        back = _Offsets.of(forth.nearest, sample).vectors[forth.places].mean(1)
        values, axes = np.linalg.eigh(forth.usual.T @ forth.usual / len(forth.usual))
        whitening = axes / np.sqrt(np.maximum(values, 0) + 0.05 * values.mean() + 1e-300)
        peers = search(sample, sample, min(NEIGHBORS, len(sample))).indices
        ones = np.full(peers.shape, 1 / peers.shape[1])
        average = Graph.from_rows(peers, ones).to_scipy()

        def squared(vectors: np.ndarray) -> np.ndarray:
            return ((vectors @ whitening) ** 2).sum(1)

        scatter = average @ squared(forth.usual)[forth.places].mean(1) + 0.01 * len(whitening)
        chance = (1 / peers.shape[1] - 1 / NEIGHBORS) * (average @ squared(forth.vectors))  # from too few peers
        sizes = average @ ((squared(average @ forth.vectors) - chance) / scatter)
        limits = np.minimum(LEAST_OFFSET + ECHO * (average @ (squared(average @ back) / scatter)), MOST_OFFSET)
        limits += covered * np.median(
            sizes
        )  # what all of a broad query's types have is left over from its batch effect
        odds = np.clip(sizes / limits, 0, 1e5) ** 4
        return cls(sample, np.c_[odds / (1 + odds), sizes > limits + FAMILY_OFFSET])

    def apply(self, x: Array) -> Array:
        """Give each new cell the scores of its nearest in the sample."""
        return self.scores[Index.rough(self.sample).nearest(Cloud(x, self.sample.hyperbolic), 1).indices[:, 0]]
