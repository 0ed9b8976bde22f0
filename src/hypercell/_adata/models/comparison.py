"""The stored model of a comparison between samples."""

from __future__ import annotations

from dataclasses import dataclass

from hypercell._adata.models.base import Extension, Model, Newcomers


@dataclass(frozen=True)
class Comparison(Model):
    """Marks a record as a table of tests. A change to the table's layout needs a new `version` of this class."""

    kind = "comparison"

    def extend(self, new: Newcomers) -> Extension:
        """Give new cells nothing, because a test speaks only of the samples that it compared."""
        return Extension(self)
