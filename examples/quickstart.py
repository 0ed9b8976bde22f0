"""Run the whole job on simulated cells, and save the map as poincare.png."""

import hypercell as hc

adata = hc.datasets.tree(6000, depth=4)
hc.tl.hyperbolic_embed(adata)
hc.tl.hpa_align(adata, "batch")
hc.tl.poincare_map(adata)
hc.tl.distr_reduction(adata)
figure = hc.pl.poincare(adata, color=["branch", "batch"], return_fig=True)
figure.savefig("poincare.png", dpi=100, bbox_inches="tight")
print(f"Saved poincare.png: {adata.n_obs} cells in {adata.obs['prototype'].nunique()} prototypes.")
