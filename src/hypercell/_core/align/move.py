"""One batch's move on to other cells. Staying, shifting, scaling and bending compete."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hypercell._backend import run_all
from hypercell._core.align.batch import POPULATIONS, Batch, Cells
from hypercell._core.align.field import Bending, Field, bend
from hypercell._core.align.loss import FLOOR, UNMATCHED, Comparison, Target, price
from hypercell._core.align.shift import Shift, fit_shift, starts
from hypercell._core.sizes import POPULATION_CELLS

SHIFT_CELLS = 1000  # of a batch: they give its shift to a thirtieth of a population's width
SORTED = 4  # populations: with fewer, that cover only a part of the others, a batch is a sorted one
CONVINCING = 0.5  # the lead in loss, over unrelated cells, that shows a batch to have the others' populations


class Losses(NamedTuple):
    """The least loss once each kind of move has been tried."""

    stay: float = np.nan
    shift: float = np.nan
    bend: float = np.nan


class Move(NamedTuple):
    """v ↦ shift(v) + field(v)."""

    shift: Shift = Shift()
    field: Field | None = None
    losses: Losses = Losses()
    doubtful: bool = False  # no population of the batch is known to be one of the others'

    def __call__(self, points: np.ndarray) -> np.ndarray:
        return self.shift(points) + (self.field(points) if self.field else 0)

    def of(self, cells: Cells) -> Cells:
        """Move the cells."""
        return cells.at(self(cells.points))


class _Candidate(NamedTuple):
    loss: float
    left: Comparison  # after the move
    length: float  # squared, of the move
    move: Move


def _least(*candidates: _Candidate) -> _Candidate:
    return min(candidates, key=lambda candidate: candidate.loss)


def _mirror_misfit(cells: Cells, target: Target) -> float:
    """Fit the batch's mirror image, which has its shape and none of its populations."""
    mirrored = cells.at(-cells.points)
    return min(fit_shift(mirrored, target, start)[1].loss for start in starts(mirrored, target.others)[1:])


def fit_move(batch: Batch, others: Cells, beside: Move, bending: Bending | None, seed: int) -> Move:
    """Find the move of least loss. To stay is to move as the batch `beside` it did. `bending` allows a field."""
    rng = np.random.default_rng(seed)
    points = batch.cells.points
    n_clusters = min(POPULATIONS, len(points) // 3 + 1)  # cells that are alone in their clusters show no misfit
    target = Target(others[np.isin(others.strata, batch.cells.strata)], n_clusters, rng)
    shared = batch.cells[np.isin(batch.cells.strata, target.strata)]
    sample = replace(shared, weights=shared.weights * max(len(shared) / SHIFT_CELLS, 1))[:SHIFT_CELLS]
    unmoved = target.compare(beside.of(sample))
    staying = _Candidate(unmoved.loss, unmoved, 0.0, beside)

    def priced(move: Move, left: Comparison, length: float) -> _Candidate:
        return _Candidate(left.loss + price(batch.n_populations, length, unmoved.variance), left, length, move)

    def shifted(base: Move, start: Shift) -> _Candidate:
        cells = base.of(sample)
        shift, left = fit_shift(cells, target, start)
        return priced(Move(base.shift.then(shift), base.field), left, shift.length(cells, target))

    rigid = Move(beside.shift)
    options = [(beside, Shift())] if beside.field else []
    options += [(rigid, start) for start in starts(rigid.of(sample), target.others)]
    shifts = run_all(lambda option: shifted(*option), options, points)
    # A shift that loses much of the others has piled types on one another.
    best = _least(staying, *(shift for shift in shifts if shift.left.coverage > unmoved.coverage / 2))

    # Any shift matches some population. A long one has to beat the batch's mirror image.
    is_far = best.length > UNMATCHED
    is_guess = is_far and _mirror_misfit(best.move.of(sample), target) - best.left.loss < CONVINCING
    is_query = bending is not None and bending.query
    is_sorted = batch.n_populations < SORTED and best.left.coverage < 3 / 4
    is_held = is_far and is_sorted and (is_guess or is_query)  # it may as well be other types, so it stays
    if is_held:
        best = staying

    def bent(start: _Candidate) -> _Candidate:
        assert bending is not None
        field, length = bend(batch, start.move.shift(points), start.move(points), target, bending, rng)
        move = Move(start.move.shift, field)
        return priced(move, target.compare(move.of(sample)), start.length + length)

    final = best
    if bending is not None and not is_held and not (is_query and is_sorted):
        # A query from a shallower assay has its types drawn together, and only the scaled start spreads them again.
        bases = [best, shifts[-1]] if is_query and is_far and best is not shifts[-1] else [best]
        better = [found for found in map(bent, bases) if found.loss < best.loss]
        final = max(better, key=lambda found: found.left.coverage, default=best)
    unmatched = np.log1p(UNMATCHED / FLOOR)
    is_alone = len(shared) >= POPULATION_CELLS and unmatched - final.left.loss < CONVINCING
    doubtful = bool(is_held or is_guess or is_alone)
    return final.move._replace(losses=Losses(staying.loss, best.loss, final.loss), doubtful=doubtful)
