"""Aligning batches: by one loss over their populations, or by Hyperbolic Procrustes Analysis as published."""

from hypercell._core.align.field import Bending
from hypercell._core.align.model import Alignment
from hypercell._core.align.multilevel import Fit, fit_multilevel
from hypercell._core.align.published import STEPS, fit_published

__all__ = ["STEPS", "Alignment", "Bending", "Fit", "fit_multilevel", "fit_published"]
