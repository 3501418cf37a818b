"""Checks of global memory: each address against the argument that it came from, and the values stored and loaded."""

from math import gcd

import numpy as np

from laneprobe.arrays import Array, Flags
from laneprobe.engines.emulator.amdgcn.cells import DTYPES, FORMATS, elements, size_of
from laneprobe.engines.emulator.amdgcn.opcodes import atomics
from laneprobe.engines.emulator.amdgcn.sanitize.blame import Number, blame
from laneprobe.engines.emulator.amdgcn.sanitize.execution import Execution, Fence, Touch, read_bytes
from laneprobe.engines.emulator.amdgcn.sanitize.taints import (
    DROPPED,
    GIVEN,
    GUESSED,
    INDEX,
    KNOWN,
    LOADED,
    MADE,
    NONE,
    POINTER,
    CauseTable,
    only,
)
from laneprobe.engines.emulator.amdgcn.sanitize.tracker import MOST_THREADS, REFERENCES, Charge, tracker_of
from laneprobe.engines.emulator.amdgcn.startup import ARGUMENTS_BASE
from laneprobe.engines.emulator.memory import Piece
from laneprobe.isa.amd.program import CODE_BASE
from laneprobe.measurements.faults import POISON, AccessKind, Argument, Cause
from laneprobe.measurements.sites import Location, Site

_POISON_BYTES = np.frombuffer(POISON.to_bytes(4, "little"), np.uint8)
_RUNTIME = 1
"""Stands for a taint, where an address has none and lies in the emulator's own memory."""


def format_of(argument: Argument | None, width: int) -> str | None:
    """The format of the floats that an access of this width holds whole, if the argument has any."""
    name = FORMATS.get(argument.dtype) if argument else None
    return name if name and width % size_of(name) == 0 else None


def judge_stored(
    touch: Touch, store: Location, argument: Argument | None, data: Array, taints: Array, written: Flags
) -> None:
    """Reports stored NaNs and infinities. `data`, `taints` and `written` have a column for each byte."""
    if name := format_of(argument, data.shape[1]):
        _judge(touch, store, argument, name, data, taints, written)
    elif (argument is None or argument.is_untyped or argument.dtype in FORMATS) and taints.any():
        # With no type to go by, the first format counts in which a float's taint is on a NaN or an infinity.
        written = written & (only(taints, GIVEN, LOADED) != 0)
        for name in _likely_formats(touch, taints[written], data.shape[1]):
            size = size_of(name)
            is_whole = ~written.reshape(len(data), -1, size)[..., :-1].any(axis=2).repeat(size, axis=1)
            written &= ~_judge(touch, store, argument, name, data, taints, written & is_whole).repeat(size, axis=1)


def _likely_formats(touch: Touch, taints: Array, width: int) -> list[str]:
    causes = tracker_of(touch.waves).causes.look_up(np.unique(taints))
    doubles = ["f64"] * any(cause.dtype == "float64" for cause, *_ in causes)
    return [name for name in (*doubles, "f32", "bf16", "f16") if width % size_of(name) == 0]


