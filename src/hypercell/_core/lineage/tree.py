"""The merge tree of time.

Tips are the lasting maxima of time, and two tips part at the earliest point of the latest way between them.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.cluster.hierarchy import ClusterNode, linkage, to_tree
from scipy.spatial.distance import squareform
from scipy.stats import rankdata

from hypercell._core.lineage.paths import Paths

DEPTH = 0.2  # of the valley behind a tip, over a link plus the way across it; noise on a line or ball makes less
CLEAR = 0.35  # such a valley supports a tip; the overlap of mature types gives shallower ones in many resamples
VOID = 0.45  # the share of the way to a tip that may have no cells; between mature types there is more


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


def _between(matrices: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Cut the same rows and columns out of each resample's matrix."""
    return matrices[:, rows[:, None], columns]


def _depths(paths: Paths, tips: np.ndarray) -> np.ndarray:
    """Give, in each resample, the valley between each two tips over the way across it.

    A resample may end a branch a little to the side of the tip, so it is read at its own latest node nearby.
    """
    nearby = paths.mean_lengths[tips] <= paths.step
    nearby[np.arange(len(tips)), tips] = True
    ends = np.where(nearby, paths.times[:, None], -np.inf).argmax(2)
    resamples = np.arange(len(ends))[:, None, None]
    pairs = resamples, ends[:, :, None], ends[:, None]

    times = np.take_along_axis(paths.times, ends, axis=1)
    valleys = paths.valleys[pairs]
    lengths = np.nan_to_num(paths.lengths[pairs])
    along = np.abs(times[:, :, None] - times[:, None]) + 2 * valleys
    across = np.maximum(lengths - along, 0)
    return valleys / (paths.step + across)


def lasting_maxima(paths: Paths, nodes: np.ndarray) -> np.ndarray:
    """List those of some nodes that a valley parts from all later ones in most resamples, the latest first."""
    nodes = nodes[np.isfinite(paths.mean_times[nodes])]
    nodes = nodes[np.argsort(-paths.mean_times[nodes], kind="stable")]
    is_parted = np.quantile(_between(paths.valleys, nodes, nodes), 0.6, axis=0) > 0
    is_later = np.tri(len(nodes), k=-1, dtype=bool)
    candidates = nodes[(is_parted | ~is_later).all(1)]

    depths = _depths(paths, candidates)
    kept: list[int] = []
    for tip in range(len(candidates)):
        shallowest = depths[:, tip, kept].min(1, initial=np.inf)
        if np.median(shallowest) > DEPTH:
            kept.append(tip)
    return candidates[kept]


def _tips_found(paths: Paths, tips: np.ndarray) -> np.ndarray:
    """Tell in which resamples each tip has cells on its way, and a clear valley parts it from all later ones."""
    ranks = rankdata(-paths.mean_times[tips], "ordinal")
    is_later = ranks < ranks[:, None]
    depths = np.where(is_later, _depths(paths, tips), np.inf).min(2)
    return (depths > CLEAR) & (paths.voids[:, tips] < VOID)


def _support(clade: ClusterNode, found: np.ndarray, forks: np.ndarray) -> float:
    """Give the share of resamples that have one of a clade's tips, and part them later than they part from others."""
    own = np.array(clade.pre_order())
    others = np.setdiff1d(np.arange(found.shape[1]), own)
    is_there = found[:, own].any(1)
    if len(own) > 1 and len(others):
        first_within = _between(forks, own, own).min((1, 2))
        last_without = _between(forks, own, others).max((1, 2))
        is_there &= first_within > last_without
    return float(is_there.mean())


def grow(paths: Paths, tips: np.ndarray) -> Tree:
    """Join the tips, in the order of the times at which they part."""
    times = paths.mean_times[tips]
    found = _tips_found(paths, tips)
    forks = np.minimum(times[:, None], times) - _between(paths.valleys, tips, tips)  # their times, in each resample
    usual_forks = np.median(forks, axis=0)
    latest = usual_forks.max()
    branches: list[tuple[int, float, float]] = []
    leaves = np.zeros(len(tips), int)

    def add(clade: ClusterNode, parent: int, start: float) -> None:
        end = max(latest - clade.dist, 0)
        if clade.is_leaf() or parent < 0 or end > start:  # forks at one time are one
            branches.append((parent, start, _support(clade, found, forks)))
            parent = len(branches) - 1
            start = end
        if clade.is_leaf():
            leaves[clade.id] = parent
            return
        for child in sorted((clade.left, clade.right), key=lambda child: min(child.pre_order())):
            add(child, parent, start)

    gaps = squareform(latest - usual_forks, checks=False)
    root = to_tree(linkage(gaps, "average")) if len(tips) > 1 else ClusterNode(0)
    add(root, -1, 0)
    parents, starts, supports = map(np.array, zip(*branches, strict=True))
    return Tree(parents, starts, supports, leaves)
