"""Time from a root, the tree that it spans, and trends along that."""

from hypercell._core.lineage.model import Course, Lineage
from hypercell._core.lineage.paths import SAMPLE_SIZE
from hypercell._core.lineage.tree import Tree, fit_lineage

__all__ = ["SAMPLE_SIZE", "Course", "Lineage", "Tree", "fit_lineage"]
