"""The merge tree of time.

Tips are the lasting maxima of time, and two tips part at the earliest point of the latest way between them.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.cluster.hierarchy import ClusterNode, linkage, to_tree
from scipy.spatial.distance import squareform

from hypercell._core.lineage.paths import Paths

DEPTH = 0.25  # of the valley behind a tip, over a link plus the way across it; noise on a line or ball makes less
KEPT = 0.8  # a tip with this share of that depth in most resamples is reported, with its low support
VOID = 0.45  # the share of the way to a tip that may have no cells; between mature types there is more
LEAD = 0.5  # links for which branches still touch after they have parted


@dataclass(frozen=True)
class Tree:
    """Branches, each after its parent."""

    parents: np.ndarray  # −1 for the root's
    starts: np.ndarray
    support: np.ndarray  # the share of resamples that have the branch, with cells along it
    leaves: np.ndarray  # each fate's branch

    def routes(self) -> tuple[np.ndarray, np.ndarray]:
        """Give each fate the branches from the root to it, padded with −1, and the times at which they start."""
        routes = [[leaf] for leaf in self.leaves]
        for route in routes:
            while self.parents[route[0]] >= 0:
                route.insert(0, self.parents[route[0]])
        longest = max(map(len, routes))
        padded = np.array([route + [-1] * (longest - len(route)) for route in routes])
        return padded, np.where(padded < 0, np.inf, self.starts[padded])


def _depths(paths: Paths, tips: np.ndarray) -> np.ndarray:
    """Give, in each resample, the valley between each two tips over the way across it.

    A resample may end a branch a little to the side of the tip, so it is read at its own latest node nearby.
    """
    nearby = paths.mean_lengths[tips] <= paths.step
    nearby[np.arange(len(tips)), tips] = True
    ends = np.where(nearby, paths.times[:, None], -np.inf).argmax(2)
    among = np.arange(len(ends))[:, None, None], ends[:, :, None], ends[:, None]
    times = np.take_along_axis(paths.times, ends, axis=1)
    valleys = paths.valleys[among]
    along = np.abs(times[:, :, None] - times[:, None]) + 2 * valleys
    across = np.maximum(np.nan_to_num(paths.lengths[among]) - along, 0)
    return valleys / (paths.step + across)


def lasting_maxima(paths: Paths, among: np.ndarray) -> np.ndarray:
    """List those of some nodes that a valley parts from all later ones in most resamples, the latest first."""
    times = paths.mean_times
    order = among[np.argsort(-times[among], kind="stable")][: np.isfinite(times[among]).sum()]
    parted = np.quantile(paths.valleys[:, order][:, :, order], 0.6, axis=0) > 0
    is_later = np.tri(len(order), k=-1, dtype=bool)
    candidates = order[(parted | ~is_later).all(1)]
    depths = _depths(paths, candidates)
    kept = [0]
    for tip in range(1, len(candidates)):
        if np.median(depths[:, tip, kept].min(1)) > KEPT * DEPTH:
            kept.append(tip)
    return candidates[kept[: len(candidates)]]


def _tips_found(paths: Paths, tips: np.ndarray) -> np.ndarray:
    """Tell in which resamples each tip has cells on its way, and a valley parts it from all later ones."""
    times = paths.mean_times[tips]
    is_later = (times[:, None] < times) | ((times[:, None] == times) & np.tri(len(tips), k=-1, dtype=bool))
    depths = np.where(is_later, _depths(paths, tips), np.inf).min(2)
    return (depths > DEPTH) & (paths.voids[:, tips] < VOID)


def grow(paths: Paths, tips: np.ndarray) -> Tree:
    """Join the tips, in the order of the times at which they part."""
    times = paths.mean_times[tips]
    found = _tips_found(paths, tips)
    joins = np.minimum(times[:, None], times) - paths.valleys[:, tips][:, :, tips]  # in each resample
    levels = np.median(joins, axis=0)
    lead = LEAD * paths.step
    branches = list[tuple[int, float, float]]()
    leaves = np.zeros(len(tips), int)

    def support(own: list[int]) -> float:
        others = np.setdiff1d(np.arange(len(tips)), own)
        is_there = found[:, own].any(1)
        if len(own) > 1 and len(others):
            is_there &= joins[:, own][:, :, own].min((1, 2)) > joins[:, own][:, :, others].max((1, 2))
        return float(is_there.mean())

    def add(clade: ClusterNode, parent: int, start: float) -> None:
        end = max(levels.max() - clade.dist - lead, 0)
        if clade.is_leaf() or parent < 0 or end > start + lead:  # a shorter branch is part of its parent's fork
            branches.append((parent, start, support(clade.pre_order())))
            parent = len(branches) - 1
            start = end
        if clade.is_leaf():
            leaves[clade.id] = parent
        for child in () if clade.is_leaf() else sorted((clade.left, clade.right), key=lambda c: min(c.pre_order())):
            add(child, parent, start)

    gaps = squareform(levels.max() - levels, checks=False)
    add(to_tree(linkage(gaps, "average")) if len(tips) > 1 else ClusterNode(0), -1, 0)
    parents, starts, supports = map(np.array, zip(*branches, strict=True))
    return Tree(parents, starts, supports, leaves)
