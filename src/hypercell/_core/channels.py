"""Correcting marker values, given an alignment of the cells."""

from __future__ import annotations

import numpy as np

from hypercell._backend import map_blocks, softmax
from hypercell._core.align.batch import PRIOR_CELLS
from hypercell._core.clusters import Clusters, squared_distances
from hypercell._core.sampling import split_by
from hypercell._core.sizes import POPULATION_CELLS, SUMMARY_CELLS

FLAT = 0.2  # a marker with this share of its spread in another batch, or less, was not stained
GROUPS = 20  # populations within which a channel's level is compared, as many as CytoNorm's users choose


def keep_zeros(measured: np.ndarray, changes: np.ndarray) -> np.ndarray:
    """Apply changes. In a column with no negative value they fade out towards zero, so that no gap opens above it."""
    is_floored = measured.min(0) >= 0

    def apply(values: np.ndarray, change: np.ndarray) -> np.ndarray:
        faded = change * np.tanh(values / (np.abs(change) + 1e-100))
        return np.where(is_floored, np.maximum(values + faded, 0), values + change)

    return map_blocks(apply, measured, changes, width=measured.shape[1])


def unstained(measured: np.ndarray, changes: np.ndarray, batch: np.ndarray) -> np.ndarray:
    """Mark, for each batch and column, a flat signal that the changes would replace, or impose on other batches."""
    samples = [rows[:SUMMARY_CELLS] for rows in split_by(batch, batch.max() + 1)]
    spreads = np.array([measured[rows].std(0) for rows in samples])
    moved = np.array([(measured[rows] + changes[rows]).std(0) for rows in samples])
    largest = np.max([np.sqrt((changes[rows] ** 2).mean(0)) for rows in samples], axis=0)
    judged = np.bincount(batch)[:, None] >= POPULATION_CELLS
    is_changed = largest > 1e-6 * np.abs(measured[:SUMMARY_CELLS]).max()
    return judged & is_changed & (spreads < FLAT * np.minimum(np.maximum(spreads, moved).max(0), largest))


def offsets(
    values: np.ndarray, places: np.ndarray, batch: np.ndarray, strata: np.ndarray, fitted: np.ndarray, still: np.ndarray
) -> np.ndarray:
    """Give the changes that level `values` between batches, among cells with like aligned `places` and one stratum.

    Only the `fitted` cells are compared. Batches that are `still` keep their values, and set the level if they can.
    """
    places = (places - places.mean(0)) / np.sqrt(places.var(0).sum())
    sample = places[:: len(places) // SUMMARY_CELLS + 1]
    clusters = Clusters.of(sample, GROUPS, POPULATION_CELLS, np.random.default_rng(0))
    sharpness = places.shape[1] / (2 * clusters.variance)
    membership = map_blocks(
        lambda v: softmax(-sharpness * squared_distances(v, clusters.centers)), places, width=GROUPS
    )

    shape = batch.max() + 1, strata.max() + 1
    used = np.flatnonzero(fitted)
    pairs = np.ravel_multi_index((batch[used], strata[used]), shape)
    parts = [used[rows] for rows in split_by(pairs, np.prod(shape))]
    # These have the axes batch, stratum, cluster and channel.
    counts = np.array([membership[rows].sum(0) for rows in parts]).reshape(*shape, -1, 1) + 1e-9
    sums = np.array([membership[rows].T @ values[rows] for rows in parts]).reshape(*counts.shape[:3], -1)
    means = sums / counts
    votes = counts * np.where(still, 1, 1e-3)[:, None, None, None]
    gaps = (votes * means).sum(0) / votes.sum(0) - means
    evidence = 1 / (1 / counts + 1 / (counts.sum(0) - counts + 1e-9))
    overall = (evidence * gaps).sum((1, 2)) / evidence.sum((1, 2))
    local = ((evidence * gaps).sum(1) + PRIOR_CELLS * overall[:, None]) / (evidence.sum(1) + PRIOR_CELLS)

    changes = np.zeros_like(values)
    for b, rows in enumerate(split_by(batch, shape[0])):
        changes[rows] = 0 if still[b] else membership[rows] @ local[b]
    return changes
