"""Drawing points through scanpy, so that colours, legends and panels are the ones users know."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from anndata import AnnData

from hypercell._adata.columns import read_column
from hypercell._adata.genes import read_genes
from hypercell._adata.labels import Labels
from hypercell._adata.options import as_list, listing
from hypercell._adata.staleness import warn_if_stale
from hypercell.pl._palettes import colors_of, keep_palette
from hypercell.pl._spread import spread_panels

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

type Drawn = Figure | Axes | list[Axes] | None

GUARD = "\N{ZERO WIDTH SPACE}"  # before a label, or legends would skip one that starts with an underscore
PER_CELL = ("alpha", "linewidth", "linewidths", "lw", "edgecolor", "edgecolors")
MOVING = ("components", "dimensions", "projection", "arrows", "scale_factor")  # scanpy's options that move cells
CROWD, PIXELS = 100_000, 400  # past so many cells, those hidden in a grid of this side are not drawn


def read_colors(adata: AnnData, keys: list[str], options: dict[str, Any], *, as_labels: bool = False) -> pd.DataFrame:
    """Look up columns and genes as scanpy's plots do, and take the options that say how out of `options`."""
    where = {name: options.pop(name, None) for name in ("layer", "use_raw", "gene_symbols")}
    keys = list(dict.fromkeys(keys))
    columns = {key: read_column(adata, key).array for key in keys if key in adata.obs.columns}
    warn_if_stale(adata, *(key if key in adata.uns else key.rpartition("_")[0] for key in columns), stacklevel=4)
    if genes := [key for key in keys if key not in columns]:
        columns |= dict(zip(genes, read_genes(adata, genes, **where).T, strict=True))
    frame = pd.DataFrame(index=pd.RangeIndex(adata.n_obs))
    for key in keys:
        if (column := pd.Series(columns[key])).dtype.kind in "fiu" and not as_labels:
            frame[key] = column.to_numpy(float, na_value=np.nan)
        else:
            frame[key] = (labels := Labels.of(column)).named(labels.codes)
    return frame


def is_labels(column: pd.Series) -> bool:
    """Tell labels from measurements."""
    return isinstance(column.dtype, pd.CategoricalDtype)


def summarised(cells: pd.DataFrame, group: np.ndarray, n_groups: int) -> pd.DataFrame:
    """Give each group of cells its majority label, or its mean value."""
    frame = pd.DataFrame(index=pd.RangeIndex(n_groups))
    for name, column in cells.items():
        if is_labels(column):
            labels = Labels.of(column)
            frame[name] = labels.named(labels.majority(group, n_groups)[0])
        else:
            frame[name] = column.groupby(group).mean()
    return frame


