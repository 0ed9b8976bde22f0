"""Reading what a plot of the disk shows."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from hypercell import geometry
from hypercell._adata.columns import read_column
from hypercell._adata.reader import read, require_one_frame
from hypercell._adata.records import ALIGNMENT, EMBEDDING, MAP, NOVELTY, STEPS, find_record
from hypercell._adata.slots import read_table, require_anndata, slot_of, spelled
from hypercell._adata.summary import read_summary, stand_in
from hypercell._adata.values import check_finite, on_hyperboloid
from hypercell._core.clusters import principal_axes
from hypercell._core.novelty import NOVEL

if TYPE_CHECKING:
    from anndata import AnnData

FIT_CELLS = 20_000  # for the principal directions
VIEW_RADIUS = 2.5  # a nearly flat embedding is magnified until its cells reach this far


def find_basis(adata: AnnData, basis: str | None) -> str:
    """Name the coordinates to draw: as asked, with or without "X_", or else the latest result."""
    require_anndata(adata)
    key = basis or next((key for key in (MAP, ALIGNMENT, EMBEDDING) if key in adata.obsm), None)
    if key is None:
        raise KeyError(f"There is nothing to draw. Run {STEPS[MAP]} first.")
    return key if key in adata.obsm or f"X_{key}" not in adata.obsm else f"X_{key}"


def _principal_view(x: np.ndarray) -> tuple[np.ndarray, str]:
    some = x[:: len(x) // FIT_CELLS + 1]
    mean = geometry.frechet_mean(some)
    v = geometry.to_tangent(mean, x) @ principal_axes(geometry.to_tangent(mean, some))[:, :2]
    zoom = max(VIEW_RADIUS / (np.quantile(np.linalg.norm(v, axis=1), 0.99) or 1), 1)
    points = geometry.from_tangent(geometry.origin(2), np.pad(v * zoom, ((0, 0), (0, 2 - v.shape[1]))))
    return points, "principal geodesic directions 1 and 2" + f", magnified {zoom:.1f} times" * bool(zoom > 1)


def read_view(adata: AnnData, key: str) -> tuple[np.ndarray, str | None]:
    """Give Lorentz coordinates in 2 or 3 dimensions, and a caption if they are not a map's."""
    table = read_table(adata, slot := slot_of(key))
    record = find_record(adata, key)
    check_finite(table, adata.obs_names, spelled(slot))
    x = table.load().astype(float)
    if (record and record.step != STEPS[MAP]) or on_hyperboloid(x):
        return _principal_view(require_one_frame(read(adata, slot)).table.load())
    if x.shape[1] not in (2, 3) or np.vecdot(x, x).max() >= 1:
        raise ValueError(f"{spelled(slot)} does not lie in the unit disk or ball. Run {STEPS[MAP]}.")
    return geometry.from_ball(x), None


def read_backdrop(adata: AnnData, reference: AnnData, key: str) -> np.ndarray:
    """Read the reference's map, if the cells were projected on to that very one."""
    ours, theirs = (find_record(cells, key) for cells in (adata, reference))
    if not (
        ours and theirs and "projected" in ours.params and ours.params.get("reference_run", theirs.run) == theirs.run
    ):
        raise ValueError(f"obsm[{key!r}] was not projected on to this reference's present map. Run tl.project.")
    summary = read_summary(reference)
    return read_view(reference if summary is None else stand_in(reference, summary), key)[0]


def read_novel(adata: AnnData, key: str) -> np.ndarray:
    """Mark the projected cells that their reference does not cover."""
    record = find_record(adata, key)
    if record and "reference_run" in record.params and NOVELTY in adata.obs.columns:
        return read_column(adata, NOVELTY).to_numpy(float) > NOVEL
    return np.zeros(adata.n_obs, bool)


def check_view(view: Any) -> list[float]:
    """Read the interactive disk's view: where the centre was dragged to, and by what angle the disk has turned."""
    values = np.asarray(getattr(view, "view", view), float)
    if values.shape != (3,) or not (np.hypot(*values[:2]) < 1 and np.isfinite(values[2])):
        raise ValueError("`view` must be the disk that pl.interactive returned, or its `view`: (x, y, angle).")
    return values.tolist()


def as_dragged(points: np.ndarray, view: Any) -> np.ndarray:
    """Turn Lorentz points of the plane about the centre, and carry that to its place in the view."""
    *place, angle = check_view(view)
    if points.shape[1] != 3:
        raise ValueError("`view` needs a 2-D map. In the ball, use `center`.")
    turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    turned = geometry.from_space(points[:, 1:] @ turn)
    return geometry.translate(geometry.origin(2), geometry.from_ball(np.array(place)), turned)
