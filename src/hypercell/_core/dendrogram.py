"""A binary tree over prototypes, which are small groups of similar cells."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np


@dataclass(frozen=True)
class Dendrogram:
    """A tree that records a sequence of merges, numbered as in SciPy's linkage matrices.

    With m leaves, the nodes 0 to m − 1 are the leaves. Merge i joins the two nodes `children[i]` into node m + i, so
    the last node is the root. The tree's order runs from left to right, with each node's first child on the left.
    """

    children: np.ndarray

    @property
    def n_leaves(self) -> int:
        """The number of leaves."""
        return len(self.children) + 1

    @cached_property
    def parents(self) -> np.ndarray:
        """Each node's parent, and −1 for the root."""
        parents = np.full(2 * self.n_leaves - 1, -1)
        parents[self.children] = self.n_leaves + np.arange(len(self.children))[:, None]
        return parents

    @cached_property
    def sizes(self) -> np.ndarray:
        """The number of leaves under each node."""
        sizes = [1] * self.n_leaves
        for left, right in self.children.tolist():
            sizes.append(sizes[left] + sizes[right])
        return np.array(sizes)

    @cached_property
    def starts(self) -> np.ndarray:
        """For each node, the position of its first leaf when the leaves are listed in the tree's order."""
        starts = np.zeros(len(self.parents), int)
        for node, (left, right) in reversed(list(enumerate(self.children.tolist(), self.n_leaves))):
            starts[left], starts[right] = starts[node], starts[node] + self.sizes[left]
        return starts

    def members(self, nodes: np.ndarray) -> np.ndarray:
        """Mark the leaves under each of `nodes`, in an array of shape (nodes, leaves)."""
        offsets = self.starts[: self.n_leaves] - self.starts[nodes, None]
        return (offsets >= 0) & (offsets < self.sizes[nodes, None])

    def cut(self, n: int) -> np.ndarray:
        """List the n nodes left when the last n − 1 merges are undone, in the tree's order. n is at most `n_leaves`."""
        first_undone = len(self.parents) - n + 1
        parents = self.parents[:first_undone]
        nodes = np.flatnonzero((parents >= first_undone) | (parents < 0))
        return nodes[np.argsort(self.starts[nodes])]

    def place_in_cut(self, n: int) -> np.ndarray:
        """Give each node the position, in `cut(n)`, of the node that holds its first leaf."""
        return np.searchsorted(self.starts[self.cut(n)], self.starts, side="right") - 1

    def regrouped(self, labels: np.ndarray) -> Dendrogram:
        """Rearrange the merges so that the leaves of each label form one subtree, and the labels are a cut.

        `labels` has a code for each leaf. A label whose leaves lie in several places, as after merging two distant
        populations, moves to the place of its middle leaf. Labels that are a cut already leave the tree as it is.
        """
        merges: list[tuple[int, int]] = []

        def replay(held: list[dict[int, int]]) -> dict[int, int]:
            """Walk through the old merges, and add new ones to `merges`.

            `held` gives each old leaf the subtrees of the new tree that start there, by group. Where an old merge
            brings two subtrees of one group together, they are joined. Return each group's finished subtree.
            """
            for left, right in self.children.tolist():
                held.append(held[left] | held[right])
                for key in sorted(held[left].keys() & held[right].keys()):
                    held[-1][key] = self.n_leaves + len(merges)
                    merges.append((held[left][key], held[right][key]))
            return held[-1]

        # The first pass joins the leaves within each label. The second joins the labels' subtrees, as one group 0.
        subtrees = replay([{label: leaf} for leaf, label in enumerate(labels.tolist())])
        leaves_in_order = np.argsort(self.starts[: self.n_leaves])
        homes: list[dict[int, int]] = [{} for _ in labels]
        for label, subtree in subtrees.items():
            own = leaves_in_order[labels[leaves_in_order] == label]
            homes[own[len(own) // 2]] = {0: subtree}
        replay(homes)
        return Dendrogram(np.array(merges, int).reshape(-1, 2))
