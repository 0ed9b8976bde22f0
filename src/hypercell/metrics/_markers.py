from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from hypercell._adata.columns import read_batches
from hypercell._adata.genes import read_genes

if TYPE_CHECKING:
    from anndata import AnnData

LEVELS = (np.arange(200) + 0.5) / 200  # at which quantiles are compared


def marker_distances(
    adata: AnnData, corrected: pd.DataFrame, batch_key: str | Sequence[str], *, layer: str | None = None
) -> pd.DataFrame:
    """Measure how far each marker's distribution differs between batches, as measured and as corrected.

    The distance is the earth mover's, from a batch to the mean of all batches' quantiles, in the marker's own units.
    Differences in composition count too, so compare like samples, such as the controls.

    Parameters
    ----------
    adata
        The measured cells, or some of them.
    corrected
        What :func:`hypercell.get.corrected` gave, without `raw`.
    batch_key
        The column of `.obs` that names each cell's batch.
    layer
        Where the measured values are. By default `.X`.

    Returns
    -------
    A row for each marker, with the mean distance of the batches `before` and `after`.

    Examples
    --------
    >>> distances = hc.metrics.marker_distances(adata, hc.get.corrected(adata), "batch")
    >>> bool(distances["after"].mean() < distances["before"].mean())
    True
    """
    groups = read_batches(adata, batch_key).rows()
    measured = read_genes(adata, list(corrected), layer, False, None)
    after = corrected if corrected.index.equals(adata.obs_names) else corrected.loc[adata.obs_names]

    def distance(values: np.ndarray) -> np.ndarray:
        quantiles = np.array([np.quantile(values[rows], LEVELS, axis=0) for rows in groups])
        return np.abs(quantiles - quantiles.mean(0)).mean((0, 1))

    return pd.DataFrame({"before": distance(measured), "after": distance(after.to_numpy())}, corrected.columns)
