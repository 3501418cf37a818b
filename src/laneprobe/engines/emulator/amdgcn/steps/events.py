"""The events of AMD's instructions. A kernel has these steps only if it was loaded for their kinds."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from laneprobe.arrays import Array, Flags
from laneprobe.engines.emulator.amdgcn.steps.context import BindContext
from laneprobe.engines.emulator.amdgcn.steps.control import AWAITED_ARRIVALS
from laneprobe.engines.emulator.amdgcn.steps.lanes import source_lanes
from laneprobe.engines.emulator.amdgcn.steps.transfer import moves_lds_directly, operation_of, roles_of
from laneprobe.engines.emulator.amdgcn.waves import LANES, Cohort, ObservedAccess, Step
from laneprobe.engines.emulator.c_layout import C
from laneprobe.engines.events import model_event
from laneprobe.isa.amd.instruction import Instruction
from laneprobe.isa.amd.program import Program
from laneprobe.isa.attribution.cpp_atomics import Atomicity
from laneprobe.measurements.sites import is_library
from laneprobe.toolchain.c_structs import Struct

_SCOPES = C.NO_SCOPE, C.BLOCK_SCOPE, C.DEVICE_SCOPE, C.SYSTEM_SCOPE
"""By the bits sc1 and sc0, from gfx942 on."""
_FENCES = {
    "buffer_wbl2": (C.RELEASE_ORDER, C.SYSTEM_SCOPE),
    "buffer_inv": (C.ACQUIRE_ORDER, C.WAVE_SCOPE),
    "buffer_invl2": (C.ACQUIRE_ORDER, C.SYSTEM_SCOPE),
    "buffer_wbinvl1": (C.ACQUIRE_ORDER, C.DEVICE_SCOPE),
    "buffer_wbinvl1_vol": (C.ACQUIRE_ORDER, C.DEVICE_SCOPE),
}
"""Each with its scope when no modifier gives one."""
_COUNTED = "global", "flat", "buffer", "scratch"
_CALLS = "s_swappc_b64", "s_call_b64"
_NO_WAY_ON = "s_branch", "s_endpgm", "s_setpc", *_CALLS
"""After these, the code before says nothing of what is under way."""


@dataclass(frozen=True)
class Announcement:
    """The step for an event that needs nothing of a wave's registers. It is of all lanes, whatever EXEC holds."""

    model: Struct

    def __call__(self, waves: Cohort) -> None:
        waves.announce(self.model)


@dataclass(frozen=True)
class RegisterEvent:
    """The step for an event whose lanes or addresses are worked out from registers. Only numpy runs it."""

    model: Struct
    active: Callable[[Cohort], Flags]
    addresses: Callable[[Cohort], Array] | None = None

    def __call__(self, waves: Cohort) -> None:
        waves.emit(self.model, self.active(waves), addresses=self.addresses(waves) if self.addresses else None)


def needed_kinds(program: Program, wanted: Collection[int]) -> frozenset[int]:
    """Only a load straight to LDS can be used too early, as the compiler awaits all others."""
    if wanted and any(map(moves_lds_directly, program.instructions)):
        return frozenset(wanted)
    return frozenset(wanted) - {C.COMMIT_EVENT, C.WAIT_EVENT}


def steps_before(index: int, context: BindContext) -> Iterator[Step]:
    """The steps that emit an instruction's events, unless it is an access."""
    instruction, event = context.program.instructions[index], partial(model_event, instruction=index)
    name, kinds = instruction.mnemonic, context.events
    if name == "ds_gws_barrier" and C.BARRIER_EVENT in kinds:
        yield RegisterEvent(event(C.BARRIER_EVENT, scope=C.DEVICE_SCOPE, waits=True), _new_at_grid_barrier)
    elif C.CROSS_LANE_EVENT in kinds and (sources := source_lanes(instruction)):
        yield RegisterEvent(event(C.CROSS_LANE_EVENT), lambda waves: waves.enabled, sources)
    yield from (Announcement(model) for model in _plain_events(index, context) if model.kind in kinds)


