"""The design of an alignment: which cells are compared with which."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hypercell._adata.labels import Labels
from hypercell._adata.options import listing
from hypercell._adata.table import Table


@dataclass(frozen=True)
class Design:
    """Each cell's batch, its levels in the columns that make up the batch, its stratum, and whether to fit on it."""

    batches: Labels
    columns: Sequence[Labels]
    strata: Labels
    controls: np.ndarray

    @property
    def levels(self) -> np.ndarray:
        """Each batch's code in each column."""
        firsts = np.unique(self.batches.codes, return_index=True)[1]
        return np.stack([column.codes[firsts] for column in self.columns], axis=1)

    def sample(self, table: Table, size: int, seed: int) -> list[np.ndarray]:
        """Choose up to `size` rows of each batch: of its controls, if it has any."""
        marks = self.controls
        pools = [rows[marks[rows]] if marks[rows].any() else rows for rows in self.batches.rows()]
        return [table.sample(size, seed, rows) for rows in pools]

    def check(self) -> None:
        """Refuse a batch that has no controls, or none in a stratum that another batch has."""
        rows = np.flatnonzero(self.controls)
        batches = self.batches
        present = self.strata[rows].tally(batches.codes[rows], len(batches)).toarray() > 0
        if len(empty := batches.names[~present.any(1)]):
            raise ValueError(f"`fit_on` selects no cell of {listing(empty)}. Every batch needs some.")
        if len(batches) > 1 and (alone := ~(present & (present.sum(0) > 1)).any(1)).any():
            strata = self.strata.names[present[alone].any(0)]
            raise ValueError(
                f"`keep` cannot be told from the batch: the cells of {listing(strata)} "
                f"are only in {listing(batches.names[alone])}, and in no other batch. Leave those cells "
                "out, or use `fit_on` with control samples."
            )
