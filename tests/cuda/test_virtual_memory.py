"""The stub driver's virtual memory management, called in this process."""

import ctypes

import pytest

from laneprobe.frontends.cuda.driver.server import Server
from laneprobe.frontends.native.process import OwnProcess
from laneprobe.frontends.native.stub.status import Status
from laneprobe.session.session import UnrecordedSession
from laneprobe.session.settings import Settings

STEP = 2 << 20
PINNED_ON_DEVICE, READ_WRITE = (ctypes.c_int * 8)(1, 0, 1, 0), (ctypes.c_int * 3)(1, 0, 3)


class Driver:
    def __init__(self):
        self.server = Server(OwnProcess(), UnrecordedSession(Settings("emulator", "sm_90", "", cache=".")))
        self.server.answer("context_created", [1])

    def __call__(self, name, *arguments):
        words = [argument if isinstance(argument, int) else ctypes.addressof(argument) for argument in arguments]
        return self.server.answer(name, [*words, 0, 0, 0, 1])

    def result(self, name, *arguments):
        out = ctypes.c_uint64()
        assert self(name, out, *arguments) == Status.Success
        return out.value

    def map(self, address, handle):
        assert self("cuMemMap", address, STEP, 0, handle) == Status.Success
        assert self("cuMemSetAccess", address, STEP, READ_WRITE, 1) == Status.Success

    def word(self, address):
        return None if self("cuMemcpyDtoH", out := ctypes.c_uint64(), address, 8) else out.value


@pytest.fixture
def driver():
    return Driver()


def test_neighbours_are_one_allocation_and_content_moves_with_its_handle(driver):
    room, start = driver.result("cuMemGetInfo"), driver.result("cuMemAddressReserve", 4 * STEP, 4 * STEP)
    first, second = (driver.result("cuMemCreate", STEP, PINNED_ON_DEVICE) for _ in range(2))
    assert not start % (4 * STEP) and driver.result("cuMemGetInfo") == room - 2 * STEP
    driver.map(start, first)
    assert driver("cuMemRelease", first) == Status.Success
    assert driver.word(start) == 0 and driver.word(start + STEP) is None
    driver.map(start + STEP, second)
    assert driver("cuMemcpyHtoD", start + STEP - 4, ctypes.c_uint64(7 << 32 | 5), 8) == Status.Success
    assert driver("cuMemUnmap", start + STEP, STEP) == Status.Success
    driver.map(start + 3 * STEP, second)
    assert [driver.word(start + offset) for offset in (STEP - 8, STEP, 3 * STEP)] == [5 << 32, None, 7]
    assert driver("cuMemUnmap", start, STEP) == driver("cuMemUnmap", start + 3 * STEP, STEP) == Status.Success
    assert driver("cuMemRelease", second) == driver("cuMemAddressFree", start, 4 * STEP) == Status.Success
    assert driver.result("cuMemGetInfo") == room and driver.word(start) is None


def test_calls_that_are_refused(driver):
    start = driver.result("cuMemAddressReserve", 2 * STEP, 0)
    first, second = (driver.result("cuMemCreate", STEP, PINNED_ON_DEVICE) for _ in range(2))
    assert driver("cuMemMap", start, STEP, 0, first) == Status.Success and driver.word(start) is None
    assert driver("cuMemSetAccess", start, STEP, READ_WRITE, 1) == Status.Success
    assert driver("cuMemMap", start + STEP, STEP, 0, first) == Status.NotSupported
    for call in (
        ("cuMemMap", start, STEP, 0, second),
        ("cuMemMap", start + 2 * STEP, STEP, 0, second),
        ("cuMemCreate", ctypes.c_uint64(), STEP + 1, PINNED_ON_DEVICE),
        ("cuMemUnmap", start, 2 * STEP),
        ("cuMemAddressFree", start, 2 * STEP),
        ("cuMemFree", start),
    ):
        assert driver(*call) == Status.InvalidValue, call
