"""Distributional reduction (Van Assel et al. 2024): prototypes and their positions, by semi-relaxed Gromov-Wasserstein."""

from hypercell._core.reduce.affinities import AFFINITIES, LowRank, Sparse, make_affinity
from hypercell._core.reduce.model import KERNELS, Model
from hypercell._core.reduce.solver import Reduction, reduce

__all__ = ["AFFINITIES", "KERNELS", "LowRank", "Model", "Reduction", "Sparse", "make_affinity", "reduce"]
