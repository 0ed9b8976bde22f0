"""One space for cells that were measured in different ways."""

from hypercell._core.modalities.joint import Joint, fit_joint
from hypercell._core.modalities.side import Side

__all__ = ["Joint", "Side", "fit_joint"]
