"""Gives a program on a GPU plans, by which it makes its later launches without the helper. `c/plans.h` follows them."""

import ctypes
import mmap
import os
from collections.abc import Callable, Mapping
from ctypes import c_uint64
from functools import partial
from itertools import count

from laneprobe.arrays import Array
from laneprobe.engines.recipe import Area, Call, Known, Late, Recipe, Screened
from laneprobe.errors import LaneprobeError
from laneprobe.frontends.native.allocations import Allocations
from laneprobe.frontends.native.channel import WORDS
from laneprobe.frontends.native.journal import RING_BYTES, C, FollowedPlan, Journal
from laneprobe.frontends.native.launch import NativeLaunch, Signature
from laneprobe.frontends.native.process import Process, window
from laneprobe.frontends.native.shared_words import MemoryFull, SharedWords, packed, step
from laneprobe.measurements.metrics import Metrics
from laneprobe.session.repetition import Repetition
from laneprobe.session.session import Session
from laneprobe.toolchain.c_structs import Struct

SWITCH = "LANEPROBE_LAUNCH_PLANS"
_MEMORY_BYTES = 16 << 20
_MOST_ARGUMENT_BYTES, _AREA_ALIGNMENT = 4096, 64
"""As in `c/plans.h`."""
_PATIENCE = 1 << 24
"""The threads that a key has run when a round trip, which may get it screened, costs little beside them."""
_BUSY_SECONDS, _IDLE_SECONDS = 0.001, 0.02
_SOURCES = {"values": C.SOURCE_VALUES, "ticket": C.SOURCE_TICKET, "call": C.SOURCE_CALL}


