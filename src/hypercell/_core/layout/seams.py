"""Closing the tears that t-SNE's loss opens in a continuum.

Its attraction lets go with distance, so the few cells of a thin stretch are drawn into the crowds on either side. They
are put back between those, in the order of their neighbours there.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from scipy import ndimage, sparse
from scipy.sparse.csgraph import minimum_spanning_tree

from hypercell._backend import blocks, pooling, run_all
from hypercell._core.neighbors import Graph

SQUARE = 0.0125  # of the disk's radius: the eye joins cells in squares of this side that touch
BETWEEN = 0.06  # a cell with this share of its affinity on the other side may lie in the gap
TOUCHING = 1 / 800  # of all affinity, between two pieces; stray cells and doublets give less
LEAST_PIECE = 0.008  # of the cells
LEAST_CELLS = 1200  # fewer are scattered dots in any map


def _pieces(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give each cell the nearest large piece, and tell whether it lies in that."""
    squares = tuple(((points + 1) / SQUARE).astype(int).T)
    filled = np.zeros((int(2 / SQUARE) + 1,) * 2, bool)
    filled[squares] = True
    parts, _ = ndimage.label(filled, np.ones((3, 3)))
    sizes = np.bincount(parts[squares])
    is_large = (sizes >= min(LEAST_PIECE * len(points), int(sizes.max())))[parts]
    nearest = ndimage.distance_transform_edt(~is_large, return_distances=False, return_indices=True)
    _, piece = np.unique(parts[tuple(nearest)][squares], return_inverse=True)
    return piece, is_large[squares]


def _seams(links: np.ndarray, sizes: np.ndarray) -> Iterator[tuple[int, int]]:
    """Yield the pairs of pieces that share many neighbours, along a spanning tree."""
    enough = np.minimum(TOUCHING * sizes.sum(), BETWEEN * np.minimum.outer(sizes, sizes))  # less for a small piece
    strong = np.triu(links * (links > enough), 1)
    yield from zip(*minimum_spanning_tree(-strong).nonzero(), strict=True)


def _closest(points: np.ndarray, place: np.ndarray) -> np.ndarray:
    return points[np.linalg.norm(points - place, axis=1).argmin()]


def _along(start: np.ndarray, end: np.ndarray, scatter: np.ndarray) -> np.ndarray:
    """Space cells evenly between two points, and keep a little of their `scatter` to the side."""
    way = end - start
    aside = scatter - np.outer(scatter @ way / (way @ way), way)
    aside *= SQUARE / 2 / (np.abs(aside).max() + 1e-30)
    return np.linspace(start, end, len(scatter) + 2)[1:-1] + aside


def close_seams(points: np.ndarray, graph: Graph) -> np.ndarray:
    """Spread the cells that join two pieces of a map of the disk across the gap between those."""
    if len(points) < LEAST_CELLS:
        return points
    piece, is_inside = _pieces(points)
    pool = pooling(piece, piece.max() + 1, np.float32).tocsr()
    member = pool.T.tocsr()
    parts = run_all(lambda rows: graph[rows].to_scipy(len(points)) @ member, blocks(points, 8), points)
    ties = sparse.vstack(parts).tocsc()  # of each cell with each piece
    closed = points.copy()
    is_free = np.ones(len(points), bool)
    for a, b in _seams((pool @ ties).toarray(), np.bincount(piece)):
        in_a, in_b = piece == a, piece == b
        to_a, to_b = ties[:, [a, b]].toarray().T
        middle_a = np.average(points[in_a], 0, to_b[in_a])  # of the cells that have ties across
        middle_b = np.average(points[in_b], 0, to_a[in_b])
        start = _closest(points[in_a & is_inside], middle_b)
        end = _closest(points[in_b & is_inside], middle_a)

        across = in_a * to_b + in_b * to_a
        cells = np.flatnonzero((across > BETWEEN) & is_free)
        needed = int(np.linalg.norm(end - start) / (2 * SQUARE))
        if not 0 < needed <= len(cells):  # no gap to the eye, or a true one
            continue
        cells = cells[np.argsort(-across[cells])[:needed]]
        cells = cells[np.argsort(to_b[cells] / (to_a[cells] + to_b[cells]))]
        closed[cells] = _along(start, end, points[cells] - np.where(in_a[cells, None], middle_a, middle_b))
        is_free[cells] = False
    return closed
