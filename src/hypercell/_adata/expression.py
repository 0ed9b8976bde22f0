"""Reading expression in a form whose order within each cell is that of its counts."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from hypercell._adata.genes import read_var
from hypercell._adata.slots import lookup, read_table, slot_of
from hypercell._adata.table import Table, dense

if TYPE_CHECKING:
    from anndata import AnnData

ROUNDING = 1e-3  # of a gene's deviation: what undoing its scaling leaves of a zero


@dataclass(frozen=True)
class Expression:
    """A matrix with its variables' names. If it was scaled, (value − zero) · unit undoes that."""

    table: Table
    names: pd.Index
    zeros: np.ndarray | None = None
    units: np.ndarray | None = None

    def values(self, rows: Any, columns: np.ndarray) -> Any:
        """Give some columns of a block of rows, sparse if they are stored so."""
        if self.zeros is None or self.units is None:
            return rows[:, columns]
        above = dense(rows[:, columns]) - self.zeros[columns]
        return np.where(np.abs(above) < ROUNDING, 0, above * self.units[columns])

    def take(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Read some columns of some rows."""
        part = Expression(self.table, self.names, *(p if p is None else p[columns] for p in (self.zeros, self.units)))
        return part.values(self.table.take(rows, columns), np.arange(len(columns)))


def _unscaled(adata: AnnData) -> Expression | None:
    """Undo a scaling of `.X`: by what scanpy stored, or else from each gene's pile of zeros and its least counts."""
    table = read_table(adata, "X")
    var = read_var(adata)
    x = table.glimpse()
    if {"mean", "std"} <= set(var.columns) and np.isfinite(var[["mean", "std"]].to_numpy(float)).all():
        mean = var["mean"].to_numpy(float)
        std = np.where(var["std"] > 0, var["std"], 1)
        if x.min() >= 0:  # as it is, or scaled with zero_center=False
            found = x.mean(0)
            is_scaled = np.abs(found - mean / std).sum() < np.abs(found - mean).sum() / 2
            return Expression(table, var.index, *((0 * mean, std) if is_scaled else ()))
        if (x + mean / std).min() > -ROUNDING:
            return Expression(table, var.index, -mean / std, std)
    zeros = x.min(0)
    above = x - zeros
    if len(x) < 100 or (above < ROUNDING).mean() < 1 / 2:
        return None
    lows = [np.quantile(some, 0.25) if len(some := column[column >= ROUNDING]) else np.inf for column in above.T]
    return Expression(table, var.index, zeros, 1 / np.array(lows))  # one count has about one value in every gene


def read_unscaled(adata: AnnData) -> Expression | None:
    """Find counts or merely logged values: in `.X`, `.raw` or a layer, or else by undoing a scaling."""
    layers = sorted((name for name in adata.layers if name is not None), key=lambda name: "count" not in name.lower())
    slots = ["X"] * ("std" not in adata.var.columns) + ["raw", *(slot_of("X", name) for name in layers)]
    for slot in slots:
        if lookup(adata, slot) is not None and lookup(adata, slot).shape[1]:
            table = read_table(adata, slot)
            if not (table.glimpse(200) < 0).any():
                return Expression(table, adata.raw.var_names if slot == "raw" else adata.var_names)
    return _unscaled(adata) if adata.X is not None and adata.n_vars else None
