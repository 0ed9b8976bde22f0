from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from scipy import sparse

from hypercell._adata.options import whole
from hypercell._adata.reader import read_cells
from hypercell._adata.writer import require_writable, write
from hypercell._backend import session
from hypercell._core.neighbors import MAX_NEIGHBORS, Graph, find_neighbors, fuzzy_graph

if TYPE_CHECKING:
    from anndata import AnnData

RECALL = 0.97


@session()
def neighbors(
    adata: AnnData, n_neighbors: int | None = None, *, use_rep: str | None = None, key_added: str | None = None
) -> None:
    """Find geodesic neighbours, and store them as :func:`scanpy.pp.neighbors` does, for Leiden, PAGA, UMAP and DPT.

    Writes `obsp["distances"]`, `obsp["connectivities"]` and `uns["neighbors"]`. The search is exact up to 10,000
    cells, and above that finds about 97% of the true neighbours.

    Parameters
    ----------
    adata
        The cells.
    n_neighbors
        By default 15, the cell itself included, as in scanpy.
    use_rep
        As in :func:`hypercell.tl.poincare_map`.
    key_added
        Write `uns[key_added]` and put `key_added + "_"` before the keys in `.obsp`, for scanpy's `neighbors_key`.

    Examples
    --------
    >>> hc.pp.neighbors(adata)
    >>> adata.obsp["distances"][0].nnz
    14
    """
    source = read_cells(adata, use_rep)
    key = key_added or "neighbors"
    names = {name: f"{key_added}_{name}" if key_added else name for name in ("distances", "connectivities")}
    require_writable(adata)
    taken = key in adata.uns or any(name in adata.obsp for name in names.values())
    entry = adata.uns.get(key)
    is_graph = key == "neighbors" or (isinstance(entry, Mapping) and "connectivities_key" in entry)
    if "/" in key or (taken and not is_graph):
        raise ValueError(f"`key_added` must be a name without '/' that no other data have, not {key!r}.")
    n_neighbors = whole("n_neighbors", n_neighbors, 2, min(adata.n_obs, MAX_NEIGHBORS), default=15)

    near = find_neighbors(source.cloud(), n_neighbors - 1, RECALL)
    # A floor keeps duplicate cells linked: scanpy reads a stored zero as no neighbour.
    graphs = {
        "distances": Graph.from_rows(near.indices, near.distances + 1e-30).to_scipy(),
        "connectivities": fuzzy_graph(near),
    }

    # scanpy uses `metric` and `use_rep` only to place the parts of a disconnected graph before UMAP.
    params = {"n_neighbors": n_neighbors, "method": "umap", "metric": "euclidean"}
    params["use_rep"] = source.slot.removeprefix("obsm/")
    write(
        adata,
        obsp={names[name]: sparse.csr_matrix(graph) for name, graph in graphs.items()},
        uns={key: {f"{name}_key": names[name] for name in graphs} | {"params": params}},
    )
