from __future__ import annotations

from collections.abc import Sequence
from math import ceil
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from hypercell import geometry
from hypercell._adata.columns import read_column, read_labels
from hypercell._adata.comparisons import StoredComparison, read_comparison
from hypercell._adata.named_tree import short_name
from hypercell._adata.options import whole
from hypercell._adata.records import ABUNDANCE, ALIGNMENT, EMBEDDING, MAP
from hypercell.get._comparisons import abundance_table
from hypercell.pl import _study
from hypercell.pl._disk import caption, draw_disk
from hypercell.pl._scatter import Drawn, finish, scatter, visible
from hypercell.pl._spread import spread_labels
from hypercell.pl._view import find_basis, read_view

if TYPE_CHECKING:
    from anndata import AnnData
    from matplotlib.axes import Axes

DISK_INCHES = 5.2


def _disk_title(stored: StoredComparison) -> str:
    """Say what the changes on the disk compare."""
    if (levels := stored.params.get("levels")) is None:
        return f"log2 change for each unit of {stored.params['condition']}"
    return f"log2 change, {levels[1] if len(levels) == 2 else 'most significant group'} over {levels[0]}"


def _draw_changes(ax: Axes, adata: AnnData, ball: np.ndarray, changes: np.ndarray, options: dict[str, Any]) -> None:
    """Colour the cells at the points `ball` by their `changes`, on a scale centred on zero. NaN is grey."""
    frame = pd.DataFrame({"log2 change": changes})
    limit = np.abs(changes[np.isfinite(changes)]).max(initial=0) or 1
    rows = visible(ball, frame, None)
    style = {"cmap": _study.DIVERGING, "vmin": -limit, "vmax": limit, "size": np.clip(60_000 / len(rows), 1.5, 120)}
    scatter(adata, ball[rows], frame.iloc[rows], ["log2 change"], style | options | {"ax": ax})
    draw_disk(ax, 2)


def _majority_headings(adata: AnnData, stored: StoredComparison, label_key: str) -> dict[str, str]:
    """Head each population with its name and the commonest label of its cells in `obs[label_key]`."""
    labels, populations = read_labels(adata, label_key), stored.require_populations()
    counts = populations.counts(labels)
    return {
        name: f"{short_name(name)}: {labels.names[row.argmax()]}" if row.any() else name
        for name, row in zip(populations.names, counts, strict=True)
    }


def abundance(
    adata: AnnData,
    populations: str | Sequence[str] | None = None,
    *,
    fdr: float = 0.1,
    n_populations: int = 4,
    label_key: str | None = None,
    basis: str | bool | None = None,
    key: str | None = None,
    ax: Axes | None = None,
    show: bool | None = None,
    return_fig: bool = False,
    **options: Any,
) -> Drawn:
    """Draw the changes in abundance on the disk, beside each replicate's share of the most significant populations.

    The samples of a paired donor are joined by a line. Each panel's title has the log2 change, its 95% confidence
    interval and the false discovery rate. The change is measured against the unchanged populations, so it can differ
    from the ratio of the percentages.

    Parameters
    ----------
    adata
        The cells, after :func:`hypercell.tl.abundance`.
    populations
        The populations that get a panel. By default those with the lowest false discovery rates.
    fdr
        On the disk, cells with this false discovery rate or a higher one are grey.
    n_populations
        How many populations get a panel by default.
    label_key
        A column of cell types. Each population is then headed by its commonest type, and not by its markers.
    basis
        The map, as in :func:`poincare`, in two dimensions. The disk is left out if this is False, or if there is no map
        or embedding.
    key
        The test. By default `"abundance"`.
    ax
        Axes of your own figure. The panels take their place.
    show
        Show the figure. If false, return the axes, the disk's first.
    return_fig
        Return the figure.
    **options
        Those of :func:`scanpy.pl.embedding`, for the disk, such as `cmap` and `size`.

    Examples
    --------
    >>> adata.obs["sample"] = np.arange(600) % 8
    >>> adata.obs["ill"] = adata.obs["sample"] > 3
    >>> hc.tl.hierarchy(adata)
    >>> hc.tl.abundance(adata, "ill", "sample")
    >>> axes = hc.pl.abundance(adata, label_key="branch", show=False)
    """
    stored = read_comparison(adata, ABUNDANCE, key)
    key = key or ABUNDANCE
    table = abundance_table(stored).reset_index()
    chosen = _study.choose_rows(table, stored, populations, whole("n_populations", n_populations, 1, 100))
    headings = _majority_headings(adata, stored, label_key) if label_key else _study.headings(adata, stored)
    has_disk = any(name in adata.obsm for name in (MAP, ALIGNMENT, EMBEDDING)) if basis is None else bool(basis)
    if has_disk:
        points, note = read_view(adata, basis := find_basis(adata, basis if isinstance(basis, str) else None))
        if (ball := geometry.to_ball(points)).shape[1] != 2:
            raise ValueError(f"obsm[{basis!r}] has three dimensions. This figure needs a 2-D map, or basis=False.")
        changes = read_column(adata, f"{key}_change").where(read_column(adata, f"{key}_fdr") < fdr).to_numpy(float)

    n_rows = max(min(len(chosen), 2) if has_disk else 1, ceil(len(chosen) / 5))
    widths = [DISK_INCHES * has_disk, _study.panel_width(stored) * ceil(len(chosen) / n_rows)]
    place = _study.room_for_panels(ax, (sum(widths), _study.PANEL_INCHES[1] * max(n_rows, 2 if has_disk else 1.2)))
    disks = []
    if has_disk:
        halves = place.subgridspec(1, 2, width_ratios=widths)
        disks, place = _study.add_panels(halves[0], 1), halves[1]
    panels = _study.add_panels(place, len(chosen), n_rows)

    results, places = stored.results, pd.Index(stored.names).get_indexer(chosen["population"])
    for panel, population, (_, row) in zip(panels, places, chosen.iterrows(), strict=True):
        shares = 100 * results["counts"][population] / np.where(results["totals"], results["totals"], np.nan)
        _study.draw_replicates(panel, adata, stored.params, shares, results["conditions"], results["donors"])
        _study.title_panel(panel, headings[row["population"]], row, stored)
        panel.set_ylim(bottom=-0.04 * np.nanmax(shares))
    for panel in panels[:: ceil(len(chosen) / n_rows)]:
        panel.set_ylabel("% of cells")

    for disk in disks:
        _draw_changes(disk, adata, ball, changes, {"title": _disk_title(stored)} | options)
        for population in places:
            if stored.populations is not None and (cells := stored.populations.cells(population)).any():
                x, y = np.median(ball[cells], axis=0)
                name = short_name(stored.names[population])
                disk.text(x, y, name, weight="bold", ha="center", va="center", parse_math=False)
        disk.get_figure(root=True).draw_without_rendering()  # type: ignore[union-attr]
        spread_labels(disk, list(disk.texts))
        caption(disk, f"grey: FDR of {fdr:g} or more" + (f"; {note}" if note else ""))
    return finish(disks + panels, show=show, return_fig=return_fig)
