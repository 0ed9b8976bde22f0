"""The first level: one translation, scale and perhaps rotation for each batch, from its matched populations."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from hypercell import geometry
from hypercell._backend import run_all, smallest
from hypercell._core.align.matching import Landmarks, couple_centers
from hypercell._core.align.rotation import find_rotation, has_own_axes, random_rotations, shapes_agree
from hypercell._core.sampling import squared_distances

CELLS = 2000  # of a batch's sample
LANDMARKS, REFERENCE_LANDMARKS = 64, 192
ROUNDS = 10  # of matching and moving
MOVE_PRICE = 0.25  # of a squared move, against the fit: between two equal fits, the smaller move wins
SCALE_HARM = 0.01  # a scale is dropped if it costs this share of neighbours from across the two batches
SCALE_CELLS = 50  # matched cells at which half of an estimated scale is believed
LEADER_CELLS = 500  # batches much smaller than this seldom lead, however diverse they look
ROTATION_CELLS, ROTATION_CELLS_PER_AXIS = 200, 15  # fewer cannot support a rotation that nobody asked for
N_DECOYS = 16  # random frames, against which the given one is tested
CHANCE_DEVIATIONS, CHANCE_LEAD = 3.0, 0.06  # it passes by so many standard deviations, or this share of its price
ROTATION_GAIN = 0.9  # a rotation has to cut the price of the fit to this share


@dataclass(frozen=True)
class Similarity:
    """x ↦ Log_base(x)·linear + shift, into the tangent space that all batches share."""

    base: np.ndarray
    linear: np.ndarray
    shift: np.ndarray
    rotated: bool = False


@dataclass(frozen=True)
class _Fit:
    similarity: Similarity
    placed: Landmarks
    price: float


def _settle(
    centers: np.ndarray, batch: Landmarks, reference: Landmarks, shift: np.ndarray, scale: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """From each start, match populations and give them one mean, and one dispersion if `scale` is given, in turns."""
    belief = 0 if scale is None else batch.counts.sum() / (batch.counts.sum() + SCALE_CELLS)
    scale = np.ones(len(shift)) if scale is None else scale
    for _ in range(ROUNDS):
        plan, price = couple_centers(centers * scale[:, None, None] + shift[:, None], batch, reference)
        mean, dispersion = batch.moments(plan.sum(-1), centers)
        goal, goal_dispersion = reference.moments(plan.sum(-2))
        scale = np.clip(goal_dispersion / dispersion, 1e-4, 1e4) ** (belief / 2)
        shift = goal - scale[:, None] * mean
    return price, scale, shift


def _mingling(cloud: np.ndarray, leader: np.ndarray) -> float:
    """Measure the share of neighbours that come from the other cloud."""
    pooled, foreign = np.vstack([cloud, leader]), np.arange(len(cloud) + len(leader)) >= len(cloud)
    probes = slice(None, None, len(pooled) // 300 + 1)
    near = smallest(squared_distances(pooled[probes], pooled), min(16, len(pooled)))
    return float((foreign[near] != foreign[probes, None]).mean())


def _fit(
    base: np.ndarray, linear: np.ndarray, cloud: np.ndarray, batch: Landmarks, reference: Landmarks, leader: np.ndarray
) -> _Fit:
    """Start as is, with means matched and with dispersions matched too, and keep the best."""
    (mean, dispersion), (goal, goal_dispersion) = batch.moments(), reference.moments()
    scales = np.array([1, 1, np.sqrt(goal_dispersion / dispersion) if len(cloud) > SCALE_CELLS else 1])
    shifts = (goal - scales[:, None] * mean) * np.array([[0], [1], [1]])
    prices, scales, shifts = _settle(batch.centers, batch, reference, shifts, scales)
    moves = mean * scales[:, None] + shifts - mean
    lengths = np.vecdot(moves, moves) / reference.grain
    best = np.argmin(prices + MOVE_PRICE * lengths)
    scale, shift = scales[best], shifts[best]
    unscaled = _settle(batch.centers, batch, reference, moves[best][None])[2][0]
    if _mingling(cloud * scale + shift, leader) < _mingling(cloud + unscaled, leader) - SCALE_HARM:
        scale, shift = 1.0, unscaled
    doubt = min(2 / (len(cloud) * lengths[best] + 1e-300), 1)  # James-Stein: few cells show large moves only
    doubt = doubt if len(leader) > 2 else 1  # and so few show no spread to compare a move with
    shift = shift - doubt * (mean * scale + shift - mean)
    return _Fit(Similarity(base, scale * linear, shift), batch.moved(scale, shift), prices[best])


def _fit_rotated(x: np.ndarray, reference: Landmarks, leader: np.ndarray, rng: np.random.Generator) -> _Fit:
    """Chart the batch at its own Fréchet mean, which undoes any isometry up to a rotation, and find that."""
    base = geometry.frechet_mean(x)
    v = geometry.to_tangent(base, x)
    linear = find_rotation(v, leader, rng) * np.sqrt(leader.var(0).sum() / (v.var(0).sum() + 1e-300))
    fit = _fit(base, linear, v @ linear, Landmarks.of(v @ linear, LANDMARKS, rng), reference, leader)
    return replace(fit, similarity=replace(fit.similarity, rotated=True))


def _fits_by_chance(
    fit: _Fit, cloud: np.ndarray, reference: Landmarks, leader: np.ndarray, rng: np.random.Generator
) -> bool:
    """Tell whether a batch fits no better in its given frame than in random ones."""
    n_dims, (mean, _) = cloud.shape[1], fit.placed.moments()
    if has_own_axes(cloud):  # only the axes' signs and order are in doubt then, and the shapes agree regardless
        decoys = np.eye(n_dims) * rng.choice([-1.0, 1.0], (N_DECOYS, 1, n_dims))
    elif shapes_agree(cloud, leader):
        return False
    else:
        decoys = random_rotations(N_DECOYS, n_dims, rng)
    frames = np.concatenate([np.eye(n_dims)[None], decoys])
    given, *prices = _settle(
        (fit.placed.centers - mean) @ frames, fit.placed, reference, np.tile(mean, (len(frames), 1))
    )[0]
    return bool(np.mean(prices) - given < min(CHANCE_DEVIATIONS * np.std(prices), CHANCE_LEAD * given))


def _diversity(x: np.ndarray) -> float:
    return float(x[:, 1:].var(0).sum()) * len(x) / (len(x) + LEADER_CELLS)


def fit_rigid(
    samples: Sequence[np.ndarray], reference: int | None, rotate: bool | Literal["auto"], seed: int
) -> tuple[np.ndarray, list[Similarity]]:
    """Bring the batches one by one, the most diverse first, to a growing reference. Also return its centre."""
    rng, samples = np.random.default_rng(seed), [x[:CELLS] for x in samples]
    leader, *followers = sorted(range(len(samples)), key=lambda b: (b != reference, -_diversity(samples[b])))
    center = geometry.frechet_mean(samples[leader])
    clouds = [geometry.to_tangent(center, x) for x in samples]
    summaries = run_all(lambda v: Landmarks.of(v, LANDMARKS, np.random.default_rng(seed)), clouds, center)

    identity = np.eye(len(center) - 1)
    found, grown = {leader: Similarity(center, identity, 0 * center[1:])}, summaries[leader]
    for b in followers:
        fit = _fit(center, identity, clouds[b], summaries[b], grown, clouds[leader])
        size = min(len(samples[b]), len(samples[leader]))
        if rotate is True and size > len(center):
            fit = _fit_rotated(samples[b], grown, clouds[leader], rng)
        elif (
            rotate == "auto"
            and size >= max(ROTATION_CELLS, ROTATION_CELLS_PER_AXIS * len(identity))
            and _fits_by_chance(fit, clouds[b], grown, clouds[leader], rng)
        ):
            turned = _fit_rotated(samples[b], grown, clouds[leader], rng)
            fit = turned if turned.price < ROTATION_GAIN * fit.price else fit
        found[b], grown = fit.similarity, grown.joined(fit.placed, REFERENCE_LANDMARKS, rng)
    return center, [found[b] for b in range(len(samples))]
