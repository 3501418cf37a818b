import os
from types import SimpleNamespace

import pytest
from nvcc import PROGRAMS, USUAL, built, gcc
from support import PYTHON, ROOT


@pytest.fixture(scope="session")
def mock(tmp_path_factory):
    """A folder with a libcuda.so.1."""
    folder, naming = tmp_path_factory.mktemp("driver"), "-Wl,-soname,libcuda.so.1,-Bsymbolic"
    gcc("-shared", "-fPIC", naming, PROGRAMS / "mock_driver.c", "-o", folder / "libcuda.so.1")
    return folder


@pytest.fixture(scope="session")
def simulating(mock):
    """The variables for a command that runs `simulated_card`."""
    path = os.pathsep.join(filter(None, (str(ROOT / "tests"), os.environ.get("PYTHONPATH"))))
    return {"LD_LIBRARY_PATH": str(mock), "PYTHONPATH": path}


@pytest.fixture(scope="module", params=["simulated", pytest.param("real", marks=pytest.mark.gpu)])
def card(request):
    """Has `command`, which builds a program and gives the words that run it, and the `variables` that those need."""
    if request.param == "real":
        return SimpleNamespace(command=lambda source: [built(source)], variables={})
    mock, runtime = request.getfixturevalue("mock"), ROOT / "tests/simulated_card/runtime.c"
    options = *USUAL, "-shared", "-Xcompiler=-fPIC", "-cudart=none"
    gcc("-shared", "-fPIC", runtime, mock / "libcuda.so.1", "-o", mock / "runtime.so")
    return SimpleNamespace(
        command=lambda source: [PYTHON, "-m", "simulated_card", mock / "runtime.so", built(source, options=options)],
        variables=request.getfixturevalue("simulating"),
    )
