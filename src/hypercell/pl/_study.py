"""What the plots of a study have in common: their grid of panels, the dots of replicates, and the heat maps."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from math import ceil
from textwrap import fill
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from hypercell._adata.comparisons import StoredComparison
from hypercell._adata.labels import as_text
from hypercell._adata.options import listing
from hypercell.get._markers import describe
from hypercell.pl._palettes import colors_of

if TYPE_CHECKING:
    from anndata import AnnData
    from matplotlib.axes import Axes
    from matplotlib.gridspec import SubplotSpec

DIVERGING = "RdBu_r"  # The colour map of signed changes: red for more, blue for less, and white for none.
PANEL_INCHES = (2.1, 2.4)  # The width and height of a panel of replicates in two groups.
HEADING_WIDTH = 22  # This many characters fit over such a panel.
TILE_INCHES = 0.24  # The side of a heat map's tile, which fits one line of small text.


def single_panel(ax: Axes | None, inches: tuple[float, float]) -> Axes:
    """Give the user's axes, or else those of a new figure of this size."""
    import matplotlib.pyplot as plt

    return plt.figure(figsize=inches, layout="constrained").subplots() if ax is None else ax


def room_for_panels(ax: Axes | None, inches: tuple[float, float]) -> SubplotSpec:
    """Give the place to divide into panels: that of the user's axes, which are removed, or else a new figure."""
    ax = single_panel(ax, inches)
    if (place := ax.get_subplotspec()) is None:
        raise ValueError("`ax` is divided into panels, so it must come from plt.subplots or plt.subplot_mosaic.")
    ax.remove()
    return place


def add_panels(place: SubplotSpec, n_panels: int, n_rows: int = 1) -> list[Axes]:
    """Divide a place in a figure into a grid, and return its first `n_panels` axes, row by row."""
    grid = place.subgridspec(n_rows, ceil(n_panels / n_rows))
    figure: Any = place.get_gridspec().figure  # type: ignore[attr-defined]
    return [figure.add_subplot(grid[index]) for index in range(n_panels)]


def plain_frame(ax: Axes) -> None:
    """Drop the grid and the top and right edges."""
    ax.grid(False)
    ax.spines[["top", "right"]].set_visible(False)


def format_fdr(fdr: float) -> str:
    """Print a rate with enough digits to tell on which side of a threshold such as 0.1 it lies."""
    return f"{fdr:.1e}" if fdr < 0.001 else f"{fdr:#.3g}"


def title_panel(ax: Axes, heading: str, row: pd.Series, stored: StoredComparison) -> None:
    """Write a population's heading over its panel, and below that the change, interval and rate in its table `row`."""
    digits = int(np.clip(1 - np.floor(np.log10(row["upper"] - row["lower"])), 1, 6))
    change = f"{row['change']:+.{digits}f} ({row['lower']:.{digits}f} to {row['upper']:.{digits}f})"
    lines = [fill(heading, HEADING_WIDTH, break_on_hyphens=False), change, f"FDR {format_fdr(row['fdr'])}"]
    if len(stored.compared_levels) > 1:
        lines.insert(1, fill(f"in {row['level']}", HEADING_WIDTH))
    ax.set_title("\n".join(lines), size="small", parse_math=False)


def panel_width(stored: StoredComparison) -> float:
    """Give the width in inches of a panel of replicates, which grows with the number of groups."""
    return PANEL_INCHES[0] + 0.3 * (len(stored.compared_levels) - 1)


def headings(adata: AnnData, stored: StoredComparison) -> dict[str, str]:
    """Give each tested population its heading. One that is known only by a number gets its markers too.

    The markers are those of the cells as they are now. They are unknown if the tree has been replaced since the test.
    """
    names = dict(zip(stored.names, stored.names, strict=True))
    if stored.populations is not None and "groupby" not in stored.params:
        with suppress(KeyError, ValueError):  # Without usable expression values, the numbers have to do.
            described = describe(adata, stored.populations)
            pairs = zip(described.populations.names, described.descriptions(), strict=True)
            names |= {name: text for name, text in pairs if re.fullmatch(r"[\d.-]+", name)}
    return names


