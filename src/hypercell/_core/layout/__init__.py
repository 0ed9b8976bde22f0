"""The one layout optimiser, and the maps made with it."""

from hypercell._core.layout.maps import N_NEIGHBORS, draw_map, placing_width
from hypercell._core.layout.placing import place

__all__ = ["N_NEIGHBORS", "draw_map", "place", "placing_width"]
