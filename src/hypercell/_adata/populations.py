"""Reading the populations that a study works on: those of the tree, or the user's own labels.

A leaf is a small group of cells that always stay together, and every population is a set of leaves. The default
populations are those in `.obs`. In a tree, a family joins several of them, and each splits into two parts.
"""

from __future__ import annotations

import warnings
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from hypercell._adata.columns import read_classes, read_column
from hypercell._adata.labels import Labels
from hypercell._adata.models import LEAVES, Hierarchy
from hypercell._adata.models.hierarchy import leaf_numbers
from hypercell._adata.named_tree import NamedTree
from hypercell._adata.records import POPULATIONS, STEPS, Record, find_record
from hypercell._adata.slots import require_anndata
from hypercell._adata.staleness import require_fresh
from hypercell._core.compare.discoveries import DEFAULT, FAMILY, PART, Nesting

if TYPE_CHECKING:
    from anndata import AnnData

MIN_PART_CELLS = 5  # A population's two parts are tested if each has this many cells in the average replicate.


@dataclass(frozen=True)
class CellsInTree:
    """A stored tree, the names that its populations have now, and the cells' places in it.

    `leaves` has each cell's leaf, or −1 for a cell without a population. `leaf_names` has each leaf's population.
    """

    record: Record
    tree: NamedTree
    leaves: np.ndarray
    leaf_names: np.ndarray


def read_hierarchy(adata: AnnData, key: str | None) -> CellsInTree:
    """Read the tree under `key`, with the names that its populations have in `.obs`.

    Without a `key`, read the default tree, and refuse it if its input has changed since. Naming the key overrides that.
    """
    column = key or POPULATIONS
    record = find_record(adata, column)
    if record is None or not isinstance(model := record.model, Hierarchy) or column + LEAVES not in adata.obs.columns:
        raise KeyError(
            f"There is no obs[{column + LEAVES!r}] with its record. Run {STEPS[POPULATIONS]}; after concat, again."
        )
    if key is None:
        require_fresh(adata, column, "key")
    leaves = leaf_numbers(Labels.of(read_column(adata, column + LEAVES)))
    leaf_names = model.numbers
    if column in adata.obs.columns:
        populations = Labels.of(read_column(adata, column))
        if (given := model.leaf_names(leaves, populations)) is None:
            warnings.warn(
                f"obs[{column!r}] no longer follows the tree, so the tree's own populations are used. "
                f"To test the column as it is, pass groupby={column!r}.",
                UserWarning,
                stacklevel=3,
            )
        else:
            leaves, leaf_names = np.where(populations.codes < 0, -1, leaves), given
    return CellsInTree(record, NamedTree.of(model.tree, leaf_names), leaves, leaf_names)


@dataclass(frozen=True)
class Populations:
    """Named groups of cells, which may lie inside each other.

    Attributes
    ----------
    key
        The column of `.obs` that has the default populations.
    names
        Shape (populations,).
    nesting
        Says which leaves each population holds. With the user's own labels, each label is one leaf.
    leaves
        Shape (cells,). Each cell's leaf, or −1 for a cell without a population.
    nodes, leaf_names
        For a tree, each population's node and the name of each leaf's default population. Otherwise None.
    """

    key: str
    names: np.ndarray
    nesting: Nesting
    leaves: np.ndarray
    nodes: np.ndarray | None = None
    leaf_names: np.ndarray | None = None

    def __getitem__(self, rows: np.ndarray) -> Populations:
        nodes = None if self.nodes is None else self.nodes[rows]
        return replace(self, names=self.names[rows], nesting=self.nesting[rows], nodes=nodes)

    @property
    def sizes(self) -> np.ndarray:
        """The number of cells in each population."""
        return self.counts(Labels.uniform(len(self.leaves)))[:, 0]

    def counts(self, samples: Labels) -> np.ndarray:
        """Count each population's cells in each sample, in an array of shape (populations, samples)."""
        known = self.leaves >= 0
        by_leaf = samples[known].tally(self.leaves[known], self.nesting.members.shape[1])
        return (self.nesting.members @ by_leaf).astype(int)

    def cells(self, population: int) -> np.ndarray:
        """Mark the cells of the population at this position, in a mask of shape (cells,)."""
        return np.append(self.nesting.members[population], False)[self.leaves]

    def units(self) -> tuple[np.ndarray, np.ndarray]:
        """Join the leaves that no population tells apart into units, which are far fewer.

        Return a mask of shape (populations, units) of each population's units, and each cell's unit or −1.
        """
        members, unit_of_leaf = np.unique(self.nesting.members, axis=1, return_inverse=True)
        return members, np.append(unit_of_leaf, -1)[self.leaves]

    def worth_testing(self, n_replicates: int) -> Populations:
        """Keep every default population that has cells, and the families and parts that can add something to those.

        The parts of a population are kept or dropped together, so that each of its cells has a part if any has.
        """
        sizes, kinds = self.sizes, self.nesting.kinds
        holds = self.nesting.contains & ~np.eye(len(sizes), dtype=bool)  # The row's population holds the column's.
        has_small_part = (kinds == DEFAULT) & (holds & (sizes < MIN_PART_CELLS * n_replicates)).any(1)
        # After subsetting, all of a family's cells may be in one smaller population, whose test it would repeat.
        is_repeat = (kinds == FAMILY) & (holds & (sizes == sizes[:, None])).any(1)
        return self[(sizes > 0) & ~is_repeat & ~((kinds == PART) & holds[has_small_part].any(0))]

    def provenance(self, adata: AnnData) -> dict[str, Any]:
        """Give the parameters by which a record remembers where these populations came from.

        "tree_run" identifies the result that made the column, if one did. A record drops parameters that are None.
        """
        record = find_record(adata, self.key)
        return {"key": self.key, "groupby": self.key if self.nodes is None else None, "tree_run": record and record.run}


def read_populations(adata: AnnData, key: str | None, groupby: str | None) -> Populations:
    """Read the labels in the column `groupby`, or else the main populations of the tree under `key`."""
    if groupby is None:
        found = read_hierarchy(adata, key)
        nodes, kinds = found.tree.main_nodes()
        nesting = Nesting(found.tree.tree.members(nodes), kinds)
        return Populations(key or POPULATIONS, found.tree.names[nodes], nesting, found.leaves, nodes, found.leaf_names)
    if key is not None:
        raise ValueError("Pass `key`, for a tree of populations, or `groupby`, for your own labels, but not both.")
    require_anndata(adata)
    labels = read_classes(adata, groupby)
    nesting = Nesting(np.eye(len(labels), dtype=bool), np.full(len(labels), DEFAULT, object))
    return Populations(groupby, labels.names, nesting, labels.codes)
