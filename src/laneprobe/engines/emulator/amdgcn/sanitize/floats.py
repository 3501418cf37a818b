"""Taint rules for floating-point arithmetic and the matrix cores, which is where NaNs and infinities begin."""

from collections.abc import Callable
from functools import partial, reduce

import numpy as np

from laneprobe.arrays import Array, Flags
from laneprobe.engines.emulator.amdgcn.cells import (
    DTYPES,
    Cell,
    Words,
    bytes_of,
    registers_of,
    size_of,
    words_of,
)
from laneprobe.engines.emulator.amdgcn.effects import FloatOp
from laneprobe.engines.emulator.amdgcn.sanitize.blame import Number, blame, blame_call
from laneprobe.engines.emulator.amdgcn.sanitize.integers import TaintRule
from laneprobe.engines.emulator.amdgcn.sanitize.lineage import Notes
from laneprobe.engines.emulator.amdgcn.sanitize.taints import DOUBTFUL, MADE, NONE, CauseTable, Shadow, of_nans, only
from laneprobe.engines.emulator.amdgcn.sanitize.tracker import tracker_of
from laneprobe.engines.emulator.amdgcn.steps import matrix
from laneprobe.engines.emulator.amdgcn.steps.context import BindContext
from laneprobe.engines.emulator.amdgcn.waves import LANES, Cohort, Step
from laneprobe.isa.amd.instruction import Instruction, Operand
from laneprobe.measurements.faults import Cause
from laneprobe.measurements.sites import Input, SourceOperation

_ARITHMETIC: dict[str, Callable[..., Array]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "fma": lambda a, b, c: (a.astype(np.float64) * b + c).astype(np.float32),
}


def _is_swapped(operation: SourceOperation, notes: Notes) -> bool:
    places = [given.location for given in operation.inputs]
    return len(set(places)) == 2 and (notes.last_source == places[0] or notes.first_source == places[1])


