import gc
import os

import fork_server
import needs
import nvcc
import pytest
from hypothesis import settings
from support import ROOT

settings.register_profile("repeatable", derandomize=True, deadline=None, database=None)
settings.load_profile("repeatable")


@pytest.fixture(scope="session", autouse=True)
def own_caches(tmp_path_factory):
    """Keep compiled kernels out of the home folder, and share them among the tests and their workers."""
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LANEPROBE_CACHE_DIR", os.environ.get("LANEPROBE_CACHE_DIR") or str(shared / "laneprobe-cache"))
        patch.setenv("TRITON_CACHE_DIR", str(shared / "triton-cache"))
        # Inductor would set this as it is imported, after which no program could be forked.
        patch.setenv("TORCHINDUCTOR_CACHE_DIR", str(shared / "inductor-cache"))
        patch.setenv("TRITON_DEFAULT_FP_FUSION", "1")
        # Text reports then break no phrase that a test looks for.
        patch.setenv("COLUMNS", "1000")
        patch.setenv("OMP_NUM_THREADS", "1")
        patch.setenv("LANEPROBE_THREADS", os.environ.get("LANEPROBE_THREADS") or "1")
        for name in ("INSTRUMENTATION_SCOPE", "INSTRUMENTATION_SCOPE_FILE"):
            patch.delenv(name, raising=False)
        with fork_server.serving():
            yield


@pytest.fixture(scope="session")
def mock(tmp_path_factory):
    """A folder with a mock of NVIDIA's libcuda.so.1."""
    folder, naming = tmp_path_factory.mktemp("driver"), "-Wl,-soname,libcuda.so.1,-Bsymbolic"
    nvcc.gcc("-shared", "-fPIC", naming, nvcc.PROGRAMS / "mock_driver.c", "-o", folder / "libcuda.so.1")
    return folder


@pytest.fixture(scope="session")
def simulating(mock):
    """The variables for a command that runs `simulated_gpu`."""
    path = os.pathsep.join(filter(None, (str(ROOT / "tests"), os.environ.get("PYTHONPATH"))))
    return {"LD_LIBRARY_PATH": str(mock), "PYTHONPATH": path}


def pytest_itemcollected(item):
    for marker in needs.markers_of(item.path):
        item.add_marker(marker)


def pytest_collection_modifyitems(items):
    """The longest tests start first, so that no worker is left with one at the end."""
    items.sort(key=lambda item: item.path.name != "test_libraries.py")


@pytest.fixture(scope="session", autouse=True)
def frozen_imports():
    """The garbage collector need not look at the imported libraries again, nor often at anything else."""
    gc.freeze()
    gc.set_threshold(100_000, 20, 100)
    yield
    gc.unfreeze()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """Tests marked `no_fork` or `gpu` start real interpreters, and so do the fixtures that they set up."""
    with pytest.MonkeyPatch.context() as patch:
        if item.get_closest_marker("no_fork") or item.get_closest_marker("gpu"):
            patch.setenv("LANEPROBE_TEST_FORKS", "0")
        return (yield)
