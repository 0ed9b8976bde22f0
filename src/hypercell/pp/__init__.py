"""Preparing data, and neighbours for scanpy's graph tools."""

from hypercell.pp._arcsinh import arcsinh
from hypercell.pp._merge_cohorts import merge_cohorts
from hypercell.pp._neighbors import neighbors
from hypercell.pp._to_lorentz import to_lorentz

__all__ = ["arcsinh", "merge_cohorts", "neighbors", "to_lorentz"]
