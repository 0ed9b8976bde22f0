"""The rigid part of a move: a translation and a scale."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from hypercell._core.align.batch import Cells
from hypercell._core.align.loss import FLOOR, Comparison, Target

STEPS = 5  # they close the gap to the others; further ones only slide along them


class Shift(NamedTuple):
    """v ↦ scale · v + offset."""

    scale: float = 1.0
    offset: np.ndarray | float = 0.0

    def __call__(self, points: np.ndarray) -> np.ndarray:
        return (self.scale * points + self.offset).astype(np.float32)

    def then(self, other: Shift) -> Shift:
        """Compose two shifts."""
        return Shift(self.scale * other.scale, self.offset * other.scale + other.offset)

    def length(self, cells: Cells, target: Target) -> float:
        """Give the squared change in the cells' mean and in a cluster's width, in units of a cluster's variance."""
        way = self(cells.mean) - cells.mean
        return float(way @ way / target.unit + np.log(self.scale) ** 2)


def starts(cells: Cells, others: Cells) -> list[Shift]:
    """Offer the cells as they are, with the means matched, and with the dispersions matched too."""
    found = [Shift(), Shift(1.0, others.mean - cells.mean)]
    own, theirs = (part.points.var(0).sum() for part in (cells, others))
    if min(len(cells), len(others)) > cells.points.shape[1] and min(own, theirs) > 0:
        scale = float(np.sqrt(theirs / own))
        found.append(Shift(scale, others.points.mean(0) - scale * cells.points.mean(0)))
    return found


def fit_shift(cells: Cells, target: Target, shift: Shift) -> tuple[Shift, Comparison]:
    """Lower the misfits by reweighted means of the gaps, and give the shift with what is left of them."""
    for _ in range(STEPS):
        found = target.compare(cells.at(shift(cells.points)))
        weights = found.shares / (FLOOR + found.chance + np.vecdot(found.gaps, found.gaps) / target.unit)
        shift = shift.then(Shift(1.0, weights @ found.gaps / weights.sum()))
    return shift, target.compare(cells.at(shift(cells.points)))
