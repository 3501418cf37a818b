"""The counters on one card: rows for each stream, and the small kernel that sums them into the mailbox."""

from ctypes import c_void_p

from laneprobe.engines.nvidia import driver, pages
from laneprobe.engines.nvidia.code import Code
from laneprobe.engines.nvidia.counters import FIELDS, ROWS

_THREADS = 64
_LEAST_SITES = 256


def helpers_ptx() -> str:
    """The module of laneprobe's own kernels."""
    return ".version 7.0\n.target sm_80\n.address_size 64\n" + _collector() + pages.mark_counter()


def _collector() -> str:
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
    return code.kernel("laneprobe_collect", "rows", "sums", "count")


class DeviceCounters:
    """Its card's context must be current for each call."""

    def __init__(self, module: c_void_p, mailbox_address: int) -> None:
        """`module` is `helpers_ptx` loaded, and the address is the card's."""
        self._mailbox = mailbox_address
        self._collect = driver.SmallKernel(module, "laneprobe_collect", _THREADS)
        self._rows: dict[int, tuple[int, int]] = {}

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
        self._collect(-(-count // _THREADS), stream, self._rows[stream][0], self._mailbox + mailbox_offset, count)
