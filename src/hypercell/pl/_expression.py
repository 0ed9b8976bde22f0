from __future__ import annotations

from collections.abc import Sequence
from math import ceil
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from hypercell._adata.columns import read_batches
from hypercell._adata.comparisons import StoredComparison, read_comparison
from hypercell._adata.genes import find_genes
from hypercell._adata.labels import as_text
from hypercell._adata.options import as_list, listing, whole
from hypercell._adata.pseudobulk import read_measurements
from hypercell._adata.records import EXPRESSION
from hypercell._adata.slots import spelled
from hypercell._core.compare.discoveries import DEFAULT
from hypercell._core.compare.expression import MIN_CELLS
from hypercell.get._comparisons import expression_table
from hypercell.pl import _study
from hypercell.pl._scatter import Drawn, finish

if TYPE_CHECKING:
    from anndata import AnnData
    from matplotlib.axes import Axes


def _found_in_relatives(findings: pd.DataFrame, stored: StoredComparison, features: list[str]) -> np.ndarray:
    """Mark the default populations that are nested with one of the `findings`, in shape (populations, features)."""
    nesting = stored.require_populations().nesting
    overlaps = (nesting.contains | nesting.contains.T)[nesting.defaults]
    is_finding = np.zeros((len(stored.names), len(features)), bool)
    rows = pd.Index(stored.names).get_indexer(findings["population"])
    is_finding[rows, pd.Index(features).get_indexer(findings["feature"])] = True
    return overlaps @ is_finding


def _draw_changes(
    adata: AnnData, stored: StoredComparison, table: pd.DataFrame, features: list[str], fdr: float, ax: Axes | None
) -> list[Axes]:
    """Draw a heat map of the default populations by `features`, for each level that has rows in `table`."""
    table = table[table["feature"].isin(features)]
    names = list(stored.names[stored.results["kinds"] == DEFAULT])
    headings = _study.headings(adata, stored)
    labels = [headings[name] for name in names]
    levels = [level for level in stored.compared_levels if level in set(table["level"])]
    significant = table[table["fdr"] < fdr]
    # The scale is set by the significant changes, so that a noisy estimate in a tiny population does not wash it out.
    limit = (significant if len(significant) else table)["change"].abs().max() or 1
    style = {"cmap": _study.DIVERGING, "vmin": -limit, "vmax": limit}
    unit = "log2 fold change" if stored.params["counts"] else "difference in means"
    width = len(levels) * max(_study.TILE_INCHES * len(features), 2.2) + 0.075 * max(map(len, labels)) + 1.2
    height = _study.TILE_INCHES * len(names) + 0.075 * max(map(len, features)) + 1.1
    panels = _study.add_panels(_study.room_for_panels(ax, (width, max(height, 2.8))), len(levels))

    for panel, level in zip(panels, levels, strict=True):
        own = table[table["level"] == level]
        changes, rates = (
            own.pivot(index="population", columns="feature", values=column).reindex(index=names, columns=features)
            for column in ("change", "fdr")
        )
        row_labels = labels if panel is panels[0] else [""] * len(names)
        _study.draw_heat_map(
            panel, changes.to_numpy(), row_labels, features, unit if panel is panels[-1] else None, **style
        )
        is_significant = rates.to_numpy() < fdr
        in_relative = _found_in_relatives(own[(own["fdr"] < fdr) & (own["kind"] != DEFAULT)], stored, features)
        for marked, face, edge in (
            (is_significant, "black", "white"),
            (in_relative & ~is_significant, "white", "black"),
        ):
            rows, columns = np.nonzero(marked)
            panel.scatter(columns + 0.5, rows + 0.5, s=16, facecolor=face, edgecolor=edge, linewidth=0.5)
        baseline = stored.params.get("levels", [None])[0]
        title = f"Change for each unit of {level}" if baseline is None else f"{level} against {baseline}"
        panel.set_title(title, size="medium", parse_math=False)
    ring = "   \N{WHITE CIRCLE} in its family or a part" * bool((significant["kind"] != DEFAULT).any())
    panels[0].set_xlabel(f"\N{BLACK CIRCLE} FDR < {fdr:g}{ring}", size="small")
    return panels


