"""Finding a matrix by the name that a record has for it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import pandas as pd

from hypercell._adata.options import listing
from hypercell._adata.table import Table

if TYPE_CHECKING:
    from anndata import AnnData


def slot_of(use_rep: str = "X", layer: str | None = None) -> str:
    """Name a matrix as a record does."""
    if layer is not None and use_rep != "X":
        raise ValueError("Pass `use_rep` or `layer`, not both.")
    return f"layers/{layer}" if layer is not None else "X" if use_rep == "X" else f"obsm/{use_rep}"


def spelled(slot: str) -> str:
    """Name a matrix as a user does."""
    mapping, _, key = slot.partition("/")
    return f"{mapping}[{key!r}]" if key else f".{slot}"


def lookup(adata: AnnData, slot: str) -> Any:
    mapping, _, key = slot.partition("/")
    return getattr(adata, mapping).get(key) if key else getattr(adata.raw, "X", None) if slot == "raw" else adata.X


def require_anndata(adata: Any) -> None:
    """Refuse other objects, such as a MuData."""
    if hasattr(adata, "mod"):
        raise TypeError(f"Pass one of the MuData's modalities, as in mdata[name]. It has {listing(adata.mod)}.")
    if not hasattr(adata, "obsm"):
        raise TypeError(f"Expected an AnnData object, not {type(adata).__name__}.")


def read_table(adata: AnnData, slot: str) -> Table:
    """Find a numeric matrix, without looking at its values."""
    require_anndata(adata)
    if (values := lookup(adata, slot)) is None:
        raise KeyError(f"There is no {spelled(slot)}. obsm has {listing(adata.obsm)}; layers, {listing(adata.layers)}.")
    dtypes = values.dtypes if isinstance(values, pd.DataFrame) else [values.dtype]
    if len(values.shape) != 2 or any(dtype.kind not in "fiub" for dtype in dtypes):
        raise ValueError(f"{spelled(slot)} is not a matrix of real numbers.")
    if 0 in values.shape:
        raise ValueError(f"{spelled(slot)} is empty: {values.shape[0]} cells by {values.shape[1]} columns.")
    return Table.of(values)
