from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from hypercell import geometry
from hypercell._adata.named_tree import short_name
from hypercell._adata.options import as_list, whole
from hypercell._adata.populations import read_hierarchy
from hypercell._adata.records import POPULATIONS
from hypercell._core.dendrogram import Dendrogram
from hypercell.pl._disk import draw_disk, draw_geodesics
from hypercell.pl._scatter import Drawn, finish, read_colors, scatter, summarised
from hypercell.pl._spread import spread_labels

if TYPE_CHECKING:
    from anndata import AnnData

REACH, NAMES = 0.7, 0.87  # the radii, in the disk, of the populations and of their names
TOTAL_AREA = 2200  # of all markers, in squared points
MOST_NAMED = 30


def _lay_out(tree: Dendrogram, tips: np.ndarray, sizes: np.ndarray) -> dict[int, np.ndarray]:
    """Put the tips round a circle, and each fork between its children, the further in the more tips it has."""
    room = np.sqrt(sizes) + np.sqrt(sizes).mean()
    angles = dict(zip(tips, 2 * np.pi * (np.cumsum(room) - room / 2) / room.sum(), strict=True))
    counts = dict.fromkeys(tips, 1)
    for node in range(len(tree.parents) - len(tips) + 1, len(tree.parents)):
        a, b = tree.children[node - tree.n_leaves]
        counts[node] = counts[a] + counts[b]
        angles[node] = (counts[a] * angles[a] + counts[b] * angles[b]) / counts[node]
    radii = {node: REACH * (1 - np.log(count) / np.log(max(len(tips), 2))) for node, count in counts.items()}
    return {node: radii[node] * np.array([np.sin(angle), np.cos(angle)]) for node, angle in angles.items()}


def hierarchy(
    adata: AnnData,
    color: str | Sequence[str] | None = None,
    *,
    n: int | None = None,
    key: str | None = None,
    show: bool | None = None,
    return_fig: bool = False,
    **options: Any,
) -> Drawn:
    """Draw the tree of populations in the Poincaré disk, with geodesic edges and area by the number of cells.

    Parameters
    ----------
    adata
        The cells, after :func:`hypercell.tl.hierarchy`.
    color
        Columns of `.obs` or genes, a panel for each. Values give their mean, and labels their majority.
    n
        Where to cut the tree. By default as in `obs["population"]`.
    key
        The tree. By default `"population"`.
    show
        Show the figure. If false, return the axes.
    return_fig
        Return the figure.
    **options
        Those of :func:`scanpy.pl.embedding`, such as `layer`, `palette`, `cmap` and `ax`.

    Examples
    --------
    >>> hc.tl.hierarchy(adata)
    >>> ax = hc.pl.hierarchy(adata, "branch", show=False)
    """
    found = read_hierarchy(adata, key)
    tree, leaves = found.tree.tree, found.leaves
    tips = tree.cut(whole("n", n, 1, tree.n_leaves, default=found.tree.n_default))
    if not (color := as_list(color)):
        color = [key or POPULATIONS]
        options = {"legend_loc": None} | options
    cells = read_colors(adata, color, options)[leaves >= 0]
    group = tree.place_in_cut(len(tips))[leaves[leaves >= 0]]
    sizes = np.bincount(group, minlength=len(tips))
    places = _lay_out(tree, tips, sizes)
    points = np.array([places[tip] for tip in tips])
    areas = TOTAL_AREA * sizes / sizes.sum() + 8
    below = [node for node in places if tree.parents[node] >= 0]
    ends = [
        geometry.from_ball(np.reshape([places[n] for n in nodes], (-1, 2))) for nodes in (below, tree.parents[below])
    ]

    panels, _ = scatter(
        adata, points, summarised(cells, group, len(tips)), color, options | {"size": areas, "marker": "o"}
    )
    for ax in panels:
        draw_geodesics(ax, *ends, color="0.35", linewidth=0.9)
        draw_disk(ax, 2, {})
        for tip, point in zip(tips, points * (NAMES / REACH), strict=True) if len(tips) <= MOST_NAMED else ():
            name = short_name(found.tree.names[tip])
            ax.text(point[0], point[1], name, size="x-small", ha="center", va="center", parse_math=False)
        spread_labels(ax, list(ax.texts))
    return finish(panels, show=show, return_fig=return_fig)
