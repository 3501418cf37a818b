"""Perturbed reruns, which decide whether a suspect value matters.

The emulator is deterministic, and a launch can be undone. So a launch runs again with another value in the suspect's
place, and the value matters if the launch then leaves other results. That needs no shadow values, is the same for every
instruction set, and is quiet for the discarded side of a select, a product with zero, and lanes that store nothing.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from laneprobe.arrays import Array, Flags
from laneprobe.engines.emulator.block_queue import Spans
from laneprobe.engines.emulator.c_layout import C
from laneprobe.engines.emulator.executable import Executable
from laneprobe.engines.emulator.launch import GridLaunch, LaunchContext
from laneprobe.engines.emulator.measurer import EmulatedLaunch, Observations
from laneprobe.engines.emulator.memory import Chunk, Journal
from laneprobe.engines.events import MEMORY_KINDS, EventBatch, EventReader, EventStream
from laneprobe.engines.kernel_faults import IllegalAddress, KernelFault
from laneprobe.measurements.effects import Effect
from laneprobe.measurements.faults import Argument, Lane
from laneprobe.measurements.sites import Location

_LOWEST_NANS = {
    "float64": 0x7FF0_0000_0000_0001, "float32": 0x7F80_0001, "float16": 0x7C01, "bfloat16": 0x7F81,
    "float8_e5m2": 0x7D, "float8_e4m3fn": 0x7F,
}  # fmt: skip
"""The bits of each type's first NaN, without the sign."""
_SPARE_STEPS = 1 << 18
"""A perturbed wave may take so many more instructions than the whole checked launch."""


class Comparison(NamedTuple):
    """How elements are compared. Both functions take their bits, and last the name of their type."""

    changed: Callable[[Array, Array, str], Flags]
    numbers: Callable[[Array, str], tuple[float, ...]]


@dataclass(frozen=True, eq=False)
class Trial:
    """One way to run a launch."""

    load: Callable[[Observations], Executable]
    """Gives the kernel, and should keep it."""
    shape: GridLaunch
    prepare: Callable[[LaunchContext], None] = lambda context: None
    comparison: Comparison | None = None
    """How its results are compared with a baseline's, if not exactly."""


class _Ending(NamedTuple):
    """What a run left. Its chunks go by their address."""

    chunks: Mapping[int, Chunk]
    failure: KernelFault | None
    selected: Array | None = None
    """Under a block filter, the start and end of each store of the selected blocks, as two rows."""


