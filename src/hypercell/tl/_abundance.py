from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from hypercell._adata.columns import read_hierarchy
from hypercell._adata.labels import Labels
from hypercell._adata.models import Foreign
from hypercell._adata.options import Seed, as_list, as_seed, as_stored
from hypercell._adata.records import ABUNDANCE, POPULATIONS, STEPS, Record, name_run
from hypercell._adata.study import read_study
from hypercell._adata.writer import claim, write
from hypercell._backend import session
from hypercell._core.abundance import LEAST_CELLS, find_changes

if TYPE_CHECKING:
    from anndata import AnnData


@session()
def abundance(
    adata: AnnData,
    condition: str,
    sample: str,
    covariates: str | Sequence[str] | None = None,
    *,
    key: str | None = None,
    key_added: str = ABUNDANCE,
    rng: Seed = 0,
) -> None:
    """Test which populations are more or less abundant in a condition, at all levels, with the sample as the replicate.

    Each cell gets `obs["abundance_change"]`, in log2, and `obs["abundance_fdr"]`, of the population that best explains
    a change there. :func:`hypercell.get.abundance` gives the table, and :func:`hypercell.pl.abundance` the figure.

    A change is measured against the cells that did not change, so one population's loss is not all others' gain. That
    assumes that most cells do not change. The `fdr` bounds the chance of any false call, and so the false discovery
    rate too.

    Parameters
    ----------
    adata
        The cells, after :func:`hierarchy`. Align them by sample, without `keep`.
    condition
        A column of `.obs` with two groups, of which the first category is the baseline, or a number, such as a dose.
    sample
        The column that names each cell's sample.
    covariates
        Columns to allow for, such as the donor in a paired design, or age. Runs that you aligned by are added.
    key
        The tree of populations. By default `"population"`.
    key_added
        Where to write, in place of `"abundance"`.
    rng
        A seed or generator.

    Examples
    --------
    >>> adata.obs["sample"] = np.arange(600) % 8
    >>> adata.obs["ill"] = adata.obs["sample"] > 3
    >>> adata = adata[~adata.obs["ill"] | (adata.obs["branch"] != "AA")].copy()  # the ill lack one branch
    >>> hc.tl.hierarchy(adata)
    >>> hc.tl.abundance(adata, "ill", "sample")
    >>> adata.obs.groupby("branch", observed=True)["abundance_change"].median().idxmin()
    'AA'
    """
    model, leaves, record = read_hierarchy(adata, key)
    seed = as_seed(rng)
    claim(adata, key_added, STEPS[ABUNDANCE])
    study = read_study(adata, condition, sample, as_list(covariates), record)
    tree = model.tree
    counts = Labels(leaves, tree.names[: tree.n_leaves]).tally(study.samples.codes, len(study.samples)).toarray().T
    found = find_changes(tree, counts, study.model, np.random.default_rng(seed))
    if not len(found.nodes):
        raise ValueError(
            f"The samples in obs[{sample!r}] are too small: no population has {LEAST_CELLS} cells in each."
        )

    params = {"condition": condition, "sample": sample, "covariates": as_stored(study.covariates), "rng": seed}
    params |= {"key": key or POPULATIONS, "tree_run": record.run, "levels": study.levels}
    results = {name: getattr(found, name) for name in ("n_calls", "change", "margin", "p_value", "adjusted")}
    results |= {"names": tree.names[found.nodes], "counts": tree.totals(counts)[found.nodes].astype(int)}
    results |= {"samples": study.samples.names, "totals": counts.sum(0).astype(int), "conditions": study.condition}
    places = np.append(found.explaining, -1)[leaves]
    write(
        adata,
        obs={
            f"{key_added}_change": np.append(found.change, np.nan)[places],
            f"{key_added}_fdr": np.where(leaves < 0, np.nan, np.append(found.adjusted, 1)[places]),
        },
        uns={key_added: Record(STEPS[ABUNDANCE], params, None, Foreign(), name_run(params), results)},
    )
