"""Closing the tears that t-SNE's loss opens in a continuum.

Its attraction lets go with distance, so the few cells of a thin stretch are drawn into the crowds on either side. They
are put back between those, in the order of their neighbours there.
"""

from __future__ import annotations

import numpy as np
from scipy import ndimage, sparse
from scipy.sparse.csgraph import minimum_spanning_tree

from hypercell._backend import pooling

SQUARE = 0.0125  # of the disk's radius: the eye joins cells in squares of this side that touch
STRIDE = 0.025  # between the cells in a gap
BETWEEN = 0.06  # a cell with this share of its affinity on the other side may lie in the gap
TOUCHING, PER_CELLS = 5.0, 4000  # cells' worth of affinity between two pieces; stray cells and doublets give less
LEAST_PIECE = 0.008  # of the cells
LEAST_CELLS = 1200  # fewer are scattered dots in any map


def _pieces(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give each cell the nearest large piece, and tell whether it lies in that."""
    squares = tuple(((points + 1) / SQUARE).astype(int).T)
    filled = np.zeros((int(2 / SQUARE) + 1,) * 2, bool)
    filled[squares] = True
    parts = ndimage.label(filled, np.ones((3, 3)))[0]
    sizes = np.bincount(parts[squares])
    large = (sizes >= min(LEAST_PIECE * len(points), sizes.max()))[parts]
    nearest = ndimage.distance_transform_edt(~large, return_distances=False, return_indices=True)
    return np.unique(parts[tuple(nearest)][squares], return_inverse=True)[1], large[squares]


def close_seams(points: np.ndarray, graph: sparse.csr_array) -> np.ndarray:
    """Spread the cells that join two pieces of a map of the disk across the gap between those."""
    if len(points) < LEAST_CELLS:
        return points
    piece, is_inside = _pieces(points)
    closed = points.copy()
    pool = pooling(piece, piece.max() + 1, np.float32).tocsr()
    ties = (graph @ pool.T).tocsc()  # of each cell with each piece
    links = (pool @ ties).toarray()
    is_free = np.ones(len(points), bool)
    touching = TOUCHING * max(len(points) / PER_CELLS, 1)
    enough = np.minimum(touching, BETWEEN * np.minimum.outer(*[np.bincount(piece)] * 2))  # less for a small piece
    for a, b in zip(*minimum_spanning_tree(-np.triu(links * (links > enough), 1)).nonzero(), strict=True):
        to_a, to_b = ties[:, [a, b]].toarray().T
        across = np.where(piece == a, to_b, 0) + np.where(piece == b, to_a, 0)
        middles = [np.average(points[piece == side], 0, across[piece == side]) for side in (a, b)]
        shores = [points[(piece == side) & is_inside] for side in (a, b)]
        start, end = (x[np.linalg.norm(x - m, axis=1).argmin()] for x, m in zip(shores, middles[::-1], strict=True))
        way = end - start
        cells = np.flatnonzero((across > BETWEEN) & is_free)
        needed = int(np.linalg.norm(way) / STRIDE)
        if not 0 < needed <= len(cells):  # no gap to the eye, or a true one
            continue
        cells = cells[np.argsort(-across[cells])[:needed]]
        cells = cells[np.argsort(to_b[cells] / (to_a[cells] + to_b[cells]))]
        aside = points[cells] - np.where(piece[cells, None] == a, *middles)
        aside -= np.outer(aside @ way / (way @ way), way)
        aside *= SQUARE / 2 / (np.abs(aside).max() + 1e-30)
        closed[cells] = start + np.linspace(0, 1, needed + 2)[1:-1, None] * way + aside
        is_free[cells] = False
    return closed
