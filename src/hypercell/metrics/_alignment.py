from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from hypercell import geometry
from hypercell._adata.columns import read_batches, read_classes
from hypercell._adata.labels import Labels
from hypercell._adata.models import Fields
from hypercell._adata.options import Seed, as_list, as_seed, listing
from hypercell._adata.reader import Source, read, read_result
from hypercell._adata.records import ALIGNMENT
from hypercell._adata.slots import slot_of
from hypercell._backend import session, to_host
from hypercell._core.neighbors import Cloud
from hypercell.metrics._sampled import MAX_CELLS, MIN_BATCH, K, nearest_among, nearest_within, scored_cells, votes

if TYPE_CHECKING:
    from anndata import AnnData

PARTNERS = 100  # a right move changes the order of a cell's nearest cells in other batches, but hardly these
FEW_PARTNERS, FEW_NEIGHBORS, HARM = 0.5, 0.75, 0.05  # beyond what good alignments of real data show


def read_alignment(
    adata: AnnData, batch_key: str | Sequence[str] | None, before: str | None, after: str | None
) -> tuple[Source, Source, str | Sequence[str]]:
    """Read the cells before and after, and the batch column. What is not given comes from the alignment's record."""
    aligned = read_result(adata, ALIGNMENT) if after is None else read(adata, slot_of(after))
    record = aligned.record
    slot = slot_of(before) if before else record and record.origin and record.origin.slot
    batch_key = record.params.get("batch_key") if record and batch_key is None else batch_key
    if not slot or batch_key is None:
        raise ValueError("This result does not record its batches or its source. Pass `batch_key` and `before`.")
    return read(adata, slot), aligned, batch_key


def _foreign(cloud: Cloud, batch: np.ndarray, labels: Labels) -> tuple[np.ndarray, np.ndarray]:
    """Give each cell the share of other batches among its neighbours of the same label, and what chance would give."""
    found, expected = np.full((2, len(batch)), np.nan)
    for rows in labels.rows():
        if len(rows) > 1:
            found[rows] = (batch[nearest_within(cloud, rows)] != batch[rows, None]).mean(1)
            n_own = np.bincount(batch[rows])[batch[rows]]
            expected[rows] = (len(rows) - n_own) / (len(rows) - 1)
    return found, expected


def _kept(clouds: list[Cloud], batches: Labels) -> np.ndarray:
    kept = np.full(len(batches.codes), np.nan)
    for rows in batches.rows():
        if len(rows) > 1:
            before, after = (nearest_within(cloud, rows) for cloud in clouds)
            kept[rows] = (before[:, :, None] == after[:, None]).any(2).mean(1)
    return kept


