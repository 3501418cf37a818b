"""What the PTX of a kernel shows about its later launches: which bounds need no check, and what can run twice."""

import re
from collections.abc import Collection, Iterable, Sequence
from itertools import product

from laneprobe.engines.gpu.dependence import DATA, Definition
from laneprobe.engines.gpu.sanitizer.pointers import OWN, lacks_bounds, slots_in
from laneprobe.engines.kernel_code import PtxFacts
from laneprobe.engines.ptx.accesses import polls
from laneprobe.engines.ptx.checks.floats import types_of
from laneprobe.engines.ptx.checks.pointers import follow_pointers
from laneprobe.engines.ptx.dependence import FunctionBody, PtxProver
from laneprobe.errors import LaneprobeError
from laneprobe.isa.control_flow import ControlFlow
from laneprobe.isa.nvidia.excerpt import ADDRESSES
from laneprobe.isa.nvidia.ptx import PtxFunction, Statement, address_of, jumps

_WIDEST_ACCESS = 32
_ACCESS = re.compile(r"(ldu?|st|atom|red)\.(?!async|bulk|.*cluster)|cp\.async\.c[ag]\.|(ld|st)matrix\.")
_OVERLAPS_OTHERS = re.compile(r"griddepcontrol")
_RUNS_ONCE = re.compile(
    r"activemask|alloca|applypriority|brx|clusterlaunchcontrol|discard|elect|mapa|mbarrier|setmaxnreg|tcgen05"
    r"|bar(rier)?\b.*\.(arrive|cluster)"
)
"""Instructions with no address whose second run would not be like the first."""
_CHANGING = re.compile(r"%(clock|globaltimer|smid|warpid|pm\d)")
_WAITS_FOR_OTHERS = re.compile(r"bar(rier)?\.|.*\.sync\b")
_THREAD = re.compile(r"%(tid|laneid|lanemask)")
_BY_LANE = ("elect", "match", "shfl", "vote")

Place = tuple[str, int]
"""A parameter or a constant, and an offset in it."""


class _BlockProver(PtxProver):
    """Proves that a value is the same in all threads of a block, by taking a thread's place for data."""

    def _of_read(self, body: FunctionBody, at: int, name: str) -> Definition:
        return Definition(given=DATA) if _THREAD.match(name) else super()._of_read(body, at, name)

    def _of_statement(self, body: FunctionBody, at: int, result: str) -> list[Definition]:
        is_by_lane = body.statements[at].verb in _BY_LANE
        return [Definition(given=DATA)] if is_by_lane else super()._of_statement(body, at, result)


