import os
import shutil
import subprocess
import sys
import textwrap
import time
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from helpers import analyse, contents, refused
from threadpoolctl import threadpool_info

import hypercell as hc
from hypercell._backend import run_all, session, together


def run(code, **environment):
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code)], capture_output=True, text=True, env=os.environ | environment
    )
    assert done.returncode == 0, done.stderr
    return done


def test_the_same_seed_gives_the_same_bits_on_any_number_of_threads():
    results = []
    for n_jobs in (1, 5):
        with hc.settings.override(n_jobs=n_jobs):
            hc.tl.distr_reduction(large := hc.datasets.tree(50_000, n_genes=12))
            results.append([contents(large), contents(analyse(hc.datasets.tree(11_000, n_genes=12)))])
    assert results[0] == results[1]


def test_nested_work_keeps_its_order_and_a_failure_stops_the_rest():
    x, done = np.zeros(1), []

    def slow(i):
        time.sleep(0.01)
        done.append(i)

    with hc.settings.override(n_jobs=3):
        with session():
            found = run_all(lambda i: run_all(lambda j: 10 * i + j, range(10), x), range(10), x)
        assert np.array_equal(np.ravel(found), np.arange(100))
        with pytest.raises(ZeroDivisionError), session():
            together(x, lambda: 1 / 0, lambda: run_all(slow, range(1000), x))
    assert len(done) < 1000


def test_a_run_repeats_and_leaves_global_state_alone(backend, cells):
    first = contents(analyse(cells.copy()))
    state, threads = str(np.random.get_state()), threadpool_info()  # noqa: NPY002
    assert contents(analyse(cells)) == first
    assert (str(np.random.get_state()), threadpool_info()) == (state, threads)  # noqa: NPY002
    hc.tl.poincare_map(cells, rng=np.random.default_rng(1))
    assert contents(cells.obsm["X_poincare"]) != first["obsm"]["X_poincare"]


def test_settings_are_checked_and_restored():
    with pytest.raises(ValueError, match="'numpy' or 'torch'"), hc.settings.override(n_jobs=1, backend="jax"):
        pass
    assert hc.settings.n_jobs == -1


@pytest.mark.parametrize("device", ["cuda:99", "mps", "nonsense"])
def test_an_absent_device_is_an_error_not_a_fallback(cells, device):
    pytest.importorskip("torch")
    with hc.settings.override(backend="torch", device=device), pytest.raises(RuntimeError, match=r"settings\.device"):
        hc.tl.hyperbolic_embed(cells)


def test_a_device_out_of_memory_names_the_remedy(cells, monkeypatch):
    torch = pytest.importorskip("torch")

    def exhausted(*_):
        raise torch.OutOfMemoryError

    with hc.settings.override(backend="torch", device="cpu"):
        monkeypatch.setattr(torch, "from_numpy", exhausted)
        with refused(cells, "ran out of memory.*sample"):
            hc.tl.hyperbolic_embed(cells)


def test_imports_are_lazy_the_core_needs_no_anndata_and_absent_torch_is_named():
    done = run("""
        import sys
        import hypercell as hc
        import hypercell._core.align, hypercell._core.embed, hypercell._core.reduce
        assert "anndata" not in sys.modules
        import anndata
        before = set(sys.modules)
        hc.tl, hc.pp, hc.pl, hc.get, hc.metrics, hc.datasets
        print({"torch", "ot", "numba", "scanpy", "matplotlib", "sklearn"} & set(sys.modules) - before)
        adata, hc.settings.backend, sys.modules["torch"] = hc.datasets.tree(50), "torch", None
        try:
            hc.tl.hyperbolic_embed(adata)
        except ImportError as error:
            print(error)
    """)
    assert done.stdout.startswith("set()\nThe torch backend needs torch")


def test_an_install_with_nowhere_to_cache_compiles_and_says_so(tmp_path):
    package = shutil.copytree(Path(hc.__file__).parent, tmp_path / "hypercell", ignore=shutil.ignore_patterns("__py*"))
    for folder in [package, *(path for path in package.rglob("*") if path.is_dir())]:
        (folder / "__pycache__").touch()  # a file in the way stops even an administrator
    nowhere = str(package / "__pycache__")
    code = """
        import hypercell as hc
        hc.pp.neighbors(adata := hc.datasets.tree(50))
        print(hc.__file__, adata.obsp["distances"].nnz)
    """
    done = run(code, PYTHONPATH=str(tmp_path), HOME=nowhere, XDG_CACHE_HOME=nowhere, NUMBA_CACHE_DIR="")
    assert done.stdout.split() == [str(package / "__init__.py"), "700"]
    assert "compiling" in done.stderr


