"""What a tool stores in `.uns`."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from hypercell._adata import format_1
from hypercell._adata.models import Model
from hypercell._adata.slots import require_anndata

if TYPE_CHECKING:
    from anndata import AnnData

FORMAT = 2
EMBEDDING, ALIGNMENT, MAP, PROTOTYPES = "X_lorentz", "X_lorentz_hpa", "X_poincare", "prototype"  # the default keys
LINEAGE, POPULATIONS, ABUNDANCE, EXPRESSION = "lineage", "population", "abundance", "expression"
STEPS = {
    EMBEDDING: "tl.hyperbolic_embed",
    ALIGNMENT: "tl.hpa_align",
    MAP: "tl.poincare_map",
    PROTOTYPES: "tl.distr_reduction",
    LINEAGE: "tl.lineage",
    POPULATIONS: "tl.hierarchy",
    ABUNDANCE: "tl.abundance",
    EXPRESSION: "tl.expression",
}
PROJECTION, NOVELTY = "projection", "novelty"  # the record of `tl.project`, and its column
REFERENCE = "reference"  # the record of `get.reference`
PSEUDOTIME = "hyperbolic_pseudotime"
ADOPTED, TIMED = "pp.to_lorentz", "tl.pseudotime"


@dataclass(frozen=True)
class Origin:
    """The matrix that a result was computed from: its slot, such as "obsm/X_pca", and how to recognise it."""

    slot: str
    width: int
    n_cells: int | None = None
    run: str | None = None  # that wrote it, if it is one of our results
    hashes: np.ndarray | None = None  # of its rows, sorted, if it is the user's
    ceiling: int | None = None  # only the hashes up to this were kept
    unaligned: bool | None = None  # it was read by default, for want of an alignment


@dataclass(frozen=True)
class Record:
    """How a result was made, and what is needed to extend it to new cells."""

    step: str  # the public function that made it
    params: dict[str, Any]
    origin: Origin | None
    model: Model
    run: str  # the same for the same input and options, and otherwise not
    results: dict[str, Any] = field(default_factory=dict)  # for users to read, so stored at the top level

    def stored(self) -> dict[str, Any]:
        """Give the form for `.uns`: arrays, strings and scalars, and their number, to notice a loss."""
        parts: dict[str, Any] = {"params": self.params, "model": self.model.dump()}
        parts["source"] = vars(self.origin) if self.origin else {}
        parts = {name: {k: v for k, v in part.items() if v is not None} for name, part in parts.items()}
        parts |= {"run": self.run} | self.results
        return {"format": FORMAT, "step": self.step, "n_parts": _count(parts), **parts}


def name_run(*things: Any) -> str:
    """Name a run after what determines its result."""
    digest = hashlib.sha1(usedforsecurity=False)
    for thing in things:
        for part in thing.values() if isinstance(thing, dict) else [thing]:
            array = np.asarray(part)
            digest.update(array.tobytes() if array.dtype.kind in "fiub" else str(array.tolist()).encode())
    return digest.hexdigest()[:16]


def _count(parts: Mapping[str, Any]) -> int:
    return sum(_count(part) if isinstance(part, Mapping) else 1 for part in parts.values())


def _plain(value: Any) -> Any:
    """Give a stored value one form, whether it was just made, or read from h5ad or zarr, or read lazily."""
    if isinstance(value, Mapping):
        return {name: _plain(part) for name, part in value.items()}
    array = np.asarray(value)
    if array.ndim == 0:
        return array.item()
    # Text comes back as Python strings from h5ad, but in NumPy's own string types from zarr.
    return array.astype(object) if array.dtype.kind in "UT" else array


def is_record(entry: Any) -> bool:
    """Tell our entries in `.uns` from those of others."""
    return isinstance(entry, Mapping) and "format" in entry and "step" in entry


def find_record(adata: AnnData, key: str) -> Record | None:
    """Read a result's record. One that has lost parts, as `concat` with `uns_merge` leaves it, counts as none."""
    require_anndata(adata)
    if not is_record(adata.uns.get(key)):
        return None
    parts = _plain(adata.uns[key])
    if (found := parts.pop("format")) > FORMAT:
        raise ValueError(
            f"uns[{key!r}] has format {found}, and this hypercell reads up to {FORMAT}. Upgrade hypercell."
        )
    step = parts.pop("step")
    n_parts = parts.pop("n_parts", np.inf)
    if _count(parts) < n_parts:
        return None
    parts = format_1.upgraded(step, parts, adata.n_obs) if found == 1 else parts
    source = parts.pop("source", None)
    model = Model.load(parts.pop("model"), key)
    return Record(step, parts.pop("params", {}), Origin(**source) if source else None, model, parts.pop("run"), parts)