def _judge(
    touch: Touch, store: Location, argument: Argument | None, name: str, data: Array, taints: Array, written: Flags
) -> Flags:
    """Gives the elements that are not finite."""
    values, tops = elements(name, data), slice(size_of(name) - 1, None, size_of(name))
    suspects: Flags = ~np.isfinite(values) & written[:, tops]
    if not suspects.any():
        return suspects
    tracker, taints = tracker_of(touch.waves), taints[:, tops]
    is_nan = suspects & np.isnan(values)
    if tracker.findings.weights and (is_own := suspects & ~(is_nan & (only(taints, LOADED) != 0))).any():
        tracker.findings.originating_blocks.update(
            np.unique(touch.culprits[is_own.any(axis=1)] // MOST_THREADS).tolist()
        )
    if (untainted := is_nan & ((taints < GUESSED) | (only(taints, DROPPED + GUESSED, POINTER) != 0))).any():
        # A constant has the usual bits, and anything else was put together by integer code.
        usual = values[untainted].astype(np.float32).view(np.uint32) & 0x7FFFFFFF == 0x7FC00000
        own = [tracker.causes.add(GIVEN, Cause(store, word, (), DTYPES[name])) for word in ("constant", "unknown")]
        taints = taints.copy()
        taints[untainted] = np.where(usual, *own)
    nans = is_nan & (only(taints, GUESSED, LOADED) != 0) & (only(taints, KNOWN) == 0)
    for kind, chosen in (("nan", nans), ("inf", suspects & ~is_nan & (only(taints, MADE) != 0))):
        culprits = touch.culprits[np.nonzero(chosen)[0]]
        for cause, operands, positions, rows in tracker.causes.look_up(taints[chosen]):
            tracker.findings.add_values(kind, cause, store, argument, culprits[positions], operands[rows])  # type: ignore[arg-type]
    return suspects


def loaded_taints(causes: CauseTable, location: Location, argument: Argument | None, data: Array) -> Array:
    """The first taints of loaded data, for each byte of each lane."""
    taints = np.zeros(data.shape, np.uint32)
    if name := format_of(argument, data.shape[1]):
        if (is_nan := np.isnan(elements(name, data))).any():
            taint = causes.add(LOADED, Cause(location, "load", (), DTYPES[name], argument))
            taints[:, size_of(name) - 1 :: size_of(name)] = is_nan * taint
    elif (could_be := (data & 0x7C == 0x7C) | (data == 0x80)).any():
        taints[could_be] = causes.add(GUESSED, Cause(location, "load", (), "", argument))
    return taints


def poisoned(fence: Fence, argument: Argument | None, bounds: tuple[Array | int, Array | int], data: Array) -> Flags:
    """The bytes of each lane that nothing has written. Few bytes could match by chance, so those around must too."""
    size = argument.element_size if argument and not argument.is_untyped else 4
    window = size if size >= 4 or format_of(argument, 2) in ("f16", "bf16") else 4
    addresses = fence.touch.addresses
    starts, ends = (np.broadcast_to(bound, addresses.shape) for bound in bounds)
    found: Flags = (data == _POISON_BYTES[(addresses - starts)[:, None] + np.arange(fence.width) & 3]) & ~fence.barred
    found &= (ends - starts >= window)[:, None]
    lanes, places = np.nonzero(found)
    offsets = addresses[lanes] + places - starts[lanes]
    firsts = np.minimum(offsets - offsets % window, (ends - starts)[lanes] - window)
    around = read_bytes(fence.locate, starts[lanes] + firsts, window)
    found[lanes, places] = (around == _POISON_BYTES[firsts[:, None] + np.arange(window) & 3]).all(axis=1)
    return found


def check_global(execution: Execution, touch: Touch) -> list[Piece]:
    """Checks one access."""
    assert execution.transfer.pointer is not None
    taints = touch.pick(only(execution.tracker.shadow.get(touch.waves, 4 * execution.transfer.pointer), POINTER))
    if not taints.all():
        starts, _ = touch.waves.batch.context.memory.extents(touch.addresses[taints == 0])
        taints[taints == 0] = (starts >= CODE_BASE) * _RUNTIME
    pieces = []
    for taint in [int(taints[0])] if taints.min() == taints.max() else np.unique(taints).tolist():
        pieces += _GlobalAccess(execution, touch.part(taints == taint), taint).check()
    return pieces


class _GlobalAccess:
    """The lanes whose addresses have one origin."""

    def __init__(self, execution: Execution, touch: Touch, taint: int) -> None:
        self._execution, self._touch = execution, touch
        self._transfer, self._tracker, width = execution.transfer, execution.tracker, execution.width
        memory, position = touch.waves.batch.context.memory, taint & INDEX if taint >= POINTER else None
        if position is not None and position >= REFERENCES:
            argument = self._tracker.inquiry.variables.owner(position - REFERENCES, touch.addresses)
            position, taint = None, 0
        else:
            argument = None if position is None else self._tracker.inquiry.pointers[position]
        self._argument, self._is_judged = argument, argument is not None or not taint
        if argument and position is not None and self._transfer.operation.direction != "read":
            self._tracker.inquiry.written.add(position)
        self._bounds = (argument.start, argument.end) if argument else memory.extents(touch.addresses)
        self._is_typed = is_typed = argument is not None and not argument.is_untyped
        self._unit = gcd(argument.element_size, width) if argument and is_typed else width
        """The bytes that count as one in a report."""
        locate = lambda addresses, size: memory.locate(0, addresses, None, size)  # noqa: E731
        self._fence = Fence(touch, locate, self._bounds, width, self._unit if is_typed else 1, self._transfer.alignment)

    def check(self) -> list[Piece]:
        execution, fence, direction = self._execution, self._fence, self._transfer.operation.direction
        if direction != "read":
            execution.fences.append(fence)
        if not self._is_judged:
            self._unjudged()
        elif direction == "read":
            self._load()
        else:
            taints = execution.taints(self._touch, self._transfer.data[-1])
            self._tracker.settle(taints)
            (self._store if direction == "write" else self._update)(taints)
        return fence.pieces()

    def _charge(self, kind: AccessKind) -> Charge:
        site = Site(self._execution.location, self._transfer.instruction.mnemonic, self._transfer.operation)
        return Charge(kind, site, self._argument)

    def _report(self, kind: AccessKind, chosen: Flags) -> None:
        self._execution.report(self._charge(kind), self._touch, chosen, self._unit)

    def _outside_view(self) -> Flags | None:
        """The bytes that are in the storage and not in the view, if there are any."""
        view, addresses, fence = self._argument and self._argument.view, self._touch.addresses, self._fence
        if not (view and view.excludes(addresses, fence.width).any()):
            return None
        parts = view.excludes(addresses[:, None] + np.arange(0, fence.width, self._unit), self._unit)
        return parts.repeat(self._unit, axis=1) & ~fence.barred

    def _check_view(self, meant: Flags | bool = True) -> None:
        if (beyond := self._outside_view()) is not None:
            self._report("outside-view", beyond & meant)

    def _report_strays(self, outside: Flags) -> None:
        if self._fence.stray.any():
            self._report("out-of-bounds", outside)
            self._report("misaligned", self._fence.misaligned)

    def _unjudged(self) -> None:
        if self._transfer.destination:
            offsets = self._touch.addresses[:, None] - ARGUMENTS_BASE + np.arange(self._fence.width)
            taints = np.zeros(offsets.shape, np.uint32)
            for offset, taint in self._tracker.inquiry.argument_taints().items():
                taints[offsets == offset] = taint
            self._execution.load(self._touch, taints)

    def _poisoned(self, data: Array) -> Flags:
        if not self._tracker.inquiry.uninitialized:
            return np.zeros(data.shape, bool)
        return poisoned(self._fence, self._argument, self._bounds, data)

    def _loaded_taints(self, data: Array, unwritten: Flags, is_atomic: bool) -> Array:
        taints = loaded_taints(self._tracker.causes, self._execution.location, self._argument, data)
        # An atomic meets the NaNs that other lanes have added.
        is_known = unwritten | (is_atomic and self._argument in self._tracker.findings.given_nans)
        return np.where(is_known & (taints != 0), np.uint32(KNOWN), taints) if is_known.any() else taints

    def _load(self) -> None:
        execution, fence, touch = self._execution, self._fence, self._touch
        data = fence.read()
        unwritten = self._poisoned(data)
        taints = self._loaded_taints(data, unwritten, execution.feeds_exchange)
        if self._transfer.family == "s" and (fence.width >= 16 or self._unit < 4 or not self._is_typed):
            # The compiler widens a byte to a word and three words to four, and then leaves the rest unused.
            is_spare = ~fence.outside[:, :1] & (np.arange(fence.width) >= max(fence.width - 4, 1))
            doubtful = {"out-of-bounds": fence.outside, "uninitialized": unwritten}
            if (beyond := self._outside_view()) is not None:
                doubtful["outside-view"] = beyond
            for kind, chosen in doubtful.items():
                taints = np.maximum(taints, execution.doubt(self._charge(kind), touch, chosen & is_spare, self._unit))  # type: ignore[arg-type]
            outside, unwritten = fence.outside & ~is_spare, unwritten & ~is_spare
        else:
            outside, is_spare = fence.outside, np.zeros(1, bool)
        if not execution.feeds_exchange:
            self._check_view(~is_spare)
            self._report_strays(outside)
            self._report("uninitialized", unwritten)
        execution.load(touch, taints)

    def _store(self, taints: Array) -> None:
        self._report_strays(self._fence.outside)
        self._check_view()
        data = self._execution.data(self._touch, self._transfer.data[0])
        judge_stored(self._touch, self._execution.location, self._argument, data, taints, ~self._fence.barred)

    def _update(self, taints: Array) -> None:
        execution, fence, touch, argument = self._execution, self._fence, self._touch, self._argument
        atomic, before = atomics.find_atomic(self._transfer.instruction.mnemonic, fence.width), fence.read()
        given = [np.ascontiguousarray(execution.data(touch, operand)) for operand in self._transfer.data]
        operands, (cells, firsts) = [values.view(atomic.dtype)[:, 0] for values in given], fence.cells()
        found, _ = atomics.apply(atomic, before[firsts].view(atomic.dtype)[:, 0], cells, operands)
        old, new = (
            np.array(values, atomic.dtype)[:, None].view(np.uint8)
            for values in (found, atomic.update(found, *operands))
        )
        meant = self._meant(old, new, given[-1] if atomic.update is np.bitwise_and else None)
        self._report_strays(fence.outside & meant)
        self._check_view(meant)
        unwritten = self._poisoned(before)
        is_exchange = "swap" in self._transfer.instruction.mnemonic
        if self._transfer.destination or not is_exchange:
            self._report("uninitialized", unwritten & meant & (old == before))
        written = meant & ~fence.barred & ((found == operands[0])[:, None] if atomic.compares else True)
        name = format_of(argument, fence.width) or _own_format(self._transfer.instruction.mnemonic, argument is None)
        if name and not is_exchange:
            tops = slice(size_of(name) - 1, None, size_of(name))
            held = np.maximum(self._loaded_taints(before, unwritten, True), KNOWN)
            # What a lane adds outranks what memory held, which may be an earlier launch's sum.
            held = np.where(only(held, LOADED), held - (LOADED - GIVEN), held)
            sources = [Number(elements(name, old), held[:, tops]), Number(elements(name, given[-1]), taints[:, tops])]
            cause = Cause(
                execution.location, "add" if "add" in self._transfer.instruction.mnemonic else "max", (), DTYPES[name]
            )
            taints = np.zeros_like(taints)
            taints[:, tops] = blame(self._tracker.causes, cause, elements(name, new), sources, written[:, tops])
        judge_stored(touch, execution.location, argument, new, taints, written)
        execution.load(touch, self._loaded_taints(old, unwritten, True) if self._transfer.destination else NONE)

    def _meant(self, old: Array, new: Array, kept_bits: Array | None) -> Flags:
        """The bytes that an atomic is about. One on 8 or 16 bits takes a whole word, and changes only its own part."""
        unit, fence = self._unit if self._is_typed else 1, self._fence
        is_split = fence.outside.any(1, keepdims=True) & ~fence.outside.all(1, keepdims=True)
        if unit >= 4:
            return np.ones(old.shape, bool)
        changed = (old != new if kept_bits is None else kept_bits != 0xFF).reshape(len(old), -1, unit).any(axis=2)
        is_whole = fence.barred.all(1, keepdims=True) & ~changed.any(1, keepdims=True) if self._is_typed else ~is_split
        return np.asarray(changed | is_whole).repeat(unit, axis=1)


def _own_format(mnemonic: str, is_untyped: bool) -> str | None:
    name = mnemonic.rpartition("_")[2]
    return name if is_untyped and name in DTYPES else None
