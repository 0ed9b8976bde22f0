"""What a tool stores in `.uns`, and the one writer."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from hypercell._adata.table import Table

if TYPE_CHECKING:
    from anndata import AnnData

Model = TypeVar("Model")

FORMAT = 1
SKETCH = 1024  # the least row hashes of a source are kept: a sample that subsetting and reordering leave valid
STRANGERS = 0.005  # share of that sample that may be new, as rounding changes a few rows
EMBEDDING, ALIGNMENT, MAP, PROTOTYPES = "X_lorentz", "X_lorentz_hpa", "X_poincare", "prototype"  # the default keys
STEPS = {
    EMBEDDING: "tl.hyperbolic_embed",
    ALIGNMENT: "tl.hpa_align",
    MAP: "tl.poincare_map",
    PROTOTYPES: "tl.distr_reduction",
}
ADOPTED = "pp.to_lorentz"


@dataclass(frozen=True)
class Origin:
    """The matrix that a result was computed from: its slot, such as "obsm/X_pca", and a sketch of its rows."""

    slot: str
    width: int
    sketch: np.ndarray

    @classmethod
    def of(cls, slot: str, table: Table) -> Origin:
        """Describe a matrix."""
        return cls(slot, table.shape[1], np.unique(table.hashes)[: SKETCH + 1].astype(np.int64))

    def covers(self, table: Table) -> bool:
        """Tell whether the rows of `table` were all in the matrix."""
        hashes = table.hashes[table.hashes <= (self.sketch[-1] if len(self.sketch) > SKETCH else np.inf)]
        return table.shape[1] == self.width and (~np.isin(hashes, self.sketch)).sum() <= STRANGERS * len(hashes)


@dataclass(frozen=True)
class Record:
    """How a result was made, and what is needed to extend it to new cells."""

    step: str  # the public function that made it
    params: dict[str, Any]
    origin: Origin | None
    model: dict[str, Any] = field(default_factory=dict)
    results: dict[str, Any] = field(default_factory=dict)  # for users to read, so stored at the top level

    def fitted(self, kind: type[Model]) -> Model:
        """Rebuild the dataclass whose fields are in `model`."""
        return kind(**{part.name: self.model[part.name] for part in fields(kind)})  # type: ignore[arg-type]

    def stored(self) -> dict[str, Any]:
        """Give the form for `.uns`: arrays, strings and scalars, and their number, to notice a loss."""
        parts = {"params": self.params, "model": self.model, "source": vars(self.origin) if self.origin else {}}
        parts = {name: {k: v for k, v in part.items() if v is not None} for name, part in parts.items()}
        return {"format": FORMAT, "step": self.step, "n_parts": _count(parts | self.results), **parts, **self.results}


def _count(parts: Mapping[str, Any]) -> int:
    return sum(_count(part) if isinstance(part, Mapping) else 1 for part in parts.values())


def _plain(value: Any) -> Any:
    """Undo what saving and lazy reading do to values."""
    if isinstance(value, Mapping):
        return {name: _plain(part) for name, part in value.items()}
    array = np.asarray(value)
    return array.item() if array.ndim == 0 else array


def is_record(entry: Any) -> bool:
    """Tell our entries in `.uns` from those of others."""
    return isinstance(entry, Mapping) and "format" in entry and "step" in entry


def find_record(adata: AnnData, key: str) -> Record | None:
    """Read a result's record. One that has lost parts, as `concat` with `uns_merge` leaves it, counts as none."""
    if not is_record(adata.uns.get(key)):
        return None
    parts = _plain(adata.uns[key])
    if (found := parts.pop("format")) > FORMAT:
        raise ValueError(
            f"uns[{key!r}] has format {found}, and this hypercell reads up to {FORMAT}. Upgrade hypercell."
        )
    step, n_parts = parts.pop("step"), parts.pop("n_parts", np.inf)
    if _count(parts) < n_parts:
        return None
    source = parts.pop("source", None)
    return Record(step, parts.pop("params", {}), Origin(**source) if source else None, parts.pop("model", {}), parts)


def claim(adata: AnnData, key: str, *, source: str = "") -> None:
    """Refuse, before any work, a key that could not be saved or that would overwrite something else."""
    if not isinstance(key, str) or not key or "/" in key:
        raise ValueError(f"`key_added` must be a name without '/', not {key!r}.")
    if source == f"obsm/{key}":
        raise ValueError(f"obsm[{key!r}] is the input, and the result would overwrite it. Choose another `key_added`.")
    if key in adata.uns and not is_record(adata.uns[key]):
        raise ValueError(f"uns[{key!r}] holds something that hypercell did not write. Choose another `key_added`.")


def write(adata: AnnData, *, drop: tuple[str, ...] = (), **slots: Mapping[Any, Any]) -> None:
    """Store finished results, as in `write(adata, obsm={...}, uns={...})`, and `drop` outdated keys of `.obsm`.

    The layer None is `.X`.
    """
    if adata.is_view:
        adata.uns = dict(adata.uns)  # makes the view a copy, so that nothing reaches its parent
    for key in drop:
        adata.obsm.pop(key, None)
    for slot, entries in slots.items():
        for key, value in entries.items():
            if slot == "obs":
                adata.uns.pop(f"{key}_colors", None)
            if slot == "layers" and key is None:
                adata.X = value
            else:
                getattr(adata, slot)[key] = value.stored() if isinstance(value, Record) else value