def steps_after(index: int, context: BindContext) -> Iterator[Step]:
    """vmcnt counts an access even if it has no active lane."""
    instruction = context.program.instructions[index]
    if C.COMMIT_EVENT in context.events and instruction.family in _COUNTED and operation_of(instruction):
        yield Announcement(model_event(C.COMMIT_EVENT, index, mechanism=C.BY_VECTOR_COUNTER))


def _plain_events(index: int, context: BindContext) -> Iterator[Struct]:
    instructions, event = context.program.instructions, partial(model_event, instruction=index)
    instruction, name = instructions[index], instructions[index].mnemonic
    if index and instructions[index - 1].mnemonic in _CALLS:
        yield event(C.RETURN_EVENT, id=index - 1)
    if name == "s_barrier":
        yield event(
            C.BARRIER_EVENT, scope=C.BLOCK_SCOPE, waits=True, is_aligned=_is_syncthreads(index, context.program)
        )
    elif name.startswith("s_endpgm"):
        yield event(C.EXIT_EVENT)
    elif name in _CALLS:
        yield event(C.CALL_EVENT)
    elif name in _FENCES:
        order, scope = _FENCES[name]
        yield event(C.FENCE_EVENT, order=order, scope=_scope_bits(instruction) or scope)
    elif (left := _awaited_count(instruction)) is not None:
        yield event(C.WAIT_EVENT, mechanism=C.BY_VECTOR_COUNTER, count=left)
    elif context.target.name == "gfx90a" and _writes_global(instruction) and _may_release(index, instructions):
        yield event(C.FENCE_EVENT, order=C.RELEASE_ORDER, scope=C.DEVICE_SCOPE)


def _is_syncthreads(index: int, program: Program) -> bool:
    """The bare `s_barrier` lets waves meet at different places, as a ping-pong schedule does on purpose.

    Only the line tells it from HIP's own function. With no line, such a schedule shows by its priorities.
    """
    stack = program.instructions[index].location.stack
    if stack and stack[0].line:
        return is_library(stack[0].file) and "amd_detail" in stack[0].file
    return program.has_image and all(instruction.mnemonic != "s_setprio" for instruction in program.instructions)


def _awaited_count(instruction: Instruction) -> int | None:
    """How many vector accesses may still be under way after it, if it waits for any."""
    if instruction.mnemonic != "s_waitcnt":
        return None
    if named := re.search(r"vmcnt\((\d+)\)", instruction.text):
        return int(named[1])
    bits = instruction.operands[0].value if instruction.operands and "(" not in instruction.text else None
    return bits & 15 | bits >> 10 & 48 if isinstance(bits, int) else None


def _writes_global(instruction: Instruction) -> bool:
    operation = instruction.family in ("global", "flat", "buffer") and operation_of(instruction)
    return bool(operation and operation.direction != "read")


def _may_release(index: int, instructions: Sequence[Instruction]) -> bool:
    """On gfx90a a release is only a wait for earlier stores, which the compiler drops if there can be none."""
    for at in reversed(range(index)):
        if _awaited_count(instructions[at]) is not None or instructions[at].mnemonic.startswith(_NO_WAY_ON):
            return True
        if _writes_global(instructions[at]):
            return False
    return True


def _new_at_grid_barrier(waves: Cohort) -> Flags:
    """A wave comes back to that instruction while it waits."""
    return np.repeat(waves.scalars[AWAITED_ARRIVALS, waves.rows][:, None] == 0, LANES, axis=1)


@dataclass(frozen=True)
class ObservedStep:
    """A memory instruction's step, whose accesses are emitted as it finds their addresses."""

    access: ObservedAccess
    step: Step

    def __call__(self, waves: Cohort) -> None:
        waves.access = self.access
        self.step(waves)
        waves.access = None


