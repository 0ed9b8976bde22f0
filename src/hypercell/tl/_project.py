from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from hypercell import geometry
from hypercell._adata import format_1
from hypercell._adata.columns import read_classes, read_design, read_palette, read_prototypes
from hypercell._adata.genes import embedded_variables
from hypercell._adata.models import Branching, Foreign
from hypercell._adata.options import Seed, as_list, as_seed, as_stored
from hypercell._adata.reader import read
from hypercell._adata.records import (
    ABUNDANCE,
    ADOPTED,
    ALIGNMENT,
    EMBEDDING,
    EXPRESSION,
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
from hypercell._adata.summary import read_summary, stand_in
from hypercell._adata.writer import claim, write
from hypercell._backend import session
from hypercell.tl._replay import Replay
from hypercell.tl._transfer import transfer

if TYPE_CHECKING:
    from anndata import AnnData

SPACES = [STEPS[ALIGNMENT], ADOPTED, STEPS[EMBEDDING]]  # cells are compared in the first there is


def _has_result(reference: AnnData, key: str, record: Record) -> bool:
    """Tell whether a record's result is still there. A lineage needs only its model."""
    return key in reference.obsm or key in reference.obs.columns or isinstance(record.model, Branching)


def _results(reference: AnnData) -> dict[str, Record]:
    """List the reference's results. None may be stale, or have lost its record."""
    records = {key: record for key in reference.uns if (record := find_record(reference, key))}
    not_projected = (TIMED, STEPS[ABUNDANCE], STEPS[EXPRESSION])
    records = {key: record for key, record in records.items() if record.step not in not_projected}
    records = {key: record for key, record in records.items() if _has_result(reference, key, record)}
    for key in {EMBEDDING, ALIGNMENT, MAP} & reference.obsm.keys() - records.keys():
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


def _claim(query: AnnData, records: dict[str, Record], columns: list[str]) -> list[str]:
    """Refuse to overwrite what no earlier projection wrote, and list the columns that one did."""
    for key, record in records.items():
        if not isinstance(record.model, Foreign):
            claim(query, key, record.step)
    earlier = find_record(query, PROJECTION)
    ours = as_list(earlier.params["columns"]) if earlier else []
    if not earlier and any((own := find_record(query, key)) and "projected" in own.params for key in records):
        ours = format_1.projection_columns(columns)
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

    Writes to the query, under the reference's keys: the embedding, the alignment, the map, the prototypes, the
    populations and the lineage. The query is aligned to the reference even if that has no alignment.
    A Dask query gives lazy coordinates.

    `obs["novelty"]`, from 0 to 1, says how clearly a cell's population lies off the reference. Each label goes to
    `obs[label + "_predicted"]`, and is missing where the novelty is over 0.5. `obs[label + "_confidence"]` is the
    chance that it is right. Columns that nest, such as a family and its subtypes, are predicted as one hierarchy: a
    cell whose subtype is new or unsure gets the family alone, and the levels never contradict each other.

    Parameters
    ----------
    query
        The new cells: counts, or logged values of any total and base, for all genes or a panel. Markers have to be raw
        or transformed by `pp.arcsinh`, or else as the reference's were. Variables are matched by name.
    reference
        Cells with results, or what :func:`hypercell.get.reference` made of them.
    batch_key
        The query's batches. By default a full reference's columns if the query has them, and otherwise one batch.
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
    summary = read_summary(reference)
    reference = reference if summary is None else stand_in(reference, summary)
    records = _results(reference)
    wanted = {name: read_classes(reference, name) for name in as_list(labels)}
    read_design(query, batch_key, None, fit_on)
    columns = [NOVELTY, *(f"{name}_{part}" for name in wanted for part in ("predicted", "confidence"))]
    earlier = _claim(query, records, columns)

    reference = embedded_variables(reference, next((r for r in records.values() if "mask_var" in r.params), None))
    replay = Replay(query, reference, _common_space(records), batch_key, fit_on, as_seed(rng), summary)
    for key, record in records.items():
        replay.extend(key, record)
    obs: dict[str, Any] = {NOVELTY: replay.coverage.novelty}
    for name, predicted, confidence in transfer(replay, wanted):
        obs |= {f"{name}_predicted": predicted, f"{name}_confidence": confidence}

    for model, _ in replay.fitted[:1]:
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