def _read_tested_values(
    adata: AnnData, stored: StoredComparison, feature: str
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Give each cell's value of a feature, its depth and its replicate. Refuse data that are not the tested ones."""
    params, results, populations = stored.params, stored.results, stored.require_populations()
    measurements = read_measurements(adata, params["slot"].partition("/")[2] or None, params["slot"] == "raw")
    samples = read_batches(adata, params["sample"])
    places = pd.Index(results["samples"]).get_indexer(samples.names)
    if (places >= 0).all() and np.array_equal(populations.sizes, results["n_cells"]):
        values, depths = measurements.feature(find_genes(pd.DataFrame(index=measurements.names), [feature], None)[0])
        tested = values[populations.leaves >= 0]
        error = abs(tested.sum() - results["feature_sums"][list(results["features"]).index(feature)])
        has_same_depths = not params["counts"] or len(measurements.names) == len(results["features"])
        if error <= 1e-5 * np.abs(tested).sum() and has_same_depths:
            return values, depths, results["replicates"][places][samples.codes]
    raise ValueError(
        f"The cells, their samples or {spelled(params['slot'])} have changed since the test, so the dots would not "
        "match its statistics. Run tl.expression again."
    )


def _draw_values(adata: AnnData, stored: StoredComparison, chosen: pd.DataFrame, ax: Axes | None) -> list[Axes]:
    """Draw one feature's value in each replicate, with a panel for each of the `chosen` rows of the table."""
    params, populations, feature = stored.params, stored.require_populations(), chosen["feature"].iloc[0]
    values, depths, replicates = _read_tested_values(adata, stored, feature)
    headings = _study.headings(adata, stored)
    n_rows = ceil(len(chosen) / 5)
    inches = _study.panel_width(stored) * ceil(len(chosen) / n_rows) + 0.3, _study.PANEL_INCHES[1] * n_rows + 0.5
    panels = _study.add_panels(_study.room_for_panels(ax, inches), len(chosen), n_rows)

    for panel, (_, row) in zip(panels, chosen.iterrows(), strict=True):
        cells = populations.cells(list(stored.names).index(row["population"]))
        n_cells, sums, totals = (
            np.bincount(replicates, weights) for weights in (cells, cells * values, cells * depths)
        )
        means = sums / np.where((n_cells >= MIN_CELLS) & (totals > 0), totals, np.nan)
        shown = np.log2(1e6 * means + 1) if params["counts"] else means
        _study.draw_replicates(panel, adata, params, shown, stored.results["conditions"], stored.results["donors"])
        _study.title_panel(panel, headings[row["population"]], row, stored)
    for panel in panels[:: ceil(len(chosen) / n_rows)]:
        panel.set_ylabel(f"{feature}, log2(CPM + 1)" if params["counts"] else f"mean {feature}", parse_math=False)
    return panels


def expression(
    adata: AnnData,
    feature: str | Sequence[str] | None = None,
    populations: str | Sequence[str] | None = None,
    *,
    fdr: float = 0.05,
    level: Any = None,
    n_features: int = 25,
    n_populations: int = 4,
    key: str | None = None,
    ax: Axes | None = None,
    show: bool | None = None,
    return_fig: bool = False,
) -> Drawn:
    """Draw the changes in expression as a heat map, or one feature's value in each replicate.

    The heat map has each default population's own change, and is grey where that could not be tested. A filled dot
    marks a significant change. A ring marks one that is significant only in the population's family, or in a part of
    it.

    For one feature, each panel is a population, and the samples of a paired donor are joined by a line. Counts are
    shown as log2 counts per million (CPM) of the population's summed counts.

    Parameters
    ----------
    adata
        The cells, after :func:`hypercell.tl.expression`.
    feature
        The name of one gene or marker, to draw its values. Or a list of names, to choose the columns of the heat map.
    populations
        For one feature, the populations that get a panel. By default those with the strongest evidence.
    fdr
        The false discovery rate below which the heat map marks a change.
    level
        With three or more groups in the condition, the one group whose results are shown. By default each gets a heat
        map.
    n_features
        How many features the heat map has by default. They are those with the strongest evidence.
    n_populations
        How many populations get a panel by default.
    key
        The test. By default `"expression"`.
    ax
        Axes of your own figure. The panels take their place.
    show
        Show the figure. If false, return the axes.
    return_fig
        Return the figure.

    Examples
    --------
    >>> adata.obs["sample"] = np.arange(600) % 8
    >>> adata.obs["ill"] = adata.obs["sample"] > 3
    >>> hc.tl.expression(adata, "ill", "sample", groupby="branch")
    >>> heat_map = hc.pl.expression(adata, show=False)
    >>> panel = hc.pl.expression(adata, "gene 5", "AA", show=False)
    """
    stored = read_comparison(adata, EXPRESSION, key)
    table = expression_table(stored)
    if level is not None:
        if as_text(level) not in stored.compared_levels:
            raise KeyError(f"`level` must be one of {listing(stored.compared_levels)}, not {level!r}.")
        table = table[table["level"] == as_text(level)]
    if feature is not None and not len(feature):
        raise ValueError("`feature` is empty, so there is nothing to draw.")
    tested = list(table["feature"].unique())
    if untested := sorted(set(as_list(feature)).difference(tested)):
        raise KeyError(f"There is no result for {listing(untested)}: the name is unknown, or it is hardly detected.")
    if isinstance(feature, str):
        most = whole("n_populations", n_populations, 1, 100)
        chosen = _study.choose_rows(table[table["feature"] == feature], stored, populations, most)
        panels = _draw_values(adata, stored, chosen, ax)
    elif populations is not None:
        raise ValueError("`populations` chooses the panels of one feature. Name that in `feature`.")
    else:
        features = list(dict.fromkeys(as_list(feature))) or tested[: whole("n_features", n_features, 1, 500)]
        panels = _draw_changes(adata, stored, table, features, fdr, ax)
    return finish(panels, show=show, return_fig=return_fig)
