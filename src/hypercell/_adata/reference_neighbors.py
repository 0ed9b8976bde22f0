"""A new cell's nearest cells in a reference, which place it and vote on its labels."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from hypercell._adata.labels import Labels
from hypercell._adata.table import Table
from hypercell._backend import Array, like, map_blocks, namespace, to_host
from hypercell._core.layout import place
from hypercell._core.neighbors import Cloud, Neighbors, search, vote
from hypercell._core.sizes import NEIGHBORS


def _search(cloud: Cloud, rows: Array) -> Array:
    near = search(cloud, Cloud(rows, cloud.hyperbolic), min(NEIGHBORS, len(cloud)))
    xp = namespace(rows)

    def pack(*parts: Array) -> Array:
        return xp.concat([xp.astype(part, xp.float64) for part in parts], axis=1)

    return map_blocks(pack, near.indices, near.distances, width=NEIGHBORS)


def _unpacked(found: Array) -> Neighbors:
    xp = namespace(found)
    k = found.shape[1] // 2
    return Neighbors(xp.astype(found[:, :k], xp.int64), xp.astype(found[:, k:], xp.float32))


def _place(positions: Array, found: Array, width: float) -> Array:
    return place(_unpacked(found), positions, width)


def _vote(codes: Array, found: Array) -> Array:
    return like(np.stack(vote(_unpacked(found), to_host(codes)), axis=1), found)


def _vote_within(codes: Array, found: Array) -> Array:
    near = _unpacked(found)
    groups, parts = to_host(codes).T
    winners = vote(near, groups)[0]
    indices = to_host(near.indices)
    nearest = np.take_along_axis(indices, (groups[indices] == winners[:, None]).argmax(1)[:, None], axis=1)
    return like(parts[nearest].astype(float), found)


@dataclass(frozen=True)
class ReferenceNeighbors:
    """The neighbours' indices and distances side by side, in a table that is lazy if the new cells are."""

    table: Table

    @classmethod
    def of(cls, cells: Table, reference: np.ndarray, *, hyperbolic: bool) -> ReferenceNeighbors:
        """Search the reference's rows."""
        return cls(
            cells.apply(_search, Cloud(reference, hyperbolic).without_hubs(), 2 * min(NEIGHBORS, len(reference)))
        )

    def place(self, positions: np.ndarray, width: float) -> Table:
        """Put the new cells among their neighbours' Lorentz positions."""
        return self.table.apply(partial(_place, width=width), positions, positions.shape[1])

    def mean(self, values: np.ndarray) -> np.ndarray:
        """Average the neighbours' rows of `values`."""
        indices = self.table.load()[:, : self.table.shape[1] // 2].astype(int)
        return np.asarray(sum(values[column] for column in indices.T)) / indices.shape[1]

    def without_first(self) -> ReferenceNeighbors:
        """Leave out the nearest neighbour, which for a reference cell is itself."""
        k = self.table.shape[1] // 2
        return ReferenceNeighbors(Table(np.delete(self.table.values, [0, k], axis=1)))

    def vote_within(self, groups: np.ndarray, parts: np.ndarray) -> np.ndarray:
        """Let the neighbours vote on a group, and give each new cell the part of its nearest neighbour in that."""
        return np.asarray(self.table.apply(_vote_within, np.c_[groups, parts], 1).values)[:, 0].astype(int)

    def vote(self, labels: Labels) -> tuple[pd.Categorical, np.ndarray]:
        """Give each new cell its neighbours' label, and that label's share of the vote."""
        codes, shares = np.asarray(self.table.apply(_vote, labels.codes, 2).values).T
        return labels.named(codes.astype(int)), shares
