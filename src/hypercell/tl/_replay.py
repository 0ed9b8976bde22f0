"""Repeating a reference's steps on new cells."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from hypercell import geometry
from hypercell._adata.columns import read_design, read_fitted_batches, read_labels, read_mask
from hypercell._adata.design import Design
from hypercell._adata.encoding import Encoded, encode
from hypercell._adata.labels import Labels
from hypercell._adata.models import Extension, Fields, Foreign, Spectral, Summary
from hypercell._adata.options import as_list, as_stored, is_group
from hypercell._adata.reader import Source, read, read_result
from hypercell._adata.records import ALIGNMENT, EMBEDDING, MAP, STEPS, Record, find_record, name_run
from hypercell._adata.reference_neighbors import ReferenceNeighbors
from hypercell._adata.slots import slot_of
from hypercell._adata.summary import encode_for_summary
from hypercell._adata.table import Table, dense
from hypercell._core.cloud import Cloud
from hypercell._core.novelty import NOVEL, Novelty, judge_batches
from hypercell._core.sizes import SAMPLE_CELLS

if TYPE_CHECKING:
    from anndata import AnnData

FLAT_RADIUS = 0.01  # at which Euclidean cells are aligned as hyperbolic ones, with no curvature to speak of


class Coverage(NamedTuple):
    """For each new cell: its novelty, and whether it is too far off even for a family. Also factors on confidences."""

    novelty: np.ndarray
    distant: np.ndarray
    known: np.ndarray  # the chance that its type is in the reference
    aligned: np.ndarray  # and that its batch lies where it should


@dataclass(eq=False)
class Replay:
    """The query's counterparts of the reference's matrices, each computed once, with the records to go with them."""

    query: AnnData
    reference: AnnData
    space: str  # the slot in which the two are compared
    batch_key: Any
    fit_on: Any
    seed: int
    summary: Summary | None  # that the reference stands in for
    encodings: dict[str, Encoded] = field(default_factory=dict)
    results: dict[str, Extension] = field(default_factory=dict)
    records: dict[str, Record] = field(default_factory=dict)
    fitted: list[tuple[Fields, Labels]] = field(default_factory=list)  # every alignment of the query

    def __post_init__(self) -> None:
        self.theirs, self.table = cache(self._theirs), cache(self._table)
        self.aligned, self.neighbors = cache(self._aligned), cache(self._neighbors)

    def _theirs(self, slot: str) -> Source:
        """Give a matrix of the reference, after whatever the query loses in being encoded."""
        source = read(self.reference, slot)
        if (record := source.record) is None:
            return replace(source, table=self.encoded(slot).reference or source.table)
        if not (record.model.row_wise and record.origin and self._is_reencoded(record.origin.slot)):
            return source
        before = self.theirs(record.origin.slot).table
        if isinstance(model := record.model, Fields):
            return replace(source, table=model.apply(before, read_fitted_batches(self.reference, record)))
        assert isinstance(model, Spectral)
        return replace(source, table=model.apply(before))

    def _is_reencoded(self, slot: str) -> bool:
        record = find_record(self.reference, slot.removeprefix("obsm/"))
        if record is None:
            return self.encoded(slot).reference is not None
        return bool(record.model.row_wise and record.origin and self._is_reencoded(record.origin.slot))

    def encoded(self, slot: str) -> Encoded:
        """Bring the query into one of the user's matrices."""
        if slot not in self.encodings:
            found = encode_for_summary(self.query, self.reference, self.summary) if self.summary else None
            self.encodings[slot] = found or encode(self.query, self.reference, slot)
        return self.encodings[slot]

    def _table(self, slot: str) -> Table:
        """Give the query's counterpart of a matrix in the reference."""
        key = slot.removeprefix("obsm/")
        if key == slot or (record := find_record(self.reference, key)) is None:
            return self.encoded(slot).query
        points = self.extend(key, record).points
        assert points is not None
        return points

    def _aligned(self, slot: str) -> Table:
        """Give that counterpart without its batch effect, even if the reference had no alignment to learn it from."""
        table, theirs = self.table(slot), self.theirs(slot)
        if (record := theirs.record) is None:
            some = theirs.table.glimpse()
            center = some.mean(0)
            unit = np.sqrt(some.var(0).sum()) / FLAT_RADIUS

            def lifted(cells: Table) -> Table:
                return cells.map(lambda x: geometry.from_space((dense(x) - center) / unit), len(center) + 1)

            _, aligned = self._align(lifted(table), lifted(theirs.table))
            return aligned.map(lambda x: x[:, 1:] * unit + center, len(center))
        if record.step in (STEPS[ALIGNMENT], STEPS[MAP]) or "per_batch" in record.params:
            return table
        model, aligned = self._align(table, theirs.table)
        if slot == slot_of(EMBEDDING) and ALIGNMENT not in self.reference.obsm:
            params = {"method": "multilevel", "batch_key": as_stored(self.batch_key), "projected": True}
            self.results[ALIGNMENT] = Extension(model, aligned)
            self.records[ALIGNMENT] = replace(theirs, table=table).recorded(STEPS[ALIGNMENT], params, model)
        return aligned

    def _align(self, cells: Table, anchor: Table) -> tuple[Fields, Table]:
        ours, theirs = self.designs({})
        model = Fields.none(cells.shape[1] - 1).fit_query(cells, anchor, anchor, ours, theirs, self.seed)
        self.fitted.append((model, ours.batches))
        return model, model.apply(cells, ours.batches)

    def _neighbors(self, slot: str) -> ReferenceNeighbors:
        """Find each new cell's neighbours in one of the reference's matrices."""
        return ReferenceNeighbors.of(
            self.aligned(slot), self.theirs(slot).table.load(), hyperbolic=self.theirs(slot).hyperbolic
        )

    @cached_property
    def coverage(self) -> Coverage:
        """How clearly each new cell's population lies off the reference."""
        cells, theirs = self.aligned(self.space), self.theirs(self.space)
        sample = Cloud(cells.take(cells.sample(SAMPLE_CELLS, self.seed)), theirs.hyperbolic)
        foreign, fitting = np.zeros(cells.shape[0]), np.ones(cells.shape[0])
        covered = 0.0
        for model, batches in self.fitted[:1]:
            assert model.losses is not None
            foreign, fitting = np.array(judge_batches(model.losses[:, -1], model.maps.matched))[:, batches.codes]
            covered = model.covered
        scored = Novelty.of(sample, theirs.cloud(), covered)
        own, distant = np.asarray(cells.apply(Novelty.apply, scored, 2).values).T
        larger = (own**8 + foreign**8) ** (1 / 8)  # a soft maximum, which still ranks the cells of a batch
        is_distant = (distant > 0) | (foreign > NOVEL)
        return Coverage(np.minimum(larger, 1), is_distant, 1 - own, np.minimum(1 - foreign, fitting))

    def query_batches(self, params: dict[str, Any]) -> list[str] | None:
        """Name the query's batch columns: as asked, or else those of the reference's that it has."""
        theirs = as_list(params.get("batch_key", params.get("per_batch")))
        return as_list(self.batch_key) or [key for key in theirs if key in self.query.obs.columns] or None

    def designs(self, params: dict[str, Any]) -> tuple[Design, Design]:
        """Read both sides' batches, strata and controls, for a step with these options."""

        def both_have(keys: list[str]) -> bool:
            return all(key in adata.obs.columns for key in keys for adata in (self.query, self.reference))

        keys = as_list(params.get("batch_key", params.get("per_batch")))
        keep = as_list(params.get("keep"))
        keep = keep if both_have(keep) else []
        ours = read_design(self.query, self.query_batches(params), keep, self.fit_on)
        named = self.fit_on[0] if is_group(self.fit_on) else self.fit_on
        controls = self.fit_on if isinstance(named, str) and both_have([named]) else None
        has_batches = keys and set(keys) <= set(self.reference.obs.columns)
        theirs = read_design(self.reference, keys if has_batches else None, keep, controls)
        if self.fit_on is None and params.get("controlled"):
            column, group = as_list(params.get("fit_on")) or ("", "")
            has_some = column in self.query.obs.columns and group in read_labels(self.query, column).names
            mask = read_mask(self.query, (column, group), "fit_on") if has_some else np.zeros(self.query.n_obs, bool)
            ours = replace(ours, controls=mask)
        return ours, theirs

    def extend(self, key: str, record: Record) -> Extension:
        """Give the query its part of one of the reference's results, and keep a record for it."""
        if key in self.results:
            return self.results[key]
        model = record.model
        names = self.reference.var_names
        if isinstance(model, Spectral) and model.variables is not None and not np.array_equal(model.variables, names):
            raise ValueError("The reference's variables have changed since tl.hyperbolic_embed. Run that again.")
        model = model if record.origin else Foreign()
        found = self.results[key] = model.extend(_Step(self, key, record, self.seed))
        if isinstance(found.model, Foreign):
            return found
        params = record.params | {"projected": True, "reference_run": record.run}
        if isinstance(found.model, Fields):
            params |= {"batch_key": as_stored(self.query_batches(record.params))}
            self.fitted.append((found.model, self.designs(record.params)[0].batches))
        assert record.origin is not None
        source = self.records.get(record.origin.slot.removeprefix("obsm/"))
        origin = None
        if source:  # a record names its source only if the query gets that very matrix too
            origin = replace(record.origin, n_cells=self.query.n_obs, run=source.run, unaligned=None)
        run = name_run(record.run, self.query.n_obs, self.seed, source and source.run, found.model.parts())
        self.records[key] = replace(record, params=params, origin=origin, model=found.model, run=run)
        return found


@dataclass(frozen=True)
class _Step:
    """The replay as one result's model sees it: see `Newcomers`."""

    replay: Replay
    key: str
    record: Record
    seed: int

    @property
    def _source(self) -> str:
        return self.record.origin.slot if self.record.origin else ""

    def cells(self) -> Table:
        return self.replay.table(self._source)

    def source(self) -> Table:
        return self.replay.theirs(self._source).table

    def aligned(self) -> Table:
        return self.replay.aligned(self._source)

    def uncovered(self) -> np.ndarray:
        return self.replay.coverage.novelty > NOVEL

    def neighbors(self) -> ReferenceNeighbors:
        return self.replay.neighbors(self._source)

    def designs(self) -> tuple[Design, Design]:
        return self.replay.designs(self.record.params)

    def points(self) -> Table:
        return self.replay.theirs(slot_of(self.key)).table

    def labels(self, suffix: str = "") -> Labels:
        return read_labels(self.replay.reference, self.key + suffix)

    def brought(self) -> Table:
        return read_result(self.replay.query, self.key, self.key).table
