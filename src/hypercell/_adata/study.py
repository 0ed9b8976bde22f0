"""Reading a study's design from `.obs`, and refusing one that cannot be tested."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from hypercell._adata.columns import read_batches, read_column
from hypercell._adata.labels import Labels
from hypercell._adata.options import as_list, as_stored, listing
from hypercell._adata.populations import Populations
from hypercell._adata.records import ALIGNMENT, STEPS, find_record
from hypercell._backend import segment_sum
from hypercell._core.compare.design import Design

if TYPE_CHECKING:
    from anndata import AnnData

# A run is a group of samples that were processed together. A column that has more values than this share of the
# replicates names the samples themselves.
MAX_RUN_SHARE = 0.75
# `tl.hpa_align(keep=...)` aligns each group of a column apart. If the average batch has this many of those groups, the
# groups are aligned with each other through their shared batches after all.
MIN_LINKING = 1.5


@dataclass(frozen=True)
class Study:
    """The replicates of a study, and the comparisons to make among them.

    A replicate is a sample or, if the donors are known, all samples that one donor gave in one condition.

    Attributes
    ----------
    replicates
        Each cell's replicate.
    samples
        Each cell's sample.
    condition
        Shape (replicates,). The position of each replicate's group in `levels`, or the value of a quantity.
    levels
        The names of the groups, the baseline first. None if the condition is a number.
    donors
        Shape (replicates,). Each replicate's donor, as a code. Without known donors, each sample is its own.
    comparisons
        A design for each group against the baseline, or the one design of a number.
    other_pairs
        Designs for the pairs of groups that do not include the baseline, as far as those can be tested.
    params
        The options that describe the design, in the form that a record stores.
    """

    replicates: Labels
    samples: Labels
    condition: np.ndarray
    levels: np.ndarray | None
    donors: np.ndarray
    comparisons: list[Design]
    other_pairs: list[Design]
    params: dict[str, Any]


@dataclass(frozen=True)
class Samples:
    """The cells' samples, which are in `obs[key]`, with the position of one cell of each."""

    adata: AnnData
    key: str
    labels: Labels
    first_cells: np.ndarray

    @classmethod
    def of(cls, adata: AnnData, key: str) -> Samples:
        """Read the column that names each cell's sample."""
        labels = read_batches(adata, key)
        return cls(adata, key, labels, labels.first_cells())

    def read(self, key: str) -> pd.Series:
        """Read a column of `.obs` that has one value for each sample. The result has shape (samples,)."""
        column = read_column(self.adata, key)
        codes, values = pd.factorize(column)
        is_float = column.dtype.kind == "f"
        is_blank = np.append([np.isinf(v) if is_float else str(v).strip() in ("", "nan") for v in values], True) > 0
        if n_missing := is_blank[codes].sum():
            raise ValueError(f"obs[{key!r}] is missing for {n_missing} cell(s). Label or remove them.")
        if len(mixed := np.unique(self.labels.codes[codes != codes[self.first_cells][self.labels.codes]])):
            raise ValueError(
                f"obs[{key!r}] varies within {listing(self.labels.names[mixed])} of obs[{self.key!r}], but a sample "
                "must have one value. In a paired design, `sample` names each of a donor's samples, and `donor` the "
                "individual."
            )
        return column.iloc[self.first_cells]


def _is_quantity(values: pd.Series, remedy: str = "") -> bool:
    """Tell a quantity from names. Integers with over two values could be either, so they are refused."""
    if values.dtype.kind in "iu" and values.nunique() > 2:
        column = f"adata.obs[{values.name!r}]"
        raise ValueError(
            f"obs[{values.name!r}] holds integers, which could be names or a quantity. Say which: for names, "
            f"{column} = {column}.astype('category'); for a quantity, such as age or dose, use astype(float).{remedy}"
        )
    return values.dtype.kind == "f"


def _read_condition(values: pd.Series, baseline: Any) -> tuple[np.ndarray, np.ndarray | None]:
    """Give each sample's group as a position among the levels, and the levels. For a quantity, give it and None."""
    if values.nunique() < 2:
        raise ValueError(
            f"obs[{values.name!r}] is {listing(values[:1])} in all samples, so there is nothing to compare."
        )
    if baseline is None and _is_quantity(values, " Passing a `baseline` also means names."):
        return values.to_numpy(float), None
    groups = Labels.of(values)
    first = 0 if baseline is None else groups.find(baseline, str(values.name))
    order = np.r_[first, np.delete(np.arange(len(groups)), first)]
    return np.argsort(order)[groups.codes], groups.names[order]


def _covariate_columns(values: pd.Series) -> np.ndarray:
    """Code a covariate in shape (samples, columns): one standardised column, or an indicator for each category."""
    if _is_quantity(values, " If it names the individuals, pass it as `donor`."):
        numbers = values.to_numpy(float)
        return (numbers - numbers.mean())[:, None] / (numbers.std() or 1)
    labels = Labels.of(values)
    return np.eye(len(labels))[labels.codes]


