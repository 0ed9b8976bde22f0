from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from hypercell._adata.columns import read_lineage
from hypercell._adata.genes import find_genes, read_expression
from hypercell._adata.options import as_list, one_of
from hypercell._adata.records import LINEAGE
from hypercell._adata.slots import read_table, slot_of
from hypercell._adata.table import Table
from hypercell._adata.values import are_counts, log_normalized
from hypercell._core.lineage.trends import N_BINS, smooth

BAND = 1.96  # standard errors, for 95%
LAST = 0.99  # a fate's trend ends at this quantile of its own cells' times, past which too few are left
COMMITMENT = 2  # the power of its fate by which a cell counts; at 1, the many cells of other fates drown a rare one
LATE = 1 / 5  # of a branch's cells: those that have had time to differ
LEAST_CELLS = 20


def _sums(
    rows: Any, cells: np.ndarray, weights: sparse.csc_array, genes: np.ndarray | None, depth: float | None
) -> Any:
    """Add up values and their squares under some weights. Counts are first brought to one `depth`, and logged."""
    rows = sparse.csr_array(rows, dtype=float) if sparse.issparse(rows) else np.asarray(rows, float)
    if depth is not None:
        rows = log_normalized(rows, depth, genes)
    elif genes is not None:
        rows = rows[:, genes]
    sums = [weights[:, cells].tocsr() @ values for values in (rows, rows * rows)]
    return np.array([part.toarray() if sparse.issparse(part) else part for part in sums])


def _moments(table: Table, weights: sparse.csc_array, genes: np.ndarray | None) -> np.ndarray:
    """Read the matrix once, and give each row of the `weights` its sums and sums of squares."""
    some = table.glimpse()
    depth = float(np.median(some.sum(1))) if are_counts(some) else None
    found = table.total(partial(_sums, weights=weights, genes=genes, depth=depth), np.arange(table.shape[0]))
    if not np.isfinite(found).all():
        raise ValueError("The matrix has NaN or infinity. Remove or fill them.")
    return found


def _bins(time: np.ndarray) -> np.ndarray:
    return np.minimum(np.nan_to_num(time) * N_BINS, N_BINS - 1).astype(int)


def _binned(weights: np.ndarray, time: np.ndarray) -> sparse.csr_array:
    """Spread the cells' weights over the bins of time."""
    cells = np.flatnonzero(weights > 0)
    return sparse.csr_array((weights[cells], (_bins(time[cells]), cells)), (N_BINS, len(time)))


def _late(own: np.ndarray, time: np.ndarray) -> np.ndarray:
    """Weigh the latest of some cells, where they have had time to differ, for a mean."""
    if own.sum() < 2:
        raise ValueError("`between` needs two different fates, each with cells of its own.")
    late = own & (time >= np.quantile(time[own], 1 - LATE))
    return late / late.sum()


def _contrast(means: np.ndarray, squares: np.ndarray) -> pd.DataFrame:
    spread = np.sqrt(np.maximum(squares - means**2, 0).mean(0))
    floor = 0.1 * np.median(spread[spread > 0]) if spread.any() else 1  # or genes with a few counts would lead
    return pd.DataFrame({"difference": means[0] - means[1], "effect": (means[0] - means[1]) / (spread + floor)})


def _read_fates(adata: AnnData, key: str | None) -> tuple[dict[str, np.ndarray], np.ndarray, np.ndarray, pd.DataFrame]:
    """Read each fate's branches, and each cell's branch, time and fates."""
    model, branch, time = read_lineage(adata, key)
    routes = {fate: pd.Index(model.branches).get_indexer(route) for fate, route in model.routes.items()}
    fates = np.nan_to_num(read_table(adata, slot_of(f"{key or LINEAGE}_fates")).load())
    return routes, branch, time, pd.DataFrame(fates, columns=list(routes))


