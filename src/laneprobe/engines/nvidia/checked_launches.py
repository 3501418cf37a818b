"""The two small kernels around a checked launch. One writes its bounds, and one posts its rows to the host.

An entry in pinned memory is a row that starts with the number of launches and a mark for faults, and then the rows.
"""

from collections.abc import Callable, Hashable, Sequence
from ctypes import c_void_p
from typing import NamedTuple

from laneprobe.arrays import Array
from laneprobe.drivers import cuda
from laneprobe.engines.gpu.sanitizer import fault_table
from laneprobe.engines.gpu.sanitizer.fault_table import ROW_BYTES, ROW_WORDS
from laneprobe.engines.nvidia.header import PtxField
from laneprobe.engines.ptx.checks.writer import BOUNDS, HEADER_END, ROWS, TURN
from laneprobe.isa.nvidia.ptx_writer import Code
from laneprobe.measurements.mapped import mapped_words

_THREADS = 256
_CHUNK_WORDS = 1 << 18
_MAXIMA = 3


def helper_kernels() -> str:
    return _opener() + _poster()


def _opener() -> str:
    code = Code()
    memory, counters, slots = (code.wide("ld.param.u64", f"[{name}]") for name in ("memory", "counters", "slots"))
    slot = code.wide("cvt.u64.u32", code.word("mov.u32", "%tid.x"))
    code.line("st.global.u64", f"[{counters}+{8 * PtxField.CHECKS}]", memory, when=code.flag("setp.eq.u64", slot, 0))
    code.line("ret", when=code.flag("setp.ge.u64", slot, slots))
    source, goal = (code.wide("mad.lo.u64", slot, 16, start) for start in (code.wide("mov.u64", "bounds"), memory))
    for offset in (0, 8):
        code.line("st.global.u64", f"[{goal}+{BOUNDS + offset}]", code.wide("ld.param.u64", f"[{source}+{offset}]"))
    return code.kernel(
        "laneprobe_open_checks", "memory", "counters", "slots", f"bounds[{2 * fault_table.MOST_POINTERS}]"
    )


def _poster() -> str:
    """One block. It adds each row that is not empty to the entry's, and clears it."""
    code, again, following, done = Code(), "$again", "$following", "$done"
    memory, rows, entry = (code.wide("ld.param.u64", f"[{name}]") for name in ("memory", "rows", "entry"))
    thread = code.word("mov.u32", "%tid.x")
    row = code.wide("cvt.u64.u32", thread)
    code.place(again)
    code.line("bra", done, when=code.flag("setp.ge.u64", row, rows))
    own, posted = (code.wide("mad.lo.u64", row, ROW_BYTES, start) for start in (memory, entry))
    code.line("bra", following, when=code.flag("setp.eq.u64", code.wide("ld.global.u64", f"[{own}+{ROWS}]"), 0))
    for word in range(ROW_WORDS):
        source, goal = f"[{own}+{ROWS + 8 * word}]", f"[{posted}+{ROW_BYTES + 8 * word}]"
        value = code.wide("ld.global.u64", source)
        if word <= _MAXIMA:
            value = code.wide("max.u64" if word else "add.u64", value, code.wide("ld.volatile.global.u64", goal))
            code.line("st.global.u64", source, 0)
        code.line("st.volatile.global.u64", goal, value)
    code.line("st.volatile.global.u64", f"[{entry}+8]", 1)
    code.line("membar.sys")
    code.place(following)
    code.line("add.u64", row, row, _THREADS)
    code.line("bra", again)
    code.place(done)
    code.line("bar.sync", 0)
    code.line("ret", when=code.flag("setp.ne.u32", thread, 0))
    code.line("st.global.u32", f"[{memory}+{TURN}]", 0)
    launches = code.wide("ld.volatile.global.u64", f"[{entry}]")
    code.line("st.volatile.global.u64", f"[{entry}]", code.wide("add.u64", launches, 1))
    return code.kernel("laneprobe_post_checks", "memory", "rows", "entry")


class Entry(NamedTuple):
    words: Array
    address: int

    @property
    def launches(self) -> int:
        return int(self.words[0])

    def rows(self) -> list[list[int]] | None:
        """None if all are empty."""
        return self.words[ROW_WORDS:].reshape(-1, ROW_WORDS).tolist() if self.words[1] else None


class Entries:
    """Pinned memory for results, in sizes that are powers of two."""

    def __init__(self) -> None:
        self._free: dict[int, list[Entry]] = {}

    def take(self, rows: int) -> Entry:
        size = ROW_WORDS << rows.bit_length()
        if not (free := self._free.setdefault(size, [])):
            with cuda.beside_captures():
                cuda.pin(chunk := mapped_words(None, max(size, _CHUNK_WORDS)))
                address = cuda.device_address(chunk)
            free += [Entry(chunk[at : at + size], address + 8 * at) for at in range(0, len(chunk), size)]
        return free.pop()

    def give_back(self, entry: Entry) -> None:
        entry.words[: None if entry.words[1] else 1] = 0
        self._free[len(entry.words)].append(entry)


class CheckedLaunches:
    """For one card, and one thread at a time."""

    def __init__(self, module: c_void_p, allocate: Callable[[int], int]) -> None:
        """`module` holds `helper_kernels`, and `allocate` gives cleared memory."""
        self.opener = cuda.SmallKernel(module, "laneprobe_open_checks", _THREADS)
        self.poster = cuda.SmallKernel(module, "laneprobe_post_checks", _THREADS)
        self._allocate = allocate
        self._memories: dict[Hashable, tuple[int, int]] = {}

    def memory(self, queue: tuple[int, ...], rows: int) -> int:
        """The address of the checks' memory, with so many empty rows. The launches of one queue share it.

        Outside captures it never moves, as a long kernel's screen and its follower must keep the same.
        """
        memory, room = self._memories.get(queue, (0, -1))
        if room < rows:
            room = 2 * rows if queue[1] else fault_table.MOST_ROWS
            self._memories[queue] = (memory := self._allocate(ROWS + room * ROW_BYTES)), room
        return memory

    def run(
        self,
        queue: tuple[int, ...],
        rows: int,
        bounds: Sequence[int],
        entry: Entry,
        launch: Callable[[int], None],
        counters: int = 0,
    ) -> None:
        """`queue` starts with the stream. `launch` gets the `counters` of other analyzers, or a stand-in."""
        memory = self.memory(queue, rows)
        counters = counters or memory + HEADER_END
        self.opener(1, queue[0], memory, counters, len(bounds) // 2, *bounds)
        try:
            launch(counters)
        finally:
            self.poster(1, queue[0], memory, rows, entry.address)

    def count(self, queue: tuple[int, ...], entry: Entry) -> None:
        """Adds 1 to the entry's launches, behind a kernel that posts its own rows."""
        self.poster(1, queue[0], self.memory(queue, 0), 0, entry.address)
