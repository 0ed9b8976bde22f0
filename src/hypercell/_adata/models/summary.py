"""A reference that holds no single cell."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
import pandas as pd

from hypercell._adata.models.base import Extension, Model, Newcomers
from hypercell._core.encoder import Encoder


@dataclass(frozen=True)
class NamedEncoder:
    """An encoder with its variables' names, and what shows whether values are like those that it was learned from."""

    model: Encoder
    names: pd.Index
    lengths: np.ndarray  # the least, the median and the greatest of a row of values
    counted: bool
    cofactors: np.ndarray | None


@dataclass(frozen=True)
class Summary(Model):
    """What turns prototypes back into a cloud of cells, and the encoder that brings a query among them."""

    kind = "summary"
    slot: str  # that the reference was embedded from
    covariance: np.ndarray  # within a prototype whose spread is 1
    encoder: NamedEncoder | None  # None if the reference had no variables

    def parts(self) -> dict[str, Any]:
        parts = {"slot": self.slot, "covariance": self.covariance}
        if (encoder := self.encoder) is None:
            return parts
        known = {"names": encoder.names.to_numpy(object), "lengths": encoder.lengths, "counted": encoder.counted}
        return parts | vars(encoder.model) | known | {"cofactors": encoder.cofactors}

    @classmethod
    def read(cls, parts: dict[str, Any]) -> Self:
        encoder = None
        if "names" in parts:
            model = Encoder(**{field.name: parts[field.name] for field in fields(Encoder)})
            names = pd.Index(list(parts["names"]))
            encoder = NamedEncoder(model, names, parts["lengths"], parts["counted"], parts.get("cofactors"))
        return cls(parts["slot"], parts["covariance"], encoder)

    def extend(self, new: Newcomers) -> Extension:
        raise TypeError("A summary is not a result that new cells can be given.")
