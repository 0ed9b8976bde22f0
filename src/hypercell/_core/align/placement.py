"""Placing batches along a spanning tree, each on those before it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from hypercell._backend import progress, run_all
from hypercell._core.align.batch import Batch, Cells
from hypercell._core.align.field import Bending
from hypercell._core.align.move import Move, fit_move
from hypercell._core.sizes import SUMMARY_CELLS

FULL = 0.9 * SUMMARY_CELLS  # a sample, less its outliers


def _richness(batch: Batch, replicates: bool) -> tuple[int, float]:
    """Count strata, and then populations, of which more cells give a better picture."""
    cells = batch.cells
    n_strata = len(np.unique(cells.strata))
    if replicates:  # they all have the same populations, and the widest shows them best
        return n_strata, cells.points.var(0).sum()
    return n_strata, batch.n_populations * np.log(len(cells))


def _spanning_tree(batches: Sequence[Batch], reference: int | None, replicates: bool) -> dict[int, int | None]:
    """Give each batch the nearest earlier one, from the richest on."""
    richness = [_richness(batch, replicates) for batch in batches]
    waiting = sorted(range(len(batches)), key=lambda b: (b == reference, richness[b]), reverse=True)
    nearest: dict[int, tuple[float, int | None]] = dict.fromkeys(waiting, (np.inf, None))
    parents = {}
    while nearest:
        b = min(nearest, key=lambda other: nearest[other][0])
        parents[b] = nearest.pop(b)[1]
        for other, (least, _) in nearest.items():
            if (distance := batches[other].distance(batches[b])) < least:
                nearest[other] = distance, b
    return parents


def _waves(parents: dict[int, int | None], sizes: list[int]) -> Iterator[list[int]]:
    """Yield batches to place at once: their parents are placed, and so is a full sample of cells for each two."""
    waiting, placed = dict(parents), set[int]()
    while waiting:
        ready = [b for b, parent in waiting.items() if parent is None or parent in placed]
        n_cells = sum(sizes[b] for b in placed)
        wave = ready[: max(2 * int(n_cells / FULL), 1)]
        yield wave
        placed.update(wave)
        waiting = {b: parent for b, parent in waiting.items() if b not in placed}


def place_all(batches: Sequence[Batch], reference: int | None, bending: Bending | None, seed: int) -> list[Move]:
    """Place the batches. The first stays where it is, as does one that shares no stratum with those before it."""
    parents = _spanning_tree(batches, reference, bending is not None and bending.replicates)
    points = batches[0].cells.points
    moves: dict[int, Move] = {}
    placed: dict[int, Cells] = {}
    early: set[int] = set()  # batches that had few cells to go by

    def first_move(b: int) -> Move:
        if (parent := parents[b]) is None:
            return Move()
        others = Cells.pooled(list(placed.values()))
        if len(placed) < len(batches) - 1 and len(others) < FULL:
            early.add(b)
        return fit_move(batches[b], others, moves[parent], bending, seed)

    waves = _waves(parents, [len(batch.cells) for batch in batches])
    for wave in progress(list(waves), "aligning"):
        moves |= dict(zip(wave, run_all(first_move, wave, points), strict=True))
        placed |= {b: moves[b].of(batches[b].cells) for b in wave}

    def second_move(group: list[int]) -> Move:
        own = Cells.pooled([batches[b].cells for b in group])
        others = Cells.pooled([cells for b, cells in placed.items() if b not in group])
        return fit_move(Batch.of(own.points, own.strata, seed), others, moves[group[0]], bending, seed)

    # A move that was fitted on few cells is fitted again, on all that share it and against all others.
    groups = [group for group in _sharing_a_move(parents, moves) if group[0] in early or len(group) > 1]
    for group, move in zip(groups, run_all(second_move, groups, points), strict=True):
        moves |= {b: moves[b]._replace(shift=move.shift, field=move.field) for b in group}
    return [moves[b] for b in range(len(batches))]


def _sharing_a_move(parents: dict[int, int | None], moves: dict[int, Move]) -> list[list[int]]:
    """List each batch that moved, followed by those that stayed beside it."""
    groups: list[list[int]] = []
    for b, parent in parents.items():
        if moves[b].losses.bend < moves[b].losses.stay:
            groups.append([b])
        elif joined := next((group for group in groups if parent in group), None):
            joined.append(b)
    return groups
