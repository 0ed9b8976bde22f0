"""Taking results out, as new objects."""

from hypercell.get._comparisons import abundance, expression
from hypercell.get._corrected import corrected
from hypercell.get._imputed import imputed
from hypercell.get._markers import markers
from hypercell.get._metacells import metacells
from hypercell.get._populations import members, populations
from hypercell.get._reference import reference
from hypercell.get._samples import samples
from hypercell.get._trends import drivers, trends

__all__ = [
    "abundance",
    "corrected",
    "drivers",
    "expression",
    "imputed",
    "markers",
    "members",
    "metacells",
    "populations",
    "reference",
    "samples",
    "trends",
]
