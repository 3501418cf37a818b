"""Operands as C reads them. C trusts a register's number, so each one is checked here."""

from collections.abc import Sequence
from functools import lru_cache

from laneprobe.engines.emulator.amdgcn.c_core.library import C, Library
from laneprobe.engines.emulator.amdgcn.steps.operands import WHOLE, BitField, constant_code
from laneprobe.isa.amd.instruction import SCALAR_REGISTERS, VECTOR_REGISTERS, Operand
from laneprobe.toolchain.c_structs import Struct

_FORMS = {"mask": C.FLAGS, "u16": C.HALF, "i16": C.SIGNED_HALF, "f16": C.FLOAT_HALF}
_FILES = {"scalar": (C.SCALAR, SCALAR_REGISTERS), "vector": (C.VECTOR, VECTOR_REGISTERS)}
_SIGN = 1 << 31
_SOURCES_TO_A_SIDE = 4


class LeftToNumpy(Exception):
    """The instruction has a form that C does not take."""


def require(condition: object) -> None:
    if not condition:
        raise LeftToNumpy


def register(operand: Operand, file: str, words: int = 1) -> int:
    """The number of the operand's first register, once that many words are known to lie in that file."""
    require(operand.kind == file and operand.index + words <= _FILES[file][1])
    return operand.index


def _form(kind: str) -> tuple[int, int]:
    """How a value of this type lies in registers, and in how many."""
    return (C.PAIR, 2) if kind.endswith("64") else (_FORMS.get(kind, C.WORD), 2 if kind == "mask" else 1)


@lru_cache(maxsize=8192)
def _source(operand: Operand, kind: str, field: BitField, flushes: bool, code: int) -> Struct:
    form, words = _form(kind)
    found = C.Source(form=form, value=code, flushes=flushes)
    if operand.kind != "constant":
        require(operand.kind == "scalar" or (operand.kind == "vector" and kind != "mask"))
        found.file, found.index = _FILES[operand.kind][0], register(operand, operand.kind, words)
    if field != WHOLE:
        require(words == 1)
        (found.shift, found.bits), found.extends = field, operand.sign_extend
    if operand.absolute or operand.negate:
        require(kind[0] == "f" or kind in ("u32", "u64"))
        found.clears, found.flips = _SIGN * operand.absolute, _SIGN * operand.negate
    return found


def source(operand: Operand, kind: str, field: BitField = WHOLE, flushes: bool = False) -> Struct:
    # The constants 1 and 1.0 are equal to the cache, and their codes tell them apart.
    code = constant_code(operand.value, "u64" if kind == "mask" else kind) if operand.kind == "constant" else 0
    return _source(operand, kind, field, flushes, code)


def uniform(operand: Operand, kind: str) -> Struct:
    """A source with one value for the whole wave."""
    require(operand.kind != "vector" and not (operand.absolute or operand.negate))
    return source(operand, kind)


def result(operand: Operand, file: str, kind: str, field: BitField = WHOLE, word: int = 0) -> Struct:
    """A result in the operand's first register, or in the one that many words on."""
    form, words = _form(kind)
    found = C.Result(index=register(operand, file, word + words) + word, form=form)
    if field != WHOLE:
        require(words == 1)
        found.shift, found.bits = field
    return found


def vector_op(
    library: Library, name: str, sides: Sequence[Sequence[Struct]], results: Sequence[Struct], table: int = 0
) -> Struct:
    """Applies the function of this name to the sources of each side."""
    require(name in library.vector_functions)
    op = C.Op(family=C.VECTOR_ALU, function=library.vector_functions[name], table=table)
    op.sides, op.source_count, op.result_count = len(sides), len(sides[0]), len(results)
    for side, sources in enumerate(sides):
        for at, given in enumerate(sources, side * _SOURCES_TO_A_SIDE):
            op.sources[at] = given
    op.results[: len(results)] = results
    op.is_direct = _is_direct(sides, results)
    return op


def _is_direct(sides: Sequence[Sequence[Struct]], results: Sequence[Struct]) -> bool:
    """Whether each result fills its registers as it is, and the second side reads none that the first writes."""
    if any(each.form not in (C.WORD, C.PAIR) or each.bits or each.flushes or each.clamps for each in results):
        return False
    read_later = (given for sources in sides[1:] for given in sources if given.file == C.VECTOR)
    return not any(given.index == results[0].index or given.form == C.PAIR for given in read_later)