def trends(
    adata: AnnData,
    genes: str | Sequence[str] | None = None,
    *,
    between: tuple[str, str] | None = None,
    layer: str | None = None,
    use_raw: bool | None = None,
    gene_symbols: str | None = None,
    key: str | None = None,
) -> AnnData:
    """Smooth expression over time along each fate, and rank the genes that tell two fates apart.

    A fate's cells are those on the branches from the root to it, weighed by that fate. Raw counts are normalised and
    logged first, so that depth is no trend. The matrix is read once, and never made dense.

    Parameters
    ----------
    adata
        The cells, after :func:`hypercell.tl.lineage`.
    genes
        By default all.
    between
        Two fates. The latest fifths of their cells past the fork are compared, and the genes are sorted from those
        highest in the first to those highest in the second.
    layer, use_raw, gene_symbols
        Where the values are, as in scanpy's plots.
    key
        The lineage. By default `"lineage"`.

    Returns
    -------
    A row for each `fate` and `time` in `.obs`, with the smoothed mean in `.X`, and a 95% band for it in the layers
    `"lower"` and `"upper"`. The band takes cells as independent and times as known. With `between`, `.var` has the
    `difference` of the means, and as `effect` that difference in standard deviations. It is a ranking, not a test.

    Examples
    --------
    >>> hc.tl.lineage(adata, root=("branch", "stem"), tips=[("branch", "AA"), ("branch", "BB")])
    >>> found = hc.get.trends(adata, between=("AA", "BB"))
    >>> list(found.var), list(found.obs["fate"].unique())
    (['difference', 'effect'], ['AA', 'BB'])
    """
    routes, branch, time, fates = _read_fates(adata, key)
    table, var, _ = read_expression(adata, layer, use_raw)
    places = None if genes is None else find_genes(var, as_list(genes), gene_symbols)
    if between is not None and len(between) != 2:
        raise ValueError(f"`between` must name two fates, not {between!r}.")
    for fate in between or ():
        one_of("between", fate, routes)
    if not (present := [fate for fate, route in routes.items() if (branch == route[-1]).any()]):
        raise ValueError("No cell here is on a terminal branch.")

    weights = {fate: np.isin(branch, routes[fate]) * fates[fate].to_numpy() ** COMMITMENT for fate in present}
    parts = [_binned(weights[fate], time) for fate in present]
    if between:
        own, other = (np.isin(branch, routes[fate]) for fate in between)
        parts.append(sparse.csr_array([_late(own & ~other, time), _late(other & ~own, time)]))
    sums, squares = _moments(table, sparse.vstack(parts).tocsc(), places)

    rows, curves = [], []
    for number, fate in enumerate(present):
        start = time[weights[fate] > 0].min()
        end = np.quantile(time[branch == routes[fate][-1]], LAST)
        ends = np.array([start, end])
        first, last = _bins(ends)
        bins = np.arange(first, last + 1)
        totals = parts[number].sum(1)[bins] + 1e-300
        concentration = parts[number].power(2).sum(1)[bins] + 1e-300
        counts = totals**2 / concentration  # the number of cells that would give as good a mean
        scaled = (part[number * N_BINS + bins] * (counts / totals)[:, None] for part in (sums, squares))
        rows += [(fate, (step + 0.5) / N_BINS) for step in bins]
        curves.append(smooth(counts, *scaled))
    means, errors = (np.vstack(part) for part in zip(*curves, strict=True))
    obs = pd.DataFrame(rows, columns=["fate", "time"]).astype({"fate": pd.CategoricalDtype(list(routes))})
    names = var.index if genes is None else pd.Index(as_list(genes))
    found = pd.DataFrame(index=names)
    order = np.arange(len(names))
    if between:
        found = _contrast(sums[-2:], squares[-2:]).set_axis(names)
        order = np.argsort(-found["effect"].to_numpy(), kind="stable")
    layers = {"lower": (means - BAND * errors)[:, order], "upper": (means + BAND * errors)[:, order]}
    return AnnData(means[:, order], obs.rename(index=str), found.iloc[order], layers=layers)


def drivers(
    adata: AnnData, fate: str, *, layer: str | None = None, use_raw: bool | None = None, key: str | None = None
) -> pd.DataFrame:
    """Rank the genes that lean to a fate before its fork.

    Among the latest fifth of the cells before its fork, each gene is correlated with the fate's weight, at equal
    times. The fates come from the same expression, so this is a ranking of candidates, and not a test.

    Parameters
    ----------
    adata
        The cells, after :func:`hypercell.tl.lineage`.
    fate
        A column of `obsm["lineage_fates"]`.
    layer, use_raw, key
        As in :func:`trends`.

    Returns
    -------
    Each gene's `correlation`, the highest first.

    Examples
    --------
    >>> hc.tl.lineage(adata, root=("branch", "stem"), tips=[("branch", "AA"), ("branch", "AB")])
    >>> hc.get.drivers(adata, "AA").shape
    (50, 1)
    """
    routes, branch, time, fates = _read_fates(adata, key)
    one_of("fate", fate, routes)
    table, var, _ = read_expression(adata, layer, use_raw)
    before = np.isin(branch, routes[fate][:-1])
    before &= time >= np.quantile(time[before], 1 - LATE) if before.any() else False
    if before.sum() < LEAST_CELLS:
        raise ValueError(f"{fate!r} has only {before.sum()} cells before its fork, and needs {LEAST_CELLS}.")
    bins = _bins(time)[before]
    lean = np.zeros(len(time))
    lean[before] = fates[fate][before] - fates[fate][before].groupby(bins).transform("mean")
    weights = sparse.vstack([_binned(before.astype(float), time), sparse.csr_array(lean[None])]).tocsc()
    sums, squares = _moments(table, weights, None)
    counts = np.maximum(np.bincount(bins, minlength=N_BINS), 1)[:, None]
    scatter = np.maximum(squares[:-1] - sums[:-1] ** 2 / counts, 0).sum(0)
    correlation = sums[-1] / np.maximum(np.sqrt(scatter * (lean @ lean)), 1e-6)
    return pd.DataFrame({"correlation": correlation}, var.index).sort_values("correlation", ascending=False)
