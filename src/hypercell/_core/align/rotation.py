"""Finding the rotation between two frames without labels or paired cells."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from hypercell._core.align.matching import Landmarks, couple_centers
from hypercell._core.align.published import principal_axes

N_STARTS = 96  # random orientations of the three leading axes
N_FINALISTS = 8  # of them are followed into all dimensions
N_FLIPS = 16  # leading axes of the winner are tried reversed
STIFFNESS = 16.0  # nearly balanced transport: in an unknown frame, proportions are most of the evidence
COARSE, FINE = 40, 80  # landmarks for the search and for the final rotation


def random_rotations(count: int, n_dims: int, rng: np.random.Generator) -> np.ndarray:
    """Draw orthogonal matrices uniformly."""
    left, _, right = np.linalg.svd(rng.normal(size=(count, n_dims, n_dims)))
    return left @ right


def _procrustes(batch: Landmarks, plans: np.ndarray, reference: Landmarks, n_dims: int) -> np.ndarray:
    left, _, right = np.linalg.svd(batch.centers[:, :n_dims].T @ plans @ reference.centers[:, :n_dims])
    return left @ right


def _refine(batch: Landmarks, reference: Landmarks, turns: np.ndarray, schedule: list[int]) -> np.ndarray:
    """Alternate plans and rotations, in ever more dimensions. Return the rotations, the best first."""
    for n_dims in schedule:
        plans, prices = couple_centers(batch.centers[:, : turns.shape[-1]] @ turns, batch, reference, STIFFNESS)
        turns = _procrustes(batch, plans, reference, n_dims)
    return turns[np.argsort(prices)]


def find_rotation(v: np.ndarray, reference: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Find the orthogonal matrix that lays the cloud `v` on `reference`, once both are centred and scaled alike."""
    n_dims = v.shape[1]
    axes = [principal_axes(cloud) for cloud in (v, reference)]
    clouds = [(cloud - cloud.mean(0)) @ frame for cloud, frame in zip((v, reference), axes, strict=True)]
    clouds = [cloud / np.sqrt(cloud.var(0).sum() + 1e-300) for cloud in clouds]

    def summarize(most: int) -> list[Landmarks]:
        found = [Landmarks.of(cloud, most, rng) for cloud in clouds]
        return [replace(landmarks, spreads=landmarks.spreads / 2) for landmarks in found]  # for sharper plans

    (own, other), turns = summarize(COARSE), random_rotations(N_STARTS, min(3, n_dims), rng)
    turns = _refine(own, other, turns, [min(k, n_dims) for k in (3, 3, 3, 4, 4, 5, 6, 7, 8, 10, 12, 12)])
    own, other = summarize(FINE)
    turns = _refine(
        own, other, turns[:N_FINALISTS], [min(k, n_dims) for k in (12, 12, 16, 16, 20, 25, 35, *[n_dims] * 8)]
    )
    flips = 1 - 2 * np.eye(min(n_dims, N_FLIPS) + 1, n_dims, -1)[:, None]
    return axes[0] @ _refine(own, other, turns[0] * flips, [n_dims] * 8)[0] @ axes[1].T
