"""The hyperbolic parts of a panel: the boundary, rings of equal distance, and geodesics."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from hypercell import geometry

if TYPE_CHECKING:
    from matplotlib.axes import Axes

RINGS = (1, 2, 3)  # geodesic radii; further ones merge with the boundary
ARC_POINTS = 17
LIMIT = 1.05  # leaves room for markers at the boundary


def draw_lines(ax: Axes, lines: Any, **style: Any) -> None:
    """Draw lines through points of the disk or ball."""
    from matplotlib.collections import LineCollection
    from mpl_toolkits.mplot3d.art3d import Line3DCollection

    ax.add_collection((Line3DCollection if ax.name == "3d" else LineCollection)(list(lines), **style), autolim=False)


def draw_disk(ax: Any, n_dims: int, rings: dict[float, str] | None = None) -> None:
    """Draw the boundary, and rings with their labels. A ball gets three great circles, and rings round its equator."""
    angles = np.linspace(0, 2 * np.pi, 241)
    circle = np.stack([np.cos(angles), np.sin(angles), 0 * angles][:n_dims], axis=1)
    rims = [np.roll(circle, turn, axis=1) for turn in range(1 if n_dims == 2 else 3)]
    draw_lines(ax, np.array(rims), color="0.3" if n_dims == 2 else "0.6", linewidth=0.8, zorder=0, label="_boundary")
    rings = dict.fromkeys(np.tanh(np.array(RINGS) / 2), "") if rings is None else rings
    if rings:
        draw_lines(ax, [radius * circle for radius in rings], color="0.85", linewidth=0.5, zorder=0, label="_rings")
    for radius, label in rings.items():
        if label:
            ax.text(*(radius * circle[150]), label, color="0.4", size="x-small", ha="center", va="center", clip_on=True)
    ax.set(**{f"{axis}lim": (-LIMIT, LIMIT) for axis in "xyz"[:n_dims]})
    if n_dims == 2:
        ax.set_aspect("equal")
    else:
        ax.set_box_aspect((1, 1, 1), zoom=1.5)
        ax.set_axis_off()


def draw_geodesics(ax: Axes, starts: np.ndarray, ends: np.ndarray, **style: Any) -> None:
    """Join pairs of Lorentz points by their geodesics."""
    arcs = geometry.geodesic(starts[:, None], ends[:, None], np.linspace(0, 1, ARC_POINTS)[:, None])
    draw_lines(ax, geometry.to_ball(arcs), zorder=0.5, rasterized=True, label="_edges", **style)


def draw_markers(ax: Any, points: np.ndarray, areas: np.ndarray) -> None:
    """Mark points of the ball with circles that let the cells show through."""
    ax.scatter(*points.T, s=areas, c="#ffffff99", edgecolors="black", linewidths=0.5, label="_prototypes")


def draw_backdrop(ax: Any, points: np.ndarray, area: float) -> None:
    """Draw a reference's cells, in grey, under all else."""
    ax.scatter(*points.T, s=area, c="0.87", marker=".", linewidths=0, zorder=0.2, rasterized=True, label="_reference")


def draw_novel(ax: Any, points: np.ndarray, area: float, colors: Any) -> None:
    """Cross the cells that the reference does not cover, which lie only where the least unlike cells are."""
    ax.scatter(*points.T, s=area, c=colors, marker="x", linewidths=0.5, rasterized=True, label="_novel")
    caption(ax, f"\N{MULTIPLICATION SIGN} not in the reference ({len(points)} cells)")


def draw_root(ax: Any, point: np.ndarray) -> None:
    """Mark the root with a star."""
    ax.scatter(*point.T, s=110, marker="*", c="white", edgecolors="black", linewidths=0.8, zorder=4, label="_root")


def enlarge(ax: Axes, corners: np.ndarray, ball: np.ndarray) -> None:
    """Show only a square of the disk, with an inset that has all of it."""
    ax.set(xlim=corners[:, 0], ylim=corners[:, 1])
    inset: Any = ax.inset_axes((0, 0, 0.22, 0.22), xticks=[], yticks=[], label="_inset")
    inset.scatter(*ball[:: len(ball) // 5000 + 1].T, s=0.3, c="0.6", linewidths=0, rasterized=True)
    inset.plot(corners[[0, 1, 1, 0, 0], 0], corners[[0, 0, 1, 1, 0], 1], color="black", linewidth=0.8)
    draw_disk(inset, 2, {})
    inset.spines[:].set_visible(False)


def caption(ax: Any, text: str) -> None:
    """Write a line under a panel."""
    getattr(ax, "text2D", ax.text)(0.5, -0.01, text, transform=ax.transAxes, ha="center", va="top", size="small")
