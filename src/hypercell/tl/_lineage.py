from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from hypercell._adata.columns import Cells, find_cells
from hypercell._adata.models import Branching
from hypercell._adata.options import Seed, as_seed, is_group
from hypercell._adata.reader import read_cells
from hypercell._adata.records import LINEAGE, STEPS
from hypercell._adata.writer import claim, write
from hypercell._backend import session
from hypercell._core.lineage import Tree
from hypercell.tl._roots import describe, trace

if TYPE_CHECKING:
    from anndata import AnnData

LIKELY = 0.7  # the support that a tree's second fate needs, or there is a warning


def _named(adata: AnnData, tips: Sequence[Cells] | Mapping[str, Cells]) -> dict[str, Cells]:
    if isinstance(tips, Mapping):
        named = {str(name): tip for name, tip in tips.items()}
    else:
        tips = [tips] if is_group(tips) or isinstance(tips, str | int) else list(tips)  # type: ignore[list-item]
        named = {str(tip[1] if isinstance(tip, tuple) else describe(adata, tip)): tip for tip in tips}
    if not named or len(named) < len(tips) or any(not name or "/" in name for name in named):
        raise ValueError("`tips` must have distinct names without '/', as the keys of a dictionary can give them.")
    return named


def _branch_names(tree: Tree, fates: list[str]) -> np.ndarray:
    names = np.full(len(tree.parents), "", object)
    names[tree.leaves] = fates
    for number, branch in enumerate(np.flatnonzero(names == "")):
        name = f"limb {number}" if number else "trunk"
        names[branch] = name + "*" * (name in fates)
    return names


@session()
def lineage(
    adata: AnnData,
    root: Cells,
    *,
    tips: Sequence[Cells] | Mapping[str, Cells] | None = None,
    use_rep: str | None = None,
    key_added: str = LINEAGE,
    rng: Seed = 0,
) -> None:
    """Find the tree along which cells differentiate from a root, and each cell's branch, time and fates.

    Writes `obs["lineage"]`, the branch; `obs["lineage_time"]`, from 0 to 1; and `obsm["lineage_fates"]`, a DataFrame
    with a column for each terminal branch, whose rows sum to 1. All are missing for cells that are not connected with
    the root. `uns["lineage"]` has the `branches`, their `parents` (`""` for the root's), the times at which they
    start in `starts`, and their `support`: the share of independent resamples that have the branch, with
    cells along it. Believe a branch from 0.8. A warning says so if no fork comes near that.

    Fates say where a cell lies on the way to each tip. Near the root they are all about even, which is no fate bias.

    Parameters
    ----------
    adata
        The cells, aligned if they have batches.
    root
        A cell's name, a cell's position, or `(column, group)`. A group may lie in several places.
    tips
        The terminal states, each given as a root is, in a list or by name in a dictionary. By default they are found,
        and named `"fate 1"`, `"fate 2"` and so on, the latest first.
    use_rep
        As in :func:`poincare_map`.
    key_added
        Where to write, in place of `"lineage"`.
    rng
        A seed or generator.

    Examples
    --------
    >>> hc.tl.lineage(adata, root=int(adata.obs["time"].argmin()))
    >>> list(adata.obsm["lineage_fates"])
    ['fate 1', 'fate 2', 'fate 3', 'fate 4']
    """
    source = read_cells(adata, use_rep)
    seed = as_seed(rng)
    named = None if tips is None else _named(adata, tips)
    claim(adata, key_added, STEPS[LINEAGE])
    ends = {name: find_cells(adata, tip, "tips") for name, tip in (named or {}).items()}
    fitted, tree = trace(source, find_cells(adata, root, "root"), seed, ends or None)
    names = _branch_names(tree, list(named or (f"fate {i + 1}" for i in range(len(tree.leaves)))))
    model = Branching(fitted, names)
    found = model.follow(source.table)

    support = tree.support[tree.leaves]
    if (support >= LIKELY).sum() < min(len(support), 2) or support.mean() < 1 / 2:
        warnings.warn(
            "These cells give no well supported tree: its branches do not recur in resamples, or have no cells along "
            f"them, as between mature types. See uns[{key_added!r}]['support'], and pass the cells of one process.",
            UserWarning,
            stacklevel=3,
        )

    params = {"root": describe(adata, root), "tips_given": tips is not None, "rng": seed}
    results = {"branches": names, "parents": np.append(names, "")[tree.parents], "starts": tree.starts}
    write(
        adata,
        obs={key_added + suffix: column for suffix, column in found.obs.items()},
        obsm={key_added + suffix: frame.set_axis(adata.obs_names) for suffix, frame in found.obsm.items()},
        uns={key_added: source.recorded(STEPS[LINEAGE], params, model, support=tree.support, **results)},
    )
