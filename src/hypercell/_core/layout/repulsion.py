"""t-SNE's repulsion: in the disk from all cells, through a grid; in more dimensions from a random crowd."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy import fft

from hypercell._backend import Array, at_least, is_numpy, like, namespace, segment_sum
from hypercell._core.clusters import squared_distances
from hypercell._core.layout.formulas import similarity
from hypercell._settings import n_threads

SPACING = 0.55  # of the grid, in kernel widths: coarser ones blur the repulsion between neighbours
MARGIN = 1.25  # the grid's side over the disk's: it wraps round, but the kernel has faded by then
CROWD = 384  # cells, drawn anew at each step


class Repulsion(NamedTuple):
    """A factor, and either a grid of Σq with its squares to a unit of length, or a crowd with a cell to a column."""

    strength: Array
    potential: Array
    scale: np.float32
    crowd: Array


def locate(cells: Array, scale: np.float32, side: int) -> tuple[Array, Array, Array]:
    """Give each cell's square in the flattened grid, and its two shares of the way across it."""
    places = cells * float(scale) + side // 2
    corners = places.long()
    return corners[:, 0] * side + corners[:, 1], *(places - corners).T


def _deposit(cells: Array, scale: np.float32, side: int) -> Array:
    if is_numpy(cells):
        from hypercell._core.layout.kernels import deposit

        return deposit(cells, scale, side)
    xp, (corner, x, y) = namespace(cells), locate(cells, scale, side)
    shares = xp.concat([(1 - x) * (1 - y), (1 - x) * y, x * (1 - y), x * y])
    corners = xp.concat([corner, corner + 1, corner + side, corner + side + 1])
    return segment_sum(shares, corners, side * side).reshape(side, side)


@lru_cache(1)
def _spectrum(side: int) -> np.ndarray:
    """Transform the kernel, sharpened by as much as depositing and interpolating blur it."""
    steps = (fft.fftfreq(side, 1 / side).astype(np.float32) * np.float32(SPACING)) ** 2
    blur = np.sinc(fft.fftfreq(side).astype(np.float32)) ** 4
    return fft.rfft2(similarity(steps[:, None] + steps, 1)).real / blur[:, None] / blur[: side // 2 + 1]


def repel(cells: Array, width: float, rng: np.random.Generator) -> Repulsion:
    """Sum the kernel over the cells, in a form from which each can read its push, for the loss log Σ q."""
    xp, (n, n_dims) = namespace(cells), cells.shape
    nothing, scale = xp.zeros((0, 0), dtype=cells.dtype, device=cells.device), np.float32(1 / (SPACING * width))
    if n_dims != 2:
        crowd, probes = (cells[like(rng.choice(n, min(CROWD, n), replace=False), cells)] for _ in range(2))
        total = xp.mean(xp.sum(similarity(squared_distances(probes, crowd), width**-2), axis=1)) - len(crowd) / n
        return Repulsion(1 / (width * at_least(total, 1e-3)), nothing, scale, xp.stack(list(crowd.T)))
    side = fft.next_fast_len(int(2 * MARGIN * scale) + 6, real=True)
    density = _deposit(cells, scale, side)
    if is_numpy(cells):
        workers = n_threads() if side > 200 else 1
        spectrum = fft.rfft2(density, workers=workers) * _spectrum(side)
        potential = fft.irfft2(spectrum, density.shape, workers=workers, overwrite_x=True)
    else:
        potential = xp.fft.irfftn(xp.fft.rfftn(density) * like(_spectrum(side), cells), s=density.shape, axes=(0, 1))
    total = xp.vecdot(xp.reshape(density, (-1,)), xp.reshape(potential, (-1,))) / n - 1
    return Repulsion(
        1 / (2 * SPACING * at_least(total, 0.1)),
        potential.contiguous() if not is_numpy(cells) else potential,
        scale,
        nothing,
    )
