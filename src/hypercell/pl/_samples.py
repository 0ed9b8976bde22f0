from __future__ import annotations

from collections.abc import Sequence
from math import ceil
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from hypercell import get
from hypercell._adata.labels import Labels
from hypercell._adata.options import as_list
from hypercell._adata.study import Samples
from hypercell._core.compare.samples import ORDINARY_LENGTH
from hypercell.get._samples import read_composition
from hypercell.pl import _study
from hypercell.pl._palettes import colors_of, default_colors
from hypercell.pl._scatter import Drawn, finish
from hypercell.pl._spread import spread_labels

if TYPE_CHECKING:
    from anndata import AnnData
    from matplotlib.axes import Axes

MAP_INCHES = (4.8, 3.8)
MAX_NAMED_POINTS, MAX_NAMED_BARS = 20, 60  # More samples than these are not all named, because the names would overlap.
LEGEND_ROWS = 16  # A legend with more entries gets another column.


def _add_legend(ax: Axes, handles: Sequence[Any], names: Sequence[str], title: str) -> None:
    """Put a legend right of a panel, with the names exactly as the user typed them."""
    style = {"frameon": False, "fontsize": "small", "title_fontsize": "small", "alignment": "left", "handlelength": 1}
    n_columns = ceil(len(names) / LEGEND_ROWS)
    legend = ax.legend(
        handles, [""] * len(names), title=title, ncols=n_columns, loc="center left", bbox_to_anchor=(1, 0.5), **style
    )
    for text, name in zip([legend.get_title(), *legend.get_texts()], [title, *names], strict=True):
        text.set(text=name, parse_math=False)


def _draw_points(ax: Axes, adata: AnnData, points: np.ndarray, values: pd.Series | None) -> None:
    """Draw the samples at `points`, coloured by `values`: on a scale if they are numbers, and otherwise by name."""
    style: dict[str, Any] = {"s": np.clip(3000 / len(points), 12, 60), "edgecolors": "white", "linewidths": 0.4}
    if values is None:
        ax.scatter(*points.T, color="0.25", **style)
    elif values.dtype.kind in "fiu":
        dots = ax.scatter(
            points[:, 0], points[:, 1], c=values.to_numpy(float, na_value=np.nan), plotnonfinite=True, **style
        )
        dots.set_cmap(dots.get_cmap().with_extremes(bad="lightgray"))
        ax.figure.colorbar(dots, ax=ax, shrink=0.7).set_label(str(values.name), parse_math=False)
    else:
        labels, colors = Labels.of(values), colors_of(adata, str(values.name))
        ax.scatter(*points[labels.codes < 0].T, color="lightgray", **style)
        handles = [
            ax.scatter(*points[rows].T, color=colors[name], **style)
            for name, rows in zip(labels.names, labels.rows(), strict=True)
        ]
        _add_legend(ax, handles, list(labels.names), str(values.name))


def samples(
    adata: AnnData,
    sample: str,
    color: str | Sequence[str] | None = None,
    *,
    donor: str | None = None,
    ax: Axes | None = None,
    show: bool | None = None,
    return_fig: bool = False,
    **options: Any,
) -> Drawn:
    """Draw the map of the samples, to find outliers and the effects of runs before testing.

    Up to 20 samples are all named. Among more, only the outliers are, whose `deviation` in
    :func:`hypercell.get.samples` is over 1.5. Each axis says what share of the variance between
    samples it shows.

    Parameters
    ----------
    adata
        The cells, after :func:`hypercell.tl.hierarchy` unless you pass `groupby`.
    sample
        The column that names each cell's sample.
    color
        Columns of `.obs` that are constant within a sample, such as the condition and the run, or `"n_cells"`. Each
        gets a panel.
    donor
        The column that names the individuals. The samples of each are joined by a line.
    ax
        Axes of your own figure. The panels take their place.
    show
        Show the figure. If false, return the axes.
    return_fig
        Return the figure.
    **options
        Those of :func:`hypercell.get.samples`, such as `groupby` and `layer`.

    Examples
    --------
    >>> adata.obs["sample"] = np.arange(600) % 8
    >>> adata.obs["ill"] = adata.obs["sample"] > 3
    >>> ax = hc.pl.samples(adata, "sample", "ill", groupby="branch", show=False)
    """
    summary = get.samples(adata, sample, **options)
    by_sample = Samples.of(adata, sample)
    # The summary has every column that can be drawn. For any other, `read` raises an error that says why it cannot.
    columns = [summary.obs[name] if name in summary.obs else by_sample.read(name) for name in as_list(color)]
    donors = Labels.of(by_sample.read(donor)).rows() if donor else []
    points = summary.obsm["X_mds"]
    total_variance = (summary.obsp["distances"] ** 2).mean() / 2
    shares = 100 * points.var(0) / (total_variance or 1)
    is_named = (summary.obs["deviation"] > ORDINARY_LENGTH).to_numpy() | (summary.n_obs <= MAX_NAMED_POINTS)

    n_panels = max(len(columns), 1)
    panels = _study.add_panels(_study.room_for_panels(ax, (MAP_INCHES[0] * n_panels, MAP_INCHES[1])), n_panels)
    for panel, values in zip(panels, columns or [None], strict=True):
        for rows in donors:
            panel.plot(*points[rows].T, color="0.75", linewidth=0.7, zorder=0)
        _draw_points(panel, adata, points, values)
        panel.set(xlabel=f"MDS 1 ({shares[0]:.0f}%)", ylabel=f"MDS 2 ({shares[1]:.0f}%)", xticks=[], yticks=[])
        panel.margins(0.15)
        panel.set_aspect("equal", adjustable="datalim")
        _study.plain_frame(panel)
    panels[0].get_figure(root=True).draw_without_rendering()  # type: ignore[union-attr]
    for panel in panels:
        names = [
            panel.text(x, y, name, size="x-small", ha="center", va="center", parse_math=False, in_layout=False)
            for (x, y), name in zip(points[is_named], summary.obs_names[is_named], strict=True)
        ]
        spread_labels(panel, names, points, margin=5)
    return finish(panels, show=show, return_fig=return_fig)


