"""The search's inner loop. `lists._scan` is the same in torch."""

from __future__ import annotations

import numpy as np
from numpy import ndarray

from hypercell._backend.jit import formula, kernel

TILE_ROWS, TILE_COLUMNS = 128, 512  # a tile of scores stays in the processor's cache
RUN = 64  # scores are screened this many at a time, which vectorises
UNFILLED = int(np.float32(np.inf).view(np.int32)) << 32


@kernel
def scan(points: ndarray, probes: ndarray, k: int, centers: ndarray, bounds: ndarray, features: ndarray) -> tuple:
    """Find each point's `k` least scores in the lists that it probes, and their places."""
    n, n_dims = points.shape
    # A key is a score's bits above its place. Keys sort as scores do, and can be inserted without a branch.
    keys = np.full((n, k + 1), UNFILLED)
    keys[:, 0] = np.iinfo(np.int64).min
    terms = np.ones((TILE_ROWS, n_dims + 2), np.float32)
    room = np.empty(TILE_ROWS * TILE_COLUMNS, np.float32)
    for some in (probes[:, :1], probes[:, 1:]):  # the nearest list first, so that little of the others is inserted
        visitors, ends = _visitors(some, len(centers))
        for i in range(len(centers)):
            for start in range(ends[i], ends[i + 1], TILE_ROWS):
                rows = visitors[start : min(start + TILE_ROWS, ends[i + 1])]
                for r, row in enumerate(rows):
                    norm = np.float32(0)
                    for axis in range(n_dims):
                        terms[r, axis] = points[row, axis] - centers[i, axis]
                        norm += terms[r, axis] ** 2
                    terms[r, n_dims] = norm
                for first in range(bounds[i], bounds[i + 1], TILE_COLUMNS):
                    tile = features[first : min(first + TILE_COLUMNS, bounds[i + 1])]
                    scores = room[: len(rows) * len(tile)].reshape(len(rows), len(tile))
                    np.dot(terms[: len(rows)], tile.T, scores)
                    _keep_least(keys, rows, scores.view(np.int32), first)
    return (keys[:, 1:] >> 32).astype(np.int32).view(np.float32), keys[:, 1:].astype(np.int32)


@formula
def _visitors(probes: ndarray, n_lists: int) -> tuple[ndarray, ndarray]:
    """Sort the rows of `probes` by the lists that they name. List i's lie from ends[i] to ends[i + 1]."""
    visitors = np.empty(probes.size, np.int64)
    ends = np.zeros(n_lists + 2, np.int64)
    for i in probes.flat:
        ends[i + 2] += 1
    for i in range(n_lists):
        ends[i + 2] += ends[i + 1]
    for row in range(len(probes)):
        for i in probes[row]:
            visitors[ends[i + 1]] = row
            ends[i + 1] += 1
    return visitors, ends


@formula
def _keep_least(keys: ndarray, rows: ndarray, scores: ndarray, first: int) -> None:
    k = keys.shape[1] - 1
    hits = np.empty(RUN, np.uint32)
    lists = np.full((2, k + 8), keys[0, 0])  # an insertion goes from one to the other
    for r in range(len(rows)):
        row = scores[r]
        side = 0
        for place in range(k):
            lists[0, place + 1] = keys[rows[r], place + 1]
        for start in range(0, len(row), RUN):
            run = row[start : start + RUN]
            worst = np.int32(lists[side, k] >> 32)
            n_hits = 0
            for j in range(len(run)):
                n_hits += run[j] < worst
            if not n_hits:
                continue
            count = np.uint32(0)
            for j in range(len(run)):
                hits[count] = j
                count += np.uint32(run[j] < worst)
            for hit in range(n_hits):
                key = np.int64(run[hits[hit]]) << 32 | first + start + hits[hit]
                old = lists[side]
                new = lists[1 - side]
                for place in range(k):
                    new[place + 1] = min(old[place + 1], max(old[place], key))
                side = 1 - side
        for place in range(k):
            keys[rows[r], place + 1] = lists[side, place + 1]
