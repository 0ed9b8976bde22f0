"""Reading records of format 1 as today's. Its constants are part of what users stored, so they are spelled out here."""

from __future__ import annotations

from typing import Any

import numpy as np

SKETCH = 1024  # a source had more rows than this if one more hash was stored


def _model(step: str, params: dict[str, Any], model: dict[str, Any]) -> dict[str, Any]:
    if step == "tl.hpa_align":
        n = len(model["batches"])
        return model | {"kind": "fields", "doubtful": np.zeros(n, bool), "max_radius": np.full(n, 9.0)}
    if "projection" in model:
        return model | {"kind": "spectral", "reach": 5.0, "momentum": 0.7, "max_step": 0.5}
    if step in ("tl.hyperbolic_embed", "tl.poincare_map"):
        return {"kind": "layout", "width": 2 * model.get("width", 0.08), "per_batch": "per_batch" in params}
    return {"kind": "partition" if step == "tl.distr_reduction" else "foreign"}


def upgraded(step: str, parts: dict[str, Any], n_cells: int) -> dict[str, Any]:
    """Give a record's parts as format 2 has them."""
    source = parts.get("source")
    if source:
        hashes = np.atleast_1d(source["sketch"])
        ceiling = hashes[-1] if len(hashes) > SKETCH else None
        source = {"slot": source["slot"], "width": source["width"], "hashes": hashes, "ceiling": ceiling}
    params = parts.get("params", {})
    model = _model(step, params, parts.get("model", {})) | {"version": 1}
    if "n_fitted" in params:
        params = params | {"controlled": params["n_fitted"] < n_cells}
    return parts | {"source": source, "params": params, "model": model, "run": ""}


def projection_columns(columns: list[str]) -> list[str]:
    """Tell which of a new projection's columns an old one may have written, since it kept no list."""
    return [name for name in columns if name != "novelty"]


def arcsinh_channels(parts: dict[str, np.ndarray], variables: Any) -> dict[str, np.ndarray]:
    """Give the record of `pp.arcsinh` the widths of its slots and the names of their channels, which it lacked."""
    n_slots = len(parts["slots"])
    width = len(parts["cofactors"]) // max(n_slots, 1)
    names = list(variables) if width == len(variables) else [""] * width
    return {"widths": np.full(n_slots, width), "channels": np.array(names * n_slots, object)}
