"""How study.h5ad and reference.h5ad were made, with the models that 0.3.0 added. Do not run it again; add new files."""

from pathlib import Path

import numpy as np

import hypercell as hc

adata = hc.datasets.tree(400, n_genes=12, n_batches=2, depth=2)
adata.layers.pop("counts")
adata.obs["sample"], adata.obs["ill"] = (np.arange(400) % 8).astype(str), np.arange(400) % 2 == 1
hc.tl.hyperbolic_embed(adata)
hc.tl.hpa_align(adata, "batch")
hc.tl.poincare_map(adata)
hc.tl.lineage(adata, ("branch", "stem"), tips=[("branch", "A"), ("branch", "B")])
hc.tl.hierarchy(adata)
hc.tl.abundance(adata, "ill", "sample")
adata.write_h5ad(Path(__file__).with_name("study.h5ad"), compression="gzip")
hc.get.reference(adata, "branch").write_h5ad(Path(__file__).with_name("reference.h5ad"), compression="gzip")
