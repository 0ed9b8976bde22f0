from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any, Literal

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from hypercell._adata.columns import Prototypes, read_batches, read_column, read_labels, read_palette, read_prototypes
from hypercell._adata.genes import read_expression
from hypercell._adata.labels import Labels
from hypercell._adata.options import as_list, listing, one_of
from hypercell._adata.records import MAP, PROTOTYPES, STEPS, find_record
from hypercell._adata.slots import lookup, read_table, spelled
from hypercell._adata.table import Table, dense
from hypercell._adata.values import MAX_LOG, are_counts
from hypercell._backend import pooling, segment_argmin


def _sums(rows: Any, group: np.ndarray, n_groups: int, *, signed: bool) -> Any:
    values = rows.data if sparse.issparse(rows) else (rows := np.asarray(rows))
    if not np.isfinite(total := values.sum(dtype=float)) or (not signed and total and values.min() < 0):
        raise ValueError("The matrix to aggregate has NaN, infinity or a negative count. Remove or fill them.")
    return sparse.csr_array(pooling(group, n_groups, float).tocsr() @ rows)


def _require_counts(adata: AnnData, table: Table, slot: str) -> None:
    """Refuse logged, scaled or normalised values. Counts may be fractional, as after removing ambient RNA."""
    x = table.glimpse()
    totals = x.sum(1)
    if not are_counts(x) and (x.min() < 0 or x.max() < MAX_LOG or np.ptp(totals[totals > 0]) < 1e-3 * totals.max()):
        raise ValueError(
            f"{spelled(slot)} does not hold counts, so its sums would mean nothing. Pass the `layer` that does "
            f"(layers: {listing(adata.layers)}), use_raw=True, or func='mean'."
        )


def _medoids(adata: AnnData, prototypes: Prototypes, which: np.ndarray, group: np.ndarray) -> np.ndarray:
    """Name each row's medoid: the prototype's if that cell is in the row, and else the cell nearest the row's mean."""
    names = prototypes.record.results["medoids"][prototypes.places[which]]
    origin = prototypes.record.origin
    cells = adata.obs_names.to_numpy(object)
    present = np.isin(np.arange(len(which)), group[cells == names[group]])
    if present.all():
        return names
    spread = np.zeros(len(group))  # without coordinates, any member stands for the row
    if origin and lookup(adata, origin.slot) is not None:
        table = read_table(adata, origin.slot)
        sums = table.total(partial(_sums, n_groups=len(which), signed=True), group)
        means = sums.toarray() / np.bincount(group)[:, None]

        def squared_gaps(rows: Any, of: np.ndarray) -> np.ndarray:
            return ((dense(rows) - means[of[:, 0]]) ** 2).sum(1, keepdims=True)

        spread = np.asarray(table.map(squared_gaps, 1, group, in_slabs=True).values)[:, 0]
    return np.where(present, names, cells[segment_argmin(spread, group, len(which))])


def _summary(column: pd.Series, group: np.ndarray, n_groups: int) -> dict[str, Any]:
    """Give each group a measurement's mean, or its majority label and that label's share."""
    if column.dtype.kind in "fiu":
        return {str(column.name): column.groupby(group).mean().to_numpy(float, na_value=np.nan)}
    labels = Labels.of(column)
    majority, purity = labels.majority(group, n_groups)
    return {str(column.name): labels.named(majority), f"{column.name}_purity": purity}


def metacells(
    adata: AnnData,
    *,
    layer: str | None = None,
    use_raw: bool = False,
    func: Literal["sum", "mean"] = "sum",
    groupby: str | None = None,
    obs_keys: str | Sequence[str] | None = None,
    key: str | None = None,
) -> AnnData:
    """Aggregate the cells of each prototype, cluster or type.

    The matrix is read in pieces, so it may be backed or a Dask array.

    Parameters
    ----------
    adata
        The cells, after :func:`hypercell.tl.distr_reduction` unless `key` names another column.
    layer
        The layer to aggregate. By default `.X`.
    use_raw
        Aggregate `.raw` instead.
    func
        `"sum"` needs raw counts, which may be fractional. `"mean"` takes any values.
    groupby
        A column of `.obs`, such as the sample: one row for each prototype and group that has cells.
        By default the one that the prototypes were made with, if any.
    obs_keys
        Columns to summarise. Numbers give their mean. Categories, strings and booleans give the majority, and its
        share as `<key>_purity`.
    key
        The prototypes, by default `"prototype"`, or any column of labels, for pseudobulk. Unlabelled cells are left
        out.

    Returns
    -------
    A new object with a sparse `.X`. `.obs` has the group and its `size`. For prototypes it also has a `medoid`,
    and `obsm["X_prototype"]` has the position, in the disk if hyperbolic, and then `obsm["X_poincare"]` has it too, for
    :func:`hypercell.pl.poincare`.

    Examples
    --------
    >>> meta = hc.get.metacells(adata, layer="counts", obs_keys="branch")
    >>> list(meta.obs)
    ['prototype', 'size', 'medoid', 'branch', 'branch_purity']
    """
    one_of("func", func, ("sum", "mean"))
    record = find_record(adata, key) if key else None
    prototypes = read_prototypes(adata, key) if key is None or (record and record.step == STEPS[PROTOTYPES]) else None
    key = key or PROTOTYPES
    cells = prototypes.cells if prototypes else read_labels(adata, key)
    table, var, slot = read_expression(adata, layer, use_raw)
    if groupby is None and prototypes and prototypes.record.params.get("groupby") in adata.obs.columns:
        groupby = prototypes.record.params["groupby"]
    samples = read_batches(adata, groupby) if groupby else Labels.uniform(adata.n_obs)
    columns = [read_column(adata, name) for name in as_list(obs_keys) if name not in (groupby, key)]
    if func == "sum":
        _require_counts(adata, table, slot)

    # Unlabelled cells make a last group, which is dropped.
    pair = np.where(cells.codes < 0, len(cells) * len(samples), cells.codes * len(samples) + samples.codes)
    pairs, group, sizes = np.unique(pair, return_inverse=True, return_counts=True)
    kept = slice(len(pairs) - (cells.codes < 0).any())
    which, sample = np.divmod(pairs[kept], len(samples))
    sizes = sizes[kept]
    x = sparse.csr_matrix(table.total(partial(_sums, n_groups=len(pairs), signed=func == "mean"), group))[kept]
    if func == "mean":
        x.data /= np.repeat(sizes, np.diff(x.indptr))
    elif are_counts(x.data):
        x.data = x.data.astype(np.int64)

    names = cells.names[which] + "_" + samples.names[sample] if len(which) > len(cells) else cells.names[which]
    obs = pd.DataFrame({key: cells.named(which), "size": sizes}, pd.Index(list(names)))
    obsm = {}
    if prototypes:
        obs["medoid"] = list(_medoids(adata, prototypes, which, group))
        obsm = dict.fromkeys(["X_prototype", *([MAP] * prototypes.hyperbolic)], prototypes.drawn[which])
    if groupby:
        obs[groupby] = samples.named(sample)
    for column in columns:
        if column.name in obs.columns:
            raise ValueError(f"obs[{column.name!r}] has the name of a column that metacells get. Rename it.")
        obs = obs.assign(**{name: values[kept] for name, values in _summary(column, group, len(pairs)).items()})
    uns = {f"{name}_colors": colors for name in obs.columns if (colors := read_palette(adata, name))}
    return AnnData(x, obs, var.copy(), uns, obsm=obsm)
