from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from hypercell import geometry
from hypercell._adata.columns import Labels, read_batches, read_classes, read_prototypes
from hypercell._adata.genes import in_reference_space
from hypercell._adata.options import Seed, as_list, as_seed, listing
from hypercell._adata.reader import Source, read, read_result, slot_of, staleness
from hypercell._adata.records import (
    ADOPTED,
    ALIGNMENT,
    EMBEDDING,
    MAP,
    PROTOTYPES,
    STEPS,
    Origin,
    Record,
    claim,
    find_record,
    write,
)
from hypercell._adata.table import Table
from hypercell._backend import Array, like, namespace, session, to_host
from hypercell._core.align import Alignment
from hypercell._core.embed import SpectralEmbedding
from hypercell._core.layout import kernel_width, place
from hypercell._core.neighbors import Cloud, Neighbors, search, vote
from hypercell.tl._hpa_align import fit_alignment, sample_batches

if TYPE_CHECKING:
    from anndata import AnnData

GUIDES = 15  # reference cells that place a new cell and vote on its labels
REACH = 2.0  # in the map's kernel widths: guides this close together count as one place
UNNAMED = "query"  # the batch of a query that names none


def _search(cloud: Cloud, rows: Array) -> Array:
    """Find neighbours, and put their indices and distances side by side."""
    near, xp = search(cloud, Cloud(rows, cloud.hyperbolic), min(GUIDES, len(cloud))), namespace(rows)
    return xp.concat([xp.astype(part, xp.float64) for part in (near.indices, near.distances)], axis=1)


def _unpacked(found: Array) -> Neighbors:
    xp, k = namespace(found), found.shape[1] // 2
    return Neighbors(xp.astype(found[:, :k], xp.int64), xp.astype(found[:, k:], xp.float32))


def _place(positions: Array, found: Array, width: float) -> Array:
    return place(_unpacked(found), positions, REACH * width)


def _vote(codes: Array, found: Array) -> Array:
    return like(np.stack(vote(_unpacked(found), to_host(codes)), axis=1), found)


