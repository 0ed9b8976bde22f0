"""The design of a comparison between samples, and the refusal of one that cannot be tested."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from hypercell._adata.columns import read_batches, read_column
from hypercell._adata.labels import Labels
from hypercell._adata.options import as_list, listing
from hypercell._adata.records import ALIGNMENT, STEPS, Record, find_record
from hypercell._core.abundance import LinearModel

if TYPE_CHECKING:
    from anndata import AnnData


@dataclass(frozen=True)
class Study:
    """The cells' samples, each sample's condition as a number, the conditions' names if they are two, and the model."""

    samples: Labels
    condition: np.ndarray
    levels: np.ndarray | None
    covariates: list[str]
    model: LinearModel


def _nests(inner: Labels, outer: Labels) -> bool:
    return outer.tally(inner.codes, len(inner)).nnz == len(inner)


def _by_sample(adata: AnnData, key: str, samples: Labels, sample: str) -> pd.Series:
    """Read a column that has one value for each sample."""
    column = read_column(adata, key)
    codes = pd.factorize(column)[0]
    firsts = np.unique(samples.codes, return_index=True)[1]
    if (bad := (codes < 0) | (np.isinf(column) if column.dtype.kind == "f" else False)).any():
        raise ValueError(f"obs[{key!r}] is missing for {bad.sum()} cell(s). Label or remove them.")
    if len(mixed := np.unique(samples.codes[codes != codes[firsts][samples.codes]])):
        raise ValueError(
            f"obs[{key!r}] varies within {listing(samples.names[mixed])} of obs[{sample!r}]. A sample has to have one "
            "value: for a paired design, name each half as a sample, and pass the donor in `covariates`."
        )
    return column.iloc[firsts]


def _terms(values: pd.Series) -> np.ndarray:
    """Code a covariate. Whole numbers that each name several samples, as those of donors do, are categories."""
    is_number = values.dtype.kind == "f" or (values.dtype.kind in "iu" and values.value_counts().min() < 2)
    if is_number:
        numbers = values.to_numpy(float)
        return (numbers - numbers.mean())[:, None] / (numbers.std() or 1)
    return np.eye(len(labels := Labels.of(values)))[labels.codes]


def _moved_together(adata: AnnData, record: Record, samples: Labels) -> list[str]:
    """List the columns by which the alignment under a result moved samples as one. What it left there is no finding."""
    aligned = find_record(adata, record.origin.slot.removeprefix("obsm/")) if record.origin else None
    if aligned is None or aligned.step != STEPS[ALIGNMENT]:
        return []
    keys, keep = ([k for k in as_list(aligned.params.get(p)) if k in adata.obs.columns] for p in ("batch_key", "keep"))
    if keys and keep:  # groups that batches link were aligned with each other after all
        batches = read_batches(adata, keys)
        keep = [k for k in keep if read_batches(adata, k).tally(batches.codes, len(batches)).nnz < 1.5 * len(batches)]
    columns = {key: read_batches(adata, key) for key in [*keys, *keep]}
    return [key for key, labels in columns.items() if len(labels) < 0.75 * len(samples) and _nests(samples, labels)]


def read_study(adata: AnnData, condition: str, sample: str, covariates: Sequence[str], tree: Record) -> Study:
    """Read the design of a test on the populations of a `tree`."""
    samples = read_batches(adata, sample)
    values = _by_sample(adata, condition, samples, sample)
    levels = None
    if values.dtype.kind in "fiu" and values.nunique() > 1:
        numbers = values.to_numpy(float)
    elif len(labels := Labels.of(values)) == 2:
        numbers = labels.codes.astype(float)
        levels = labels.names
    else:
        raise ValueError(f"obs[{condition!r}] must be a number or have two groups, and has {listing(labels.names)}.")
    if len(sizes := np.unique(numbers, return_counts=True)[1]) == 2 and sizes.min() < 2:
        raise ValueError(f"A group of obs[{condition!r}] has one sample in obs[{sample!r}], and needs two or more.")

    def fitted(terms: list[np.ndarray]) -> LinearModel | None:
        model = LinearModel.of(numbers / numbers.std(), np.hstack([np.ones((len(samples), 1)), *terms]))
        return LinearModel(model.basis, model.length * numbers.std()) if model.length > 1e-6 and model.freedom else None

    terms = [_terms(_by_sample(adata, key, samples, sample)) for key in covariates]
    if fitted(terms) is None:
        raise ValueError(
            f"obs[{condition!r}] cannot be tested in the {len(samples)} samples of obs[{sample!r}] beside the "
            f"covariates {listing(covariates)}: they coincide with it, or leave no replicates."
        )
    shared = [key for key in _moved_together(adata, tree, samples) if key not in covariates]
    terms += [_terms(_by_sample(adata, key, samples, sample).astype("category")) for key in shared]
    if (model := fitted(terms)) is None:
        raise ValueError(
            f"The alignment treated the groups of {listing(shared)} apart, which coincide with obs[{condition!r}], so "
            f"it could create differences. Run tl.hpa_align(adata, {sample!r}) without `keep`, and tl.hierarchy again."
        )
    return Study(samples, numbers, levels, [*covariates, *shared], model)
