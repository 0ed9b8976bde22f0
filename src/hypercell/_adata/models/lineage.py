"""A lineage: times, fates and branches."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from hypercell._adata.models.base import Extension, Model, Newcomers
from hypercell._adata.table import Table
from hypercell._core.lineage import Course, Lineage

# Version 1 had no `committed`.
STORED = ("center", "matrix", "nodes", "softness", "times", "fates", "routes", "forks", "committed")


@dataclass(frozen=True)
class Branching(Model):
    """The fitted lineage, and the names of its branches."""

    kind, version = "lineage", 2
    lineage: Lineage
    branches: np.ndarray

    def parts(self) -> dict[str, Any]:
        return {name: getattr(self.lineage, name) for name in STORED} | {"branches": self.branches}

    @classmethod
    def read(cls, parts: dict[str, Any]) -> Self:
        return cls(Lineage(**{name: parts[name] for name in STORED if name in parts}), parts["branches"])

    @property
    def routes(self) -> dict[str, list[str]]:
        """For each fate, the branches from the root to it."""
        routes = [list(self.branches[route[route >= 0]]) for route in self.lineage.routes]
        return {route[-1]: route for route in routes}

    def follow(self, table: Table, skipped: np.ndarray | bool = False) -> Extension:
        """Give cells their place in the lineage, except the `skipped` ones."""
        columns = np.asarray(table.apply(Lineage.apply, self.lineage, 2 + len(self.lineage.routes)).values)
        columns[skipped] = np.nan
        course = Course.of(columns)
        obs = {"": pd.Categorical.from_codes(course.branch, pd.Index(list(self.branches))), "_time": course.time}
        return Extension(self, obs=obs, obsm={"_fates": pd.DataFrame(course.fates, columns=list(self.routes))})

    def extend(self, new: Newcomers) -> Extension:
        return self.follow(new.aligned(), new.uncovered())
