"""A fitted lineage, and how it gives any cell a time, fates and a branch."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from hypercell import geometry
from hypercell._backend import Array, map_blocks, namespace, softmax


@dataclass(frozen=True)
class Course:
    """Cells' times, branches and fates: NaN, −1 and NaN for a cell that is not connected with the root."""

    time: np.ndarray
    branch: np.ndarray
    fates: np.ndarray

    @classmethod
    def of(cls, columns: np.ndarray) -> Course:
        """Name the columns that `Lineage.apply` gives."""
        return cls(columns[:, 0], np.nan_to_num(columns[:, 1], nan=-1).astype(int), columns[:, 2:])


@dataclass(frozen=True)
class Lineage:
    """Nodes with a time and fates each. A cell is a mixture of the nodes near it."""

    center: Array  # a point of the hyperboloid if it is longer than the matrix, and otherwise a Euclidean mean
    matrix: Array  # from flat coordinates to the nodes'
    nodes: Array
    softness: float
    times: Array  # NaN for a node that is not connected with the root
    fates: Array
    routes: Array  # for each fate, the branches from the root to it
    forks: Array  # the times at which those begin; infinite for the padding
    committed: float = np.inf  # a cell with a fate above this is on its terminal branch, however early

    def apply(self, x: Array) -> Array:
        """Give the columns of a `Course`, for each row on its own."""
        return map_blocks(self._follow, x, width=len(self.nodes), label="lineage")

    def _follow(self, x: Array) -> Array:
        xp = namespace(x)
        v = flatten(x, self.center, len(self.matrix)) @ self.matrix
        closeness = (2 * v @ self.nodes.T - xp.vecdot(self.nodes, self.nodes)) / self.softness
        connected = xp.isfinite(self.times)
        weights = softmax(xp.where(connected, closeness, -xp.inf))
        time = weights @ xp.where(connected, self.times, 0)
        fates = xp.astype(weights @ self.fates, xp.float64)
        fates /= xp.sum(fates, axis=1, keepdims=True)
        likeliest = xp.argmax(fates, axis=1)
        reached = xp.where(xp.max(fates, axis=1) > self.committed, 2, time)  # all forks lie before time 1
        n_begun = xp.sum(self.forks[likeliest] <= reached[:, None], axis=1)
        branch = self.routes[likeliest, n_begun - 1]
        columns = xp.concat([xp.astype(part, xp.float64)[:, None] for part in (time, branch)] + [fates], axis=1)
        return xp.where(connected[xp.argmax(closeness, axis=1), None], columns, xp.nan)


def flatten(x: Array, center: Array, n_dims: int) -> Array:
    """Give float32 coordinates about the centre, in its tangent space if the rows are Lorentz coordinates."""
    xp = namespace(x)
    return xp.astype(geometry.to_tangent(center, x) if x.shape[1] > n_dims else x - center, xp.float32)
