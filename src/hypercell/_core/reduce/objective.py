"""The Gromov-Wasserstein objective for a fixed plan, in blocks of prototypes, and its descent in the positions."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from hypercell._backend import Array, blocks, namespace, run_all, take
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


class _Sums(NamedTuple):
    """For each prototype, the mass-weighted sums of K and of K² over the others, and their gradients."""

    kernel: Array
    kernel_slope: Array
    square: Array
    square_slope: Array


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

    @cached_property
    def _stand_ins(self) -> Array:
        """The masses with which prototypes enter the sums over all pairs."""
        if self.partners is None:
            return self.masses
        found = namespace(self.masses).zeros_like(self.masses)
        found[self.partners] = self.masses[self.partners] / namespace(found).sum(self.masses[self.partners])
        return found

    def _over_pairs(self, a: Array, b: Array) -> _Sums:
        xp, model, chosen = namespace(a), self.model, slice(None) if self.partners is None else self.partners
        others, weights = b[chosen], self._stand_ins[chosen]
        moments = others * weights[:, None]

        def against_all(rows: slice) -> tuple[Array, ...]:
            value, slope = model.similarity(a[rows] @ others.T)
            first = value @ weights, slope @ moments
            return first * 2 if model.loss == "kl" else (*first, value**2 @ weights, 2 * (value * slope) @ moments)

        return _Sums(*map(xp.concat, zip(*run_all(against_all, blocks(a, len(others)), a), strict=True)))

    def _along_edges(self, a: Array, b: Array, sums: _Sums, rows: slice, part: Graph) -> tuple[Array, Array]:
        """Give each row's part of B, and its gradient. Also put the linked pairs' exact terms into sampled `sums`.

        Without those, the descent would crowd together all prototypes that are not in the sample.
        """
        theirs = take(b, part.indices)
        arguments = namespace(a).einsum("ij,ij->i", take(a[rows], part.sources), theirs)
        if self.partners is not None:
            (value, slope), missed = self.model.similarity(arguments), (self.masses - self._stand_ins)[part.indices]
            sums.kernel[rows] += part.row_sums(missed * value)
            sums.kernel_slope[rows] += part.row_sums(theirs * (missed * slope)[:, None])
            if self.model.loss != "kl":  # which has no use for A
                sums.square[rows] += part.row_sums(missed * value**2)
                sums.square_slope[rows] += part.row_sums(theirs * (2 * missed * value * slope)[:, None])
        value, slope = self.model.link(arguments)
        return part.row_sums(part.weights * value), part.row_sums(theirs * (part.weights * slope)[:, None])

    def __call__(self, z: Array) -> Evaluation:
        xp, model, h = namespace(z), self.model, self.masses
        a, b = model.lift(z)
        sums = self._over_pairs(a, b)
        if isinstance(self.coarse, Graph):
            found = run_all(lambda block: self._along_edges(a, b, sums, *block), self._blocks, a)
            linked, pulled = map(xp.concat, zip(*found, strict=True))
        else:
            value, slope = model.link(a @ b.T)
            linked, pulled = self.coarse * value, (self.coarse * slope) @ b
        total, (per_z, per_a, per_b) = model.combine(h @ sums.kernel, h @ sums.square, xp.sum(linked))
        spread = h[:, None] * (per_z * sums.kernel_slope + per_a * sums.square_slope)
        crowding = per_z * sums.kernel + per_a * sums.square
        return Evaluation(total, model.gradient(z, 2 * (spread + per_b * pulled)), crowding, per_b)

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
