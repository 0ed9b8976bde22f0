"""Reading `.obs`: labels, batches, masks, roots and prototypes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from hypercell import geometry
from hypercell._adata.design import Design
from hypercell._adata.labels import Labels
from hypercell._adata.models import Branching
from hypercell._adata.options import as_list, is_group, listing, whole
from hypercell._adata.records import LINEAGE, PROTOTYPES, STEPS, Record, find_record
from hypercell._adata.staleness import require_fresh

if TYPE_CHECKING:
    from anndata import AnnData

type Cells = str | int | tuple[str, Any]  # a cell's name or position, or (column, group)

FEW_BATCHES, FEW_CELLS = 20, 10  # more batches than the first, of fewer cells each than the second, are barcodes
MAX_NUMBERED = 1000  # more distinct numbers than this are a measurement


def read_column(adata: AnnData, key: str) -> pd.Series:
    """Find a column of `.obs`, and load it if it is lazy."""
    if not isinstance(key, str) or key not in adata.obs.columns:
        raise KeyError(f"There is no obs[{key!r}]. obs has {listing(adata.obs.columns)}.")
    return adata.obs[key] if isinstance(adata.obs, pd.DataFrame) else adata.obs[[key]].to_memory()[key]


def read_labels(adata: AnnData, key: str) -> Labels:
    """Read labels, of which some but not all may be missing."""
    if not len(labels := Labels.of(read_column(adata, key))):
        raise ValueError(f"obs[{key!r}] has no labels: all are missing.")
    return labels


def read_classes(adata: AnnData, key: str) -> Labels:
    """Read labels that results are scored against."""
    if len(labels := read_labels(adata, key)) > MAX_NUMBERED:
        raise ValueError(f"obs[{key!r}] has {len(labels)} values, like barcodes or a measurement. Pass cell types.")
    return labels


def read_palette(adata: AnnData, key: str) -> list[str]:
    """Read the colours that scanpy keeps for a column, for the categories that have cells."""
    colors = np.asarray(adata.uns.get(f"{key}_colors", []))
    if not len(colors) or key not in adata.obs.columns:
        return []
    values = pd.Categorical(read_column(adata, key))
    return colors[np.unique(values.codes[values.codes >= 0])].tolist() if len(colors) >= len(values.categories) else []


def read_batches(adata: AnnData, key: str | Sequence[str]) -> Labels:
    """Read a column that puts every cell in one of a sensible number of groups, or the combinations of several."""
    if not isinstance(key, str):
        if not (keys := as_list(key)):
            raise ValueError("`batch_key` names no column.")
        return Labels.crossed([read_batches(adata, name) for name in dict.fromkeys(keys)])
    column = read_column(adata, key)
    n_values = column.nunique()
    numbers = column.dropna().to_numpy() if column.dtype.kind in "fiu" else np.zeros(0)
    if n_values > FEW_BATCHES and (
        n_values * FEW_CELLS > len(column) or (numbers % 1).any() or (len(numbers) and n_values > MAX_NUMBERED)
    ):
        raise ValueError(
            f"obs[{key!r}] has {n_values} values for {len(column)} cells, like barcodes or a measurement. "
            "Pass the column that names each cell's sample or run."
        )
    batches = Labels.of(column)
    blank = np.array([*(name.strip() in ("", "nan") for name in batches.names), True])
    if len(missing := np.flatnonzero(blank[batches.codes])):
        raise ValueError(
            f"obs[{key!r}] is missing for {len(missing)} cell(s), first for {adata.obs_names[missing[0]]!r}. "
            "Label or remove them."
        )
    return batches


def read_fitted_batches(adata: AnnData, record: Record) -> Labels:
    """Read the batches of an alignment, coded as its model has them."""
    keys = as_list(record.params["batch_key"])
    names = record.model.parts()["batches"]
    found = read_batches(adata, keys) if set(keys) <= set(adata.obs.columns) else None
    if found is None or ((places := pd.Index(names).get_indexer(found.names)) < 0).any():
        raise ValueError(f"The batches in {listing(keys)} were renamed or dropped after {record.step}. Restore them.")
    return Labels(places[found.codes], names)


def read_mask(adata: AnnData, mask: Any, option: str) -> np.ndarray:
    """Read a choice of cells: a boolean column's name, (column, group), or a boolean for each cell."""
    if is_group(mask):
        labels = read_labels(adata, mask[0])
        return labels.codes == labels.find(mask[1], mask[0])
    if isinstance(mask, pd.Series) and not mask.index.equals(adata.obs_names) and mask.index.dtype.kind not in "iu":
        mask = mask.reindex(adata.obs_names)
    values = np.asarray(read_column(adata, mask) if isinstance(mask, str) else mask)
    if values.shape != (adata.n_obs,) or pd.api.types.infer_dtype(values, skipna=False) != "boolean":
        raise ValueError(f"`{option}` must be true or false for each cell, a column of such, or (column, group).")
    return values.astype(bool)


