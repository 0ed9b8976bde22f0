"""A tree of populations."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from hypercell._adata.models.base import Extension, Model, Newcomers
from hypercell._core.dendrogram import Dendrogram

LEAVES = "_prototype"  # the suffix of the column that has each cell's leaf


@dataclass(frozen=True)
class Hierarchy(Model):
    """The tree over prototypes, and the size of its default cut."""

    kind = "hierarchy"
    tree: Dendrogram
    n_default: int

    def parts(self) -> dict[str, Any]:
        return {"children": self.tree.children, "n_default": self.n_default}

    @classmethod
    def read(cls, parts: dict[str, Any]) -> Self:
        return cls(Dendrogram(parts["children"]), parts["n_default"])

    def cut(self, leaves: np.ndarray, n: int) -> pd.Categorical:
        """Give cells, whose leaf is −1 if they have none, their populations among `n`."""
        nodes = self.tree.cut(n)
        codes = np.append(pd.Index(nodes).get_indexer(self.tree.nearest_above(nodes)), -1)
        return pd.Categorical.from_codes(codes[leaves], list(self.tree.names[nodes])).remove_unused_categories()

    def columns(self, leaves: np.ndarray) -> Extension:
        """Give cells their default populations, and their leaves."""
        named = pd.Categorical.from_codes(leaves, np.arange(self.tree.n_leaves).astype(str))
        return Extension(self, obs={"": self.cut(leaves, self.n_default), LEAVES: named})

    def extend(self, new: Newcomers) -> Extension:
        labels = new.labels(LEAVES)
        leaves = labels.names.astype(int)[labels.codes]
        populations = self.tree.nearest_above(self.tree.cut(self.n_default))[leaves]
        return self.columns(np.where(new.uncovered(), -1, new.neighbors().vote_within(populations, leaves)))
