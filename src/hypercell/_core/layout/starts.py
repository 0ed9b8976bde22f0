"""Where a map's cells start, and the distances that their tethers ask for."""

from __future__ import annotations

import numpy as np
from scipy.stats import rankdata

from hypercell._core.layout.formulas import RIM
from hypercell._core.layout.optimizer import Tethers
from hypercell._core.layout.paths import path_lengths
from hypercell._core.lineage import Course, Tree
from hypercell._core.neighbors import Cloud, Neighbors

MEAN_DISTANCE = 2.4  # between cells: fills the disk without pressing them to its rim
STEM = 0.6  # the radius within which half of the fates have parted, so that a long stem leaves them room


def _pivot_mds(lengths: np.ndarray, n_comps: int, rng: np.random.Generator) -> np.ndarray:
    """Place cells in the ball by their path lengths to the pivots (Brandes and Pich 2006)."""
    squares = lengths**2
    squares -= squares.mean(0)
    squares -= squares.mean(1, keepdims=True)
    axes = np.linalg.eigh(squares.T @ squares)[1][:, ::-1]
    v = squares @ axes[:, :n_comps]
    v *= np.where((v**3).sum(0) < 0, -1, 1)  # eigenvectors come with either sign
    v = np.pad(v, ((0, 0), (0, n_comps - v.shape[1])))
    v *= MEAN_DISTANCE / 2 / np.sqrt(v.var(0).sum() + 1e-300)
    v += rng.normal(size=v.shape) * 1e-3
    length = np.linalg.norm(v, axis=1, keepdims=True)
    return v / length * np.tanh(length / 2)


def free_start(
    cloud: Cloud, near: Neighbors, n_comps: int, n_pivots: int, rng: np.random.Generator
) -> tuple[np.ndarray, Tethers]:
    """Tether each cell to a few random ones, by its path lengths to them."""
    pivots = rng.choice(len(cloud), min(n_pivots, len(cloud)), replace=False)
    lengths = path_lengths(cloud, near, pivots)
    positive = lengths[lengths > 1e-10]
    outlying = 3 * np.quantile(positive, 0.9) if len(positive) else 1
    typical = np.minimum(lengths, outlying).mean()
    diameter = 4 * np.arctanh(RIM)
    lengths = np.minimum(lengths * (MEAN_DISTANCE / typical), diameter)
    return _pivot_mds(lengths, n_comps, rng), Tethers.of(pivots, lengths)


def _fate_angles(course: Course, tree: Tree, ranks: np.ndarray, radii: np.ndarray) -> np.ndarray:
    """Give each fate an angle. The fates share the circle by their cells."""
    connected = np.isfinite(course.time)
    order = np.argsort(tree.leaves)
    late_cells = np.bincount(course.fates[connected].argmax(1), ranks[connected], len(order))
    room = np.sqrt(late_cells[order]) + 1e-3
    circle = 2 * np.pi * (1 if connected.all() else 0.8)  # what is not connected gets the rest
    middles = (np.cumsum(room) - room / 2) * (circle / room.sum())

    totals = np.zeros((len(tree.parents), 2))  # of room, and of room times angle
    totals[tree.leaves[order]] = np.c_[room, room * middles]
    for branch in range(len(totals) - 1, 0, -1):
        totals[tree.parents[branch]] += totals[branch]
    wanted = totals[:, 1] / totals[:, 0]

    angles = np.zeros(len(totals))
    for branch, parent in enumerate(tree.parents[1:], 1):
        fork = radii[course.time < tree.starts[branch]].max(initial=0)
        opening = min(2 * (1 - fork / RIM), 1) ** 2  # a late fork would tear its branches off
        angles[branch] = angles[parent] + (wanted[branch] - wanted[parent]) * opening
    return angles[tree.leaves]


def rooted_start(course: Course, tree: Tree, n_comps: int, rng: np.random.Generator) -> tuple[np.ndarray, Tethers]:
    """Tether each cell to the centre by its time, and give it a direction by its fates.

    The radius is halfway between time itself, which gives a thin stem its length, and the one that gives all cells the
    same area, which makes room where they pile up.
    """
    connected = np.isfinite(course.time)
    ranks = (rankdata(np.where(connected, course.time, np.inf)) - 0.5) / len(connected)
    radii = RIM * (ranks**0.5 + np.nan_to_num(course.time, nan=1)) / 2

    fates = np.nan_to_num(course.fates) ** 2
    angles = fates @ _fate_angles(course, tree, ranks, radii) / (fates.sum(1) + 1e-30)
    angles[~connected] = np.pi
    directions = np.c_[np.sin(angles), np.cos(angles), np.zeros((len(angles), n_comps - 2))]

    usual_fork = np.median(tree.starts[tree.leaves])
    stem = radii[course.time < usual_fork].max(initial=0)
    if STEM < stem < RIM:
        radii = np.interp(radii, np.r_[0, stem, RIM], np.r_[0, STEM, RIM])
    start = radii[:, None] * directions + rng.normal(size=directions.shape) * 1e-2
    return start, Tethers.of(None, 2 * np.arctanh(radii)[:, None])