def _partners_kept(clouds: list[Cloud], batches: Labels) -> np.ndarray:
    """Give each cell the share of its nearest cells in other batches that were about as near before."""
    kept = np.full(len(batches.codes), np.nan)
    for b, rows in enumerate(batches.rows()):
        others = np.flatnonzero(batches.codes != b)
        rows = rows[: MAX_CELLS // 4 // len(batches) + MIN_BATCH]
        if len(others):
            before, after = (
                nearest_among(cloud, rows, others, k) for cloud, k in zip(clouds, (PARTNERS, K), strict=True)
            )
            kept[rows] = (after[:, :, None] == before[:, None]).any(2).mean(1)
    return kept


def _concerns(report: pd.DataFrame) -> pd.DataFrame:
    """Tell, for each sign of a bad alignment, which batches show it."""
    matched = report.get("matched", pd.Series(np.nan, report.index))
    is_vouched = matched.notna()  # a fit that compares populations doubts for itself
    signs = {
        "brought beside other cells than before": (report["partners_kept"] < FEW_PARTNERS) & ~is_vouched,
        "lost its own neighbours": report["neighbors_kept"] < FEW_NEIGHBORS,
    }
    if "doubtful" in report:
        signs["matches no population of the others"] = report["doubtful"].eq(True)
    if "transfer_after" in report:
        falls = (report[f"{name}_before"] - report[f"{name}_after"] for name in ("transfer", "purity"))
        signs["labels agree less than before"] = np.fmax(*falls) > HARM
        signs["brought beside other cells than before"] &= ~(report["transfer_after"] > report["transfer_before"])
    return pd.DataFrame(signs)


def _label_scores(cloud: Cloud, batch: np.ndarray, labels: Labels) -> dict[str, np.ndarray]:
    cells = np.arange(len(batch))
    across = votes(cloud, labels, batch)
    counts = labels.tally(batch, batch.max() + 1).toarray()
    judged = (labels.codes >= 0) & ((counts.sum(0) - counts)[batch, labels.codes] > K // 2)  # enough to win a vote
    return {
        "transfer": np.where(judged, across.argmax(1) == labels.codes, np.nan),
        "purity": votes(cloud, labels, None)[cells, labels.codes],
    }


@session()
def alignment_report(
    adata: AnnData,
    batch_key: str | Sequence[str] | None = None,
    *,
    label_key: str | None = None,
    before: str | None = None,
    after: str | None = None,
    rng: Seed = 0,
) -> pd.DataFrame:
    """Score an alignment, batch by batch, with 15 neighbours in a sample of 10,000 cells.

    Parameters
    ----------
    adata
        The cells, after :func:`hypercell.tl.hpa_align`.
    batch_key
        By default the column that was aligned.
    label_key
        A column of cell types, if there is one. Cells with no label are left out of the scores that use it.
    before, after
        Keys of `.obsm`, or `"X"`, in any geometry: for example another tool's result. By default the alignment's
        source and `"X_lorentz_hpa"`.
    rng
        A seed or generator.

    Returns
    -------
    A row for each batch. Columns that compare come as `_before` and `_after`.

    `mixing`
        How often neighbours come from other batches, over what chance gives; 1 is full mixing.
        With labels, this is within each label, so that unequal composition does not lower it.
    `neighbors_kept`
        The share of a cell's neighbours within its batch that stay so.
    `partners_kept`
        The share of a cell's nearest cells in other batches that were among its 100 nearest there before. It needs no
        labels, and is near 0 if a batch was laid on other cell types.
    `displacement`
        How far cells moved, in units of the data's root-mean-square radius.
    `matched`, `rotated`, `doubtful`
        The share of cells for which the multilevel fit found counterparts; whether the batch was rotated; and whether
        its shift could not be told from a difference in composition.
    `transfer`, `purity`
        With labels: how often the nearest cells in other batches vote for a cell's label, and how many of its
        neighbours share it.
    `suspect`
        Whether any of these figures speaks against the alignment. A warning then says which.

    Examples
    --------
    >>> report = hc.metrics.alignment_report(adata, label_key="branch")
    >>> bool((report["mixing_after"] > report["mixing_before"]).all())
    True
    """
    source, aligned, batch_key = read_alignment(adata, batch_key, before, after)
    batches = read_batches(adata, batch_key)
    labels = read_classes(adata, label_key) if label_key else Labels.uniform(adata.n_obs)
    rows = scored_cells(source, batches, as_seed(rng))
    clouds = [source.cloud(rows), aligned.cloud(rows)]
    batch = batches.codes[rows]
    labels = labels[rows]

    def by_batch(values: np.ndarray) -> pd.Series:
        return pd.Series(values).groupby(batch).mean()

    report = pd.DataFrame({"n_cells": np.bincount(batches.codes)})
    for when, cloud in zip(("before", "after"), clouds, strict=True):
        found, expected = map(by_batch, _foreign(cloud, batch, labels))
        report[f"mixing_{when}"] = (found / expected).clip(upper=1)
    report["neighbors_kept"] = by_batch(_kept(clouds, batches[rows]))
    report["partners_kept"] = by_batch(_partners_kept(clouds, batches[rows]))
    if label_key:
        first, second = (_label_scores(cloud, batch, labels) for cloud in clouds)
        for name in first:
            report[f"{name}_before"] = by_batch(first[name])
            report[f"{name}_after"] = by_batch(second[name])
    record = aligned.record
    if record and record.origin and record.origin.slot == source.slot and isinstance(record.model, Fields):
        x, y = (to_host(cloud.points) for cloud in clouds)
        report["displacement"] = by_batch(geometry.distance(x, y)) / np.sqrt(geometry.dispersion(x))
        if as_list(record.params.get("batch_key")) == as_list(batch_key):
            parts = record.model.parts()
            fitted = pd.DataFrame({name: parts[name] for name in ("matched", "rotated", "doubtful")}, parts["batches"])
            report = report.join(fitted.reindex(batches.names).reset_index(drop=True))
    report = report.set_axis(pd.Index(list(batches.names), name=" | ".join(as_list(batch_key))))
    concerns = _concerns(report)
    if concerns.any(axis=None):
        found = (f"{listing(report.index[hit])}: {sign}" for sign, hit in concerns.items() if hit.any())
        warnings.warn(f"Check this alignment. {'. '.join(found)}.", UserWarning, stacklevel=3)
    return report.assign(suspect=concerns.any(axis=1))
