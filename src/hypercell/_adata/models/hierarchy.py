"""The stored tree of populations. Its leaves are prototypes, which are small groups of similar cells."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from hypercell._adata.labels import Labels
from hypercell._adata.models.base import Extension, Model, Newcomers
from hypercell._adata.named_tree import NamedTree, kept_apart
from hypercell._core.dendrogram import Dendrogram

LEAVES = "_prototype"  # Added to the tree's key, this names the column of `.obs` that has each cell's leaf.


def leaf_numbers(column: Labels) -> np.ndarray:
    """Turn the column of leaves into each cell's leaf as a number, which is −1 for a cell without one."""
    return np.append(column.names.astype(int), -1)[column.codes]


@dataclass(frozen=True)
class Hierarchy(Model):
    """The tree, and the number of populations in its default cut. Their names are in `.obs`, where users edit them."""

    kind = "hierarchy"
    tree: Dendrogram
    n_default: int

    def parts(self) -> dict[str, Any]:
        return {"children": self.tree.children, "n_default": self.n_default}

    @classmethod
    def read(cls, parts: dict[str, Any]) -> Self:
        return cls(Dendrogram(parts["children"]), parts["n_default"])

    @property
    def numbers(self) -> np.ndarray:
        """The number of each leaf's default population, as text, counted from 1."""
        return (self.tree.place_in_cut(self.n_default)[: self.tree.n_leaves] + 1).astype(str).astype(object)

    def leaf_names(self, leaves: np.ndarray, populations: Labels) -> np.ndarray | None:
        """Name each leaf's population as the cells' column `populations` does. `leaves` has each cell's leaf.

        Return None if the column gives the cells of one leaf different names, and so does not follow the tree.
        After subsetting, a leaf may have no cells. It takes the name of the last leaf before it in its default
        population that has some, or of the first after it, or else that population's number.
        """
        by_leaf = Labels(np.where(populations.codes < 0, -1, leaves), self.numbers)
        if not by_leaf.nests_in(populations):
            return None
        firsts = by_leaf.first_cells()
        names = pd.Series(populations.named(np.where(firsts < 0, -1, populations.codes[firsts])))
        names = names.iloc[np.argsort(self.tree.starts[: self.tree.n_leaves])]
        numbers = pd.Series(self.numbers)
        names = names.groupby(numbers).ffill().groupby(numbers).bfill().sort_index()
        return np.where(names.isna(), kept_apart(self.numbers, populations.names), names.to_numpy(object))

    def columns(self, leaves: np.ndarray, leaf_names: np.ndarray) -> Extension:
        """Make the two columns of `.obs` for cells in these `leaves`: their populations, and the leaves themselves.

        The result names each column by what it adds to the tree's key.
        """
        named = NamedTree.of(self.tree, leaf_names)
        leaf_column = pd.Categorical.from_codes(leaves, np.arange(self.tree.n_leaves).astype(str))
        return Extension(self, obs={"": named.column(leaves, named.n_default), LEAVES: leaf_column})

    def extend(self, new: Newcomers) -> Extension:
        """Give each new cell the population that its reference neighbours vote for, under the reference's name.

        A cell that is unlike all reference cells gets no population.
        """
        leaves = leaf_numbers(new.labels(LEAVES))
        names = self.leaf_names(leaves, new.labels())
        voted = new.neighbors().vote_within(self.tree.place_in_cut(self.n_default)[leaves], leaves)
        return self.columns(np.where(new.uncovered(), -1, voted), self.numbers if names is None else names)
