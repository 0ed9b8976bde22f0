"""The interface of a stored model."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, Self

import numpy as np

if TYPE_CHECKING:
    from hypercell._adata.design import Design
    from hypercell._adata.labels import Labels
    from hypercell._adata.reference_neighbors import ReferenceNeighbors
    from hypercell._adata.table import Table

KINDS: dict[str, type[Model]] = {}
PRECISION = 3e-3  # of a row's length: what saving in half precision leaves


class Newcomers(Protocol):
    """New cells beside a reference, as one of the reference's results sees them."""

    @property
    def seed(self) -> int:
        """The seed for any fit."""

    def cells(self) -> Table:
        """Give the new cells' counterpart of the result's input."""

    def source(self) -> Table:
        """Give the reference's input."""

    def aligned(self) -> Table:
        """Give the new cells in that input, aligned to the reference."""

    def uncovered(self) -> np.ndarray:
        """Mark the new cells that the reference does not cover."""

    def neighbors(self) -> ReferenceNeighbors:
        """Find the new cells' nearest reference cells in that input."""

    def designs(self) -> tuple[Design, Design]:
        """Give the batches of the new cells and of the reference."""

    def points(self) -> Table:
        """Give the reference's result, in Lorentz coordinates."""

    def labels(self, suffix: str = "") -> Labels:
        """Give a column of the reference's result."""

    def brought(self) -> Table:
        """Give the result that the new cells came with."""


@dataclass(frozen=True)
class Extension:
    """A result for new cells, with the model that describes it."""

    model: Model
    points: Table | None = None  # Lorentz coordinates
    obs: dict[str, Any] = field(default_factory=dict)  # these two by the suffix that follows the result's key
    obsm: dict[str, Any] = field(default_factory=dict)


class Model(ABC):
    """A model holds all that is needed to repeat a step on new cells.

    What `parts` returns is the schema. A change to it, or to what the parts mean, needs a new `version`.
    """

    kind: ClassVar[str]
    version: ClassVar[int] = 1
    row_wise: ClassVar[bool] = False  # the result is a function of each row of the source alone

    def __init_subclass__(cls) -> None:
        KINDS[cls.kind] = cls

    @staticmethod
    def load(parts: dict[str, Any], key: str) -> Model:
        """Rebuild a model of any kind from what `dump` gave."""
        kind = parts.get("kind")
        version = parts.get("version", 0)
        if kind not in KINDS or version > KINDS[kind].version:
            raise ValueError(
                f"uns[{key!r}] holds a model of kind {kind!r}, version {version}, which this hypercell does not know. "
                "Upgrade hypercell."
            )
        return KINDS[kind].read(parts)

    def dump(self) -> dict[str, Any]:
        """Give arrays, strings and scalars."""
        return {"kind": self.kind, "version": self.version} | self.parts()

    def parts(self) -> dict[str, Any]:
        """Name what has to be stored."""
        return {}

    @classmethod
    def read(cls, parts: dict[str, Any]) -> Self:
        """Invert `parts`."""
        return cls()

    def explains(self, source: np.ndarray, result: np.ndarray) -> np.ndarray:
        """Tell, for a `row_wise` model, which rows of the result it gives from those of the source."""
        raise NotImplementedError

    @abstractmethod
    def extend(self, new: Newcomers) -> Extension:
        """Give new cells their part of the result."""


def coincide(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Tell which rows of two arrays of Lorentz coordinates are the same points."""
    gaps, lengths = (np.linalg.norm(v[:, 1:], axis=1) for v in (x - y, y))
    return gaps <= PRECISION * (lengths + np.median(lengths)) + 1e-9
