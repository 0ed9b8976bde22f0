"""Matching variables by name."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from hypercell._adata.options import listing
from hypercell._adata.records import Record
from hypercell._adata.slots import read_table, slot_of
from hypercell._adata.table import Table, dense

if TYPE_CHECKING:
    from anndata import AnnData


def locate(wanted: pd.Index, present: pd.Index, whose: str) -> np.ndarray:
    """Find each wanted name's place among those present, or −1. A wanted name may not be there twice."""
    if len(twice := present[present.duplicated() & present.isin(wanted)]):
        raise ValueError(f"{whose} has these variables more than once: {listing(twice)}. Make var_names unique.")
    return pd.Series(np.arange(len(present)), present)[~present.duplicated()].reindex(wanted, fill_value=-1).to_numpy()


def read_var(adata: AnnData) -> pd.DataFrame:
    """Read `.var`, and load it if it is lazy."""
    return adata.var if isinstance(adata.var, pd.DataFrame) else adata.var.to_memory()


def read_expression(adata: AnnData, layer: str | None, use_raw: bool | None) -> tuple[Table, pd.DataFrame, str]:
    """Find a matrix, its `.var` and its slot. As in scanpy, `.raw` is the default if there is one and no `layer`."""
    raw = layer is None and adata.raw is not None if use_raw is None else use_raw
    if raw and (adata.raw is None or layer is not None):
        raise ValueError("use_raw=True needs a `.raw`, and no `layer`.")
    slot = "raw" if raw else slot_of("X", layer)
    return read_table(adata, slot), adata.raw.var if raw else read_var(adata), slot


def find_genes(var: pd.DataFrame, genes: list[str], gene_symbols: str | None, hint: str = "") -> np.ndarray:
    """Find some genes' columns."""
    places = locate(pd.Index(genes), pd.Index(np.asarray(var[gene_symbols])) if gene_symbols else var.index, "The data")
    if unknown := [gene for gene, place in zip(genes, places, strict=True) if place < 0]:
        raise KeyError(f"No {'column or ' * bool(hint)}gene is named {listing(unknown)}. {hint}".strip())
    return places


def read_genes(
    adata: AnnData, genes: list[str], layer: str | None, use_raw: bool | None, gene_symbols: str | None
) -> np.ndarray:
    """Read some genes' values, for names that `.obs` does not have."""
    table, var, _ = read_expression(adata, layer, use_raw)
    places = find_genes(var, genes, gene_symbols, f"obs has {listing(adata.obs.columns)}.")
    return np.asarray(table.map(lambda rows: dense(rows[:, places]), len(genes)).values)


def read_var_mask(adata: AnnData, mask_var: Any) -> np.ndarray:
    """Give the positions of the variables that `mask_var` selects: a boolean column of `.var`, or one boolean each."""
    var = read_var(adata)
    if isinstance(mask_var, str) and mask_var not in var.columns:
        raise KeyError(f"There is no var[{mask_var!r}]. var has {listing(var.columns)}.")
    mask = var[mask_var] if isinstance(mask_var, str) else mask_var
    if isinstance(mask, pd.Series) and not mask.index.equals(var.index) and mask.index.dtype.kind not in "iu":
        mask = mask.reindex(var.index)
    mask = np.asarray(mask)
    if mask.shape != (adata.n_vars,) or pd.api.types.infer_dtype(mask, skipna=False) != "boolean" or not mask.any():
        raise ValueError(
            f"`mask_var` must be true or false for each of the {adata.n_vars} variables, and true for some, as in "
            "adata.var_names.isin(markers). It can also name such a column of .var."
        )
    return locate(var.index[mask.astype(bool)], var.index, "The data")


def embedded_variables(adata: AnnData, record: Record | None) -> AnnData:
    """Give a view of the variables that an embedding's `mask_var` selected, or `adata` itself if there was no mask."""
    if record is None or "mask_var" not in record.params:
        return adata
    places = locate(pd.Index(record.params["mask_var"]), adata.var_names, "The reference")
    return adata[:, places[places >= 0]]


def spelling_hint(a: pd.Index, b: pd.Index) -> str:
    """Say why two lists of genes have little in common."""
    if a.str.strip().str.upper().isin(b.str.strip().str.upper()).sum() > a.isin(b).sum():
        return "Some names differ only in case or spaces: spell them alike."
    if a.isin(b).sum() > 0.02 * min(len(a), len(b)):
        return "The names are of one kind, so the two panels have too little in common."
    return f"Use one kind of identifier: one has {listing(a[:3])}, the other {listing(b[:3])}."
