"""Taint rules for integer arithmetic, selects, packing and moves between lanes.

An instruction is tried on copies of its registers, so no opcode needs a rule of its own: a taint goes to each byte
that changes with the tainted one.
"""

import re
from collections import defaultdict
from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from functools import cached_property

import numpy as np

from laneprobe.arrays import Array, Flags
from laneprobe.engines.emulator.amdgcn.cells import SCALARS, bytes_of, registers_of, words_of
from laneprobe.engines.emulator.amdgcn.effects import Use, effects_of
from laneprobe.engines.emulator.amdgcn.runs import bind
from laneprobe.engines.emulator.amdgcn.sanitize.taints import (
    DOUBTFUL,
    DROPPED,
    GUESSED,
    LOADED,
    NONE,
    POINTER,
    Shadow,
    only,
)
from laneprobe.engines.emulator.amdgcn.sanitize.tracker import tracker_of
from laneprobe.engines.emulator.amdgcn.steps.context import BindContext
from laneprobe.engines.emulator.amdgcn.steps.lanes import Shuffle
from laneprobe.engines.emulator.amdgcn.waves import Cohort, Step
from laneprobe.isa.amd.instruction import M0, Instruction, constant

_MOVE = re.compile(r"[sv]_mov_b(32|64)|v_accvgpr_(read|write|mov)_b32")
_LANE_LOGIC = re.compile(r"s_(n?and|andn2|n?or|orn2|xn?or|not)_b64")
# A change of the sign alone carries no NaN, as in `copysign`.
_ALL_BUT_SIGN = 0x7F


class Trial:
    """Runs an instruction on copies of its registers. Each vector operand has its own, even where two name one."""

    def __init__(self, instruction: Instruction, context: BindContext) -> None:
        self._originals: list[int] = []
        self._operands = list(instruction.operands)
        for at, operand in enumerate(instruction.operands):
            if operand.kind == "vector":
                self._operands[at] = replace(operand, index=len(self._originals))
                self._originals += registers_of(operand)
        self._step = bind(replace(instruction, operands=tuple(self._operands)), context)

    def run(self, waves: Cohort, given: Mapping[Use, Array], results: tuple[Use, ...]) -> list[Array]:
        """The results, had some sources held other words."""
        trial = copy(waves)
        trial.rows, trial.scalars = slice(0, waves.size), waves.scalars[:, waves.rows].copy()
        if self._originals:
            trial.vectors = np.stack([words_of(waves, register) for register in self._originals])
        for use, words in given.items():
            goal = words_of(trial, self._register(use))
            goal[:] = words[:, : goal.shape[1]]
        self._step(trial)
        return [words_of(trial, self._register(use)) for use in results]

    def _register(self, use: Use) -> int:
        is_scalar = use.operand is None or use.register >= SCALARS
        return use.register if is_scalar else self._operands[use.operand or 0].index + use.word


def is_move(instruction: Instruction) -> bool:
    plain = not instruction.modifiers and not any(o.negate or o.absolute for o in instruction.operands)
    return plain and bool(_MOVE.fullmatch(instruction.mnemonic))


class TaintRule:
    """Runs an instruction of which only doubts pass to the result, as with a comparison."""

    def __init__(self, instruction: Instruction, step: Step, context: BindContext) -> None:
        self.instruction, self.step, self.effects, self.context = instruction, step, effects_of(instruction), context
        self.shuffle = Shuffle(instruction) if instruction.encoding == "dpp" else None

    def lanes(self, waves: Cohort) -> Flags | None:
        return self.shuffle.written(waves) if self.shuffle else waves.lanes

    def __call__(self, waves: Cohort) -> None:
        shadow, effects = tracker_of(waves).shadow, self.effects
        if shadow.holds(effects.read_bytes):
            lanes = self.lanes(waves)
            taints = self.run_tainted(waves, shadow)
            for key in effects.written_bytes:
                shadow.put(waves, key, taints.get(key, NONE), lanes)
            return
        if shadow.holds(effects.written_bytes):
            shadow.clear(waves, effects.written_bytes, self.lanes(waves))
        self.step(waves)

    def run_tainted(self, waves: Cohort, shadow: Shadow) -> dict[int, Array]:
        """Run the instruction, and give the taints of the bytes that it wrote."""
        doubts = shadow.doubts(waves, self.effects.read_bytes)
        if self.effects.writes_exec:
            tracker_of(waves).settle(doubts, waves.lanes)
            doubts = NONE
        elif self.instruction.mnemonic.startswith("v_") and doubts is not NONE:
            doubts = doubts * waves.enabled
        self.step(waves)
        return dict.fromkeys(self.effects.written_bytes, doubts)


class Move(TaintRule):
    def run_tainted(self, waves: Cohort, shadow: Shadow) -> dict[int, Array]:
        self.step(waves)
        pairs = zip(sorted(self.effects.written_bytes), sorted(self.effects.read_bytes), strict=False)
        return {goal: shadow.get(waves, source) for goal, source in pairs}


