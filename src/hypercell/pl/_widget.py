"""The state that the interactive disk shares with its script. Importing this module imports anywidget."""

from __future__ import annotations

from pathlib import Path

import anywidget
import numpy as np
import traitlets


class Disk(anywidget.AnyWidget):
    """Arrays are little-endian bytes."""

    _esm = Path(__file__).with_name("disk.js")
    points, colors, order, values, lassoed = (traitlets.Bytes().tag(sync=True) for _ in range(5))
    columns, names, legend = (traitlets.List[object]().tag(sync=True) for _ in range(3))
    pixels = traitlets.Int().tag(sync=True)

    @property
    def selection(self) -> np.ndarray:
        """Whether each cell is in the latest lasso."""
        return np.isin(np.arange(len(self.names)), np.frombuffer(self.lassoed, "<u4"))
