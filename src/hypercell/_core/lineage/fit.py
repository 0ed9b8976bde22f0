"""Fitting a lineage: nodes, their times, the tree, and fates.

A node's fate falls as (1 + detour / DETOUR)⁻³, where the detour is how much longer the way from the root to that tip
gets by passing through the node.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from hypercell._core.cloud import Cloud
from hypercell._core.clusters import Clusters, count_nearest
from hypercell._core.lineage.model import Lineage, flatten
from hypercell._core.lineage.paths import Paths, concentrated, denoise, find_paths
from hypercell._core.lineage.tree import Tree, grow, lasting_maxima
from hypercell._core.sampling import inliers
from hypercell._core.sizes import POPULATION_CELLS

DETOUR = 2.0  # links, at which a fate is an eighth as likely; at 1, cells commit too early


def _fates(paths: Paths, ends: list[np.ndarray]) -> np.ndarray:
    """Weigh each node's fates, each of which may end in several places."""
    times = paths.mean_times
    detours = np.maximum(times[:, None] + paths.mean_lengths - times, 0)
    least = np.stack([np.nan_to_num(detours[:, places], nan=1e3).min(1) for places in ends], axis=1)
    fates = (1 + least / (DETOUR * paths.step)) ** -3
    return fates / fates.sum(1, keepdims=True)


def _named_ends(paths: Paths, tips: Mapping[str, np.ndarray], nodes: Clusters) -> list[np.ndarray]:
    """Find where each named group of cells ends."""
    ends: dict[str, np.ndarray] = {}
    sizes = np.bincount(nodes.member)
    taken = np.zeros(0, int)
    for name in sorted(tips, key=lambda name: len(tips[name])):  # a small tip has the first choice of nodes
        homes = concentrated(tips[name], nodes.centers, sizes)
        if not np.isfinite(paths.mean_times[homes]).any():
            raise ValueError(f"The tip {name!r} is not connected with the root.")
        ends[name] = lasting_maxima(paths, np.setdiff1d(homes, taken))
        if not len(ends[name]):
            other = next(other for other, places in ends.items() if np.isin(places, homes).any())
            raise ValueError(f"The tip {name!r} has to lie apart from the others, and lies where {other!r} does.")
        taken = np.append(taken, ends[name])
    return [ends[name] for name in tips]


def fit_lineage(
    sample: Cloud, root: np.ndarray, tips: Mapping[str, np.ndarray] | None, seed: int
) -> tuple[Lineage, Tree]:
    """Fit on a random sample on the host, given the root's cells and perhaps each tip's. Times end at 1."""
    rng = np.random.default_rng(seed)
    n_dims = sample.points.shape[1] - sample.hyperbolic
    sample = sample[inliers(sample.points)]
    center = sample.centers(np.zeros(len(sample), int), 1).points[0]
    x = flatten(sample.points, center, n_dims)
    matrix, cells, _ = denoise(x, np.arange(len(x)), rng)
    size = int(np.clip(len(cells) // 100, 1, POPULATION_CELLS))  # finer than any one graph, to lose nothing of them
    nodes = Clusters.of(cells, len(cells), size, rng)
    paths = find_paths(x, flatten(root, center, n_dims), nodes.member, rng)

    if tips is None:
        ends = list(lasting_maxima(paths, np.arange(len(nodes.centers)))[:, None])
        fates = _fates(paths, ends)
    else:
        named = {name: flatten(tip, center, n_dims) @ matrix for name, tip in tips.items()}
        ends = _named_ends(paths, named, nodes)
        # Cells that were named as a tip have that fate, so it holds in a node as far as they fill it.
        counts = np.stack([count_nearest(tip, nodes.centers) for tip in named.values()], axis=1)
        sizes = np.maximum(count_nearest(x @ matrix, nodes.centers), counts.sum(1))
        shares = counts / np.maximum(sizes, 1)[:, None]
        fates = shares + (1 - shares.sum(1, keepdims=True)) * _fates(paths, ends)

    tree = grow(paths, np.array([places[0] for places in ends]))
    last = max(float(np.nanmax(paths.mean_times)), 1e-30)
    tree = replace(tree, starts=tree.starts / last)
    times = (paths.mean_times / last).astype(np.float32)
    committed = (1 + 1 / len(ends)) / 2  # halfway from even odds to certainty
    fates = fates.astype(np.float32)
    return Lineage(center, matrix, nodes.centers, nodes.variance, times, fates, *tree.routes(), committed), tree
