"""Points together with their geometry."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from hypercell import geometry
from hypercell._backend import Array, like, map_blocks, namespace, to_host
from hypercell._core.clusters import Clusters, group_centers, nearest_center, squared_distances
from hypercell._core.sizes import POPULATION_CELLS
from hypercell.geometry.lorentz import normalize

HUB_POWER = 0.6  # labels transfer best from 0.5 to 0.75; at 1, noisy cells become the hubs


@dataclass(frozen=True)
class Cloud:
    """Rows of coordinates and their geometry: Lorentz coordinates if `hyperbolic`, else Euclidean."""

    points: Array
    hyperbolic: bool
    handicaps: Array | None = None  # factors on the squared distances to each row, in a search for neighbours

    def __len__(self) -> int:
        return self.points.shape[0]

    def __getitem__(self, rows: Array) -> Cloud:
        return Cloud(self.points[rows], self.hyperbolic)

    def conformal(self) -> tuple[Array, Array]:
        """Return float64 coordinates p and factors w, such that w w' ‖p − p'‖² is the squared chord."""
        xp = namespace(self.points)
        if self.hyperbolic:
            return geometry.to_ball(self.points), 1 + self.points[:, 0]
        p = xp.astype(self.points, xp.float64, copy=False)
        return p, xp.ones_like(p[:, 0])

    def without_hubs(self) -> Cloud:
        """Handicap rows by how quiet they are. In many dimensions, those with least noise are near to everything."""
        flat = to_host(self.flat())
        sample = flat[:: len(flat) // 4000 + 1]
        centers = Clusters.of(sample, 128, POPULATION_CELLS, np.random.default_rng(0)).centers
        member = nearest_center(flat, centers)
        noise = map_blocks(lambda v, of: ((v - centers[of]) ** 2).sum(1), flat, member, width=flat.shape[1])
        usual = np.median(noise) + 1e-30
        sizes = np.bincount(member)[member]
        left_out = (sizes / np.maximum(sizes - 1, 1)) ** 2  # a row draws its own centre near
        noise = np.where(sizes > 1, noise / usual * left_out, 1)
        handicaps = np.clip(noise + 0.1, 0, 10).astype(float) ** -HUB_POWER
        return replace(self, handicaps=like(handicaps, self.points))

    def flat(self) -> Array:
        """Return centred float32 coordinates, in the tangent space at the centroid if hyperbolic."""
        xp = namespace(self.points)
        x = self.points
        mean = xp.mean(x, axis=0, dtype=xp.float64)
        center = normalize(mean) if self.hyperbolic else mean

        def flatten(rows: Array) -> Array:
            return xp.astype(geometry.to_tangent(center, rows) if self.hyperbolic else rows - center, xp.float32)

        return map_blocks(flatten, x, width=x.shape[1])

    def pairwise(self, other: Cloud) -> Array:
        """Compute distances between all rows and all of `other`'s."""
        if self.hyperbolic:
            return geometry.pairwise_distance(self.points, other.points)
        (p, _), (q, _) = self.conformal(), other.conformal()
        return namespace(p).sqrt(squared_distances(p - q[0], q - q[0]))

    def centers(self, group: Array, n_groups: int) -> Cloud:
        """Find each group's mean, or its centroid on the hyperboloid."""
        xp = namespace(self.points)
        means = xp.astype(group_centers(self.points, group, n_groups)[0], xp.float64, copy=False)
        return Cloud(normalize(means) if self.hyperbolic else means, self.hyperbolic)

    def distance(self, a: Array, b: Array) -> Array:
        """Compute exact distances between the rows `a` and the rows `b`, which broadcast."""
        x, y = self.points[a], self.points[b]
        return geometry.distance(x, y) if self.hyperbolic else namespace(x).linalg.vector_norm(x - y, axis=-1)