def visible(points: np.ndarray, frame: pd.DataFrame, groups: Any) -> np.ndarray:
    """Put cells in a random order, so that no batch hides another, and drop those that no panel would show."""
    order = np.random.default_rng(0).permutation(len(points))
    if len(points) <= CROWD:
        return order
    sides = (PIXELS if points.shape[1] == 2 else PIXELS // 6,) * points.shape[1]
    pixel = np.ravel_multi_index(((points[order] + 1) / 2 * sides).astype(int).T, sides, mode="clip")
    heights = [np.arange(len(order))]  # each says which cell of a pixel is on top
    for _, column in frame.iloc[order].items():
        if not is_labels(column):
            heights.append(column.fillna(-np.inf).to_numpy())
        elif groups is not None or column.hasnans:
            heights.append(heights[0] + len(order) * (column.isin(as_list(groups)) if groups else column.notna()))
    tops = [pd.Series(np.asarray(height)).groupby(pixel).idxmax() for height in heights]
    lows = [np.nanargmin(np.where(np.isfinite(height), height, np.inf)) for height in heights]  # for the colour scale
    return order[np.unique(np.concatenate([*tops, lows]))]


def for_rows(options: dict[str, Any], rows: np.ndarray, n_cells: int) -> dict[str, Any]:
    """Cut the options that have a value for each cell down to the rows that are drawn."""
    own = [name for name in (*PER_CELL, "size", "s", "mask_obs") if _is_per_cell(options.get(name), n_cells)]
    return options | {name: np.asarray(options[name])[rows] for name in own}


def _is_per_cell(value: Any, n_cells: int) -> bool:
    return not isinstance(value, str | tuple) and np.ndim(value) > 0 and len(value) == n_cells


def style_cells(ax: Axes, points: np.ndarray, styles: dict[str, np.ndarray]) -> None:
    """Give each dot its cell's style. scanpy reorders the dots of each panel, and would leave these as they came."""
    dots = ax.collections[0]
    order = np.empty(len(points), int)
    order[np.lexsort(np.asarray(dots.get_offsets()).T)] = np.lexsort(points.T)
    dots.set(**{name: values[order] for name, values in styles.items()})


def scatter(
    adata: AnnData, points: np.ndarray, frame: pd.DataFrame, color: list[str], options: dict[str, Any]
) -> tuple[list[Axes], dict[str, list[str]]]:
    """Draw a panel for each colour, with the palettes in `adata.uns`. Also return the palettes that were used."""
    import scanpy as sc

    if options.get("save"):
        raise ValueError("To save a plot, pass return_fig=True and call the figure's savefig.")
    if moved := [name for name in MOVING if options.get(name) is not None and options[name] is not False]:
        raise ValueError(f"`{moved[0]}` is not available here: the disk and what is drawn on it would not follow.")
    styles = {name: options[name] for name in PER_CELL if _is_per_cell(options.get(name), len(points))}
    if styles and (points.shape[1] == 3 or options.get("add_outline")):
        raise ValueError(f"`{next(iter(styles))}` for each cell needs a 2-D map without outlines. Pass one value.")
    options = {name: value for name, value in options.items() if name not in styles}
    options["size"] = options.pop("s", options.get("size"))
    labelled = [key for key in frame if is_labels(frame[key])]
    obs = frame.set_axis(np.arange(len(frame)).astype(str))
    for key in labelled:
        obs[key] = obs[key].cat.rename_categories(lambda name: GUARD + name)
    if options.get("groups") is not None:
        groups = [GUARD + str(name) for name in np.atleast_1d(options["groups"])]
        if labelled and (unknown := set(groups).difference(*(obs[key].cat.categories for key in labelled))):
            raise KeyError(f"`groups` has {listing(name[1:] for name in sorted(unknown))}, which no cell has.")
        options = options | {"groups": groups}
    if isinstance(palette := options.get("palette"), dict):
        options = options | {"palette": {GUARD + str(name): value for name, value in palette.items()}}
    known = {key: colors_of(adata, key) for key in labelled if key in adata.obs.columns}
    uns = {f"{key}_colors": [colors[name] for name in frame[key].cat.categories] for key, colors in known.items()}
    shown = AnnData(obs=obs, uns=uns, obsm={"X_shown": points})

    projection = {"projection": "3d"} if points.shape[1] == 3 else {}
    options = {"frameon": False} | projection | options
    drawn = sc.pl.legacy.embedding(shown, "shown", color=color or None, show=False, **options)

    panels = drawn if isinstance(drawn, list) else [drawn]
    for ax in panels:
        if styles:
            style_cells(ax, points, styles)
        legend = ax.get_legend()
        for text in [ax.title, *ax.texts, *(legend.get_texts() if legend else ())]:
            text.set(text=text.get_text().removeprefix(GUARD), parse_math=False)
        ax.set(xlabel="", ylabel="")
    palettes = {key: list(shown.uns[f"{key}_colors"]) for key in labelled if key in color}
    for key, colors in palettes.items():
        keep_palette(adata, key, colors)
    return panels, palettes


def finish(panels: list[Axes], *, show: bool | None, return_fig: bool) -> Drawn:
    """End as scanpy's plots do: return the figure, or show it, or return the axes."""
    import matplotlib.pyplot as plt
    import scanpy as sc

    if len(panels) > 1 and panels[0].get_figure(root=True).get_layout_engine() is None:  # type: ignore[union-attr]
        spread_panels(panels)
    if return_fig:
        return panels[0].get_figure(root=True)
    if sc.settings.autoshow if show is None else show:
        plt.show()
        return None
    return panels if len(panels) > 1 else panels[0]