class Reruns(ExitStack):
    """Runs trials of a launch that has ended, from the memory that it began with. Closing it restores its results."""

    def __init__(
        self,
        job: EmulatedLaunch,
        arguments: Iterable[Argument | None],
        journal: Journal,
        instructions: int,
        blocks: Spans = (),
    ) -> None:
        """The journal and the instructions are those of that launch. Only what the `blocks` store is compared."""
        super().__init__()
        self.job, self._arguments = job, list(filter(None, arguments))
        self._journal, self._blocks = journal, blocks
        self._launched: _Ending | None = None
        self._step_limit = 2 * instructions + _SPARE_STEPS
        self._baselines: dict[Trial, _Ending] = {}

    def is_harmless(self, baseline: Trial, perturbed: Trial) -> bool:
        """Whether the perturbed trial leaves the very bytes that the launch did, or else those of the baseline."""
        launched, after = self._set_aside(), self._run(perturbed)
        return _are_identical(launched, after) or _are_identical(self._baseline(baseline), after)

    def differs(self, baseline: Trial, perturbed: Trial) -> bool:
        """Whether the two leave other results. Zeros of either sign are equal, and a new NaN is no difference.

        That is because a perturbed value may overflow, and then a product with zero would seem to pass it on.
        """
        before, after = self._baseline(baseline), self._run(perturbed)
        if before.failure or after.failure:
            return _stop_apart(before, after)
        return any(self._differences(before, after, perturbed.comparison))

    def effect(self, baseline: Trial, perturbed: Trial) -> Effect | None:
        """How the two differ, if they do and the baseline repeats itself. It takes up to four runs."""
        before, after = self._baseline(baseline), self._run(perturbed)
        if failure := after.failure or before.failure:
            if not _stop_apart(before, after):
                return None
            strays = failure.trap is not None and issubclass(failure.trap, IllegalAddress)
            return Effect("address" if strays else "branch", failure.location, failure.lane)
        differences = list(self._differences(before, after, perturbed.comparison))
        if not differences or self.differs(baseline, baseline):
            return None
        address, argument, _, values = differences[0]
        store = self._last_store(perturbed, address) or self._last_store(baseline, address)
        location, lane = store or (Location(), Lane((0, 0, 0), 0))
        element = (address - argument.address) // argument.element_size if argument else None
        return Effect("store", location, lane, sum(found.elements for found in differences), argument, element, values)

    def _set_aside(self) -> _Ending:
        """Undoes the launch, once, and gives what it left."""
        if not self._launched:
            self._launched = _Ending(self._journal.chunks({}), None)
            self.callback(_write, self._launched)
            self._journal.undo()
        return self._launched

    def _baseline(self, trial: Trial) -> _Ending:
        if trial not in self._baselines:
            self._baselines[trial] = self._run(trial)
        return self._baselines[trial]

    def _run(self, trial: Trial, reader: EventReader | None = None) -> _Ending:
        launched, (memory, journal) = self._set_aside(), self.job.memory.undoable()
        journal.take_over(self._journal)
        stores = [np.zeros((2, 0), np.int64)] if any(self._blocks) and not reader else None
        reader = EventReader(partial(self._note_stores, stores), MEMORY_KINDS) if stores else reader
        kernel = trial.load(Observations(events=frozenset(reader.kinds if reader else ())))
        context, failure = LaunchContext(memory, muted_messages=math.inf), None
        context.events = EventStream(kernel.target.wave_size, [reader]) if reader else None
        trial.prepare(context)
        try:
            kernel.run(trial.shape, context, self._step_limit)
        except KernelFault as fault:
            failure = fault
        finally:
            chunks = journal.chunks(launched.chunks)
            journal.undo()
        return _Ending(chunks, failure, np.hstack(stores) if stores else None)

    def _note_stores(self, stores: list[Array], batch: EventBatch) -> None:
        chosen = _global_writes(batch) & self._selects(batch.rows["block"].T)
        starts, active = batch.addresses[chosen], batch.active(chosen)
        stores.append(np.stack([starts[active], (starts + batch.rows["width"][chosen, None])[active]]))

    def _selects(self, blocks: Array) -> Flags:
        """`blocks` has a row for each axis."""
        within = [(span[0] <= ids) & (ids < span[1]) for ids, span in zip(blocks, self._blocks, strict=False) if span]
        return np.asarray(np.all(within, axis=0))

    def _placed(self, address: int) -> int:
        """What events call a host address."""
        memory = self.job.memory.undoable()[0]
        memory.extents(np.array([address]))
        return memory.device_address(address)

    def _unselected(self, address: int, size: int, *endings: _Ending) -> Flags:
        """Which of these bytes no selected block stored to."""
        stores = np.hstack([ending.selected for ending in endings if ending.selected is not None])
        starts, ends = (np.bincount(row, minlength=size + 1) for row in (stores - self._placed(address)).clip(0, size))
        return np.asarray(np.cumsum(starts - ends)[:size] == 0)

    def _differences(self, before: _Ending, after: _Ending, comparison: Comparison | None) -> "Iterator[_Difference]":
        """One for each chunk that has any."""
        find_changed, find_numbers = comparison or Comparison(_changed, _numbers)
        for address, old, new in _paired(before, after):
            if len(old) != len(new) or not (unequal := old != new).any():
                continue
            if any(self._blocks):
                new = np.where(self._unselected(address, len(old), before, after), old, new)
                unequal = old != new
            first = address + int(unequal.argmax())
            holders = [argument for argument in self._arguments if argument.start <= first < argument.end]
            argument = min(holders, key=lambda holder: (holder.address > first, first - holder.address), default=None)
            size = argument.element_size if argument and argument.element_size in (2, 4, 8) else 1
            old, new = (data[: len(data) // size * size].view(f"u{size}") for data in (old, new))
            dtype = argument.dtype if argument else ""
            if (changed := np.flatnonzero(find_changed(old, new, dtype))).size:
                at = int(changed[0])
                values = find_numbers(np.array([old[at], new[at]]), dtype)
                yield _Difference(address + at * size, argument, len(changed), values)

    def _last_store(self, trial: Trial, address: int) -> tuple[Location, Lane] | None:
        kernel, found = trial.load(Observations(events=MEMORY_KINDS)), list[tuple[Location, Lane]]()
        placed = self._placed(address)

        def read(batch: EventBatch) -> None:
            writes = np.flatnonzero(_global_writes(batch) & self._selects(batch.rows["block"].T))
            rows, distances = batch.rows[writes], placed - batch.addresses[writes]
            hits = np.argwhere(batch.active(writes) & (distances >= 0) & (distances < rows["width"][:, None]))
            for at, lane in hits[-1:].tolist():
                row = rows[at]
                thread = int(row["wave"]) * kernel.target.wave_size + lane * (not row["is_bulk"])
                location = kernel.instructions[row["instruction"]].location
                found[:] = [(location, Lane(tuple(row["block"].tolist()), thread))]

        self._run(trial, EventReader(read, MEMORY_KINDS))
        return found[0] if found else None


class _Difference(NamedTuple):
    address: int
    argument: Argument | None
    elements: int
    values: tuple[float, ...]


def _global_writes(batch: EventBatch) -> Flags:
    return np.asarray((batch.rows["space"] == C.GLOBAL_SPACE) & (batch.rows["direction"] & C.WRITES > 0))


def _write(ending: _Ending) -> None:
    for _, live, written in ending.chunks.values():
        live[:] = written


def _paired(before: _Ending, after: _Ending) -> Iterator[tuple[int, Array, Array]]:
    """The address of each chunk that either wrote, and what the two left there."""
    for address, (_, live, _) in sorted({**before.chunks, **after.chunks}.items()):
        untouched = Chunk(address, live, live)
        yield address, before.chunks.get(address, untouched).written, after.chunks.get(address, untouched).written


def _are_identical(before: _Ending, after: _Ending) -> bool:
    if before.failure or after.failure:
        return not _stop_apart(before, after)
    return all(old is new or np.array_equal(old, new) for _, old, new in _paired(before, after))


def _stop_apart(before: _Ending, after: _Ending) -> bool:
    """Two runs that both hang may be stopped anywhere."""
    both_hang = before.failure and after.failure and not (before.failure.trap or after.failure.trap)
    return not both_hang and str(before.failure) != str(after.failure)


def _changed(old: Array, new: Array, dtype: str) -> Flags:
    """Which elements differ, given their bits."""
    if dtype not in _LOWEST_NANS:
        return np.asarray(old != new)
    magnitude = np.iinfo(old.dtype).max >> 1
    return np.asarray((old != new) & ((old | new) & magnitude != 0) & (new & magnitude < _LOWEST_NANS[dtype]))


def _numbers(bits: Array, dtype: str) -> tuple[float, ...]:
    if dtype == "bfloat16":
        bits, dtype = bits.astype(np.uint32) << 16, "float32"
    return tuple(map(float, bits.view(dtype))) if dtype in np.sctypeDict and dtype != "void" else ()
