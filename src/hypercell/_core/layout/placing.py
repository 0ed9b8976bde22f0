"""Putting new cells on a finished map."""

from __future__ import annotations

from hypercell._backend import Array, map_blocks, namespace
from hypercell._core.layout.formulas import similarity
from hypercell._core.neighbors import Neighbors, entropic_weights
from hypercell.geometry.lorentz import normalize, pairwise_cosh


def place(near: Neighbors, positions: Array, width: float) -> Array:
    """Put new cells, each on its own, where their neighbours are densest on a frozen map of Lorentz `positions`."""
    xp = namespace(positions)

    def mode(indices: Array, distances: Array) -> Array:
        weights = xp.astype(entropic_weights(distances), xp.float64)
        theirs = positions[indices]
        chords = 2 * (pairwise_cosh(theirs, theirs) - 1)
        best = xp.argmin((xp.log1p(chords / width**2) @ weights[..., None])[..., 0], axis=1)
        here = theirs[xp.arange(len(best), device=best.device), best]
        for _ in range(5):  # mean shift
            chords = 2 * (pairwise_cosh(here[:, None], theirs) - 1)
            here = normalize(((weights[:, None] * similarity(chords, width**-2)) @ theirs)[:, 0])
        return here

    return map_blocks(mode, near.indices, near.distances, width=near.indices.shape[1] ** 2)
