from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from hypercell._adata.options import as_list
from hypercell._adata.populations import read_populations
from hypercell._core.compare.discoveries import FAMILY, Nesting
from hypercell.get._markers import describe
from hypercell.pl import _study
from hypercell.pl._scatter import Drawn, finish

if TYPE_CHECKING:
    from anndata import AnnData
    from matplotlib.axes import Axes

MAX_VARIABLES_DRAWN = 45  # Up to this many variables are all drawn. Of more, only those in the descriptions are.
TREE_SHARE = 0.25  # The tree's width, as a share of the heat map's.


def _draw_tree(ax: Axes, nesting: Nesting, width: float) -> None:
    """Draw the families as a dendrogram left of x = 0, with default population i at y = i + 0.5.

    A fork's distance from the heat map counts the forks below it, so it shows the order of merging and no distance.
    """
    n_rows = len(nesting.defaults)
    holds = nesting.contains[np.ix_(nesting.kinds == FAMILY, nesting.defaults)]
    # Each row's entry is the (depth, y) of the largest family drawn so far that holds the row.
    tops = [(0.0, row + 0.5) for row in range(n_rows)]
    forks = []
    for rows in sorted([*map(np.flatnonzero, holds), np.arange(n_rows)], key=len):
        if len(rows) > 1 and (upper := tops[rows[0]]) != (lower := tops[rows[-1]]):
            depth = max(upper[0], lower[0]) + 1
            forks.append(([upper[0], depth, depth, lower[0]], [upper[1], upper[1], lower[1], lower[1]]))
            tops[rows[0] : rows[-1] + 1] = [(depth, (upper[1] + lower[1]) / 2)] * len(rows)
    for depths, ys in forks:
        ax.plot(-width * np.array(depths) / tops[0][0], ys, color="0.3", linewidth=0.9, clip_on=False)
    ax.set_xlim(left=-width)


def markers(
    adata: AnnData,
    var_names: str | Sequence[str] | Mapping[str, Sequence[str]] | None = None,
    *,
    groupby: str | None = None,
    layer: str | None = None,
    use_raw: bool | None = None,
    key: str | None = None,
    cmap: str = "viridis",
    ax: Axes | None = None,
    show: bool | None = None,
    return_fig: bool = False,
) -> Drawn:
    """Draw a heat map of each population's mean markers, beside the tree.

    Each marker is scaled from its lowest population to its highest. Each row is labelled with the population's
    description from :func:`hypercell.get.markers`, and with its share of the cells. The tree shows the order in which
    populations merge, and the lengths of its branches mean nothing.

    Parameters
    ----------
    adata
        The cells, after :func:`hypercell.tl.hierarchy` unless you pass `groupby`.
    var_names
        The markers or genes to draw, in this order, or a dictionary of such lists. By default those that were embedded
        or, of many genes, those in the descriptions.
    groupby, layer, use_raw, key
        As in :func:`hypercell.get.markers`. With `groupby` there is no tree.
    cmap
        The colour map.
    ax
        The axes to draw in.
    show
        Show the figure. If false, return the axes.
    return_fig
        Return the figure.

    Examples
    --------
    >>> hc.tl.hierarchy(adata)
    >>> ax = hc.pl.markers(adata, show=False)
    """
    populations = read_populations(adata, key, groupby)
    described = describe(adata, populations, None, layer, use_raw)
    nesting, sizes = described.populations.nesting, described.profiles.sizes
    rows = nesting.defaults
    descriptions = described.descriptions()
    labels = [f"{descriptions[row]} ({100 * sizes[row] / sizes[rows].sum():.3g}%)" for row in rows]

    if isinstance(var_names, Mapping):
        var_names = [name for group in var_names.values() for name in as_list(group)]
    if names := list(dict.fromkeys(as_list(var_names))):
        shown = describe(adata, populations, names, layer, use_raw)
        values = shown.profiles.scaled_means[rows]
    else:
        values = described.profiles.scaled_means[rows]
        columns = np.arange(values.shape[1])
        if len(columns) > MAX_VARIABLES_DRAWN:
            signatures = described.profiles.descriptions()
            columns = np.unique(
                [feature for row in rows for feature, _ in signatures[row]] or columns[:MAX_VARIABLES_DRAWN]
            )
        columns = columns[np.argsort(values[:, columns].argmax(0), kind="stable")]
        values, names = values[:, columns], [str(name) for name in described.features[columns]]

    width = _study.TILE_INCHES * max(len(names), 6) * (1 + TREE_SHARE) + 0.07 * max(map(len, labels)) + 1
    ax = _study.single_panel(ax, (width, max(_study.TILE_INCHES * len(rows) + 0.075 * max(map(len, names)) + 0.4, 2.4)))
    _study.draw_heat_map(ax, values, labels, names, "scaled mean", cmap=cmap, vmin=0, vmax=1)
    ax.yaxis.tick_right()
    ax.tick_params(axis="y", length=0, labelsize="small")
    for label in ax.get_yticklabels():
        label.set_parse_math(False)
    if groupby is None:
        _draw_tree(ax, nesting, TREE_SHARE * len(names))
    return finish([ax], show=show, return_fig=return_fig)
