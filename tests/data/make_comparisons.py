"""How comparisons.h5ad was made, with the records that 0.4.0 added. Do not run it again; add new files."""

from pathlib import Path

import numpy as np

import hypercell as hc

adata = hc.datasets.tree(360, n_genes=12, n_batches=1, depth=2)
adata.layers.pop("counts")
sample = np.arange(360) % 12
adata.obs = adata.obs.assign(sample=sample, donor=sample // 3, dose=np.array(["none", "low", "high"])[sample % 3])
adata.X[adata.obs["dose"] == "high", 0] += 3
hc.tl.hyperbolic_embed(adata, mask_var=np.arange(12) > 0)
hc.tl.hierarchy(adata)
for test in (hc.tl.abundance, hc.tl.expression):
    test(adata, "dose", "sample", donor="donor", baseline="none")
adata.obs["population"] = adata.obs["population"].cat.rename_categories({"1": "first"})
adata.write_h5ad(Path(__file__).with_name("comparisons.h5ad"), compression="gzip")
