"""Whatever the input, a tool gives a sound result that saves, or refuses and changes nothing.

HYPERCELL_SEARCH=long searches far longer.
"""

import tempfile
import warnings
from pathlib import Path

import numpy as np
from helpers import contents, is_lorentz, make, reloaded
from hypothesis import example, given
from hypothesis import strategies as st
from scipy import sparse

import hypercell as hc
from hypercell._core.reduce import AFFINITIES

VALUES = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "heavy tails": lambda rng, shape: rng.standard_cauchy(shape),
    "few distinct": lambda rng, shape: rng.normal(size=(3, shape[1]))[rng.integers(0, 3, shape[0])],
    "a line": lambda rng, shape: np.outer(rng.normal(size=shape[0]), rng.normal(size=shape[1])),
    "mostly zero": lambda rng, shape: rng.poisson(0.02, shape) * 1.5,
    "far clusters": lambda rng, shape: rng.normal(size=shape) + 1e4 * rng.integers(0, 4, (shape[0], 1)),
}


def build(n_cells, n_vars, kind, scale, dtype, n_batches, seed):
    rng = np.random.default_rng(seed)
    batch = rng.choice(n_batches, n_cells, p=rng.dirichlet(np.ones(n_batches)))
    x = (VALUES[kind](rng, (n_cells, n_vars)) + batch[:, None] * (seed % 2)) * scale
    return make((sparse.csr_matrix if seed % 3 == 0 else np.asarray)(x.astype(dtype)), batch=batch)


inputs = st.tuples(
    st.integers(1, 12) | st.integers(13, 400),
    st.integers(1, 4) | st.integers(5, 40),
    st.sampled_from(list(VALUES)),
    st.sampled_from([1, 1e-6, 1e6]),
    st.sampled_from(["float32", "float64"]),
    st.integers(1, 6),
    st.integers(0, 99),
)
embeddings = st.sampled_from([{}, {"n_comps": 2}, {"curvature": -9}, {"method": "neighbors"}, {"per_batch": "batch"}])
alignments = st.sampled_from([{}, {"rotate": True}, {"reference": 0}, {"method": "published"}])
reductions = st.sampled_from(
    [{}, {"n_prototypes": 3}, {"n_prototypes": 7, "groupby": "batch"}, {"size_range": (2, 5)}, {"support": (2, 3)}]
    + [{"n_prototypes": 3, "solver": "mirror_descent"}, {"n_prototypes": 4, "kernel": "gaussian"}]
    + [{"n_prototypes": 3, "affinity": name} for name in AFFINITIES]
)


def attempt(tool, adata, **options):
    before = contents(adata)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error", RuntimeWarning)
            warnings.filterwarnings("ignore", ".*has one batch|No population|Check this")
            tool(adata, **options)
    except (ValueError, KeyError) as error:
        raised_by = error.__traceback__
        while raised_by.tb_next:
            raised_by = raised_by.tb_next
        if "hypercell" not in raised_by.tb_frame.f_globals["__name__"] or not str(error).rstrip("\"'").endswith("."):
            raise  # a crash, not one of our refusals
        assert contents(adata) == before


@example((248, 40, "far clusters", 1e6, "float64", 6, 38), {"n_comps": 2}, {"reference": 0}, {})
@example((327, 27, "far clusters", 1e-6, "float32", 1, 19), {"n_comps": 2}, {"reference": 0}, {})
@example((360, 22, "heavy tails", 1e6, "float64", 3, 12), {"n_comps": 2}, {}, {})
@example((8, 1, "few distinct", 1e6, "float32", 1, 0), {"curvature": -9}, {}, {"n_prototypes": 3})
@example((341, 3, "few distinct", 1, "float32", 1, 52), {"curvature": -9}, {}, {"n_prototypes": 3})
@example((315, 2, "far clusters", 1e6, "float32", 3, 80), {}, {"rotate": True}, {})
@example((230, 2, "normal", 1e-6, "float32", 1, 3), {}, {}, {"n_prototypes": 3, "affinity": "mds"})
@given(inputs, embeddings, alignments, reductions)
def test_tools_give_sound_results_or_refuse(data, embedding, alignment, reduction):
    adata, query = build(*data), build(*data)[::2].copy()
    query.obs["batch"] += 1
    attempt(hc.tl.hyperbolic_embed, adata, use_rep="X", **embedding)
    attempt(hc.tl.hpa_align, adata, batch_key="batch", **alignment)
    attempt(hc.tl.poincare_map, adata)
    attempt(hc.tl.distr_reduction, adata, **reduction)
    for tool in (hc.pp.neighbors, hc.get.corrected, hc.metrics.alignment_report):
        attempt(tool, adata)
    attempt(hc.metrics.prototype_report, adata, label_key="batch")
    attempt(hc.metrics.mmd, adata, batch_key="batch")
    with tempfile.TemporaryDirectory() as folder:
        loaded = reloaded(adata, Path(folder))
    assert contents(loaded) == contents(adata)
    attempt(hc.tl.project, query, reference=loaded, labels="batch")

    for result in (adata, query):
        assert all(is_lorentz(z) for key, z in result.obsm.items() if "lorentz" in key)
        assert (np.linalg.norm(result.obsm.get("X_poincare", [[0]]), axis=1) < 1).all()
    if stored := adata.uns.get("prototype"):
        assert np.isfinite(stored["positions"]).all()
        assert (np.diff(stored["objective"]) <= 0).all()
        assert adata.obs["prototype"].nunique() == len(stored["names"]) or "support" in reduction