@dataclass
class _Projection:
    """Replays the reference's steps on the query, each once."""

    query: AnnData
    reference: AnnData
    batch_key: str | None
    seed: int
    tables: dict[str, Table] = field(default_factory=dict)  # the query's, under the reference's slots
    neighbors: dict[str, Table] = field(default_factory=dict)
    records: dict[str, Record] = field(default_factory=dict)

    def carried(self, slot: str) -> Table:
        """Give the query's counterpart of a matrix in the reference."""
        if slot not in self.tables:
            key = slot.removeprefix("obsm/")
            if key != slot and (record := find_record(self.reference, key)):
                self.extend(key, record)
            else:
                self.tables[slot] = in_reference_space(self.query, self.reference, slot)
        return self.tables[slot]

    def near(self, slot: str) -> Table:
        """Find each new cell's neighbours among the reference's cells."""
        if slot not in self.neighbors:
            theirs = read(self.reference, slot)
            cloud = Cloud(theirs.table.load(), theirs.hyperbolic)
            self.neighbors[slot] = self.carried(slot).apply(_search, cloud, 2 * min(GUIDES, len(cloud)))
        return self.neighbors[slot]

    def voted(self, near: Table, labels: Labels) -> tuple[Any, np.ndarray]:
        """Give each new cell its neighbours' label, and the share of their vote."""
        codes, shares = np.asarray(near.apply(_vote, labels.codes, 2).values).T
        return labels.named(codes.astype(int)), shares

    def extend(self, key: str, record: Record) -> None:
        """Compute the query's coordinates in one of the reference's results, and their record."""
        if record.step == ADOPTED or record.origin is None:  # another tool's, which has to embed the query too
            self.tables[slot_of(key)] = read_result(self.query, key, key).table
            return
        if record.step == STEPS[ALIGNMENT]:
            table, record = self._aligned(record.origin.slot, record, read(self.reference, slot_of(key)))
        elif "per_batch" in record.params:
            table = self._placed_by_batch(
                record.origin.slot, record.params["per_batch"], read(self.reference, slot_of(key))
            )
        elif record.params.get("method") == "spectral":
            self._check_variables(record)
            model, width = record.fitted(SpectralEmbedding), record.params["n_comps"] + 1
            table = self.carried(record.origin.slot).apply(SpectralEmbedding.apply, model, width)
        else:
            positions = read(self.reference, slot_of(key)).table.load()
            placing = partial(_place, width=record.model.get("width", kernel_width(len(positions))))
            table = self.near(record.origin.slot).apply(placing, positions, positions.shape[1])
        self.tables[slot_of(key)] = table
        self.remember(key, record)

    def remember(self, key: str, record: Record) -> None:
        """Keep the record for the query, whose sources are our own results only."""
        slot = record.origin.slot if record.origin else ""
        source = self.records.get(slot.removeprefix("obsm/"))
        origin = Origin.of(slot, self.tables[slot]) if source and source.step != STEPS[MAP] else None
        self.records[key] = replace(record, params=record.params | {"projected": True}, origin=origin)

    def _check_variables(self, record: Record) -> None:
        if not np.array_equal(record.model.get("variables", names := self.reference.var_names), names):
            raise ValueError("The reference's variables have changed since tl.hyperbolic_embed. Run that again.")

    def _batches(self, theirs: str) -> tuple[str | None, Labels]:
        key = self.batch_key or (theirs if theirs in self.query.obs.columns else None)
        return key, read_batches(self.query, key) if key else Labels.uniform(self.query.n_obs, UNNAMED)

    def _aligned(self, slot: str, record: Record, aligned: Source) -> tuple[Table, Record]:
        """Apply the maps of batches that the reference has, and fit new batches to its cells."""
        (key, batches), table = self._batches(record.params["batch_key"]), self.carried(slot)
        model, names = record.fitted(Alignment), list(record.model["batches"])
        known = [key is not None and name in names for name in batches.names]
        places = np.array([names.index(name) if old else -1 for name, old in zip(batches.names, known, strict=True)])
        if new := [rows for rows, old in zip(batches.rows(), known, strict=True) if not old]:
            params = record.params | {"rng": self.seed}
            anchor = sample_batches(aligned.table, [np.arange(self.reference.n_obs)], params["method"], self.seed)
            fitted = fit_alignment(anchor + sample_batches(table, new, params["method"], self.seed), 0, params)
            model, places[places < 0] = Alignment.join([model, fitted]), len(names) + 1 + np.arange(len(new))
        model, params = model[places], record.params | {"batch_key": key}
        record = replace(record, params=params, model=vars(model) | {"batches": batches.names})
        return table.apply(Alignment.apply, model, table.shape[1], batches.codes), record

    def _placed_by_batch(self, slot: str, column: str, embedded: Source) -> Table:
        """Place cells in the frame of their own batch."""
        ours, theirs = self._batches(column)[1], read_batches(self.reference, column)
        if unknown := set(ours.names) - set(theirs.names):
            raise ValueError(f"The reference was embedded per batch, and has no frame for {listing(sorted(unknown))}.")
        features, x, members = read(self.reference, slot), self.carried(slot), theirs.rows()
        result = np.empty((x.shape[0], embedded.table.shape[1]))
        for name, rows in zip(ours.names, ours.rows(), strict=True):
            peers = members[theirs.find(name, column)]
            cloud, positions = Cloud(features.table.take(peers), hyperbolic=False), embedded.table.take(peers)
            near = Table(x.take(rows)).apply(_search, cloud, 2 * min(GUIDES, len(peers)))
            placing = partial(_place, width=kernel_width(len(peers)))
            result[rows] = near.apply(placing, positions, result.shape[1]).values
        return Table(result)


