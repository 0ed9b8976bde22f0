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
from hypercell._backend import pooling
from hypercell._core.lineage.trends import N_BINS, smooth

BAND = 1.96  # standard errors, for 95%
LAST = 0.995  # a fate's trend ends at this quantile of its cells' times, past which too few are left


def _moments(rows: Any, group: np.ndarray, n_groups: int, genes: np.ndarray | None) -> np.ndarray:
    rows = rows if genes is None else rows[:, genes]
    rows = sparse.csr_array(rows, dtype=float) if sparse.issparse(rows) else np.asarray(rows, float)
    sums = [pooling(group, n_groups, float).tocsr() @ values for values in (rows, rows * rows)]
    return np.array([part.toarray() if sparse.issparse(part) else part for part in sums])


def _contrast(counts: np.ndarray, moments: np.ndarray, sides: list[Any]) -> pd.DataFrame:
    """Compare the later halves of two sets of branches, where they have had time to differ."""
    running = [np.cumsum(counts[side].sum(0)) for side in sides]
    sides = [np.ix_(side, cells >= cells[-1] / 2) for side, cells in zip(sides, running, strict=True)]
    sizes = np.array([counts[side].sum() for side in sides])[:, None]
    if sizes.min() < 2:
        raise ValueError("`between` needs two different fates, each with cells of its own.")
    means, squares = (np.array([part[side].sum((0, 1)) for side in sides]) / sizes for part in moments)
    spread = np.sqrt(np.maximum(squares - means**2, 0).mean(0))
    floor = 0.1 * np.median(spread[spread > 0]) if spread.any() else 1  # or genes with a few counts would lead
    return pd.DataFrame({"difference": means[0] - means[1], "effect": (means[0] - means[1]) / (spread + floor)})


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

    A fate's cells are those on the branches from the root to it. The matrix is read once, and never made dense.

    Parameters
    ----------
    adata
        The cells, after :func:`hypercell.tl.lineage`.
    genes
        By default all.
    between
        Two fates. The later halves of their cells past the fork are compared, and the genes are sorted from those
        highest in the first to those highest in the second.
    layer, use_raw, gene_symbols
        Where the logged values are, as in scanpy's plots.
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
    model, branch, time = read_lineage(adata, key)
    table, var, _ = read_expression(adata, layer, use_raw)
    places = None if genes is None else find_genes(var, as_list(genes), gene_symbols)
    routes = {fate: pd.Index(model.branches).get_indexer(route) for fate, route in model.routes.items()}
    if between is not None and len(between) != 2:
        raise ValueError(f"`between` must name two fates, not {between!r}.")
    for fate in between or ():
        one_of("between", fate, routes)

    shape, bins = (len(model.branches), N_BINS), np.minimum(np.nan_to_num(time) * N_BINS, N_BINS - 1).astype(int)
    group = np.where(branch < 0, np.prod(shape), branch * N_BINS + bins)  # unconnected cells make a last group
    counts = np.bincount(group, minlength=np.prod(shape) + 1)[:-1].reshape(shape)
    moments = table.total(partial(_moments, n_groups=counts.size + 1, genes=places), group)[:, :-1].reshape(
        2, *shape, -1
    )
    if not np.isfinite(moments).all():
        raise ValueError("The matrix has NaN or infinity. Remove or fill them.")

    rows, curves = [], []
    for fate, route in routes.items():
        if counts[route[-1]].any():
            running = np.cumsum(counts[route].sum(0))
            span = slice(np.argmax(running > 0), np.argmax(running >= LAST * running[-1]) + 1)
            rows += [(fate, (step + 0.5) / N_BINS) for step in range(N_BINS)[span]]
            curves.append(smooth(counts[route, span].sum(0), *moments[:, route, span].sum(1)))
    if not curves:
        raise ValueError("No cell here is on a terminal branch.")
    means, errors = (np.vstack(part) for part in zip(*curves, strict=True))
    obs = (
        pd.DataFrame(rows, columns=["fate", "time"])
        .astype({"fate": pd.CategoricalDtype(list(routes))})
        .rename(index=str)
    )
    names = var.index if genes is None else pd.Index(as_list(genes))
    found, order = pd.DataFrame(index=names), np.arange(len(names))
    if between:
        first, second = (routes[fate] for fate in between)
        found = _contrast(counts, moments, [np.setdiff1d(first, second), np.setdiff1d(second, first)]).set_axis(names)
        order = np.argsort(-found["effect"].to_numpy(), kind="stable")
    layers = {"lower": (means - BAND * errors)[:, order], "upper": (means + BAND * errors)[:, order]}
    return AnnData(means[:, order], obs, found.iloc[order], layers=layers)