class Floats(TaintRule):
    def __init__(
        self, instruction: Instruction, step: Step, context: BindContext, parts: list[FloatOp], notes: Notes
    ) -> None:
        super().__init__(instruction, step, context)
        self._parts, self._notes, effects = parts, notes, self.effects
        self._overwritten = {use.register for use in effects.reads} & {use.register for use in effects.writes}
        own = frozenset(byte for part in parts for byte in part.result.bytes)
        self._written = own if effects.is_partial else effects.written_bytes

    def __call__(self, waves: Cohort) -> None:
        shadow, lanes = tracker_of(waves).shadow, self.lanes(waves)
        kept = {register: words_of(waves, register).copy() for register in self._overwritten}
        self.step(waves)
        taints: dict[int, Array] = {}
        for at, part in enumerate(self._parts):
            if shadow.holds(self.effects.read_bytes) and (doubts := self._doubts(waves, shadow, part)) is not NONE:
                taints |= dict.fromkeys(part.result.bytes, doubts)
            result = part.result.value(partial(words_of, waves))
            if not np.isfinite(result).all():
                found = self._blame(waves, at, result, lambda r: kept[r] if r in kept else words_of(waves, r), lanes)
                taints[part.result.bytes[-1]] = np.maximum(found, taints.get(part.result.bytes[-1], NONE))
        if taints or shadow.holds(self._written):
            for key in self._written:
                shadow.put(waves, key, taints.get(key, NONE), lanes)

    def _seen(self, waves: Cohort, cell: Cell, values: Array) -> Array:
        return self.shuffle.moved(waves, values) if self.shuffle and cell.shuffled else values

    def _doubts(self, waves: Cohort, shadow: Shadow, part: FloatOp) -> Array:
        found = NONE
        for cell in part.sources:
            if (doubts := shadow.doubts(waves, cell.bytes)) is not NONE:
                found = np.maximum(found, self._seen(waves, cell, doubts))
        return found

    def _blame(self, waves: Cohort, at: int, result: Array, before: Words, lanes: Flags | None) -> Array:
        tracker, part, operation = tracker_of(waves), self._parts[at], self._notes.operation
        cause = Cause(self.instruction.location, part.operation, (), DTYPES[part.result.format])
        if operation and operation.is_function and (leaves := self._notes.leaves[at]):
            return blame_call(waves, operation, leaves, cause.location, result, lanes)
        sources = []
        for cell in part.sources:
            taints = tracker.shadow.get(waves, cell.bytes[-1]) if cell.bytes else NONE
            sources.append(Number(self._seen(waves, cell, cell.value(before)), self._seen(waves, cell, taints)))
        name, judge = operation.name if operation else "", partial(blame, tracker.causes, lanes=lanes)
        if operation and name == part.operation == "cast":
            cause = cause._replace(dtype=DTYPES.get(operation.result, cause.dtype))
        if part.operation == "dot" or (name == "dot" and part.operation in _ARITHMETIC):
            return judge(cause._replace(operation="dot"), result, sources, shown=())
        is_cast = name == "cast" or (not name and self.instruction.mnemonic.startswith("v_fma_mix"))
        if is_cast and part.operation in _ARITHMETIC and size_of(part.result.format) < 4:
            sources, cause = [self._uncast(tracker.causes, cause, sources, lanes)], cause._replace(operation="cast")
        elif name in ("add", "sub") and part.operation == "fma":
            sources, cause = self._unfused(tracker.causes, part, cause, sources, lanes), cause._replace(operation=name)
        elif operation and name == part.operation in ("add", "mul") and _is_swapped(operation, self._notes):
            sources.reverse()
        return judge(cause, result, sources, shown=[sources[0].value] if cause.operation == "cast" else None)

    def _uncast(self, causes: CauseTable, cause: Cause, sources: list[Number], lanes: Flags | None) -> Number:
        """The value that was cast, where one instruction both made and cast it."""
        value = _ARITHMETIC[cause.operation](*(source.value for source in sources))
        inputs = self._notes.operation.inputs if self._notes.operation else ()
        location = next((given.location for given in inputs if given.location), cause.location)
        return Number(value, blame(causes, Cause(location, cause.operation, (), "float32"), value, sources, lanes))

    def _unfused(
        self, causes: CauseTable, part: FloatOp, cause: Cause, sources: list[Number], lanes: Flags | None
    ) -> list[Number]:
        """The two operands of a sum or a difference into which a product was fused."""
        assert self._notes.operation
        (a, b, c), name, inputs = sources, self._notes.operation.name, self._notes.operation.inputs
        candidates = [at for at, given in enumerate(inputs) if given.operation == "mul"]
        position = min(candidates, key=lambda at: inputs[at].location == self._notes.last_source, default=0)
        if name == "sub" and len(candidates) != 1 and any(cell.negate for cell in part.sources):
            position = int(not part.sources[2].negate)
        if name == "sub" and position:
            # The compiler gave the sign to one of the factors.
            a, b = (a, b._replace(value=-b.value)) if part.sources[1].negate else (a._replace(value=-a.value), b)
        elif name == "sub":
            c = c._replace(value=-c.value)
        location = (inputs[position] if position in candidates else Input()).location or cause.location
        value = (a.value * b.value).astype(np.float16 if part.result.format == "f16" else c.value.dtype)
        product = Number(value, blame(causes, Cause(location, "mul", (), cause.dtype), value, [a, b], lanes))
        return [c, product] if position else [product, c]


