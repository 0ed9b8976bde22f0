"""The default alignment: each batch's least move under which it is a selection from the others' populations.

This module charts the batches in one tangent space, places the levels of each column and then the batches themselves
(see `placement`, `move` and `loss`), and folds the moves into one map for each batch.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse.csgraph import connected_components

from hypercell import geometry
from hypercell._backend import run_all
from hypercell._core.align.batch import POPULATIONS, Batch, Cells
from hypercell._core.align.field import Bending
from hypercell._core.align.loss import ROOM
from hypercell._core.align.model import Alignment
from hypercell._core.align.move import Move
from hypercell._core.align.placement import place_all
from hypercell._core.align.shift import Shift
from hypercell._core.clusters import Clusters, count_nearest
from hypercell._core.rotation import find_rotation
from hypercell._core.sampling import inliers, split_by
from hypercell._core.sizes import POPULATION_CELLS, SUMMARY_CELLS


@dataclass(frozen=True)
class Fit:
    """The batches' maps, and each one's loss after staying, shifting and bending: NaN if it was placed on no other."""

    maps: Alignment
    losses: np.ndarray


def _about_their_means(batches: Sequence[Batch], moves: list[Move], reference: int | None) -> list[Move]:
    """Let the batches that strata link meet at their mean, so that unlinked ones keep their distance."""
    n_strata = max(batch.cells.strata.max() for batch in batches) + 1
    present = np.array([np.bincount(batch.cells.strata, minlength=n_strata) > 0 for batch in batches])
    n_sets, linked = connected_components(present @ present.T, directed=False)
    steps = np.array([(move(b.cells.points) - b.cells.points).mean(0) for move, b in zip(moves, batches, strict=True)])
    common = np.array([steps[linked == part].mean(0) for part in range(n_sets)])
    if reference is not None:
        common[linked[reference]] = 0
    backs = [Shift(1.0, -step) for step in common[linked]]
    return [move._replace(shift=move.shift.then(back)) for move, back in zip(moves, backs, strict=True)]


def _place_groups(
    clouds: Sequence[Cells], group: np.ndarray, reference: int | None, bending: Bending | None, seed: int
) -> list[Move]:
    """Give the clouds of each group one move."""
    group = np.unique(group, return_inverse=True)[1]
    members = split_by(group, int(group.max()) + 1)
    pools = [Cells.pooled([clouds[b] for b in some]) for some in members]
    batches = run_all(lambda pool: Batch.of(pool.points, pool.strata, seed), pools, group)
    fixed = None if reference is None else group[reference]
    moves = _about_their_means(batches, place_all(batches, fixed, bending, seed), fixed)
    return [moves[g] for g in group]


def _matched(clouds: Sequence[Cells], seed: int) -> np.ndarray:
    """Measure each batch's share of cells that lie in clusters with their like from other batches."""
    pool = Cells.pooled(clouds).points
    centers = Clusters.of(pool, POPULATIONS, POPULATION_CELLS, np.random.default_rng(seed)).centers
    counts = np.array([count_nearest(cells.points, centers) for cells in clouds])
    own, others = (part / part.sum(1, keepdims=True) for part in (counts, counts.sum(0) - counts))
    return np.minimum(own, ROOM * others).sum(1)


