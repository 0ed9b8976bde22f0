"""Maps with t-SNE's local detail and the global order of path lengths through the neighbour graph.

Many cells are laid out in two levels. A random sample, the sketch, goes first, and each of its cells stands for those
that are nearest to it. Then every cell starts where that one lies.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy import sparse

from hypercell import geometry
from hypercell._backend import Array, inverse, like, namespace, take, to_host, together
from hypercell._core.layout.optimizer import Schedule, Tethers, optimize
from hypercell._core.layout.seams import close_seams
from hypercell._core.layout.starts import free_start, rooted_start
from hypercell._core.lineage import Course, Tree
from hypercell._core.neighbors import (
    Cloud,
    Graph,
    Neighbors,
    entropic_graph,
    find_neighbors,
    nearest_row,
    ordered_neighbors,
)
from hypercell._core.sizes import POPULATION_CELLS

N_NEIGHBORS = 30  # with half as many, paths take detours and the global order suffers
SKETCH = 6000  # cells; half as many lose some of the global order
PIVOTS, LATE_PIVOTS = 96, 16  # cells to which all others keep their path lengths; few suffice to hold an order
WIDTH = 0.022  # of the kernel, for 3,000 cells: at which t-SNE's own layout about fills the disk
LEAST_WIDTH = 0.003  # bounds the grid; it is reached at half a million cells
# Widths are relative to `kernel_width`. Strong tethers and attraction settle the order first, and then let go.
# Attraction ends a little under t-SNE's, which gives the cells as much of the frame as UMAP does.
# A rooted map has only the way round the disk to grow in, and a wider kernel makes it use that.
FREE = Schedule(400, width=(3, 1), exaggeration=(12, 0.91), tension=(0.5, 0.02))
ROOTED = Schedule(400, width=(3, 1.4), exaggeration=(4, 0.85), tension=(1.0, 0.1))
REFINING_STEPS = 96  # twice as many keep about 0.01 more of the neighbours


def kernel_width(n_cells: int) -> float:
    """Narrow the kernel, in the disk's coordinates, as cells get denser."""
    return max(WIDTH * (3000 / max(n_cells, 1000)) ** 0.4, LEAST_WIDTH)


def placing_width(n_cells: int) -> float:
    """Say how close together, by geodesic distance, a new cell's neighbours have to lie to count as one place."""
    return 8 * kernel_width(n_cells)


def _first_level(schedule: Schedule, n_cells: int) -> Schedule:
    first, last = schedule.width
    return replace(schedule, width=(first * kernel_width(n_cells), last * kernel_width(n_cells)))


def _second_level(schedule: Schedule, n_cells: int) -> Schedule:
    """Go on from where the sketch ended, with twice the attraction to gather the cells that start apart."""
    width, exaggeration, tension = schedule.width[1], schedule.exaggeration[1], schedule.tension[1]
    widths = width * kernel_width(SKETCH), width * kernel_width(n_cells)
    return Schedule(REFINING_STEPS, widths, (2 * exaggeration, exaggeration), (tension, tension))


def _pooled_graph(near: Neighbors, nearest: Array) -> Graph:
    """Link the sketch's cells by the links of those that they stand for.

    The sketch's own neighbours would reach across gaps that all cells show, and the second level would tear there.
    """
    some = slice(None, None, len(nearest) // (POPULATION_CELLS * SKETCH) + 1)
    ends = to_host(take(nearest, near.indices[some]))
    starts = np.broadcast_to(to_host(nearest[some])[:, None], ends.shape)
    between = starts != ends
    links = sparse.csr_array((np.ones(between.sum(), np.float32), (starts[between], ends[between])), (SKETCH, SKETCH))
    links += links.T
    weights = 1 / np.sqrt(links.sum(1) + 1)
    links = sparse.csr_array(links * weights[:, None] * weights)
    return Graph.from_scipy(links * np.float32(SKETCH / max(links.sum(), 1)))


def _finish(points: Array, graph: Graph) -> Array:
    if points.shape[1] == 2:
        points = like(close_seams(to_host(points), graph), points)
    return geometry.from_ball(points)


def _on_host(cloud: Cloud) -> Cloud:
    """Bring few cells back, since a GPU would spend longer on launching their steps."""
    return Cloud(to_host(cloud.points), cloud.hyperbolic)


def draw_map(
    cloud: Cloud,
    n_comps: int,
    n_neighbors: int,
    rng: np.random.Generator,
    lineage: tuple[Course, Tree] | None = None,
    quick: bool = False,
) -> Array:
    """Lay the cloud out in `n_comps` hyperbolic dimensions, and return Lorentz coordinates.

    Given a `lineage`, the radius follows time, in place of path lengths. A `quick` map is rough.
    """
    n, x = len(cloud), cloud.points
    schedule = FREE if lineage is None else ROOTED
    n_pivots = PIVOTS
    if quick:
        schedule = replace(schedule, n_steps=REFINING_STEPS)
        n_pivots = PIVOTS // 3
    if n <= SKETCH:
        cloud = _on_host(cloud)
        near = find_neighbors(cloud, min(n_neighbors, n - 1))
        graph = entropic_graph(near)
        start, tethers = (
            rooted_start(*lineage, n_comps, rng) if lineage else free_start(cloud, near, n_comps, n_pivots, rng)
        )
        return like(_finish(optimize(start, graph, tethers, _first_level(schedule, n), rng), graph), x)

    rows = rng.choice(n, SKETCH, replace=False)
    sketch = cloud[like(rows, x)]

    def start_sketch() -> tuple[np.ndarray, Tethers]:
        if lineage:
            start, tethers = rooted_start(*lineage, n_comps, rng)
            return start[rows], replace(tethers, rows=rows)
        small = _on_host(sketch)
        return free_start(small, find_neighbors(small, n_neighbors), n_comps, n_pivots, rng)

    def search_all() -> tuple[Array, Neighbors, Array]:
        order, near = ordered_neighbors(cloud, n_neighbors)
        return order, near, nearest_row(sketch, cloud)[order]

    (start, tethers), (order, near, nearest) = together(rows, start_sketch, search_all)
    coarse, graph = together(
        rows,
        lambda: optimize(start, _pooled_graph(near, nearest), tethers, _first_level(schedule, SKETCH), rng),
        lambda: entropic_graph(near),
    )

    xp, places = namespace(x), inverse(order)
    nearest = xp.astype(nearest, xp.int64)
    if tethers.pivots is None:
        tethers = Tethers(None, like(tethers.goals, x), xp.astype(order, xp.int64))
    else:  # a cell takes over the path lengths of its nearest in the sketch
        pivots = places[like(rows[tethers.pivots[:LATE_PIVOTS]], x)]
        tethers = Tethers(pivots, like(tethers.goals[:, :LATE_PIVOTS].copy(), x), nearest)
    points = optimize(like(coarse, x)[nearest], graph, tethers, _second_level(schedule, n), rng)
    return _finish(points, graph)[places]
