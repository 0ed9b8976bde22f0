from __future__ import annotations

from typing import TYPE_CHECKING, Literal

import numpy as np
from scipy import sparse

from hypercell._adata.columns import read_batches
from hypercell._adata.labels import Labels
from hypercell._adata.models import Partition
from hypercell._adata.options import Seed, as_seed, listing, one_of, whole
from hypercell._adata.reader import read_cells, read_graph
from hypercell._adata.records import PROTOTYPES, STEPS
from hypercell._adata.values import on_hyperboloid
from hypercell._adata.writer import claim, write
from hypercell._backend import session
from hypercell._core.reduce import AFFINITIES, KERNELS, SPECTRAL, Model, Request, allot, default_bounds, grid, reduce

if TYPE_CHECKING:
    from anndata import AnnData

CELLS_PER_PROTOTYPE = 75  # the custom among metacell tools
MAX_COMPS = 50


def _model(affinity: str, geometry: str | None, kernel: str | None, loss: str | None, *, flat: bool) -> Model:
    """Fill in the parts that were left open with those that usually go together."""
    kernel = kernel or ("inner_product" if affinity in SPECTRAL else "student")
    loss = loss or ("squared" if kernel == "inner_product" or affinity in SPECTRAL else "kl")
    geometry = geometry or ("euclidean" if flat or kernel == "inner_product" else "hyperbolic")
    one_of("kernel", kernel, KERNELS)
    one_of("loss", loss, ("kl", "squared"))
    one_of("geometry", geometry, ("hyperbolic", "euclidean"))
    if loss == "kl" and (kernel == "inner_product" or affinity in SPECTRAL):
        raise ValueError(f"loss='kl' needs positive similarities, unlike {affinity!r} with {kernel!r}. Use 'squared'.")
    if kernel == "inner_product" and geometry == "hyperbolic":
        raise ValueError("kernel='inner_product' needs geometry='euclidean'.")
    return Model(geometry == "hyperbolic", kernel, loss)


def _support(support: tuple[int, int] | np.ndarray, model: Model) -> np.ndarray:
    if isinstance(support, tuple):
        points = grid(*(whole("support", side, 1, 1000) for side in support))
    else:
        points = np.array(support, float)
    if points.ndim != 2 or not points.size or not np.isfinite(points).all():
        raise ValueError("`support` must be (rows, columns) of a grid, or a finite array with a row for each point.")
    if model.hyperbolic and not on_hyperboloid(points, 1e-9):
        raise ValueError("With geometry='hyperbolic', `support` must be an array of Lorentz coordinates.")
    return points


