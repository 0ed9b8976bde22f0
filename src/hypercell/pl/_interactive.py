from __future__ import annotations

from collections.abc import Sequence
from io import BytesIO
from typing import TYPE_CHECKING, Any
from uuid import uuid4

import numpy as np
import pandas as pd

from hypercell import geometry
from hypercell._adata.options import as_list, whole
from hypercell._adata.staleness import warn_if_stale
from hypercell.pl._disk import draw_disk
from hypercell.pl._palettes import colors_of
from hypercell.pl._scatter import GUARD, is_labels, read_colors, visible
from hypercell.pl._view import as_dragged, check_view, find_basis, read_view

if TYPE_CHECKING:
    from anndata import AnnData

    from hypercell.pl._widget import Disk

MISSING = "lightgray"


def _colors(adata: AnnData, column: pd.Series, cmap: str | None) -> tuple[np.ndarray, list[tuple[str, str]]]:
    """Give each cell its RGBA colour, and list the legend's texts and colours."""
    import matplotlib.pyplot as plt
    from matplotlib.colors import Normalize, to_hex, to_rgba_array

    if is_labels(column):
        palette = colors_of(adata, str(column.name))
        legend = [(name, palette[name]) for name in column.cat.categories]
        rgba = to_rgba_array([*(color for _, color in legend), MISSING])[column.cat.codes]
    else:
        finite = column[np.isfinite(column)]
        low, high = (finite.min(), finite.max()) if len(finite) else (0, 0)
        scale = Normalize(low, high)
        shades = plt.get_cmap(cmap).with_extremes(bad=MISSING)
        ticks = np.unique(np.linspace(low, high, 5 * bool(len(finite))))[::-1]
        legend = [(f"{tick:.0f}" if abs(tick) >= 100 else f"{tick:.3g}", to_hex(shades(scale(tick)))) for tick in ticks]
        rgba = shades(scale(np.ma.masked_invalid(column.clip(low, high).to_numpy())))
    return rgba, legend + [("NA", to_hex(MISSING))] * column.hasnans


def _order(column: pd.Series) -> np.ndarray:
    """Draw missing values first, then labels at random or numbers from the lowest."""
    shuffled = np.random.default_rng(0).permutation(len(column))
    heights = (column.notna() if is_labels(column) else column.fillna(-np.inf)).to_numpy()
    return shuffled[np.argsort(heights[shuffled], kind="stable")]


def _picture(ball: np.ndarray, rgba: np.ndarray, title: str, legend: list[tuple[str, str]], pixels: int) -> bytes:
    """Draw the disk as a PNG, for a notebook that is read without a kernel."""
    from matplotlib.figure import Figure
    from matplotlib.patches import Patch

    ax = Figure((pixels / 100,) * 2, dpi=100).add_axes((0, 0, 1, 1), frameon=False, xticks=[], yticks=[])
    ax.scatter(ball[:, 0], ball[:, 1], c=rgba, s=np.clip(30_000 / len(ball), 0.5, 20), linewidths=0)
    draw_disk(ax, 2)
    if legend:
        texts, colors = zip(*legend, strict=True)
        style: dict[str, Any] = {"ncols": len(legend) // 30 + 1, "frameon": False, "fontsize": 8, "title": title}
        box = ax.legend([Patch(color=c) for c in colors], [GUARD + text for text in texts], loc=(1, 0), **style)
        for text in (box.get_title(), *box.get_texts()):
            text.set(text=text.get_text().removeprefix(GUARD), parse_math=False)
    ax.figure.savefig(file := BytesIO(), format="png", dpi=100, bbox_inches="tight")  # type: ignore[union-attr]
    return file.getvalue()


def interactive(
    adata: AnnData,
    color: str | Sequence[str] | None = None,
    *,
    hover: str | Sequence[str] | None = None,
    basis: str | None = None,
    cmap: str | None = None,
    view: Any = None,
    pixels: int = 600,
    **options: Any,
) -> Disk:
    """Show the disk in a notebook: drag to refocus, hover for a cell's values, and shift-drag to lasso cells.

    Dragging is a hyperbolic isometry, and Reset or a double click undoes it. Needs the `interactive` extra.

    Parameters
    ----------
    adata
        The cells.
    color
        A column of `.obs`, or a gene. Of several, the first gives the colours, and the others join `hover`.
    hover
        More columns or genes to show for the cell under the pointer.
    basis
        As in :func:`poincare`, in two dimensions.
    cmap
        The colour map for numbers.
    view
        Where to start: another disk, or its `view`.
    pixels
        The disk's width.
    **options
        `layer`, `use_raw` and `gene_symbols`, as in :func:`poincare`.

    Returns
    -------
    The widget. Its `selection` is true for each lassoed cell, as in `adata[disk.selection]`. Its `view` follows
    your dragging, for `pl.poincare(adata, view=disk)`. `disk.save("disk.html")` writes one file that works offline.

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
    key = find_basis(adata, basis)
    frame = read_colors(adata, [*as_list(color), *as_list(hover)], options)
    if options:
        raise ValueError(f"`{next(iter(options))}` is not an option of the interactive disk.")
    if (points := read_view(adata, key)[0]).shape[1] != 3:
        raise ValueError(f"obsm[{key!r}] is a ball. The interactive disk needs a 2-D map.")
    pixels = whole("pixels", pixels, 100, 4000)
    view = check_view((0, 0, 0) if view is None else view)
    warn_if_stale(adata, key)
    title = next(iter(as_list(color)), "")
    column = frame[title] if title else pd.Series(np.zeros(adata.n_obs))
    rgba, legend = _colors(adata, column, cmap) if title else (np.tile([0.35, 0.35, 0.35, 1], (adata.n_obs, 1)), [])
    ball = geometry.to_ball(as_dragged(points, view))
    order = _order(column)
    shown = order[np.isin(order, visible(ball, column.to_frame(), None))]
    return Disk(
        points=geometry.to_ball(points).astype("<f4").tobytes(),
        colors=(255 * rgba).round().astype(np.uint8).tobytes(),
        order=order.astype("<u4").tobytes(),
        values=np.array([part.cat.codes if is_labels(part) else part for _, part in frame.items()], "<f8").tobytes(),
        columns=[(name, list(part.cat.categories) if is_labels(part) else None) for name, part in frame.items()],
        names=list(adata.obs_names),
        legend=legend,
        title=title,
        pixels=pixels,
        view=view,
        token=f"hypercell-{uuid4().hex}",
        picture=_picture(ball[shown], rgba[shown], title, legend, pixels),
    )
