from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from hypercell._adata.comparisons import match_comparison
from hypercell._adata.labels import as_text
from hypercell._adata.models import LEAVES
from hypercell._adata.options import listing, whole
from hypercell._adata.populations import read_hierarchy
from hypercell._adata.records import ABUNDANCE, EXPRESSION, POPULATIONS, STEPS, find_record, is_record
from hypercell._adata.slots import require_anndata

if TYPE_CHECKING:
    from anndata import AnnData


def populations(adata: AnnData, n: int | None = None, *, key: str | None = None) -> pd.Series:
    """Cut the tree into `n` populations.

    The names tell how these relate to the default populations in `obs["population"]`: "3-7" is the family of the
    populations 3 to 7, and "7.1" is a part of population 7. They follow your own names if you have renamed those.

    Parameters
    ----------
    adata
        The cells, after :func:`hypercell.tl.hierarchy`.
    n
        By default as many as in `obs["population"]`. A subset of the cells may not have all of them.
    key
        The tree. By default `"population"`.

    Returns
    -------
    A categorical column for `.obs`.

    Examples
    --------
    >>> hc.tl.hierarchy(adata)
    >>> adata.obs["family"] = hc.get.populations(adata, 3)
    >>> hc.get.metacells(adata, layer="counts", key="family").n_obs
    3
    """
    found = read_hierarchy(adata, key)
    n = whole("n", n, 1, found.tree.tree.n_leaves, default=found.tree.n_default)
    return pd.Series(found.tree.column(found.leaves, n), adata.obs_names, name=key or POPULATIONS)


def members(adata: AnnData, population: Any, *, key: str | None = None) -> pd.Series:
    """Mark the cells of any population that a table or a plot names, at any level of the tree.

    Parameters
    ----------
    adata
        The cells, after :func:`hypercell.tl.hierarchy` or a test.
    population
        A name such as `"7"`, `"3-7"` or `"7.1"`, or a label that was tested by `groupby`.
    key
        The tree or the test that the name is from, such as `"population"` or `"expression"`. It is needed only if the
        name means different cells in different results.

    Returns
    -------
    True or false for each cell, as in `adata[hc.get.members(adata, "3-7")]`.

    Examples
    --------
    >>> hc.tl.hierarchy(adata)
    >>> family = hc.get.members(adata, "1-2")
    >>> list(adata.obs["population"][family].unique().sort_values())
    ['1', '2']
    """
    require_anndata(adata)
    name = as_text(population)
    masks = {source: mask for source in _sources(adata, key) if (mask := _cells_named(adata, source, name)) is not None}
    if not masks:
        raise KeyError(f"No population is named {name!r}. The tables of get.markers and of the tests have the names.")
    first, *others = masks.values()
    if any((first != other).any() for other in others):
        raise ValueError(f"{name!r} means different cells in {listing(masks)}. Pass one of those as `key`.")
    return pd.Series(first, adata.obs_names, name=name)


def _sources(adata: AnnData, key: str | None) -> list[str]:
    """List the keys of the results in which to look for a name: the given one, or all trees and tests."""
    steps = [STEPS[default] for default in (POPULATIONS, ABUNDANCE, EXPRESSION)]
    keys = [key] if key else [name for name, entry in adata.uns.items() if is_record(entry)]
    keys = [name for name in keys if (record := find_record(adata, name)) and record.step in steps]
    if not keys:
        raise KeyError(f"There is no tree or test{f' in uns[{key!r}]' * bool(key)}. Run {STEPS[POPULATIONS]}.")
    return keys


def _cells_named(adata: AnnData, key: str, name: str) -> np.ndarray | None:
    """Mark the cells that the tree or the test under `key` calls `name`. Return None if it has no such population."""
    record = find_record(adata, key)
    assert record is not None
    if record.step == STEPS[POPULATIONS] and key + LEAVES not in adata.obs.columns:
        return None
    if record.step != STEPS[POPULATIONS]:
        tested = match_comparison(adata, record)[0].populations
        return None if tested is None or name not in tested.names else tested.cells(list(tested.names).index(name))
    found = read_hierarchy(adata, key)
    nodes = np.flatnonzero(found.tree.names == name)
    return np.append(found.tree.tree.members(nodes)[0], False)[found.leaves] if len(nodes) else None
