"""Distributional reduction (Van Assel et al. 2024): prototypes and their positions, by Gromov-Wasserstein."""

from hypercell._core.reduce.affinities import AFFINITIES, SPECTRAL
from hypercell._core.reduce.bounds import allot, default_bounds
from hypercell._core.reduce.model import KERNELS, Model, grid
from hypercell._core.reduce.solver import Request, reduce

__all__ = ["AFFINITIES", "KERNELS", "SPECTRAL", "Model", "Request", "allot", "default_bounds", "grid", "reduce"]
