from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from hypercell._adata.comparisons import comparison_record
from hypercell._adata.options import listing
from hypercell._adata.populations import read_populations
from hypercell._adata.pseudobulk import read_measurements
from hypercell._adata.records import EXPRESSION, STEPS
from hypercell._adata.slots import spelled
from hypercell._adata.study import read_study
from hypercell._adata.writer import claim, write
from hypercell._backend import session
from hypercell._core.compare.discoveries import DEFAULT, discover, shared_p_values
from hypercell._core.compare.expression import MIN_CELLS, expression_effects
from hypercell._core.compare.linear_model import Effects

if TYPE_CHECKING:
    from anndata import AnnData


@session()
def expression(
    adata: AnnData,
    condition: str,
    sample: str,
    covariates: str | Sequence[str] | None = None,
    *,
    donor: str | None = None,
    groupby: str | None = None,
    baseline: Any = None,
    layer: str | None = None,
    use_raw: bool | None = None,
    key: str | None = None,
    key_added: str = EXPRESSION,
) -> None:
    """Test which genes or markers change within which populations, with the sample or donor as the replicate.

    The alignment only decides which cells belong together. The test reads the measured values, so it also finds a state
    that only the cases have, which aligning by sample removes from the map. For the same reason it sees the effects of
    runs, so name those in `covariates` if you aligned by sample.

    Every population in `obs["population"]` is tested. A change that a whole family of populations shares, or that only
    one part of a population has, is reported for that family or part. The result goes to `uns["expression"]`.
    :func:`hypercell.get.expression` gives the table, and :func:`hypercell.pl.expression` the figure.

    Parameters
    ----------
    adata
        The cells, with counts, logged values or transformed markers, after :func:`hierarchy` unless you pass `groupby`.
        The matrix is read once, in pieces, so it may be backed or a Dask array.
    condition, sample, covariates, donor, groupby, baseline, key
        As in :func:`abundance`.
    layer
        The layer to test. Counts are best if you have them, because their test allows for the depth of each sample.
    use_raw
        Test `.raw`. As in scanpy, that is the default if there is a `.raw` and no `layer` is given.
    key_added
        Where to write, in place of `"expression"`.

    Examples
    --------
    >>> adata.obs["sample"] = np.arange(600) % 8
    >>> adata.obs["ill"] = adata.obs["sample"] > 3
    >>> adata.X[adata.obs["ill"] & (adata.obs["branch"] == "AA"), 4] += 3  # The ill raise one gene in one branch.
    >>> hc.tl.expression(adata, "ill", "sample", groupby="branch")
    >>> hc.get.expression(adata).loc[0, ["population", "feature"]].tolist()
    ['AA', 'gene 5']
    """
    populations = read_populations(adata, key, groupby)
    claim(adata, key_added, STEPS[EXPRESSION])
    study = read_study(adata, populations, condition, sample, covariates, donor, baseline)
    measurements = read_measurements(adata, layer, use_raw)
    if len(twice := measurements.names[measurements.names.duplicated()]):
        raise ValueError(f"These variables occur more than once: {listing(twice)}. Run adata.var_names_make_unique().")
    populations = populations.worth_testing(len(study.replicates))
    nesting = populations.nesting

    members, units = populations.units()
    bulk = measurements.pseudobulk(units, members.shape[1], study.replicates)
    effects = expression_effects(bulk, members, study.comparisons)
    # From here on, each compared group and feature is one test, and one column.
    effects = Effects(*(values.reshape(len(members), -1) for values in effects))
    if np.isnan(effects.change).all():
        raise ValueError(
            f"Nothing in {spelled(measurements.slot)} can be tested: no population has varying values and "
            f"{MIN_CELLS} cells or more in enough samples of obs[{sample!r}]."
        )
    discoveries = discover(nesting, shared_p_values(nesting, effects))
    is_finding = discoveries.finding == np.arange(len(members))[:, None]

    record = comparison_record(
        STEPS[EXPRESSION],
        study.params | populations.provenance(adata) | {"slot": measurements.slot, "counts": measurements.is_counts},
        populations,
        effects,
        discoveries,
        reported=is_finding | (np.isfinite(effects.change) & (nesting.kinds == DEFAULT)[:, None]),
        features=measurements.names.to_numpy(object),
        # The plot of one feature reads its values again. It needs the design, and sums to check that nothing has
        # changed.
        feature_sums=bulk.sums.sum(0),
        samples=study.samples.names,
        replicates=study.replicates.codes[study.samples.first_cells()],
        conditions=study.condition,
        donors=study.donors,
    )
    write(adata, uns={key_added: record})
