"""Putting new cells on a finished map."""

from __future__ import annotations

from hypercell._backend import Array, map_blocks, namespace, take
from hypercell._core.layout.formulas import similarity
from hypercell._core.neighbors import Neighbors, entropic_weights
from hypercell.geometry.lorentz import normalize, pairwise_cosh


def place(near: Neighbors, positions: Array, width: float) -> Array:
    """Put new cells, each on its own, where their neighbours are densest on a frozen map of Lorentz `positions`."""
    xp = namespace(positions)

    def mode(indices: Array, distances: Array) -> Array:
        weights = xp.astype(entropic_weights(distances), xp.float64)
        theirs = take(positions, indices)
        costs = xp.log1p(xp.astype((pairwise_cosh(theirs, theirs) - 1) * (2 / width**2), xp.float32))
        best = xp.argmin((costs @ xp.astype(weights, xp.float32)[..., None])[..., 0], axis=1)
        here = theirs[xp.arange(len(best), device=best.device), best]
        for _ in range(5):  # mean shift
            chords = 2 * (pairwise_cosh(here[:, None], theirs) - 1)
            here = normalize(((weights[:, None] * similarity(chords, width**-2)) @ theirs)[:, 0])
        return here

    return map_blocks(mode, near.indices, near.distances, width=near.indices.shape[1] ** 2)
