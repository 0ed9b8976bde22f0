"""Reading the design of an alignment, and refusing one that cannot answer the question."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from hypercell._adata.columns import read_batches, read_mask
from hypercell._adata.labels import Labels
from hypercell._adata.models import Design, Fields
from hypercell._adata.options import as_list, listing

if TYPE_CHECKING:
    from anndata import AnnData


def read_design(
    adata: AnnData, batch_key: str | Sequence[str] | None, keep: str | Sequence[str] | None, fit_on: Any
) -> Design:
    """Read the batches, which are one named "query" if there is no column; the strata; and the teachers."""
    batches = Labels.uniform(adata.n_obs, "query") if batch_key is None else read_batches(adata, batch_key)
    columns = [read_batches(adata, key) for key in keys] if len(keys := as_list(batch_key)) > 1 else [batches]
    strata = read_batches(adata, keep) if as_list(keep) and keep is not None else Labels.uniform(adata.n_obs)
    everyone = fit_on is None or fit_on is True
    return Design(
        batches, columns, strata, np.ones(adata.n_obs, bool) if everyone else read_mask(adata, fit_on, "fit_on")
    )


def check_design(design: Design) -> None:
    """Refuse a batch that has no teachers, or none in a stratum that another batch has."""
    rows, batches = np.flatnonzero(design.teachers), design.batches
    present = design.strata[rows].tally(batches.codes[rows], len(batches)).toarray() > 0
    if len(empty := batches.names[~present.any(1)]):
        raise ValueError(f"`fit_on` selects no cell of {listing(empty)}. Every batch needs some.")
    if len(batches) > 1 and (alone := ~(present & (present.sum(0) > 1)).any(1)).any():
        raise ValueError(
            f"`keep` cannot be told from the batch: the cells of {listing(design.strata.names[present[alone].any(0)])} "
            f"are only in {listing(batches.names[alone])}, and in no other batch. Leave those cells "
            "out, or use `fit_on` with control samples."
        )


def warn_of_doubts(model: Fields, stacklevel: int) -> None:
    """Name the batches whose shift the data could not tell from a difference in composition."""
    if len(names := model.batches[model.maps.doubtful]):
        warnings.warn(
            f"No population in {listing(names)} clearly matches one in the other batches, so a batch effect cannot be "
            "told from a difference in cell types. The cells were moved no further than to the nearest population, and "
            "not at all if that is far. Check their markers.",
            UserWarning,
            stacklevel=stacklevel + 1,
        )
