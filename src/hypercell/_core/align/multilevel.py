"""Multilevel HPA: the least move under which each batch is a selection from the populations of the others.

A batch is modelled as the same populations as the others', in proportions of its own, displaced by a smooth map. The
fit lowers the mismatch within populations plus a price on the map, from coarse to fine. Proportions are never matched.

1. `selection`: a batch that lies among another's cells as it is needs no map of its own, and shares that one's.
2. `shift`: a translation and a scale for each batch; first for the levels of each column, if there are several.
3. `local`: a smooth field for what is left.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.sparse.csgraph import connected_components

from hypercell import geometry
from hypercell._backend import run_all
from hypercell._core.align.batch import Batch, find_parents
from hypercell._core.align.field import Field
from hypercell._core.align.local import Purpose, fit_local
from hypercell._core.align.model import Alignment
from hypercell._core.align.rotation import find_rotation
from hypercell._core.align.selection import find_hosts
from hypercell._core.align.shift import Move, fit_shifts
from hypercell._core.clusters import Clusters
from hypercell._core.sampling import inliers

MAX_CELLS, TOTAL_CELLS = 8000, 24_000  # of a batch and of all: more no longer change the fit
LEADER_CELLS = 500  # batches much smaller than this seldom lead, however diverse they look
NARROW = 0.3  # a batch that ends up covering more of the others has matched them in several places


def sample_size(n_batches: int) -> int:
    """Say how many cells of each batch the fit can use."""
    return int(np.clip(TOTAL_CELLS // n_batches, 1000, MAX_CELLS))


def _leaders_first(batches: Sequence[Batch], reference: int | None, seed: int) -> list[int]:
    """Order batches by their strata, and then by how much of their variance lies between populations."""

    def diversity(batch: Batch) -> float:
        cells = batch.cells[:1000]
        found = Clusters.of(cells, 16, 20, np.random.default_rng(seed))
        floor = 0.1 * found.grain / cells.shape[1] * np.eye(cells.shape[1])
        total, within = (
            np.linalg.slogdet(v.T @ v / len(v) + floor)[1] for v in (cells - cells.mean(0), found.residuals)
        )
        return float(total - within) * len(batch) / (len(batch) + LEADER_CELLS)

    found = run_all(diversity, batches, batches[0].cells)
    return sorted(range(len(batches)), key=lambda b: (b != reference, -len(set(batches[b].strata)), -found[b]))


def _shift_groups(
    batches: Sequence[Batch], group: np.ndarray, reference: int | None, seed: int
) -> tuple[list[Move], np.ndarray]:
    """Move the batches of a group together. Also number the sets of batches that share a move, the leader's first."""

    def pool(member: np.ndarray) -> list[Batch]:
        return [
            Batch.pooled([batches[b] for b in np.flatnonzero(member == g).tolist()], MAX_CELLS)
            for g in range(member.max() + 1)
        ]

    group = np.unique(group, return_inverse=True)[1]
    groups = pool(group)
    order = _leaders_first(groups, None if reference is None else group[reference], seed)
    parents = find_parents(groups := [groups[g] for g in order])
    heads, unit = np.unique(find_hosts(groups, parents, seed), return_inverse=True)
    parents, unit = unit[parents[heads]], unit[np.argsort(order)][group]
    moves = fit_shifts(pool(unit), parents, seed)
    return [moves[u] for u in unit], unit


def _meet_halfway(batches: Sequence[Batch], moves: Sequence[Move], reference: int | None) -> list[Move]:
    """Take out the common part of the moves of batches that strata link, so that unlinked ones keep their distance."""
    present = np.array([np.bincount(b.strata, minlength=max(b.strata.max() for b in batches) + 1) for b in batches])
    linked = connected_components(present @ present.T, directed=False)[1]
    steps = np.array([(move.scale - 1) * b.cells.mean(0) + move.shift for move, b in zip(moves, batches, strict=True)])
    weights = np.minimum(present.sum(1), LEADER_CELLS) * (linked[:, None] == np.arange(linked.max() + 1)).T
    common = weights @ steps / weights.sum(1, keepdims=True)
    if reference is not None:
        common[linked[reference]] = 0
    return [replace(move, shift=move.shift - common[part]) for move, part in zip(moves, linked, strict=True)]


