"""The second level: a smooth field of displacements for each batch.

The fields minimise their energy plus, summed over clusters and batches,

    cells · trust · W₂²(the batch's cells there, all cells there).

W₂ is the Wasserstein distance between Gaussians with the cells' means and variances. Proportions do not enter.
`trust` is a posterior weight: a gap counts as far as the batch's other gaps make it a likely batch effect.
Each round clusters the cells anew, a little finer, and solves the weighted least squares problem for the fields.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from hypercell._backend import run_all
from hypercell._core.align.batch import Batch
from hypercell._core.align.comparison import Caution, Comparison, common_view
from hypercell._core.align.field import Field

Purpose = Literal["mix", "query", "controls"]

N_ROUNDS = 16  # each closes only a part of the gaps; with 12, the result varies more with the seed
UNEVEN = Caution((12, 150), 0.04, 2.5)  # without either of these doubts, a type that one batch lacks is torn apart
REPLICATES = Caution((1, 32), 0.01, 10.0)  # any difference between them is a batch effect
ALIKE = 0.65  # controls that cover this much of one another are taken for the same material


def fit_local(batches: Sequence[Batch], purpose: Purpose, seed: int, *, first_fixed: bool) -> list[Field]:
    """Fit a field for each roughly aligned batch."""
    fields = run_all(lambda batch: Field(batch.cells, seed), batches, batches[0].cells)
    strata = np.unique(np.concatenate([batch.strata for batch in batches]))
    members = [{b: rows for b, batch in enumerate(batches) if (rows := batch.strata == s).any()} for s in strata]
    members = [
        {b: slice(None) if rows.all() else rows for b, rows in part.items()} for part in members if len(part) > 1
    ]
    rng, general = np.random.default_rng(seed), purpose != "mix"

    def compare(part: dict[int, Any], n_clusters: int, *, first: bool = False) -> Comparison:
        clouds = [fields[b].cells[rows] for b, rows in part.items()]
        starts = [fields[b].start[rows] for b, rows in part.items()]
        # A query's new types need clusters of their own, and controls must not lose a difference from sight.
        view = np.eye(clouds[0].shape[1], dtype=np.float32) if general else common_view(clouds)
        return Comparison.of(clouds, starts, view, n_clusters, rng, by_leader=first and not general)

    def move(b: int) -> None:
        field = fields[b]
        field.overlap = np.zeros(2)
        weights, pushes = np.zeros_like(field.cells[:, :1]), np.zeros_like(field.cells)
        for part, compared in zip(members, comparisons, strict=True):
            if b in part:
                rows, place, alone = part[b], list(part).index(b), first_fixed and 0 in part and len(part) == 2
                weights[rows], pushes[rows] = compared.wishes(
                    place, field.cells[rows], caution, alone=alone, general=general
                )
                field.overlap += len(pushes[rows]) / len(pushes) * np.array(compared.overlap(place))
        field.fit(weights, pushes)

    trials = ((compare(part, 24), len(part)) for part in members)
    alike = purpose == "controls" and all(min(trial.overlap(b)) > ALIKE for trial, n in trials for b in range(n))
    caution = REPLICATES if alike else UNEVEN
    for turn, n_clusters in enumerate(np.geomspace(*caution.clusters, N_ROUNDS).astype(int)):
        comparisons = [compare(part, n_clusters, first=not turn) for part in members]
        run_all(move, range(first_fixed, len(fields)), strata)
        # Shrinking all batches would shrink their gaps too, so the mean dilation is held at zero.
        drift = 0 if first_fixed else np.average([field.growth for field in fields], weights=[len(b) for b in batches])
        for field in fields:
            field.drift += drift
    return fields
