"""Plots. They are drawn by scanpy, and take its options."""

from hypercell.pl._abundance import abundance
from hypercell.pl._alignment import alignment
from hypercell.pl._hierarchy import hierarchy
from hypercell.pl._interactive import interactive
from hypercell.pl._poincare import poincare
from hypercell.pl._prototypes import prototypes
from hypercell.pl._trends import cascade, trends

__all__ = ["abundance", "alignment", "cascade", "hierarchy", "interactive", "poincare", "prototypes", "trends"]
