"""A reference that holds no single cell."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
import pandas as pd

from hypercell._adata.models.base import Extension, Model, Newcomers
from hypercell._core.bridge import Bridge


@dataclass(frozen=True)
class Way:
    """A bridge with its variables' names, and what shows whether values are like those that it was learned from."""

    bridge: Bridge
    names: pd.Index
    lengths: np.ndarray  # the least, the median and the greatest of a row of values
    counted: bool
    cofactors: np.ndarray | None


@dataclass(frozen=True)
class Summary(Model):
    """What turns prototypes back into a cloud of cells, and the way from a query's variables to them."""

    kind = "summary"
    slot: str  # that the reference was embedded from
    covariance: np.ndarray  # within a prototype whose spread is 1
    way: Way | None  # None if the reference had no variables

    def parts(self) -> dict[str, Any]:
        parts = {"slot": self.slot, "covariance": self.covariance}
        if (way := self.way) is None:
            return parts
        known = {"names": way.names.to_numpy(object), "lengths": way.lengths, "counted": way.counted}
        return parts | vars(way.bridge) | known | {"cofactors": way.cofactors}

    @classmethod
    def read(cls, parts: dict[str, Any]) -> Self:
        way = None
        if "names" in parts:
            bridge = Bridge(**{field.name: parts[field.name] for field in fields(Bridge)})
            way = Way(
                bridge, pd.Index(list(parts["names"])), parts["lengths"], parts["counted"], parts.get("cofactors")
            )
        return cls(parts["slot"], parts["covariance"], way)

    def extend(self, new: Newcomers) -> Extension:
        raise TypeError("A summary is not a result that new cells can be given.")
