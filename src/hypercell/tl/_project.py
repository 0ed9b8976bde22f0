from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from hypercell import geometry
from hypercell._adata.columns import read_classes, read_design, read_palette, read_prototypes
from hypercell._adata.guides import Guides
from hypercell._adata.labels import Labels
from hypercell._adata.models import Foreign
from hypercell._adata.options import Seed, as_list, as_seed, as_stored
from hypercell._adata.reader import Source, read
from hypercell._adata.records import (
    ADOPTED,
    ALIGNMENT,
    EMBEDDING,
    MAP,
    NOVELTY,
    PROJECTION,
    PROTOTYPES,
    STEPS,
    TIMED,
    Record,
    find_record,
    name_run,
)
from hypercell._adata.slots import require_anndata, slot_of
from hypercell._adata.staleness import staleness
from hypercell._adata.table import Table
from hypercell._adata.writer import claim, write
from hypercell._backend import session
from hypercell._core.novelty import NOVEL
from hypercell.tl._replay import Replay

if TYPE_CHECKING:
    from anndata import AnnData

SPACES = [STEPS[ALIGNMENT], ADOPTED, STEPS[EMBEDDING]]  # cells are compared in the first there is
CALIBRATION_CELLS, CALIBRATION_POOL = 3000, 30_000  # left out in turn, and voting on them
PRIOR_CELLS = 5.0  # imaginary ones at each of 20 shares


def _results(reference: AnnData) -> dict[str, Record]:
    """List the reference's results. None may be stale, or have lost its record."""
    records = {key: record for key in reference.uns if (record := find_record(reference, key))}
    records = {key: record for key, record in records.items() if record.step != TIMED}
    records = {key: record for key, record in records.items() if key in reference.obsm or key in reference.obs.columns}
    for key in STEPS.keys() & reference.obsm.keys() - records.keys():
        read(reference, slot_of(key))
    if not records:
        raise ValueError(f"The reference has no result to project on to. Run {STEPS[EMBEDDING]} on it first.")
    for key in records:
        if records[key].step == STEPS[PROTOTYPES]:
            read_prototypes(reference, key)
        if problem := staleness(reference, key):
            raise ValueError(f"In the reference, {problem}, or delete uns[{key!r}] and that result.")
        if "projected" in records[key].params:
            raise ValueError(f"The reference's {key!r} was itself projected. Project on to the original reference.")
    return records


def _common_space(records: dict[str, Record]) -> str:
    """Choose the matrix in which new cells are compared with the reference's."""
    spaces = [key for key, record in records.items() if record.step in SPACES]
    if spaces:
        return slot_of(min(spaces, key=lambda key: (SPACES.index(records[key].step), key not in STEPS, key)))
    return next(record.origin.slot for record in records.values() if record.origin)


def _calibrated(shares: np.ndarray, theirs: Source, labels: Labels, known: np.ndarray) -> np.ndarray:
    """Turn shares of the vote into chances, by how often such votes are right for reference cells that are left out."""
    from sklearn.linear_model import LogisticRegression

    def odds(shares: np.ndarray) -> np.ndarray:
        return np.log((shares + 0.03) / (1.03 - shares))[:, None]

    if len(known) < 3:
        return shares
    pool = theirs.table.sample(CALIBRATION_POOL, 0, known)
    guides = Guides.of(
        Table(theirs.table.take(pool[:CALIBRATION_CELLS])), theirs.table.take(pool), hyperbolic=theirs.hyperbolic
    )
    winners, trial = guides.without_first().vote(labels[pool])
    # Imaginary cells that are right as often as their share says keep a clean reference from promising certainty.
    usual = np.linspace(0.3, 0.98, 20)
    right = np.r_[winners.codes == labels.codes[pool[:CALIBRATION_CELLS]], np.repeat([True, False], len(usual))]
    weights = np.r_[np.ones(len(trial)), PRIOR_CELLS * usual, PRIOR_CELLS * (1 - usual)]
    return LogisticRegression().fit(odds(np.r_[trial, usual, usual]), right, weights).predict_proba(odds(shares))[:, 1]


