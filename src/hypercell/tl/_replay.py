"""Repeating a reference's steps on new cells."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from hypercell._adata.columns import Labels, read_batches
from hypercell._adata.genes import in_reference_space
from hypercell._adata.options import listing
from hypercell._adata.reader import read, read_result
from hypercell._adata.records import ADOPTED, ALIGNMENT, MAP, STEPS, Origin, Record, find_record
from hypercell._adata.table import Table
from hypercell._core.align import Alignment
from hypercell._core.embed import SpectralEmbedding
from hypercell._core.layout import kernel_width
from hypercell.tl._guides import Guides
from hypercell.tl._hpa_align import fit_alignment, sample_batches

if TYPE_CHECKING:
    from anndata import AnnData

UNNAMED = "query"  # the batch of a query that names none


@dataclass
class Replay:
    """The query's counterparts of the reference's matrices, each computed once, with the records to go with them."""

    query: AnnData
    reference: AnnData
    batch_key: str | None
    seed: int
    records: dict[str, Record] = field(default_factory=dict)
    _tables: dict[str, Table] = field(default_factory=dict)
    _guides: dict[str, Guides] = field(default_factory=dict)

    def table(self, slot: str) -> Table:
        """Give the query's counterpart of a matrix in the reference."""
        if slot not in self._tables:
            key = slot.removeprefix("obsm/")
            record = find_record(self.reference, key) if key != slot else None
            if record is None:
                self._tables[slot] = in_reference_space(self.query, self.reference, slot)
            elif record.step == ADOPTED or record.origin is None:  # another tool's, which has to embed the query too
                self._tables[slot] = read_result(self.query, key, key).table
            else:
                step = self._align if record.step == STEPS[ALIGNMENT] else self._embed
                self._tables[slot], record = step(record.origin.slot, slot, record)
                self.remember(key, record)
        return self._tables[slot]

    def guides(self, slot: str) -> Guides:
        """Find each new cell's guides in one of the reference's matrices."""
        if slot not in self._guides:
            self._guides[slot] = Guides.of(self.table(slot), read(self.reference, slot))
        return self._guides[slot]

    def remember(self, key: str, record: Record) -> None:
        """Keep a record for the query. It names a source only if the query gets that very matrix too."""
        slot = record.origin.slot if record.origin else ""
        source = self.records.get(slot.removeprefix("obsm/"))
        origin = Origin.of(slot, self._tables[slot]) if source and source.step != STEPS[MAP] else None
        self.records[key] = replace(record, params=record.params | {"projected": True}, origin=origin)

    def _batches(self, theirs: str) -> tuple[str | None, Labels]:
        key = self.batch_key or (theirs if theirs in self.query.obs.columns else None)
        return key, read_batches(self.query, key) if key else Labels.uniform(self.query.n_obs, UNNAMED)

    def _embed(self, source: str, slot: str, record: Record) -> tuple[Table, Record]:
        """Apply a spectral model; in a map or any other embedding, place cells among their guides."""
        if "per_batch" in record.params:
            return self._place_by_batch(source, slot, record.params["per_batch"]), record
        if record.params.get("method") != "spectral":
            positions = read(self.reference, slot).table.load()
            return self.guides(source).place(positions, record.model.get("width", kernel_width(len(positions)))), record
        if not np.array_equal(record.model.get("variables", names := self.reference.var_names), names):
            raise ValueError("The reference's variables have changed since tl.hyperbolic_embed. Run that again.")
        model = record.fitted(SpectralEmbedding)
        return self.table(source).apply(SpectralEmbedding.apply, model, record.params["n_comps"] + 1), record

    def _place_by_batch(self, source: str, slot: str, column: str) -> Table:
        ours, theirs = self._batches(column)[1], read_batches(self.reference, column)
        if unknown := set(ours.names) - set(theirs.names):
            raise ValueError(f"The reference was embedded per batch, and has no frame for {listing(sorted(unknown))}.")
        features, embedded, members = read(self.reference, source), read(self.reference, slot).table, theirs.rows()
        result = np.empty((self.query.n_obs, embedded.shape[1]))
        for name, rows in zip(ours.names, ours.rows(), strict=True):
            peers = members[theirs.find(name, column)]
            guides = Guides.of(Table(self.table(source).take(rows)), features, peers)
            result[rows] = guides.place(embedded.take(peers), kernel_width(len(peers))).values
        return Table(result)

    def _align(self, source: str, slot: str, record: Record) -> tuple[Table, Record]:
        """Apply the maps of batches that the reference has, and fit new batches to its aligned cells."""
        (key, batches), table = self._batches(record.params["batch_key"]), self.table(source)
        model, names = record.fitted(Alignment), list(record.model["batches"])
        places = np.array([names.index(name) if key and name in names else -1 for name in batches.names])
        if new := [rows for rows, place in zip(batches.rows(), places, strict=True) if place < 0]:
            params: dict[str, Any] = record.params | {"rng": self.seed}
            anchor = sample_batches(read(self.reference, slot).table, [np.arange(self.reference.n_obs)], params)
            fitted = fit_alignment(anchor + sample_batches(table, new, params), 0, params)
            model, places[places < 0] = Alignment.join([model, fitted]), len(names) + 1 + np.arange(len(new))
        model, params = model[places], record.params | {"batch_key": key}
        record = replace(record, params=params, model=vars(model) | {"batches": batches.names})
        return table.apply(Alignment.apply, model, table.shape[1], batches.codes), record
