from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd
from anndata import AnnData

from hypercell._adata.columns import read_column
from hypercell._adata.genes import find_genes, read_expression
from hypercell._adata.modalities import MODALITY
from hypercell._adata.options import as_list, one_of
from hypercell._adata.reader import read_cells
from hypercell._adata.reference_neighbors import ReferenceNeighbors
from hypercell._adata.table import Table
from hypercell._backend import require_memory, session


@session()
def imputed(
    adata: AnnData,
    side: AnnData,
    modality: str,
    features: str | Sequence[str] | None = None,
    *,
    layer: str | None = None,
) -> AnnData:
    """Estimate one modality's features in the cells of the others, as the mean over their nearest cells in it.

    The estimates are smoother than measurements, and are no evidence for a test.

    Parameters
    ----------
    adata
        The result of :func:`hypercell.tl.align_modalities`.
    side
        The modality that measured the features.
    modality
        Its name in `obs["modality"]`.
    features
        By default all.
    layer
        Where the values are in `side`. By default `.X`.

    Returns
    -------
    All cells with their columns: measured values for the modality's own, NaN for unmatched cells, else estimates.

    Examples
    --------
    >>> sides = {"first": adata[::2, :35].copy(), "second": adata[1::2, 15:].copy()}
    >>> hc.get.imputed(hc.tl.align_modalities(sides), sides["second"], "second").shape
    (600, 35)
    """
    column = read_column(adata, MODALITY)
    one_of("modality", modality, list(column.unique()))
    own = (column == modality).to_numpy()
    names = adata.obs_names
    names = names[own] if names[own].isin(side.obs_names).all() else names[own].str.removesuffix(f"-{modality}")
    if not side.obs_names.is_unique or ((rows := side.obs_names.get_indexer(names)) < 0).any():
        raise ValueError(f"`side` must hold the cells of {modality!r}, each with a name of its own.")
    table, var, _ = read_expression(side, layer, False)
    wanted = var.index if features is None else pd.Index(as_list(features))
    require_memory(8.0 * adata.n_obs * len(wanted), f"Estimating {len(wanted)} features", "Name fewer `features`.")
    values = np.full((adata.n_obs, len(wanted)), np.nan, np.float32)
    points = read_cells(adata, None).table.load()
    values[own] = measured = table.take(rows, None if features is None else find_genes(var, list(wanted), None))
    if (asked := ~own & ~read_column(adata, "unmatched").to_numpy(bool)).any():
        values[asked] = ReferenceNeighbors.of(Table(points[asked]), points[own], hyperbolic=True).mean(measured)
    return AnnData(values, adata.obs.copy(), pd.DataFrame(index=wanted))
