from __future__ import annotations

from dataclasses import replace
from numbers import Real
from typing import TYPE_CHECKING, Literal

import numpy as np

from hypercell import geometry
from hypercell._adata.columns import read_batches
from hypercell._adata.genes import read_var_mask
from hypercell._adata.models import Layout, Model, Spectral
from hypercell._adata.options import Seed, as_seed, one_of, whole
from hypercell._adata.reader import MAX_VARIABLES, Source, read_features, read_variables
from hypercell._adata.records import EMBEDDING, STEPS
from hypercell._adata.slots import require_anndata, spelled
from hypercell._adata.table import Table
from hypercell._adata.writer import claim, write
from hypercell._backend import session, to_host
from hypercell._core.embed import embed_by_ranking, fit_spectral
from hypercell._core.sizes import SUMMARY_CELLS

if TYPE_CHECKING:
    import pandas as pd
    from anndata import AnnData

WIDE_COMPS = 50  # for an input of over MAX_VARIABLES columns, as in sc.pp.pca
NEIGHBOR_COMPS = 20  # in 10, batches embedded apart keep too little shape to be matched by
RANKED_WIDTH = 1.0  # neighbours in such an embedding lie about this far apart
MAX_COMPS = {"spectral": 500, "neighbors": 50}
CURVATURES = -9.0, -1e-4  # outside, cells are pressed against the bound on the radius, or rounding takes over


def _embed(
    source: Source, rows: np.ndarray | None, method: str, n_comps: int, curvature: float | None, seed: int
) -> tuple[Table, Model]:
    """Embed all cells or some."""
    if rows is not None and np.ptp(source.table.key[rows]) == 0:
        return Table(np.tile(geometry.origin(n_comps), (len(rows), 1))), Layout(0)
    if method == "neighbors":
        cloud = source.cloud(rows)
        return Table(to_host(embed_by_ranking(cloud, n_comps, np.random.default_rng(seed)))), Layout(RANKED_WIDTH)
    sample = source.table.take(source.table.sample(SUMMARY_CELLS, seed, rows))
    if not np.ptp(sample, axis=0).any():  # nearly all cells are copies of one
        sample = source.table.take(np.unique(source.table.key, return_index=True)[1][:SUMMARY_CELLS])
    model = Spectral(fit_spectral(sample, n_comps, curvature), None)
    return model.apply(source.table if rows is None else Table(source.table.take(rows))), model


@session()
def hyperbolic_embed(
    adata: AnnData,
    n_comps: int | None = None,
    *,
    curvature: float | Literal["auto"] = "auto",
    method: Literal["spectral", "neighbors"] = "spectral",
    per_batch: str | None = None,
    use_rep: str | None = None,
    layer: str | None = None,
    mask_var: str | np.ndarray | pd.Series | None = None,
    key_added: str = EMBEDDING,
    rng: Seed = 0,
) -> None:
    """Embed cells in hyperbolic space, in the Lorentz model.

    Writes `obsm[key_added]`, float64 of shape (cells, `n_comps` + 1) with the time coordinate first, and the fitted
    model in `uns[key_added]`. A Dask input gives a lazy result.

    Parameters
    ----------
    adata
        The cells.
    n_comps
        Dimensions. By default all of the input's, or 50 if it has over 100; 20 for `method="neighbors"`.
    curvature
        From −9 to −0.0001, for the input scaled to a root-mean-square radius of 1. `"auto"` is −0.0625 with all
        dimensions kept; with fewer, it tries five values and weighs stress against neighbours kept.
        `uns[key_added]["model"]["curvature"]` has the result in the input's units.
    method
        `"spectral"` keeps distances. `"neighbors"` keeps their order, by the HPA paper's ranking loss.
    per_batch
        A column of `.obs` whose groups are embedded apart. Only :func:`hpa_align` accepts the result.
    use_rep
        A key of `.obsm`, or `"X"`. By default the PCA, or else `.X` if it has at most 100 transformed variables.
    layer
        A layer to embed instead.
    mask_var
        Embed only these variables of `.X` or of the layer, such as the lineage markers, even if there is a PCA. As in
        :func:`scanpy.pp.pca`, it is true or false for each variable, or names such a column of `.var`. The other
        variables stay in `adata`, for plots and for :func:`expression`.
    key_added
        Where to write.
    rng
        A seed or generator.

    Examples
    --------
    >>> hc.tl.hyperbolic_embed(adata, n_comps=10, key_added="X_small")
    >>> adata.obsm["X_small"].shape
    (600, 11)
    """
    one_of("method", method, MAX_COMPS)
    given = None if isinstance(curvature, str) and curvature == "auto" else curvature
    if given is not None and method != "spectral":
        raise ValueError("`curvature` is for method='spectral'. A neighbour embedding sets its own scale.")
    if given is not None and not (isinstance(given, Real) and CURVATURES[0] <= float(given) <= CURVATURES[1]):
        raise ValueError(f"`curvature` must be 'auto' or from {CURVATURES[0]} to {CURVATURES[1]}, not {curvature!r}.")
    require_anndata(adata)
    columns = None if mask_var is None else read_var_mask(adata, mask_var)
    source = read_features(adata, use_rep, layer) if columns is None else read_variables(adata, columns, use_rep, layer)
    seed = as_seed(rng)
    if source.hyperbolic:
        raise ValueError(f"{spelled(source.slot)} is hyperbolic already. Pass Euclidean features, such as the PCA.")
    claim(adata, key_added, STEPS[EMBEDDING], source=source.slot)
    width = source.table.shape[1]
    usual = NEIGHBOR_COMPS if method == "neighbors" else width if width <= MAX_VARIABLES else WIDE_COMPS
    n_comps = whole("n_comps", n_comps, 1, min(width, MAX_COMPS[method]), default=usual)

    curvature_ = None if given is None else float(given)
    if per_batch is None:
        table, model = _embed(source, None, method, n_comps, curvature_, seed)
    else:
        table = Table(np.empty((adata.n_obs, n_comps + 1)))
        model = Layout(RANKED_WIDTH, per_batch=True)
        for rows in read_batches(adata, per_batch).rows():
            table.values[rows] = _embed(source, rows, method, n_comps, curvature_, seed)[0].values

    selected = None if columns is None else adata.var_names.to_numpy(object)[columns]
    if isinstance(model, Spectral) and not source.slot.startswith("obsm/"):
        model = replace(model, variables=adata.var_names.to_numpy(object) if selected is None else selected)
    params = {"n_comps": n_comps, "curvature": curvature, "method": method, "per_batch": per_batch, "rng": seed}
    record = source.recorded(STEPS[EMBEDDING], params if selected is None else params | {"mask_var": selected}, model)
    write(adata, obsm={key_added: table.values}, uns={key_added: record})
