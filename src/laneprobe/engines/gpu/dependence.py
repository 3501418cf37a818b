"""The proof of what a value in a kernel depends on, for any instruction set.

A value is *fixed* if the grid, the block, the thread's place and some bits of the arguments decide it. Anything else,
such as a loaded value or a clock, makes it depend on *data*. So does whatever the proof cannot follow.

The arguments are taken as one string of bits, with each parameter after the last, and a set of bits is an integer.
"""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Sequence
from functools import reduce
from itertools import accumulate
from operator import or_
from typing import NamedTuple

WORD = (1 << 64) - 1


class Dependence(NamedTuple):
    """A value is the sum of the 64-bit `words` of the arguments, and of something that their `bits` decide."""

    bits: int = 0
    words: int = 0
    """The lowest bit of each. A pointer is such a word in the addresses that are derived from it."""

    @property
    def is_fixed(self) -> bool:
        return self.bits >= 0

    def modulo(self, period: int) -> int:
        """The bits that decide the value but for a multiple of `period`, which is the same in all threads."""
        return self.bits | self.words * (period - 1)

    @property
    def all_bits(self) -> int:
        return self.bits | self.words * WORD


FIXED, DATA = Dependence(), Dependence(-1)


class Definition(NamedTuple):
    """One way in which a value comes about. Values go by any names that the `Prover` likes."""

    added: Sequence[Hashable] = ()
    subtracted: Sequence[Hashable] = ()
    mixed: Sequence[Hashable] = ()
    """The operands that count in any other way, and what decides whether the instruction runs."""
    given: Dependence = FIXED
    mask: int | None = None
    """The constant that the sum is and-ed with."""


class ParameterBits:
    """Where a kernel's parameters lie in the string of bits."""

    def __init__(self, sizes: Iterable[int]) -> None:
        """The sizes are in bytes."""
        self._starts = [0, *accumulate(8 * size for size in sizes)]

    def read(self, index: int, offset: int, size: int) -> Dependence:
        """The value of some bytes of a parameter."""
        start = self._starts[index] + 8 * offset
        if offset < 0 or start + 8 * size > self._starts[index + 1]:
            return DATA
        if size == 8 and offset % 8 == 0:
            return Dependence(words=1 << start)
        return Dependence((1 << 8 * size) - 1 << start)

    def masks(self, bits: int) -> dict[int, int]:
        """For each parameter that has some of the bits, those bits as a mask over its little-endian bytes."""
        spans = enumerate(zip(self._starts, self._starts[1:], strict=False))
        return {index: mask for index, (start, end) in spans if (mask := bits >> start & (1 << end - start) - 1)}


class Prover(ABC):
    """Finds dependences on demand. A value has all that any of its definitions has, wherever that stands."""

    def __init__(self) -> None:
        self._solved: dict[Hashable, Dependence] = {}

    @abstractmethod
    def _definitions(self, value: Hashable) -> Iterable[Definition]:
        """A value with none depends on data."""

    def of(self, value: Hashable) -> Dependence:
        if value not in self._solved:
            self._solve(value)
        return self._solved[value]

    def bits_of(self, values: Iterable[Hashable]) -> int:
        """The bits that decide all the values. It is negative if one depends on data."""
        return reduce(or_, (self.of(value).all_bits for value in values), 0)

    def _solve(self, root: Hashable) -> None:
        solved = self._solved
        definitions: dict[Hashable, list[Definition]] = {}
        users: dict[Hashable, list[Hashable]] = {}
        waiting = [root]
        while waiting:
            if (value := waiting.pop()) not in definitions and value not in solved:
                own = list(self._definitions(value))
                is_data = not own or any(definition.given == DATA for definition in own)
                definitions[value] = [Definition(given=DATA)] if is_data else own
                for definition in definitions[value]:
                    for operand in (*definition.added, *definition.subtracted, *definition.mixed):
                        users.setdefault(operand, []).append(value)
                        waiting.append(operand)
        pending = dict.fromkeys(definitions)
        while pending:
            while pending:
                value = pending.popitem()[0]
                before = solved.get(value)
                found = [result for result in (before, *map(self._result, definitions[value])) if result is not None]
                if found and (after := reduce(_either, found)) != before:
                    solved[value] = after
                    pending |= dict.fromkeys(users.get(value, ()))
            # Values that are defined only by each other.
            for value in definitions.keys() - solved.keys():
                solved[value] = DATA
                pending |= dict.fromkeys(users.get(value, ()))

    def _result(self, definition: Definition) -> Dependence | None:
        """None while nothing is known of a term."""
        solved, (bits, words) = self._solved, definition.given
        for operand in definition.mixed:
            bits |= solved.get(operand, FIXED).all_bits
        for operand in definition.added:
            if (term := solved.get(operand)) is None:
                return None
            bits, words = bits | term.bits | (words & term.words) * WORD, words ^ term.words
        for operand in definition.subtracted:
            if (term := solved.get(operand)) is None:
                return None
            bits, words = bits | term.bits | (term.words & ~words) * WORD, words & ~term.words
        if (mask := definition.mask) is not None:
            keeps_high_bits = mask & WORD > WORD >> 1
            bits |= words * ((1 << ((~mask if keeps_high_bits else mask) & WORD).bit_length()) - 1)
            words *= keeps_high_bits
        return Dependence(bits, words) if bits >= 0 else DATA


def _either(first: Dependence, second: Dependence) -> Dependence:
    bits = first.bits | second.bits | (first.words ^ second.words) * WORD
    return Dependence(bits, first.words & second.words) if bits >= 0 else DATA


class SiteProof(NamedTuple):
    """Which sites have the same counts in all launches of one shape whose arguments agree under some masks."""

    fixed: frozenset[int]
    varying: frozenset[int]
    """The sites whose counts may depend on data."""
    masks: dict[int, int]
    """By the index of the parameter, over its little-endian bytes. One that is missing does not matter."""

    @classmethod
    def of(cls, bits_by_site: dict[int, int], parameters: ParameterBits) -> "SiteProof":
        fixed = frozenset(site for site, bits in bits_by_site.items() if bits >= 0)
        masks = parameters.masks(reduce(or_, map(bits_by_site.__getitem__, fixed), 0))
        return cls(fixed, frozenset(bits_by_site) - fixed, masks)
