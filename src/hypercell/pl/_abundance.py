from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from hypercell import geometry
from hypercell._adata.columns import read_column, read_hierarchy, read_labels
from hypercell._adata.options import whole
from hypercell._adata.records import ABUNDANCE, Record
from hypercell.get._populations import read_abundance, tabulate
from hypercell.pl._disk import caption, draw_disk
from hypercell.pl._palettes import colors_of
from hypercell.pl._scatter import Drawn, finish, scatter, visible
from hypercell.pl._spread import spread_labels
from hypercell.pl._view import find_basis, read_view

if TYPE_CHECKING:
    from anndata import AnnData

DISK_INCHES, PANEL_INCHES = 4.8, 2.1


def _draw_shares(ax: Any, record: Record, row: int, colors: dict[str, str]) -> None:
    """Draw a dot for each sample: by group, with a bar at the mean, or along a number."""
    found = record.results
    levels = record.params.get("levels")
    shares = 100 * found["counts"][row] / np.maximum(found["totals"], 1)
    values = found["conditions"]
    if levels is None:
        ax.scatter(values, shares, s=16, color="0.25")
        ax.set_xlabel(record.params["condition"], parse_math=False)
    else:
        for code, level in enumerate(levels):
            own = shares[values == code]
            ax.scatter(code + np.linspace(-0.15, 0.15, len(own)), own, s=16, color=colors.get(level, "0.25"))
            ax.hlines(own.mean(), code - 0.28, code + 0.28, color="black", linewidth=1)
        ax.set_xticks([0, 1], list(levels), parse_math=False)
        ax.set_xlim(-0.6, 1.6)
    ax.set_ylim(bottom=-0.04 * shares.max())
    ax.grid(False)
    ax.spines[["top", "right"]].set_visible(False)


def abundance(
    adata: AnnData,
    *,
    fdr: float = 0.1,
    n_populations: int = 4,
    label_key: str | None = None,
    basis: str | None = None,
    key: str | None = None,
    show: bool | None = None,
    return_fig: bool = False,
    **options: Any,
) -> Drawn:
    """Draw the changes in abundance on the disk, beside each sample's share of the populations that changed most.

    Parameters
    ----------
    adata
        The cells, after :func:`hypercell.tl.abundance`.
    fdr
        Cells of populations above this are grey.
    n_populations
        How many get a panel, the strongest first, significant or not.
    label_key
        A column of cell types, whose majority is added to each population's name.
    basis
        As in :func:`poincare`, in two dimensions.
    key
        The test. By default `"abundance"`.
    show
        Show the figure. If false, return the axes.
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
    import matplotlib.pyplot as plt

    record = read_abundance(adata, key)
    key = key or ABUNDANCE
    table = tabulate(record)
    model, leaves, _ = read_hierarchy(adata, record.params["key"])
    points, note = read_view(adata, basis := find_basis(adata, basis))
    if (ball := geometry.to_ball(points)).shape[1] != 2:
        raise ValueError(f"obsm[{basis!r}] is a ball. This figure needs a 2-D map.")
    top: list[str] = []
    for name in table.index[table["explained_by"].isna()]:
        top += [name] * (not any(name.startswith(other) or other.startswith(name) for other in top))
    top = top[: whole("n_populations", n_populations, 1, 100)]
    labels = read_labels(adata, label_key) if label_key else None
    condition = record.params["condition"]
    levels = record.params.get("levels")
    colors = colors_of(adata, condition) if levels is not None and condition in adata.obs.columns else {}

    changes = read_column(adata, f"{key}_change").where(read_column(adata, f"{key}_fdr") < fdr).to_numpy(float)
    frame = pd.DataFrame({"log2 change": changes})
    limit = np.nanmax(np.abs([*changes[np.isfinite(changes)], 1]))
    rows = visible(ball, frame, None)
    n_columns = -(-len(top) // 2)
    figure = plt.figure(figsize=(DISK_INCHES + 0.6 + PANEL_INCHES * n_columns, DISK_INCHES), layout="constrained")
    left, right = figure.subfigures(1, 2, squeeze=False, width_ratios=[DISK_INCHES + 0.6, PANEL_INCHES * n_columns])[0]
    title = (
        f"log2 change, for each unit of {condition}" if levels is None else f"log2 change, {levels[1]} over {levels[0]}"
    )
    style = {"cmap": "RdBu_r", "vmin": -limit, "vmax": limit, "size": np.clip(60_000 / len(rows), 1.5, 120)}
    disk = scatter(
        adata, ball[rows], frame.iloc[rows], ["log2 change"], style | {"title": title, "ax": left.subplots()} | options
    )[0][0]
    draw_disk(disk, 2)

    panels = list(right.subplots(2, n_columns, squeeze=False).flat)
    paths = model.tree.names[: model.tree.n_leaves].astype(str)
    for ax, name in zip(panels, top, strict=False):
        own = np.append(np.char.startswith(paths, name), False)[leaves]
        found = table.loc[name]
        majority = labels[own].majority(np.zeros(own.sum(), int), 1)[0][0] if labels else -1
        heading = f"{name}: {labels.names[majority]}" if labels and majority >= 0 else name
        figures = f"{found['change']:+.1f} ({found['lower']:.1f} to {found['upper']:.1f})\nFDR {found['fdr']:.1g}"
        _draw_shares(ax, record, table.index.get_loc(name), colors)
        ax.set_title(f"{heading}\n{figures}", size="small", parse_math=False)
        if own.any():
            x, y = np.median(ball[own], axis=0)
            disk.text(x, y, name, weight="bold", ha="center", va="center")
    for ax in panels[len(top) :]:
        ax.remove()
    right.supylabel("% of the sample's cells", size="medium")
    figure.draw_without_rendering()
    spread_labels(disk, list(disk.texts))
    caption(disk, f"grey: FDR of {fdr:g} or more" + (f"; {note}" if note else ""))
    return finish([disk, *panels[: len(top)]], show=show, return_fig=return_fig)
