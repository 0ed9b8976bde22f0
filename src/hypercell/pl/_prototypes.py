from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from hypercell._adata.columns import Prototypes, read_prototypes
from hypercell._adata.labels import Labels
from hypercell._adata.options import as_list
from hypercell.pl._disk import caption, draw_disk
from hypercell.pl._scatter import PER_CELL, Drawn, finish, read_colors, scatter, style_cells, summarised
from hypercell.pl._spread import spread_labels, spread_markers

if TYPE_CHECKING:
    from anndata import AnnData
    from matplotlib.axes import Axes
    from scipy import sparse

TOTAL_AREA, MEAN_AREA = 8000, 120  # of all markers together and of the mean one, at most, in squared points
SLIVER = 0.01  # smaller shares of a pie are not drawn
SIZE = "cells"


def _shares(column: pd.Series, found: Prototypes, palette: list[str], options: dict) -> tuple[sparse.coo_array, Any]:
    """Give each prototype's shares of the labels, and their colours. Missing and unselected labels come last, grey."""
    from matplotlib.colors import to_rgba_array

    codes = column.cat.codes.to_numpy(int)
    if options.get("groups") is not None:
        codes = np.where(column.isin([str(name) for name in np.atleast_1d(options["groups"])]), codes, -1)
    colors = to_rgba_array([*palette[: len(column.cat.categories)], options.get("na_color", "lightgray")])
    counts = Labels(codes % len(colors), np.arange(len(colors))).tally(found.cells.codes, len(found.cells))
    return (counts / found.sizes[:, None]).tocoo(), colors


def _draw_pies(ax: Axes, points: np.ndarray, areas: np.ndarray, shares: sparse.coo_array, colors: np.ndarray) -> None:
    from matplotlib.collections import PathCollection
    from matplotlib.path import Path
    from matplotlib.transforms import Affine2D

    ends = pd.Series(shares.data).groupby(shares.row).cumsum().to_numpy()
    order = np.argsort(-areas[shares.row], kind="stable")  # small pies on top
    order = order[shares.data[order] >= SLIVER]
    wedges = [
        Path.wedge(360 * (end - share), 360 * end) if share < 1 else Path.unit_circle()
        for share, end in zip(shares.data[order], ends[order], strict=True)
    ]
    pies = PathCollection(wedges, areas[shares.row[order]] / 4, facecolors=colors[shares.col[order]], linewidths=0)
    pies.set(offsets=points[shares.row[order]], offset_transform=ax.transData, transform=Affine2D(), label="_pies")
    ax.add_collection(pies)


def _draw_size_legend(ax: Axes, sizes: np.ndarray, areas: np.ndarray) -> None:
    from matplotlib.legend import Legend
    from matplotlib.lines import Line2D

    counts = sorted({int(float(f"{size:.1g}")) for size in np.quantile(sizes, [0.05, 0.5, 1])})
    style: dict[str, Any] = {"marker": "o", "linestyle": "", "color": "0.4", "markerfacecolor": "none"}
    handles = [Line2D([], [], markersize=np.sqrt(count * areas[0] / sizes[0]), **style) for count in counts]
    place: dict[str, Any] = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "ncols": 3, "borderaxespad": 0.8}
    place["handlelength"] = max(handles[-1].get_markersize() / 8, 1)  # in font sizes: room for the largest
    ax.add_artist(
        Legend(ax, handles, [f"{count} {SIZE}" for count in counts], frameon=False, fontsize="small", **place)
    ).set_clip_on(False)


def _draw_image(ax: Axes, found: Prototypes, colors: np.ndarray) -> None:
    n_rows, n_columns = found.record.params["grid"]
    image = np.zeros((n_rows * n_columns, 4))
    image[found.places] = colors.clip(0, 1)
    extent = (-n_columns / 2, n_columns / 2, -n_rows / 2, n_rows / 2)
    ax.imshow(image.reshape(n_rows, n_columns, 4), extent=extent, interpolation="nearest", zorder=2)
    ax.set(xlim=extent[:2], ylim=extent[2:])


def prototypes(
    adata: AnnData,
    color: str | Sequence[str] | None = None,
    *,
    key: str | None = None,
    size: float = 1.0,
    show: bool | None = None,
    return_fig: bool = False,
    **options: Any,
) -> Drawn:
    """Draw the prototypes in their own layout, with area by mass.

    They are nudged apart where they would cover each other. Prototypes on a grid are drawn as an image.

    Parameters
    ----------
    adata
        The cells, after :func:`hypercell.tl.distr_reduction`.
    color
        Columns of `.obs` or genes, a panel for each. Values give their mean. Labels give a pie, or a pixel's blend.
        By default the number of cells.
    key
        The prototypes. By default `"prototype"`.
    size
        A factor on all areas.
    show
        Show the figure. If false, return the axes.
    return_fig
        Return the figure.
    **options
        Those of :func:`scanpy.pl.embedding`, such as `layer`, `groups`, `palette`, `cmap` and `ax`.

    Examples
    --------
    >>> ax = hc.pl.prototypes(adata, "branch", show=False)
    """
    found = read_prototypes(adata, key)
    cells = read_colors(adata, color := as_list(color), options)
    if own := [
        name
        for name in (*PER_CELL, "mask_obs")
        if (name == "mask_obs" and name in options) or np.ndim(options.get(name, 0))
    ]:
        raise ValueError(f"`{own[0]}` for each cell does not apply to prototypes.")
    group = found.cells.codes
    m = len(found.cells)
    is_image = "grid" in found.record.params
    frame = summarised(cells, group, m) if color else pd.DataFrame({SIZE: found.sizes})
    points = np.pad(found.drawn, ((0, 0), (0, 1)))[:, :2]
    areas = found.sizes / adata.n_obs * min(MEAN_AREA * m, TOTAL_AREA) * size

    options |= {"size": areas * (not is_image), "marker": "o"}
    panels, palettes = scatter(adata, points, frame, color or [SIZE], options)
    for ax, name in zip(panels, color or [SIZE], strict=True):
        markers = ax.collections[0]
        if found.hyperbolic:
            draw_disk(ax, 2)
        elif not is_image:
            ax.set_aspect("equal")
            ax.margins(0.15)
        if not is_image:
            style_cells(
                ax, points, {"offsets": (places := spread_markers(ax, points, areas, in_disk=found.hyperbolic))}
            )
            _draw_size_legend(ax, found.sizes, areas)
        spread_labels(ax, list(ax.texts))
        if name in palettes:
            shares, colors = _shares(cells[name], found, palettes[name], options)
            markers.set_visible(False)
        if is_image:
            _draw_image(ax, found, shares @ colors if name in palettes else markers.to_rgba(frame[name].to_numpy()))
        elif name in palettes:
            _draw_pies(ax, places, areas, shares, colors)
        if found.drawn.shape[1] > 2:
            caption(ax, f"dimensions 1 and 2 of {found.drawn.shape[1]}")
    return finish(panels, show=show, return_fig=return_fig)