def _results(reference: AnnData) -> dict[str, Record]:
    """List the reference's results. None may be stale, or have lost its record."""
    records = {key: record for key in reference.uns if (record := find_record(reference, key))}
    records = {key: record for key, record in records.items() if key in reference.obsm or key in reference.obs.columns}
    for key in STEPS.keys() & reference.obsm.keys() - records.keys():
        read(reference, slot_of(key))
    if not records:
        raise ValueError(f"The reference has no result to project on to. Run {STEPS[EMBEDDING]} on it first.")
    for key in records:
        if problem := staleness(reference, key):
            raise ValueError(f"In the reference, {problem}, or delete uns[{key!r}] and that result.")
        if "projected" in records[key].params:
            raise ValueError(f"The reference's {key!r} was itself projected. Project on to the original reference.")
    return records


def _transfer(projection: _Projection, slot: str, labels: Labels) -> tuple[Any, np.ndarray]:
    """Let the nearest labelled cells vote."""
    if (labels.codes >= 0).all():
        return projection.voted(projection.near(slot), labels)
    known, theirs = np.flatnonzero(labels.codes >= 0), read(projection.reference, slot)
    cloud = Cloud(theirs.table.take(known), theirs.hyperbolic)
    near = projection.carried(slot).apply(_search, cloud, 2 * min(GUIDES, len(known)))
    return projection.voted(near, labels[known])


@session()
def project(
    query: AnnData,
    reference: AnnData,
    *,
    batch_key: str | None = None,
    labels: str | Sequence[str] | None = None,
    rng: Seed = 0,
) -> None:
    """Place new cells in every result that a reference holds. The reference does not change.

    Writes to the query, under the reference's keys: the embedding, the alignment, the map and the prototypes.
    Each label goes to `obs[label + "_predicted"]`, with the share of the neighbours' vote in
    `obs[label + "_confidence"]`. A Dask query gives lazy coordinates.

    Parameters
    ----------
    query
        The new cells, prepared as the reference's were. Variables are matched by name, and the reference's PCA is
        applied from its loadings.
    reference
        Cells with results, perhaps reloaded from a file.
    batch_key
        The query's batches. By default the reference's column if the query has it, and otherwise one new batch.
        A batch with the name of one of the reference's **is** that batch, and takes its stored map.
        New batches are aligned to the reference.
    labels
        Columns of `reference.obs` to transfer.
    rng
        A seed or generator.

    Examples
    --------
    >>> query = hc.datasets.tree(200, n_batches=1)
    >>> query.obs["batch"] = "new"
    >>> hc.tl.project(query, adata, labels="branch")
    >>> query.obsm["X_poincare"].shape
    (200, 2)
    """
    if query is reference:
        raise ValueError("The query is the reference itself, which has to stay as it is. Pass a copy.")
    records = _results(reference)
    if batch_key is not None:
        read_batches(query, batch_key)
    for key in records:
        claim(query, key)
    wanted = {name: read_classes(reference, name) for name in as_list(labels)}
    spaces = [key for key, record in records.items() if record.step != STEPS[PROTOTYPES]]
    if wanted and not spaces:
        raise ValueError(f"Labels are transferred in an embedding. Run {STEPS[EMBEDDING]} on the reference first.")
    projection, obs = _Projection(query, reference, batch_key, as_seed(rng)), {}

    for key, record in records.items():
        if record.step != STEPS[PROTOTYPES]:
            projection.carried(slot_of(key))
        elif record.origin:
            obs[key] = projection.voted(projection.near(record.origin.slot), read_prototypes(reference, key).cells)[0]
            projection.remember(key, record)
    for name, theirs in wanted.items():
        rank = [STEPS[ALIGNMENT], ADOPTED, STEPS[EMBEDDING], STEPS[MAP]]
        best = min(spaces, key=lambda key: (rank.index(records[key].step), key not in STEPS, key))
        obs[f"{name}_predicted"], obs[f"{name}_confidence"] = _transfer(projection, slot_of(best), theirs)

    obsm = {}
    for key in projection.records.keys() & spaces:
        table = projection.tables[slot_of(key)]
        obsm[key] = (
            table.map(geometry.to_ball, table.shape[1] - 1) if records[key].step == STEPS[MAP] else table
        ).values
    write(query, obsm=obsm, obs=obs, uns=projection.records)
