"""The first level: one translation and scale for each batch.

They maximise the batch's mean log-likelihood under a heavy-tailed mixture of the batch that it is nearest to, less a
price on the move's length. The batch's proportions are free, so composition gives no reason to move.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from hypercell._backend import run_all, smallest
from hypercell._core.align.batch import Batch, covered, populations
from hypercell._core.clusters import squared_distances, whitening

CELLS = 800  # of a batch: they give its shift to a thirtieth of a population's width
DEGREES = 30.0  # of freedom of the components; with heavier tails, a large unshared type locks on to another
CROWDING = 2.0  # a population pulls by the others' cells there, not the batch's, once it has half their share
N_MIXTURES = 3  # one alone now and then sets a type down between two related ones
EM_STEPS = 3  # they close the gap to the others; further steps only slide along them
# In nats a cell, for each standard deviation that cells move. A shift pays it only as far as the batch does not cover
# the others: the mean of one that covers all can be trusted.
MOVE_PRICE = 1.5
BROAD = 0.5  # a batch that covers less of the others is a few types, whose dispersion says nothing of its scale
NEAR, FAR = 0.25, 0.9  # in the others' radii: the width of a type, and the distance between types
ALIKE = 0.55  # cosine between the shapes of one type in two batches, at least


@dataclass(frozen=True)
class Move:
    """v ↦ scale · v + shift."""

    scale: float
    shift: np.ndarray
    unlike: bool = False  # the batch is narrow, and not shaped as the cells that it was brought to
    held: bool = False  # it was far from them too, so it stays where it is, and out of the fit

    def __call__(self, batch: Batch) -> Batch:
        return replace(batch, cells=(self.scale * batch.cells + self.shift).astype(np.float32))

    def then(self, other: Move) -> Move:
        """Compose two moves."""
        return Move(self.scale * other.scale, self.shift * other.scale + other.shift, other.unlike, other.held)


@dataclass(frozen=True)
class _Mixture:
    """Round Student components of one width, in coordinates where their variance is 1."""

    whitening: np.ndarray
    centers: np.ndarray
    shares: np.ndarray

    @classmethod
    def of(cls, cells: np.ndarray, seed: int) -> _Mixture:
        found = populations(cells, seed)
        matrix = whitening(found.residuals)
        matrix /= np.sqrt(max(((found.residuals @ matrix) ** 2).mean(), 1e-4 / len(matrix)))
        return cls(matrix, found.centers @ matrix, found.shares.astype("f4"))

    def settle(self, y: np.ndarray, place: np.ndarray) -> tuple[float, np.ndarray]:
        """Fit the centred cells' place and proportions by EM. Return the likelihood and the place."""
        n_dims, shares = y.shape[1], np.full_like(self.shares, 1 / len(self.shares))
        for _ in range(EM_STEPS):
            squares = squared_distances(y, self.centers - place)
            variance = max(np.median(squares.min(1)) / n_dims, 1)  # what the shift does not explain counts as scatter
            tails = squares / variance + DEGREES
            logs = np.log(shares) - n_dims / 2 * np.log(variance) - (DEGREES + n_dims) / 2 * np.log(tails)
            top = logs.max(1, keepdims=True)
            posterior = np.exp(np.maximum(logs - top, -30))
            total = posterior.sum(1, keepdims=True)
            posterior /= total
            shares = posterior.mean(0) + 0.1 / len(y)
            pulls = posterior / (tails * (1 + CROWDING * shares / self.shares))
            place = (pulls.sum(0) @ self.centers - pulls.sum(1) @ y) / pulls.sum()
        return float((top + np.log(total)).mean()), place

    def covered_by(self, y: np.ndarray) -> float:
        """Measure how much of the mixture these cells cover."""
        return covered(y, self.centers, self.shares)


