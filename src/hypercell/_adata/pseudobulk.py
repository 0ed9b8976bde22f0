"""Adding up a matrix of measured values by groups of cells, in one pass, however the matrix is stored."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import sparse

from hypercell._adata.genes import read_expression
from hypercell._adata.labels import Labels
from hypercell._adata.options import listing
from hypercell._adata.reader import MAX_VARIABLES
from hypercell._adata.slots import spelled
from hypercell._adata.table import Table, dense
from hypercell._adata.values import MAX_LOG, are_counts, log_normalized, look_raw
from hypercell._backend import pooling, run_all
from hypercell._core.compare.expression import Pseudobulk

if TYPE_CHECKING:
    from anndata import AnnData

PIECE_ENTRIES = 2**20  # A piece of work has about this many stored values, so that its temporary copies stay small.


def _sums(rows: Any, group: np.ndarray, n_groups: int, *, moments: bool, depth: float | None) -> sparse.csr_array:
    """Add up a block of `rows` by `group`, leaving out group −1. The result has shape (groups, features).

    With a `depth`, the rows are normalised to it and logged first. With `moments`, the sums of squares and the numbers
    of values that are not zero are stacked below the sums.
    """
    rows = sparse.csr_array(rows) if sparse.issparse(rows) else np.asarray(rows)
    # Row g of this matrix marks the cells of group g, so a range of its rows is a piece of work with its own output.
    pool = pooling(group + 1, n_groups + 1, float).tocsr()[1:]

    def add_up(groups: np.ndarray) -> list[sparse.csr_array]:
        marks = pool[groups]
        values = rows[marks.indices].astype(float, copy=False)
        values = values if depth is None else log_normalized(values, depth)
        local_pool = sparse.csr_array((marks.data, np.arange(marks.nnz), marks.indptr), (len(groups), marks.nnz))
        terms = [values, values**2, values != 0] if moments else [values]
        return [sparse.csr_array(local_pool @ term) for term in terms]

    pieces = np.array_split(np.arange(n_groups), min(rows.size // PIECE_ENTRIES + 1, n_groups))
    by_piece = run_all(add_up, pieces, group)  # Work on NumPy arrays such as `group` uses threads.
    return sparse.vstack([sums for term in zip(*by_piece, strict=True) for sums in term], format="csr")


@dataclass(frozen=True)
class Measurements:
    """A matrix of cells by features, with the features' `names`, its `slot`, and whether it holds counts."""

    table: Table
    names: pd.Index
    slot: str
    is_counts: bool

    def of_cells(self, rows: np.ndarray) -> Measurements:
        """Keep the cells at these positions, which must be sorted."""
        return replace(self, table=Table(self.table.values[rows]))

    def feature(self, column: int) -> tuple[np.ndarray, np.ndarray]:
        """Give each cell's value of one feature, and its depth: its total count, or 1 if these are not counts."""

        def read(rows: Any) -> np.ndarray:
            values = dense(rows[:, [column]])
            return np.c_[values, np.asarray(rows.sum(1)).ravel() if self.is_counts else np.ones(len(values))]

        values, depths = np.asarray(self.table.map(read, width=2).values).T
        return values, depths

    def pseudobulk(self, units: np.ndarray, n_units: int, replicates: Labels, *, logged: bool = False) -> Pseudobulk:
        """Add up the cells of each unit and replicate. Units are disjoint groups of cells, such as populations.

        `units` has each cell's unit, or −1 to leave the cell out.

        With `logged`, counts are normalised to a common depth and logged first, and so are treated like other values.
        """
        n_groups = n_units * len(replicates)
        group = np.where(units < 0, -1, units * len(replicates) + replicates.codes)
        depth = float(self.table.glimpse().sum(1).mean()) if logged and self.is_counts else None
        add_up = partial(_sums, n_groups=n_groups, moments=logged or not self.is_counts, depth=depth)
        stacked = self.table.total(add_up, group)
        is_bad = ~np.isfinite(stacked.data) | (self.is_counts & (stacked.data < 0))
        if is_bad.any():
            raise ValueError(
                f"{spelled(self.slot)} has NaN, infinity or a negative count in "
                f"{listing(self.names[np.unique(stacked.indices[is_bad])])}. Remove or fill those values."
            )
        n_cells = np.bincount(group + 1, minlength=n_groups + 1)[1:].reshape(n_units, -1)
        return Pseudobulk(n_cells, *(stacked[row : row + n_groups] for row in range(0, stacked.shape[0], n_groups)))


def read_measurements(adata: AnnData, layer: str | None, use_raw: bool | None) -> Measurements:
    """Find the matrix as scanpy would, and tell counts from transformed values. Refuse untransformed intensities."""
    table, var, slot = read_expression(adata, layer, use_raw)
    some = table.glimpse()  # Up to 2,000 cells from all over the matrix.
    if some.min() < 0 and are_counts(np.abs(some)):
        raise ValueError(
            f"{spelled(slot)} holds whole numbers, some of them negative, so it is neither counts nor logged."
        )
    # Counts of genes may be fractional, as after the removal of ambient RNA. They are told from raw intensities by
    # having
    # more variables than any panel of markers, and from logged values by being larger.
    is_counts = are_counts(some) or (len(var) > MAX_VARIABLES and some.min() >= 0 and some.max() > MAX_LOG)
    if not is_counts and look_raw(some):
        raise ValueError(f"{spelled(slot)} looks like untransformed intensities. Run pp.arcsinh or sc.pp.log1p.")
    return Measurements(table, var.index, slot, bool(is_counts))
