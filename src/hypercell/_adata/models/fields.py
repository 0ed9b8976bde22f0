"""An alignment: a smooth map for each batch."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from hypercell._adata.design import Design
from hypercell._adata.labels import Labels
from hypercell._adata.models.base import Extension, Model, Newcomers, coincide
from hypercell._adata.options import listing
from hypercell._adata.table import Table, row_hashes
from hypercell._core import align
from hypercell._core.sizes import SUMMARY_CELLS

STORED: tuple[str, ...] = ("base", "target", "linear", "shift", "gates", "offsets", "local", "moves", "max_radius")
STORED += ("rotated", "matched", "doubtful")
PUBLISHED_CELLS = 20_000  # of a batch: its moments are then known to under 1%


def _read(table: Table, chosen: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Read several sets of rows in one pass."""
    return np.split(table.take(np.concatenate(chosen)), np.cumsum(list(map(len, chosen)))[:-1])


@dataclass(frozen=True)
class Fields(Model):
    """The batches' maps and names. `controls` has the hashes of the rows that it was fitted on, if not all."""

    kind = "fields"
    row_wise = True
    maps: align.Alignment
    batches: np.ndarray
    controls: np.ndarray | None = None
    losses: np.ndarray | None = None  # of a fit that was just made: for each batch, by round
    covered: float = 1.0  # of a reference that a query was just fitted to, the share that has counterparts in the query

    def parts(self) -> dict[str, Any]:
        maps = {name: getattr(self.maps, name) for name in STORED}
        return maps | {"batches": self.batches, "controls": self.controls}

    @classmethod
    def read(cls, parts: dict[str, Any]) -> Self:
        return cls(align.Alignment(**{name: parts[name] for name in STORED}), parts["batches"], parts.get("controls"))

    @classmethod
    def fit(cls, table: Table, design: Design, reference: int | None, params: dict[str, Any]) -> Fields:
        """Fit the method that `params` describe."""
        published = params["method"] == "published"
        losses = None
        chosen = design.sample(table, PUBLISHED_CELLS if published else SUMMARY_CELLS, params["rng"])
        samples = _read(table, chosen)
        controlled = not design.controls.all()
        if len(design.batches) == 1:
            maps = align.Alignment.still(table.shape[1] - 1)
        elif published:
            isometric = params["rotation"] == "isometric"
            maps = align.fit_published(samples, list(params["steps"]), isometric=isometric, reference=reference)
        else:
            fit = align.fit_multilevel(
                samples,
                [design.strata.codes[rows] for rows in chosen],
                design.levels,
                reference=reference,
                rotate=params["rotate"] is True,
                bending=align.Bending(params["stiffness"], controlled) if np.isfinite(params["stiffness"]) else None,
                seed=params["rng"],
            )
            maps, losses = fit.maps, fit.losses
        return cls(maps, design.batches.names, row_hashes(np.vstack(samples)) if controlled else None, losses)

    @classmethod
    def none(cls, n_dims: int) -> Fields:
        """Stand for a reference that was not aligned."""
        return cls(align.Alignment.still(n_dims)[:0], np.array([], object))

    def apply(self, table: Table, batches: Labels) -> Table:
        """Move each row by its batch's map."""
        return table.apply(align.Alignment.apply, self.maps, table.shape[1], batches.codes)

    def warn_of_doubts(self, stacklevel: int) -> None:
        """Name the batches whose effect the data could not tell from a difference in cell types."""
        if len(names := self.batches[self.maps.doubtful]):
            warnings.warn(
                f"No population in {listing(names)} clearly matches one in the other batches, as with days that do not "
                "overlap, so a batch effect cannot be told from a difference in cell types. If the cells were merged "
                "with others, that is a guess. Check their markers, or use `fit_on` with a shared control.",
                UserWarning,
                stacklevel=stacklevel + 1,
            )

    def explains(self, source: np.ndarray, result: np.ndarray) -> np.ndarray:
        found = np.zeros(len(source), bool)
        for b in range(len(self.batches)):  # any batch's map will do, so that the column may be renamed or dropped
            if len(rows := np.flatnonzero(~found)):
                found[rows] = coincide(self.maps[b : b + 1].apply(source[rows], 0 * rows), result[rows])
        return found

    def extend(self, new: Newcomers) -> Extension:
        cells, (ours, theirs) = new.cells(), new.designs()
        model = self.fit_query(cells, new.source(), new.points(), ours, theirs, new.seed)
        return Extension(model, model.apply(cells, ours.batches))

    def fit_query(self, cells: Table, before: Table, after: Table, ours: Design, theirs: Design, seed: int) -> Fields:
        """Find the maps that align new cells to a reference's, which this model moved from `before` to `after`.

        A batch takes a stored map if it has that batch's name, and would stay among its cells. The others are fitted.
        """
        if self.controls is not None and (used := np.isin(before.hashes(), self.controls)).any():
            theirs = replace(theirs, controls=used)
        names = ours.batches.names
        stored = self._stored_maps(cells, before, ours.batches, theirs.batches, seed)
        fresh = np.flatnonzero(stored < 0)
        losses = np.zeros((len(names), 3))
        if not len(fresh):
            return Fields(self.maps[stored], names, None, losses)
        fitted = _fit_to_reference(cells, after, ours, theirs, fresh, seed)
        losses[fresh] = fitted.losses[1:]
        stored[fresh] = len(self.batches) + 1 + np.arange(len(fresh))
        maps = align.Alignment.join([self.maps, fitted.maps])
        return Fields(maps[stored], names, None, losses, covered=fitted.maps.matched[0])

    def _stored_maps(self, cells: Table, before: Table, ours: Labels, theirs: Labels, seed: int) -> np.ndarray:
        """Give each new batch the stored map that serves it, or −1."""
        stored = pd.Index(self.batches).get_indexer(ours.names)
        members = dict(zip(theirs.names, theirs.rows(), strict=True))
        for b, (name, rows) in enumerate(zip(ours.names, ours.rows(), strict=True)):
            if stored[b] < 0 or name not in members:
                continue
            new = cells.take(cells.sample(SUMMARY_CELLS, seed, rows))
            old = before.take(before.sample(SUMMARY_CELLS, seed, members[name]))
            if len(theirs) == 1 or not _stays(new, old, seed):
                stored[b] = -1
        return stored