def composition(
    adata: AnnData,
    sample: str,
    condition: str | None = None,
    *,
    groupby: str | None = None,
    key: str | None = None,
    ax: Axes | None = None,
    show: bool | None = None,
    return_fig: bool = False,
) -> Drawn:
    """Draw each sample's shares of the populations as a stacked bar, with the samples grouped by condition.

    Parameters
    ----------
    adata
        The cells, after :func:`hypercell.tl.hierarchy` unless you pass `groupby`.
    sample
        The column that names each cell's sample.
    condition
        A column of `.obs` that is constant within a sample. The bars are grouped by it.
    groupby
        A column of your own labels, to draw in place of the tree's populations.
    key
        The tree. By default `"population"`.
    ax
        The axes to draw in.
    show
        Show the figure. If false, return the axes.
    return_fig
        Return the figure.

    Examples
    --------
    >>> adata.obs["sample"] = np.arange(600) % 8
    >>> adata.obs["ill"] = adata.obs["sample"] > 3
    >>> ax = hc.pl.composition(adata, "sample", "ill", groupby="branch", show=False)
    """
    populations, labels, counts = read_composition(adata, sample, key, groupby)
    groups = Labels.of(Samples.of(adata, sample).read(condition)) if condition else Labels.uniform(len(labels), "")
    colors = colors_of(adata, populations.key) if populations.key in adata.obs.columns else {}
    colors = dict(zip(populations.names, default_colors(len(counts)), strict=False)) | colors
    percentages = 100 * counts / counts.sum(0)
    gap = 0.6 + len(labels) / 60
    x = np.argsort(np.argsort(groups.codes, kind="stable")) + gap * groups.codes
    is_named = len(labels) <= MAX_NAMED_BARS

    legend_inches = ceil(len(counts) / LEGEND_ROWS) * (0.5 + 0.07 * max(map(len, populations.names)))
    name_inches = 0.07 * max(map(len, labels.names)) * is_named
    ax = _study.single_panel(ax, (np.clip(0.2 * x.max(), 3, 11) + 0.8 + legend_inches, 3.6 + name_inches))
    bottoms = 100 - percentages.cumsum(0)  # The first population is on top, as it is in the legend.
    style: dict[str, Any] = {"width": 0.9 if is_named else 1, "edgecolor": "white", "linewidth": 0.3 * is_named}
    bars = [
        ax.bar(x, heights, bottom=bottom, color=colors[name], **style)
        for name, heights, bottom in zip(populations.names, percentages, bottoms, strict=True)
    ]
    for name, rows in zip(groups.names, groups.rows(), strict=True):
        ax.text(x[rows].mean(), 101.5, name, ha="center", va="bottom", parse_math=False)
    if is_named:
        ax.set_xticks(x, list(labels.names), rotation=90, size="small", parse_math=False)
    else:
        ax.set(xticks=[], xlabel=f"{len(labels)} samples")
    ax.set(ylim=(0, 100), xlim=(-0.7, x.max() + 0.7), ylabel="% of cells")
    _study.plain_frame(ax)
    _add_legend(ax, bars, list(populations.names), populations.key)
    return finish([ax], show=show, return_fig=return_fig)
