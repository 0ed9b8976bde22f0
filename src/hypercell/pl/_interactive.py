from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from hypercell import geometry
from hypercell._adata.options import as_list, whole
from hypercell._adata.staleness import warn_if_stale
from hypercell.pl._palettes import colors_of
from hypercell.pl._scatter import is_labels, read_colors
from hypercell.pl._view import find_basis, read_view

if TYPE_CHECKING:
    from anndata import AnnData

    from hypercell.pl._widget import Disk


def _colors(adata: AnnData, column: pd.Series, cmap: str | None) -> tuple[np.ndarray, list[tuple[str, str]]]:
    """Give each cell its RGBA bytes, and list the legend's texts and colours."""
    import matplotlib.pyplot as plt
    from matplotlib.colors import Normalize, to_hex, to_rgba_array

    if is_labels(column):
        palette = colors_of(adata, str(column.name))
        legend = [(name, palette[name]) for name in column.cat.categories]
        rgba = to_rgba_array([*(color for _, color in legend), "lightgray"])[column.cat.codes]
    else:
        scale, shades = Normalize(column.min(), column.max()), plt.get_cmap(cmap).with_extremes(bad="lightgray")
        legend = [
            (f"{value:.3g}", to_hex(shades(scale(value)))) for value in np.linspace(column.max(), column.min(), 5)
        ]
        rgba = shades(scale(np.ma.masked_invalid(column.to_numpy())))
    return (255 * rgba).round().astype(np.uint8), legend


def interactive(
    adata: AnnData,
    color: str | None = None,
    *,
    hover: str | Sequence[str] | None = None,
    basis: str | None = None,
    cmap: str | None = None,
    pixels: int = 600,
    **options: Any,
) -> Disk:
    """Show the disk in a notebook: drag to refocus, hover for a cell's values, and shift-drag to lasso cells.

    Dragging is a hyperbolic isometry, and a double click undoes it. Needs the `interactive` extra.

    Parameters
    ----------
    adata
        The cells.
    color
        A column of `.obs`, or a gene.
    hover
        More columns or genes to show for the cell under the pointer.
    basis
        As in :func:`poincare`, in two dimensions.
    cmap
        The colour map for numbers.
    pixels
        The disk's width.
    **options
        `layer`, `use_raw` and `gene_symbols`, as in :func:`poincare`.

    Returns
    -------
    The widget. Its `selection` is true for each lassoed cell, as in `adata[disk.selection]`.

    Examples
    --------
    >>> disk = hc.pl.interactive(adata, "branch", hover="gene 1")
    >>> adata[disk.selection].n_obs
    0
    """
    try:
        from hypercell.pl._widget import Disk
    except ImportError as error:
        raise ImportError("The interactive disk needs anywidget: install hypercell's 'interactive' extra.") from error
    key, frame = find_basis(adata, basis), read_colors(adata, [*as_list(color), *as_list(hover)], options)
    if options:
        raise ValueError(f"`{next(iter(options))}` is not an option of the interactive disk.")
    if (disk := geometry.to_ball(read_view(adata, key)[0])).shape[1] != 2:
        raise ValueError(f"obsm[{key!r}] is a ball. The interactive disk needs a 2-D map.")
    warn_if_stale(adata, key)
    rgba, legend = (
        _colors(adata, frame[color], cmap)
        if color
        else (np.tile(np.array([90, 90, 90, 255], np.uint8), (len(disk), 1)), [])
    )
    values = [column.cat.codes if is_labels(column) else column for _, column in frame.items()]
    return Disk(
        points=disk.astype("<f4").tobytes(),
        colors=rgba.tobytes(),
        order=np.random.default_rng(0).permutation(len(disk)).astype("<u4").tobytes(),
        values=np.array(values, "<f4").tobytes(),
        columns=[(name, list(column.cat.categories) if is_labels(column) else None) for name, column in frame.items()],
        names=list(adata.obs_names),
        legend=legend,
        pixels=whole("pixels", pixels, 100, 4000),
    )
