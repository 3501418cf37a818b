"""The events of AMD's instructions. A kernel has these steps only if it was loaded for their kinds."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from laneprobe.arrays import Array, Flags
from laneprobe.engines.emulator.amdgcn.steps.context import BindContext
from laneprobe.engines.emulator.amdgcn.steps.control import AWAITED_ARRIVALS
from laneprobe.engines.emulator.amdgcn.steps.lanes import source_lanes
from laneprobe.engines.emulator.amdgcn.steps.transfer import operation_of, roles_of
from laneprobe.engines.emulator.amdgcn.waves import LANES, Cohort, ObservedAccess, Step
from laneprobe.engines.emulator.c_layout import C
from laneprobe.engines.events import model_event
from laneprobe.isa.amd.instruction import Instruction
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
_COUNTERS = {"vmcnt": C.BY_VECTOR_COUNTER, "lgkmcnt": C.BY_SCALAR_COUNTER}


@dataclass(frozen=True)
class Announcement:
    """The step for an event that needs nothing of a wave's registers. It is of all lanes, whatever EXEC holds."""

    model: Struct

    def __call__(self, waves: Cohort) -> None:
        waves.emit(self.model, np.ones((waves.size, LANES), bool))


@dataclass(frozen=True)
class RegisterEvent:
    """The step for an event whose lanes or addresses are worked out from registers. Only numpy runs it."""

    model: Struct
    active: Callable[[Cohort], Flags]
    addresses: Callable[[Cohort], Array] | None = None

    def __call__(self, waves: Cohort) -> None:
        waves.emit(self.model, self.active(waves), addresses=self.addresses(waves) if self.addresses else None)


def steps_before(index: int, context: BindContext) -> Iterator[Step]:
    """The steps that emit an instruction's events, unless it is an access."""
    instruction, event = context.program.instructions[index], partial(model_event, instruction=index)
    name, kinds = instruction.mnemonic, context.events
    if name == "ds_gws_barrier" and C.BARRIER_EVENT in kinds:
        yield RegisterEvent(event(C.BARRIER_EVENT, scope=C.DEVICE_SCOPE, waits=True), _new_at_grid_barrier)
    elif C.CROSS_LANE_EVENT in kinds and (sources := source_lanes(instruction)):
        yield RegisterEvent(event(C.CROSS_LANE_EVENT), lambda waves: waves.enabled, sources)
    yield from (Announcement(model) for model in _plain_events(instruction, event) if model.kind in kinds)


def _plain_events(instruction: Instruction, event: Callable[..., Struct]) -> Iterator[Struct]:
    name = instruction.mnemonic
    if name == "s_barrier":
        yield event(C.BARRIER_EVENT, scope=C.BLOCK_SCOPE, waits=True)
    elif name.startswith("s_endpgm"):
        yield event(C.EXIT_EVENT)
    elif name in _FENCES:
        order, scope = _FENCES[name]
        yield event(C.FENCE_EVENT, order=order, scope=_scope_bits(instruction) or scope)
    elif name == "s_waitcnt":
        for counter, left in re.findall(r"(vmcnt|lgkmcnt)\((\d+)\)", instruction.text):
            yield event(C.WAIT_EVENT, mechanism=_COUNTERS[counter], count=int(left))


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
    if operation.direction == "read/write":
        # There sc0 and glc only ask for the old value.
        is_system = modifiers & {"sc1", "scc"}
        kind = C.ATOMIC_EVENT
        scope = C.BLOCK_SCOPE if operation.space == "lds" else C.SYSTEM_SCOPE if is_system else C.DEVICE_SCOPE
    elif modifiers & {"glc", "scc"}:
        scope = C.SYSTEM_SCOPE if "scc" in modifiers else C.DEVICE_SCOPE
    if kind not in context.events:
        return step
    model = model_event(kind, index, scope=scope, order=C.RELAXED_ORDER if scope else C.WEAK_ORDER)
    model.mechanism = C.BY_SCALAR_COUNTER if instruction.family in ("s", "ds") else C.BY_VECTOR_COUNTER
    if modifiers & {"nt", "slc"}:
        model.policy = C.EVICT_FIRST_POLICY
    elif scope >= C.DEVICE_SCOPE:
        model.policy = C.BYPASS_L1_POLICY
    stored = [operand.index for operand in roles.data[-operation.addresses :] if operand.kind == "vector"]
    return ObservedStep(ObservedAccess(model, stored, 16 * instruction.mnemonic.endswith("d16_hi")), step)


def _scope_bits(instruction: Instruction) -> int:
    """A fence has no operand, so the reader takes its first modifier for one."""
    words = instruction.text.split()
    return int(_SCOPES[("sc0" in words) + 2 * ("sc1" in words)])
