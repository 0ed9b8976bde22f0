"""What a result stores about how it was made: one class for each kind, behind one interface."""

from hypercell._adata.models.base import Extension, Model, Newcomers
from hypercell._adata.models.fields import Fields
from hypercell._adata.models.guided import Layout, Partition
from hypercell._adata.models.hierarchy import LEAVES, Hierarchy
from hypercell._adata.models.lineage import Branching
from hypercell._adata.models.spectral import Foreign, Spectral
from hypercell._adata.models.summary import Summary, Way

__all__ = [
    "LEAVES",
    "Branching",
    "Extension",
    "Fields",
    "Foreign",
    "Hierarchy",
    "Layout",
    "Model",
    "Newcomers",
    "Partition",
    "Spectral",
    "Summary",
    "Way",
]
