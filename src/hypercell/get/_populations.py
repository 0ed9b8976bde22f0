from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from hypercell._adata.columns import read_hierarchy
from hypercell._adata.options import whole
from hypercell._adata.records import ABUNDANCE, POPULATIONS, STEPS, Record, find_record
from hypercell._adata.staleness import warn_if_stale

if TYPE_CHECKING:
    from anndata import AnnData


def populations(adata: AnnData, n: int | None = None, *, key: str | None = None) -> pd.Series:
    """Cut the tree of populations into `n`. A population's name begins with those of the populations that hold it.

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
    model, leaves, _ = read_hierarchy(adata, key)
    n = whole("n", n, 1, model.tree.n_leaves, default=model.n_default)
    return pd.Series(model.cut(leaves, n), adata.obs_names, name=key or POPULATIONS)


def read_abundance(adata: AnnData, key: str | None) -> Record:
    """Read the record of a test, with a warning if it is stale."""
    record = find_record(adata, key or ABUNDANCE)
    if record is None or record.step != STEPS[ABUNDANCE]:
        raise KeyError(f"There is no uns[{key or ABUNDANCE!r}]. Run {STEPS[ABUNDANCE]}.")
    warn_if_stale(adata, key or ABUNDANCE, stacklevel=4)
    return record


def tabulate(record: Record) -> pd.DataFrame:
    """Make the table of a test."""
    found = record.results
    names = found["names"].astype(str)
    calls = found["names"][: found["n_calls"]]
    table = {"n_cells": found["counts"].sum(1), "share": (found["counts"] / np.maximum(found["totals"], 1)).mean(1)}
    table |= {"change": found["change"], "lower": found["change"] - found["margin"]}
    table |= {"upper": found["change"] + found["margin"], "p_value": found["p_value"], "fdr": found["adjusted"]}
    related = [
        next((call for call in calls if call != name and (name.startswith(call) or call.startswith(name))), None)
        for name in names
    ]
    return pd.DataFrame(table | {"explained_by": related}, pd.Index(list(names), name="population"))


def abundance(adata: AnnData, *, key: str | None = None) -> pd.DataFrame:
    """Give the table of tested populations, the strongest changes first.

    Parameters
    ----------
    adata
        The cells, after :func:`hypercell.tl.abundance`.
    key
        The test. By default `"abundance"`.

    Returns
    -------
    A row for each population, at every level of the tree.

    `n_cells`, `share`
        Its cells, and its mean share of a sample.
    `change`, `lower`, `upper`
        The log2 change of its cells against the unchanged ones, for one unit if the condition is a number, with a 95%
        interval. Where nothing is significant, the interval shows how large a change could have been missed. It is not
        widened for the choice of the strongest populations.
    `p_value`, `fdr`
        For it alone, and adjusted for all populations.
    `explained_by`
        A population within or around it that explains its change better. The findings are the rows without one.

    Examples
    --------
    >>> adata.obs["sample"] = np.arange(600) % 8
    >>> adata.obs["dose"] = adata.obs["sample"] / 2
    >>> hc.tl.hierarchy(adata)
    >>> hc.tl.abundance(adata, "dose", "sample")
    >>> hc.get.abundance(adata).query("fdr < 0.05 and explained_by.isna()").empty
    True
    """
    return tabulate(read_abundance(adata, key))
