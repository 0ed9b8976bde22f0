from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import sparse

from hypercell import geometry
from hypercell._adata.columns import Cells, find_cells, read_column, read_mask, read_prototypes
from hypercell._adata.options import as_list
from hypercell._adata.reader import read_graph
from hypercell._adata.records import MAP, STEPS, find_record
from hypercell._adata.staleness import warn_if_stale
from hypercell.geometry.mean import centered, group_means
from hypercell.pl._disk import (
    RINGS,
    caption,
    draw_backdrop,
    draw_disk,
    draw_geodesics,
    draw_markers,
    draw_novel,
    draw_root,
    enlarge,
)
from hypercell.pl._palettes import borrow_palette
from hypercell.pl._scatter import Drawn, finish, for_rows, is_labels, read_colors, scatter, visible
from hypercell.pl._spread import spread_labels
from hypercell.pl._tree import branch_lines, draw_tree
from hypercell.pl._view import as_dragged, find_basis, read_backdrop, read_novel, read_view

if TYPE_CHECKING:
    from anndata import AnnData

MAX_EDGES = 30_000  # more are sampled


def _edges(adata: AnnData, neighbors_key: str | None) -> np.ndarray:
    usual = f"{neighbors_key}_connectivities" if neighbors_key not in (None, "neighbors") else "connectivities"
    graph = read_graph(adata, adata.uns.get(neighbors_key or "neighbors", {}).get("connectivities_key", usual))
    pairs = np.stack(sparse.triu(graph + graph.T, 1).nonzero())
    return pairs[:, np.random.default_rng(0).permutation(pairs.shape[1])[:MAX_EDGES]]


def _region(adata: AnnData, region: Any, ball: np.ndarray) -> np.ndarray:
    """Give the lower and upper corners of a square that holds the region."""
    if ball.shape[1] == 3:
        raise ValueError("`region` needs a 2-D map. In the ball, use `center`.")
    if isinstance(region, tuple) and len(region) == 4:
        corners = np.array(region, float).reshape(2, 2).T
    else:
        corners = np.quantile(ball[read_mask(adata, region, "region")], [0.01, 0.99], axis=0)
    return corners.mean(0) + np.array([[-0.6], [0.6]]) * max(np.ptp(corners, axis=0).max(), 0.01)


def _rings(adata: AnnData, rings: bool | str, ball: np.ndarray) -> dict[float, str]:
    """Give the rings' radii in the disk, and their labels."""
    from matplotlib.ticker import MaxNLocator

    if not isinstance(rings, str) or rings == "distance":
        return {np.tanh(distance / 2): str(distance) * (rings == "distance") for distance in RINGS if rings}
    values = read_column(adata, rings).to_numpy(float, na_value=np.nan)
    known = np.isfinite(values)
    values = np.sort(values[known])
    radii = np.sort(np.linalg.norm(ball[known], axis=1))
    ticks = [tick for tick in MaxNLocator(5).tick_values(values[0], values[-1]) if values[0] < tick < values[-2]]
    return {radii[np.searchsorted(values, tick)]: f"{tick:g}" for tick in ticks}


