from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import reduce

import numpy as np
import pandas as pd
from anndata import AnnData

from hypercell._adata.genes import locate, spelling_hint
from hypercell._adata.labels import as_text
from hypercell._adata.options import whole
from hypercell._adata.slots import read_table
from hypercell._adata.table import Table
from hypercell._adata.values import check_finite
from hypercell._backend import session


def _shared_values(name: str, cohort: AnnData, genes: pd.Index) -> np.ndarray:
    places = locate(genes, cohort.var_names, f"The cohort {name!r}")
    table = Table(read_table(cohort, "X").load()[:, places].astype(float))
    check_finite(table, cohort.obs_names, f"The cohort {name!r}")
    return table.values


def _z_scores(x: np.ndarray) -> np.ndarray:
    return np.divide(x - x.mean(0), x.std(0), out=np.zeros_like(x), where=np.ptp(x, axis=0) > 0)


@session()
def merge_cohorts(
    cohorts: Mapping[str, AnnData] | Sequence[AnnData],
    *,
    n_top_genes: int | None = None,
    batch_key: str = "batch",
    standardize: bool = True,
) -> AnnData:
    """Join bulk cohorts on the genes that all have, as the HPA paper prepares them.

    Parameters
    ----------
    cohorts
        By name, each with logged expression in `.X`.
    n_top_genes
        Keep this many genes: those with most variance relative to their cohort's mean, on average. By default all.
    batch_key
        The new column of `.obs` that names each sample's cohort.
    standardize
        Give each gene mean 0 and variance 1 within each cohort.

    Returns
    -------
    A new object with all columns of `.obs`. If sample names repeat, all get their cohort's as a suffix.

    Examples
    --------
    >>> cohorts = {"first": adata[:400], "second": adata[400:, 5:]}
    >>> hc.pp.merge_cohorts(cohorts, n_top_genes=20, batch_key="cohort").shape
    (600, 20)
    """
    if isinstance(cohorts, AnnData) or len(cohorts) < 2:
        raise ValueError("`cohorts` must hold two or more AnnData objects.")
    named = {as_text(k): v for k, v in (cohorts.items() if isinstance(cohorts, Mapping) else enumerate(cohorts))}
    if any(batch_key in cohort.obs.columns for cohort in named.values()):
        raise ValueError(f"A cohort has obs[{batch_key!r}] already, which would be lost. Choose another `batch_key`.")
    first, *others = (cohort.var_names for cohort in named.values())
    genes = reduce(lambda shared, names: shared[shared.isin(names)], others, first.unique())
    if len(genes) < max(2, 0.02 * min(map(len, [first, *others]))):
        stranger = min(others, key=lambda names: first.isin(names).sum())
        raise ValueError(f"The cohorts share only {len(genes)} genes. {spelling_hint(first, stranger)}")
    n_top_genes = whole("n_top_genes", n_top_genes, 1, len(genes), default=len(genes))

    values = [_shared_values(name, cohort, genes) for name, cohort in named.items()]
    variability = np.mean([x.var(0) / (x.var(0).mean() or 1) for x in values], axis=0)
    kept = np.sort(np.argsort(-variability, kind="stable")[:n_top_genes])
    values = [_z_scores(x[:, kept]) if standardize else x[:, kept] for x in values]

    obs = pd.concat([cohort.obs.assign(**{batch_key: name}) for name, cohort in named.items()])
    if not obs.index.is_unique:
        obs.index = pd.Index([f"{sample}-{cohort}" for sample, cohort in obs[batch_key].items()])
    for column in obs.select_dtypes([object, "string"]).columns:  # gaps and mixed types could not be saved
        obs[column] = pd.Categorical(obs[column].map(as_text, na_action="ignore"))
    obs[batch_key] = pd.Categorical(obs[batch_key], list(named))
    return AnnData(np.vstack(values), obs=obs, var=pd.DataFrame(index=genes[kept]))
