from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from anndata import AnnData

from hypercell import geometry
from hypercell._adata.columns import read_classes, read_fitted_batches, read_palette
from hypercell._adata.encoding import apply_encoder, has_ranks, learn_encoder
from hypercell._adata.genes import embedded_variables
from hypercell._adata.labels import Labels
from hypercell._adata.models import Fields, NamedEncoder, Spectral, Summary
from hypercell._adata.options import Seed, as_list, as_seed, as_stored, listing
from hypercell._adata.reader import read, read_cells, read_result
from hypercell._adata.records import ALIGNMENT, EMBEDDING, LINEAGE, MAP, REFERENCE, Record, find_record, name_run
from hypercell._adata.staleness import staleness
from hypercell._adata.summary import SOURCE
from hypercell._adata.table import Table
from hypercell._backend import map_blocks, session, to_device
from hypercell._core.cloud import Cloud
from hypercell._core.clusters import group_centers
from hypercell._core.reduce import Model, Request, allot, reduce
from hypercell.geometry.mean import group_means

PROTOTYPE_CELLS, MAX_PROTOTYPES = 25, 1500  # more prototypes label no better
LEAST_CELLS = 5  # behind any row, so that it gives no cell away
SAMPLE_SIZE, LABEL_CELLS = 45_000, 100  # that are summarised, in all and at least of each label


def _groups(adata: AnnData, columns: dict[str, Labels]) -> Labels:
    """Code each combination of labels, with missing ones as a label of their own. Very rare ones get −1."""
    filled = [Labels(c.codes % (len(c) + 1), np.append(c.names, "")) for c in columns.values()]
    groups = Labels.crossed([Labels.uniform(adata.n_obs, ""), *filled])
    if (rare := np.bincount(groups.codes) < LEAST_CELLS).all():
        raise ValueError(f"A reference needs {LEAST_CELLS} cells or more of a label.")
    if rare.any():
        names = listing(name.strip(" |") for name in groups.names[rare])
        warnings.warn(
            f"Left out, as under {LEAST_CELLS} cells would give those away: {names}.", UserWarning, stacklevel=4
        )
    return Labels(np.where(rare, -1, np.cumsum(~rare) - 1)[groups.codes], groups.names[~rare])


def _as_a_query(adata: AnnData, slot: str, model: Spectral, rows: np.ndarray) -> tuple[NamedEncoder | None, np.ndarray]:
    """Learn an encoder for the embedding's input. Give some cells there, encoded and aligned."""
    attempts = (learn_encoder(adata, slot, ranked=ranked) for ranked in has_ranks(adata, slot))
    learned = next(filter(None, attempts), None)
    if learned is None:
        encoder = None
        cells = read(adata, slot).table.take(rows)
    else:
        encoder, expression = learned
        some = replace(expression, table=Table(expression.table.values[rows]))
        cells = apply_encoder(encoder, some, "The reference").load()
    if ALIGNMENT not in adata.obsm:
        return encoder, cells
    before = model.embedding.apply(cells)
    record = find_record(adata, ALIGNMENT)
    if record is None or not isinstance(record.model, Fields):
        raise ValueError(f"obsm[{ALIGNMENT!r}] was not made by tl.hpa_align, so a query could not follow it.")
    after = record.model.apply(Table(before), read_fitted_batches(adata, record)[rows]).load()
    return encoder, map_blocks(model.embedding.invert, after, width=len(model.embedding.landmarks))


