"""Sparse matrices in compressed rows, on either backend."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from hypercell._backend import Array, at_least, blocks, is_numpy, map_blocks, namespace, pooling, run_all, to_host


@dataclass(frozen=True)
class Graph:
    """Weighted edges, sorted by their row."""

    indptr: Array
    indices: Array
    weights: Array

    def __len__(self) -> int:
        return self.indptr.shape[0] - 1

    def __getitem__(self, rows: slice) -> Graph:
        if rows.stop - rows.start == len(self):  # reading the bounds would make a GPU wait
            return self
        indptr = self.indptr[rows.start : rows.stop + 1]
        span = slice(int(indptr[0]), int(indptr[-1]))
        return Graph(indptr - span.start, self.indices[span], self.weights[span])

    @classmethod
    def from_scipy(cls, matrix: sparse.csr_array) -> Graph:
        """Take over a SciPy matrix, with the index types that the kernels are compiled for."""
        return cls(matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32, copy=False), matrix.data)

    @classmethod
    def from_rows(cls, indices: Array, weights: Array) -> Graph:
        """Make a directed graph with the same number of edges in each row."""
        xp = namespace(indices)
        n, k = indices.shape
        indptr = xp.arange(n + 1, dtype=xp.int64, device=indices.device) * k
        return cls(indptr, xp.astype(xp.reshape(indices, (-1,)), xp.int32), xp.reshape(weights, (-1,)))

    @classmethod
    def from_edges(cls, rows: Array, columns: Array, weights: Array, shape: tuple[int, int]) -> Graph:
        """Make a graph from a list of edges, adding up those that repeat."""
        if is_numpy(weights):
            return cls.from_scipy(sparse.csr_array((weights, (rows, columns)), shape))
        import torch

        keys, order = (rows.long() * shape[1] + columns).sort(stable=True)
        keys, counts = keys.unique_consecutive(return_counts=True)
        sums = torch.segment_reduce(weights[order, None], "sum", lengths=counts, unsafe=True)[:, 0]
        indptr = torch.searchsorted(keys, torch.arange(shape[0] + 1, device=keys.device) * shape[1])
        return cls(indptr, (keys % shape[1]).int(), sums)

    def pooled(self, group: Array, n_groups: int) -> Graph:
        """Add up the rows of each group. The columns have to be groups already."""
        if is_numpy(group):
            return Graph.from_scipy(pooling(group, n_groups, float).tocsr() @ self.to_scipy(n_groups))
        return Graph.from_edges(group[self.sources], self.indices, self.weights, (n_groups, n_groups))

    @classmethod
    def summed(cls, parts: Sequence[Graph]) -> Graph:
        """Add up square graphs of one size."""
        if len(parts) == 1:
            return parts[0]
        xp = namespace(parts[0].weights)
        edges = (xp.concat([getattr(part, name) for part in parts]) for name in ("sources", "indices", "weights"))
        rows, columns, weights = edges
        return cls.from_edges(rows, columns, weights, (len(parts[0]), len(parts[0])))

    @cached_property
    def sources(self) -> Array:
        """The row of each edge."""
        xp = namespace(self.indptr)
        rows = xp.arange(len(self), dtype=xp.int32, device=self.indptr.device)
        counts = self.indptr[1:] - self.indptr[:-1]
        return rows.repeat(counts) if is_numpy(rows) else rows.repeat_interleave(counts, output_size=len(self.indices))

    def to_scipy(self, n_columns: int | None = None) -> sparse.csr_array:
        """Bring the graph, by default a square one, to the host."""
        indptr = to_host(self.indptr).astype(np.int32 if len(self.indices) < 2**31 else np.int64)
        shape = len(self), n_columns or len(self)
        return sparse.csr_array((to_host(self.weights), to_host(self.indices), indptr), shape)

    def symmetrized(self) -> Graph:
        """Average the graph with its transpose."""
        if is_numpy(self.weights):
            return _symmetrized(self.to_scipy())
        xp = namespace(self.weights)
        pair = (self.sources, self.indices)
        return Graph.from_edges(xp.concat(pair), xp.concat(pair[::-1]), self.weights.repeat(2) / 2, (len(self),) * 2)

    def row_sums(self, values: Array) -> Array:
        """Add up the values of each row's edges."""
        if is_numpy(values):
            sums = np.zeros((len(self), *values.shape[1:]), values.dtype)
            filled = np.diff(self.indptr) > 0
            sums[filled] = np.add.reduceat(values, self.indptr[:-1][filled])
            return sums
        import torch

        columns = values if values.ndim > 1 else values[:, None]
        sums = torch.segment_reduce(columns, "sum", offsets=self.indptr, unsafe=True)
        return sums.reshape(len(self), *values.shape[1:])

    def times(self, x: Array) -> Array:
        """Multiply by a matrix, in one piece."""
        return self.to_scipy(len(x)) @ x if is_numpy(x) else self.row_sums(x[self.indices] * self.weights[:, None])

    def smoothed(self, x: Array, n_steps: int) -> Array:
        """Average each row of `x` with its neighbours, again and again. It counts as one of them itself."""
        totals = self.row_sums(self.weights)[:, None]
        own = at_least(self.row_sums(self.weights**2)[:, None] / at_least(totals, 1e-30), 1e-30)
        for _ in range(n_steps):
            x = (self @ x + own * x) / (totals + own)
        return x

    def __matmul__(self, x: Array) -> Array:
        width = x.shape[1] * (1 if is_numpy(x) else len(self.indices) // len(self) + 1)
        rows = namespace(x).arange(len(self), device=x.device)
        return map_blocks(lambda some: self[int(some[0]) : int(some[-1]) + 1].times(x), rows, width=width)


def _symmetrized(matrix: sparse.csr_array) -> Graph:
    """Work on a few blocks of rows at a time, and write them into room that is only touched as far as it is needed."""
    transposed = matrix.T.tocsr()
    parts = blocks(matrix.data, 8, matrix.shape[0])
    indptr = np.zeros(matrix.shape[0] + 1, np.int64)
    indices = np.empty(2 * matrix.nnz, np.int32)
    weights = np.empty(2 * matrix.nnz, matrix.dtype)
    for first in range(0, len(parts), 16):
        wave = parts[first : first + 16]
        sums = run_all(lambda rows: matrix[rows].sorted_indices() + transposed[rows], wave, matrix.data)
        for rows, part in zip(wave, sums, strict=True):
            start = indptr[rows.start]
            indptr[rows.start : rows.stop + 1] = start + part.indptr
            indices[start : start + part.nnz] = part.indices
            weights[start : start + part.nnz] = part.data / 2
    return Graph(indptr, indices[: indptr[-1]], weights[: indptr[-1]])