def _transfer(replay: Replay, labels: Labels) -> tuple[pd.Categorical, np.ndarray]:
    """Let the nearest labelled cells vote, for the cells that the reference covers."""
    slot, novelty = replay.space, replay.novelty
    theirs, known = replay.theirs(slot), np.flatnonzero(labels.codes >= 0)
    if len(known) == len(labels.codes):
        guides = replay.guides(slot)
    else:
        guides = Guides.of(replay.aligned(slot), theirs.table.take(known), hyperbolic=theirs.hyperbolic)
    winners, shares = guides.vote(labels[known])
    shares = _calibrated(shares, theirs, labels, known)
    winners[novelty > NOVEL] = np.nan
    return winners, shares * (1 - novelty)


def _claim(query: AnnData, records: dict[str, Record], columns: list[str]) -> list[str]:
    """Refuse to overwrite what no earlier projection wrote, and list the columns that one did."""
    for key, record in records.items():
        if not isinstance(record.model, Foreign):
            claim(query, key, record.step)
    earlier = find_record(query, PROJECTION)
    ours = as_list(earlier.params["columns"]) if earlier else []
    if not earlier and any((own := find_record(query, key)) and "projected" in own.params for key in records):
        ours = [name for name in columns if name != NOVELTY]  # format 1 kept no list
    claim(query, PROJECTION, "tl.project")
    if taken := [name for name in columns if name in query.obs.columns and name not in ours]:
        raise ValueError(f"The query has its own obs[{taken[0]!r}], which would be overwritten. Rename or delete it.")
    return ours


@session()
def project(
    query: AnnData,
    reference: AnnData,
    *,
    batch_key: str | Sequence[str] | None = None,
    fit_on: Any = None,
    labels: str | Sequence[str] | None = None,
    rng: Seed = 0,
) -> None:
    """Place new cells in every result that a reference holds. The reference does not change.

    Writes to the query, under the reference's keys: the embedding, the alignment, the map, the prototypes and the
    lineage. The query is aligned to the reference even if that has no alignment. A Dask query gives lazy coordinates.

    `obs["novelty"]`, from 0 to 1, says how clearly a cell's population lies off the reference. Each label goes to
    `obs[label + "_predicted"]`, and is missing where the novelty is over 0.5. `obs[label + "_confidence"]` is the
    chance that the neighbours' vote is right.

    Parameters
    ----------
    query
        The new cells, normalised and logged as the reference's were, and not scaled. Variables are matched by name.
        The reference's scaling and PCA are applied from what it stores.
    reference
        Cells with results, perhaps reloaded from a file.
    batch_key
        The query's batches. By default the reference's columns if the query has them, and otherwise one batch.
        A batch takes the stored map of a reference batch if it has its name and lies among its cells.
    fit_on
        The query's controls, as in :func:`hpa_align`. By default those of the same column, if the reference was fitted
        on controls. True learns from all cells.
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
    require_anndata(query)
    require_anndata(reference)
    if query is reference:
        raise ValueError("The query is the reference itself, which has to stay as it is. Pass a copy.")
    records, wanted = _results(reference), {name: read_classes(reference, name) for name in as_list(labels)}
    read_design(query, batch_key, None, fit_on)
    columns = [NOVELTY, *(f"{name}_{part}" for name in wanted for part in ("predicted", "confidence"))]
    earlier = _claim(query, records, columns)

    replay = Replay(query, reference, _common_space(records), batch_key, fit_on, as_seed(rng))
    for key, record in records.items():
        replay.extend(key, record)
    obs: dict[str, Any] = {NOVELTY: replay.novelty}
    for name, theirs in wanted.items():
        obs[f"{name}_predicted"], obs[f"{name}_confidence"] = _transfer(replay, theirs)

    for model in replay.fitted[:1]:
        model.warn_of_doubts(stacklevel=3)

    obsm: dict[str, Any] = {}
    for key, record in replay.records.items():
        found = replay.results[key]
        obs |= {key + suffix: column for suffix, column in found.obs.items()}
        obsm |= {key + suffix: frame.set_axis(query.obs_names) for suffix, frame in found.obsm.items()}
        if (points := found.points) is not None:
            obsm[key] = (
                points.map(geometry.to_ball, points.shape[1] - 1) if record.step == STEPS[MAP] else points
            ).values
    params = {"columns": as_stored(dict.fromkeys(columns + earlier))}
    log = Record("tl.project", params, None, Foreign(), name_run(params))
    palettes = {
        f"{name}_predicted_colors": colors
        for name in wanted
        if (colors := read_palette(reference, name)) and f"{name}_colors" not in query.uns  # whose colours plots use
    }
    write(query, obsm=obsm, obs=obs, uns=replay.records | {PROJECTION: log} | palettes)
