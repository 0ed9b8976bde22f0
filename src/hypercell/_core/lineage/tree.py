"""The merge tree of time.

Tips are the lasting maxima of time, and two tips part at the earliest point of the latest way between them.
A node's fates fall with the detour that it is on the way from the root to each tip.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.cluster.hierarchy import ClusterNode, linkage, to_tree
from scipy.spatial.distance import squareform

from hypercell._core.cloud import Cloud
from hypercell._core.clusters import Clusters
from hypercell._core.lineage.model import Lineage, flatten
from hypercell._core.lineage.paths import Paths, concentrated, denoise, find_paths
from hypercell._core.sampling import inliers

MAX_NODES, NODE_CELLS = 500, 15  # finer than any one graph, so that they lose nothing of the graphs' average
# These three are in typical links. A tip lies beyond its fork, in half of the resamples, by the first; and by that
# share of the width of any front, such as a cluster's edge, that joins it to others. Noise on a line or ball does not.
PERSISTENCE = 0.1
LEAD = 0.5  # branches touch for about this long after they have parted, so a shorter one is in doubt
DETOUR = 2.0  # at which a fate is an eighth as likely; at 1, cells commit too early


@dataclass(frozen=True)
class Tree:
    """Branches, each after its parent."""

    parents: np.ndarray  # −1 for the root's
    starts: np.ndarray
    support: np.ndarray  # the share of resamples that have the branch
    leaves: np.ndarray  # each fate's branch


def _mean(values: np.ndarray) -> np.ndarray:
    """Average over the resamples that have a value."""
    known = np.isfinite(values)
    return np.where(known.any(0), np.where(known, values, 0).sum(0) / np.maximum(known.sum(0), 1), np.nan)


def _lasting_maxima(paths: Paths, times: np.ndarray) -> np.ndarray:
    """List the nodes that a valley parts from all later ones, the latest first."""
    order = np.argsort(-times, kind="stable")[: np.isfinite(times).sum()]
    valleys = np.median(paths.valleys, axis=0)
    fronts = np.nan_to_num(_mean(paths.lengths) - np.abs(times[:, None] - times) - 2 * valleys)  # the way across
    deep = (valleys > PERSISTENCE * (paths.step + fronts))[np.ix_(order, order)]
    return order[(deep | ~np.tri(len(order), k=-1, dtype=bool)).all(1)]


def _grow(paths: Paths, times: np.ndarray, tips: np.ndarray) -> Tree:
    valleys = paths.valleys[:, tips][:, :, tips]
    joins = np.minimum(times[tips, None], times[tips]) - valleys  # in each resample
    levels, branches, leaves = np.median(joins, axis=0), list[tuple[int, float, float]](), np.zeros(len(tips), int)
    latest, lead = levels.max(), LEAD * paths.step

    def support(own: list[int]) -> float:
        if not (others := np.setdiff1d(np.arange(len(tips)), own)).size:
            return 1.0
        if len(own) == 1:
            return float((times[tips[own[0]]] - joins[:, own[0], others].max(1) > LEAD * paths.step).mean())
        return float((joins[:, own][:, :, own].min((1, 2)) > joins[:, own][:, :, others].max((1, 2))).mean())

    def add(clade: ClusterNode, parent: int, start: float) -> None:
        end = max(latest - clade.dist - lead, 0)
        if clade.is_leaf() or parent < 0 or end > start + lead:  # a shorter branch is part of its parent's fork
            branches.append((parent, start, support(clade.pre_order())))
            parent, start = len(branches) - 1, end
        if clade.is_leaf():
            leaves[clade.id] = parent
        for child in () if clade.is_leaf() else sorted((clade.left, clade.right), key=lambda c: min(c.pre_order())):
            add(child, parent, start)

    add(
        to_tree(linkage(squareform(latest - levels, checks=False), "average")) if len(tips) > 1 else ClusterNode(0),
        -1,
        0,
    )
    parents, starts, supports = map(np.array, zip(*branches, strict=True))
    return Tree(parents, starts, supports, leaves)


def _routes(tree: Tree) -> tuple[np.ndarray, np.ndarray]:
    routes = [[leaf] for leaf in tree.leaves]
    for route in routes:
        while tree.parents[route[0]] >= 0:
            route.insert(0, tree.parents[route[0]])
    padded = np.array([route + [-1] * (max(map(len, routes)) - len(route)) for route in routes])
    return padded, np.where(padded < 0, np.inf, tree.starts[padded])


def fit_lineage(sample: Cloud, root: np.ndarray, tips: Sequence[np.ndarray] | None, seed: int) -> tuple[Lineage, Tree]:
    """Fit on a random sample on the host, given the root's cells and perhaps each tip's. Times end at 1."""
    rng, n_dims = np.random.default_rng(seed), sample.points.shape[1] - sample.hyperbolic
    sample = sample[inliers(sample.points)]
    center = sample.centers(np.zeros(len(sample), int), 1).points[0]
    matrix, cells, near = denoise(flatten(sample.points, center, n_dims), rng)
    nodes = Clusters.of(cells, MAX_NODES, int(np.clip(len(cells) // 100, 1, NODE_CELLS)), rng)
    paths = find_paths(cells, near, flatten(root, center, n_dims) @ matrix, nodes.centers, rng)
    reached = (paths.times >= 0).mean(0)
    times = np.where(reached >= min(0.5, reached.max()), _mean(np.where(paths.times < 0, np.nan, paths.times)), np.nan)

    if tips is None:
        ends = _lasting_maxima(paths, times)
    else:
        homes = [
            concentrated(flatten(tip, center, n_dims) @ matrix, nodes.centers, np.bincount(nodes.member))
            for tip in tips
        ]
        ends = np.array([home[np.nan_to_num(times[home], nan=-1).argmax()] for home in homes])
        if np.isnan(times[ends]).any() or len(set(ends)) < len(ends):
            raise ValueError("Each of `tips` must be connected with the root, and lie apart from the other tips.")
    tree, last = _grow(paths, times, ends), max(float(np.nanmax(times)), 1e-30)
    detours = np.maximum(times[:, None] + _mean(paths.lengths[:, :, ends]) - times[ends], 0)
    fates = (1 + np.nan_to_num(detours, nan=1e3) / (DETOUR * paths.step)) ** -3
    fates /= fates.sum(1, keepdims=True)
    tree = Tree(tree.parents, tree.starts / last, tree.support, tree.leaves)
    parts = (times / last).astype(np.float32), fates.astype(np.float32), *_routes(tree)
    return Lineage(center, matrix, nodes.centers, nodes.variance, *parts), tree
