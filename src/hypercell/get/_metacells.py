from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any, Literal

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from hypercell._adata.columns import Labels, read_batches, read_column, read_palette, read_prototypes
from hypercell._adata.options import as_list, listing, one_of
from hypercell._adata.reader import read_table, slot_of, spelled
from hypercell._adata.records import MAP
from hypercell._adata.values import are_counts


def _sums(rows: Any, group: np.ndarray, n_groups: int, refusal: str | None) -> sparse.csr_array:
    values = rows.data if sparse.issparse(rows) else (rows := np.asarray(rows))
    if not np.isfinite(values).all():
        raise ValueError("The matrix to aggregate has NaN or infinity. Remove or fill them.")
    if refusal and not are_counts(values):
        raise ValueError(refusal)
    present, local = np.unique(group, return_inverse=True)
    pooling = sparse.csr_array((np.ones(len(group)), (local, np.arange(len(group)))))
    sums = sparse.coo_array(pooling @ rows)
    return sparse.csr_array((sums.data, (present[sums.row], sums.col)), (n_groups, rows.shape[1]))


def _summary(column: pd.Series, group: np.ndarray, n_groups: int) -> dict[str, Any]:
    """Give each group a measurement's mean, or its majority label and that label's share."""
    if column.dtype.kind == "f":
        return {str(column.name): column.groupby(group).mean().to_numpy(float, na_value=np.nan)}
    labels = Labels.of(column)
    majority, purity = labels.majority(group, n_groups)
    return {str(column.name): labels.named(majority), f"{column.name}_purity": purity}


def metacells(
    adata: AnnData,
    *,
    layer: str | None = None,
    func: Literal["sum", "mean"] = "sum",
    groupby: str | None = None,
    obs_keys: str | Sequence[str] | None = None,
    key: str | None = None,
) -> AnnData:
    """Aggregate the cells of each prototype. The matrix is read in pieces, so it may be backed or a Dask array.

    Parameters
    ----------
    adata
        The cells, after :func:`hypercell.tl.distr_reduction`.
    layer
        The layer to aggregate. By default `.X`.
    func
        `"sum"` needs raw counts. `"mean"` takes any values.
    groupby
        A column of `.obs`, such as the sample: one row for each prototype and group that has cells.
        By default the one that the prototypes were made with, if any.
    obs_keys
        Columns to summarise. Floats give their mean. Labels give the majority, and its share as `<key>_purity`.
    key
        The prototypes. By default `"prototype"`.

    Returns
    -------
    A new object with a sparse `.X`. `.obs` has the prototype, its `size` and its `medoid`. `obsm["X_prototype"]`
    has its position, in the disk if hyperbolic, and then `obsm["X_poincare"]` has it too, for
    :func:`hypercell.pl.poincare`.

    Examples
    --------
    >>> meta = hc.get.metacells(adata, layer="counts", obs_keys="branch")
    >>> list(meta.obs)
    ['prototype', 'size', 'medoid', 'branch', 'branch_purity']
    """
    one_of("func", func, ("sum", "mean"))
    prototypes, table = read_prototypes(adata, key), read_table(adata, slot := slot_of("X", layer))
    if groupby is None and prototypes.record.params.get("groupby") in adata.obs.columns:
        groupby = prototypes.record.params["groupby"]
    samples = read_batches(adata, groupby) if groupby else Labels.uniform(adata.n_obs)
    columns = [read_column(adata, name) for name in as_list(obs_keys) if name not in (groupby, prototypes.key)]
    pairs, group, sizes = np.unique(
        prototypes.cells.codes * len(samples) + samples.codes, return_inverse=True, return_counts=True
    )
    which, sample = np.divmod(pairs, len(samples))

    refusal = (
        f"{spelled(slot)} does not hold counts, so its sums would mean nothing. Pass the `layer` that does "
        f"(layers: {listing(adata.layers)}), or func='mean'."
    )
    x = table.total(partial(_sums, n_groups=len(pairs), refusal=refusal if func == "sum" else None), group)
    x = sparse.csr_matrix(x.astype(np.int64) if func == "sum" else x / sizes[:, None])

    names = prototypes.cells.names[which]
    if len(pairs) > len(prototypes.cells):
        names = names + "_" + samples.names[sample]
    obs = pd.DataFrame(index=pd.Index(list(names)))
    obs[prototypes.key], obs["size"] = prototypes.cells.named(which), sizes
    obs["medoid"] = list(prototypes.record.results["medoids"][prototypes.places[which]])
    if groupby:
        obs[groupby] = samples.named(sample)
    for column in columns:
        if column.name in obs.columns:
            raise ValueError(f"obs[{column.name!r}] has the name of a column that metacells get. Rename it.")
        obs = obs.assign(**_summary(column, group, len(pairs)))
    obsm = {"X_prototype": prototypes.drawn[which]}
    if prototypes.hyperbolic:
        obsm[MAP] = obsm["X_prototype"].copy()
    var = adata.var.copy() if isinstance(adata.var, pd.DataFrame) else adata.var.to_memory()
    uns = {f"{name}_colors": colors for name in obs.columns if (colors := read_palette(adata, name))}
    return AnnData(x, obs, var, uns, obsm=obsm)