class Product:
    def __init__(self, instruction: Instruction, step: Step, target: str) -> None:
        mfma = matrix.mfma_of(instruction, target)
        assert mfma
        self._step, self._kind, self._side, self._blocks = step, mfma.kind, mfma.side, mfma.blocks
        self._cause = Cause(instruction.location, "dot", (), DTYPES.get(self._kind, ""))
        destination, a, b, self._addend, *_ = instruction.operands
        size = size_of(self._kind)
        self._results = [Cell.of(destination, self._kind, at) for at in range(0, 4 * destination.count, size)]
        self._overwritten = set(registers_of(destination)) & {r for o in (a, b, self._addend) for r in registers_of(o)}
        self._written = frozenset(bytes_of(destination.index, destination.count))
        self._read = frozenset(key for o in (a, b, self._addend) for r in registers_of(o) for key in bytes_of(r))
        self._factors = list(zip((a, b), mfma.formats, mfma.lanes, strict=True))
        block, place = np.divmod(matrix.result_places(self._kind, self._side, self._blocks), self._side**2)
        self._lines = [block * self._side + line for line in np.divmod(place, self._side)]
        """For A and then B: the row or column that each result takes, counted through the blocks."""

    def __call__(self, waves: Cohort) -> None:
        tracker = tracker_of(waves)
        shadow, kept = tracker.shadow, {register: words_of(waves, register).copy() for register in self._overwritten}
        self._step(waves)
        results = [cell.value(partial(words_of, waves)) for cell in self._results]
        if all(np.isfinite(result).all() for result in results) and shadow.doubts(waves, self._read) is NONE:
            shadow.clear(waves, self._written, None)
            return
        words = {register: words_of(waves, register) for register in {key // 4 for key in self._read}} | kept
        factors = [self._summary(waves, shadow, words, at) for at in (0, 1)]
        # All of a lane's results are judged at once, along a first axis.
        addends = [Cell.of(self._addend, self._kind, at * size_of(self._kind)) for at in range(len(results))]
        stacked = partial(_stacked, (waves.size, LANES))
        values = stacked([addend.value(words.__getitem__) for addend in addends])
        held = stacked([shadow.get(waves, addend.bytes[-1]) if addend.bytes else NONE for addend in addends])
        sources, doubts = [Number(values, held)], stacked([shadow.doubts(waves, addend.bytes) for addend in addends])
        for summary, lines in zip(factors, self._lines, strict=True):
            value, given, doubtful = (part[:, lines].swapaxes(0, 1) for part in summary)
            sources, doubts = [*sources, Number(value, given)], np.maximum(doubts, doubtful)
        tops = np.maximum(doubts, blame(tracker.causes, self._cause, stacked(results), sources, None, ()))
        has_doubts = doubts.any()
        for at, cell in enumerate(self._results):
            for key in cell.bytes[:-1]:
                shadow.put(waves, key, doubts[at] if has_doubts else NONE, None)
            shadow.put(waves, cell.bytes[-1], tops[at], None)

    def _summary(self, waves: Cohort, shadow: Shadow, words: dict[int, Array], at: int) -> tuple[Array, Array, Array]:
        """For each row of A or column of B: a NaN if it has one, else an infinity or 0; its taint; any doubt."""
        operand, name, lanes = self._factors[at]
        cells = _cells(operand, name.removeprefix("x"))
        shape = waves.size, LANES

        def by_line(each: list[Array]) -> Array:
            """The greatest over the registers and over the lanes that hold one line."""
            greatest = np.broadcast_to(reduce(np.maximum, each, NONE), shape)
            greatest = greatest if lanes is None else greatest[:, lanes]
            return np.asarray(greatest.reshape(waves.size, -1, self._blocks * self._side).max(axis=1))

        numbers = [Number(cell.value(words.__getitem__), shadow.get(waves, cell.bytes[-1])) for cell in cells]
        nans = by_line([np.where(np.isnan(v), np.maximum(of_nans(m), 1), 0) for v, m in numbers])
        # An infinity that was not made outranks all others, since it keeps the result quiet.
        infinities = by_line([np.isinf(v) * np.where(only(m, MADE), m, DOUBTFUL) for v, m in numbers])
        value = np.where(nans, np.nan, np.where(infinities, np.inf, 0))
        doubts = by_line([shadow.doubts(waves, bytes_of(operand.index, operand.count))])
        return value, np.where(nans, nans, infinities), doubts


def _stacked(shape: tuple[int, int], arrays: list[Array]) -> Array:
    stack = np.empty((len(arrays), *shape), arrays[0].dtype)
    for at, array in enumerate(arrays):
        stack[at] = array
    return stack


def _cells(operand: Operand, name: str) -> list[Cell]:
    return [Cell.of(operand, name, at) for at in range(0, 4 * operand.count, size_of(name))] if name in DTYPES else []
