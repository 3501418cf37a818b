"""The events of PTX statements, as they are written."""

import re
from collections.abc import Iterator
from functools import partial
from typing import Literal, NamedTuple

from laneprobe.engines.emulator.ptx.families.observe import (
    SHUFFLE_MODES,
    Addresses,
    AtMbarrier,
    Bulk,
    Observed,
    Shuffle,
)
from laneprobe.engines.emulator.ptx.instruction import SPACES
from laneprobe.engines.emulator.ptx.layout import C
from laneprobe.engines.emulator.ptx.registers import BITS
from laneprobe.engines.events import DIRECTIONS, DataFlow, ListedInstruction, model_event
from laneprobe.isa.nvidia.ptx import NAME, PtxFunction, Statement, integer, parts
from laneprobe.targets.operations import ptx_operation
from laneprobe.toolchain.c_structs import Struct

_SCOPES = {
    "cta": C.BLOCK_SCOPE,
    "cluster": C.CLUSTER_SCOPE,
    "gpu": C.DEVICE_SCOPE,
    "gl": C.DEVICE_SCOPE,
    "sys": C.SYSTEM_SCOPE,
}
_ORDERS = {
    "volatile": C.VOLATILE_ORDER,
    "relaxed": C.RELAXED_ORDER,
    "acquire": C.ACQUIRE_ORDER,
    "release": C.RELEASE_ORDER,
    "acq_rel": C.ACQUIRE_RELEASE_ORDER,
    "sc": C.SEQUENTIAL_ORDER,
}
_POLICIES = {
    **dict.fromkeys(("cg", "cv", "volatile", "L1::no_allocate"), C.BYPASS_L1_POLICY),
    **dict.fromkeys(("cs", "lu", "L1::evict_first", "L2::evict_first"), C.EVICT_FIRST_POLICY),
    **dict.fromkeys(("L1::evict_last", "L2::evict_last"), C.EVICT_LAST_POLICY),
}
_GROUP = re.compile(r"(cp\.async|cp\.async\.bulk|wgmma)\.(commit_group|wait_group|wait_all)")
_GROUPS = {"cp.async": C.BY_COPY_GROUP, "cp.async.bulk": C.BY_BULK_GROUP, "wgmma": C.BY_MATRIX_GROUP}
_LANE_COPY = re.compile(r"cp\.async\.c[ag]\.")
_BULK = re.compile(r"cp\.(reduce\.)?async\.bulk\.(?!prefetch|commit|wait)|wgmma\.mma_async")
_ACROSS_LANES = ("shfl", "vote", "match", "redux", "elect")
BULK_PIECE = 16


class StatementEvents(NamedTuple):
    before: list[Observed]
    after: list[Observed]
    """Those of waits, which count once they are over."""


def events_of(statement: Statement, index: int, function: PtxFunction) -> StatementEvents:
    """`index` is the statement's among the kernel's instructions. No event has a site yet."""
    describe = _Describer(statement, index, function)
    return StatementEvents(list(describe.before()), list(describe.after()))


def listed(statement: Statement) -> ListedInstruction:
    return ListedInstruction(statement.opcode, statement.location, partial(_data_flow, statement))


def _data_flow(statement: Statement) -> DataFlow:
    verb, operands = statement.verb, statement.operands
    reads = NAME.findall(" ".join(operand for operand in operands[1:] if not operand.startswith("[")))
    if verb in _ACROSS_LANES or verb == "activemask" or (verb == "ld" and statement.space == "shared"):
        return DataFlow("exchange", reads, statement.writes)
    if verb in ("add", "sub", "mad", "fma"):
        return DataFlow("sum", reads, statement.writes)
    role: Literal["copy", "other"] = "copy" if verb in ("mov", "cvt", "prmt", "bfe") else "other"
    return DataFlow(role, () if verb == "setp" else reads, statement.writes)