def _charts(samples: Sequence[np.ndarray], unrotated: int, seed: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """Chart each batch at its own Fréchet mean, which undoes any isometry up to a rotation, and find that."""
    means = [geometry.frechet_mean(x) for x in samples]
    clouds = [geometry.to_tangent(mean, x) for mean, x in zip(means, samples, strict=True)]
    goal = clouds[unrotated]
    n_dims = clouds[unrotated].shape[1]

    def rotation(v: np.ndarray) -> np.ndarray:
        if v is goal or min(len(v), len(goal)) <= n_dims + 1:
            return np.eye(n_dims)
        scale = np.sqrt(goal.var(0).sum() / (v.var(0).sum() + 1e-300))
        return scale * find_rotation(v, goal, np.random.default_rng(seed))

    return list(zip(means, map(rotation, clouds), strict=True))


def _compose(
    base: np.ndarray, target: np.ndarray, rotation: np.ndarray, first: Shift, move: Move, unit: float
) -> Alignment:
    """Fold a rotation, and a shift and a move that follow it in units of `unit`, into one map."""
    identity = np.eye(len(rotation))
    first_linear = rotation * first.scale
    first_offset = np.zeros(len(rotation)) + first.offset * unit
    second_linear = move.shift.scale * identity
    second_offset = move.shift.offset
    bending = {}
    if (field := move.field) is not None:
        local, slopes, intercept = np.split(field.coefficients, [len(field.offsets), -1])
        second_linear = second_linear + slopes
        second_offset = second_offset + intercept[0]
        gates = field.gates / np.float64(unit)
        bending = {
            "gates": first_linear @ gates,
            "offsets": first_offset @ gates + field.offsets,
            "local": unit * local,
        }
    linear = first_linear @ second_linear
    shift = first_offset @ second_linear + unit * second_offset
    moves = bool(bending) or shift.any() or not np.array_equal(linear, identity) or not np.array_equal(base, target)
    return Alignment.affine(base, target, linear, shift).with_(**bending, moves=moves, doubtful=move.doubtful)


def fit_multilevel(
    samples: Sequence[np.ndarray],
    strata: Sequence[np.ndarray],
    levels: np.ndarray,
    *,
    reference: int | None,
    rotate: bool,
    bending: Bending | None,
    seed: int,
) -> Fit:
    """Fit on up to `SUMMARY_CELLS` of each batch, with rows in random order. The order of the batches does not matter.

    `strata` codes each sampled cell's group, and `levels` has a row for each batch with its code in each column.
    Without `bending`, batches are only shifted and scaled.
    """
    order = sorted(range(len(samples)), key=lambda b: (len(samples[b]), *samples[b][0]))
    kept = {b: np.flatnonzero(inliers(samples[b][:, 1:]))[:SUMMARY_CELLS] for b in order}
    samples, strata = ([part[b][kept[b]] for b in order] for part in (samples, strata))
    n = len(samples)
    fixed = None if reference is None else order.index(reference)
    unrotated = n - 1 if fixed is None else fixed  # the largest, whose frame the others take
    center = geometry.frechet_mean(samples[unrotated])
    charts = _charts(samples, unrotated, seed) if rotate else [(center, np.eye(len(center) - 1))] * n
    tangents = [geometry.to_tangent(base, x) @ rotation for (base, rotation), x in zip(charts, samples, strict=True)]
    variances = [v.var(0).sum() for v in tangents]
    unit = float(np.sqrt(np.average(variances, weights=list(map(len, tangents))))) + 1e-12
    clouds = [Cells((v / unit).astype(np.float32), s, np.ones(len(v))) for v, s in zip(tangents, strata, strict=True)]

    shifts = [Shift()] * n
    coarser = [column for column in levels[order].T if len(set(column)) < n]
    for column in sorted(coarser, key=lambda column: len(set(column))):
        moves = _place_groups(clouds, column, fixed, None, seed)
        clouds = list(map(Move.of, moves, clouds, strict=True))
        shifts = [shift.then(move.shift) for shift, move in zip(shifts, moves, strict=True)]
    moves = _place_groups(clouds, np.arange(n), fixed, bending and bending._replace(rotated=rotate), seed)

    matched = _matched(list(map(Move.of, moves, clouds, strict=True)), seed)
    maps = []
    for b, (base, rotation) in enumerate(charts):
        composed = _compose(base, center, rotation, shifts[b], moves[b], unit)
        maps.append(composed.with_(rotated=rotate and b != unrotated, matched=matched[b]))
    losses = np.array([move.losses for move in moves])
    as_given = np.argsort(order)
    return Fit(Alignment.join(maps)[as_given], losses[as_given])
