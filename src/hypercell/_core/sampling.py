"""Choosing rows, whatever order they come in."""

from __future__ import annotations

import numpy as np

from hypercell._backend import Array, argsort, like

OUTLIER = 6.0  # rows beyond this many typical radii do not shape a fit


def content_key(x: np.ndarray) -> np.ndarray:
    """Give each row a number whose order does not change when rows are shuffled or all values scaled or shifted."""
    direction = np.random.default_rng(0).normal(size=x.shape[1])
    with np.errstate(over="ignore", invalid="ignore"):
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
    order = argsort(group, n_groups)
    return np.split(order, np.cumsum(np.bincount(group, minlength=n_groups))[:-1])


def members(group: np.ndarray, n_groups: int, where: Array) -> list[Array | slice]:
    """Give each group's rows as an index into arrays like `where`; for one group, an index that copies nothing."""
    return [like(rows, where) for rows in split_by(group, n_groups)] if n_groups > 1 else [slice(None)]
