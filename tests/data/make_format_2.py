"""How format_2.h5ad was made: simulated cells with every kind of result. Do not run it again; add a new file."""

from pathlib import Path

import numpy as np

import hypercell as hc

adata = hc.datasets.tree(150, n_genes=8, n_batches=2, depth=2)
adata.X = adata.layers["counts"]
hc.pp.arcsinh(adata)
hc.tl.hyperbolic_embed(adata)
hc.tl.hyperbolic_embed(adata, 3, key_added="few")
hc.tl.hyperbolic_embed(adata, 3, method="neighbors", per_batch="batch", key_added="apart")
hc.tl.hpa_align(adata, "batch", reference="batch 1")
hc.tl.hpa_align(adata, "batch", method="published", key_added="published")
hc.tl.poincare_map(adata, root=("branch", "stem"))
hc.tl.poincare_map(adata, 3, key_added="ball")
hc.tl.pseudotime(adata)
hc.tl.lineage(adata, ("branch", "stem"))
adata.obs["control"], adata.obs["half"] = np.arange(150) % 3 > 0, np.arange(150) % 2
hc.tl.hpa_align(adata, ["batch", "half"], keep="branch", fit_on="control", key_added="designed")
hc.pp.to_lorentz(adata, "few", key_added="adopted")
hc.pp.neighbors(adata, 5)
hc.tl.distr_reduction(adata, 5)
hc.tl.distr_reduction(adata, support=(3, 3), key_added="grid")
hc.tl.distr_reduction(adata, 4, groupby="batch", solver="mirror_descent", geometry="euclidean", key_added="soft")
adata.write_h5ad(Path(__file__).with_name("format_2.h5ad"), compression="gzip")