class Plans:
    """The plans of one program, and its journal. Nothing is set up until the first is offered."""

    def __init__(
        self, program: Process, session: Session, allocations: Allocations, find_function: Callable[[str], int]
    ) -> None:
        """`find_function` gives the address of a function of the GPU's runtime."""
        self._program, self._session, self._allocations, self._find = program, session, allocations, find_function
        self.is_on = os.environ.get(SWITCH) != "0"
        self.keys_ranges = bool(session.settings.ranges)
        """More than a pause decides whether a launch is left out."""
        self._journal: Journal | None = None
        self._forms: dict[object, int] = {}
        self._pinned: dict[Callable[[Array], int], int] = {}
        self._numbers, self._generation = count(1), 0
        self._counters: list[c_uint64] = []
        session.count_with(self._new_counter)

    def read_journal(self) -> float | None:
        """Gives the seconds after which to call it again."""
        if not self._journal:
            return None
        return _BUSY_SECONDS if self._journal.read() else _IDLE_SECONDS

    def settle(self) -> None:
        """Call it once the GPUs have stopped, or the program has."""
        if self._journal:
            self._journal.settle()

    def drop(self) -> None:
        """The program's next launches come to the helper."""
        self._program.call("laneprobe_drop_plans")

    def stop(self) -> None:
        """All its launches do."""
        self.is_on = False
        self.drop()

    def offer(self, launch: NativeLaunch, repetition: Repetition) -> None:
        """A plan for the launches like the one that the program is waiting in. Raises `LaneprobeError`."""
        try:
            self._offer(self._journal or self._open(), launch, repetition)
        except MemoryFull:
            self.drop()
        except (OSError, MemoryError):
            self.is_on = False

    def _open(self) -> Journal:
        journal = Journal(self._session, self._allocations)
        self._memory = SharedWords(self._program, _MEMORY_BYTES)
        if not (address := self._program.map_too(journal.words)):
            raise MemoryError
        self._program.call("laneprobe_set_journal", address)
        self._journal = journal
        return journal

    def _offer(self, journal: Journal, launch: NativeLaunch, repetition: Repetition) -> None:
        if journal.header.generation != self._generation:
            self._generation = journal.header.generation
            for outdated in (self._memory, self._forms, journal.plans, journal.first_with_key):
                outdated.clear()
        recipe, checks = repetition.recipe, Metrics.FAULTS in self._session.metrics
        signature = Signature() if repetition.is_for_any_arguments else launch.signature()
        if not (checks or repetition.stand_in or (recipe and recipe.needs_pointers)):
            signature = signature._replace(words=())
        if _size_of(signature) > _MOST_ARGUMENT_BYTES:
            return
        fields = {"keys_grid": repetition.is_by_grid, "keys_ranges": self.keys_ranges}
        masks: dict[int, int] = {}
        if repetition.stand_in:
            fields |= {"keys_pointers": C.POINTERS_EXACT, "keys_scales": repetition.is_by_scale}
            masks = {} if repetition.is_by_scale else dict.fromkeys(range(len(signature.parameters)), -1)
        elif checks:
            fields["keys_pointers"] = C.POINTERS_FOUND
        make_plan = partial(self._plan, journal, launch, repetition, signature)
        plan = make_plan(recipe)
        for limit, (counter, until) in zip(plan.limits, repetition.limits, strict=False):
            limit.counter, limit.until = ctypes.addressof(counter), until
        known, for_key = recipe and recipe.known, 0
        if isinstance(known, Known):
            plan.known_form = self._form(signature, known.masks, {"keys_grid": True})
            plan.when_known = known.recipe and self._memory.put(make_plan(known.recipe, is_for_known=True))
        elif isinstance(known, Screened):
            by_place = {"keys_grid": True, "keys_pointers": C.POINTERS_RELATIVE}
            plan.known_form, plan.patience = self._form(signature, known.masks, by_place), _PATIENCE
            for_key = self._memory.put(make_plan(known.recipe)) if known.recipe else 0
        form = self._form(signature, masks, fields)
        key = self._program.call("laneprobe_offer_plan", form, self._memory.put(plan), for_key)
        if key and isinstance(known, Known):
            journal.first_with_key[key] = known.first

    def _form(self, signature: Signature, masks: Mapping[int, int], fields: Mapping[str, int]) -> int:
        """The address of a `KeyForm`. Equal ones have the same."""
        parameters, words = tuple(signature.parameters), tuple(signature.words)
        if (key := (parameters, words, *masks.items(), *fields.items())) not in self._forms:
            form = C.KeyForm(parameter_count=len(parameters), pointer_count=len(words), **fields)
            form.parameters = self._memory.put_values([number for parameter in parameters for number in parameter])
            form.pointers = self._memory.put_values([parameters[at][0] + offset for at, offset in words])
            form.argument_bytes = _size_of(signature)
            mask = sum((bits % (1 << 8 * parameters[at][1])) << 8 * parameters[at][0] for at, bits in masks.items())
            form.mask = self._memory.put(mask.to_bytes(form.argument_bytes, "little"))
            self._forms[key] = self._memory.put(form)
        return self._forms[key]

    def _plan(
        self,
        journal: Journal,
        launch: NativeLaunch,
        repetition: Repetition,
        signature: Signature,
        recipe: Recipe | None,
        is_for_known: bool = False,
    ) -> Struct:
        plan = C.Plan(number=next(self._numbers))
        followed = FollowedPlan(launch, repetition, signature, _size_of(signature))
        if recipe:
            followed.area, followed.like, followed.is_for_known = recipe.area, recipe.like, is_for_known
            if Metrics.FAULTS in self._session.metrics:
                slots = (slot for slot in signature.slots if slot.position >= len(signature.parameters))
                extents = (self._allocations.extent_of(slot, signature.values) for slot in slots)
                followed.constants, followed.has_history = [*filter(None, extents)], True
            self._add_steps(plan, journal, launch, recipe, signature)
            followed.area_bytes = plan.area_bytes
        journal.plans[plan.number] = followed
        return plan

    def _add_steps(
        self, plan: Struct, journal: Journal, launch: NativeLaunch, recipe: Recipe, signature: Signature
    ) -> None:
        memory, area, patches = self._memory, recipe.area, list[int]()
        if area and area.size > RING_BYTES // 8:
            raise LaneprobeError("its results do not fit the journal")

        def put_late(late: Late, address: int) -> None:
            source, addend = self._source_of(late, signature, area, journal)
            if source is None:
                window(address, 8)[:] = packed([addend])
            else:
                patches.extend((address, source, addend))

        functions = [*filter(None, (recipe.function, recipe.follower))]
        before = [*(call for function in functions for call in launch.preparations(function)), *recipe.before]
        launches = [launch.planned_call(function, Late("values", at)) for at, function in enumerate(functions)]
        calls = [*before, *(launches or [Call("", ())]), *recipe.after]
        steps = (word for name, words in calls for word in step(self._find(name) if name else 0, words))
        plan.steps, plan.step_count, plan.launching_step = memory.put_values(steps, put_late), len(calls), len(before)
        plan.argument = memory.put_values(recipe.argument, put_late)
        if area:
            plan.opening, plan.opening_bytes = memory.put_values(area.opening, put_late), 8 * len(area.opening)
            plan.area_bytes = area.size + -area.size % _AREA_ALIGNMENT
        plan.patches, plan.patch_count = memory.put_values(patches), 8 * len(patches) // ctypes.sizeof(C.Patch)

    def _source_of(
        self, late: Late, signature: Signature, area: Area | None, journal: Journal
    ) -> tuple[int | None, int]:
        """The source and the addend of a late word's patch. With no source, the addend is all of it."""
        if late.source in _SOURCES:
            return _SOURCES[late.source] + late.which, late.addend
        if late.source == "area":
            assert area and area.pin
            if area.pin not in self._pinned:
                self._pinned[area.pin] = area.pin(journal.words)
            return C.SOURCE_AREA, self._pinned[area.pin] + late.addend
        slot, is_end = signature.slots[late.which], late.source == "end"
        if not (extent := self._allocations.extent_of(slot, signature.values)):
            return None, late.otherwise
        if slot.position >= len(signature.parameters):
            return None, extent.end if is_end else extent.start
        words = ctypes.sizeof(C.Extent) // 8 * signature.words.index((slot.position, slot.offset))
        return C.SOURCE_CALL + WORDS + words + is_end, late.addend

    def _new_counter(self) -> c_uint64:
        """One that the program can add to."""
        if not self._counters:
            start = self._program.share(mmap.PAGESIZE)
            self._counters = [c_uint64.from_address(start + at) for at in range(0, mmap.PAGESIZE, 8)]
        return self._counters.pop()


def _size_of(signature: Signature) -> int:
    """Of the arguments, in whole words."""
    size = max(map(sum, signature.parameters), default=0)
    return size + -size % 8
