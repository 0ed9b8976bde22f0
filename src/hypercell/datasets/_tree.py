from __future__ import annotations

import numpy as np
import pandas as pd
from anndata import AnnData

from hypercell._adata.options import Seed, as_seed, whole

BRANCH_CHANGE, BATCH_SHIFT, BATCH_WARP = 0.6, 0.3, 0.05  # standard deviations, of log expression
MEAN_COUNT = 30
SLAB = 50_000  # cells simulated at a time


def tree(n_cells: int = 3000, *, n_genes: int = 50, n_batches: int = 3, depth: int = 3, rng: Seed = 0) -> AnnData:
    """Simulate counts of cells that differentiate along a binary tree, measured in shifted batches.

    Parameters
    ----------
    n_cells
        Any number. With the same other arguments, the tree and the batch effects are the same.
    n_genes
        Variables.
    n_batches
        Each shifts log expression, and slightly differently on each branch.
    depth
        Branches from the stem to a leaf, both included.
    rng
        A seed or generator.

    Returns
    -------
    log1p of the counts in `.X`, the counts in `layers["counts"]`, and `batch`, `branch` and the true `time` in `.obs`.

    Examples
    --------
    >>> list(hc.datasets.tree(500, depth=2).obs["branch"].cat.categories)
    ['stem', 'A', 'B']
    """
    n_cells = whole("n_cells", n_cells, 1, 10**9)
    n_genes = whole("n_genes", n_genes, 1, 10**5)
    n_batches = whole("n_batches", n_batches, 1, 10**4)
    n_nodes = 2 ** whole("depth", depth, 1, 10)
    world, effects, chance = np.random.default_rng(as_seed(rng)).spawn(3)
    ends = world.normal(np.log(MEAN_COUNT), BRANCH_CHANGE, (n_nodes, n_genes))
    for end in range(1, n_nodes):  # node 0 is the root, and a branch runs from node // 2 to node
        ends[end] += ends[end // 2] - np.log(MEAN_COUNT)
    shifts = effects.normal(size=(n_batches, n_nodes + 1, n_genes))
    shifts = BATCH_SHIFT * shifts[:, :1] + BATCH_WARP * shifts[:, 1:]

    node = chance.integers(1, n_nodes, n_cells)
    batch = chance.integers(0, n_batches, n_cells)
    along = chance.random((n_cells, 1))
    counts = np.empty((n_cells, n_genes), np.int32)
    for rows in (slice(start, start + SLAB) for start in range(0, n_cells, SLAB)):
        first, last = (ends[at] + shifts[batch[rows], at] for at in (node[rows] // 2, node[rows]))
        counts[rows] = chance.poisson(np.exp(np.minimum(first + along[rows] * (last - first), 20)))

    branches = [f"{at:b}"[1:].replace("0", "A").replace("1", "B") or "stem" for at in range(1, n_nodes)]
    obs = {
        "batch": pd.Categorical.from_codes(batch, [f"batch {b + 1}" for b in range(n_batches)]),
        "branch": pd.Categorical.from_codes(node - 1, branches),
        "time": np.floor(np.log2(node)) + along[:, 0],
    }
    var = pd.DataFrame(index=[f"gene {j + 1}" for j in range(n_genes)])
    cells = pd.DataFrame(obs, [f"cell {i}" for i in range(n_cells)])
    return AnnData(np.log1p(counts, dtype=np.float32), cells, var, layers={"counts": counts})
