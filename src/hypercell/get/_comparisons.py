from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from hypercell._adata.comparisons import StoredComparison, read_comparison
from hypercell._adata.records import ABUNDANCE, EXPRESSION

if TYPE_CHECKING:
    from anndata import AnnData


def abundance_table(stored: StoredComparison) -> pd.DataFrame:
    """Make the table that `abundance` describes, with its rows in the stored order."""
    rows = stored.results["table"]["population"]
    counts = stored.results["counts"][rows]
    columns = {
        "level": stored.compared_levels[stored.results["table"]["test"]],
        "n_cells": counts.sum(1),
        "share": (counts / np.maximum(stored.results["totals"], 1)).mean(1),
    }
    return pd.DataFrame(columns | stored.statistics(), pd.Index(list(stored.names[rows]), name="population"))


def abundance(adata: AnnData, *, key: str | None = None) -> pd.DataFrame:
    """Give the table of changes in abundance, with the strongest evidence first.

    The findings are the rows that `query("fdr < 0.05 and explained_by.isna()")` selects.

    Parameters
    ----------
    adata
        The cells, after :func:`hypercell.tl.abundance`.
    key
        The test. By default `"abundance"`.

    Returns
    -------
    A table, indexed by population, with a row for each population and each group that was compared with the baseline.
    A family has a row only if all of its populations move in its direction, and parts only if they are not tiny.

    `level`
        The group that is compared with the baseline. If the condition is a quantity, the name of its column.
    `n_cells`, `share`
        The population's number of cells, and its mean share of a replicate's cells.
    `change`, `lower`, `upper`
        The log2 change against the populations that did not change, and its 95% confidence interval. For a quantity,
        the change is per unit. Where nothing is significant, the interval shows how large a change could have been
        missed. It is not widened for the number of tests.
    `p_value`, `fdr`
        The p-value of this row alone, which is below 0.05 exactly if the interval excludes zero, and the false
        discovery rate over all tests.
    `kind`
        `"default"` for a population of `obs["population"]` or of `groupby`, and otherwise `"family"` or `"part"`.
    `explained_by`
        The population inside or around this one for which the change is reported, because it is clearest there and
        has an `fdr` of at most 0.2. Missing if that is this population itself, or if there is none.

    Examples
    --------
    >>> adata.obs["sample"] = np.arange(600) % 8
    >>> adata.obs["dose"] = adata.obs["sample"] / 2
    >>> hc.tl.hierarchy(adata)
    >>> hc.tl.abundance(adata, "dose", "sample")
    >>> hc.get.abundance(adata).query("fdr < 0.05 and explained_by.isna()").empty
    True
    """
    return abundance_table(read_comparison(adata, ABUNDANCE, key))


def expression_table(stored: StoredComparison) -> pd.DataFrame:
    """Make the table that `expression` describes, with its rows in the stored order."""
    table, features = stored.results["table"], stored.results["features"]
    level, feature = np.divmod(table["test"], len(features))
    columns = {
        "population": stored.names[table["population"]],
        "feature": features[feature],
        "level": stored.compared_levels[level],
    }
    return pd.DataFrame(columns | stored.statistics())


def expression(adata: AnnData, *, key: str | None = None) -> pd.DataFrame:
    """Give the table of changes in expression, with the strongest evidence first.

    The findings are the rows that `query("fdr < 0.05 and explained_by.isna()")` selects.

    Parameters
    ----------
    adata
        The cells, after :func:`hypercell.tl.expression`.
    key
        The test. By default `"expression"`.

    Returns
    -------
    A table with a row for each default population, feature and compared group that could be tested. A family or a part
    of a population has a row where it explains a change best. A feature is not tested where it is hardly detected, nor
    is a population that too few replicates have.

    `population`, `feature`
        Where and what was tested. :func:`members` gives a population's cells.
    `change`, `lower`, `upper`
        The change and its 95% confidence interval. For counts it is the log2 fold change, and otherwise the difference
        of the means in the values' own units. For a quantity, it is the change per unit.
    `level`, `p_value`, `fdr`, `kind`, `explained_by`
        As in :func:`abundance`. The false discovery rate is over all populations, features and groups together.

    Examples
    --------
    >>> adata.obs["sample"] = np.arange(600) % 8
    >>> adata.obs["ill"] = adata.obs["sample"] > 3
    >>> hc.tl.expression(adata, "ill", "sample", groupby="branch", layer="counts")
    >>> list(hc.get.expression(adata))[:6]
    ['population', 'feature', 'level', 'change', 'lower', 'upper']
    """
    return expression_table(read_comparison(adata, EXPRESSION, key))
