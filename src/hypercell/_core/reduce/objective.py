"""The Gromov-Wasserstein objective for a fixed plan, in blocks of prototypes, and its descent in the positions."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from hypercell._backend import Array, blocks, map_blocks, namespace, run_all, take
from hypercell._core.adam import adam, warm_up
from hypercell._core.neighbors import Graph
from hypercell._core.reduce.model import Model

RATE = 0.03  # of flat positions' spread, at first; hyperbolic ones start at a kernel's width


@dataclass(frozen=True)
class Evaluation:
    """The objective less its constant, its gradient in the positions, and what its gradient in the plan needs."""

    value: Array
    gradient: Array
    crowding: Array  # the price of mass at each prototype
    attraction: Array  # the slope in B


@dataclass(frozen=True)
class Objective:
    """The objective as a function of the positions."""

    model: Model
    coarse: Graph | Array  # TᵀCT, sparse or dense
    masses: Array
    partners: Array | None  # the prototypes that stand for all in the sums over pairs; None for all themselves

    @cached_property
    def _blocks(self) -> list[tuple[slice, Graph]]:
        return [
            (rows, self.coarse[rows]) for rows in blocks(self.masses, 2 * len(self.coarse.indices) // len(self.masses))
        ]

    def __call__(self, z: Array) -> Evaluation:
        xp, model, h = namespace(z), self.model, self.masses
        a, b = model.lift(z)
        others, weights = (b, h) if self.partners is None else (b[self.partners], h[self.partners])
        weights = weights / xp.sum(weights)
        moments, size = others * weights[:, None], b.shape[1]

        def against_all(rows: Array) -> Array:
            value, slope = model.similarity(rows @ others.T)
            first = [(value @ weights)[:, None], slope @ moments]
            if model.loss == "kl":  # which has no use for A
                return xp.concat(first * 2, axis=1)
            return xp.concat([*first, (value**2 @ weights)[:, None], 2 * (value * slope) @ moments], axis=1)

        sums = map_blocks(against_all, a, width=len(others))
        if isinstance(self.coarse, Graph):

            def along_edges(block: tuple[slice, Graph]) -> Array:
                rows, part = block
                theirs = take(b, part.indices)
                value, slope = model.link(xp.einsum("ij,ij->i", take(a[rows], part.sources), theirs))
                theirs *= (part.weights * slope)[:, None]
                return xp.concat([part.row_sums((part.weights * value)[:, None]), part.row_sums(theirs)], axis=1)

            found = xp.concat(run_all(along_edges, self._blocks, a))
            linked, pulled = xp.sum(found[:, 0]), found[:, 1:]
        else:
            value, slope = model.link(a @ b.T)
            linked, pulled = xp.sum(self.coarse * value), (self.coarse * slope) @ b
        total, (per_z, per_a, per_b) = model.combine(h @ sums[:, 0], h @ sums[:, size + 1], linked)
        spread = per_z * sums[:, : size + 1] + per_a * sums[:, size + 1 :]
        return Evaluation(
            total, model.gradient(z, 2 * (h[:, None] * spread[:, 1:] + per_b * pulled)), spread[:, 0], per_b
        )

    def descend(self, z: Array, n_steps: int, rate: float) -> Array:
        """Take Adam steps by the exponential map. Return the best positions met, so the objective never rises."""
        xp, found = namespace(z), self(z)
        rate *= self.model.width if self.model.hyperbolic else RATE * float(xp.sqrt(xp.mean(z**2)))
        best, least = z, found.value
        velocity, energy = 0 * found.gradient, 0 * found.gradient[:, :1]
        for step in range(n_steps):
            square = xp.vecdot(found.gradient, found.gradient)[:, None]
            velocity, energy, direction = adam(velocity, energy, found.gradient, square)
            z = self.model.descend(z, direction * (-rate * (1 - step / n_steps) * warm_up(step)))
            found = self(z)
            best, least = xp.where(found.value < least, z, best), xp.where(found.value < least, found.value, least)
        return best