def test_long_work_shows_progress(cells, capsys, monkeypatch):
    monkeypatch.setattr("hypercell._backend.threads.PROGRESS_DELAY", 0)
    with hc.settings.override(progress=True):
        hc.tl.poincare_map(cells)
    assert "layout" in capsys.readouterr().err


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory as Linux does")
def test_dense_methods_are_refused_within_a_memory_cap():
    done = run("""
        import resource, anndata, numpy as np, scipy.sparse, hypercell as hc
        adata = hc.datasets.tree(30_000, n_genes=5)
        wide = anndata.AnnData(scipy.sparse.eye(30_000, format="csr"))
        hc.settings.n_jobs = 1
        hc.tl.distr_reduction(adata[:200].copy())
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + 10**9,) * 2)
        for call in [
            *(lambda a=a: hc.tl.distr_reduction(adata, affinity=a) for a in ("kernel_pca", "mds", "lle")),
            lambda: hc.tl.distr_reduction(adata, 5000, solver="mirror_descent"),
            lambda: hc.tl.distr_reduction(adata, 20_000, affinity="linear"),
            lambda: hc.tl.distr_reduction(adata, support=(200, 200)),
            lambda: hc.tl.poincare_map(wide, use_rep="X"),
        ]:
            try:
                call()
            except MemoryError as error:
                print(error)
    """)
    assert done.stdout.count("GB, over the limit of 4 GB") == 7


def test_other_libraries_behave_as_if_we_had_never_run(tmp_path):
    done = run(
        """
        import logging, os, random, sys, threading, warnings
        import matplotlib as mpl, matplotlib.pyplot as plt, numba.core.event, numpy as np, pandas as pd
        import scanpy as sc, sklearn.linear_model, threadpoolctl

        def state():
            parts = [os.environ, mpl.rcParams, warnings.filters, np.geterr(), np.get_printoptions(), random.getstate()]
            parts += [np.random.get_state(), logging.root.handlers, logging.root.level, sys.getrecursionlimit()]
            parts += [[pool["num_threads"] for pool in threadpoolctl.threadpool_info()], numba.config.NUMBA_NUM_THREADS]
            return [*map(repr, parts), sum(map(len, numba.core.event._registered.values()))]

        plt.close(plt.figure())
        before = state()
        import hypercell as hc
        hc.settings.progress = False
        hc.tl.hyperbolic_embed(adata := hc.datasets.tree(600))
        overlapping = [threading.Thread(target=hc.tl.hpa_align, args=(adata.copy(), "batch")) for _ in range(3)]
        [thread.start() for thread in overlapping], [thread.join() for thread in overlapping]
        hc.tl.poincare_map(adata)
        hc.pl.poincare(adata, "branch", legend_loc="on data", show=False)
        assert [(a, b) for a, b in zip(before, state()) if a != b] == []
        import pynndescent  # which compiles as it is imported
        sc.pp.neighbors(adata)
        sc.tl.umap(adata)
        print(adata.obsm["X_umap"].shape)
        """,
        NUMBA_CACHE_DIR=str(tmp_path),
        NUMBA_OPT="0",  # compiles several times as fast
        OMP_NUM_THREADS="2",
    )
    assert done.stdout.strip() == "(600, 2)"


def test_the_stand_in_refuses_what_a_device_would():
    torch = pytest.importorskip("torch")
    with import_module("cuda_stand_in").cuda_stand_in():
        x = torch.ones(3, device="cuda").exp()
        for mistake in (np.asarray, torch.Tensor.numpy, lambda x: x + torch.ones(3), lambda x: torch.ones(3)[x.long()]):
            with pytest.raises((TypeError, RuntimeError), match="device"):
                mistake(x)
        assert x.cpu().numpy().shape == (3,)


def test_the_tools_for_large_data_find_a_planted_tree(backend):
    adata = analyse(hc.datasets.tree(2500, n_genes=20, depth=2))
    hc.pp.neighbors(adata)
    hc.tl.lineage(adata, int(adata.obs["time"].argmin()))
    assert adata.obs["lineage_time"].corr(adata.obs["time"]) > 0.9
    assert hc.metrics.knn_auc(adata, "branch", use_rep="X_poincare") > 0.95
    assert hc.metrics.prototype_report(adata, "branch")["homogeneity"] > 0.75
    assert adata.uns["prototype"]["params"]["exact_objective"] == (backend != "stand-in")