class _Describer:
    def __init__(self, statement: Statement, index: int, function: PtxFunction) -> None:
        self._statement, self._function, self._event = statement, function, partial(model_event, instruction=index)
        self._verb, *self._modifiers = statement.opcode.split(".")
        self._operands, self._index = statement.operands, index
        self._addresses = [operand.removesuffix(".unified") for operand in self._operands if operand.startswith("[")]
        self._space = self._first(SPACES, C.GENERIC)

    def before(self) -> Iterator[Observed]:
        verb, opcode, modifiers = self._verb, self._statement.opcode, self._modifiers
        if group := _GROUP.match(opcode):
            if group[2] != "wait_group":
                yield Observed(self._event(C.COMMIT_EVENT, mechanism=_GROUPS[group[1]]))
        elif _BULK.match(opcode):
            yield self._bulk()
        elif _LANE_COPY.match(opcode):
            yield from self._copy()
        elif "mbarrier" in (verb, *modifiers):
            yield from self._mbarrier()
        elif verb in ("bar", "barrier"):
            yield from self._barrier()
        elif verb in ("fence", "membar"):
            yield Observed(self._fence())
        elif verb in _ACROSS_LANES:
            mode = next((mode for mode in modifiers if mode in SHUFFLE_MODES), "")
            shuffle = Shuffle(mode, *self._operands[2:4]) if mode else Shuffle()
            yield Observed(self._event(C.CROSS_LANE_EVENT), shuffle, id=self._operands[-1])
        elif verb == "exit" or (verb == "ret" and self._function.kind == "entry"):
            yield Observed(self._event(C.EXIT_EVENT))
        elif verb == "call":
            yield Observed(self._event(C.CALL_EVENT))
        elif self._addresses and self._statement.space not in ("param", "const"):
            yield from self._access()

    def after(self) -> Iterator[Observed]:
        opcode, operands, wait = self._statement.opcode, self._operands, partial(self._event, C.WAIT_EVENT)
        if (group := _GROUP.match(opcode)) and group[2] != "commit_group":
            model = wait(mechanism=_GROUPS[group[1]], direction=C.READS * ("read" in self._modifiers))
            yield Observed(model, amount=operands[0] if operands else "0")
        elif re.match(r"mbarrier\.(try|test)_wait", opcode):
            model = self._ordered(wait(mechanism=C.BY_MBARRIER, width=8), C.ACQUIRE_ORDER, C.BLOCK_SCOPE)
            yield Observed(model, self._at_mbarrier(), condition=operands[0])
        elif opcode.startswith("barrier.cluster.wait"):
            yield Observed(self._ordered(wait(), C.ACQUIRE_ORDER, C.CLUSTER_SCOPE))
        elif self._verb == "call":
            yield Observed(self._event(C.RETURN_EVENT), id=str(self._index))

    def _at_mbarrier(self) -> AtMbarrier:
        return AtMbarrier(self._addresses[0], self._addresses[-1], self._space)

    def _first(self, table: dict[str, int], default: int) -> int:
        return next((table[modifier] for modifier in self._modifiers if modifier in table), default)

    def _ordered(self, model: Struct, order: int, scope: int) -> Struct:
        """Gives a model the statement's order and scope, or else these."""
        model.order, model.scope = self._first(_ORDERS, order), self._first(_SCOPES, scope)
        return model

    def _access(self) -> Iterator[Observed]:
        """The widths of all spaces are those of global memory."""
        plain = [modifier for modifier in self._modifiers if modifier not in SPACES and "async" not in modifier]
        if not (operation := ptx_operation(".".join((self._verb, "global", *plain)))):
            return
        model = self._event(C.ACCESS_EVENT, direction=DIRECTIONS[operation.direction], width=operation.width)
        if operation.direction == "read/write":
            model.kind, model.compares = C.ATOMIC_EVENT, "cas" in plain
            model.is_discarded = self._function.readers.keys().isdisjoint(self._statement.writes)
            self._ordered(model, C.RELAXED_ORDER, C.DEVICE_SCOPE)
        else:
            self._ordered(model, C.WEAK_ORDER, C.NO_SCOPE)
        if "async" in self._modifiers:
            model.kind, model.mechanism = C.COPY_EVENT, C.BY_MBARRIER
            yield Observed(model, self._at_mbarrier())
            return
        model.policy = self._first(_POLICIES, C.BYPASS_L1_POLICY * (model.scope > C.BLOCK_SCOPE))
        where = Addresses(self._addresses[0], self._space)
        if operation.space == "lds":
            where = where._replace(lanes=8 * int(operation.bank_class.removeprefix("matrix")))
        elif operation.direction != "read":
            data = parts(self._operands[(2 if self._verb == "atom" else 1) + ("cas" in plain)])
            if (kind := f"b{8 * operation.width // len(data)}") in BITS:
                where = where._replace(stored=data, stored_type=kind)
        yield Observed(model, where)

    def _copy(self) -> Iterator[Observed]:
        """A lane that reads nothing still writes zeros."""
        (goal, source), operands = self._addresses, self._operands
        side = partial(self._event, C.COPY_EVENT, width=integer(operands[2]) or 0, mechanism=C.BY_COPY_GROUP)
        size = operands[3] if len(operands) > 3 + ("L2::cache_hint" in self._modifiers) else "1"
        size, condition = ("1", f"!{size}") if self._function.register_type(size) == "pred" else (size, "1")
        reading = side(direction=C.READS, policy=self._first(_POLICIES, C.DEFAULT_POLICY))
        yield Observed(reading, Addresses(source, C.GLOBAL, size=size), condition=condition)
        yield Observed(side(direction=C.WRITES), Addresses(goal, C.SHARED))

    def _bulk(self) -> Observed:
        """The first space of a copy is the one that it writes."""
        mechanism = C.BY_BULK_GROUP
        written = C.READS_AND_WRITES if "reduce" in self._modifiers else C.WRITES
        directions = (written, C.READS) if self._space == C.GLOBAL else (C.READS, written)
        if self._verb == "wgmma":
            mechanism, directions = C.BY_MATRIX_GROUP, (C.READS, C.READS)
        elif "bulk_group" not in self._modifiers:
            mechanism = C.BY_MBARRIER
        side = partial(self._event, C.COPY_EVENT, width=BULK_PIECE, mechanism=mechanism, is_bulk=True)
        in_global = side(space=C.GLOBAL_SPACE, direction=directions[0], policy=C.BYPASS_L1_POLICY)
        in_shared = side(space=C.SHARED_SPACE, direction=directions[1])
        return Observed((C.Event * 2)(in_global, in_shared), Bulk())

    def _mbarrier(self) -> Iterator[Observed]:
        """`cp.async.mbarrier.arrive` arrives once the lane's copies are done, so it has their mechanism."""
        action, operands, event = self._modifiers[0], self._operands, partial(self._event, width=8)
        if action == "pending_count":
            return
        where = self._at_mbarrier()
        if self._verb == "cp":
            yield Observed(event(C.BARRIER_EVENT, mechanism=C.BY_COPY_GROUP, scope=C.BLOCK_SCOPE), where, amount="1")
        elif action == "init":
            model = event(C.ACCESS_EVENT, direction=C.WRITES, mechanism=C.BY_MBARRIER)
            yield Observed(model, where, amount=operands[1])
        elif action.startswith("arrive"):
            model = self._ordered(event(C.BARRIER_EVENT, mechanism=C.BY_MBARRIER), C.RELEASE_ORDER, C.BLOCK_SCOPE)
            has_count = not operands[-1].startswith("[") and "expect_tx" not in self._modifiers
            yield Observed(model, where, amount=operands[-1] if has_count else "1")

    def _barrier(self) -> Iterator[Observed]:
        modifiers, arrival = self._modifiers, partial(self._event, C.BARRIER_EVENT)
        if "warp" in modifiers:
            yield Observed(arrival(scope=C.WAVE_SCOPE, waits=True), id=self._operands[0])
        elif "cluster" not in modifiers:
            number, *threads = self._operands[1:-1] if "red" in modifiers else self._operands
            model = arrival(scope=C.BLOCK_SCOPE, waits="arrive" not in modifiers)
            model.is_aligned = not threads and self._is_aligned()
            yield Observed(model, id=number, amount=threads[0] if threads else "0")
        elif "arrive" in modifiers:
            yield Observed(self._ordered(arrival(), C.RELEASE_ORDER, C.CLUSTER_SCOPE))

    def _is_aligned(self) -> bool:
        """`bar` is short for `barrier.aligned`. A block's `sync()` is defined as `__syncthreads()`."""
        is_of_group = any("cooperative_groups" in frame.file for frame in self._statement.location.stack)
        return self._verb == "bar" or "aligned" in self._modifiers or is_of_group

    def _fence(self) -> Struct:
        """A proxy fence orders nothing between threads, so it has no scope."""
        if "proxy" in self._modifiers:
            covers_shared = "async" in self._modifiers and "global" not in self._modifiers
            return self._event(C.FENCE_EVENT, space=C.SHARED_SPACE * covers_shared)
        order = C.SEQUENTIAL_ORDER if self._verb == "membar" else C.ACQUIRE_RELEASE_ORDER
        return self._ordered(self._event(C.FENCE_EVENT), order, C.NO_SCOPE)
