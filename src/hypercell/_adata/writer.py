"""The one writer, and the check that it will overwrite nothing of the user's."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from hypercell._adata.columns import read_column
from hypercell._adata.labels import Labels
from hypercell._adata.models import LEAVES
from hypercell._adata.options import as_list
from hypercell._adata.records import (
    ABUNDANCE,
    ADOPTED,
    ALIGNMENT,
    EMBEDDING,
    EXPRESSION,
    LINEAGE,
    MAP,
    POPULATIONS,
    PROTOTYPES,
    PSEUDOTIME,
    STEPS,
    TIMED,
    Record,
    is_record,
)
from hypercell._adata.table import Table
from hypercell._adata.values import on_hyperboloid

if TYPE_CHECKING:
    from anndata import AnnData

DEFAULTS = STEPS | {PSEUDOTIME: TIMED}  # each default key, with its step
ORPHANS = "hypercell_orphans"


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
    if step == STEPS[POPULATIONS]:
        return [key, key + LEAVES], []
    if step == STEPS[ABUNDANCE]:
        return [f"{key}_change", f"{key}_fdr"], []
    if step == TIMED:
        return [key], []
    return [], [key] * (step not in ("tl.project", STEPS[EXPRESSION]))


def _are_unnamed_populations(adata: AnnData, key: str) -> bool:
    """Tell whether a column still holds the tree's own populations, and no names or labels that the user has added.

    The tree's populations are numbered. Trees stored by version 0.3 spelled them with the letters a and b.
    """
    labels, leaves = (Labels.of(read_column(adata, name)) for name in (key, key + LEAVES))
    return leaves.nests_in(labels) and all(re.fullmatch(r"\d+|[ab]+|root", name) for name in labels.names)


def _has_our_form(adata: AnnData, step: str, key: str) -> bool:
    """Tell whether what lies under a key looks as that step leaves it."""
    if step in (STEPS[EMBEDDING], STEPS[ALIGNMENT], ADOPTED):
        return key in adata.obsm and on_hyperboloid(Table.of(adata.obsm[key]).glimpse(20))
    if step == STEPS[MAP]:
        return key in adata.obsm and bool((np.linalg.norm(Table.of(adata.obsm[key]).glimpse(), axis=1) < 1).all())
    if step == STEPS[EXPRESSION]:  # This step writes nothing but its record.
        return False
    if step in (STEPS[POPULATIONS], STEPS[ABUNDANCE]) and not set(_outputs(step, key)[0]) <= set(adata.obs.columns):
        return False
    if key not in adata.obs.columns:
        return step == STEPS[ABUNDANCE]
    column = read_column(adata, key).dropna().drop_duplicates()
    if step == TIMED:
        return column.dtype.kind == "f" and bool(column.between(0, 1 + 1e-6).all())
    if step == STEPS[POPULATIONS]:
        return _are_unnamed_populations(adata, key)
    if step == STEPS[LINEAGE]:
        return f"{key}_time" in adata.obs.columns and f"{key}_fates" in adata.obsm
    return all(isinstance(name, str) and name.isdigit() for name in column.unique())


def _orphans(adata: AnnData) -> list[str]:
    """List the results that have lost their records, as `concat` leaves them.

    Only Lorentz coordinates show that this has happened. Rerunning their step hides it, so `write` notes the rest.
    """
    lost = [
        key for key, step in DEFAULTS.items() if not is_record(adata.uns.get(key)) and _has_our_form(adata, step, key)
    ]
    joined = EMBEDDING in lost or ALIGNMENT in lost
    return [key for key in lost if joined or key in as_list(adata.uns.get(ORPHANS))]


def claim(adata: AnnData, key: str, step: str, *, source: str = "") -> None:
    """Refuse, before any work, a key that could not be saved or that would overwrite something else."""
    require_writable(adata)
    if not isinstance(key, str) or not key or "/" in key:
        raise ValueError(f"`key_added` must be a name without '/', not {key!r}.")
    if source == f"obsm/{key}":
        raise ValueError(f"obsm[{key!r}] is the input, and the result would overwrite it. Choose another `key_added`.")
    entry = adata.uns.get(key)
    earlier = str(np.asarray(entry["step"])) if is_record(entry) else DEFAULTS[key] if key in _orphans(adata) else None
    columns, arrays = _outputs(earlier, key) if earlier else ([], [])
    if earlier in (STEPS[PROTOTYPES], STEPS[POPULATIONS], TIMED) and not _has_our_form(adata, earlier, key):
        columns = columns[1:]  # the user has put a column of their own in the place of ours
    new_columns, new_arrays = _outputs(step, key)
    taken = [f"uns[{key!r}]"] * (key in adata.uns and not is_record(entry))
    taken += [f"obs[{name!r}]" for name in new_columns if name in adata.obs.columns and name not in columns]
    taken += [f"obsm[{name!r}]" for name in new_arrays if name in adata.obsm and name not in arrays]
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
    if orphans := [key for key in _orphans(adata) if key not in slots.get("uns", ())]:
        adata.uns[ORPHANS] = np.array(orphans, object)
    else:
        adata.uns.pop(ORPHANS, None)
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
