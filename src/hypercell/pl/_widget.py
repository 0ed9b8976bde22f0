"""The state that the interactive disk shares with its script. Importing this module imports anywidget."""

from __future__ import annotations

import json
from base64 import b64encode
from os import PathLike
from pathlib import Path
from typing import Any

import anywidget
import numpy as np
import traitlets

SCRIPT = Path(__file__).with_name("disk.js")
ARRAYS = "points", "colors", "order", "values", "lassoed"
PLAIN = "columns", "names", "legend", "title", "pixels", "view", "token"


class Disk(anywidget.AnyWidget):
    """The interactive disk. `view` is where its centre was dragged to, and its turn: (x, y, angle)."""

    _esm = SCRIPT
    points, colors, order, values, lassoed = (traitlets.CBytes().tag(sync=True) for _ in ARRAYS)  # little-endian
    columns, names, legend, view = (traitlets.List[object]().tag(sync=True) for _ in range(4))
    title, token = (traitlets.Unicode().tag(sync=True) for _ in range(2))
    pixels = traitlets.Int().tag(sync=True)
    picture = traitlets.Bytes()

    @property
    def selection(self) -> np.ndarray:
        """Whether each cell is in the latest lasso."""
        return np.isin(np.arange(len(self.names)), np.frombuffer(self.lassoed, "<u4"))

    def save(self, path: str | PathLike) -> None:
        """Write one HTML file that shows the disk as it is now, and needs neither Python nor a network."""
        arrays = {name: b64encode(getattr(self, name)).decode() for name in ARRAYS}
        data = json.dumps([{name: getattr(self, name) for name in PLAIN}, arrays]).replace("<", "\\u003c")
        page = '<!doctype html><meta charset="utf-8"><title>Poincaré disk</title><body><script type="module">\n'
        Path(path).write_text(f"{page}{SCRIPT.read_text('utf-8')}\nstandAlone(...{data});\n</script>\n", "utf-8")

    def _ipython_display_(self, **_: Any) -> None:
        """Show the widget, and a picture that the widget hides for as long as it is alive."""
        from IPython.display import display

        data, metadata = self._repr_mimebundle_()  # type: ignore[misc]
        display(data | {"text/plain": "The interactive disk needs a running kernel."}, metadata=metadata, raw=True)
        png = b64encode(self.picture).decode()
        image = f'<img class="{self.token}" alt="The Poincaré disk" src="data:image/png;base64,{png}">'
        display({"text/html": image, "image/png": png}, raw=True)
