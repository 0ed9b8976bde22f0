"""Plots. Those that show cells are drawn by scanpy, and take its options."""

from hypercell.pl._abundance import abundance
from hypercell.pl._alignment import alignment
from hypercell.pl._expression import expression
from hypercell.pl._hierarchy import hierarchy
from hypercell.pl._interactive import interactive
from hypercell.pl._markers import markers
from hypercell.pl._poincare import poincare
from hypercell.pl._prototypes import prototypes
from hypercell.pl._samples import composition, samples
from hypercell.pl._trends import cascade, trends

__all__ = [
    "abundance",
    "alignment",
    "cascade",
    "composition",
    "expression",
    "hierarchy",
    "interactive",
    "markers",
    "poincare",
    "prototypes",
    "samples",
    "trends",
]
