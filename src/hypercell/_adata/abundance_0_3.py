"""Reading the abundance results that version 0.3 stored, in today's layout. Their statistics and names do not change.

That version named a population by its path from the root: "a" for a node's first child, and "b" for its second.
It did not know of donors, so each sample counts as its own.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from hypercell._adata.models import Hierarchy
from hypercell._core.compare.discoveries import DEFAULT, FAMILY, PART


def _node(path: str, model: Hierarchy) -> int:
    """Follow a path such as "aab" down from the root."""
    node = len(model.tree.parents) - 1
    for letter in path:
        node = model.tree.children[node - model.tree.n_leaves, "ab".index(letter)]
    return node


def upgraded(results: dict[str, Any], model: Hierarchy | None) -> dict[str, Any]:
    """Convert a record's results. `model` is the tree that was tested, or None if it is gone."""
    names = results["names"]
    findings = names[: results["n_calls"]]  # The findings were listed first.
    nested_finding = [
        next((row for row, other in enumerate(findings) if name.startswith(other) or other.startswith(name)), -1)
        for name in names
    ]
    table = {"population": np.arange(len(names)), "test": np.zeros(len(names), int), "fdr": results["adjusted"]}
    table |= {"finding": np.array(nested_finding)} | {name: results[name] for name in ("change", "margin", "p_value")}
    converted = {"table": table, "donors": np.arange(len(results["samples"])), "kinds": np.full(len(names), None)}
    if model is not None:
        nodes = np.array([_node(name, model) for name in names])
        is_family = nodes > len(model.tree.parents) - model.n_default
        kinds = np.where(np.isin(nodes, model.tree.cut(model.n_default)), DEFAULT, np.where(is_family, FAMILY, PART))
        converted |= {"nodes": nodes, "kinds": kinds.astype(object)}
    return results | converted
