"""Finding the rotation between two frames without labels or paired cells: the one with the cheapest transport."""

from __future__ import annotations

import numpy as np

from hypercell._backend import run_all
from hypercell._core.clusters import principal_axes, squared_distances
from hypercell._core.rotation.matching import Landmarks, couple_centers
from hypercell._core.sizes import N_COMPS, SUMMARY_CELLS

LANDMARKS = 45  # with more, the plans follow noise
N_STARTS = 96  # random orientations of the three leading axes
N_FINALISTS = 8  # of them are followed into all dimensions
N_SEARCHES = 7  # on different landmarks: wrong rotations differ from search to search, and the right one recurs


def _orthogonal(matrices: np.ndarray) -> np.ndarray:
    left, _, right = np.linalg.svd(matrices)
    return left @ right


def _procrustes(batch: Landmarks, plans: np.ndarray, reference: Landmarks, n_dims: int) -> np.ndarray:
    return _orthogonal(batch.centers[:, :n_dims].T @ plans @ reference.centers[:, :n_dims])


def _refine(batch: Landmarks, reference: Landmarks, rotations: np.ndarray, schedule: list[int]) -> np.ndarray:
    """Alternate plans and rotations, in ever more dimensions. Return the rotations, the best first."""
    for n_dims in schedule:
        plans, prices = couple_centers(batch.centers[:, : rotations.shape[-1]] @ rotations, batch, reference)
        rotations = _procrustes(batch, plans, reference, n_dims)
    return rotations[np.argsort(prices)]


def _search(v: np.ndarray, reference: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Find a rotation between two clouds that are in their own principal axes."""
    n_dims = v.shape[1]
    own, other = (Landmarks.of(cloud, LANDMARKS, rng) for cloud in (v, reference))
    rotations = _orthogonal(rng.normal(size=(N_STARTS, min(3, n_dims), min(3, n_dims))))
    rotations = _refine(own, other, rotations, [min(k, n_dims) for k in (3, 3, 3, 4, 4, 5, 6, 7, 8, 10, 12, 12)])
    schedule = [min(k, n_dims) for k in (12, 12, 16, 16, 20, 25, 35)] + [n_dims] * 8
    rotations = _refine(own, other, rotations[:N_FINALISTS], schedule)
    flips = 1 - 2 * np.eye(min(n_dims, N_COMPS) + 1, n_dims, -1)[:, None]  # the winner, and it with an axis reversed
    return _refine(own, other, rotations[0] * flips, [n_dims] * 8)[0]


def find_rotation(v: np.ndarray, reference: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Find the orthogonal matrix that lays the cloud `v` on `reference`, once both are centred and scaled alike."""
    axes = [principal_axes(cloud) for cloud in (v, reference)]
    clouds = [
        (cloud[:SUMMARY_CELLS] - cloud.mean(0)) @ frame for cloud, frame in zip((v, reference), axes, strict=True)
    ]
    own, other = (cloud / np.sqrt(cloud.var(0).sum() + 1e-300) for cloud in clouds)
    rotations = np.array(run_all(lambda generator: _search(own, other, generator), rng.spawn(N_SEARCHES), v))
    moved = (own @ rotations).reshape(N_SEARCHES, -1)
    gaps = np.sqrt(squared_distances(moved, moved))
    majority = np.argsort(gaps[gaps.sum(1).argmin()])[: N_SEARCHES // 2 + 1]
    return axes[0] @ _orthogonal(rotations[majority].sum(0)) @ axes[1].T
