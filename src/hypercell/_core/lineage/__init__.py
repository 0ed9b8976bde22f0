"""Time from a root, the tree that it spans, and trends along that."""

from hypercell._core.lineage.fit import fit_lineage
from hypercell._core.lineage.model import Course, Lineage
from hypercell._core.lineage.tree import Tree

__all__ = ["Course", "Lineage", "Tree", "fit_lineage"]
