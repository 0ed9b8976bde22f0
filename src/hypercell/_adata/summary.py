"""Using a reference of prototypes: cells that are drawn from those stand in for the real ones."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pandas as pd
from anndata import AnnData

from hypercell import geometry
from hypercell._adata.encoding import Encoded, encode_query
from hypercell._adata.models import Spectral, Summary
from hypercell._adata.records import EMBEDDING, LINEAGE, MAP, REFERENCE, Origin, find_record
from hypercell._adata.slots import read_table, slot_of
from hypercell._adata.table import Table

CELLS, LEAST_CELLS = 10_000, 8  # that are drawn, in all and from each prototype
SOURCE = "means"  # in `.obsm`, of the prototypes and of the cells that are drawn


def read_summary(adata: AnnData) -> Summary | None:
    """Read the model of what `get.reference` made, if this is such an object."""
    record = find_record(adata, REFERENCE)
    return record.model if record and isinstance(record.model, Summary) else None


def stand_in(reference: AnnData, summary: Summary) -> AnnData:
    """Draw cells, always the same ones, with the reference's results."""
    rng = np.random.default_rng(0)
    sizes = reference.obs["size"].to_numpy()
    rows = np.repeat(np.arange(len(sizes)), np.maximum(sizes * CELLS // sizes.sum(), LEAST_CELLS))
    spreads = reference.obsm["spreads"][rows]
    noise = rng.multivariate_normal(np.zeros(len(summary.covariance)), summary.covariance, len(rows), "ignore")
    cells = reference.obsm[SOURCE][rows] + spreads[:, :1] * noise
    records = {key: record for key in (EMBEDDING, MAP, LINEAGE) if (record := find_record(reference, key))}
    embedding = records[EMBEDDING].model
    assert isinstance(embedding, Spectral)
    obs = reference.obs.iloc[rows].set_axis(np.arange(len(rows)).astype(str))
    obsm = {SOURCE: cells, EMBEDDING: embedding.embedding.apply(cells)}
    if MAP in records:
        centers = geometry.from_ball(reference.obsm[MAP][rows])
        steps = spreads[:, 1:] * rng.normal(size=reference.obsm[MAP][rows].shape)
        obsm[MAP] = geometry.to_ball(geometry.from_tangent(centers, steps))
    origins = dict.fromkeys(records, Origin(slot_of(EMBEDDING), obsm[EMBEDDING].shape[1]))
    origins[EMBEDDING] = Origin(slot_of(SOURCE), cells.shape[1])
    uns = {key: replace(record, origin=origins[key]).stored() for key, record in records.items()}
    uns |= {key: colors for key, colors in reference.uns.items() if key.endswith("_colors")}
    names = [] if embedding.variables is None else list(embedding.variables)
    return AnnData(obs=obs, var=pd.DataFrame(index=pd.Index(names, dtype=str)), obsm=obsm, uns=uns)


def encode_for_summary(query: AnnData, cells: AnnData, summary: Summary) -> Encoded:
    """Bring the query among the `cells` that stand in for a summary."""
    if summary.encoder is None:
        return Encoded(read_table(query, summary.slot))
    table, shared = encode_query(query, summary.slot, summary.encoder)
    if shared.all():
        return Encoded(table)
    blurred = summary.encoder.model.blur(cells.obsm[SOURCE], shared, np.random.default_rng(0))
    return Encoded(table, Table(blurred))