def _charts(samples: Sequence[np.ndarray], leader: int, seed: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """Chart each batch at its own Fréchet mean, which undoes any isometry up to a rotation, and find that."""
    means = [geometry.frechet_mean(x) for x in samples]
    clouds = [geometry.to_tangent(mean, x) for mean, x in zip(means, samples, strict=True)]
    goal, n_dims = clouds[leader], clouds[leader].shape[1]

    def turn(v: np.ndarray) -> np.ndarray:
        if v is goal or min(len(v), len(goal)) <= n_dims + 1:
            return np.eye(n_dims)
        scale = np.sqrt(goal.var(0).sum() / (v.var(0).sum() + 1e-300))
        return scale * find_rotation(v, goal, np.random.default_rng(seed))

    return list(zip(means, map(turn, clouds), strict=True))


def _compose(
    base: np.ndarray, target: np.ndarray, turn: np.ndarray, move: Move, field: Field | None, unit: float
) -> Alignment:
    """Fold the rotation, and the move and field that follow it in units of `unit`, into one map."""
    turn, shift = turn * move.scale, move.shift * unit
    if field is None:
        return Alignment.affine(base, target, turn, shift)
    local, linear, constant = np.split(field.coefficients.astype(float), [len(field.offsets), -1])
    linear, gates = linear + np.eye(len(linear)), field.gates / np.float64(unit)
    return Alignment.affine(base, target, turn @ linear, shift @ linear + unit * constant[0]).with_(
        gates=turn @ gates, offsets=shift @ gates + field.offsets, local=unit * local
    )


def _fit(
    samples: list[np.ndarray],
    strata: list[np.ndarray],
    levels: np.ndarray,
    fixed: int | None,
    rotate: bool,
    purpose: Purpose,
    seed: int,
) -> list[Alignment]:
    n, n_dims = len(samples), samples[0].shape[1] - 1
    leader = n - 1 if fixed is None else fixed  # the largest
    center = geometry.frechet_mean(samples[leader][:2000])
    charts = _charts(samples, leader, seed) if rotate else [(center, np.eye(n_dims))] * n
    center = charts[leader][0]
    clouds = [geometry.to_tangent(base, x) @ turn for (base, turn), x in zip(charts, samples, strict=True)]
    unit = float(np.sqrt(np.average([v.var(0).sum() for v in clouds], weights=list(map(len, clouds))))) + 1e-12
    batches = [Batch((v / unit).astype(np.float32), s) for v, s in zip(clouds, strata, strict=True)]

    moves = [Move(1.0, np.zeros(n_dims))] * n
    columns = sorted((level for level in levels.T if len(set(level)) < n), key=lambda level: len(set(level)))
    for group in [*columns, np.arange(n)]:
        further, units = _shift_groups([move(b) for move, b in zip(moves, batches, strict=True)], group, fixed, seed)
        moves = [move.then(step) for move, step in zip(moves, further, strict=True)]
    moves = _meet_halfway(batches, moves, fixed)

    free = sorted({units[b] for b in range(n) if not moves[b].held})
    pooled = [Batch.pooled([moves[b](batches[b]) for b in np.flatnonzero(units == u)], MAX_CELLS) for u in free]
    fields = fit_local(pooled, purpose, seed, first_fixed=fixed is not None) if len(free) > 1 else []
    local = {u: field for u, field in zip(free, fields, strict=False) if u or fixed is None}

    maps = []
    for b, (move, (base, turn)) in enumerate(zip(moves, charts, strict=True)):
        field = local.get(units[b])
        matched, covered = field.overlap if field else (0.0, 0.0) if move.held else (1.0, 1.0)
        rotated = rotate and b != leader
        fitted = _compose(base, center, turn, move, field, unit).with_(rotated=rotated, matched=matched)
        moved = rotated or field is not None or move.scale != 1 or move.shift.any()
        maps.append(fitted.with_(moves=moved, doubtful=not matched or (move.unlike and covered < NARROW)))
    return maps


def fit_multilevel(
    samples: Sequence[np.ndarray],
    strata: Sequence[np.ndarray],
    levels: np.ndarray,
    *,
    reference: int | None,
    rotate: bool,
    purpose: Purpose,
    seed: int,
) -> Alignment:
    """Fit on a sample of each batch, with rows in random order. The order of the batches does not matter.

    `strata` codes each sampled cell's group, and `levels` has a row for each batch with its code in each column.
    The `purpose` is to "mix" the sampled cells, to place a "query", or to learn from "controls" for other cells.
    """
    order = sorted(range(len(samples)), key=lambda b: (len(samples[b]), *samples[b][0]))
    kept = {b: inliers(samples[b][:, 1:]) for b in order}
    samples, strata = ([part[b][kept[b]] for b in order] for part in (samples, strata))
    fixed = None if reference is None else order.index(reference)
    return Alignment.join(_fit(samples, strata, levels[order], fixed, rotate, purpose, seed))[np.argsort(order)]