def _shape(v: np.ndarray) -> np.ndarray:
    """Return the logarithm of the covariance, less its isotropic part, at unit norm."""
    values, axes = np.linalg.eigh((v - v.mean(0)).T @ (v - v.mean(0)))
    lengths = np.log(np.maximum(values, 0) + 0.1 * values.mean() + 1e-30)
    lengths -= lengths.mean()
    return axes * (lengths / (np.linalg.norm(lengths) + 1e-30)) @ axes.T


def _fit(cells: np.ndarray, others: np.ndarray, seed: int) -> Move:
    """Start as is, with means matched, and with dispersions matched too, and keep the best."""
    mixture, cells = _Mixture.of(others, seed), cells[:CELLS]
    y, theirs = cells @ mixture.whitening, others @ mixture.whitening
    here, goal = y.mean(0), theirs.mean(0)
    y, starts = y - here, [(1.0, here), (1.0, goal)]
    radius, missing = np.sqrt(y.var(0).sum()), 1 - mixture.covered_by(y + goal)
    ratio = float((np.sqrt(theirs.var(0).sum()) + 1e-3) / (radius + 1e-3))
    if mixture.covered_by(ratio * y + goal) > BROAD:
        starts += [(ratio, goal)] * (len(y) > 2 * y.shape[1])

    def outcome(scale: float, start: np.ndarray) -> tuple[float, float, np.ndarray]:
        likelihood, place = mixture.settle(scale * y, start)
        price = MOVE_PRICE * (missing * np.linalg.norm(place - here) + abs(scale - 1) * radius)
        return likelihood + y.shape[1] * np.log(scale) - price, scale, place

    _, scale, place = max((outcome(*start) for start in starts), key=lambda found: found[0])
    step = place - here
    belief = max(1 - y.shape[1] / (len(y) * float(step @ step) + 1e-30), 0)  # James-Stein, for batches of few cells
    move = belief * np.linalg.solve(mixture.whitening.T, step)
    length = float(np.sqrt(move @ move / (others.var(0).sum() + 1e-12)))
    narrow = scale == 1 and (missing > BROAD or ratio > 1.3) and mixture.covered_by(y + place) < BROAD
    unlike = False
    if narrow and length > NEAR:
        landed = theirs[np.unique(smallest(squared_distances(y[:300] + place, theirs), min(5, len(theirs))))]
        unlike = bool(np.vdot(_shape(y), _shape(landed)) < ALIKE)
    if unlike and length > FAR:
        return Move(1.0, 0 * move, unlike=True, held=True)
    return Move(scale, move + (1 - scale) * cells.mean(0), unlike)


def _average(moves: Sequence[Move], weights: Sequence[int] | None = None) -> Move:
    scale, shift = (np.average([getattr(move, part) for move in moves], 0, weights) for part in ("scale", "shift"))
    return Move(float(scale), shift, 2 * sum(move.unlike for move in moves) > len(moves))


def _place(batch: Batch, placed: Batch, seed: int) -> Move:
    """Average the moves that the shared strata ask for, each under several mixtures."""
    moves, weights, still = [], [], Move(1.0, np.zeros(batch.cells.shape[1]))
    for cells, others in batch.beside(placed):
        tries = [_fit(cells, others, seed + turn) for turn in range(N_MIXTURES)]
        if 2 * len(free := [move for move in tries if not move.held]) > len(tries):
            moves.append(_average(free))
            weights.append(min(len(cells), len(others)))
        else:
            still = replace(still, unlike=True, held=True)
    return _average(moves, weights) if moves else still


def fit_shifts(batches: Sequence[Batch], parents: np.ndarray, seed: int) -> list[Move]:
    """Bring each batch to its parent, which comes earlier, and on with that."""

    def place(b: int) -> Move:
        return (
            Move(1.0, np.zeros(batches[b].cells.shape[1]))
            if parents[b] == b
            else _place(batches[b], batches[parents[b]], seed)
        )

    moves = run_all(place, range(len(batches)), parents)
    for b, parent in enumerate(parents):
        moves[b] = replace(
            moves[b].then(moves[parent]), unlike=moves[b].unlike, held=moves[b].held or moves[parent].held
        )
    return moves
