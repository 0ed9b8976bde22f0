"""k-means: cheap summaries of a cloud, for the fits to work on."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from hypercell._backend import Array, at_least, map_blocks, namespace, segment_sum

WHITENING = 0.5  # the power by which a direction's noise counts against it; at 1, a quiet one would decide alone
LLOYD_STEPS = 4  # a summary needs even pieces, not the best ones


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


def count_nearest(x: np.ndarray, centers: np.ndarray) -> np.ndarray:
    """Count the rows that are nearest to each centre."""
    return np.bincount(nearest_center(x, centers), minlength=len(centers))


def group_centers(x: Array, group: Array, n_groups: int) -> tuple[Array, Array]:
    """Return each group's mean and size."""
    sizes = segment_sum(namespace(x).ones_like(x[:, 0]), group, n_groups)
    return segment_sum(x, group, n_groups) / at_least(sizes, 1.0)[:, None], sizes


def lloyd(x: Array, centers: Array, n_steps: int = LLOYD_STEPS) -> tuple[Array, Array]:
    """Improve `centers` by k-means steps, and return them with each row's centre."""
    for _ in range(n_steps):
        group = nearest_center(x, centers)
        means, sizes = group_centers(x, group, centers.shape[0])
        centers = namespace(x).where(sizes[:, None] > 0, means, centers)
    return centers, group


def principal_axes(v: np.ndarray) -> np.ndarray:
    """Return the principal axes of the rows of `v` as columns, the longest first."""
    centered = v - v.mean(0)
    return np.linalg.eigh(centered.T @ centered)[1][:, ::-1]


def whitening(residuals: np.ndarray) -> np.ndarray:
    """Give the matrix that discounts each direction by its noise, though not so far as to make the noise white."""
    values, axes = np.linalg.eigh(residuals.T.astype(float) @ residuals)
    relative = np.maximum(values, 0) / (values.mean() + 1e-300) + 0.1  # or a constant direction would count without end
    return (axes * relative ** (-WHITENING / 2)).astype(residuals.dtype)


@dataclass(frozen=True)
class Clusters:
    """A cloud on the host, cut into pieces."""

    centers: np.ndarray
    member: np.ndarray  # each row's piece
    residuals: np.ndarray  # each row less its centre

    @classmethod
    def of(cls, x: np.ndarray, most: int, least_size: int, rng: np.random.Generator) -> Clusters:
        """Make up to `most` pieces, of at least `least_size` rows on average."""
        from hypercell._core.seeding import spread_out

        n_clusters = int(np.clip(len(x) // least_size, 1, most))
        seeds = spread_out(np.require(x, requirements=["C", "W"]), rng.random(n_clusters - 1))
        centers, member = lloyd(x, x[seeds])
        used, member = np.unique(member, return_inverse=True)
        return cls(centers[used], member, x - centers[used][member])

    @property
    def shares(self) -> np.ndarray:
        """Each piece's share of the rows."""
        return np.bincount(self.member) / len(self.member)

    @property
    def variance(self) -> float:
        """The mean squared distance of a row from its centre, kept above zero for clouds of variance about 1."""
        return max(float(np.vecdot(self.residuals, self.residuals).mean()), 1e-4)
