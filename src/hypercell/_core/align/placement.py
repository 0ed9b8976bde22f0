"""Placing batches one after another, each on those before it. Staying, shifting, scaling and bending compete."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hypercell._backend import progress, run_all
from hypercell._core.align.batch import CELLS, POPULATIONS, Batch, Cells
from hypercell._core.align.field import Bending, Field, bend
from hypercell._core.align.loss import FLOOR, UNMATCHED, Comparison, Target, price
from hypercell._core.align.shift import Shift, settle, starts
from hypercell._core.clusters import POPULATION_CELLS

ROUNDS = "stay", "shift", "bend"
SHIFT_CELLS = 1000  # of a batch: they give its shift to a thirtieth of a population's width
WITNESSES = 4  # populations: with fewer, that cover only a part of the others, a batch is a sorted one
CONVINCING = 0.5  # the lead in loss, over unrelated cells, that shows a batch to have the others' populations


class Move(NamedTuple):
    """v ↦ shift(v) + field(v), with the least loss after each round."""

    shift: Shift = Shift()
    field: Field | None = None
    losses: tuple[float, ...] = (np.nan,) * len(ROUNDS)
    doubtful: bool = False  # no population of the batch is known to be one of the others'

    def __call__(self, points: np.ndarray) -> np.ndarray:
        return self.shift(points) + (self.field(points) if self.field else 0)


class _Candidate(NamedTuple):
    loss: float
    left: Comparison  # after the move
    length: float  # squared, of the move
    move: Move


def _mirror_misfit(cells: Cells, target: Target) -> float:
    """Fit the batch's mirror image, which has its shape and none of its populations."""
    mirrored = cells.at(-cells.points)
    return min(settle(mirrored, target, start)[1].loss for start in starts(mirrored, target.others)[1:])


def place(batch: Batch, others: Cells, beside: Move, bending: Bending | None, seed: int) -> Move:
    """Find the move of least loss. To stay is to move as the batch `beside` it did. `bending` allows a field."""
    rng = np.random.default_rng(seed)
    points = batch.cells.points
    n_clusters = min(POPULATIONS, len(points) // 3 + 1)  # cells that are alone in their clusters show no misfit
    target = Target(others[np.isin(others.strata, batch.cells.strata)], n_clusters, rng)
    shared = batch.cells[np.isin(batch.cells.strata, target.strata)]
    sample = replace(shared, weights=shared.weights * max(len(shared) / SHIFT_CELLS, 1))[:SHIFT_CELLS]

    def moved(move: Move) -> Cells:
        return sample.at(move(sample.points))

    def judged(move: Move, left: Comparison, length: float) -> _Candidate:
        return _Candidate(left.loss + price(batch.n_populations, length, staying.variance), left, length, move)

    def shifted(option: tuple[Move, Shift]) -> _Candidate:
        base, start = option
        shift, left = settle(cells := moved(base), target, start)
        return judged(Move(base.shift.then(shift), base.field), left, shift.length(cells, target))

    staying = target.compare(moved(beside))
    rigid = Move(beside.shift)
    options = [(beside, Shift())] * (beside.field is not None) + [
        (rigid, s) for s in starts(moved(rigid), target.others)
    ]
    candidates = [_Candidate(staying.loss, staying, 0.0, beside), *run_all(shifted, options, points)]
    candidates = [c for c in candidates if c.left.coverage > staying.coverage / 2]  # or types are piled on one another
    best = final = min(candidates, key=lambda candidate: candidate.loss)
    # Any shift matches some population. One that is long, or matches little else, has to beat the batch's mirror image.
    is_far = best.length > UNMATCHED
    unmatched = np.log1p(UNMATCHED / FLOOR)
    is_tested = best is not candidates[0] and (is_far or best.left.loss > unmatched / 2)
    is_guess = is_tested and _mirror_misfit(moved(best.move), target) - best.left.loss < CONVINCING
    is_query = bending is not None and bending.query
    is_sorted = batch.n_populations < min(WITNESSES, target.room.sum()) and best.left.coverage < 3 / 4
    is_held = is_far and is_sorted and (is_guess or is_query)  # it may as well be other types, so it stays
    if is_held or (is_guess and not is_far):
        best = final = candidates[0]
    if bending is not None and not is_held and not (is_query and is_sorted):
        field, length = bend(batch, best.move.shift(points), best.move(points), target, bending, rng)
        bent = Move(best.move.shift, field)
        final = min(best, judged(bent, target.compare(moved(bent)), best.length + length), key=lambda c: c.loss)
    is_alone = len(shared) >= POPULATION_CELLS and unmatched - final.left.loss < CONVINCING
    return final.move._replace(
        losses=(staying.loss, best.loss, final.loss), doubtful=bool(is_held or (is_guess and is_far) or is_alone)
    )


def _order(batches: Sequence[Batch], reference: int | None) -> Iterator[tuple[int, int | None]]:
    """Yield each batch with the nearest earlier one, along a spanning tree from the richest."""
    richness = [(len(np.unique(batch.cells.strata)), batch.n_populations) for batch in batches]
    waiting = sorted(range(len(batches)), key=lambda b: (b == reference, richness[b]), reverse=True)
    nearest: dict[int, tuple[float, int | None]] = dict.fromkeys(waiting, (np.inf, None))
    while nearest:
        b = min(nearest, key=lambda other: nearest[other][0])
        yield b, nearest.pop(b)[1]
        for other, (least, _) in nearest.items():
            if (distance := batches[other].distance(batches[b])) < least:
                nearest[other] = distance, b


def place_all(batches: Sequence[Batch], reference: int | None, bending: Bending | None, seed: int) -> list[Move]:
    """Place the batches. The first stays where it is, as does one that shares no stratum with those before it."""
    moves: dict[int, Move] = {}
    placed: dict[int, Cells] = {}
    followers: dict[int, list[int]] = {}  # for each batch that moved, itself and those that stayed beside it
    early = set[int]()
    head = dict[int, int]()
    for b, parent in progress(_order(batches, reference), "aligning", len(batches)):
        cells = batches[b].cells
        moves[b] = Move()
        head[b] = b
        if parent is not None:
            others = Cells.pooled(list(placed.values()))
            moves[b] = place(batches[b], others, moves[parent], bending, seed)
            head[b] = b if moves[b].losses[-1] < moves[b].losses[0] else head[parent]
            if head[b] == b or head[b] in followers:
                followers.setdefault(head[b], []).append(b)
            if len(placed) < len(batches) - 1 and len(others) < 0.9 * CELLS:
                early.add(b)
        placed[b] = cells.at(moves[b](cells.points))

    def again(group: list[int]) -> Move:
        own = Cells.pooled([batches[b].cells for b in group])
        others = Cells.pooled([cells for b, cells in placed.items() if b not in group])
        return place(Batch.of(own.points, own.strata, seed), others, moves[group[0]], bending, seed)

    # A move that was fitted on few cells is fitted again, on all that share it and against all others.
    groups = [group for b, group in followers.items() if b in early or len(group) > 1]
    for group, move in zip(groups, run_all(again, groups, batches[0].cells.points), strict=True):
        moves |= {b: moves[b]._replace(shift=move.shift, field=move.field) for b in group}
    return [moves[b] for b in range(len(batches))]
