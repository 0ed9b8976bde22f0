"""Taking results out, as new objects."""

from hypercell.get._corrected import corrected
from hypercell.get._imputed import imputed
from hypercell.get._metacells import metacells
from hypercell.get._populations import abundance, populations
from hypercell.get._reference import reference
from hypercell.get._trends import drivers, trends

__all__ = ["abundance", "corrected", "drivers", "imputed", "metacells", "populations", "reference", "trends"]
