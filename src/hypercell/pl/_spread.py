"""Moving labels and markers apart."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.text import Text

MAX_NUDGES = 500


def spread_labels(ax: Axes, labels: list[Text]) -> None:
    """Outline labels and move them off each other, with a line to their place if they have left it."""
    from adjustText import adjust_text
    from matplotlib.patheffects import withStroke

    for label in labels:
        label.set_path_effects(label.get_path_effects() or [withStroke(linewidth=2, foreground="white")])
    if len(labels) > 1 and ax.name != "3d":
        ax.apply_aspect()
        state = np.random.get_state()  # noqa: NPY002  (adjustText draws from the global generator)
        np.random.seed(0)  # noqa: NPY002
        line = {"arrowstyle": "-", "color": "0.3", "linewidth": 0.5}
        forces = {
            "force_text": (0.5, 1.0),
            "force_explode": (0, 0),
            "force_pull": (0.002, 0.002),
            "expand": (1.05, 1.15),
        }
        adjust_text(labels, ax=ax, iter_lim=500, min_arrow_len=6, arrowprops=line, **forces)
        np.random.set_state(state)  # noqa: NPY002


def spread_markers(ax: Axes, points: np.ndarray, areas: np.ndarray, *, in_disk: bool) -> np.ndarray:
    """Nudge round markers apart until none covers another. The larger of two gives way less."""
    from scipy.spatial import KDTree

    ax.apply_aspect()
    radii = np.sqrt(areas) / 2 * ax.figure.dpi / 72
    places = ax.transData.transform(points) + np.random.default_rng(0).normal(size=points.shape) * 1e-3
    center, rim = ax.transData.transform([(0, 0), (1, 0)])
    for _ in range(MAX_NUDGES):
        if in_disk:
            reach = np.linalg.norm(places - center, axis=1) / np.maximum(rim[0] - center[0] - radii, 1)
            places = center + (places - center) / np.maximum(reach, 1)[:, None]
        a, b = KDTree(places).query_pairs(2 * radii.max(), output_type="ndarray").T
        gaps = places[a] - places[b]
        lengths = np.linalg.norm(gaps, axis=1)
        if not (lengths < radii[a] + radii[b]).any():
            break
        pushes = gaps * (np.maximum(1.05 * (radii[a] + radii[b]) / lengths - 1, 0) / (areas[a] + areas[b]))[:, None]
        np.add.at(places, a, 0.7 * pushes * areas[b, None])
        np.add.at(places, b, -0.7 * pushes * areas[a, None])
    return ax.transData.inverted().transform(places)