class Bits(TaintRule):
    def run_tainted(self, waves: Cohort, shadow: Shadow) -> dict[int, Array]:
        effects, name = self.effects, self.instruction.mnemonic
        results = tuple(use for use in effects.writes if not use.is_flag)
        doubts = shadow.doubts(waves, effects.read_bytes)
        if not results or effects.writes_exec or (doubts is not NONE and _LANE_LOGIC.fullmatch(name)):
            return super().run_tainted(waves, shadow)
        pointers, others = self._try(waves, shadow, results)
        steering = shadow.doubts(waves, [4 * use.register for use in effects.reads if use.is_flag])
        self.step(waves)
        taints = dict.fromkeys(effects.written_bytes, doubts)
        for at, use in enumerate(results):
            words = words_of(waves, use.register)
            found = _reached(words, [(source, outcome[at]) for source, outcome in others], steering)
            if pointers:
                pointer = _pointer(words, [(source, nudge, outcome[at]) for source, nudge, outcome in pointers])
                found[0] = np.maximum(found[0], pointer)
            taints |= {key: found[byte] for byte, key in enumerate(bytes_of(use.register))}
        return taints

    @cached_property
    def _bench(self) -> Trial:
        return Trial(self.instruction, self.context)

    def _try(
        self, waves: Cohort, shadow: Shadow, results: tuple[Use, ...]
    ) -> tuple[list[tuple[Array, Array, list[Array]]], list[tuple[Array, list[Array]]]]:
        """The results with each pointer nudged by one, and with each other tainted byte flipped."""
        pointers, others = [], []
        # An exclusive or of two pointers turns one into the other.
        follows_pointers = not re.search("xor|xnor|xad|bitop", self.instruction.mnemonic)
        # A trial changes a scalar register for all the operands that name it, so it counts once.
        uses = {use.register if use.register >= SCALARS else use: use for use in self.effects.reads if not use.is_flag}
        for use in uses.values():
            words = words_of(waves, use.register)
            for byte, key in enumerate(bytes_of(use.register)):
                if (taints := shadow.get(waves, key)) is NONE:
                    continue
                taints = self._seen(waves, use, taints)
                if (pointer := only(taints, POINTER) if byte == 0 else NONE).any():
                    taints = taints - pointer
                    if follows_pointers:
                        nudge = self._seen(waves, use, 1 - 2 * (words & 1))
                        pointers.append((pointer, nudge, self._bench.run(waves, {use: words ^ 1}, results)))
                if greatest := taints.max():
                    flipped = words ^ (0xFF if greatest >= DOUBTFUL else _ALL_BUT_SIGN) << 8 * byte
                    others.append((taints, self._bench.run(waves, {use: flipped}, results)))
        return pointers, others

    def _seen(self, waves: Cohort, use: Use, values: Array) -> Array:
        is_first_source = use.operand == len({write.operand for write in self.effects.writes})
        return self.shuffle.moved(waves, values) if self.shuffle and is_first_source else values


def _reached(words: Array, trials: list[tuple[Array, Array]], steering: Array) -> dict[int, Array]:
    """By byte of the result."""
    found: dict[int, Array] = defaultdict(lambda: steering)
    for taints, outcome in trials:
        changes = outcome ^ words
        for byte in range(4):
            if (changed := changes & 0xFF << 8 * byte != 0).any():
                # No NaN and no infinity begins with a zero byte, but what is to be packed beside one has such bytes.
                lost = only(taints, GUESSED, DROPPED + LOADED) * (words & 0xFF << 8 * byte == 0)
                found[byte] = np.maximum(found[byte], (taints - lost) * changed)
    return found


def _pointer(words: Array, trials: list[tuple[Array, Array, Array]]) -> Array:
    """The pointer that a result derives from: it moves with that one, and neither with nor against any other."""
    found, count = NONE, NONE
    for taints, nudge, outcome in trials:
        moved = outcome - words
        found = np.maximum(found, taints * (moved == nudge))
        count = count + ((taints != 0) & ((moved == nudge) | (moved == -nudge)))
    return np.asarray(found * (count == 1))


class LaneMove(TaintRule):
    """The rule of a move between lanes. The instruction itself moves the taints, a byte at a time."""

    def lanes(self, waves: Cohort) -> Flags | None:
        return None if self.instruction.mnemonic == "v_writelane_b32" else waves.lanes

    def run_tainted(self, waves: Cohort, shadow: Shadow) -> dict[int, Array]:
        taints: dict[int, Array] = {}
        reads, writes = self.effects.reads, self.effects.writes
        for byte in range(4):
            if shadow.holds(4 * use.register + byte for use in reads):
                given = {use: shadow.get(waves, 4 * use.register + byte) for use in reads}
                moved = self._bench.run(waves, given, writes)
                taints |= {
                    4 * use.register + byte: byte_taints.copy() for use, byte_taints in zip(writes, moved, strict=True)
                }
        self.step(waves)
        return taints

    @cached_property
    def _bench(self) -> Trial:
        first, second, *rest = self.instruction.operands
        untainted = constant(0) if second.kind == "constant" else second
        return Trial(replace(self.instruction, operands=(first, untainted, *rest)), self.context)


def indexed_move(instruction: Instruction, step: Step, mode: str) -> Step:
    """`v_mov_b32` while M0 is added to the numbers of registers."""
    destination, source = instruction.operands

    def move(waves: Cohort) -> None:
        shadow, distances = tracker_of(waves).shadow, waves.scalars[M0, waves.rows, None] & 0xFF
        for distance in np.unique(distances).tolist():
            origins = [register + distance * ("SRC0" in mode) for register in registers_of(source)]
            goal, lanes = destination.index + distance * ("DST" in mode), waves.enabled & (distances == distance)
            for byte in range(4):
                taints = shadow.get(waves, 4 * origins[0] + byte) if origins else NONE
                shadow.put(waves, 4 * goal + byte, taints, lanes)
        step(waves)

    return move
