"""The names of the populations at every level of the tree.

The default populations are numbered from 1 in the tree's order, unless the user has renamed them. A family of several
is named after its first and last, as in "3-7" or "B to NK". The parts of population 7 are "7.1" and "7.2", and finer
parts are "7.3", "7.4" and so on, in the order in which they split off.
"""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pandas as pd
from anndata.utils import make_index_unique

from hypercell._core.compare.discoveries import DEFAULT, FAMILY, PART
from hypercell._core.dendrogram import Dendrogram


def short_name(name: str) -> str:
    """Drop the description from a name such as "7: CD3+ CD8+"."""
    return re.sub(r": .*(\+|-|lo)$", "", name)


def kept_apart(names: np.ndarray, taken: np.ndarray) -> np.ndarray:
    """Add a star to those `names` that are `taken`, so that an empty population is not merged with its namesake."""
    return np.where(pd.Index(names).isin(taken), names + "*", names)


@dataclass(frozen=True)
class NamedTree:
    """A tree whose cut into `n_default` nodes gives the default populations, with `names` for all its nodes."""

    tree: Dendrogram
    n_default: int
    names: np.ndarray

    @classmethod
    def of(cls, tree: Dendrogram, leaf_names: np.ndarray) -> NamedTree:
        """Name all nodes, given the name of each leaf's default population. Leaves with one name are one population.

        If the user has merged distant populations, the tree is rearranged so that each name is one subtree. In the
        tree, the leaves and the parts have the lowest node numbers, and the families the highest.
        """
        codes, unique_names = pd.factorize(leaf_names)
        tree = tree.regrouped(codes)
        n_default = len(unique_names)
        defaults = tree.cut(n_default)
        place = tree.place_in_cut(n_default)  # For each node, the position of its first default population.
        default_names = np.empty(n_default, object)
        default_names[place[: tree.n_leaves]] = leaf_names
        short = [short_name(name) for name in default_names]

        names = np.empty(len(tree.parents), object)
        first_family = len(names) - n_default + 1
        last_place = np.searchsorted(tree.starts[defaults], tree.starts + tree.sizes) - 1
        for family in range(first_family, len(names)):
            inside = short[place[family] : last_place[family] + 1]
            is_range = "".join(inside).isdecimal() and (np.diff([int(name or 0) for name in inside]) == 1).all()
            names[family] = f"{inside[0]}{'-' if is_range else ' to '}{inside[-1]}"
        n_parts: Counter[int] = Counter()
        # Undo the merges below the default cut, the last one first, and number the nodes as they appear.
        for part in tree.children[: first_family - tree.n_leaves][::-1].ravel():
            n_parts[place[part]] += 1
            names[part] = f"{short[place[part]]}.{n_parts[place[part]]}"

        # A made-up name gets a suffix if it happens to equal another. The user's names come first, so they never do.
        others = np.setdiff1d(np.arange(len(names)), defaults)
        names[np.r_[defaults, others]] = make_index_unique(pd.Index([*default_names, *names[others]]), join="_")
        return cls(tree, n_default, names)

    def column(self, leaves: np.ndarray, n: int) -> pd.Categorical:
        """Cut the tree into `n` populations, and name each cell's. `leaves` has each cell's leaf, or −1 for none."""
        codes = np.append(self.tree.place_in_cut(n), -1)[leaves]
        return pd.Categorical.from_codes(codes, list(self.names[self.tree.cut(n)])).remove_unused_categories()

    def main_nodes(self) -> tuple[np.ndarray, np.ndarray]:
        """List the default populations, all families and each population's first two parts, in the tree's order.

        Return the nodes, and the kind of each: DEFAULT, FAMILY or PART.
        """
        defaults = self.tree.cut(self.n_default)
        kinds = np.full(len(self.names), "", object)
        kinds[len(kinds) - self.n_default + 1 :] = FAMILY
        kinds[np.isin(self.tree.parents, defaults)] = PART
        kinds[defaults] = DEFAULT
        nodes = np.lexsort((-self.tree.sizes, self.tree.starts))
        nodes = nodes[kinds[nodes] != ""]
        return nodes, kinds[nodes]
