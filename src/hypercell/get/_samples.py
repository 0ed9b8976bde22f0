from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy.spatial.distance import cdist

from hypercell._adata.columns import read_batches, read_column, read_palette
from hypercell._adata.labels import Labels
from hypercell._adata.options import listing
from hypercell._adata.populations import Populations, read_populations
from hypercell._adata.pseudobulk import read_measurements
from hypercell._backend import session
from hypercell._core.compare.samples import composition_products, expression_products, sample_map

if TYPE_CHECKING:
    from collections.abc import Iterator


def read_composition(
    adata: AnnData, sample: str, key: str | None, groupby: str | None
) -> tuple[Populations, Labels, np.ndarray]:
    """Read the default populations that have cells, the samples, and the counts of shape (populations, samples)."""
    populations = read_populations(adata, key, groupby)
    populations = populations[populations.nesting.defaults]
    labels = read_batches(adata, sample)
    counts = populations.counts(labels)
    if len(empty := labels.names[~counts.any(0)]):
        raise ValueError(
            f"No cell of {listing(empty)} has a label in obs[{populations.key!r}]. Leave those samples out."
        )
    present = counts.sum(1) > 0
    return populations[present], labels, counts[present]


def _constant_columns(adata: AnnData, samples: Labels) -> Iterator[pd.Series]:
    """Yield the columns of `.obs` that have one value in each sample, with a row for each sample."""
    firsts = samples.first_cells()
    for name in adata.obs.columns:
        column = read_column(adata, name)
        # A few cells are compared first, which rules out most columns without a pass over all cells.
        for cells in (np.arange(0, len(column), len(column) // 1000 + 1), np.arange(len(column))):
            if not column.array.take(cells).equals(column.array.take(firsts[samples.codes[cells]])):
                break
        else:
            yield column.iloc[firsts]


@session()
def samples(
    adata: AnnData,
    sample: str,
    *,
    groupby: str | None = None,
    layer: str | None = None,
    use_raw: bool | None = None,
    key: str | None = None,
) -> AnnData:
    """Summarise each sample, and measure how far the samples are from each other.

    Look at the result before you test, with :func:`hypercell.pl.samples`. An outlier lies far from all other samples,
    and an effect of the runs shows as samples that group by run. The distances combine the populations' shares with the
    measured expression within each population, so the alignment hides neither. They do not use the condition.

    Parameters
    ----------
    adata
        The cells, after :func:`hypercell.tl.hierarchy` unless you pass `groupby`. Without variables, only the shares
        are compared.
    sample
        The column that names each cell's sample.
    groupby
        A column of your own labels, to use in place of the tree's populations.
    layer, use_raw
        The values, as in :func:`hypercell.tl.expression`. Counts are normalised and logged first.
    key
        The tree. By default `"population"`.

    Returns
    -------
    A new object of samples by populations.

    `.X`, `layers["counts"]`
        Each population's share of the sample's cells, and its number of cells.
    `.obs`
        The columns of `adata.obs` that are constant within each sample; `n_cells` with a population; and `deviation`,
        which is how far the sample is from the average one, relative to the median of all samples. Look into a sample
        that has over 1.5.
    `obsp["distances"]`
        The distances between samples. Two samples that deviate from the average in unrelated ways are about 1.4 apart.
    `obsm["X_mds"]`
        The two-dimensional map that shows those distances best, by classical multidimensional scaling.

    Examples
    --------
    >>> adata.obs["sample"] = np.arange(600) % 8
    >>> adata.X[adata.obs["sample"] == 3] += 2  # One sample was stained too strongly.
    >>> hc.get.samples(adata, "sample", groupby="branch").obs["deviation"].idxmax()
    '3'
    """
    populations, labels, counts = read_composition(adata, sample, key, groupby)
    if len(labels) < 2:
        raise ValueError(f"obs[{sample!r}] names one sample, so there is nothing to compare.")
    # The two `products` are the inner products of the samples' profiles, shape (samples, samples).
    expression = np.zeros((len(labels), len(labels)))
    if layer is not None or use_raw or adata.raw is not None or (adata.n_vars and adata.X is not None):
        members, units = populations.units()
        bulk = read_measurements(adata, layer, use_raw).pseudobulk(units, members.shape[1], labels, logged=True)
        expression = expression_products(bulk)
    coordinates, deviation = sample_map(composition_products(counts), expression)

    obs = pd.DataFrame({"n_cells": counts.sum(0), "deviation": deviation}, pd.Index(list(labels.names)))
    for column in _constant_columns(adata, labels):
        obs[f"{column.name}_of_cells" if column.name in obs.columns else column.name] = column.array
    return AnnData(
        (counts / counts.sum(0)).T,
        obs,
        pd.DataFrame(index=pd.Index(list(populations.names))),
        uns={f"{name}_colors": colors for name in obs.columns if (colors := read_palette(adata, name))},
        layers={"counts": counts.T},
        obsm={"X_mds": coordinates[:, :2].copy()},
        obsp={"distances": cdist(coordinates, coordinates)},
    )
