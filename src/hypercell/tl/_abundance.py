from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from hypercell._adata.comparisons import comparison_record
from hypercell._adata.options import Seed
from hypercell._adata.populations import read_populations
from hypercell._adata.records import ABUNDANCE, STEPS
from hypercell._adata.study import read_study
from hypercell._adata.writer import claim, write
from hypercell._backend import session
from hypercell._core.compare.abundance import abundance_effects, clearest_change, fdr_of_any_difference
from hypercell._core.compare.discoveries import FAMILY, discover, shared_p_values
from hypercell._core.compare.linear_model import Effects

if TYPE_CHECKING:
    from anndata import AnnData


@session()
def abundance(
    adata: AnnData,
    condition: str,
    sample: str,
    covariates: str | Sequence[str] | None = None,
    *,
    donor: str | None = None,
    groupby: str | None = None,
    baseline: Any = None,
    key: str | None = None,
    key_added: str = ABUNDANCE,
    rng: Seed = 0,
) -> None:
    """Test which populations are more or less abundant in a condition, with the sample or donor as the replicate.

    Every population in `obs["population"]` is tested, however rare. So are the families that they form, up to half of
    the cells, and the two parts into which each population splits, if both have five cells in the average replicate. A
    change is measured against the populations that did not change, so one population's loss is not the others' gain.
    That assumes that most populations do not change.

    Each cell gets the result of its population, or of the family or part that explains its change better:
    `obs["abundance_change"]` in log2, and the false discovery rate `obs["abundance_fdr"]`. With three or more groups,
    that rate is for any difference among them, and the change is that of the group that differs most clearly from the
    baseline. A cell without a population gets neither. :func:`hypercell.get.abundance` gives the table, and
    :func:`hypercell.pl.abundance` the figure.

    Parameters
    ----------
    adata
        The cells, after :func:`hierarchy` unless you pass `groupby`.
    condition
        A column of `.obs` with two or more groups, or with a quantity such as a dose. A quantity must be of type float.
    sample
        The column that names each cell's sample. The condition and the covariates must be constant within a sample.
    covariates
        Columns to adjust for, such as sex, age or run. Floats are quantities, and text or categories are names.
        Integers with over two values could be either, and are refused. If the tree was built after
        aligning by run, and not by sample, the runs are added for you. With `groupby`, name them yourself.
    donor
        The column that names each sample's individual. Samples of one donor in different conditions are paired, and
        those in the same condition count as one replicate. Some donors may be paired and others not.
    groupby
        A column of your own labels, such as cell types, to test in place of the tree. Only `.obs` is then needed.
    baseline
        The group that the others are compared with. By default it is the first category.
    key
        The tree of populations. By default `"population"`.
    key_added
        Where to write, in place of `"abundance"`.
    rng
        Accepted as by the other tools, but without effect, because the test draws no random numbers.

    Examples
    --------
    >>> adata.obs["sample"] = np.arange(600) % 8
    >>> adata.obs["ill"] = adata.obs["sample"] > 3
    >>> adata = adata[~adata.obs["ill"] | (adata.obs["branch"] != "AA")].copy()  # The ill lack one branch.
    >>> hc.tl.abundance(adata, "ill", "sample", groupby="branch")
    >>> list(hc.get.abundance(adata).query("fdr < 0.05").index)
    ['AA']
    """
    populations = read_populations(adata, key, groupby)
    claim(adata, key_added, STEPS[ABUNDANCE])
    study = read_study(adata, populations, condition, sample, covariates, donor, baseline)
    populations = populations.worth_testing(len(study.replicates))
    # A family that holds most of the cells is what the others are measured against, so it is not tested itself.
    is_majority = populations.sizes > (populations.leaves >= 0).sum() / 2
    populations = populations[~is_majority | (populations.nesting.kinds != FAMILY)]
    nesting = populations.nesting
    if len(nesting.defaults) < 2:
        raise ValueError(f"obs[{populations.key!r}] has one population, whose share of the cells cannot change.")

    counts = populations.counts(study.replicates)
    all_pairs = abundance_effects(counts, nesting, study.comparisons + study.other_pairs)
    effects = Effects(*(values[:, : len(study.comparisons)] for values in all_pairs))
    p_values = shared_p_values(nesting, effects)
    is_mixed_family = p_values > effects.p_value  # Its p-value was set to 1, because its populations move both ways.
    discoveries = discover(nesting, p_values)
    by_leaf = {
        f"{key_added}_change": clearest_change(nesting, effects, discoveries.finding),
        f"{key_added}_fdr": fdr_of_any_difference(nesting, all_pairs),
    }

    record = comparison_record(
        STEPS[ABUNDANCE],
        study.params | populations.provenance(adata),
        populations,
        effects,
        discoveries,
        reported=np.isfinite(p_values) & ~is_mixed_family,
        counts=counts,
        totals=counts[nesting.defaults].sum(0),
        samples=study.replicates.names,
        conditions=study.condition,
        donors=study.donors,
    )
    obs = {name: np.append(values, np.nan)[populations.leaves] for name, values in by_leaf.items()}
    write(adata, obs=obs, uns={key_added: record})
