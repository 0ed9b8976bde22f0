from __future__ import annotations

import warnings
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from hypercell._adata.columns import read_batches, read_mask
from hypercell._adata.options import Seed, as_list, as_seed, listing, one_of
from hypercell._adata.reader import read_result
from hypercell._adata.records import ALIGNMENT, EMBEDDING, MAP, STEPS, Record, claim, write
from hypercell._adata.table import Table
from hypercell._backend import session
from hypercell._core import align

if TYPE_CHECKING:
    from anndata import AnnData

PUBLISHED_CELLS = 20_000  # of a batch: its moments are then known to under 1%


def sample_batches(table: Table, batches: Sequence[np.ndarray], params: dict[str, Any]) -> list[np.ndarray]:
    """Read a bounded sample of each batch's rows, in one pass."""
    size = PUBLISHED_CELLS if params["method"] == "published" else align.sample_size(len(batches))
    chosen = [table.sample(size, params["rng"], rows) for rows in batches]
    return np.split(table.take(np.concatenate(chosen)), np.cumsum([len(rows) for rows in chosen])[:-1])


def fit_alignment(samples: Sequence[np.ndarray], reference: int | None, params: dict[str, Any]) -> align.Alignment:
    """Fit the method that `params` describe."""
    if params["method"] == "published":
        isometric = params["rotation"] == "isometric"
        return align.fit_published(samples, list(params["steps"]), isometric=isometric, reference=reference)
    return align.fit_multilevel(samples, reference=reference, rotate=params["rotate"], seed=params["rng"])


def _method_params(method: str, rotate: bool | str, steps: Collection[str] | None, rotation: str | None) -> dict:
    one_of("method", method, ("multilevel", "published"))
    one_of("rotate", rotate, ("auto", True, False))
    if method == "multilevel":
        if steps is not None or rotation is not None:
            raise ValueError("`steps` and `rotation` are for method='published'.")
        return {"method": method, "rotate": rotate if rotate == "auto" else bool(rotate)}
    if rotate != "auto":
        raise ValueError("`rotate` is for method='multilevel'. The published method rotates if `steps` says so.")
    one_of("rotation", rotation := rotation or "wrapped", ("wrapped", "isometric"))
    chosen = as_list(align.STEPS if steps is None else steps)
    for step in chosen or [""]:
        one_of("steps", step, align.STEPS)
    return {"method": method, "steps": np.array(chosen, object), "rotation": rotation}


@session()
def hpa_align(
    adata: AnnData,
    batch_key: str,
    *,
    method: Literal["multilevel", "published"] = "multilevel",
    reference: str | int | None = None,
    fit_on: Any = None,
    rotate: bool | Literal["auto"] = "auto",
    steps: Collection[Literal["translate", "scale", "rotate"]] | None = None,
    rotation: Literal["wrapped", "isometric"] | None = None,
    use_rep: str | None = None,
    key_added: str = ALIGNMENT,
    rng: Seed = 0,
) -> None:
    """Align batches without labels, by Hyperbolic Procrustes Analysis.

    Writes `obsm[key_added]`, and each batch's fitted map in `uns[key_added]`. A Dask input gives a lazy result.
    Check it with :func:`hypercell.metrics.alignment_report`.

    Parameters
    ----------
    adata
        The cells, after :func:`hyperbolic_embed`.
    batch_key
        The column of `.obs` that names each cell's batch.
    method
        `"multilevel"` estimates the moves from populations that batches share, for whole batches and then locally.
        `"published"` matches each batch's mean, dispersion and principal axes, which assumes equal composition.
    reference
        A batch that does not move.
    fit_on
        The cells to learn from, such as control samples: `(column, group)`, a boolean column's name, or a mask.
        Every cell is moved.
    rotate
        For the multilevel method. `"auto"` rotates a batch that was embedded on its own, or whose frame is clearly
        unrelated to the others'.
    steps
        For the published method: which of `"translate"`, `"scale"` and `"rotate"` to take. By default all.
    rotation
        For the published method: `"wrapped"`, the default, or `"isometric"`.
    use_rep
        A hyperbolic embedding in `.obsm`. By default `"X_lorentz"`.
    key_added
        Where to write.
    rng
        A seed or generator.

    Examples
    --------
    >>> hc.tl.hpa_align(adata, "batch", reference="batch 1")
    """
    params = _method_params(method, rotate, steps, rotation)
    source = read_result(adata, EMBEDDING, use_rep)
    if source.record and source.record.step == STEPS[MAP]:
        raise ValueError(f"obsm[{use_rep!r}] is a map, which has lost too much to align in. Align the embedding.")
    claim(adata, key_added, source=source.slot)
    batches = read_batches(adata, batch_key)
    fixed = None if reference is None else batches.find(reference, batch_key)
    mask = np.ones(adata.n_obs, bool) if fit_on is None else read_mask(adata, fit_on, "fit_on")
    teachers = [rows[mask[rows]] for rows in batches.rows()]
    if empty := [name for name, rows in zip(batches.names, teachers, strict=True) if not len(rows)]:
        raise ValueError(f"`fit_on` selects no cell of {listing(empty)}. Every batch needs some.")
    if apart := source.record and source.record.params.get("per_batch"):
        if read_batches(adata, apart).tally(batches.codes, len(batches)).nnz > len(batches):
            raise ValueError(f"The embedding has a frame for each obs[{apart!r}]. Pass that column as `batch_key`.")
        if params.get("rotate") == "auto":
            params["rotate"] = True

    params |= {"batch_key": batch_key, "rng": as_seed(rng)}
    width = source.table.shape[1]
    if len(batches) == 1:
        warnings.warn(f"obs[{batch_key!r}] has one batch, so the coordinates are unchanged.", UserWarning, stacklevel=3)
        model = align.Alignment.still(width - 1)
    else:
        model = fit_alignment(sample_batches(source.table, teachers, params), fixed, params)
    aligned = source.table.apply(align.Alignment.apply, model, width, batches.codes)

    params |= {"reference": None if fixed is None else batches.names[fixed], "n_fitted": int(mask.sum())}
    record = Record(STEPS[ALIGNMENT], params, source.origin, vars(model) | {"batches": batches.names})
    write(adata, obsm={key_added: aligned.values}, uns={key_added: record})