def with_access_events(step: Step, index: int, context: BindContext) -> Step:
    instruction = context.program.instructions[index]
    if not (context.events and (operation := operation_of(instruction))):
        return step
    roles, modifiers = roles_of(instruction, operation), instruction.modifiers.keys()
    kind, scope = C.ACCESS_EVENT if roles.destination or roles.data else C.COPY_EVENT, _scope_bits(instruction)
    # Only a reader of fences asks what is ordered. For the others, equal instructions must give equal events.
    atomicity = context.atomicity(index) if C.FENCE_EVENT in context.events else "plain"
    if operation.direction == "read/write":
        # There sc0 and glc only ask for the old value.
        is_system = modifiers & {"sc1", "scc"}
        kind = C.ATOMIC_EVENT
        is_narrow = operation.space == "lds" or atomicity == "block"
        scope = C.SYSTEM_SCOPE if is_system else C.BLOCK_SCOPE if is_narrow else C.DEVICE_SCOPE
    elif modifiers & {"glc", "scc"}:
        scope = C.SYSTEM_SCOPE if "scc" in modifiers else C.DEVICE_SCOPE
    elif not scope and atomicity in ("block", "device"):
        scope = _scope_without_bits(instruction, atomicity, context)
    if kind not in context.events:
        return step
    model = model_event(kind, index, scope=scope, order=C.RELAXED_ORDER if scope else C.WEAK_ORDER)
    if kind == C.COPY_EVENT:
        model.mechanism = C.BY_VECTOR_COUNTER
    elif kind == C.ATOMIC_EVENT:
        model.is_discarded, model.compares = not roles.destination, "_cmps" in instruction.mnemonic
    elif atomicity == "unknown" or (context.target.name == "gfx90a" and not scope and _may_be_flag(index, context)):
        model.order = C.VOLATILE_ORDER
    if modifiers & {"nt", "slc"}:
        model.policy = C.EVICT_FIRST_POLICY
        if kind != C.ATOMIC_EVENT and not modifiers & {"sc1", "scc"}:
            # Beside a hint that the data is used once, sc0 and glc are part of that hint.
            model.order, model.scope = C.WEAK_ORDER, C.NO_SCOPE
    elif scope >= C.DEVICE_SCOPE:
        model.policy = C.BYPASS_L1_POLICY
    stored = [operand.index for operand in roles.data[-operation.addresses :] if operand.kind == "vector"]
    return ObservedStep(ObservedAccess(model, stored, 16 * instruction.mnemonic.endswith("d16_hi")), step)


def _scope_without_bits(instruction: Instruction, atomicity: Atomicity, context: BindContext) -> int:
    """That of an atomic load or store with no modifier: in LDS, or on gfx90a any store and a block's load."""
    is_unmarked = context.target.name == "gfx90a" and instruction.family in ("global", "flat")
    if instruction.family == "ds" or (is_unmarked and atomicity == "block"):
        return int(C.BLOCK_SCOPE)
    return int(C.DEVICE_SCOPE if is_unmarked and _writes_global(instruction) else C.NO_SCOPE)


def _may_be_flag(index: int, context: BindContext) -> bool:
    """On gfx90a an atomic store looks like any other, so all count as such in a kernel that could wait for one.

    A volatile one is followed by a wait that has its own line.
    """
    store, following = context.program.instructions[index : index + 2]
    is_volatile = _awaited_count(following) == 0 and store.location.is_users and following.location == store.location
    return _writes_global(store) and (is_volatile or (context.polls and not store.mnemonic.endswith(("x3", "x4"))))


def _scope_bits(instruction: Instruction) -> int:
    """A fence has no operand, so the reader takes its first modifier for one."""
    words = instruction.text.split()
    return int(_SCOPES[("sc0" in words) + 2 * ("sc1" in words)])
