"""Tools. Each works in place, and leaves `adata` unchanged if it fails."""

from hypercell.tl._abundance import abundance
from hypercell.tl._align_modalities import align_modalities
from hypercell.tl._distr_reduction import distr_reduction
from hypercell.tl._expression import expression
from hypercell.tl._hierarchy import hierarchy
from hypercell.tl._hpa_align import hpa_align
from hypercell.tl._hyperbolic_embed import hyperbolic_embed
from hypercell.tl._lineage import lineage
from hypercell.tl._poincare_map import poincare_map
from hypercell.tl._project import project
from hypercell.tl._roots import pseudotime, recenter

__all__ = [
    "abundance",
    "align_modalities",
    "distr_reduction",
    "expression",
    "hierarchy",
    "hpa_align",
    "hyperbolic_embed",
    "lineage",
    "poincare_map",
    "project",
    "pseudotime",
    "recenter",
]
