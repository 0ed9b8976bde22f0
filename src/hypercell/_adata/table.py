"""A matrix with a row for each cell, however it is stored: dense, sparse, on disk or as a Dask array."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from operator import add
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from hypercell._backend import Array, map_blocks, on_device, require_memory, to_device, to_host
from hypercell._core.sampling import content_key, draw
from hypercell._settings import Settings, settings

SLAB = 2**24  # entries of a sparse or on-disk matrix that are made dense at a time
GLIMPSE, GLIMPSE_RUNS = 2000, 12  # cells by which the kind of values is judged; in runs, to read few chunks of a store


def dense(block: Any) -> np.ndarray:
    """Make rows a C-ordered array: float32 if they are that, and otherwise float64."""
    block = block.toarray() if sparse.issparse(block) else np.asarray(block)
    return np.ascontiguousarray(block, np.float32 if block.dtype == np.float32 else np.float64)


def row_hashes(rows: np.ndarray) -> np.ndarray:
    """Give each row 52 bits of a hash, which saving in float32 does not change. Stored records rely on it."""
    with np.errstate(over="ignore", invalid="ignore"):
        bits = (rows.astype(np.float32) + np.float32(0)).view(np.uint32)  # adding 0 turns −0 into 0
        odd = np.cumprod(np.full(rows.shape[1], 0x9E3779B97F4A7C15, np.uint64))
        return (np.einsum("ij,j->i", bits, odd) >> np.uint64(12)).astype(np.int64)


def _call(*blocks: Any, boxed: list[Callable[..., np.ndarray]]) -> np.ndarray:
    return boxed[0](*blocks)


def _run(function: Callable[..., Array], model: Any, using: Settings, block: Any, *columns: np.ndarray) -> np.ndarray:
    rows = to_device(dense(block), using)
    return to_host(function(on_device(model, using), rows, *(column[:, 0] for column in columns)))


@dataclass(frozen=True)
class Table:
    """A matrix that is read a slab of rows at a time, unless it is dense and in memory already."""

    values: Any

    @classmethod
    def of(cls, values: Any) -> Table:
        """Wrap what AnnData holds, in a form that is quick to read by rows."""
        if isinstance(values, pd.DataFrame):
            return cls(values.to_numpy(float, na_value=np.nan))
        if getattr(values, "format", None) == "csc":
            return cls((values if sparse.issparse(values) else values.to_memory()).tocsr())
        if not cls(values).lazy:
            return cls(values)
        if values.numblocks[1] > 1:  # as a CSC store has: its blocks have to be joined into whole rows
            what = "A block of whole rows of this lazy matrix"
            remedy = "Save it as CSR, or in chunks of fewer cells."
            require_memory(8.0 * values.chunksize[0] * values.shape[1], what, remedy)
        return cls(values.rechunk({1: -1}))

    @property
    def lazy(self) -> bool:
        """Whether it is a Dask array."""
        return hasattr(self.values, "dask")

    @property
    def in_memory(self) -> bool:
        """Whether reading all of it is quick."""
        return isinstance(self.values, np.ndarray) or sparse.issparse(self.values)

    @property
    def shape(self) -> tuple[int, int]:
        """Cells by columns."""
        return self.values.shape

    def slabs(self) -> Iterator[slice]:
        """Cut the rows into pieces that are small even when dense."""
        step = max(SLAB // self.shape[1], 1)
        return (slice(start, min(start + step, self.shape[0])) for start in range(0, self.shape[0], step))

    def map(
        self, function: Callable[..., np.ndarray], width: int, *columns: np.ndarray, in_slabs: bool = False
    ) -> Table:
        """Apply a row-wise function that gives `width` floats a row, lazily if the table is lazy."""
        x = self.values
        columns = tuple(column[:, None] for column in columns)
        if self.lazy:
            import dask.array as da
            from dask import delayed

            extras = (da.from_array(column, (x.chunks[0], 1)) for column in columns)
            shipped = delayed([function], traverse=False)  # one task, or each block's would hold a copy of the model
            shape = {"chunks": (x.chunks[0], width), "meta": np.empty((0, 0))}
            return Table(da.map_blocks(_call, x, *extras, boxed=shipped, **shape))
        if isinstance(x, np.ndarray) and not in_slabs:
            return Table(function(x, *columns))
        return Table(np.vstack([function(x[rows], *(column[rows] for column in columns)) for rows in self.slabs()]))

    def apply(self, function: Callable[..., Array], model: Any, width: int, *columns: np.ndarray) -> Table:
        """Map `function(model, rows, *columns)` on the backend that is in force now."""
        return self.map(partial(_run, function, model, replace(settings)), width, *columns)

    def total(self, function: Callable[[Any, np.ndarray], Any], column: np.ndarray) -> Any:
        """Add up `function(rows, their part of the column)`, with the rows as they are stored."""
        if not self.lazy:
            if sparse.issparse(self.values):  # in memory, and never made dense
                return function(self.values, column)
            return reduce(add, (function(self.values[rows], column[rows]) for rows in self.slabs()))
        from dask import delayed

        pieces = zip(self.values.to_delayed()[:, 0], np.split(column, np.cumsum(self.values.chunks[0])), strict=False)
        parts = [delayed(function)(rows, part) for rows, part in pieces]
        while len(parts) > 1:  # as a tree, so that few partial sums are in memory at once
            parts = [reduce(add, parts[start : start + 2]) for start in range(0, len(parts), 2)]
        return parts[0].compute()

    def take(self, rows: np.ndarray, columns: np.ndarray | None = None) -> np.ndarray:
        """Read some rows, or some columns of them, in float64."""
        wanted, places = np.unique(rows, return_inverse=True)
        block = self.values[wanted] if columns is None else self.values[wanted][:, columns]
        return dense(block.compute() if self.lazy else block)[places].astype(float, copy=False)

    def columns(self, places: np.ndarray) -> Table:
        """Keep the columns at these positions. A lazy table stays lazy, and one on disk is read in slabs."""
        if self.in_memory or self.lazy:
            return Table(self.values[:, places])
        return self.map(lambda rows: dense(rows[:, places]), len(places))

    def sample(self, size: int, seed: int, among: np.ndarray | None = None) -> np.ndarray:
        """Choose rows at random, but the same cells whatever their order."""
        among = np.arange(self.shape[0]) if among is None else among
        return among[draw(self.key[among], size, np.random.default_rng(seed))]

    def load(self) -> np.ndarray:
        """Read all of it."""
        if not isinstance(self.values, np.ndarray):
            remedy = "Work on a PCA, or fit on a sample and use tl.project for the rest."
            require_memory(8 * np.prod(self.shape, dtype=float), f"Loading a matrix of shape {self.shape}", remedy)
        return dense(self.values.compute() if self.lazy else self.values[:])

    def _survey(self, function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        def survey(block: Any) -> np.ndarray:
            return map_blocks(function, dense(block), width=block.shape[1])[:, None].astype(float, copy=False)

        return np.asarray(self.map(survey, 1).values)[:, 0]

    @cached_property
    def key(self) -> np.ndarray:
        """A number for each row that orders rows by their contents. It is finite if the row is."""
        return self._survey(content_key)

    def hashes(self) -> np.ndarray:
        """Hash every row."""
        return self._survey(row_hashes).astype(np.int64)

    def glimpse_rows(self, most: int = GLIMPSE) -> np.ndarray:
        """Choose a few rows from all over the table: the same ones, for the same number of them."""
        size = min(most, self.shape[0], SLAB // self.shape[1] + 1)
        runs = np.arange(size) * GLIMPSE_RUNS // size
        return np.arange(size) + runs * (self.shape[0] - size) // (GLIMPSE_RUNS - 1)

    def glimpse(self, most: int = GLIMPSE) -> np.ndarray:
        """Read those rows."""
        return self.take(self.glimpse_rows(most))
