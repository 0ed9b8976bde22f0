from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from hypercell._adata.labels import Labels
from hypercell._adata.modalities import MODALITY, Features, Link, join_cells, read_links, read_sides
from hypercell._adata.options import Seed, as_list, as_seed
from hypercell._adata.records import ALIGNMENT
from hypercell._adata.reference_neighbors import ReferenceNeighbors
from hypercell._adata.table import Table
from hypercell._backend import session
from hypercell._core.clusters import nearest_center
from hypercell._core.modalities import Joint, Side, fit_joint
from hypercell.tl._hpa_align import hpa_align
from hypercell.tl._hyperbolic_embed import hyperbolic_embed

if TYPE_CHECKING:
    from anndata import AnnData

FIT_CELLS = 6000  # of each side
CHANCE = 0.35  # over the root of the number of links: a mean agreement that shuffled links seldom reach
UNMATCHED = 4.0  # times the usual squared distance to a counterpart
JOINT = "X_joint"


def _summarize(features: Features, rng: np.random.Generator) -> Side:
    rows = rng.permutation(features.table.shape[0])[:FIT_CELLS]
    return Side.of(features.read(rows), features.links, rng)


def _place(joint: Joint, side: int, features: Features) -> np.ndarray:
    width = len(joint.maps[side][1])
    placed = features.table.map(lambda rows: joint.place(rows[:, features.columns], side), width, in_slabs=True).load()
    features.check(placed, slice(None))
    return placed


def _evidence(joint: Joint, names: list[str], links: list[list[list[str]]]) -> pd.DataFrame:
    """Tabulate the held-out links, and warn where they speak against the result or there are none."""
    rows = []
    for (i, j), found in joint.agreement.items():
        rows += [(names[i], names[j], "+".join(k[i]), "+".join(k[j]), r) for k, r in zip(links, found, strict=True)]
        if np.nanmean(found) < CHANCE / np.sqrt(np.isfinite(found).sum()):
            warnings.warn(
                f"Links that were held out do not agree between {names[i]!r} and {names[j]!r}: their correlation is "
                f"{np.nanmean(found):.2f}, as by chance. The links may be wrong or too few, or the cells "
                "of different kinds. See uns['modalities'].",
                UserWarning,
                stacklevel=4,
            )
    for i, j in joint.guessed:
        warnings.warn(
            f"Too few features link {names[i]!r} and {names[j]!r}, so they were matched by shape. That is a guess, "
            "and often wrong unless both hold the same populations in the same proportions. Pass `links`.",
            UserWarning,
            stacklevel=4,
        )
    table = pd.DataFrame(rows, columns=["first", "second", "first_feature", "second_feature", "agreement"])
    return table.dropna().reset_index(drop=True).astype(dict.fromkeys(table, "category") | {"agreement": float})


def _carry(adata: AnnData, key: str) -> None:
    """Give the cells without a label the vote of the nearest that have one."""
    labels = Labels.of(adata.obs[key])
    points = adata.obsm[ALIGNMENT]
    codes = labels.codes.copy()
    known = labels.codes >= 0
    votes = np.full(adata.n_obs, np.nan)
    if (asked := ~known & ~adata.obs["unmatched"].to_numpy()).any():
        winners, votes[asked] = ReferenceNeighbors.of(Table(points[asked]), points[known], hyperbolic=True).vote(
            labels[known]
        )
        codes[asked] = winners.codes
    adata.obs[f"{key}_predicted"] = labels.named(codes)
    adata.obs[f"{key}_votes"] = votes


@session()
def align_modalities(
    sides: Mapping[str, AnnData] | Any,
    links: Sequence[Link] | None = None,
    *,
    labels: str | Sequence[str] | None = None,
    batch_key: str | None = None,
    rng: Seed = 0,
) -> AnnData:
    """Put cells that were measured in different ways into one hyperbolic space. No cell needs to be in two sides.

    Each side is summarised as prototypes, and these are coupled by unbalanced transport on the linked features. The
    coupling then gives every feature a part, linked or not. A warning says when held-out links speak against the
    result, or when it is a guess.

    Parameters
    ----------
    sides
        A MuData, or a dict of AnnData objects, with normalised and logged values in `.X`. They are left as they are.
    links
        Features that measure the same thing, such as `[("CD3E", "CD3"), (["CD8A", "CD8B"], "CD8")]`. Each link has
        a feature, a list to add up, or None for each side. By default, features of one name. With fewer than three,
        the sides are matched by their shapes alone.
    labels
        Columns of `.obs` that some sides have, to carry to the other cells.
    batch_key
        A column of `.obs` that names the batches within the sides that have it.
    rng
        A seed or generator.

    Returns
    -------
    All cells in order, with their columns and no features. `obsm["X_lorentz_hpa"]` is ready for the other tools.
    `obs["modality"]` names the side. `obs["unmatched"]` marks cells that lie far from every other side's, and
    `obs["matched"]` falls below 1 where the other sides have fewer such cells. Each of the `labels` gives
    `<label>_predicted`, and the winner's share of the vote in `<label>_votes`. `uns["modalities"]` has each link's
    `agreement`: the correlation of its features across a coupling that was made without it.

    Examples
    --------
    >>> sides = {"first": adata[::2, :35].copy(), "second": adata[1::2, 15:].copy()}
    >>> joint = hc.tl.align_modalities(sides)
    >>> joint.n_obs, len(joint.uns["modalities"])
    (600, 20)
    """
    sides = read_sides(sides)
    seed = as_seed(rng)
    linked = read_links(sides, links)
    adata = join_cells(sides)
    for key in as_list(labels) + as_list(batch_key):
        if key not in adata.obs or adata.obs[key].isna().all():
            raise KeyError(f"No modality has values in obs[{key!r}].")
    written = ["matched", "unmatched", "modality_batch"]
    written += [key + end for key in as_list(labels) for end in ("_predicted", "_votes")]
    if taken := adata.obs.columns.intersection(written).tolist():
        raise ValueError(f"A modality has a column {taken[0]!r} of its own, which the result needs. Rename it.")
    features = [Features.of(name, sides[name], [link[i] for link in linked]) for i, name in enumerate(sides)]
    generator = np.random.default_rng(seed)
    joint = fit_joint([_summarize(found, generator) for found in features], generator)
    placed = [_place(joint, i, found) for i, found in enumerate(features)]

    adata.obsm[JOINT] = np.vstack(placed)
    adata.uns["modalities"] = _evidence(joint, list(sides), linked)
    homes = [nearest_center(x, prototypes) for x, prototypes in zip(placed, joint.prototypes, strict=True)]
    adata.obs["matched"] = np.concatenate([np.minimum(joint.matched[i], 1)[home] for i, home in enumerate(homes)])
    adata.obs["unmatched"] = np.concatenate([joint.mismatch(i)[home] > UNMATCHED for i, home in enumerate(homes)])
    batches = MODALITY
    if batch_key is not None:
        groups = adata.obs.groupby([MODALITY, batch_key], observed=True, dropna=False)
        names = [side if pd.isna(batch) else f"{side} | {batch}" for side, batch in groups.size().index]
        batches = "modality_batch"
        adata.obs[batches] = pd.Categorical.from_codes(groups.ngroup(), names)
    hyperbolic_embed(adata, use_rep=JOINT, rng=seed)
    hpa_align(adata, batches, rng=seed)
    for key in as_list(labels):
        _carry(adata, key)
    return adata