def poincare(
    adata: AnnData,
    color: str | Sequence[str] | None = None,
    *,
    basis: str | None = None,
    reference: AnnData | None = None,
    center: Cells | None = None,
    view: Any = None,
    region: Any = None,
    rings: bool | str = True,
    tree: bool | str = False,
    edges: bool = False,
    neighbors_key: str | None = None,
    prototypes: bool | str = False,
    show: bool | None = None,
    return_fig: bool = False,
    **options: Any,
) -> Drawn:
    """Draw the cells in the Poincaré disk or ball, as :func:`scanpy.pl.umap` would.

    Cells are drawn in a random order. Of more than 100,000, those that others would cover are skipped.
    A map's root is a star. Labels on the data are moved apart.

    Parameters
    ----------
    adata
        The cells.
    color
        Columns of `.obs` or genes, a panel for each.
    basis
        A key of `.obsm`. By default the map, or else the embedding's two principal geodesic directions.
    reference
        For cells that were projected: draw them over this reference, in grey. Cells that it does not cover are crosses,
        with or without it.
    center
        Refocus the view on a cell's name or position, or on `(column, group)`. The data do not change.
    view
        Draw the cells as you dragged them in :func:`interactive`: that disk, or its `view`.
    region
        Enlarge some cells, as `(column, group)` or a mask, or `(left, right, bottom, top)`. An inset shows where it is.
    rings
        Draw circles at distances 1, 2 and 3 from the centre. `"distance"` labels them. A column that grows with the
        radius, such as `"lineage_time"` on a rooted map, gives labelled circles at its round values instead.
    tree
        Draw the branches of :func:`hypercell.tl.lineage`, with the root and the tips. True, or the lineage's key.
    edges
        Draw the neighbour graph as geodesic arcs: 30,000 of its edges at most.
    neighbors_key
        Which graph, if :func:`hypercell.pp.neighbors` had a `key_added`.
    prototypes
        Mark each prototype at the Fréchet mean of its cells, with area by mass. True, or the prototypes' key.
    show
        Show the figure. If false, return the axes.
    return_fig
        Return the figure.
    **options
        Those of :func:`scanpy.pl.embedding`, such as `layer`, `groups`, `palette`, `legend_loc`, `size` and `ax`.

    Examples
    --------
    >>> axes = hc.pl.poincare(adata, ["branch", "gene 1"], center=("branch", "A"), show=False)
    """
    key = find_basis(adata, basis)
    points, note = read_view(adata, key)
    frame = read_colors(adata, color := as_list(color), options)
    warn_if_stale(adata, key)
    if reference is not None and note:
        raise ValueError(f"Only a map can be drawn over its reference. Run {STEPS[MAP]} on that, and tl.project again.")
    behind = points[:0] if reference is None else read_backdrop(adata, reference, key)
    record = find_record(adata, key)
    origin = geometry.origin(points.shape[1] - 1)[None]
    root = origin if record and "root" in record.params and not note else origin[:0]
    if center is not None:
        focus = points[find_cells(adata, center, "center")]
        points, behind, root = (centered(x, focus) for x in (points, behind, root))
    if view is not None:
        points, behind, root = (as_dragged(x, view) for x in (points, behind, root))
    ball, behind, root = map(geometry.to_ball, (points, behind, root))

    pairs = _edges(adata, neighbors_key) if edges else None
    novel = read_novel(adata, key)
    groups = read_prototypes(adata, None if prototypes is True else prototypes) if prototypes else None
    branches = branch_lines(adata, None if tree is True else tree, ball) if tree else None
    corners = None if region is None else _region(adata, region, ball)
    circles = _rings(adata, rings, ball)
    style = {"linewidth": options.pop("edges_width", 0.15), "color": options.pop("edges_color", "grey")}
    if options.get("mask_obs") is not None:
        options["mask_obs"] = read_mask(adata, options["mask_obs"], "mask_obs")
    if reference is not None:
        for column in (name for name in color if is_labels(frame[name])):
            borrow_palette(adata, column, reference)

    inside = (
        np.arange(adata.n_obs)
        if corners is None
        else np.flatnonzero(((corners[0] < ball) & (ball < corners[1])).all(1))
    )
    magnified = ball if corners is None else (ball - corners.mean(0)) * 2 / np.ptp(corners, axis=0)
    rows = inside[~novel[inside] | any(not is_labels(frame[name]) for name in color)]  # numbers are known for all
    rows = rows[visible(magnified[rows], frame.iloc[rows], options.get("groups"))] if len(rows) else np.arange(1)
    area = np.mean(options.setdefault("size", np.clip(60_000 / max(len(inside) + len(behind), 1), 1.5, 120)))
    panels, _ = scatter(adata, ball[rows], frame.iloc[rows], color, for_rows(options, rows, adata.n_obs))

    means = geometry.to_ball(group_means(points, groups.cells.codes, len(groups.cells))) if groups else None
    for ax, name in zip(panels, [*color] if color else [None], strict=True):
        labels = list(ax.texts)
        if len(behind):
            draw_backdrop(ax, behind[visible(behind, pd.DataFrame(), None)], area)
        if novel.any():
            is_number = name is not None and not is_labels(frame[name])
            shades = ax.collections[0].to_rgba(frame[name].to_numpy()[novel]) if is_number else "black"
            draw_novel(ax, ball[novel], max(area, 6), shades)
        if pairs is not None:
            draw_geodesics(ax, points[pairs[0]], points[pairs[1]], **style)
        if groups and means is not None:
            draw_markers(ax, means, groups.sizes / adata.n_obs * min(60 * len(groups.cells), 3000))
        if branches:
            labels += draw_tree(ax, *branches, named={text.get_text() for text in labels})
        if len(start := branches[0][0][:1] if branches and branches[0] else root):
            draw_root(ax, start)
        draw_disk(ax, ball.shape[1], circles)
        if corners is not None:
            enlarge(ax, corners, ball)
        if note:
            caption(ax, note)
        spread_labels(ax, labels, ball[rows] if branches else None)
    return finish(panels, show=show, return_fig=return_fig)
