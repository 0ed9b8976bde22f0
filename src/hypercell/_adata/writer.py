"""The one writer, and the check that it will overwrite nothing of the user's."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from hypercell._adata.columns import read_labels
from hypercell._adata.records import (
    ADOPTED,
    ALIGNMENT,
    EMBEDDING,
    LINEAGE,
    PROTOTYPES,
    PSEUDOTIME,
    STEPS,
    TIMED,
    Record,
    is_record,
)

if TYPE_CHECKING:
    from anndata import AnnData


def require_writable(adata: AnnData) -> None:
    """Refuse a view of a backed file, which anndata cannot turn into a copy."""
    if adata.is_view and adata.isbacked:
        raise ValueError("A view of a backed file cannot hold results. Use adata.to_memory() first.")


def _outputs(step: str, key: str) -> tuple[list[str], list[str]]:
    """List the keys of `.obs` and of `.obsm` that a step writes."""
    if step == STEPS[PROTOTYPES]:
        return [key], [f"{key}_plan"]
    if step == STEPS[LINEAGE]:
        return [key, f"{key}_time"], [f"{key}_fates"]
    if step == TIMED:
        return [key], []
    return [], [key] * (step != "tl.project")


def _is_orphan(adata: AnnData, step: str, key: str) -> bool:
    """Recognise a result under its default key that has lost its record, as after `concat`."""
    if step == STEPS[PROTOTYPES]:
        return key == PROTOTYPES and key in adata.obs.columns and all(map(str.isdigit, read_labels(adata, key).names))
    if step == STEPS[LINEAGE]:
        return key == LINEAGE and f"{key}_time" in adata.obs.columns and f"{key}_fates" in adata.obsm
    return (step, key) in ((STEPS.get(key), key), (ADOPTED, EMBEDDING), (ADOPTED, ALIGNMENT), (TIMED, PSEUDOTIME))


def claim(adata: AnnData, key: str, step: str, *, source: str = "") -> None:
    """Refuse, before any work, a key that could not be saved or that would overwrite something else."""
    require_writable(adata)
    if not isinstance(key, str) or not key or "/" in key:
        raise ValueError(f"`key_added` must be a name without '/', not {key!r}.")
    if source == f"obsm/{key}":
        raise ValueError(f"obsm[{key!r}] is the input, and the result would overwrite it. Choose another `key_added`.")
    entry = adata.uns.get(key)
    earlier = _outputs(str(np.asarray(entry["step"])), key) if is_record(entry) else ([], [])
    slots = zip(("obs", "obsm"), (adata.obs.columns, adata.obsm), _outputs(step, key), earlier, strict=True)
    taken = [
        f"{slot}[{name!r}]"
        for slot, present, new, ours in slots
        for name in new
        if name in present and name not in ours
    ]
    taken = (
        [f"uns[{key!r}]"]
        if key in adata.uns and not is_record(entry)
        else []
        if _is_orphan(adata, step, key)
        else taken
    )
    if taken:
        raise ValueError(
            f"{taken[0]} holds something that hypercell did not write, or has no record of. "
            "Rename or delete it, or choose another `key_added`."
        )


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
