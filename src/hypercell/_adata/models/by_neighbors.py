"""Results that a new cell takes from its nearest cells in the reference."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from hypercell._adata.models.base import Extension, Model, Newcomers
from hypercell._adata.options import listing
from hypercell._adata.reference_neighbors import ReferenceNeighbors
from hypercell._adata.table import Table


@dataclass(frozen=True)
class Layout(Model):
    """Positions of cells, such as a map. With `per_batch`, each batch has a frame of its own."""

    kind = "layout"
    width: float  # neighbours this close together count as one place
    per_batch: bool = False

    def parts(self) -> dict[str, Any]:
        return {"width": self.width, "per_batch": self.per_batch}

    @classmethod
    def read(cls, parts: dict[str, Any]) -> Self:
        return cls(parts["width"], parts["per_batch"])

    def extend(self, new: Newcomers) -> Extension:
        if not self.per_batch:
            return Extension(self, new.neighbors().place(new.points().load(), self.width))
        cells, features, positions = new.cells(), new.source(), new.points()
        ours, theirs = (design.batches for design in new.designs())
        if unknown := set(ours.names) - set(theirs.names):
            raise ValueError(f"The reference was embedded per batch, and has no frame for {listing(sorted(unknown))}.")
        members = dict(zip(theirs.names, theirs.rows(), strict=True))
        result = np.empty((cells.shape[0], positions.shape[1]))
        for name, rows in zip(ours.names, ours.rows(), strict=True):
            neighbors = ReferenceNeighbors.of(Table(cells.take(rows)), features.take(members[name]), hyperbolic=False)
            result[rows] = neighbors.place(positions.take(members[name]), self.width).values
        return Extension(self, Table(result))


@dataclass(frozen=True)
class Partition(Model):
    """Groups of cells, such as prototypes."""

    kind = "partition"

    def extend(self, new: Newcomers) -> Extension:
        return Extension(self, obs={"": new.neighbors().vote(new.labels())[0]})
