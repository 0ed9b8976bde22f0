from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from hypercell import get
from hypercell._adata.options import as_list, one_of, whole
from hypercell._adata.records import LINEAGE
from hypercell.pl._palettes import colors_of
from hypercell.pl._scatter import Drawn, finish

if TYPE_CHECKING:
    from anndata import AnnData

PANEL_INCHES = 3.0, 2.3


def trends(
    adata: AnnData,
    genes: str | Sequence[str] | None = None,
    *,
    between: tuple[str, str] | None = None,
    n_genes: int = 3,
    ncols: int = 3,
    key: str | None = None,
    show: bool | None = None,
    return_fig: bool = False,
    **options: Any,
) -> Drawn:
    """Draw genes' smoothed expression over time, with a line and a 95% band for each fate.

    Parameters
    ----------
    adata
        The cells, after :func:`hypercell.tl.lineage`.
    genes
        A panel for each.
    between
        Two fates to draw. Without `genes`, the genes that differ most between them are drawn.
    n_genes
        How many of those, for each of the two fates.
    ncols
        Panels in a row.
    key
        The lineage. By default `"lineage"`.
    show
        Show the figure. If false, return the axes.
    return_fig
        Return the figure.
    **options
        `layer`, `use_raw` and `gene_symbols`, as in :func:`hypercell.get.trends`.

    Examples
    --------
    >>> hc.tl.lineage(adata, root=("branch", "stem"))
    >>> axes = hc.pl.trends(adata, ["gene 1", "gene 2"], show=False)
    """
    import matplotlib.pyplot as plt

    if genes is None and between is None:
        raise ValueError("Pass `genes`, or two fates in `between`.")
    found = get.trends(adata, genes, between=between, key=key, **options)
    shown = np.arange(found.n_vars) if between is None else found.var_names.get_indexer(as_list(genes))
    if genes is None:
        ranks = np.arange(found.n_vars)
        shown = np.array(list(dict.fromkeys([*ranks[:n_genes], *ranks[::-1][:n_genes]])))
    ncols = min(ncols, len(shown))
    colors = colors_of(adata, key or LINEAGE)
    nrows = -(-len(shown) // ncols)
    inches = PANEL_INCHES[0] * ncols + 1, PANEL_INCHES[1] * nrows
    figure, grid = plt.subplots(nrows, ncols, squeeze=False, figsize=inches, sharex=True, layout="constrained")
    fates = {
        fate: rows
        for fate, rows in found.obs.groupby("fate", observed=True).indices.items()
        if fate in (between or [fate])
    }
    for ax, gene in zip(grid.flat, shown, strict=False):
        for fate, rows in fates.items():
            time, lower, upper = (
                found.obs["time"].iloc[rows],
                *(found.layers[end][rows, gene] for end in ("lower", "upper")),
            )
            ax.fill_between(time, lower, upper, color=colors[fate], alpha=0.2, linewidth=0)
            ax.plot(time, found.X[rows, gene], color=colors[fate])
        ax.set_title(found.var_names[gene], parse_math=False)
        ax.spines[["top", "right"]].set_visible(False)
    for ax in grid.flat[len(shown) :]:
        ax.remove()
    figure.supxlabel("time", size="medium")
    figure.supylabel("expression", size="medium")
    for text in figure.legend(grid[0, 0].lines, list(fates), loc="outside right upper", frameon=False).get_texts():
        text.set_parse_math(False)
    return finish(list(grid.flat[: len(shown)]), show=show, return_fig=return_fig)


def cascade(
    adata: AnnData,
    fate: str,
    genes: Sequence[str] | None = None,
    *,
    n_genes: int = 40,
    cmap: str = "magma",
    key: str | None = None,
    show: bool | None = None,
    return_fig: bool = False,
    **options: Any,
) -> Drawn:
    """Draw a heat map of genes' trends on the way to one fate, in the order of their peaks.

    Parameters
    ----------
    adata
        The cells, after :func:`hypercell.tl.lineage`.
    fate
        A column of `obsm["lineage_fates"]`.
    genes
        By default those whose trends span most.
    n_genes
        How many of those.
    cmap
        The colour map. Each gene runs from its least value to its peak.
    key
        The lineage. By default `"lineage"`.
    show
        Show the figure. If false, return the axes.
    return_fig
        Return the figure.
    **options
        `layer`, `use_raw` and `gene_symbols`, as in :func:`hypercell.get.trends`.

    Examples
    --------
    >>> hc.tl.lineage(adata, root=("branch", "stem"), tips=[("branch", "AA"), ("branch", "BB")])
    >>> ax = hc.pl.cascade(adata, "AA", show=False)
    """
    import matplotlib.pyplot as plt

    found = get.trends(adata, genes, key=key, **options)
    one_of("fate", fate, list(found.obs["fate"].unique()))
    own = (found.obs["fate"] == fate).to_numpy()
    curves = found.to_df()[own]
    time = found.obs["time"][own]
    spans = np.ptp(curves.to_numpy(), axis=0)
    shown = np.argsort(-spans, kind="stable")[: whole("n_genes", n_genes, 1, 10_000) if genes is None else None]
    shown = shown[np.argsort(curves.to_numpy()[:, shown].argmax(0), kind="stable")]
    heights = (curves - curves.min()).to_numpy()[:, shown] / np.maximum(spans[shown], 1e-12)
    figure, ax = plt.subplots(figsize=(4.8, 1.1 + 0.13 * len(shown)), layout="constrained")
    extent = (time.min(), time.max() + 1e-9, len(shown) - 0.5, -0.5)
    image = ax.imshow(heights.T, cmap=cmap, aspect="auto", extent=extent, interpolation="nearest")
    ax.set_yticks(range(len(shown)), curves.columns[shown], size="x-small", parse_math=False)
    ax.set_title(fate, parse_math=False)
    ax.set_xlabel("time")
    ax.grid(False)
    figure.colorbar(image, ticks=[0, 1], shrink=0.4).set_ticklabels(["least", "peak"])
    return finish([ax], show=show, return_fig=return_fig)
