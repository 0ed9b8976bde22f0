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
from hypercell._backend import Array, like, map_blocks, to_host
from hypercell._core.align.loss import FLOOR, UNMATCHED
from hypercell._core.cloud import Cloud
from hypercell._core.neighbors import Graph, Index, nearest_row
from hypercell._core.sizes import NEIGHBORS
from hypercell.geometry.lorentz import normalize

OFFSET_CELLS = 9  # cells from which an offset is measured: fewer than a rare type has
NOVEL = 0.5  # the score above which a cell gets no label
# Offsets are squared lengths over the reference's scatter. One scores NOVEL at the first value, which is well over what
# noise gives, plus the second times the offset back.
LEAST_OFFSET, ECHO = 0.16, 3.0
FAMILY_OFFSET = 4.0  # a new subtype lies no further than this beyond the limit for its nearest known one
FOREIGN = 8.0  # a batch's misfit over its matched share: sorted types had up to 4, and other tissues from 14


def judge_batches(losses: np.ndarray, matched: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Turn what each batch's alignment left unexplained into a novelty, and a factor on the confidence of its labels.

    A misfit alone does not make a batch new: a sorted type of another species has as large a one, but finds its like.
    """
    misfit = FLOOR * np.expm1(np.nan_to_num(losses))
    odds = (misfit / (FOREIGN * np.nan_to_num(matched, nan=1) + 1e-6)) ** 2
    return odds / (1 + odds), 1 / (1 + 2 * misfit / UNMATCHED)


def _averaging(near: Array) -> Graph:
    """Make the graph that takes the mean over each row's neighbours."""
    return Graph.from_rows(near, like(np.full(near.shape, 1 / near.shape[1]), near))


def _residuals(x: np.ndarray, cloud: Cloud, near: Array) -> np.ndarray:
    """Give the vector to each row of `x` from the mean of its `near` rows of a cloud."""
    means = to_host(_averaging(near) @ cloud.points)
    if not cloud.hyperbolic:
        return x - means
    return map_blocks(lambda start, end: geometry.to_tangent(normalize(start), end), means, x, width=x.shape[1])


@dataclass(frozen=True)
class _Offsets:
    """The vectors to some cells from their nearest rows of a cloud, less what the cloud's own slope gives."""

    vectors: np.ndarray
    nearest: np.ndarray  # the coordinates of some of those rows, and of others
    usual: np.ndarray  # the vectors to those from their own nearest rows
    places: np.ndarray  # each cell's places among them

    @classmethod
    def of(cls, x: np.ndarray, cloud: Cloud, index: Index) -> _Offsets:
        def search(points: np.ndarray, k: int) -> Array:
            return index.nearest(Cloud(like(points, cloud.points), cloud.hyperbolic), min(k, len(cloud))).indices

        near = search(x, OFFSET_CELLS)
        spread = np.arange(0, len(cloud), len(cloud) // 500 + 1)  # for the scatter, if the cells are few
        rows, places = np.unique(np.append(to_host(near)[:, ::2], spread), return_inverse=True)
        places = places[: -len(spread)].reshape(len(x), -1)
        nearest = to_host(cloud.points[like(rows, cloud.points)])
        but_self = search(nearest, OFFSET_CELLS + 1)[:, min(1, len(cloud) - 1) :]
        usual = _residuals(nearest, cloud, but_self)
        return cls(_residuals(x, cloud, near) - _averaging(places) @ usual, nearest, usual, places)


@dataclass(frozen=True)
class Novelty:
    """A sample of the new cells, with a score from 0 to 1 for each."""

    sample: Cloud
    scores: Array  # beside each, whether the cell is too far off even for a family of types

    @classmethod
    def of(cls, sample: Cloud, reference: Cloud, covered: float) -> Novelty:
        """Score a sample that is on the host against a reference on the backend, of which it has `covered` a share."""
        index = Index.of(sample, NEIGHBORS)
        forth = _Offsets.of(sample.points, reference, Index.of(reference, OFFSET_CELLS + 1))
        back = _averaging(forth.places) @ _Offsets.of(forth.nearest, sample, index).vectors
        values, axes = np.linalg.eigh(forth.usual.T @ forth.usual / len(forth.usual))
        whitening = axes / np.sqrt(np.maximum(values, 0) + 0.05 * values.mean() + 1e-300)
        n_peers = min(NEIGHBORS, len(sample))
        average = _averaging(index.nearest(sample, n_peers).indices).to_scipy()

        def squared(vectors: np.ndarray) -> np.ndarray:
            return map_blocks(lambda v: ((v @ whitening) ** 2).sum(1), vectors, width=len(whitening))

        scatter = average @ squared(forth.usual)[forth.places].mean(1) + 0.01 * len(whitening)
        chance = (1 / n_peers - 1 / NEIGHBORS) * (average @ squared(forth.vectors))  # from too few peers
        offsets = average @ ((squared(average @ forth.vectors) - chance) / scatter)
        offsets_back = average @ (squared(average @ back) / scatter)
        limits = LEAST_OFFSET + ECHO * offsets_back
        limits += covered * np.median(offsets)  # what all of a broad query's types have is left of its batch effect
        odds = np.clip(offsets / limits, 0, 1e5) ** 4
        return cls(sample, np.c_[odds / (1 + odds), offsets > limits + FAMILY_OFFSET])

    def apply(self, x: Array) -> Array:
        """Give each new cell the scores of its nearest in the sample."""
        return self.scores[nearest_row(self.sample, Cloud(x, self.sample.hyperbolic))]
