"""The one reader: which matrix a tool works on, and whether it is fit for that."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from hypercell import geometry
from hypercell._adata.genes import read_var
from hypercell._adata.models import Model
from hypercell._adata.options import listing
from hypercell._adata.records import ADOPTED, ALIGNMENT, EMBEDDING, MAP, STEPS, Origin, Record, find_record, name_run
from hypercell._adata.slots import read_table, require_anndata, slot_of, spelled
from hypercell._adata.staleness import require_fresh
from hypercell._adata.table import Table, dense
from hypercell._adata.values import check_finite, check_transformed, on_hyperboloid
from hypercell._backend import to_device
from hypercell._core.cloud import Cloud

if TYPE_CHECKING:
    from anndata import AnnData

PCA_KEYS = ("X_pca", "pca")  # the second is scanpy 2's
MAX_VARIABLES = 100  # more are not read from .X unasked


@dataclass(frozen=True)
class Source:
    """A checked matrix. If it has a record it is one of ours, and then the table holds Lorentz coordinates."""

    slot: str
    table: Table
    record: Record | None = None
    unaligned: bool | None = None  # it stands in for an alignment that there is not yet

    @property
    def hyperbolic(self) -> bool:
        """Whether the coordinates are Lorentz's."""
        return self.record is not None

    def recorded(self, step: str, params: dict[str, Any], model: Model, **results: Any) -> Record:
        """Make the record of a result that was computed from this matrix."""
        n_cells, width = self.table.shape
        run = self.record.run if self.record else None
        if self.record and self.record.step == STEPS[MAP]:
            width -= 1  # as it is stored
        hashes = None if self.record or (model.row_wise and not self.table.in_memory) else np.sort(self.table.hashes())
        origin = Origin(self.slot, width, n_cells, None if model.row_wise else run, hashes, unaligned=self.unaligned)
        return Record(step, params, origin, model, name_run(step, params, run, np.sort(self.table.key)), results)

    def cloud(self, rows: np.ndarray | None = None) -> Cloud:
        """Hand the matrix, or some of its rows, to the backend."""
        return Cloud(to_device(self.table.load() if rows is None else self.table.take(rows)), self.hyperbolic)


def _lorentz(table: Table, record: Record, slot: str) -> Table:
    """Convert a map, rebuild what was saved in lower precision, and refuse anything else."""
    some = table.glimpse()
    if record.step == STEPS[MAP] and (np.vecdot(some, some) < 1).all():
        return table.map(lambda rows: geometry.from_ball(dense(rows).astype(float)), table.shape[1] + 1)
    if not on_hyperboloid(some):
        raise ValueError(f"{spelled(slot)} does not hold the coordinates that {record.step} writes. Run that again.")
    if table.values.dtype == np.float64 and on_hyperboloid(some, 1e-12):
        return table
    return table.map(lambda rows: geometry.from_space(dense(rows)[:, 1:].astype(float)), table.shape[1])


def read(adata: AnnData, slot: str, columns: np.ndarray | None = None) -> Source:
    """Read a matrix that is finite and in a known geometry, or only the `columns` at these positions."""
    table = read_table(adata, slot) if columns is None else read_table(adata, slot).columns(columns)
    key = slot.removeprefix("obsm/")
    record = find_record(adata, key) if key != slot else None
    check_finite(table, adata.obs_names, spelled(slot))
    source = Source(slot, table, record)
    if record is not None:
        return replace(source, table=_lorentz(table, record, slot))
    if key in (EMBEDDING, ALIGNMENT, MAP) or on_hyperboloid(table.glimpse()):
        raise ValueError(
            f"{spelled(slot)} has no record in .uns, as after concat, so it may mix unrelated frames. Run "
            f"{STEPS.get(key, 'the step that made it')} again or, if all its cells share one frame, {ADOPTED}."
        )
    return source


def _varied(source: Source, adata: AnnData) -> Source:
    if np.ptp(source.table.key) == 0:
        raise ValueError(
            f"All {adata.n_obs} cell(s) in {spelled(source.slot)} are identical to the first, {adata.obs_names[0]!r}."
        )
    return source