def choose_rows(table: pd.DataFrame, stored: StoredComparison, populations: Any, most: int) -> pd.DataFrame:
    """Choose the rows of a test's table that get a panel: the strongest row of each population that was asked for.

    By default, choose the `most` strongest populations that no other explains and that do not overlap.
    """
    if populations is not None:
        names = [as_text(name) for name in np.atleast_1d(np.asarray(populations, object))]
        if not names:
            raise ValueError("`populations` is empty, so there is nothing to draw.")
        if unknown := [name for name in names if name not in set(table["population"])]:
            raise KeyError(
                f"The table has no row for {listing(unknown)}. It has {listing(table['population'].unique())}."
            )
        return table.drop_duplicates("population").set_index("population", drop=False).loc[names]
    rows = table[table["explained_by"].isna()].drop_duplicates("population")
    if stored.populations is not None:
        places = pd.Index(stored.names).get_indexer(rows["population"])
        contains = stored.populations.nesting.contains[np.ix_(places, places)]
        # The rows are in order of evidence, so the lower triangle compares each with the stronger ones.
        rows = rows[~np.tril(contains | contains.T, -1).any(1)]
    return rows.head(most)


def draw_replicates(
    ax: Axes, adata: AnnData, params: dict[str, Any], values: np.ndarray, condition: np.ndarray, donors: np.ndarray
) -> None:
    """Draw a dot for each replicate's value: by group with a bar at the mean, or along a quantity.

    The three arrays have shape (replicates,). `condition` has each replicate's group as a position in the test's
    `params["levels"]`, or else its quantity. `donors` has a code for each replicate's donor.
    The replicates of one donor are joined by a line.
    """
    name, levels = params["condition"], params.get("levels")
    shown = np.isfinite(values)
    is_joined = np.bincount(donors)[donors] > 1
    x = condition.astype(float)
    if levels is None:
        ax.scatter(x, values, s=16, color="0.25", zorder=2)
        ax.set_xlabel(name, parse_math=False)
    else:
        colors = colors_of(adata, name) if name in adata.obs.columns else {}
        for code, level in enumerate(levels):
            own = shown & (condition == code)
            n_spread = (own & ~is_joined).sum()
            x[own & ~is_joined] += np.linspace(-0.15, 0.15, n_spread) * (n_spread > 1)
            ax.scatter(x[own], values[own], s=16, color=colors.get(level, "0.25"), zorder=2)
            ax.hlines(values[own].mean() if own.any() else np.nan, code - 0.28, code + 0.28, color="black", linewidth=1)
        is_crowded = max(map(len, levels)) * len(levels) > 18
        slant: dict[str, Any] = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if is_crowded else {}
        ax.set_xticks(range(len(levels)), list(levels), parse_math=False, **slant)
        ax.set_xlim(-0.6, len(levels) - 0.4)
    for donor in np.unique(donors[is_joined]):
        own = np.flatnonzero(shown & (donors == donor))
        own = own[np.argsort(x[own])]
        ax.plot(x[own], values[own], color="0.7", linewidth=0.7, zorder=1)
    ax.margins(y=0.08)
    plain_frame(ax)


def draw_heat_map(
    ax: Axes, values: np.ndarray, rows: Sequence[str], columns: Sequence[str], bar_label: str | None, **style: Any
) -> None:
    """Draw `values` as tiles with the first row on top, grey where they are NaN. A `bar_label` adds a colour bar."""
    ax.set_facecolor("none")
    ax.fill_between([0, len(columns)], 0, len(rows), color="0.8", linewidth=0, zorder=0)
    tiles = ax.pcolormesh(np.ma.masked_invalid(values), edgecolors="white", linewidth=0.4, **style)
    ax.set_xticks(np.arange(len(columns)) + 0.5, columns, rotation=90, size="small", parse_math=False)
    ax.set_yticks(np.arange(len(rows)) + 0.5, rows, size="small", parse_math=False)
    ax.set(xlim=(0, len(columns)), ylim=(len(rows), 0))
    ax.tick_params(length=0)
    ax.grid(False)
    ax.spines[:].set_visible(False)
    if bar_label is not None:
        bar = ax.figure.colorbar(tiles, ax=ax, shrink=0.6, aspect=15, pad=0.02)
        bar.set_label(bar_label, size="small", parse_math=False)
        bar.ax.tick_params(labelsize="small")