def _on_map(points: np.ndarray, member: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give each prototype the centre and the spread of the larger part of its cells, which may lie in two places."""
    n = member.max() + 1
    centers = group_means(points, member, n)
    for _ in range(3):
        gaps = pd.Series(geometry.distance(points, centers[member]))
        near = (gaps.groupby(member).rank(method="first") <= 0.7 * np.bincount(member)[member] + 1).to_numpy()
        centers = group_means(points[near], member[near], n)
    return geometry.to_ball(centers), gaps.groupby(member).median().to_numpy() / 1.18  # a Rayleigh's median


def _anonymous(record: Record) -> Record:
    """Drop the parts of a record that tell of single cells."""
    withheld = {"root": "withheld"} if "root" in record.params else {}
    return replace(record, origin=None, params=record.params | withheld)


@session()
def reference(adata: AnnData, labels: str | Sequence[str] | None = None, *, rng: Seed = 0) -> AnnData:
    """Summarise an atlas as a small reference that can be shared, and that :func:`hypercell.tl.project` takes.

    It gives a query labels, novelty, the map and the lineage, as far as the atlas has them. It holds no single cell's
    values, coordinates or name: each row is a prototype of at least five cells of one label, made by Distributional
    Reduction. A label with fewer cells is left out, with a warning.

    Parameters
    ----------
    adata
        The atlas, after :func:`hypercell.tl.hyperbolic_embed` with all dimensions kept, and any later steps.
    labels
        Columns of `.obs` to keep.
    rng
        A seed or generator.

    Returns
    -------
    Up to about 1,500 prototypes, with their `size` and labels in `.obs`. Save it with `write_h5ad`.

    Examples
    --------
    >>> small = hc.get.reference(adata, labels="branch")
    >>> hc.tl.project(query := hc.datasets.tree(200), small, labels="branch")
    >>> small.n_obs < 30, query.obsm["X_poincare"].shape
    (True, (200, 2))
    """
    source = read_cells(adata, None)
    seed = as_seed(rng)
    record = read_result(adata, EMBEDDING).record
    model = record and record.model
    if not (record and record.origin and isinstance(model, Spectral)) or model.embedding.descent.n_steps:
        raise ValueError(
            "A reference needs the default embedding, with all dimensions kept: the others store single cells. "
            "Run tl.hyperbolic_embed on up to 100 principal components or markers."
        )
    if "size" in (columns := {name: read_classes(adata, name) for name in as_list(labels)}):
        raise ValueError("obs['size'] has the name of a column that the reference gets. Rename it.")
    records = {key: found for key in (EMBEDDING, MAP, LINEAGE) if (found := find_record(adata, key))}
    if problem := next(filter(None, (staleness(adata, key) for key in records)), None):
        raise ValueError(f"{problem}.")

    groups = _groups(adata, columns)
    wanted = [max(len(own) * SAMPLE_SIZE // adata.n_obs, LABEL_CELLS) for own in groups.rows()]
    rows = np.concatenate(
        [source.table.sample(size, seed, own) for size, own in zip(wanted, groups.rows(), strict=True)]
    )
    rows = np.sort(rows)
    totals = np.bincount(groups.codes + 1)[1:]
    encoder, cells = _as_a_query(embedded_variables(adata, record), record.origin.slot, model, rows)
    group = groups.codes[rows]
    sampled = np.bincount(group)

    most = np.maximum(sampled // (2 * LEAST_CELLS), 1)
    n_prototypes = int(np.clip(min(len(rows) // PROTOTYPE_CELLS, MAX_PROTOTYPES), len(groups), most.sum()))
    counts = allot(sampled, most, n_prototypes, (LEAST_CELLS, len(rows)))
    asked = Request("entropic", Model(True, "student", "kl"), counts, (LEAST_CELLS, len(rows)), 2)
    member = reduce(asked, Cloud(to_device(cells), hyperbolic=False), group, np.random.default_rng(seed)).assignment
    _, firsts, member = np.unique(member, return_index=True, return_inverse=True)

    means, sizes = group_centers(cells, member, len(firsts))
    residuals = cells - means[member]
    spreads = np.sqrt(np.bincount(member, np.vecdot(residuals, residuals)) / sizes)
    residuals /= spreads[member, None] + 1e-300
    obs = {"size": np.rint(sizes * (totals / sampled)[group[firsts]]).astype(int)}
    obs |= {name: column.named(column.codes[rows[firsts]]) for name, column in columns.items()}
    obsm = {SOURCE: means, "spreads": spreads[:, None], EMBEDDING: model.embedding.apply(means)}
    if MAP in records:
        obsm[MAP], widths = _on_map(read_result(adata, MAP).table.take(rows), member)
        obsm["spreads"] = np.c_[spreads, widths]

    summary = Summary(record.origin.slot, residuals.T @ residuals / len(residuals), encoder)
    params = {"labels": as_stored(labels), "n_cells": adata.n_obs, "rng": seed}
    uns = {key: _anonymous(found) for key, found in records.items()}
    uns[REFERENCE] = Record("get.reference", params, None, summary, name_run(record.run, params))
    stored: dict[str, object] = {key: found.stored() for key, found in uns.items()}
    stored |= {f"{name}_colors": colors for name in columns if (colors := read_palette(adata, name))}
    return AnnData(obs=pd.DataFrame(obs, np.arange(len(means)).astype(str)), obsm=obsm, uns=stored)
