"""Storing the table of a comparison between samples, and reading it back under the populations' present names."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from hypercell._adata import abundance_0_3
from hypercell._adata.columns import read_column
from hypercell._adata.labels import Labels
from hypercell._adata.models import LEAVES, Comparison, Hierarchy
from hypercell._adata.named_tree import NamedTree, kept_apart
from hypercell._adata.populations import Populations, read_hierarchy
from hypercell._adata.records import STEPS, Record, find_record, name_run
from hypercell._adata.staleness import staleness
from hypercell._core.compare.discoveries import Discoveries, Nesting
from hypercell._core.compare.linear_model import Effects

if TYPE_CHECKING:
    from anndata import AnnData


def comparison_record(
    step: str,
    params: dict[str, Any],
    populations: Populations,
    effects: Effects,
    discoveries: Discoveries,
    reported: np.ndarray,
    **results: np.ndarray,
) -> Record:
    """Make the record of a test, with a table that lists the strongest evidence first.

    `effects`, `discoveries` and the mask `reported` have shape (populations, tests). The table has a row for each
    reported entry, with its two positions in the columns "population" and "test". A test is one compared group or, for
    expression, one compared group and feature. "margin" is half the width of the 95% interval. "finding" is the
    position of the population that explains the row best, or −1. `results` are stored beside the table.
    """
    population, test = np.nonzero(reported)
    tested = Effects(*(values[reported] for values in effects))
    table = {"population": population, "test": test, "change": tested.change, "margin": tested.margin}
    table |= {"p_value": tested.p_value, "fdr": discoveries.fdr[reported], "finding": discoveries.finding[reported]}
    order = np.lexsort((table["p_value"], table["fdr"]))
    stored: dict[str, Any] = {"names": populations.names, "kinds": populations.nesting.kinds}
    stored["n_cells"] = populations.sizes
    if populations.nodes is not None:
        stored |= {"nodes": populations.nodes, "leaf_names": populations.leaf_names}
    stored |= {"table": {name: column[order] for name, column in table.items()}} | results
    return Record(step, params, None, Comparison(), name_run(params, table["change"]), stored)


@dataclass(frozen=True)
class StoredComparison:
    """A test as it was stored, with the present `names` of its populations.

    `populations` tells which cells those hold. It is None if the tree or the labels have since been replaced.
    """

    params: dict[str, Any]
    results: dict[str, Any]
    names: np.ndarray
    populations: Populations | None

    @property
    def compared_levels(self) -> np.ndarray:
        """The groups that were compared with the baseline. For a number, the name of its column."""
        levels = self.params.get("levels")
        return np.array([self.params["condition"]], object) if levels is None else levels[1:]

    def statistics(self) -> dict[str, np.ndarray]:
        """Give the columns that the tables of abundance and of expression have in common."""
        table = self.results["table"]
        other_finding = np.where(table["finding"] == table["population"], -1, table["finding"])
        return {
            "change": table["change"],
            "lower": table["change"] - table["margin"],
            "upper": table["change"] + table["margin"],
            "p_value": table["p_value"],
            "fdr": table["fdr"],
            "kind": self.results["kinds"][table["population"]],
            "explained_by": np.append(self.names, [None])[other_finding],
        }

    def require_populations(self) -> Populations:
        """Give the tested populations, or refuse if their cells are no longer known."""
        if self.populations is None:
            raise ValueError(f"obs[{self.params['key']!r}] was replaced or removed after the test. Run the test again.")
        return self.populations


def _tested_labels(adata: AnnData, key: str, results: dict[str, Any]) -> Populations | None:
    """Find the cells of the user's labels that were tested. Return None if the cells have been labelled otherwise.

    A label with a new name is taken for a renamed one if exactly one vanished label had the same number of cells.
    Subsetting can only lower a label's number of cells, so one that has gained cells shows a relabelling.
    """
    if key not in adata.obs.columns:
        return None
    labels = Labels.of(read_column(adata, key))
    sizes = np.bincount(labels.codes + 1, minlength=len(labels) + 1)[1:]
    names = results["names"].copy()
    has_vanished = ~pd.Index(names).isin(labels.names)
    for new in np.flatnonzero(~pd.Index(labels.names).isin(names)):
        if (same_size := has_vanished & (results["n_cells"] == sizes[new])).sum() == 1:
            names[same_size] = labels.names[new]
    places = pd.Index(names).get_indexer(labels.names)
    if (places < 0).any() or (sizes > results["n_cells"][places]).any():
        return None
    nesting = Nesting(np.eye(len(names), dtype=bool), results["kinds"])
    return Populations(key, names, nesting, np.append(places, -1)[labels.codes])


def _tested_nodes(adata: AnnData, key: str, model: Hierarchy, results: dict[str, Any]) -> tuple[Populations, bool]:
    """Find the cells of the tree's nodes that were tested. Also tell whether populations were merged or split since.

    If the populations were merely renamed, they get the new names.
    """
    present = read_hierarchy(adata, key)
    names, nodes, tree, is_regrouped = results["names"], results["nodes"], model.tree, False
    if "leaf_names" in results:  # A result of version 0.3 has none, and keeps its names.
        old_names = results["leaf_names"]
        tree = NamedTree.of(model.tree, old_names).tree
        has_cells = np.bincount(present.leaves + 1, minlength=tree.n_leaves + 1)[1:] > 0
        pairs = set(zip(old_names[has_cells], present.leaf_names[has_cells], strict=True))
        renamed = dict(pairs)
        is_regrouped = not len(pairs) == len(renamed) == len(set(renamed.values()))  # Old and new are not one to one.
        if not is_regrouped:
            if_empty = kept_apart(old_names, present.leaf_names[has_cells])
            new_names = [renamed.get(old, other) for old, other in zip(old_names, if_empty, strict=True)]
            names = NamedTree.of(model.tree, np.array(new_names, object)).names[nodes]
    return Populations(key, names, Nesting(tree.members(nodes), results["kinds"]), present.leaves, nodes), is_regrouped


def match_comparison(adata: AnnData, record: Record) -> tuple[StoredComparison, bool]:
    """Match a test's record with the cells. Also tell whether the cells have been grouped otherwise since the test."""
    column = record.params["key"]
    tree = find_record(adata, column)
    is_same_tree = tree and tree.run == record.params.get("tree_run") and column + LEAVES in adata.obs.columns
    model = tree.model if tree and is_same_tree and isinstance(tree.model, Hierarchy) else None
    results = record.results if isinstance(record.model, Comparison) else abundance_0_3.upgraded(record.results, model)

    populations, is_regrouped = None, False
    if "groupby" in record.params:  # Only a test of the user's own labels stores this parameter.
        populations = _tested_labels(adata, column, results)
        is_regrouped = populations is None and column in adata.obs.columns
    elif model is not None:
        populations, is_regrouped = _tested_nodes(adata, column, model, results)
    names = results["names"] if populations is None else populations.names
    return StoredComparison(record.params, results, names, populations), is_regrouped


def read_comparison(adata: AnnData, default: str, key: str | None) -> StoredComparison:
    """Read the test under `key`, or else under its step's `default` key, with a warning if it is stale."""
    key = key or default
    record = find_record(adata, key)
    if record is None or record.step != STEPS[default]:
        raise KeyError(f"There is no uns[{key!r}]. Run {STEPS[default]}.")
    stored, is_regrouped = match_comparison(adata, record)
    problem = staleness(adata, key)
    if is_regrouped and not problem:
        problem = f"{key!r} is stale: the groups in obs[{stored.params['key']!r}] have changed. Run {record.step} again"
    if problem:
        warnings.warn(f"{problem}.", UserWarning, stacklevel=3)
    return stored
