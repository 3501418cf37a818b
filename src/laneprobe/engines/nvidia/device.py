"""The counters on one card: rows for each stream, and the small kernel that sums them into the mailbox."""

import ctypes
from ctypes import c_void_p

from laneprobe.engines.nvidia import driver
from laneprobe.engines.nvidia.code import Code
from laneprobe.engines.nvidia.counters import FIELDS, ROWS

_THREADS = 64
_LEAST_SITES = 256


def collector_ptx() -> str:
    """A thread per counter sums its column of the rows, clears it for the next launch, and posts the sum plus 1."""
    code = Code()
    rows, sums, count = (code.wide("ld.param.u64", f"[{name}]") for name in ("rows", "sums", "count"))
    block, thread = code.word("mov.u32", "%ctaid.x"), code.word("mov.u32", "%tid.x")
    column = code.wide("cvt.u64.u32", code.word("mad.lo.u32", block, _THREADS, thread))
    code.line("ret", when=code.flag("setp.ge.u64", column, count))
    places = [code.wide("mad.lo.u64", code.wide("mad.lo.u64", count, row, column), 8, rows) for row in range(ROWS)]
    total = code.wide("mov.u64", 1)
    for value in [code.wide("ld.global.u64", f"[{place}]") for place in places]:
        total = code.wide("add.u64", total, value)
    for place in places:
        code.line("st.global.u64", f"[{place}]", 0)
    code.line("st.global.u64", f"[{code.wide('mad.lo.u64', column, 8, sums)}]", total)
    code.line("ret")
    header = ".version 7.0\n.target sm_80\n.address_size 64\n"
    signature = ".visible .entry laneprobe_collect(.param .u64 rows, .param .u64 sums, .param .u64 count)"
    return f"{header}{signature}\n{{{code.declarations()}{code.take()}}}\n"


class DeviceCounters:
    """Its card's context must be current for each call."""

    def __init__(self, mailbox_address: int, collector: bytes) -> None:
        """`collector` is `collector_ptx` assembled. The mailbox has been registered with the driver."""
        self.context = driver.create("cuCtxGetCurrent")
        self._mailbox = driver.create("cuMemHostGetDevicePointer_v2", c_void_p(mailbox_address), 0).value or 0
        self._collect = driver.create(
            "cuModuleGetFunction", driver.create("cuModuleLoadData", collector), b"laneprobe_collect"
        )
        self._rows: dict[int, tuple[int, int]] = {}
        self._values = (ctypes.c_uint64 * 3)()
        self._parameters = (c_void_p * 3)(*(ctypes.addressof(self._values) + 8 * at for at in range(3)))

    def rows(self, stream: int, sites: int) -> int:
        """The address of cleared rows. Launches on one stream run in order, so they can share them."""
        address, room = self._rows.get(stream, (0, 0))
        if room < sites:
            # Freeing the old ones would wait for the device.
            room = max(2 * sites, _LEAST_SITES)
            size = c_void_p(8 * FIELDS * ROWS * room)
            memory = driver.create("cuMemAlloc_v2", size)
            driver.call("cuMemsetD8Async", memory, 0, size, c_void_p(stream))
            address = memory.value or 0
            self._rows[stream] = address, room
        return address

    def collect(self, stream: int, sites: int, mailbox_offset: int) -> None:
        """Queue the sum of the stream's rows behind the launch that fills them."""
        count = FIELDS * sites
        self._values[:] = [self._rows[stream][0], self._mailbox + mailbox_offset, count]
        blocks = -(-count // _THREADS)
        driver.call(
            "cuLaunchKernel", self._collect, blocks, 1, 1, _THREADS, 1, 1, 0, c_void_p(stream), self._parameters, None
        )
