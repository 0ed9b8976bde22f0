"""t-SNE's repulsion: in the disk from all cells, through a grid; in more dimensions from negative samples."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import fft

from hypercell._backend import Array, at_least, is_numpy, like, namespace
from hypercell._core.clusters import squared_distances
from hypercell._core.layout.formulas import similarity
from hypercell._settings import n_threads

SPACING = 0.5  # of the grid, in kernel widths: coarser ones blur the repulsion between neighbours
MARGIN = 1.25  # the grid's side over the disk's: it wraps round, but the kernel has faded by then
NEGATIVES = 384  # random cells, drawn anew at each step


class Pushes(NamedTuple):
    """A factor, and either a grid of Σq with its squares to a unit of length, or negative samples as columns."""

    strength: Array
    sharpness: np.float32
    potential: Array
    scale: np.float32
    negatives: Array


def _nothing(cells: Array) -> Array:
    return namespace(cells).zeros((0, 0), dtype=cells.dtype, device=cells.device)


def _deposit(cells: Array, scale: np.float32, side: int) -> Array:
    if is_numpy(cells):
        from hypercell._core.layout.kernels import deposit

        return deposit(cells, scale, side)
    xp = namespace(cells)
    places = cells * float(scale) + side // 2
    ends = places.long()[:, :, None] + xp.arange(2, device=cells.device)
    along = 1 - (places[:, :, None] - ends).abs()
    corners = ends[:, 0, :, None] * side + ends[:, 1, None]
    shares = along[:, 0, :, None] * along[:, 1, None]
    # Sums of whole numbers are the same in any order, so a GPU may add them up as they come.
    totals = corners.new_zeros(side * side).index_add_(0, corners.reshape(-1), (shares * 2**24).long().reshape(-1))
    return totals.reshape(side, side) / 2**24


def _spectrum(side: int, cells: Array) -> Array:
    """Transform the kernel, sharpened by as much as depositing and interpolating blur it."""
    xp = namespace(cells)
    waves = xp.astype(xp.fft.fftfreq(side, device=cells.device), xp.float32)
    squares = (waves * (side * SPACING)) ** 2
    blur = xp.sinc(waves) ** 4
    transform = (fft if is_numpy(cells) else xp.fft).rfftn(similarity(squares[:, None] + squares, 1))
    return transform.real / blur[:, None] / blur[: side // 2 + 1]


@dataclass
class Repulsion:
    """Sums the kernel over the cells, in a form from which each can read its push, for the loss log Σ q."""

    cells: Array
    rng: np.random.Generator
    spectrum: Array = ()  # of the latest grid

    def __call__(self, width: float) -> Pushes:
        return self._from_grid(width) if self.cells.shape[1] == 2 else self._from_sample(width)

    def _from_sample(self, width: float) -> Pushes:
        cells, xp = self.cells, namespace(self.cells)
        size = min(NEGATIVES, len(cells))
        negatives, probes = (cells[like(self.rng.choice(len(cells), size, replace=False), cells)] for _ in range(2))
        kernel = similarity(squared_distances(probes, negatives), width**-2)
        total = xp.mean(xp.sum(kernel, axis=1)) - size / len(cells)  # less the cell itself
        strength = 1 / (width * at_least(total, 1e-3))
        return Pushes(strength, np.float32(width**-2), _nothing(cells), np.float32(0), xp.stack(list(negatives.T)))

    def _from_grid(self, width: float) -> Pushes:
        cells, xp = self.cells, namespace(self.cells)
        scale = np.float32(1 / (SPACING * width))
        side = fft.next_fast_len(int(2 * MARGIN * scale) + 6, real=True)
        density = _deposit(cells, scale, side)
        potential = self._convolve(density)
        total = xp.vecdot(xp.reshape(density, (-1,)), xp.reshape(potential, (-1,))) / len(cells) - 1
        strength = 1 / (2 * SPACING * at_least(total, 0.1))
        return Pushes(strength, np.float32(width**-2), potential, scale, _nothing(cells))

    def _convolve(self, density: Array) -> Array:
        if len(self.spectrum) != len(density):
            self.spectrum = _spectrum(len(density), density)
        if not is_numpy(density):
            xp = namespace(density)
            return xp.fft.irfftn(xp.fft.rfftn(density) * self.spectrum, s=density.shape, axes=(0, 1)).contiguous()
        workers = max(n_threads() // 2, 1) if len(density) > 200 else 1  # the other threads are busy with the pulls
        waves = fft.rfft2(density, workers=workers)
        waves *= self.spectrum
        return fft.irfft2(waves, density.shape, workers=workers, overwrite_x=True)