def _sizes(
    key: np.ndarray, groups: Labels, n_prototypes: int | None, size_range: tuple[int, int] | None
) -> tuple[np.ndarray, tuple[int, int]]:
    """Decide how many prototypes each group gets, and how large they may be."""
    n = len(key)
    sizes = np.bincount(groups.codes)
    distinct = np.array([len(np.unique(key[rows])) for rows in groups.rows()])
    if size_range is not None:
        least, most = size_range
        size_range = whole("size_range[0]", least, 1, n), whole("size_range[1]", most, least, 2**62)
    if n_prototypes is None:
        n_prototypes = int(np.clip(sizes // CELLS_PER_PROTOTYPE, 1, distinct).sum())
        if size_range is not None:
            possible = (-(-sizes // size_range[1])).sum(), np.maximum(sizes // size_range[0], 1).sum()
            n_prototypes = int(np.clip(n_prototypes, *possible))
    n_prototypes = whole("n_prototypes", n_prototypes, 1, 2**62)
    if not len(groups) <= n_prototypes <= distinct.sum():
        raise ValueError(
            f"`n_prototypes` must be from {len(groups)} (one for each group) to {distinct.sum()} (the distinct cells), "
            f"not {n_prototypes}."
        )
    counts = allot(sizes, distinct, n_prototypes, size_range or (1, n))
    return counts, size_range or default_bounds(sizes, counts)


@session()
def distr_reduction(
    adata: AnnData,
    n_prototypes: int | None = None,
    *,
    groupby: str | None = None,
    size_range: tuple[int, int] | None = None,
    affinity: str = "entropic",
    geometry: Literal["hyperbolic", "euclidean"] | None = None,
    n_comps: int | None = None,
    kernel: Literal["student", "gaussian", "inner_product"] | None = None,
    loss: Literal["kl", "squared"] | None = None,
    solver: Literal["conditional_gradient", "mirror_descent"] = "conditional_gradient",
    support: tuple[int, int] | np.ndarray | None = None,
    use_rep: str | None = None,
    key_added: str = PROTOTYPES,
    rng: Seed = 0,
) -> None:
    """Summarise cells as prototypes (metacells) and lay those out, by Distributional Reduction.

    A merging of neighbours decides most of the partition. The descent on the Gromov-Wasserstein objective then
    arranges the prototypes, and moves cells at their borders. It gives a better layout, and hardly any more purity.

    Writes each cell's prototype to `obs[key_added]`, and to `uns[key_added]` the prototypes' `names`, `positions` and
    `medoids`, and the `objective` after each round. :func:`hypercell.get.metacells` then sums their counts.

    Parameters
    ----------
    adata
        The cells, with unique names.
    n_prototypes
        By default one for 75 cells.
    groupby
        A column of `.obs`, such as the sample. No prototype spans two of its groups, and all share one layout.
    size_range
        The fewest and most cells in a prototype. By default an eighth of the mean and four times it.
        A smaller group gets one prototype.
    affinity
        Between cells: `"entropic"` or `"symmetric_entropic"`; the spectral `"linear"`, `"kernel_pca"`, `"mds"`,
        `"laplacian"`, `"diffusion"` or `"lle"`; or the key of a graph in `.obsp`.
    geometry
        Of the positions. By default hyperbolic, but Euclidean for inner products or a `support`.
    n_comps
        Dimensions of the positions. By default 2.
    kernel
        Between prototypes. By default `"student"`, but `"inner_product"` for a spectral affinity.
    loss
        By default `"kl"`, but `"squared"` where similarities can be negative.
    solver
        For the plan. `"mirror_descent"` keeps it soft, and writes it to `obsm[key_added + "_plan"]`.
    support
        Fixed positions: `(rows, columns)` of a grid, or an array with a row for each point. Some may get no cell.
    use_rep
        As in :func:`poincare_map`.
    key_added
        Where to write.
    rng
        A seed or generator.

    Examples
    --------
    >>> hc.tl.distr_reduction(adata, n_prototypes=20, groupby="batch")
    >>> adata.obs["prototype"].nunique()
    20
    """
    one_of("solver", solver, ("conditional_gradient", "mirror_descent"))
    model = _model(affinity, geometry, kernel, loss, flat=support is not None)
    seed = as_seed(rng)
    source = read_cells(adata, use_rep)
    claim(adata, key_added, STEPS[PROTOTYPES], source=source.slot)
    if affinity not in AFFINITIES and affinity not in adata.obsp:
        raise KeyError(f"`affinity` must be one of {listing(AFFINITIES)}, or in obsp, which has {listing(adata.obsp)}.")
    similar: str | sparse.csr_array = affinity if affinity in AFFINITIES else read_graph(adata, affinity)
    if len(twice := adata.obs_names[adata.obs_names.duplicated()]):
        raise ValueError(
            f"Medoids need unique cell names, and {twice[0]!r} repeats. Run adata.obs_names_make_unique()."
        )
    groups = read_batches(adata, groupby) if groupby else Labels.uniform(adata.n_obs)
    if support is None:
        points = None
        n_comps = whole("n_comps", n_comps, 1, MAX_COMPS, default=2)
        counts, bounds = _sizes(source.table.key, groups, n_prototypes, size_range)
    elif any(option is not None for option in (n_prototypes, groupby, size_range, n_comps)):
        raise ValueError("With a `support`, leave out `n_prototypes`, `groupby`, `size_range` and `n_comps`.")
    else:
        points = _support(support, model)
        counts = np.array([len(points)])
        bounds = (0, adata.n_obs)
        n_comps = points.shape[1] - model.hyperbolic

    asked = Request(similar, model, counts, bounds, n_comps, points, soft=solver == "mirror_descent")
    found = reduce(asked, source.cloud(), groups.codes, np.random.default_rng(seed))

    names = np.arange(counts.sum()).astype(str).astype(object)
    medoids = np.where(found.medoids >= 0, adata.obs_names[found.medoids].to_numpy(object), "")
    results = {"names": names, "positions": found.positions, "medoids": medoids, "objective": found.objective}
    params = {
        "n_prototypes": len(names),
        "groupby": groupby,
        "size_range": np.array(bounds),
        "affinity": affinity,
        "geometry": "hyperbolic" if model.hyperbolic else "euclidean",
        "kernel": model.kernel,
        "loss": model.loss,
        "n_comps": n_comps,
        "solver": solver,
        "grid": np.array(support) if isinstance(support, tuple) else None,
        "exact_objective": found.exact,
        "rng": seed,
    }
    plan_key = f"{key_added}_plan"
    write(
        adata,
        drop=(plan_key,),
        obsm={} if found.plan is None else {plan_key: found.plan},
        obs={key_added: Labels(found.assignment, names).named(found.assignment).remove_unused_categories()},
        uns={key_added: source.recorded(STEPS[PROTOTYPES], params, Partition(), **results)},
    )
