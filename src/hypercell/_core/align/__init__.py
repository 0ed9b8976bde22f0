"""Hyperbolic Procrustes analysis: as published, and in its multilevel form."""

from hypercell._core.align.model import Alignment
from hypercell._core.align.multilevel import fit_multilevel, sample_size
from hypercell._core.align.published import STEPS, fit_published

__all__ = ["STEPS", "Alignment", "fit_multilevel", "fit_published", "sample_size"]
