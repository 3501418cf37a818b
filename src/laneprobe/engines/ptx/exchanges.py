"""Finds the stores that a load of shared memory reads, where threads exchange values as in a change of layout.

It works out each thread's addresses, so they must follow from the thread's number alone. It takes the latest store to
a byte to be the one that is read, which holds unless the kernel has a race.
"""

import operator
import re
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from laneprobe.arrays import Array
from laneprobe.engines.ptx.accesses import is_straight
from laneprobe.isa.nvidia.ptx import PtxFunction, Statement, address_of, integer, parts

_ACCESS = re.compile(r"(ld|st)\.shared(?:::cta)?(?:\.v[24])?\.[bsuf](8|16|32|64)")
_MAY_WRITE = re.compile(
    r"(st|stmatrix|atom|red|cp(?!\.async\.(commit|wait))|mbarrier|wmma\.store|tensormap|tcgen05|clusterlaunchcontrol)\b"
)
_ARITHMETIC = re.compile(r"(\w+(?:\.lo|\.eq|\.ne|\.lt|\.gt)?)\.(?:([bsu])32|pred)")
_SYMBOL = re.compile(r"(?!WARP_SZ)[A-Za-z_$][\w$]*")
_WORD, _BASE = 1 << 32, 1 << 40
"""An address is this much above its offset, so that a number cannot be taken for one."""
_OPERATIONS: dict[str, Callable[..., Any]] = {
    "mov": operator.pos,
    "add": operator.add,
    "sub": operator.sub,
    "neg": operator.neg,
    "mul.lo": operator.mul,
    "mad.lo": lambda first, second, addend: first * second + addend,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "shl": lambda value, places: value << np.minimum(places % _WORD, 32),
    "shr": lambda value, places: value >> np.minimum(places % _WORD, 32),
    "selp": lambda first, second, choice: np.where(choice, first, second),
    "setp.eq": operator.eq,
    "setp.ne": operator.ne,
    "setp.lt": operator.lt,
    "setp.gt": operator.gt,
}


class Stored(NamedTuple):
    """An operand of the store with this index."""

    at: int
    name: str
    is_whole: bool
    """The load reads all of it, and nothing else with it."""


class _Unknown(Exception):
    """An address does not follow from the thread's number."""


class Exchanges:
    def __init__(self, kernel: PtxFunction) -> None:
        self._kernel, self._array = kernel, ""
        threads = re.search(r"\.reqntid\s+(\d+)(?:\s*,\s*1\b)*(?!\d|\s*,)", kernel.directives)
        self._threads = np.arange(int(threads[1]) if threads else 0)
        self._value = cache(self._evaluate)

    def stores_read(self, at: int, result: str) -> list[Stored] | None:
        """None unless the same straight code, which the whole block runs, stores each byte of a load's result."""
        statements, found, has_barrier = self._kernel.statements, [], False
        try:
            loaded = dict(self._elements(statements[at]))[result]
            missing = np.unique(loaded)
            while len(missing) and (at := at - 1) >= 0 and is_straight(statement := statements[at]):
                has_barrier |= statement.opcode == "bar.sync" and len(statement.operands) == 1 and not statement.guard
                if _MAY_WRITE.match(statement.opcode) and (statement.space != "global" or statement.verb == "cp"):
                    for name, stored in self._elements(statement):
                        if np.isin(missing, stored).any():
                            found.append(Stored(at, name, stored.shape[1] == loaded.shape[1]))
                            missing = np.setdiff1d(missing, stored)
        except (_Unknown, KeyError, RecursionError):
            return None
        return found if has_barrier and not len(missing) else None

    def _elements(self, access: Statement) -> list[tuple[str, Array]]:
        """Each operand of a load or a store, with the bytes that it has in each active thread."""
        if not (form := _ACCESS.fullmatch(access.opcode)) or not len(self._threads):
            raise _Unknown
        place, values = access.operands[:: 1 if form[1] == "st" else -1]
        name, offset = address_of(place) or ("%", 0)
        starts, size = self._value(name) + offset, int(form[2]) // 8
        if (starts // _BASE != 1).any():
            raise _Unknown
        if guard := access.guard:
            starts = starts[(self._value(guard.lstrip("!")) != 0) != (guard[0] == "!")]
        return [(value, starts[:, None] + size * at + np.arange(size)) for at, value in enumerate(parts(values))]

    def _evaluate(self, name: str) -> Array:
        """The value in each thread of a register that is written once."""
        kernel, every = self._kernel, np.ones_like(self._threads)
        if name == "%tid.x":
            return self._threads
        if (number := integer(name)) is not None:
            return every * (number % _WORD)
        if _SYMBOL.fullmatch(name) and not kernel.register_type(name) and self._array in ("", name):
            self._array = name
            return every * _BASE
        if len(writers := kernel.writers.get(name, [])) != 1 or writers[0].guard or len(writers[0].writes) != 1:
            raise _Unknown
        (writer,) = writers
        opcode, operands = writer.opcode, list(map(self._value, writer.operands[1:]))
        if opcode == "shfl.sync.idx.b32" and writer.operands[2:4] == ("0", "31"):
            return np.take(operands[0], self._threads & -32)
        if not (form := _ARITHMETIC.fullmatch(opcode)):
            raise _Unknown
        bases = sum(operand // _BASE for operand in operands)
        if form[1] not in ("mov", "add") and np.any(bases):
            raise _Unknown
        sign = _WORD // 2 * (form[2] == "s")
        numbers = [(operand + sign) % _WORD - sign for operand in operands]
        result = _bit_field(bool(sign), *numbers) if form[1] == "bfe" else _OPERATIONS[form[1]](*numbers)
        return np.asarray(result.astype(np.int64) % _WORD + bases * _BASE)


def _bit_field(is_signed: bool, value: Array, start: Array, length: Array) -> Array:
    if (start < 0).any() or (length < 1).any() or (start + length > 32).any():
        raise _Unknown
    field = value >> start & (1 << length) - 1
    return np.asarray(field - (field >> length - 1 << length) * is_signed)