def read_features(adata: AnnData, use_rep: str | None, layer: str | None = None) -> Source:
    """Read what was asked for; else the PCA; else `.X`, if it is narrow and looks transformed."""
    require_anndata(adata)
    if use_rep is None and layer is None:
        use_rep = next((key for key in PCA_KEYS if key in adata.obsm), None)
    if use_rep is not None or layer is not None:
        return _varied(read(adata, slot_of(use_rep or "X", layer)), adata)
    if (width := read_table(adata, "X").shape[1]) > MAX_VARIABLES:
        raise ValueError(f".X has {width} variables and there is no PCA. Run sc.pp.pca, or pass use_rep='X'.")
    source = _varied(read(adata, "X"), adata)
    check_transformed(source.table.glimpse(), read_var(adata))
    return source


def read_variables(adata: AnnData, columns: np.ndarray, use_rep: str | None, layer: str | None) -> Source:
    """Read some `columns` of `.X` or of a layer. Unless `.X` was asked for by name, they must look transformed."""
    if use_rep not in (None, "X"):
        raise ValueError(f"`mask_var` selects variables of .X or of a layer, so it cannot go with use_rep={use_rep!r}.")
    source = _varied(read(adata, slot_of("X", layer), columns), adata)
    if use_rep is None and layer is None:
        check_transformed(source.table.glimpse(), read_var(adata).iloc[columns])
    return source


def read_result(adata: AnnData, default: str, use_rep: str | None = None) -> Source:
    """Read one of our results: the one asked for, or else the `default` one unless it is stale."""
    require_anndata(adata)
    if use_rep is None and default not in adata.obsm:
        raise KeyError(f"There is no obsm[{default!r}]. Run {STEPS[default]} first.")
    source = read(adata, slot_of(use_rep or default))
    if not source.hyperbolic:
        raise ValueError(f"{spelled(source.slot)} is Euclidean. Run {STEPS[default]} on it, or adopt it by {ADOPTED}.")
    if use_rep is None:
        require_fresh(adata, default, "use_rep", deep=default != MAP)
    return source


def read_cells(adata: AnnData, use_rep: str | None) -> Source:
    """Read the cells in one shared frame: as asked; else aligned; else embedded; else as the embedding would."""
    require_anndata(adata)
    key = next((key for key in (ALIGNMENT, EMBEDDING) if key in adata.obsm), None)
    source = _varied(read_result(adata, key), adata) if key and use_rep is None else read_features(adata, use_rep)
    return replace(require_one_frame(source), unaligned=(use_rep is None and key != ALIGNMENT) or None)


def require_one_frame(source: Source) -> Source:
    """Refuse an embedding that was made per batch."""
    if source.record and "per_batch" in source.record.params:
        raise ValueError(f"{spelled(source.slot)} was made per batch, so its frames are unrelated. Run tl.hpa_align.")
    return source


def read_map(adata: AnnData, use_rep: str | None) -> tuple[str, np.ndarray, Record]:
    """Read a map: its key, Lorentz coordinates and record."""
    source = read_result(adata, MAP, use_rep)
    if source.record is None or source.record.step != STEPS[MAP]:
        raise ValueError(f"{spelled(source.slot)} is not a map. Run {STEPS[MAP]} first.")
    return use_rep or MAP, source.table.load(), source.record


def read_graph(adata: AnnData, key: str) -> sparse.csr_array:
    """Read a graph of similarities from `.obsp`."""
    if key not in adata.obsp:
        raise KeyError(f"There is no obsp[{key!r}]. Run pp.neighbors. obsp has {listing(adata.obsp)}.")
    if key.endswith("distances"):
        raise ValueError(f"obsp[{key!r}] holds distances, where similarities are due. Pass the connectivities.")
    graph = sparse.csr_array(adata.obsp[key], dtype=float)
    if not (np.isfinite(graph.data).all() and (graph.data >= 0).all() and graph.data.any()):
        raise ValueError(f"obsp[{key!r}] must hold finite similarities, none negative and some positive.")
    return graph
