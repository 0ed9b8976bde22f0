"""Landmark spectral embedding (Keller-Ressel and Nargang 2020), refined against stress in few dimensions."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.linalg import orthogonal_procrustes

from hypercell import geometry
from hypercell._backend import Array, at_least, map_blocks, namespace, run_all, smallest
from hypercell._core.clusters import squared_distances
from hypercell._core.embed.stress import Descent
from hypercell._core.sampling import inliers
from hypercell._core.sizes import SUMMARY_CELLS

FEW_LANDMARKS = 400  # fewer estimate the leading directions worse than PCA does
RADII = (0.25, 0.7, 1.1, 1.6, 2.2)  # RMS radii to try; with all dimensions kept, more than the first loses neighbours
MAX_REACH = 5.0  # inputs are compressed past this scaled radius, and never get beyond 1.5 times it
LANDMARK_DESCENT, CELL_DESCENT = Descent(60, 45), Descent(15, 11)  # half as many steps leave a tenth more stress


@dataclass(frozen=True)
class SpectralEmbedding:
    """A map from input rows to the hyperboloid."""

    center: Array
    scale: float  # the square root of minus the curvature, in the input's units
    landmarks: Array  # centred and scaled
    projection: Array  # the Nyström matrix: from cosh(distances to the landmarks) to space coordinates
    positions: Array  # of the landmarks, on the hyperboloid
    descent: Descent
    reach: float = MAX_REACH

    def apply(self, x: Array) -> Array:
        """Embed rows, each on its own."""
        return map_blocks(self._place, x, width=len(self.landmarks), label="embedding")

    def _place(self, x: Array) -> Array:
        xp = namespace(x)
        targets = xp.sqrt(squared_distances(_compress((x - self.center) * self.scale, self.reach), self.landmarks))
        z = geometry.from_space(xp.cosh(targets) @ self.projection)
        return self.descent(z, self.positions, targets) if self.descent.n_steps else z

    def invert(self, z: Array) -> Array:
        """Find the input rows that are embedded at `z`. Needs all dimensions."""
        xp, goal = namespace(z), _unbend(z)
        scaled = goal
        for _ in range(8):  # in the input's axes the map is nearly the identity, so each step gains a digit
            reached = xp.cosh(xp.sqrt(squared_distances(scaled, self.landmarks))) @ self.projection
            scaled = scaled + goal - _unbend(geometry.from_space(reached))
        return scaled / self.scale + self.center

    def displace(self, x: Array, before: Array, after: Array) -> Array:
        """Move input rows `x` as their embedding moved from `before` to `after`. Needs all dimensions."""
        xp = namespace(x)
        start = _compress((x - self.center) * self.scale, self.reach) / self.scale + self.center
        return xp.where(xp.any(before != after, axis=1)[:, None], x + self.invert(after) - start, x)


def _unbend(z: Array) -> Array:
    return geometry.to_tangent(geometry.from_space(0 * z[0, 1:]), z)


def _compress(x: Array, reach: float = MAX_REACH) -> Array:
    """Bound the radius, so that far outliers stay where float64 can hold the hyperboloid."""
    xp = namespace(x)
    radius = at_least(xp.sqrt(xp.vecdot(x, x)), reach)[:, None]
    return x * ((1.5 - 0.5 * reach / radius) * reach / radius)


def _strain_solution(landmarks: np.ndarray, n_comps: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the landmarks' distances and the Nyström matrix, from the most negative eigenvalues of cosh(d)."""
    distances = np.sqrt(squared_distances(landmarks, landmarks))
    np.fill_diagonal(distances, 0)
    values, vectors = np.linalg.eigh(np.cosh(distances))
    rank = min(n_comps, int((values < 1e-9 * values[0]).sum()))
    vectors = vectors[:, :rank] * np.sign((vectors[:, :rank] ** 3).sum(0) + 1e-9 * vectors[0, :rank])
    return distances, np.pad(-vectors / np.sqrt(-values[:rank]), ((0, 0), (0, n_comps - rank)))


def _fit_full(x: np.ndarray, center: np.ndarray, scale: float, radius: float) -> SpectralEmbedding:
    axes = np.eye(x.shape[1]) * radius  # as landmarks, they serve better than cells do
    landmarks = _compress(np.vstack([axes, -axes]) * scale)
    distances, projection = _strain_solution(landmarks, x.shape[1])
    space = np.cosh(distances) @ projection
    rotation = orthogonal_procrustes(space, landmarks)[0]  # so that each coordinate follows one input column
    return SpectralEmbedding(
        center, scale, landmarks, projection @ rotation, geometry.from_space(space @ rotation), Descent(0)
    )


def _fit_few(x: np.ndarray, center: np.ndarray, scale: float, n_comps: int) -> SpectralEmbedding:
    landmarks = _compress((x[: max(FEW_LANDMARKS, 4 * n_comps)] - center) * scale)
    distances, projection = _strain_solution(landmarks, n_comps)
    positions = LANDMARK_DESCENT(geometry.from_space(np.cosh(distances) @ projection), None, distances)
    return SpectralEmbedding(center, scale, landmarks, projection, positions, CELL_DESCENT)


def _loss(model: SpectralEmbedding, x: np.ndarray) -> float:
    """Weigh the stress of a trial embedding against the neighbours that it keeps."""
    z = model.apply(x)
    true = np.sqrt(squared_distances(x, x)) * model.scale
    fitted = geometry.pairwise_distance(z, z)
    stress = np.sqrt(max(1 - np.vdot(true, fitted) ** 2 / (np.vdot(true, true) * np.vdot(fitted, fitted)), 1e-8))
    k = min(11, len(x))
    kept = (smallest(true, k)[:, 1:, None] == smallest(fitted, k)[:, None]).any(2).mean()
    return np.log(stress) - 2 * np.log(kept + 1e-3)  # neighbours count double, or curvature would cost them


def fit_spectral(sample: np.ndarray, n_comps: int, curvature: float | None) -> SpectralEmbedding:
    """Fit on a random sample of rows. `curvature` is for inputs scaled to an RMS radius of 1; None chooses it."""
    x = sample[inliers(sample)]
    center = x.mean(0)
    radius = float(np.sqrt(x.var(0).sum()))
    radii = RADII if curvature is None else (abs(curvature) ** 0.5,)
    if n_comps == x.shape[1]:
        return _fit_full(x, center, radii[0] / radius, radius)
    models = run_all(lambda size: _fit_few(x, center, size / radius, n_comps), radii, x)
    if len(models) == 1:
        return models[0]
    trial = x[-SUMMARY_CELLS // 3 :]  # the landmarks are the first rows
    return models[np.argmin(run_all(lambda model: _loss(model, trial), models, x))]
