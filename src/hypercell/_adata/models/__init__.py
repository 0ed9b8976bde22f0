"""What a result stores about how it was made: one class for each kind, behind one interface."""

from hypercell._adata.models.base import Extension, Model, Newcomers
from hypercell._adata.models.by_neighbors import Layout, Partition
from hypercell._adata.models.comparison import Comparison
from hypercell._adata.models.fields import Fields
from hypercell._adata.models.hierarchy import LEAVES, Hierarchy
from hypercell._adata.models.lineage import Branching
from hypercell._adata.models.spectral import Foreign, Spectral
from hypercell._adata.models.summary import NamedEncoder, Summary

__all__ = [
    "LEAVES",
    "Branching",
    "Comparison",
    "Extension",
    "Fields",
    "Foreign",
    "Hierarchy",
    "Layout",
    "Model",
    "NamedEncoder",
    "Newcomers",
    "Partition",
    "Spectral",
    "Summary",
]
