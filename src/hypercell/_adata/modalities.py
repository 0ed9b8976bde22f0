"""Reading the sides of a study with several modalities: their links, features and cells."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import anndata
import numpy as np
import pandas as pd
from anndata import AnnData

from hypercell._adata.genes import locate, read_var
from hypercell._adata.options import as_list, listing
from hypercell._adata.slots import read_table
from hypercell._adata.table import Table
from hypercell._adata.values import check_finite, look_raw

MODALITY = "modality"
MOST_FEATURES = 2000  # besides the linked ones
LEAST_CELLS = 50

Link = Sequence[str | Sequence[str] | None]


def read_sides(sides: Any) -> dict[str, AnnData]:
    """Read a dict of AnnData objects, or a MuData."""
    sides = getattr(sides, "mod", sides)
    if not isinstance(sides, Mapping) or not all(isinstance(side, AnnData) for side in sides.values()):
        raise TypeError("Pass a MuData, or a dict of AnnData objects such as {'rna': rna, 'protein': protein}.")
    if len(sides) < 2:
        raise ValueError(f"There must be two modalities or more, not {len(sides)}.")
    for name, side in sides.items():
        if side.n_obs < LEAST_CELLS or side.n_vars < 2:
            raise ValueError(f"{name!r} has shape {side.shape}, and needs {LEAST_CELLS} cells and 2 features.")
    return {str(name): side for name, side in sides.items()}


def read_links(sides: dict[str, AnnData], links: Sequence[Link] | None) -> list[list[list[str]]]:
    """Give each link's features on each side. By default, features of one name are linked."""
    if links is None:
        counts = Counter(name for side in sides.values() for name in side.var_names.unique())
        shared = [name for name, count in counts.items() if count > 1]
        links = [[name if name in side.var_names else None for side in sides.values()] for name in shared]
    links = links.to_numpy().tolist() if isinstance(links, pd.DataFrame) else list(links)
    for link in links:
        if isinstance(link, str) or len(link) != len(sides):
            raise ValueError(f"A link names a feature, a list or None for each of {listing(sides)}, unlike {link!r}.")
    return [[as_list(entry) for entry in link] for link in links]


@dataclass(frozen=True)
class Features:
    """The columns of a side that count, and which of them each link adds up."""

    name: str
    cells: pd.Index
    table: Table
    columns: np.ndarray
    links: np.ndarray

    @classmethod
    def of(cls, name: str, side: AnnData, links: list[list[str]]) -> Features:
        """Keep the linked features, and the highly variable ones or else those of most variance."""
        table = read_table(side, "X")
        wanted = pd.Index([feature for link in links for feature in link], dtype=object)
        places = locate(wanted, side.var_names, repr(name))
        if (missing := places < 0).any():
            raise KeyError(f"{name!r} has no feature {listing(wanted[missing])}. A link follows the modalities' order.")
        some = np.nan_to_num(table.glimpse(), posinf=0, neginf=0)
        if look_raw(some):
            raise ValueError(f".X of {name!r} looks raw. Run sc.pp.normalize_total and sc.pp.log1p, or pp.arcsinh.")
        if not np.ptp(some, axis=0).any():
            raise ValueError(f"The cells of {name!r} are all identical.")
        variable = np.asarray(read_var(side).get("highly_variable", True), bool)
        spread = some.var(0) * variable
        columns = np.union1d(np.argsort(-spread)[: min(MOST_FEATURES, np.count_nonzero(spread))], places)
        marks = np.zeros((len(columns), len(links)))
        link_of = np.repeat(np.arange(len(links)), [len(link) for link in links])
        marks[np.searchsorted(columns, places), link_of] = 1
        return cls(name, side.obs_names, table, columns, marks)

    def check(self, values: np.ndarray, rows: np.ndarray | slice) -> None:
        """Refuse NaN and infinity in what came of some rows. That spares a pass over the whole matrix."""
        check_finite(Table(values), self.cells[rows], f".X of {self.name!r}")

    def read(self, rows: np.ndarray) -> np.ndarray:
        """Read some cells' features."""
        values = self.table.take(rows, self.columns)
        self.check(values, rows)
        return values


def join_cells(sides: dict[str, AnnData]) -> AnnData:
    """List all cells with their columns. If two have one name, each name gets its modality as a suffix."""
    frames = {n: s.obs.copy() if isinstance(s.obs, pd.DataFrame) else s.obs.to_memory() for n, s in sides.items()}
    for name, obs in frames.items():
        if MODALITY in obs.columns and (obs.pop(MODALITY) != name).any():
            raise ValueError(f"{name!r} has a column {MODALITY!r} of its own, which the result needs. Rename it.")
    repeated = pd.Index(np.concatenate([obs.index for obs in frames.values()])).has_duplicates
    cells = {name: AnnData(obs=obs) for name, obs in frames.items()}
    joined = anndata.concat(cells, join="outer", label=MODALITY, index_unique="-" if repeated else None)
    joined.strings_to_categoricals()
    return joined
