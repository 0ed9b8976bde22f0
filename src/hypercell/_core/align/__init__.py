"""Hyperbolic Procrustes analysis: as published, and in its multilevel form."""

from hypercell._core.align.batch import Batch
from hypercell._core.align.model import Alignment
from hypercell._core.align.multilevel import fit_multilevel, sample_size
from hypercell._core.align.published import STEPS, fit_published
from hypercell._core.align.selection import is_selection

__all__ = ["STEPS", "Alignment", "Batch", "fit_multilevel", "fit_published", "is_selection", "sample_size"]
