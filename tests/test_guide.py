"""The code in the manual's page on comparing samples runs, and finds what was planted."""

import re
from pathlib import Path

import numpy as np
import pytest
import scanpy as sc
from scipy import sparse

import hypercell as hc


@pytest.mark.filterwarnings("ignore:FigureCanvasAgg is non-interactive")
def test_the_pages_code_runs_from_top_to_bottom():
    adata = hc.datasets.tree(1200, n_genes=120, n_batches=1)
    sample = np.arange(1200) % 8
    adata.obs = adata.obs.assign(sample=sample, donor=np.array(list("abcd"))[sample // 2])
    adata.obs["condition"] = np.where(sample % 2, "treated", "control")
    counts = sparse.csr_matrix(adata.layers["counts"]).toarray()
    planted = np.argsort(counts.min(0))[-1]
    counts[sample % 2 == 1, planted] *= 4
    adata.layers["counts"] = sparse.csr_matrix(counts)
    sc.pp.pca(adata, 20)

    page = (Path(__file__).parents[1] / "docs" / "study.md").read_text(encoding="utf-8")
    names = {"adata": adata}
    for block in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(block, names)
    assert names["genes"]["feature"].iloc[0] == adata.var_names[planted]
    assert names["fit"].varm["LFC"].iloc[planted, -1] == pytest.approx(np.log(4), abs=0.3)
