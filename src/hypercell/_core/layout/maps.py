"""Maps with t-SNE's local detail and the global order of path lengths through the neighbour graph."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy.stats import rankdata

from hypercell import geometry
from hypercell._backend import Array, inverse, like, map_blocks, namespace, to_host, together
from hypercell._core.layout.formulas import similarity
from hypercell._core.layout.optimizer import Schedule, Tethers, optimize
from hypercell._core.layout.paths import path_lengths
from hypercell._core.layout.seams import close_seams
from hypercell._core.lineage import Course, Tree
from hypercell._core.neighbors import (
    Cloud,
    Graph,
    Index,
    Neighbors,
    entropic_graph,
    entropic_weights,
    find_neighbors,
    ordered_neighbors,
)
from hypercell.geometry.lorentz import normalize, pairwise_cosh

N_NEIGHBORS = 30  # with half as many, paths take detours and the global order suffers
SKETCH = 6000  # more cells are laid out in two levels: a sample of this many, then all
PIVOTS, LATE_PIVOTS = 96, 16  # cells to which all others keep their path lengths; few suffice to hold an order
MEAN_DISTANCE = 2.4  # between cells: fills the disk without pressing them to its rim
FARTHEST = 6.0  # no tether is longer, so that far outliers stay inside the rim
WIDTH = 0.022  # of the kernel, for 3,000 cells: at which t-SNE's own layout about fills the disk
LEAST_WIDTH = 0.003  # bounds the grid; it is reached at half a million cells
# Widths here are relative to the sketch's. Strong tethers and attraction settle the order first, and then let go.
# Attraction ends a little under t-SNE's, which gives the cells as much of the frame as UMAP does.
# A rooted map has only the way round the disk to grow in, and a wider kernel makes it use that.
FREE = Schedule(400, width=(3, 1), exaggeration=(12, 0.91), tension=(0.5, 0.02))
ROOTED = Schedule(400, width=(3, 1.4), exaggeration=(4, 0.85), tension=(1.0, 0.1))
REFINING_STEPS, REFINING_EXAGGERATION = 250, 3  # fewer steps lose neighbours, and less attraction the global order
STEM = 0.6  # the radius within which half of the fates have parted, so that a long stem leaves them room
LAST_RADIUS = 0.92  # of the latest cells in a rooted map: near the rim, with room to spread


def kernel_width(n_cells: int) -> float:
    """Narrow the kernel, in the disk's coordinates, as cells get denser."""
    return max(WIDTH * (3000 / max(n_cells, 1000)) ** 0.4, LEAST_WIDTH)


def placing_width(n_cells: int) -> float:
    """Say how close together, by geodesic distance, a new cell's neighbours have to lie to count as one place."""
    return 8 * kernel_width(n_cells)


def _classical_scaling(lengths: np.ndarray, n_comps: int, rng: np.random.Generator) -> np.ndarray:
    """Start from pivot MDS (Brandes and Pich 2006) of the path lengths, in the ball."""
    squares = lengths**2 - (lengths**2).mean(0)
    squares -= squares.mean(1, keepdims=True)
    v = squares @ np.linalg.eigh(squares.T @ squares)[1][:, ::-1][:, :n_comps]
    v = np.pad(v * np.where((v**3).sum(0) < 0, -1, 1), ((0, 0), (0, n_comps - v.shape[1])))
    v = v * (MEAN_DISTANCE / 2 / np.sqrt(v.var(0).sum() + 1e-300)) + rng.normal(size=v.shape) * 1e-3
    length = np.linalg.norm(v, axis=1, keepdims=True)
    return v / length * np.tanh(length / 2)


def place(near: Neighbors, positions: Array, width: float) -> Array:
    """Put new cells, each on its own, where their neighbours are densest on a frozen map of Lorentz `positions`."""
    xp = namespace(positions)

    def mode(indices: Array, distances: Array) -> Array:
        weights = xp.astype(entropic_weights(distances), xp.float64)
        theirs = positions[indices]
        chords = 2 * (pairwise_cosh(theirs, theirs) - 1)
        best = xp.argmin((xp.log1p(chords / width**2) @ weights[..., None])[..., 0], axis=1)
        here = theirs[xp.arange(len(best), device=best.device), best]
        for _ in range(5):  # mean shift
            chords = 2 * (pairwise_cosh(here[:, None], theirs) - 1)
            here = normalize(((weights[:, None] * similarity(chords, width**-2)) @ theirs)[:, 0])
        return here

    return map_blocks(mode, near.indices, near.distances, width=near.indices.shape[1] ** 2)


def _free_start(
    sketch: Cloud, near: Neighbors, n_comps: int, n_pivots: int, rng: np.random.Generator
) -> tuple[np.ndarray, ...]:
    """Give starting points, pivots and the distances wanted from them."""
    pivots = rng.choice(len(sketch), min(n_pivots, len(sketch)), replace=False)
    lengths = path_lengths(sketch, near, pivots)
    typical = np.minimum(lengths, 3 * np.quantile(lengths[lengths > 1e-10], 0.9) if lengths.max() > 1e-10 else 1).mean()
    lengths = np.minimum(lengths * (MEAN_DISTANCE / typical), FARTHEST)
    return _classical_scaling(lengths, n_comps, rng), pivots, lengths


