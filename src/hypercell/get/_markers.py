from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from hypercell._adata.genes import find_genes
from hypercell._adata.labels import Labels
from hypercell._adata.named_tree import short_name
from hypercell._adata.options import as_list, whole
from hypercell._adata.populations import Populations, read_populations
from hypercell._adata.pseudobulk import read_measurements
from hypercell._adata.records import EMBEDDING, find_record
from hypercell._backend import session
from hypercell._core.markers import MIN_EFFECT, Profiles

if TYPE_CHECKING:
    from anndata import AnnData

UNIT_CELLS = 1000  # Up to this many cells are read of each unit, an undivided population. That fixes its means.


@dataclass(frozen=True)
class Described:
    """Populations, with the `profiles` of the variables that `features` names."""

    populations: Populations
    features: pd.Index
    profiles: Profiles

    def descriptions(self) -> list[str]:
        """Give each population its name and markers, as in "7: CD3+ CD8+"."""
        texts = [
            " ".join(f"{self.features[i]}{sign}" for i, sign in markers) for markers in self.profiles.descriptions()
        ]
        names = map(short_name, self.populations.names)
        return [f"{name}: {text}" if text else name for name, text in zip(names, texts, strict=True)]


def describe(
    adata: AnnData,
    populations: Populations,
    var_names: Sequence[str] | None = None,
    layer: str | None = None,
    use_raw: bool | None = None,
) -> Described:
    """Measure the profiles of the `populations` that have cells, leaving out a family that holds all cells.

    The variables are `var_names`, or else those of the embedding's `mask_var`, or else all.
    """
    sizes = populations.sizes
    if (sizes[populations.nesting.defaults] > 0).sum() < 2:
        raise ValueError(f"obs[{populations.key!r}] has one population, so no marker can set it apart.")
    populations = populations[(sizes > 0) & (sizes < (populations.leaves >= 0).sum())]
    measurements = read_measurements(adata, layer, use_raw)
    embedding = find_record(adata, EMBEDDING)
    if var_names is None and embedding and "mask_var" in embedding.params:
        var_names = [name for name in embedding.params["mask_var"] if name in measurements.names]
    names = as_list(var_names)
    columns = find_genes(pd.DataFrame(index=measurements.names), names, None) if names else slice(None)

    members, units = populations.units()
    unit_cells = Labels(units, np.arange(members.shape[1])).rows()
    rows = np.sort(np.concatenate([cells[:: len(cells) // UNIT_CELLS + 1] for cells in unit_cells]))
    bulk = measurements.of_cells(rows).pseudobulk(units[rows], len(unit_cells), Labels.uniform(len(rows)), logged=True)
    assert bulk.squares is not None
    # A cell that was read counts for all the cells of its unit that it stands for.
    weights = members * np.array([len(cells) for cells in unit_cells]) / np.maximum(bulk.n_cells[:, 0], 1)
    sizes = populations.sizes
    means, squares = (weights @ sums[:, columns] / sizes[:, None] for sums in (bulk.sums, bulk.squares))
    profiles = Profiles(means, np.maximum(squares - means**2, 0), sizes, populations.nesting)
    return Described(populations, measurements.names[columns], profiles)


@session()
def markers(
    adata: AnnData,
    var_names: Sequence[str] | None = None,
    *,
    n_markers: int = 5,
    groupby: str | None = None,
    layer: str | None = None,
    use_raw: bool | None = None,
    key: str | None = None,
) -> pd.DataFrame:
    """Describe each population by the markers or genes that set it apart from its relatives and from all cells.

    Markers are ranked by effect size. They get no p-values, because the populations were found in these same values.

    Parameters
    ----------
    adata
        The cells, after :func:`hypercell.tl.hierarchy` unless you pass `groupby`.
    var_names
        The markers or genes to choose from. By default those that `mask_var` selected for the embedding, or else all.
    n_markers
        The most markers to list as higher, and as lower.
    groupby
        A column of your own labels, to describe in place of the tree. Each is compared with the most similar other.
    layer, use_raw
        The values, as in :func:`hypercell.tl.expression`. Counts are normalised and logged first.
    key
        The tree. By default `"population"`.

    Returns
    -------
    A table, indexed by population and in the tree's order, with all families and each population's two parts.

    `description`
        Such as "7: CD3+ CD8+ CD45RA-". The first marker sets the population apart from all other cells, and the rest
        from its relative. On the scale from a marker's lowest population to its highest, "+" is the upper half, "-" the
        lowest quarter, and "lo" what lies between.
    `kind`, `n_cells`
        `"default"`, `"family"` or `"part"`, and the number of cells.
    `relative`
        The population on the other side of the nearest fork of the tree.
    `higher`, `lower`
        The markers that differ from the relative by 0.8 standard deviations or more, the strongest first.

    Examples
    --------
    >>> hc.tl.hierarchy(adata)
    >>> table = hc.get.markers(adata)
    >>> adata.obs["population"] = adata.obs["population"].cat.rename_categories(table["description"].to_dict())
    >>> adata.obs["population"].cat.categories[0].startswith("1: gene")
    True
    """
    n_markers = whole("n_markers", n_markers, 1, 1000)
    described = describe(adata, read_populations(adata, key, groupby), var_names, layer, use_raw)
    populations, profiles = described.populations, described.profiles

    def strongest(effects: np.ndarray) -> str:
        best = np.argsort(-effects, kind="stable")[:n_markers]
        return ", ".join(map(str, described.features[best[effects[best] >= MIN_EFFECT]]))

    effects = profiles.against_relatives()
    columns = {
        "description": described.descriptions(),
        "kind": populations.nesting.kinds,
        "n_cells": profiles.sizes,
        "relative": populations.names[profiles.relatives()],
        "higher": [strongest(row) for row in effects],
        "lower": [strongest(-row) for row in effects],
    }
    return pd.DataFrame(columns, pd.Index(list(populations.names), name="population"))