def read_design(
    adata: AnnData, batch_key: str | Sequence[str] | None, keep: str | Sequence[str] | None, fit_on: Any
) -> Design:
    """Read the batches, which are one named "query" if there is no column; the strata; and the controls."""
    batches = Labels.uniform(adata.n_obs, "query") if batch_key is None else read_batches(adata, batch_key)
    columns = [read_batches(adata, key) for key in keys] if len(keys := as_list(batch_key)) > 1 else [batches]
    strata = read_batches(adata, keep) if as_list(keep) and keep is not None else Labels.uniform(adata.n_obs)
    everyone = fit_on is None or fit_on is True
    controls = np.ones(adata.n_obs, bool) if everyone else read_mask(adata, fit_on, "fit_on")
    return Design(batches, columns, strata, controls)


def find_cells(adata: AnnData, cells: Cells, option: str) -> np.ndarray:
    """Find the rows of a cell, given by name or position, or of a (column, group)."""
    if isinstance(cells, Integral):
        return np.array([whole(option, cells, 0, adata.n_obs - 1)])
    if isinstance(cells, tuple):
        return np.flatnonzero(read_mask(adata, cells, option))
    rows = np.flatnonzero(adata.obs_names == cells) if isinstance(cells, str) else np.zeros(0, int)
    if len(rows) > 1:
        raise ValueError(
            f"{len(rows)} cells are named {cells!r}. Run adata.obs_names_make_unique(), or pass a position."
        )
    if not len(rows):
        raise KeyError(f"No cell is named {cells!r}. `{option}` takes a cell's name or position, or (column, group).")
    return rows


@dataclass(frozen=True)
class Prototypes:
    """The prototypes that have cells here, with their positions and medoids."""

    key: str
    cells: Labels
    places: np.ndarray  # of each, in the record's arrays
    record: Record

    @property
    def positions(self) -> np.ndarray:
        """Lorentz coordinates if `hyperbolic`, else Euclidean ones."""
        return self.record.results["positions"][self.places]

    @property
    def hyperbolic(self) -> bool:
        """Whether the positions are Lorentz coordinates."""
        return self.record.params["geometry"] == "hyperbolic"

    @property
    def drawn(self) -> np.ndarray:
        """The positions as they are plotted: in the ball if hyperbolic."""
        return geometry.to_ball(self.positions) if self.hyperbolic else self.positions

    @property
    def sizes(self) -> np.ndarray:
        """The number of cells in each."""
        return np.bincount(self.cells.codes)


def read_prototypes(adata: AnnData, key: str | None) -> Prototypes:
    """Read the prototypes asked for, or else the default ones unless they are stale."""
    name = key or PROTOTYPES
    record = find_record(adata, name)
    if record is None or record.step != STEPS[PROTOTYPES] or name not in adata.obs.columns:
        raise KeyError(
            f"There is no obs[{name!r}] with its record in .uns. Run {STEPS[PROTOTYPES]}; after concat, again."
        )
    if key is None:
        require_fresh(adata, name, "key")
    cells = read_labels(adata, name)
    places = pd.Index(record.results["names"]).get_indexer(cells.names)
    if (places < 0).any() or (cells.codes < 0).any():
        raise ValueError(f"obs[{name!r}] has missing or renamed prototypes. Run {STEPS[PROTOTYPES]} again.")
    return Prototypes(name, cells, places, record)


def read_lineage(adata: AnnData, key: str | None) -> tuple[Branching, np.ndarray, np.ndarray]:
    """Read the lineage asked for, or else the default one unless it is stale, with each cell's branch and time."""
    name = key or LINEAGE
    record = find_record(adata, name)
    if record is None or not isinstance(record.model, Branching) or name not in adata.obs.columns:
        raise KeyError(f"There is no obs[{name!r}] with its record in .uns. Run {STEPS[LINEAGE]}; after concat, again.")
    if key is None:
        require_fresh(adata, name, "key")
    cells = read_labels(adata, name)
    if ((places := pd.Index(record.model.branches).get_indexer(cells.names)) < 0).any():
        raise ValueError(f"obs[{name!r}] has renamed branches. To name fates, pass `tips` to {STEPS[LINEAGE]}.")
    return record.model, np.append(places, -1)[cells.codes], read_column(adata, f"{name}_time").to_numpy(float)
