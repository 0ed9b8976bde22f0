"""Choosing and summarising rows, whatever order they come in."""

from __future__ import annotations

import numpy as np

from hypercell._backend import Array, at_least, map_blocks, namespace, segment_sum

OUTLIER = 6.0  # rows beyond this many typical radii do not shape a fit


def content_key(x: np.ndarray) -> np.ndarray:
    """Give each row a number whose order does not change when rows are shuffled or all values scaled or shifted."""
    direction = np.random.default_rng(0).normal(size=x.shape[1])
    return np.einsum("ij,j->i", np.ascontiguousarray(x, float), direction)


def draw(key: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """Draw up to `size` rows, in a random order that depends on `content_key` and not on their positions."""
    return np.argsort(key)[rng.choice(len(key), min(size, len(key)), replace=False)]


def inliers(x: np.ndarray) -> np.ndarray:
    """Mark the rows that are not far outliers."""
    reach = np.linalg.norm(x - np.median(x[:1000], axis=0), axis=1)
    return reach <= OUTLIER * np.quantile(reach[reach > 0], 0.9, method="lower") if reach.any() else reach == 0


def split_by(group: np.ndarray, n_groups: int) -> list[np.ndarray]:
    """List each group's rows."""
    order = np.argsort(group.astype(np.min_scalar_type(n_groups)), kind="stable")
    return np.split(order, np.cumsum(np.bincount(group, minlength=n_groups))[:-1])


def squared_distances(x: Array, y: Array) -> Array:
    """Compute Euclidean squared distances between all rows of `x` and of `y`."""
    xp = namespace(x)
    squared = x @ (-2 * y).mT
    squared += xp.vecdot(x, x)[..., :, None]
    squared += xp.vecdot(y, y)[..., None, :]
    return at_least(squared, 0.0)


def nearest_center(x: Array, centers: Array) -> Array:
    """Find each row's nearest centre."""
    xp = namespace(x)
    half_norms = xp.vecdot(centers, centers) / 2
    return map_blocks(lambda rows: xp.argmax(rows @ centers.T - half_norms, axis=1), x, width=centers.shape[0])


def group_centers(x: Array, group: Array, n_groups: int) -> tuple[Array, Array]:
    """Return each group's mean and size."""
    sizes = segment_sum(namespace(x).ones_like(x[:, 0]), group, n_groups)
    return segment_sum(x, group, n_groups) / at_least(sizes, 1.0)[:, None], sizes


def lloyd(x: Array, centers: Array, n_steps: int) -> tuple[Array, Array]:
    """Improve `centers` by k-means steps, and return them with each row's centre."""
    for _ in range(n_steps):
        group = nearest_center(x, centers)
        means, sizes = group_centers(x, group, centers.shape[0])
        centers = namespace(x).where(sizes[:, None] > 0, means, centers)
    return centers, group


def spread_out(x: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """Pick up to `size` distinct rows as k-means++ does, so that small distant groups are among them."""
    norms = np.vecdot(x, x)
    picked, gap = [0], np.full(len(x), np.inf)
    for chance in rng.random(size - 1):
        gap = np.minimum(gap, np.maximum(norms + norms[picked[-1]] - 2 * (x @ x[picked[-1]]), 0))
        running = np.cumsum(gap)
        if running[-1] <= 1e-9 * norms.sum():
            break
        picked.append(int(np.searchsorted(running, chance * running[-1])))
    return np.array(picked)
