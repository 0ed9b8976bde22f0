from __future__ import annotations

from typing import TYPE_CHECKING

from hypercell._adata.models import Hierarchy
from hypercell._adata.options import Seed, as_seed
from hypercell._adata.reader import read_cells
from hypercell._adata.records import POPULATIONS, STEPS
from hypercell._adata.writer import claim, write
from hypercell._backend import session
from hypercell._core.hierarchy import fit_hierarchy, sample_size

if TYPE_CHECKING:
    from anndata import AnnData


@session()
def hierarchy(adata: AnnData, *, use_rep: str | None = None, key_added: str = POPULATIONS, rng: Seed = 0) -> None:
    """Cluster cells into one tree of populations, which holds families, types and states at once.

    Writes the default cut, which is about as fine as Leiden's default, to `obs["population"]`, each cell's leaf to
    `obs["population_prototype"]`, and the tree to `uns["population"]`. The populations are numbered from 1 in the
    tree's order, so relatives have close numbers. :func:`hypercell.get.markers` describes them, and
    :func:`hypercell.get.populations` gives other cuts.

    To name or merge populations, edit `obs["population"]` as you would after Leiden. All tables and plots then use your
    names. A column that you have edited is never overwritten, so delete it before you build the tree again.

    Parameters
    ----------
    adata
        The cells, aligned if they have batches.
    use_rep
        A key of `.obsm`, or `"X"`. By default the alignment, else the embedding, else what the embedding would read.
    key_added
        Where to write, in place of `"population"`.
    rng
        A seed or generator. It matters only for large data.

    Examples
    --------
    >>> hc.tl.hierarchy(adata)
    >>> list(adata.obs["population"].cat.categories[:3])
    ['1', '2', '3']
    """
    source = read_cells(adata, use_rep)
    seed = as_seed(rng)
    claim(adata, key_added, STEPS[POPULATIONS])
    if adata.n_obs < 4:
        raise ValueError(f"A tree of populations needs 4 cells or more, not {adata.n_obs}.")
    rows = source.table.sample(sample_size(adata.n_obs), seed)
    # Sorting the sample by the cells' values makes the tree independent of the order of the cells.
    tree, n_default, leaves = fit_hierarchy(source.cloud(), rows[source.table.key[rows].argsort(kind="stable")])
    model = Hierarchy(tree, n_default)
    write(
        adata,
        obs={key_added + suffix: column for suffix, column in model.columns(leaves, model.numbers).obs.items()},
        uns={key_added: source.recorded(STEPS[POPULATIONS], {"rng": seed}, model)},
    )
