"""The joint space: plans between prototypes alternate with the linear maps under which coupled cells agree."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy.sparse.csgraph import connected_components

from hypercell._core.clusters import principal_axes, squared_distances
from hypercell._core.modalities.coupling import directions, guessed_cost, held_out, profiles, relative_cost, transport
from hypercell._core.modalities.side import Side
from hypercell._core.sizes import N_COMPS

LINKS_IN_PLAN = 0.85  # their share of the cost; with less, a plan drifts where compositions differ
LINKS_IN_SPACE = 0.6  # and of the variance
RIDGE, GUESS_RIDGE = 0.02, 10.0  # of the mean variance; a match by shape holds only in the leading components
LEAST_LINKS = 3  # fewer give too few directions to tell cells apart

Plans = dict[tuple[int, int], np.ndarray]
Affine = tuple[np.ndarray, np.ndarray]  # a matrix from a side's features, and what to subtract from the product


@dataclass(frozen=True)
class Joint:
    """Each side's way into one space, and the evidence for it."""

    maps: list[Affine]
    prototypes: list[np.ndarray]  # in that space
    matched: list[np.ndarray]  # the mass that each of them kept in the plans, over its share of the cells
    agreement: dict[tuple[int, int], np.ndarray]  # of each held-out link, for the pairs of sides that links join
    guessed: list[tuple[int, int]]  # the pairs that nothing joins

    def place(self, rows: np.ndarray, side: int) -> np.ndarray:
        """Map rows of a side's features, dense or sparse. Links compare directions, and shapes compare lengths too."""
        matrix, offset = self.maps[side]
        placed = rows @ matrix - offset
        return directions(placed) if self.agreement else placed

    def mismatch(self, side: int) -> np.ndarray:
        """Give each prototype its squared distance to the other sides' prototypes, in units of the usual one."""
        others = np.vstack(self.prototypes[:side] + self.prototypes[side + 1 :])
        gaps = squared_distances(self.prototypes[side], others)
        return gaps.min(1) / (min(np.median(gaps.min(1)), np.median(gaps.min(0))) + 0.01)


def _masses(sides: list[Side], plans: Plans) -> list[np.ndarray]:
    """Give the part of each side that has a counterpart, as weights of its prototypes."""
    parts = [[plan.sum(1 - pair.index(i)) for pair, plan in plans.items() if i in pair] for i in range(len(sides))]
    return [np.mean(part, axis=0) for part in parts]


def _canonical(sides: list[Side], plans: Plans, ridge: float) -> list[Affine]:
    """Find the directions of each side's components that correlate best under the plans (Kettenring 1971)."""
    means, whitenings, prototypes = [], [], []
    for side, masses in zip(sides, _masses(sides, plans), strict=True):
        covariance = np.atleast_2d(np.cov(side.cells.T, aweights=side.weights(masses)))
        values, vectors = np.linalg.eigh(covariance)
        means.append(side.weights(masses) @ side.cells)
        whitenings.append(vectors / np.sqrt(values + ridge * values.mean()))
        prototypes.append((side.means(side.cells) - means[-1]) @ whitenings[-1])
    blocks = [[np.zeros((p.shape[1], q.shape[1])) for q in prototypes] for p in prototypes]
    for (i, j), plan in plans.items():
        blocks[i][j] = prototypes[i].T @ plan @ prototypes[j]
    values, vectors = np.linalg.eigh(np.block(blocks), UPLO="U")
    weights = np.maximum(values[::-1][:N_COMPS], 1e-12)
    vectors = vectors[:, ::-1][:, :N_COMPS] * np.sqrt(len(sides) * weights / weights.sum())
    parts = np.split(vectors, np.cumsum([len(mean) for mean in means])[:-1])
    return [(w @ part, mean @ w @ part) for mean, w, part in zip(means, whitenings, parts, strict=True)]


def _reliability(a: Side, b: Side, plan: np.ndarray) -> np.ndarray:
    """Weigh each link by how well its features correlate under a plan."""
    x, y = profiles(a, b, plan)
    return np.clip((x * (plan @ y)).sum(0), 0.05, 1) * x.any(0)


def _linked(sides: list[Side], plans: Plans) -> list[Affine]:
    """Standardise and weigh the links that all sides have."""
    weights = np.mean([_reliability(sides[i], sides[j], plan) for (i, j), plan in plans.items()], axis=0)
    weights = directions(weights[None] * np.all([side.links.any(0) for side in sides], axis=0))[0]
    maps = []
    for side, masses in zip(sides, _masses(sides, plans), strict=True):
        mean = side.weights(masses) @ side.linked
        scales = weights / np.sqrt(side.weights(masses) @ (side.linked - mean) ** 2 + 1e-12)
        maps.append((np.diag(scales), mean * scales))
    return maps


def _first_plans(sides: list[Side], rng: np.random.Generator) -> tuple[Plans, Plans]:
    """Couple the sides that links join, and then, by a guess, those that are still apart from the first."""
    measured = np.array([side.links.any(0) for side in sides], int)
    joined = measured @ measured.T >= LEAST_LINKS
    pairs = [(i, j) for i, j in combinations(range(len(sides)), 2) if joined[i, j]]
    apart = np.unique(connected_components(joined)[1], return_index=True)[1][1:].tolist()
    return (
        {(i, j): transport(relative_cost(*profiles(sides[i], sides[j])), sides[i], sides[j]) for i, j in pairs},
        {(0, j): transport(guessed_cost(sides[0], sides[j], rng), sides[0], sides[j]) for j in apart},
    )


def _second_plans(sides: list[Side], linked: Plans, guessed: Plans, ridge: float) -> Plans:
    """Couple the sides again, now also by the canonical directions of the first plans."""
    first = linked | guessed
    second = {}
    maps = _canonical(sides, first, ridge)
    placed = [side.means(side.cells) @ matrix - offset for side, (matrix, offset) in zip(sides, maps, strict=True)]
    for (i, j), plan in first.items():
        by_links = relative_cost(*profiles(sides[i], sides[j], plan))
        by_directions = relative_cost(placed[i], placed[j])
        share = LINKS_IN_PLAN if (i, j) in linked else 0.0
        second[i, j] = transport(share * by_links + (1 - share) * by_directions, sides[i], sides[j])
    return second


def fit_joint(sides: list[Side], rng: np.random.Generator) -> Joint:
    """Find one space for two or more sides."""
    linked, guessed = _first_plans(sides, rng)
    ridge = GUESS_RIDGE if guessed else RIDGE
    plans = _second_plans(sides, linked, guessed, ridge)

    maps = []
    cells = []
    weight = np.sqrt(LINKS_IN_SPACE / (1 - LINKS_IN_SPACE))
    by_directions = _canonical(sides, plans, ridge)
    by_links = _linked(sides, plans)
    for side, (own, center), (scales, mean) in zip(sides, by_directions, by_links, strict=True):
        maps.append((np.hstack([side.axes @ own, weight * side.links @ scales]), np.r_[center, weight * mean]))
        cells.append(np.hstack([side.cells @ own, weight * side.linked @ scales]) - maps[-1][1])
    axes = principal_axes(np.vstack(cells))[:, :N_COMPS]
    return Joint(
        [(matrix @ axes, offset @ axes) for matrix, offset in maps],
        [directions(side.means(directions(x @ axes))) for side, x in zip(sides, cells, strict=True)],
        [masses / side.shares for side, masses in zip(sides, _masses(sides, plans), strict=True)],
        {(i, j): held_out(sides[i], sides[j]) for i, j in linked},
        list(guessed),
    )
