"""Samples, and neighbours within them."""

from __future__ import annotations

import numpy as np

from hypercell._adata.labels import Labels
from hypercell._adata.reader import Source
from hypercell._backend import like, to_host
from hypercell._core.neighbors import Cloud, find_neighbors, search

MAX_CELLS = 10_000  # a share is then known to about 0.005
MIN_BATCH = 100  # cells that a batch keeps in the sample, however small its share
K = 15


def scored_cells(source: Source, batches: Labels, seed: int) -> np.ndarray:
    """Sample the batches in proportion, without losing the small ones."""
    share = MAX_CELLS / len(batches.codes)
    sizes = [(max(int(share * len(rows)), MIN_BATCH), rows) for rows in batches.rows()]
    return np.concatenate([source.table.sample(size, seed, rows) for size, rows in sizes])


def nearest_within(cloud: Cloud, rows: np.ndarray, k: int = K) -> np.ndarray:
    """Find, for each of two or more `rows`, its nearest others among them."""
    return rows[to_host(find_neighbors(cloud[like(rows, cloud.points)], min(k, len(rows) - 1), recall=1).indices)]


def nearest_among(cloud: Cloud, rows: np.ndarray, others: np.ndarray, k: int) -> np.ndarray:
    """Find, for each of the `rows`, its nearest among the `others`."""
    others = others[:: len(others) // (2 * MAX_CELLS) + 1]  # or the time would grow with the square of the batches
    pool, queries = (cloud[like(part, cloud.points)] for part in (others, rows))
    return others[to_host(search(pool, queries, min(k, len(others)), recall=1).indices)]


def votes(cloud: Cloud, labels: Labels, batch: np.ndarray | None, k: int = K) -> np.ndarray:
    """Give each labelled cell the labels' shares among its nearest in other batches, or in all. Others get NaN."""
    known = labels.codes >= 0
    shares = np.full((len(cloud), len(labels)), np.nan)
    for own in [known] if batch is None else (known & (batch == b) for b in np.unique(batch)):
        rows = np.flatnonzero(own)
        others = np.flatnonzero(known if batch is None else known & ~own)
        if not len(rows) or len(others) < 1 + (batch is None):
            continue
        near = nearest_within(cloud, rows, k) if batch is None else nearest_among(cloud, rows, others, k)
        voters = Labels(labels.codes[near].ravel(), labels.names)
        shares[rows] = voters.tally(np.arange(near.size) // near.shape[1], len(rows)).toarray() / near.shape[1]
    return shares
