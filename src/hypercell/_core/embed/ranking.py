"""The ranking loss of Nickel and Kiela (2018), which the HPA paper embeds with.

For a cell i and a partner j, the loss is −log(exp(−dᵢⱼ) / Σₖ exp(−dᵢₖ)), where k runs over j and a sample of cells that
are less similar to i than j is. Each step lists a few of i's neighbours and random cells, by similarity, and takes
every one of them as j in turn. So near and far cells are both kept in order, in time linear in the cells.
"""

from __future__ import annotations

from functools import partial

import numpy as np

from hypercell import geometry
from hypercell._backend import Array, at_least, like, map_blocks, namespace, progress, take
from hypercell._core.adam import adam, warm_up
from hypercell._core.cloud import Cloud
from hypercell._core.clusters import squared_distances
from hypercell._core.neighbors import find_neighbors, search
from hypercell._core.sizes import NEIGHBORS, SUMMARY_CELLS
from hypercell.geometry.lorentz import in_frame, pairwise_cosh

PARTNERS, NEGATIVES = 6, 14  # a list has this many of the neighbours, and of random cells
STEPS, LATE_STEPS = 200, 30  # the second level starts from the first, so it has little left to do
RATE = 0.07  # the first steps' length. The loss always gains from spreading, so this also sets the final radius


def ranking_slopes(distances: Array) -> Array:
    """Differentiate the loss in the distances of each row's list, which is sorted from the most similar."""
    xp = namespace(distances)
    weights = xp.exp(-distances)
    later = xp.flip(xp.cumulative_sum(xp.flip(weights, axis=1), axis=1), axis=1)
    return 1 - weights * xp.cumulative_sum(1 / later, axis=1)


def _gradient(x: Array, z: Array, negatives: Array, rows: Array, partners: Array) -> Array:
    """Give the rows' gradients, in orthonormal frames."""
    xp = namespace(x)
    here = take(z, rows)
    theirs = take(z, partners)
    gaps = take(x, partners) - take(x, rows)[:, None]
    squares = xp.concat([xp.vecdot(gaps, gaps), squared_distances(take(x, rows), x[negatives])], axis=1)
    order = xp.argsort(squares, axis=1, stable=False)
    cosh = xp.concat([at_least(-geometry.inner(here[:, None], theirs), 1.0), pairwise_cosh(here, z[negatives])], axis=1)
    sinh = xp.sqrt(cosh * cosh - (1 - 1e-10))
    slopes = xp.empty_like(cosh)
    places = xp.arange(len(order), device=x.device)[:, None], order
    slopes[places] = ranking_slopes(xp.log(cosh + sinh)[places])
    slopes /= sinh
    pull = (slopes[:, None, : partners.shape[1]] @ theirs)[:, 0] + slopes[:, partners.shape[1] :] @ z[negatives]
    ambient = xp.vecdot(slopes, cosh)[:, None] * here - pull
    return in_frame(here, ambient)


def _descend(cloud: Cloud, z: Array, n_steps: int, rate: float, rng: np.random.Generator) -> Array:
    """Take Riemannian Adam steps along the exponential map."""
    xp = namespace(z)
    n = len(cloud)
    x = cloud.flat()
    near = xp.astype(find_neighbors(cloud, min(NEIGHBORS, n - 1)).indices, xp.int64)
    cells = xp.arange(n, device=z.device)
    velocity = xp.zeros_like(z[:, 1:])
    mean_square = xp.zeros_like(z[:, :1])
    for step in progress(range(n_steps), "embedding"):
        negatives = like(rng.choice(n, min(n, NEGATIVES), replace=False), z)
        ranks = like(rng.choice(near.shape[1], min(near.shape[1], PARTNERS), replace=False), z)
        gradient = map_blocks(partial(_gradient, x, z, negatives), cells, near[:, ranks], width=4 * NEGATIVES)
        velocity, mean_square, direction = adam(velocity, mean_square, gradient, xp.vecdot(gradient, gradient)[:, None])
        z = geometry.from_tangent(z, direction * (-rate * warm_up(step) * (1 - step / n_steps)))
    return z


def embed_by_ranking(cloud: Cloud, n_comps: int, rng: np.random.Generator) -> Array:
    """Embed two or more distinct cells, from a random start near the origin."""
    n = len(cloud)
    x = cloud.points
    sketch = cloud[like(rng.permutation(n)[:SUMMARY_CELLS], x)] if n > SUMMARY_CELLS else cloud
    start = like(geometry.from_space(rng.normal(size=(len(sketch), n_comps)) / 100), x)
    z = _descend(sketch, start, STEPS, RATE, rng)
    if n <= SUMMARY_CELLS:
        return z
    nearest = search(sketch, cloud, 1).indices[:, 0]
    return _descend(cloud, z[nearest], LATE_STEPS, RATE / 2, rng)
