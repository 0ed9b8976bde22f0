"""Maps with t-SNE's local detail and the global order of path lengths through the neighbour graph."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from hypercell import geometry
from hypercell._backend import Array, argsort, like, map_blocks, namespace
from hypercell._core.layout.formulas import similarity
from hypercell._core.layout.optimizer import Schedule, Tethers, optimize
from hypercell._core.layout.paths import path_lengths, travel_times
from hypercell._core.neighbors import Cloud, Graph, Neighbors, entropic_graph, entropic_weights, find_neighbors, search
from hypercell.geometry.lorentz import normalize, pairwise_cosh

N_NEIGHBORS = 30
PERPLEXITY_SHARE = 2 / 3  # of the neighbours; flatter than t-SNE's third, which keeps more of them
SKETCH = 6000  # more cells are laid out in two levels: a sample of this many, then all
BEACONS = 96  # cells to which all others keep their path lengths
MEAN_DISTANCE = 2.8  # between cells: fills the disk without pressing them to its rim
FARTHEST = 12.0  # no tether is longer, so that far outliers stay inside the rim
WIDTH = 0.08  # of the kernel, up to SKETCH cells
SKETCH_SCHEDULE = Schedule(300, 384, 0.2, (3 * WIDTH, WIDTH), exaggeration=(12, 1), tension=(6, 0.3))
FULL_SCHEDULE = Schedule(120, 256, 0.1, (WIDTH, WIDTH), exaggeration=(4, 1.5), tension=(0.5, 0.5))
GUIDES = 5  # cells of the sketch from which each other cell starts
PLACING_STEPS = 5
PLACING_PERPLEXITY = 0.8  # as a share of the guides: nearly even, so that their majority decides
ROOT_SHARE = 0.4  # of the beacons, which a root replaces: fewer lose its order, more bend the map


def kernel_width(n_cells: int) -> float:
    """Narrow the kernel as cells get denser."""
    return WIDTH * min(SKETCH / n_cells, 1) ** 0.25


def placing_width(n_cells: int) -> float:
    """Say how close together a new cell's guides have to lie to count as one place."""
    return 2 * kernel_width(n_cells)


def _classical_scaling(lengths: np.ndarray, n_comps: int, rng: np.random.Generator) -> np.ndarray:
    """Start from pivot MDS (Brandes and Pich 2006) of the path lengths, in the ball."""
    squares = lengths**2 - (lengths**2).mean(0)
    squares -= squares.mean(1, keepdims=True)
    v = squares @ np.linalg.eigh(squares.T @ squares)[1][:, ::-1][:, :n_comps]
    v = np.pad(v * np.where((v**3).sum(0) < 0, -1, 1), ((0, 0), (0, n_comps - v.shape[1])))
    v = v * (MEAN_DISTANCE / 2 / np.sqrt(v.var(0).sum() + 1e-300)) + rng.normal(size=v.shape) * 1e-3
    length = np.linalg.norm(v, axis=1, keepdims=True)
    return v / length * np.tanh(length / 2)


def _affinity(near: Neighbors) -> Graph:
    return entropic_graph(near, max(PERPLEXITY_SHARE * near.indices.shape[1], 1))


def place(near: Neighbors, positions: Array, width: float) -> Array:
    """Put new cells, each on its own, where their neighbours are densest on a frozen map of Lorentz `positions`."""
    xp = namespace(positions)

    def mode(indices: Array, distances: Array) -> Array:
        weights = xp.astype(entropic_weights(distances, max(indices.shape[1] * PLACING_PERPLEXITY, 1)), xp.float64)
        theirs = positions[indices]
        chords = 2 * (pairwise_cosh(theirs, theirs) - 1)
        best = xp.argmin((xp.log1p(chords / width**2) @ weights[..., None])[..., 0], axis=1)
        here = theirs[xp.arange(len(best), device=best.device), best]
        for _ in range(PLACING_STEPS):
            chords = 2 * (pairwise_cosh(here[:, None], theirs) - 1)
            here = normalize(((weights[:, None] * similarity(chords, width**-2)) @ theirs)[:, 0])
        return here

    return map_blocks(mode, near.indices, near.distances, width=near.indices.shape[1] ** 2)


def draw_map(
    cloud: Cloud, n_comps: int, n_neighbors: int, rng: np.random.Generator, root: Cloud | None = None
) -> Array:
    """Lay the cloud out in `n_comps` hyperbolic dimensions. Return Lorentz coordinates about their centroid.

    Given a `root`, a cloud of one point, distances from it follow `travel_times`.
    """
    n, x = len(cloud), cloud.points
    chosen: Array = like(rng.choice(n, SKETCH, replace=False), x) if n > SKETCH else slice(None)
    sketch = cloud[chosen]
    near = find_neighbors(sketch, min(n_neighbors, len(sketch) - 1))
    beacons = rng.choice(len(sketch), min(BEACONS, len(sketch)), replace=False)
    lengths = path_lengths(sketch, near, beacons)
    if root is not None:
        n_copies, nearest = int(ROOT_SHARE * len(beacons)), int(search(sketch, root, 1).indices[0, 0])
        beacons[:n_copies], lengths[:, :n_copies] = nearest, travel_times(sketch, near, nearest)
    typical = np.minimum(lengths, 3 * np.quantile(lengths[lengths > 1e-20], 0.9) if lengths.max() > 1e-20 else 1).mean()
    lengths = np.minimum(lengths * (MEAN_DISTANCE / typical), FARTHEST)
    goals = like(np.exp(lengths, dtype=np.float32, order="C"), x)
    tethers = Tethers(like(beacons, x), goals, like(np.arange(len(sketch)), x))
    ball = optimize(like(_classical_scaling(lengths, n_comps, rng), x), _affinity(near), tethers, SKETCH_SCHEDULE, rng)
    if n > SKETCH:
        order, near = find_neighbors(cloud, n_neighbors).in_order()
        guides, places = search(sketch, cloud, GUIDES), argsort(order)
        ball = geometry.to_ball(place(guides, geometry.from_ball(ball), WIDTH))[order]
        tethers = Tethers(places[chosen[tethers.beacons]], goals, guides.indices[order, 0])
        schedule = replace(FULL_SCHEDULE, width=(WIDTH, kernel_width(n)))
        ball = optimize(ball, _affinity(near), tethers, schedule, rng)[places]
    points = geometry.from_ball(ball)
    center = normalize(namespace(x).sum(points, axis=0))
    return geometry.translate(center, like(geometry.origin(n_comps), x), points)
