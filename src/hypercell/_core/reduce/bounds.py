"""Keeping prototypes within their size bounds."""

from __future__ import annotations

import numpy as np

from hypercell._backend import Array, argsort, like, namespace, segment_sum, to_host
from hypercell._core.clusters import group_centers
from hypercell._core.sampling import split_by

Bounds = tuple[int, int]


def default_bounds(sizes: np.ndarray, counts: np.ndarray) -> Bounds:
    """Allow an eighth of the mean size, for rare types, up to four times it; and whatever some group's mean needs."""
    mean = sizes.sum() / counts.sum()
    least = min(mean / 8, np.min(sizes / counts, where=counts > 1, initial=np.inf))
    return max(int(least), 1), int(np.ceil(max(4 * mean, (sizes / counts).max())))


def allot(sizes: np.ndarray, most: np.ndarray, n_prototypes: int, bounds: Bounds) -> np.ndarray:
    """Share the prototypes among groups of these sizes, in proportion: at least one each, and at most `most`."""
    least = -(-sizes // bounds[1])
    most = np.minimum(np.maximum(sizes // bounds[0], 1), most)
    if (least > most).any() or not least.sum() <= n_prototypes <= most.sum():
        raise ValueError(
            f"{sizes.sum()} cells in {len(sizes)} group(s) cannot make {n_prototypes} prototypes of {bounds[0]} to "
            f"{bounds[1]} cells, each with a distinct cell"
            + ("" if (least > most).any() else f": {least.sum()} to {most.sum()} are possible")
            + ". Change `n_prototypes` or `size_range`."
        )
    counts = np.clip(sizes * n_prototypes // sizes.sum(), least, most)
    while counts.sum() < n_prototypes:
        counts[np.where(counts < most, sizes / counts, 0).argmax()] += 1
    while counts.sum() > n_prototypes:
        counts[np.where(counts > least, sizes / counts, np.inf).argmin()] -= 1
    return counts


def _bisect(x: np.ndarray, rows: np.ndarray, n_parts: int, bounds: Bounds) -> list[np.ndarray]:
    """Cut `rows` across their long axis, again and again, only where both sides can still meet the bounds."""
    if n_parts == 1:
        return [rows]
    centered = x[rows] - x[rows].mean(0)
    n = len(rows)
    left = n_parts // 2
    along = centered @ centered[np.vecdot(centered, centered).argmax()]
    for _ in range(3):
        along = centered @ (along @ centered / (along @ along + 1e-30))
    order = np.argsort(along, kind="stable")
    right = n_parts - left
    first = max(left * bounds[0], n - right * bounds[1])
    last = min(left * bounds[1], n - right * bounds[0])
    cuts = np.arange(first, last + 1)
    variance_between = np.cumsum(along[order])[cuts - 1] ** 2 / cuts / (n - cuts)
    cut = cuts[variance_between.argmax()]
    return _bisect(x, rows[order[:cut]], left, bounds) + _bisect(x, rows[order[cut:]], right, bounds)


def repair(points: Array, given: Array, n_prototypes: int, bounds: Bounds) -> Array:
    """Pool each prototype that is out of bounds with just enough of its nearest, and cut the pool anew."""
    assignment = to_host(given).copy()
    sizes = np.bincount(assignment, minlength=n_prototypes)
    if bounds[0] <= sizes.min() and sizes.max() <= bounds[1]:
        return like(assignment, given)
    x = to_host(points)
    members = split_by(assignment, n_prototypes)
    centers = to_host(group_centers(points, given, n_prototypes)[0])
    norms = np.vecdot(centers, centers)
    pooled = np.arange(1, n_prototypes + 1)
    for k in np.flatnonzero((sizes < bounds[0]) | (sizes > bounds[1])):
        if bounds[0] <= sizes[k] <= bounds[1]:
            continue
        gaps = norms - 2 * (centers @ centers[k])
        gaps[k] = -np.inf
        nearest = np.argsort(gaps)
        totals = np.cumsum(sizes[nearest], dtype=float)
        fits = (totals >= pooled * bounds[0]) & (totals <= pooled * bounds[1])
        pool = nearest[: fits.argmax() + 1]
        cells = np.concatenate([members[j] for j in pool])
        for j, rows in zip(pool, _bisect(x, cells, len(pool), bounds), strict=True):
            members[j] = rows
            assignment[rows] = j
            sizes[j] = len(rows)
            centers[j] = x[rows].mean(0)
            norms[j] = centers[j] @ centers[j]
    return like(assignment, given)


def _count_earlier(group: Array, n_groups: int) -> Array:
    """Count, for each entry, the earlier ones of its group."""
    xp = namespace(group)
    order = argsort(group, n_groups)
    earlier = xp.empty_like(order)
    earlier[order] = xp.arange(len(order), device=order.device) - xp.searchsorted(group[order], group[order])
    return earlier


def allowed_moves(assignment: Array, wanted: Array, gain: Array, n_prototypes: int, bounds: Bounds) -> Array:
    """List the cells that may move to the prototype they want, best first. Any number of them keeps the bounds."""
    xp = namespace(assignment)
    sizes = segment_sum(xp.ones_like(assignment), assignment, n_prototypes)
    (cells,) = xp.nonzero((gain > 0) & (wanted != assignment))
    cells = cells[argsort(-gain[cells])]
    cells = cells[_count_earlier(wanted[cells], n_prototypes) < bounds[1] - sizes[wanted[cells]]]
    return cells[_count_earlier(assignment[cells], n_prototypes) < sizes[assignment[cells]] - bounds[0]]
