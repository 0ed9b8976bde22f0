"""Embeddings that need no other cells to place a new one."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from hypercell._adata.models.base import Extension, Model, Newcomers, coincide
from hypercell._adata.table import Table
from hypercell._core.embed import Descent, SpectralEmbedding

STORED = ("center", "scale", "landmarks", "projection", "positions", "reach")
DESCENT = ("n_steps", "rough_steps", "momentum", "max_step")  # version 1 had no rough steps


@dataclass(frozen=True)
class Spectral(Model):
    """The spectral embedding, with the names of the variables if it was of those."""

    kind = "spectral"
    version = 2
    row_wise = True
    embedding: SpectralEmbedding
    variables: np.ndarray | None

    def parts(self) -> dict[str, Any]:
        described = {"curvature": -(self.embedding.scale**2), "variables": self.variables}
        descent = {name: getattr(self.embedding.descent, name) for name in DESCENT}
        return {name: getattr(self.embedding, name) for name in STORED} | descent | described

    @classmethod
    def read(cls, parts: dict[str, Any]) -> Self:
        descent = Descent(**{name: parts[name] for name in DESCENT if name in parts})
        return cls(SpectralEmbedding(**{name: parts[name] for name in STORED}, descent=descent), parts.get("variables"))

    def apply(self, table: Table) -> Table:
        """Embed rows."""
        return table.apply(SpectralEmbedding.apply, self.embedding, self.embedding.positions.shape[1])

    def explains(self, source: np.ndarray, result: np.ndarray) -> np.ndarray:
        return coincide(self.embedding.apply(source), result)

    def extend(self, new: Newcomers) -> Extension:
        return Extension(self, self.apply(new.cells()))


@dataclass(frozen=True)
class Foreign(Model):
    """Another tool's result, which that tool has to give the new cells too."""

    kind = "foreign"

    def extend(self, new: Newcomers) -> Extension:
        return Extension(self, new.brought())
