"""A lineage, drawn over the cells."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from hypercell._adata.columns import read_lineage
from hypercell.pl._disk import draw_lines

if TYPE_CHECKING:
    from anndata import AnnData

STRIDE = 0.1  # of time, between the points through which a branch is drawn


def branch_lines(adata: AnnData, key: str | None, ball: np.ndarray) -> tuple[list[np.ndarray], dict[str, np.ndarray]]:
    """Trace each branch through its cells, from its parent, the root's first. Also give each tip's place."""
    model, branch, time = read_lineage(adata, key)
    lines: dict[str, np.ndarray] = {}
    for route in model.routes.values():
        trunk = np.zeros((0, ball.shape[1]))
        for name in route:
            if name not in lines and len(rows := np.flatnonzero(branch == list(model.branches).index(name))):
                stretches = pd.DataFrame(ball[rows]).groupby((time[rows] - time[rows].min()) // STRIDE)
                sizes = stretches.size().to_numpy()
                own = stretches.median().to_numpy()[sizes >= min(max(5, sizes.mean() / 4), sizes.max())]
                fork = np.argsort(np.linalg.norm(trunk - own[0], axis=1))[:1]
                lines[name] = np.vstack([trunk[fork], own])
            trunk = np.vstack([trunk[-2:], lines[name]]) if name in lines else trunk
    return list(lines.values()), {fate: lines[fate][-1] for fate in model.routes if fate in lines}


def draw_tree(ax: Any, lines: list[np.ndarray], tips: dict[str, np.ndarray], named: set[str]) -> list[Any]:
    """Draw the branches, and mark the tips. Return labels for those that are not `named` yet."""
    draw_lines(ax, lines, color="black", linewidth=1.2, zorder=3, capstyle="round", label="_tree")
    if tips:
        ax.scatter(*np.array(list(tips.values())).T, s=22, c="white", edgecolors="black", zorder=4, label="_tips")
    style = {"size": "small", "ha": "center", "va": "bottom", "parse_math": False, "zorder": 5, "style": "italic"}
    return [ax.text(*place, name, **style) for name, place in tips.items() if name not in named]
