"""An alignment: a smooth map for each batch."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from hypercell._adata.labels import Labels
from hypercell._adata.models.base import Extension, Model, Newcomers, coincide
from hypercell._adata.options import listing
from hypercell._adata.table import Table, row_hashes
from hypercell._core import align
from hypercell._core.cloud import Cloud

STORED: tuple[str, ...] = ("base", "target", "linear", "shift", "gates", "offsets", "local", "moves", "max_radius")
STORED += ("rotated", "matched", "doubtful")
PUBLISHED_CELLS = 20_000  # of a batch: its moments are then known to under 1%
SAME_BATCH = 0.4  # two samples of one batch are offset by about 0.1, and different batches mostly by over 0.6


@dataclass(frozen=True)
class Design:
    """Each cell's batch, its levels in the columns that make up the batch, its stratum, and whether it teaches."""

    batches: Labels
    columns: Sequence[Labels]
    strata: Labels
    teachers: np.ndarray

    @classmethod
    def plain(cls, n_cells: int, name: str = "all") -> Design:
        """Put all cells in one batch."""
        one = Labels.uniform(n_cells, name)
        return cls(one, [one], Labels.uniform(n_cells), np.ones(n_cells, bool))

    @property
    def levels(self) -> np.ndarray:
        """Each batch's code in each column."""
        firsts = np.unique(self.batches.codes, return_index=True)[1]
        return np.stack([column.codes[firsts] for column in self.columns], axis=1)

    def sample(self, table: Table, size: int, seed: int) -> list[np.ndarray]:
        """Choose up to `size` rows of each batch: of its teachers, if it has any."""
        marks = self.teachers
        pools = [rows[marks[rows]] if marks[rows].any() else rows for rows in self.batches.rows()]
        return [table.sample(size, seed, rows) for rows in pools]


def _read(table: Table, chosen: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Read several sets of rows in one pass."""
    return np.split(table.take(np.concatenate(chosen)), np.cumsum(list(map(len, chosen)))[:-1])


def _same_batch(cells: np.ndarray, theirs: np.ndarray, seed: int) -> bool:
    flat = Cloud(np.vstack([cells, theirs]), hyperbolic=True).flat()
    both = align.Batch(flat / (np.sqrt(flat.var(0).sum()) + np.float32(1e-30)), np.zeros(len(flat), int))
    return align.is_selection(both[: len(cells)], both[len(cells) :], seed, SAME_BATCH)


@dataclass(frozen=True)
class Fields(Model):
    """The batches' maps and names. `controls` has the hashes of the rows that taught it, unless all could."""

    kind, row_wise = "fields", True
    maps: align.Alignment
    batches: np.ndarray
    controls: np.ndarray | None = None

    def parts(self) -> dict[str, Any]:
        return {name: getattr(self.maps, name) for name in STORED} | {
            "batches": self.batches,
            "controls": self.controls,
        }

    @classmethod
    def read(cls, parts: dict[str, Any]) -> Self:
        return cls(align.Alignment(**{name: parts[name] for name in STORED}), parts["batches"], parts.get("controls"))

    @classmethod
    def fit(cls, table: Table, design: Design, reference: int | None, params: dict[str, Any]) -> Fields:
        """Fit the method that `params` describe."""
        n_batches, published = len(design.batches), params["method"] == "published"
        chosen = design.sample(table, PUBLISHED_CELLS if published else align.sample_size(n_batches), params["rng"])
        samples, controlled = _read(table, chosen), not design.teachers.all()
        if n_batches == 1:
            maps = align.Alignment.still(table.shape[1] - 1)
        elif published:
            isometric = params["rotation"] == "isometric"
            maps = align.fit_published(samples, list(params["steps"]), isometric=isometric, reference=reference)
        else:
            maps = align.fit_multilevel(
                samples,
                [design.strata.codes[rows] for rows in chosen],
                design.levels,
                reference=reference,
                rotate=params["rotate"] is True,
                purpose="controls" if controlled else "mix",
                seed=params["rng"],
            )
        return cls(maps, design.batches.names, row_hashes(np.vstack(samples)) if controlled else None)

    @classmethod
    def none(cls, n_dims: int) -> Fields:
        """Stand for a reference that was not aligned."""
        return cls(align.Alignment.still(n_dims)[:0], np.array([], object))

    def apply(self, table: Table, batches: Labels) -> Table:
        """Move each row by its batch's map."""
        return table.apply(align.Alignment.apply, self.maps, table.shape[1], batches.codes)

    def explains(self, source: np.ndarray, result: np.ndarray) -> np.ndarray:
        found = np.zeros(len(source), bool)
        for b in range(len(self.batches)):  # any batch's map will do, so that the column may be renamed or dropped
            if len(rows := np.flatnonzero(~found)):
                found[rows] = coincide(self.maps[b : b + 1].apply(source[rows], 0 * rows), result[rows])
        return found

    def extend(self, new: Newcomers) -> Extension:
        cells, (ours, theirs) = new.cells(), new.designs()
        model = self.admit(cells, new.source(), new.points(), ours, theirs, new.seed)
        return Extension(model, model.apply(cells, ours.batches))

    def admit(self, cells: Table, before: Table, after: Table, ours: Design, theirs: Design, seed: int) -> Fields:
        """Find the maps that align new cells to a reference's, which this model moved from `before` to `after`.

        A batch takes a stored map if it has that batch's name and lies among its cells. The others are fitted.
        """
        size, names = align.sample_size(len(ours.batches) + 1), ours.batches.names
        if self.controls is not None and (taught := np.isin(before.hashes(), self.controls)).any():
            theirs = replace(theirs, teachers=taught)
        chosen, places = ours.sample(cells, size, seed), pd.Index(self.batches).get_indexer(names)
        samples, members = _read(cells, chosen), dict(zip(theirs.batches.names, theirs.batches.rows(), strict=True))
        for b in np.flatnonzero(places >= 0):
            if (rows := members.get(names[b])) is not None and len(theirs.batches) > 1:
                own = cells.take(cells.sample(size, seed, np.flatnonzero(ours.batches.codes == b)))
                places[b] = places[b] if _same_batch(own, before.take(before.sample(size, seed, rows)), seed) else -1
            elif rows is not None:
                places[b] = -1

        maps, fresh = self.maps, np.flatnonzero(places < 0)
        if len(fresh):
            if untaught := [names[b] for b in fresh if not ours.teachers[chosen[b]].all()]:
                raise ValueError(
                    f"The alignment learns from controls, and the query has none in {listing(untaught)}. Name them "
                    "with `fit_on`, or pass fit_on=True to learn from all cells, which also removes their treatment."
                )
            anchor = after.sample(align.sample_size(1), seed, np.flatnonzero(theirs.teachers))
            strata = pd.Index([*theirs.strata.names, *ours.strata.names]).unique().get_indexer(ours.strata.names)
            fitted = align.fit_multilevel(
                [after.take(anchor), *(samples[b] for b in fresh)],
                [theirs.strata.codes[anchor], *(strata[ours.strata.codes[chosen[b]]] for b in fresh)],
                np.pad(ours.levels[fresh], ((1, 0), (0, 0)), constant_values=-1),
                reference=0,
                rotate=False,
                purpose="query" if ours.teachers.all() else "controls",
                seed=seed,
            )
            maps, places[fresh] = align.Alignment.join([maps, fitted]), len(self.batches) + 1 + np.arange(len(fresh))
        return Fields(maps[places], names)
