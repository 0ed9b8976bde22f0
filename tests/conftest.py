import os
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


@pytest.fixture(params=["numpy", "torch", "cuda"])
def backend(request):
    """Run the test on NumPy, on torch's CPU and on CUDA."""
    if request.param != "numpy" and not find_spec("torch"):
        pytest.skip("torch is not installed")
    if request.param == "cuda" and not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("there is no CUDA device")
    device = "cuda" if request.param == "cuda" else "cpu"
    with hc.settings.override(backend="numpy" if request.param == "numpy" else "torch", device=device):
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
