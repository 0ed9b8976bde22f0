from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from hypercell import geometry
from hypercell._adata.columns import Labels, read_batches, read_classes, read_prototypes
from hypercell._adata.options import Seed, as_list, as_seed
from hypercell._adata.reader import read, slot_of, staleness
from hypercell._adata.records import (
    ADOPTED,
    ALIGNMENT,
    EMBEDDING,
    MAP,
    PROTOTYPES,
    STEPS,
    Record,
    claim,
    find_record,
    write,
)
from hypercell._backend import session
from hypercell.tl._guides import Guides
from hypercell.tl._replay import Replay

if TYPE_CHECKING:
    from anndata import AnnData

SPACES = [STEPS[ALIGNMENT], ADOPTED, STEPS[EMBEDDING], STEPS[MAP]]  # labels are transferred in the first there is


def _results(reference: AnnData) -> dict[str, Record]:
    """List the reference's results. None may be stale, or have lost its record."""
    records = {key: record for key in reference.uns if (record := find_record(reference, key))}
    records = {key: record for key, record in records.items() if key in reference.obsm or key in reference.obs.columns}
    for key in STEPS.keys() & reference.obsm.keys() - records.keys():
        read(reference, slot_of(key))
    if not records:
        raise ValueError(f"The reference has no result to project on to. Run {STEPS[EMBEDDING]} on it first.")
    for key in records:
        if problem := staleness(reference, key):
            raise ValueError(f"In the reference, {problem}, or delete uns[{key!r}] and that result.")
        if "projected" in records[key].params:
            raise ValueError(f"The reference's {key!r} was itself projected. Project on to the original reference.")
    return records


def _transfer(replay: Replay, slot: str, labels: Labels) -> tuple[Any, np.ndarray]:
    """Let the nearest labelled cells vote."""
    if len(known := np.flatnonzero(labels.codes >= 0)) == len(labels.codes):
        return replay.guides(slot).vote(labels)
    return Guides.of(replay.table(slot), read(replay.reference, slot), known).vote(labels[known])


@session()
def project(
    query: AnnData,
    reference: AnnData,
    *,
    batch_key: str | None = None,
    labels: str | Sequence[str] | None = None,
    rng: Seed = 0,
) -> None:
    """Place new cells in every result that a reference holds. The reference does not change.

    Writes to the query, under the reference's keys: the embedding, the alignment, the map and the prototypes.
    Each label goes to `obs[label + "_predicted"]`, with the share of the neighbours' vote in
    `obs[label + "_confidence"]`. A Dask query gives lazy coordinates.

    Parameters
    ----------
    query
        The new cells, prepared as the reference's were. Variables are matched by name, and the reference's PCA is
        applied from its loadings.
    reference
        Cells with results, perhaps reloaded from a file.
    batch_key
        The query's batches. By default the reference's column if the query has it, and otherwise one new batch.
        A batch with the name of one of the reference's **is** that batch, and takes its stored map.
        New batches are aligned to the reference.
    labels
        Columns of `reference.obs` to transfer.
    rng
        A seed or generator.

    Examples
    --------
    >>> query = hc.datasets.tree(200, n_batches=1)
    >>> query.obs["batch"] = "new"
    >>> hc.tl.project(query, adata, labels="branch")
    >>> query.obsm["X_poincare"].shape
    (200, 2)
    """
    if query is reference:
        raise ValueError("The query is the reference itself, which has to stay as it is. Pass a copy.")
    records, wanted = _results(reference), {name: read_classes(reference, name) for name in as_list(labels)}
    if batch_key is not None:
        read_batches(query, batch_key)
    for key in records:
        claim(query, key)
    spaces = [key for key, record in records.items() if record.step in SPACES]
    spaces.sort(key=lambda key: (SPACES.index(records[key].step), key not in STEPS, key))
    if wanted and not spaces:
        raise ValueError(f"Labels are transferred in an embedding. Run {STEPS[EMBEDDING]} on the reference first.")

    replay, obsm, obs = Replay(query, reference, batch_key, as_seed(rng)), {}, {}
    for key, record in records.items():
        if record.step == STEPS[PROTOTYPES] and record.origin:
            obs[key] = replay.guides(record.origin.slot).vote(read_prototypes(reference, key).cells)[0]
            replay.remember(key, record)
        elif record.step == STEPS[MAP]:
            obsm[key] = replay.table(slot_of(key)).map(geometry.to_ball, record.params["n_comps"]).values
        else:
            obsm[key] = replay.table(slot_of(key)).values
    for name, theirs in wanted.items():
        obs[f"{name}_predicted"], obs[f"{name}_confidence"] = _transfer(replay, slot_of(spaces[0]), theirs)
    write(query, obsm=obsm, obs=obs, uns=replay.records)
