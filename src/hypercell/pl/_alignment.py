from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from hypercell import geometry, get
from hypercell._adata.columns import read_batches
from hypercell._adata.genes import find_genes, read_genes
from hypercell._adata.options import Seed, as_list, as_seed
from hypercell._backend import session, to_host
from hypercell._core.layout import N_NEIGHBORS, draw_map
from hypercell.metrics._alignment import alignment_report, read_alignment
from hypercell.metrics._sampled import scored_cells
from hypercell.pl._disk import caption, draw_disk
from hypercell.pl._palettes import colors_of
from hypercell.pl._scatter import Drawn, finish, for_rows, read_colors, scatter
from hypercell.pl._spread import spread_labels

if TYPE_CHECKING:
    from anndata import AnnData

SHOWN_CELLS = 6000  # which one level of the layout draws
PANEL_INCHES = 4.0


def _distributions(adata: AnnData, batch_key: Any, markers: list[str], after: str | None) -> list[Any]:
    import matplotlib.pyplot as plt
    from scipy.ndimage import gaussian_filter1d

    with session():
        embedded, _, batch_key = read_alignment(adata, batch_key, None, after)
    corrected = get.corrected(adata, use_rep=after)
    batches = read_batches(adata, batch_key)
    corrected = corrected.iloc[:, find_genes(corrected.T, markers, None)].to_numpy()
    slot = embedded.record.origin.slot if embedded.record and embedded.record.origin else "X"
    measured = read_genes(adata, markers, slot.partition("/")[2] or None, False, None)
    colors = colors_of(adata, batch_key) if isinstance(batch_key, str) else {}
    inches = 2.4 * len(markers) + 1.2, 3.8
    figure, grid = plt.subplots(
        2, len(markers), squeeze=False, figsize=inches, sharex="col", sharey="col", layout="constrained"
    )
    for (row, column), ax in np.ndenumerate(grid):
        edges = np.histogram_bin_edges(
            [], 80, tuple(np.quantile([measured[:, column], corrected[:, column]], [0, 0.999]))
        )
        for name, rows in zip(batches.names, batches.rows(), strict=True):
            shares = np.histogram((measured, corrected)[row][rows, column], edges)[0] / len(rows)
            ax.plot((edges[1:] + edges[:-1]) / 2, gaussian_filter1d(shares, 1.5), color=colors.get(name), linewidth=1.2)
        ax.set_title(f"{markers[column]}, {('before', 'after')[row]}", parse_math=False, size="medium")
        ax.set_yticks([])
        ax.spines[["top", "right", "left"]].set_visible(False)
    for text in figure.legend(
        grid[0, 0].lines, list(batches.names), loc="outside right upper", frameon=False
    ).get_texts():
        text.set_parse_math(False)
    return list(grid.flat)


def alignment(
    adata: AnnData,
    batch_key: str | Sequence[str] | None = None,
    *,
    label_key: str | None = None,
    markers: str | Sequence[str] | None = None,
    before: str | None = None,
    after: str | None = None,
    show: bool | None = None,
    return_fig: bool = False,
    rng: Seed = 0,
    **options: Any,
) -> Drawn:
    """Draw maps of 6,000 cells before and after alignment, by batch and label, with the report's mean figures.

    Parameters
    ----------
    adata
        The cells, after :func:`hypercell.tl.hpa_align`.
    batch_key, label_key, before, after, rng
        As in :func:`hypercell.metrics.alignment_report`.
    markers
        Draw these markers' distributions in each batch instead, as measured and as :func:`hypercell.get.corrected` has
        them.
    show
        Show the figure. If false, return the axes.
    return_fig
        Return the figure.
    **options
        Those of :func:`scanpy.pl.embedding`, such as `palette` and `size`.

    Examples
    --------
    >>> figure = hc.pl.alignment(adata, label_key="branch", return_fig=True)
    """
    import matplotlib.pyplot as plt

    if markers is not None:
        return finish(_distributions(adata, batch_key, as_list(markers), after), show=show, return_fig=return_fig)
    seed = as_seed(rng)
    scores = alignment_report(adata, batch_key, label_key=label_key, before=before, after=after, rng=seed)
    scores = scores.select_dtypes(float).mean()
    generator = np.random.default_rng(seed)
    with session():
        *sources, batch_key = read_alignment(adata, batch_key, before, after)
        rows = generator.permutation(scored_cells(sources[0], read_batches(adata, batch_key), seed))[:SHOWN_CELLS]
        maps = [geometry.to_ball(to_host(draw_map(s.cloud(rows), 2, N_NEIGHBORS, generator))) for s in sources]
    keys = [*as_list(batch_key), *as_list(label_key)]
    frame = read_colors(adata, keys, options, as_labels=True).iloc[rows]

    inches = 2 * PANEL_INCHES + 1.5, len(keys) * PANEL_INCHES
    grid = plt.subplots(len(keys), 2, squeeze=False, figsize=inches, layout="constrained")[1]
    for (row, column), ax in np.ndenumerate(grid):
        when = ("before", "after")[column]
        own = {"ax": ax, "title": f"{keys[row]}, {when}", "size": np.clip(60_000 / len(rows), 1, 120)} | for_rows(
            options, rows, adata.n_obs
        )
        scatter(adata, maps[column], frame, [keys[row]], own if column else own | {"legend_loc": None})
        draw_disk(ax, 2)
        spread_labels(ax, list(ax.texts))
        names = ("transfer", "purity") if keys[row] == label_key else ("mixing",)
        figures = [f"{name} {scores[f'{name}_{when}']:.2f}" for name in names]
        caption(ax, ", ".join(figures + [f"neighbours kept {scores['neighbors_kept']:.2f}"] * (column and not row)))
    return finish(list(grid.flat), show=show, return_fig=return_fig)
