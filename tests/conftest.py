import os
import shutil
from contextlib import ExitStack
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import matplotlib
import pytest
from helpers import analyse
from hypothesis import HealthCheck, Phase, settings

import hypercell as hc

matplotlib.use("agg")
hc.settings.progress = False
relaxed = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile(
    "quick", max_examples=25, derandomize=True, phases=[Phase.explicit, Phase.generate], **relaxed
)
settings.register_profile("long", max_examples=1500, **relaxed)
settings.load_profile(os.environ.get("HYPERCELL_SEARCH", "quick"))

LARGE_DATA = {  # the sizes at which those paths start, lowered to just above the 600 `cells`
    "neighbors.search": {"SAMPLE_CELLS": 1000, "LIST_SIZE": 200, "QUICK_PROBES": 5},
    "layout.maps": {"SKETCH": 1200},
    "reduce.microclusters": {"LEAST_MICROCLUSTERS": 350},
}


@pytest.fixture(params=["numpy", "torch", "stand-in", "cuda"])
def backend(request, monkeypatch):
    """Run the test on NumPy, on torch's CPU, on a stand-in for CUDA with the paths for large data, and on CUDA."""
    if request.param != "numpy" and not find_spec("torch"):
        pytest.skip("torch is not installed")
    if request.param == "cuda" and not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("there is no CUDA device")
    device = "cpu" if request.param in ("numpy", "torch") else "cuda"
    with ExitStack() as stack:
        if request.param == "stand-in":
            stack.enter_context(import_module("cuda_stand_in").cuda_stand_in())
            for module, sizes in LARGE_DATA.items():
                for name, size in sizes.items():
                    monkeypatch.setattr(import_module(f"hypercell._core.{module}"), name, size)
        stack.enter_context(
            hc.settings.override(backend="numpy" if request.param == "numpy" else "torch", device=device)
        )
        yield request.param


@pytest.fixture
def shared(monkeypatch):
    """The folder of real data beside the repository, whose downloads serve as the cache."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        (pytest.fail if os.environ.get("HYPERCELL_REQUIRE_DATA") else pytest.skip)(f"no real data in {folder}")
    monkeypatch.setenv("HYPERCELL_DATA", str(folder / "downloads"))
    return folder


@pytest.fixture
def cells():
    return hc.datasets.tree(600)


@pytest.fixture(scope="session")
def _analysed():
    with hc.settings.override(backend="numpy"):
        return analyse(hc.datasets.tree(600))


@pytest.fixture
def analysed(_analysed):
    """`cells` after the four tools, on NumPy."""
    return _analysed.copy()


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    import matplotlib.pyplot as plt

    plt.close("all")


@pytest.fixture
def page():
    """A page of headless Chromium, 800 pixels wide."""
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        (pytest.fail if os.environ.get("HYPERCELL_REQUIRE_DATA") else pytest.skip)("there is no chromium on the PATH")
    flags = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, args=flags).new_page(
            viewport={"width": 800, "height": 1400}
        )
