"""Moving labels, markers and panels apart."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.text import Text

MAX_NUDGES = 500
LABEL_PLACES = 101  # that a label may try, along each side of its panel
PANEL_GAP = 0.1  # inches


def spread_labels(ax: Axes, labels: list[Text], cells: np.ndarray | None = None, margin: float = 0) -> None:
    """Outline labels, and move each to the nearest free place, with a line back if that is far.

    A free place covers no other label, and is at least `margin` points away from any of the `cells`.
    """
    from matplotlib.patheffects import withStroke

    for label in labels:
        label.set_path_effects(label.get_path_effects() or [withStroke(linewidth=2, foreground="white")])
    if ax.name == "3d" or not labels:
        return
    ax.apply_aspect()
    frame = ax.get_window_extent().get_points()
    to_data = ax.transData.inverted().transform
    steps = np.linspace(-0.5, 0.5, LABEL_PLACES) * np.ptp(frame, axis=0).max()
    moves = np.stack(np.meshgrid(steps, steps), axis=-1).reshape(-1, 1, 2)
    moves = moves[np.argsort(np.linalg.norm(moves[:, 0], axis=1), kind="stable")]
    taken = np.zeros((0, 2, 2))
    dots = np.zeros((0, 2)) if cells is None else ax.transData.transform(cells[:: len(cells) // 400 + 1])
    pad = margin * ax.figure.dpi / 72
    for label in labels:
        boxes = label.get_window_extent().padded(1).get_points() + moves
        overlaps = ((boxes[:, None, 0] < taken[:, 1]) & (boxes[:, None, 1] > taken[:, 0])).all(2).sum(1)
        outside = ((boxes[:, 0] < frame[0]) | (boxes[:, 1] > frame[1])).any(1)
        covered = ((boxes[:, None, 0] - pad < dots) & (boxes[:, None, 1] + pad > dots)).all(2).any(1)
        best = np.argmin(4 * overlaps + 2 * outside + covered)
        taken = np.vstack([taken, boxes[best][None]])
        home = label.get_position()
        label.set_position(tuple(to_data(ax.transData.transform(home) + moves[best, 0])))
        edge = ax.transData.transform(home).clip(*boxes[best])
        if np.linalg.norm(edge - ax.transData.transform(home)) > np.ptp(boxes[best, :, 1]) / 2:
            ax.plot(*np.transpose([home, to_data(edge)]), color="0.3", linewidth=0.5, scalex=False, scaley=False)


def spread_panels(panels: list[Axes]) -> None:
    """Enlarge the figure, and move its panels apart, until no legend or caption reaches the next one."""
    figure = panels[0].get_figure(root=True)
    assert figure is not None
    inches = figure.get_size_inches()
    slots = np.array([ax.get_position(original=True).get_points() for ax in figure.axes]) * inches
    extents = np.array([ax.get_tightbbox().get_points() for ax in figure.axes]) / figure.dpi  # type: ignore[union-attr]
    own = np.array([ax in panels for ax in figure.axes])  # the others are colour bars
    for axis in (0, 1):
        for start in np.unique(slots[own, 0, axis].round(3))[:0:-1]:
            later = slots[:, 0, axis] > start - 1e-3
            overlap = max(extents[~later, 1, axis].max() + PANEL_GAP - extents[later, 0, axis].min(), 0)
            slots[later, :, axis] += overlap
            extents[later, :, axis] += overlap
            inches[axis] += overlap
    figure.set_size_inches(*inches)
    for ax, slot in zip(figure.axes, slots / inches, strict=True):
        ax.set_position((*slot[0], *(slot[1] - slot[0])))
        ax.set_in_layout(True)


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
        overlaps = np.maximum(1.05 * (radii[a] + radii[b]) / lengths - 1, 0)
        pushes = gaps * (overlaps / (areas[a] + areas[b]))[:, None]
        np.add.at(places, a, 0.7 * pushes * areas[b, None])
        np.add.at(places, b, -0.7 * pushes * areas[a, None])
    return ax.transData.inverted().transform(places)
