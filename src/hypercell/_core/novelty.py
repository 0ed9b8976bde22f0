"""Finding the new cells that a reference does not cover.

A single cell's distance from the reference is mostly noise. Cells of a type that the reference lacks all lie off it in
one direction, so their offsets from their nearest reference cells do not cancel when averaged over a neighbourhood.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from hypercell import geometry
from hypercell._backend import Array, like, to_host
from hypercell._core.cloud import Cloud
from hypercell._core.neighbors import Graph, Index, search
from hypercell.geometry.lorentz import normalize

SAMPLE_SIZE = 10_000  # of the new cells: a type of 0.15% then still fills a neighbourhood
NEIGHBORS = 15
NOVEL = 0.5  # the score above which a cell gets no label
# An offset is a squared length over the reference's scatter. Noise alone gives about 0.1. It scores NOVEL at the first
# value, plus the second times any excess over noise that even the query's best quarter has.
NOISE, LEAST_OFFSET, SPREAD = 0.1, 0.37, 10.0
MAX_EXCESS = 0.15  # no alignment of the same types left more, so a query that is all new is still seen to be


def _residuals(x: np.ndarray, reference: Cloud, near: np.ndarray) -> np.ndarray:
    """Give the way from the mean of each row's nearest reference cells to the row."""
    shares = like(np.full(near.shape, 1 / near.shape[1]), reference.points)
    means = to_host(Graph.from_rows(like(near, shares), shares) @ reference.points)
    return geometry.to_tangent(normalize(means), x) if reference.hyperbolic else x - means


@dataclass(frozen=True)
class Novelty:
    """A sample of the new cells, with a score from 0 to 1 for each."""

    sample: Cloud
    scores: Array

    @classmethod
    def of(cls, sample: Cloud, reference: Cloud) -> Novelty:
        """Score a sample that is on the host, against a reference on the backend."""
        index = Index.of(reference, NEIGHBORS + 1)

        def nearest(x: Array, k: int) -> np.ndarray:
            return to_host(index.nearest(Cloud(x, reference.hyperbolic), min(k, len(reference))).indices)

        near = nearest(like(sample.points, reference.points), NEIGHBORS)
        # Some of the guides' own residuals show what the slope and the scatter of the reference are there.
        more = np.arange(0, len(reference), len(reference) // 500 + 1)  # for the scatter, if the sample is tiny
        guides, places = np.unique(np.append(near[:, ::3], more), return_inverse=True)
        theirs = reference.points[like(guides, reference.points)]
        usual = _residuals(to_host(theirs), reference, nearest(theirs, NEIGHBORS + 1)[:, 1:])
        values, axes = np.linalg.eigh(usual.T @ usual / len(usual))
        whitening = axes / np.sqrt(np.maximum(values, 0) + 0.05 * values.mean() + 1e-300)
        usual, places = usual @ whitening, places[: -len(more)].reshape(len(near), -1)
        offsets = _residuals(sample.points, reference, near) @ whitening - usual[places].mean(1)
        scatter = np.vecdot(usual, usual)[places].mean(1) + 0.01 * usual.shape[1]

        peers = search(sample, sample, min(NEIGHBORS, len(sample))).indices
        common, single = offsets[peers].mean(1), np.vecdot(offsets, offsets)[peers].mean(1)
        chance = (1 / peers.shape[1] - 1 / NEIGHBORS) * single  # what averaging over too few cells adds
        sizes = ((np.vecdot(common, common) - chance) / scatter[peers].mean(1))[peers].mean(1)
        limit = LEAST_OFFSET + SPREAD * np.clip(np.quantile(sizes, 0.25) - NOISE, 0, MAX_EXCESS)
        odds = (np.clip(sizes / limit, 0, 1e5)) ** 3
        return cls(sample, odds / (1 + odds))

    def apply(self, x: Array) -> Array:
        """Give each new cell the score of its nearest in the sample, as a column."""
        return self.scores[Index.rough(self.sample).nearest(Cloud(x, self.sample.hyperbolic), 1).indices]
