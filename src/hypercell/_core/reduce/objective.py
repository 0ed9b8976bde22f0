"""The Gromov-Wasserstein objective for a fixed plan, in blocks of prototypes, and its descent in the positions."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

from hypercell._backend import Array, blocks, namespace, run_all, take
from hypercell._core.adam import adam, warm_up
from hypercell._core.neighbors import Graph
from hypercell._core.reduce.model import Model

PARTNERS, STEP_PARTNERS = 1000, 200  # for a value, and for a step, whose errors average out
STEPS = 8  # on the positions, in each round
RATE = 0.03  # of flat positions' spread, at first; hyperbolic ones start at a kernel's width


@dataclass(frozen=True)
class Evaluation:
    """The objective less its constant at some positions, its gradient in them, and what that in the plan needs."""

    positions: Array
    value: Array
    gradient: Array
    crowding: Array  # the price of mass at each prototype
    attraction: Array  # the slope in B


class _Sums(NamedTuple):
    """For each prototype: its part of B, the mass-weighted sums of K and K² over the others, and their gradients."""

    link: Array
    link_slope: Array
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
    sampled: bool = False  # past PARTNERS prototypes, a sample stands for all in the sums over unlinked pairs

    @cached_property
    def _blocks(self) -> list[tuple[slice, Graph | Array]]:
        m = len(self.masses)
        width = len(self.coarse.indices) // m * 8 if self.sampled else m
        return [(rows, self.coarse[rows]) for rows in blocks(self.masses, width)]

    def _sums(self, a: Array, b: Array, partners: slice, stand_ins: Array, rows: slice, part: Graph | Array) -> _Sums:
        xp = namespace(a)
        model = self.model
        a = a[rows]
        others = b[partners]
        weights = stand_ins[partners]
        needs_a = model.loss != "kl"
        moments = others * weights[:, None]

        def against_partners(some: slice) -> tuple[Array, ...]:
            value, slope = model.similarity(a[some] @ others.T)
            first = value @ weights, slope @ moments
            return first + ((value**2 @ weights, 2 * (value * slope) @ moments) if needs_a else first)

        parts = map(against_partners, blocks(a, len(others)))
        sums = list(map(xp.concat, zip(*parts, strict=True)))
        if not isinstance(part, Graph):
            value, slope = model.link(a @ b.T)
            return _Sums(xp.vecdot(part, value), (part * slope) @ b, *sums)

        def along_edges(values: Array, slopes: Array) -> tuple[Array, Array]:
            return part.row_sums(values), replace(part, weights=slopes).times(b)

        arguments = xp.einsum("ij,ij->i", take(a, part.sources), take(b, part.indices))
        if len(others) < len(b):  # without linked pairs' exact terms, all but the sample would crowd together
            value, slope = model.similarity(arguments)
            missed = take(self.masses - stand_ins, part.indices)
            exact: tuple[Array, ...] = along_edges(missed * value, missed * slope)
            exact += along_edges(missed * value**2, 2 * missed * value * slope) if needs_a else exact
            sums = [total + more for total, more in zip(sums, exact, strict=True)]
        value, slope = model.link(arguments)
        return _Sums(*along_edges(part.weights * value, part.weights * slope), *sums)

    def __call__(self, z: Array, n_partners: int = PARTNERS, step: int = 0) -> Evaluation:
        xp = namespace(z)
        model = self.model
        h = self.masses
        stride = -(-len(h) // n_partners) if self.sampled else 1
        partners = slice(step % stride, None, stride)
        stand_ins = xp.zeros_like(h)
        stand_ins[partners] = h[partners] / xp.sum(h[partners])
        sum_up = partial(self._sums, *model.lift(z), partners, stand_ins)
        parts = run_all(lambda block: sum_up(*block), self._blocks, z)
        sums = _Sums(*map(xp.concat, zip(*parts, strict=True)))
        total, (per_z, per_a, per_b) = model.combine(h @ sums.kernel, h @ sums.square, xp.sum(sums.link))
        spread = h[:, None] * (per_z * sums.kernel_slope + per_a * sums.square_slope)
        crowding = per_z * sums.kernel + per_a * sums.square
        return Evaluation(z, total, model.gradient(z, 2 * (spread + per_b * sums.link_slope)), crowding, per_b)

    def descend(self, start: Evaluation, rate: float) -> Evaluation:
        """Take Adam steps by the exponential map, each with other partners. Keep them if the objective falls."""
        xp = namespace(start.gradient)
        z = start.positions
        gradient = start.gradient
        length = rate * (self.model.width if self.model.hyperbolic else RATE * xp.sqrt(xp.mean(z**2)))
        velocity = 0 * gradient
        mean_square = 0 * gradient[:, :1]
        for step in range(STEPS):
            gradient = self(z, STEP_PARTNERS, step).gradient if step else gradient
            velocity, mean_square, direction = adam(
                velocity, mean_square, gradient, xp.vecdot(gradient, gradient)[:, None]
            )
            z = self.model.descend(z, direction * (-length * (1 - step / STEPS) * warm_up(step)))
        found = self(z)
        return found if found.value < start.value else start
