"""Taking results out, as new objects."""

from hypercell.get._corrected import corrected
from hypercell.get._metacells import metacells

__all__ = ["corrected", "metacells"]
