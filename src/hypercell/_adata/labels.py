"""Labels as codes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from hypercell._adata.options import listing
from hypercell._core.sampling import split_by


def as_text(value: Any) -> str:
    """Spell a label, the same for 1, 1.0 and "1"."""
    return str(int(value)) if isinstance(value, float | np.floating) and float(value).is_integer() else str(value)


@dataclass(frozen=True)
class Labels:
    """A code for each cell, −1 if its label is missing, and the names of the codes."""

    codes: np.ndarray
    names: np.ndarray

    @classmethod
    def of(cls, column: pd.Series) -> Labels:
        """Code the values that occur, in the order of their categories."""
        values = pd.Categorical(column)
        is_used = np.zeros(len(values.categories) + 1, bool)  # The last entry is for missing values, whose code is −1.
        is_used[values.codes] = True
        used = np.flatnonzero(is_used[:-1])
        codes = np.full(len(is_used), -1)
        codes[used], names = pd.factorize(np.array([as_text(name) for name in values.categories[used]], object))
        return cls(codes[values.codes], names)

    @classmethod
    def uniform(cls, n_cells: int, name: str = "all") -> Labels:
        """Give all cells one label."""
        return cls(np.zeros(n_cells, int), np.array([name], object))

    @classmethod
    def crossed(cls, columns: Sequence[Labels]) -> Labels:
        """Give a label to each combination that occurs. None may be missing."""
        found, *rest = columns
        for column in rest:
            pairs, codes = np.unique(found.codes * len(column) + column.codes, return_inverse=True)
            found = cls(codes, found.names[pairs // len(column)] + " | " + column.names[pairs % len(column)])
        return found

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, rows: np.ndarray) -> Labels:
        return Labels(self.codes[rows], self.names)

    def rows(self) -> list[np.ndarray]:
        """List the cells of each label."""
        return split_by(self.codes + 1, len(self) + 1)[1:]

    def find(self, name: Any, column: str) -> int:
        """Give a label's code."""
        if as_text(name) not in self.names:
            raise KeyError(f"obs[{column!r}] has no cells of {name!r}. It has {listing(self.names)}.")
        return list(self.names).index(as_text(name))

    def named(self, codes: np.ndarray) -> pd.Categorical:
        """Turn codes into a column."""
        return pd.Categorical.from_codes(codes, pd.Index(list(self.names)))

    def tally(self, group: np.ndarray, n_groups: int) -> sparse.csr_array:
        """Count the cells of each group and label in a sparse matrix, leaving out those with no label."""
        known = self.codes >= 0
        return sparse.csr_array((np.ones(known.sum()), (group[known], self.codes[known])), (n_groups, len(self) or 1))

    def nests_in(self, outer: Labels) -> bool:
        """Tell whether the cells of each label all have one `outer` label. Cells that lack either are ignored."""
        known = self.codes >= 0
        return bool((np.diff(outer[known].tally(self.codes[known], len(self)).indptr) <= 1).all())

    def first_cells(self) -> np.ndarray:
        """Give the position of each label's first cell, or −1 for a label that no cell has."""
        firsts = np.full(len(self) + 1, len(self.codes))
        np.minimum.at(firsts, self.codes, np.arange(len(self.codes)))
        return np.where(firsts < len(self.codes), firsts, -1)[:-1]

    def majority(self, group: np.ndarray, n_groups: int) -> tuple[np.ndarray, np.ndarray]:
        """Give each group its commonest code and that code's share: −1 and NaN if it has no labelled cell."""
        counts = self.tally(group, n_groups)
        totals = counts.sum(1)
        shares = counts.max(1).toarray().ravel() / np.where(totals, totals, np.nan)
        return np.where(totals, counts.argmax(1), -1), shares