def _turns(course: Course, tree: Tree, ranks: np.ndarray, radii: np.ndarray) -> np.ndarray:
    """Give each fate an angle. The fates share the circle by their cells."""
    known, order = np.isfinite(course.time), np.argsort(tree.leaves)
    room = np.sqrt(np.bincount(course.fates[known].argmax(1), ranks[known], len(tree.leaves))) + 1e-3
    circle = 2 * np.pi * (1 if known.all() else 0.8)  # what is not connected gets the rest
    middles = (np.cumsum(room[order]) - room[order] / 2) * (circle / room.sum())
    totals = np.zeros((len(tree.parents), 2))  # of room, and of room times angle
    totals[tree.leaves[order]] = np.c_[room[order], room[order] * middles]
    for branch in range(len(totals) - 1, 0, -1):
        totals[tree.parents[branch]] += totals[branch]
    wanted = totals[:, 1] / totals[:, 0]
    turns = np.zeros(len(totals))
    for branch, parent in enumerate(tree.parents[1:], 1):  # a late fork opens less, or it would tear its branches off
        freedom = 1 - radii[course.time < tree.starts[branch]].max(initial=0) / LAST_RADIUS
        turns[branch] = turns[parent] + (wanted[branch] - wanted[parent]) * min(2 * freedom, 1) ** 2
    return turns[tree.leaves]


def _rooted_start(course: Course, tree: Tree, n_comps: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Give each cell a radius by its time, and a direction by its fates.

    The radius is halfway between time itself, which gives a thin stem its length, and the one that gives all cells the
    same area, which makes room where they pile up.
    """
    known = np.isfinite(course.time)
    ranks = (rankdata(np.where(known, course.time, np.inf)) - 0.5) / len(known)
    radii = LAST_RADIUS * (ranks**0.5 + np.nan_to_num(course.time, nan=1)) / 2
    fates = np.nan_to_num(course.fates) ** 2
    angles = np.where(known, fates @ _turns(course, tree, ranks, radii) / (fates.sum(1) + 1e-30), np.pi)
    fork = radii[course.time < np.median(tree.starts[tree.leaves])].max(initial=0)
    if STEM < fork < LAST_RADIUS:
        radii = np.interp(radii, [0, fork, LAST_RADIUS], [0, STEM, LAST_RADIUS])
    directions = np.c_[np.sin(angles), np.cos(angles), np.zeros((len(known), n_comps - 2))]
    return radii[:, None] * directions + rng.normal(size=directions.shape) * 1e-2, 2 * np.arctanh(radii)[:, None]


def draw_map(
    cloud: Cloud,
    n_comps: int,
    n_neighbors: int,
    rng: np.random.Generator,
    lineage: tuple[Course, Tree] | None = None,
    n_pivots: int = PIVOTS,
) -> Array:
    """Lay the cloud out in `n_comps` hyperbolic dimensions, and return Lorentz coordinates.

    Given a `lineage`, the radius follows time, in place of path lengths.
    """
    n = len(cloud)
    x = cloud.points
    xp = namespace(cloud.points)
    rows = rng.choice(n, SKETCH, replace=False) if n > SKETCH else np.arange(n)
    sketch = cloud[like(rows, x)] if n > SKETCH else cloud[:]
    width = kernel_width(len(rows))
    schedule = FREE if lineage is None else ROOTED
    schedule = replace(schedule, width=(schedule.width[0] * width, schedule.width[1] * width))

    def lay_out_sketch() -> tuple[Array, Tethers]:
        small = Cloud(to_host(sketch.points), cloud.hyperbolic)  # a GPU would spend longer on launching the steps
        near = find_neighbors(small, min(n_neighbors, len(small) - 1))
        if lineage is None:
            start, pivots, lengths = _free_start(small, near, n_comps, n_pivots, rng)
            tethers = Tethers(pivots, _goals(lengths), np.arange(len(small)))
        else:
            start, lengths = _rooted_start(*lineage, n_comps, rng)
            start = start[rows]
            tethers = Tethers(None, _goals(lengths), rows)
        points = optimize(start, graph := entropic_graph(near), tethers, schedule, rng)
        return like(points if n > SKETCH else _closed(points, graph), x), tethers

    def link_all() -> tuple[Array, Graph]:
        order, near = ordered_neighbors(cloud, n_neighbors)
        return order, entropic_graph(near)

    if n <= SKETCH:
        return geometry.from_ball(lay_out_sketch()[0])
    (positions, tethers), (order, graph) = together(rows, lay_out_sketch, link_all)
    nearest = xp.astype(Index.rough(sketch).nearest(cloud, 1).indices[order, 0], xp.int64)
    places = inverse(order)
    if tethers.pivots is None:
        tethers = Tethers(None, like(tethers.goals, x), xp.astype(order, xp.int64))
    else:  # a cell takes over the path lengths of the nearest cell of the sketch
        pivots = rows[tethers.pivots[:LATE_PIVOTS]]
        goals = tethers.goals[:, :LATE_PIVOTS].copy()
        tethers = Tethers(places[like(pivots, x)], like(goals, x), nearest)
    tensions = schedule.tension[1], schedule.tension[1] / (2 if lineage is None else 1)
    widths = schedule.width[1], schedule.width[1] * kernel_width(n) / width
    schedule = Schedule(REFINING_STEPS, widths, (REFINING_EXAGGERATION, schedule.exaggeration[1]), tensions)
    return geometry.from_ball(_closed(optimize(positions[nearest], graph, tethers, schedule, rng), graph)[places])


def _closed(points: Array, graph: Graph) -> Array:
    return like(close_seams(to_host(points), graph.to_scipy()), points) if points.shape[1] == 2 else points


def _goals(lengths: np.ndarray) -> np.ndarray:
    return np.exp(lengths, dtype=np.float32, order="C")
