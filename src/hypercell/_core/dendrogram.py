"""A binary tree over prototypes."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np


@dataclass(frozen=True)
class Dendrogram:
    """Nodes below m are prototypes. Node m + i has the two `children[i]`, the larger first; the last is the root."""

    children: np.ndarray

    @property
    def n_leaves(self) -> int:
        """The number of prototypes."""
        return len(self.children) + 1

    @cached_property
    def parents(self) -> np.ndarray:
        """Each node's parent, and −1 for the root."""
        parents = np.full(2 * self.n_leaves - 1, -1)
        parents[self.children] = self.n_leaves + np.arange(len(self.children))[:, None]
        return parents

    @cached_property
    def names(self) -> np.ndarray:
        """Each node's name: its parent's, and then "a" for the larger child or "b"."""
        names = np.full(len(self.parents), "", object)
        for node, pair in reversed(list(enumerate(self.children, self.n_leaves))):
            names[pair] = names[node] + "a", names[node] + "b"
        names[-1] = "root"
        return names

    def totals(self, values: np.ndarray) -> np.ndarray:
        """Add up the prototypes' rows for every node."""
        totals = np.concatenate([values, values[1:]])
        for node, (a, b) in enumerate(self.children, self.n_leaves):
            totals[node] = totals[a] + totals[b]
        return totals

    def nearest_above(self, nodes: np.ndarray) -> np.ndarray:
        """Give each node the lowest of `nodes` that holds it, or −1."""
        above = np.full(len(self.parents) + 1, -1)
        above[nodes] = nodes
        for node in np.flatnonzero(above[:-1] < 0)[::-1]:
            above[node] = above[self.parents[node]]
        return above[:-1]

    def cut(self, n: int) -> np.ndarray:
        """List the nodes that are left when the last n − 1 merges are undone, in the order of their names."""
        first = len(self.parents) - n + 1
        nodes = np.flatnonzero((self.parents[:first] >= first) | (self.parents[:first] < 0))
        return nodes[np.argsort(self.names[nodes])]