class ScreenProof:
    """For a module of one function. It raises `LaneprobeError` for any other."""

    def __init__(self, functions: Sequence[PtxFunction], facts: PtxFacts, diverges: bool, with_scalars: bool) -> None:
        """Without `with_scalars`, an access that depends on more than the pointers is not proved."""
        function, *others = (function for function in functions if function.body_end)
        if others or any(_OVERLAPS_OTHERS.match(statement.opcode) for statement in function.statements):
            raise LaneprobeError("it calls a function, or may start before the launch ahead of it has ended")
        self._function, self._prover = function, PtxProver(functions, diverges)
        self._origins = follow_pointers([function], len(facts.pointers), facts.places)[function.name]
        self._accesses = [statement for statement in function.statements if _is_access(statement)]
        places = facts.places or {(name, 0): slot for slot, name in enumerate(function.pointers[: len(facts.pointers)])}
        self.places = {slot: place for place, slot in places.items()}
        """Where the kernel finds the pointer of each slot."""
        bits = {statement.start: self._deciding_bits(statement) for statement in self._accesses}
        alignments = sum(map(self._word_of, self.places.values())) * (_WIDEST_ACCESS - 1)
        self.proved = {start for start, own in bits.items() if own >= 0 and (with_scalars or not own & ~alignments)}
        """The accesses that stray in no launch if they do in none of its key, by the starts of their statements."""
        deciding = 0
        for start in self.proved:
            deciding |= bits[start]
        self.masks = self._prover.parameters.masks(deciding)
        """The bits of the arguments that belong to that key, beside the pointers' extents."""
        self.polls = polls(function)
        waiting = [statement for statement in function.statements if _WAITS_FOR_OTHERS.match(statement.opcode)]
        self.is_by_thread = not waiting and all(statement.space != "shared" for statement in function.statements)
        """No thread has to do with another."""
        by_block = _BlockProver(functions, diverges) if diverges and waiting else None
        self.stay_together = not by_block or all(by_block.execution(function, statement) >= 0 for statement in waiting)
        """No thread ends while others wait at a barrier, which then would wait for it if it stayed to run again."""
        self._can_run_twice = not any(map(_runs_once, function.statements))

    def kept_loads(self, overlapping: Collection[tuple[int, int]]) -> frozenset[int] | None:
        """The loads and atomics that a second run of a block must take from the first, which may overwrite them.

        `overlapping` has the pairs of slots that share memory. It gives None if a block cannot run twice.
        """
        if not self._can_run_twice:
            return None
        function = self._function
        accesses = [statement for statement in self._accesses if _is_global(statement)]
        written = {slot for store in accesses if store.verb in ("st", "atom", "red") for slot in self._slots(store)}
        changed = {slot for slot, other in overlapping if other in written} | written
        flow, kept = ControlFlow(len(function.statements), jumps(function)), set()
        for at, statement in enumerate(function.statements):
            if not (_is_access(statement) and _is_global(statement) and self._gives_a_value(statement)):
                continue
            slots = self._slots(statement)
            may_change = changed.intersection(slots) or None in written or (written and None in slots)
            if may_change or re.search(r"\.(volatile|acquire|relaxed|cv)\b", statement.opcode):
                is_repeated = flow.block(at) in flow.later_blocks(at)
                if is_repeated or statement.verb == "cp" or not all(map(function.register_bits, statement.writes)):
                    return None
                kept.add(statement.start)
        return frozenset(kept)

    def _gives_a_value(self, statement: Statement) -> bool:
        """The check of a float atomic's sum reads its result, even if the kernel does not."""
        if statement.verb != "atom":
            return statement.verb in ("ld", "ldu", "cp")
        is_read = not self._function.readers.keys().isdisjoint(statement.writes)
        return is_read or types_of(statement.opcode)[-1].format is not None

    def _slots(self, statement: Statement) -> list[int | None]:
        """None stands for any memory."""
        origins = self._origins.of(_base(statement))
        return [*slots_in(origins), *origins & {OWN}, *[None] * lacks_bounds(origins)]

    def _deciding_bits(self, statement: Statement) -> int:
        """Those that decide an access's verdict, given the extents. It is negative if data may."""
        function, prover = self._function, self._prover
        address, bits = prover.operand(function, statement, _base(statement)), prover.execution(function, statement)
        for size in statement.operands[3:4] if statement.verb == "cp" else ():
            bits |= prover.operand(function, statement, size).all_bits
        if not _is_global(statement):
            return -1 if statement.space == "generic" else bits | address.all_bits
        origins = self._origins.of(_base(statement))
        if len(origins) != 1 or (place := self.places.get(min(origins))) is None:
            return -1
        return bits | address.modulo(_WIDEST_ACCESS) if address.words == self._word_of(place) else -1

    def _word_of(self, place: Place) -> int:
        """A pointer, as `Dependence.words` names it. The address of a variable is the same in all launches."""
        name, offset = place
        if name == ADDRESSES:
            return 0
        return self._prover.parameters.read(self._function.parameters.index(name), offset, 8).words


def overlapping_slots(extents: Iterable[tuple[int, int]]) -> frozenset[tuple[int, int]]:
    """The pairs of different slots whose storages, each a start and an end, have bytes in common."""
    pairs = product(enumerate(extents), repeat=2)
    return frozenset(
        (first, second)
        for (first, (start, end)), (second, other) in pairs
        if first != second and start < other[1] and other[0] < end
    )


def _addresses(statement: Statement) -> list[str]:
    return [operand for operand in statement.operands if operand.startswith("[")]


def _is_access(statement: Statement) -> bool:
    is_plain = _ACCESS.match(statement.opcode) and statement.space not in ("param", "const")
    return bool(is_plain and address_of(_addresses(statement)[-1]))


def _is_global(statement: Statement) -> bool:
    return statement.space == "global" or statement.verb == "cp"


def _base(access: Statement) -> str:
    address = address_of(_addresses(access)[-1])
    assert address is not None
    return address[0]


def _runs_once(statement: Statement) -> bool:
    """Whether it may have an effect that a second run would repeat, or a result that it would not."""
    if statement.callee:
        return statement.callee != "__assertfail"
    if _addresses(statement) and statement.space not in ("param", "const") and statement.verb != "prefetch":
        return statement.space == "generic" or not _is_access(statement)
    is_for_part = statement.verb in ("bar", "barrier") and len(statement.operands) > (
        3 if ".red" in statement.opcode else 1
    )
    return is_for_part or bool(_RUNS_ONCE.match(statement.opcode)) or any(map(_CHANGING.match, statement.reads))