def _aligned_runs(adata: AnnData, key: str, samples: Labels, n_replicates: int) -> list[str]:
    """List the columns of `.obs` whose groups of samples the alignment moved together, before `obs[key]` was made.

    Samples that were moved together share the alignment's error, which must not be taken for an effect of the
    condition.
    """
    record = find_record(adata, key)
    # The record's origin is the matrix that the populations were found in.
    alignment = find_record(adata, record.origin.slot.removeprefix("obsm/")) if record and record.origin else None
    if alignment is None or alignment.step != STEPS[ALIGNMENT]:
        return []
    batch_keys, kept_keys = (
        [name for name in as_list(alignment.params.get(option)) if name in adata.obs.columns]
        for option in ("batch_key", "keep")
    )
    columns = {name: read_batches(adata, name) for name in [*batch_keys, *kept_keys]}
    if batch_keys and kept_keys:
        batches = read_batches(adata, batch_keys)
        for name in set(kept_keys) - set(batch_keys):
            if columns[name].tally(batches.codes, len(batches)).nnz >= MIN_LINKING * len(batches):
                del columns[name]
    return [
        name for name, runs in columns.items() if len(runs) < MAX_RUN_SHARE * n_replicates and samples.nests_in(runs)
    ]


def _blocks(donors: np.ndarray, covariates: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Put the replicates in blocks, each with its own intercept. Return the blocks' codes, and which are paired.

    Each donor with several replicates is a block, and all other replicates share one. Without such donors, the
    covariate with the most categories gives the blocks: that is the same model, but much faster to fit.
    """
    paired = np.bincount(donors)[donors] > 1
    if paired.any():
        return np.where(paired, donors + 1, 0), paired
    categorical = [columns for columns in covariates if np.isin(columns, (0, 1)).all()]
    return max(categorical, key=np.size, default=np.ones((len(donors), 1))).argmax(1), paired


def _design(
    compared: np.ndarray, condition: np.ndarray, donors: np.ndarray, covariates: Sequence[np.ndarray]
) -> Design | None:
    """Make the design for the replicates that the mask `compared` marks, or None if they cannot be tested."""
    rows = np.flatnonzero(compared)
    covariates = [columns[rows] for columns in covariates]
    matrix = np.hstack([np.zeros((len(rows), 0)), *covariates])
    design = Design(rows, condition[rows].astype(float), matrix, *_blocks(donors[rows], covariates))
    return design.restricted_to(np.ones(len(rows), bool))  # This sorts the replicates, and checks the design.


def read_study(
    adata: AnnData,
    populations: Populations,
    condition: str,
    sample: str,
    covariates: str | Sequence[str] | None,
    donor: str | None,
    baseline: Any,
) -> Study:
    """Read the design of a test on `populations`. The other arguments are those of `tl.abundance`."""
    samples = Samples.of(adata, sample)
    labels = samples.labels
    values, levels = _read_condition(samples.read(condition), baseline)
    individuals = Labels.of(samples.read(donor or sample))
    _, firsts, replicate_of = np.unique(
        np.c_[individuals.codes, values], axis=0, return_index=True, return_inverse=True
    )
    replicates = Labels(replicate_of[labels.codes], labels.names[firsts])
    values, donors = values[firsts], individuals.codes[firsts]
    sample_sizes = np.bincount(labels.codes).astype(float)
    has_cells = np.bincount(replicates.codes, populations.leaves >= 0) > 0

    def by_replicate(columns: np.ndarray) -> np.ndarray:
        """Average a covariate over the cells of each replicate."""
        sums = segment_sum(columns * sample_sizes[:, None], replicate_of, len(firsts))
        return sums / np.bincount(replicate_of, sample_sizes)[:, None]

    def design_of(pair: tuple[int, int], columns: list[np.ndarray]) -> Design | None:
        if levels is None:
            return _design(has_cells, values, donors, columns)
        return _design(has_cells & np.isin(values, pair), values == pair[1], donors, columns)

    names = as_list(covariates)
    runs = [name for name in _aligned_runs(adata, populations.key, labels, len(firsts)) if name not in names]
    asked = [by_replicate(_covariate_columns(samples.read(name))) for name in names]
    added = [by_replicate(_covariate_columns(samples.read(name).astype("category"))) for name in runs]
    n_groups = 2 if levels is None else len(levels)
    comparisons = []
    for pair in ((0, group) for group in range(1, n_groups)):
        what = f"obs[{condition!r}]" + ("" if levels is None else f", {levels[pair[1]]!r} against {levels[0]!r},")
        if (design := design_of(pair, asked + added)) is not None:
            comparisons.append(design)
        elif design_of(pair, []) is None:
            raise ValueError(
                f"{what} cannot be tested: a group has no more than one {'donor' if donor else 'sample'} in "
                f"obs[{donor or sample!r}] with cells in obs[{populations.key!r}]. Each group needs two or more, and a "
                "paired design needs two pairs."
            )
        elif design_of(pair, asked) is None:
            raise ValueError(
                f"{what} cannot be tested beside the covariates {listing(names)}: they coincide with it, or leave no "
                f"replicates in obs[{donor or sample!r}]. A column that names the individuals belongs in `donor`."
            )
        else:
            raise ValueError(
                f"The alignment treated the groups of {listing(runs)} apart, which coincide with obs[{condition!r}], "
                f"so it could create differences. Align by obs[{sample!r}] alone, without `keep`, and run tl.hierarchy "
                "again."
            )
    other_pairs = [design for pair in combinations(range(1, n_groups), 2) if (design := design_of(pair, asked + added))]
    params = {"condition": condition, "sample": sample, "covariates": as_stored(names + runs), "donor": donor}
    return Study(replicates, labels, values, levels, donors, comparisons, other_pairs, params | {"levels": levels})