def _fit_to_reference(
    cells: Table, reference: Table, ours: Design, theirs: Design, batches: np.ndarray, seed: int
) -> align.Fit:
    """Fit some of the new `batches`. The reference comes first in the result, as a batch that does not move."""
    sampled = ours.sample(cells, SUMMARY_CELLS, seed)
    chosen = [sampled[b] for b in batches]
    if lacking := [ours.batches.names[b] for b in batches if not ours.controls[sampled[b]].all()]:
        raise ValueError(
            f"The alignment learns from controls, and the query has none in {listing(lacking)}. Name them "
            "with `fit_on`, or pass fit_on=True to learn from all cells, which also removes their treatment."
        )
    anchor = reference.sample(SUMMARY_CELLS, seed, np.flatnonzero(theirs.controls))
    codes = pd.Index(theirs.strata.names).get_indexer(ours.strata.names)
    strata = [theirs.strata.codes[anchor], *(codes[ours.strata.codes[rows]] for rows in chosen)]
    if not all(np.isin(part, strata[0]).any() for part in strata):  # a condition that the reference lacks
        strata = [0 * part for part in strata]
    return align.fit_multilevel(
        [reference.take(anchor), *_read(cells, chosen)],
        [part + 1 for part in strata],
        np.pad(ours.levels[batches], ((1, 0), (0, 0)), constant_values=-1),
        reference=0,
        rotate=False,
        bending=align.Bending(replicates=not ours.controls.all(), query=True),
        seed=seed,
    )


def _stays(cells: np.ndarray, others: np.ndarray, seed: int) -> bool:
    """Tell whether no shift fits the cells better among the others than staying where they are."""
    strata = [np.zeros(len(x), int) for x in (others, cells)]
    levels = np.arange(2)[:, None]
    fit = align.fit_multilevel([others, cells], strata, levels, reference=0, rotate=False, bending=None, seed=seed)
    return not fit.maps.moves[1]
