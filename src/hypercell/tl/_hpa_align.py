from __future__ import annotations

import warnings
from collections.abc import Collection, Sequence
from dataclasses import replace
from numbers import Real
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from hypercell._adata.columns import read_batches, read_design
from hypercell._adata.labels import as_text
from hypercell._adata.models import Fields
from hypercell._adata.options import Seed, as_list, as_seed, as_stored, is_group, one_of
from hypercell._adata.reader import read_result
from hypercell._adata.records import ALIGNMENT, EMBEDDING, MAP, STEPS, name_run
from hypercell._adata.writer import claim, write
from hypercell._backend import session
from hypercell._core import align

if TYPE_CHECKING:
    from anndata import AnnData


def _method_params(
    method: str, rotate: bool | str, stiffness: float, steps: Collection[str] | None, rotation: str | None
) -> dict:
    one_of("method", method, ("multilevel", "published"))
    one_of("rotate", rotate, ("auto", True, False))
    if method == "multilevel":
        if steps is not None or rotation is not None:
            raise ValueError("`steps` and `rotation` are for method='published'.")
        if not (isinstance(stiffness, Real) and float(stiffness) > 0):
            raise ValueError(f"`stiffness` must be a positive number, not {stiffness!r}.")
        return {"method": method, "rotate": rotate if rotate == "auto" else bool(rotate), "stiffness": float(stiffness)}
    if rotate != "auto" or stiffness != 1:
        raise ValueError("`rotate` and `stiffness` are for method='multilevel'. The published one has `steps`.")
    rotation = rotation or "wrapped"
    one_of("rotation", rotation, ("wrapped", "isometric"))
    chosen = as_list(align.STEPS if steps is None else steps)
    for step in chosen or [""]:
        one_of("steps", step, align.STEPS)
    return {"method": method, "steps": np.array(chosen, object), "rotation": rotation}


@session()
def hpa_align(
    adata: AnnData,
    batch_key: str | Sequence[str],
    *,
    keep: str | Sequence[str] | None = None,
    method: Literal["multilevel", "published"] = "multilevel",
    reference: str | int | tuple | None = None,
    fit_on: Any = None,
    stiffness: float = 1.0,
    rotate: bool | Literal["auto"] = "auto",
    steps: Collection[Literal["translate", "scale", "rotate"]] | None = None,
    rotation: Literal["wrapped", "isometric"] | None = None,
    use_rep: str | None = None,
    key_added: str = ALIGNMENT,
    rng: Seed = 0,
) -> None:
    """Align batches in hyperbolic space, without labels.

    Of the steps of Hyperbolic Procrustes Analysis, the default keeps the translation and the scaling, but estimates
    them from the populations that batches share. It rotates only unrelated frames, and it adds a smooth bending.
    For each batch, staying put, shifting and bending compete on one loss.

    Writes `obsm[key_added]`, and each batch's fitted map in `uns[key_added]`. There, `"loss"` has a row for each batch:
    the loss after staying, shifting and bending, or NaN for the batch that was placed first.
    A Dask input gives a lazy result. Check it with :func:`hypercell.metrics.alignment_report`.

    Parameters
    ----------
    adata
        The cells, after :func:`hyperbolic_embed`.
    batch_key
        The column of `.obs` that names each cell's batch, or several, such as the run and the donor. A batch is then a
        combination of their levels, and batches with a level in common share the evidence for that level's shift.
    keep
        Columns, such as a condition, whose groups keep their differences: batches are compared within each group.
    method
        `"multilevel"` is the default above. A batch that lies among another's cells already, as a sorted sample
        may, is not moved against it.
        `"published"` matches each batch's mean, dispersion and principal axes, which assumes equal composition.
    reference
        A batch that does not move; with several columns, a tuple of its levels. By default all meet at their mean.
    fit_on
        The cells to learn from, such as control samples: `(column, group)`, a boolean column's name, or a mask.
        Every cell is moved.
    stiffness
        For the multilevel method: a factor on the price of distorting a batch. Larger values keep more of its own
        neighbours, and mix less. `float("inf")` only shifts and scales.
    rotate
        For the multilevel method. `"auto"` rotates only batches that were embedded `per_batch`. Pass True for other
        unrelated frames, such as separate PCAs.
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
    params = _method_params(method, rotate, stiffness, steps, rotation)
    source = read_result(adata, EMBEDDING, use_rep)
    if source.record and source.record.step == STEPS[MAP]:
        raise ValueError(f"obsm[{use_rep!r}] is a map, which has lost too much to align in. Align the embedding.")
    claim(adata, key_added, STEPS[ALIGNMENT], source=source.slot)
    if method == "published" and as_list(keep):
        raise ValueError("`keep` is for method='multilevel'.")
    design = read_design(adata, batch_key, keep, fit_on)
    design.check()
    batches = design.batches
    keys = " | ".join(as_list(batch_key))
    name = " | ".join(map(as_text, reference)) if isinstance(reference, tuple) else reference
    fixed = None if reference is None else batches.find(name, keys)
    if apart := source.record and source.record.params.get("per_batch"):
        if read_batches(adata, apart).tally(batches.codes, len(batches)).nnz > len(batches):
            raise ValueError(f"The embedding has a frame for each obs[{apart!r}]. Pass that column as `batch_key`.")
        if params.get("rotate") == "auto":
            params["rotate"] = True
    if len(batches) == 1:
        warnings.warn(f"obs[{keys!r}] has one batch, so the coordinates are unchanged.", UserWarning, stacklevel=3)

    params |= {"batch_key": as_stored(batch_key), "keep": as_stored(keep), "rng": as_seed(rng)}
    model = Fields.fit(source.table, design, fixed, params)
    aligned = model.apply(source.table, batches)
    model.warn_of_doubts(stacklevel=3)

    column = (fit_on, "True") if isinstance(fit_on, str) else fit_on if is_group(fit_on) else None
    params |= {"reference": None if fixed is None else batches.names[fixed], "n_fitted": np.sum(design.controls)}
    params |= {
        "controlled": not np.all(design.controls),
        "fit_on": column and as_stored([column[0], as_text(column[1])]),
    }
    results = {} if model.losses is None else {"loss": model.losses}
    record = source.recorded(STEPS[ALIGNMENT], params, model, **results)
    record = replace(record, run=name_run(record.run, model.parts()))
    write(adata, obsm={key_added: aligned.values}, uns={key_added: record})
