import pytest


@pytest.fixture(scope="module", params=["emulator", pytest.param("gpu", marks=pytest.mark.gpu)])
def engine(request):
    return request.param


@pytest.fixture(scope="module")
def line_size(engine):
    return 128 if engine == "emulator" else 32


@pytest.fixture(scope="module")
def wave_size(engine):
    return 64 if engine == "emulator" else 32
