"""Writes into the PTX how `ptxas` rounds the original, where probes might make it choose otherwise.

It may fuse a product into a sum. One with a single use in the same straight code is always fused, and probes keep it
so. For any other the choice depends on where `ptxas` moves the code, so it is asked: if forbidding the fusion leaves
the machine code as it was, there was none.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from laneprobe.engines.nvidia.accesses import straight_blocks
from laneprobe.engines.nvidia.code import Edit, edited
from laneprobe.engines.nvidia.fusion import fusable_registers, is_product, is_sum
from laneprobe.engines.nvidia.ptx import Function, Statement, parse

_MOST_QUESTIONS = 32


class _Sum(NamedTuple):
    function: Function
    statement: Statement
    products: Sequence[str]
    """Those of its operands that may be fused into it."""

    @property
    def unfused(self) -> Edit:
        return _written(self.statement, re.sub(r"^\w+", r"\g<0>.rn", self.statement.opcode), self.statement.operands)


def with_fixed_rounding(ptx: str, assemble: Callable[[str], bytes]) -> str:
    """Sums that are still in doubt after `_MOST_QUESTIONS` stay as they are."""
    if not (sums := [one for function in parse(ptx, None) for one in _doubtful(function)]):
        return ptx
    original, edits, groups = assemble(ptx), list[Edit](), [sums]
    for question in range(_MOST_QUESTIONS):
        if not groups:
            break
        group = groups.pop(0)
        if assemble(edited(ptx, unfused := [one.unfused for one in group])) == original:
            edits += unfused
        elif len(group) == 1:
            edits += _fused(group[0], f"%lp_factor{question}")
        else:
            groups += [group[: len(group) // 2], group[len(group) // 2 :]]
    return edited(ptx, edits)


def _doubtful(function: Function) -> Iterator[_Sum]:
    fusable = fusable_registers(function)
    for block in straight_blocks(function) if fusable else ():
        own = {name for one in block if is_product(one) for name in one.writes if len(function.writers[name]) == 1}
        for statement in filter(is_sum, block):
            products = [name for name in statement.reads if name in fusable]
            if any(name not in own or len(function.readers[name]) > 1 for name in products):
                yield _Sum(function, statement, products)


def _fused(found: _Sum, prefix: str) -> list[Edit]:
    """As one instruction, if it is plain which product was fused."""
    function, total, (name, *others) = found
    product, *more = function.writers[name]
    kind = re.fullmatch(r"mul((?:\.ftz)?\.f(32|64))", product.opcode)
    if others or more or product.guard or not kind or total.opcode != total.verb + kind[1]:
        return []
    result, *terms = total.operands
    left, right, addend = (f"{prefix}_{part}" for part in "abc")
    is_first, form = terms[0] == name, f"f{kind[2]}"
    negates_product, negates_addend = (total.verb == "sub" and side for side in (not is_first, is_first))
    copies = f"{'neg' if negates_product else 'mov'}.{form} {left}, {product.operands[1]}; "
    copies += f"mov.{form} {right}, {product.operands[2]}; "
    return [
        Edit(function.body_start, function.body_start, f"\n\t.reg .{form} {left}, {right}, {addend};"),
        Edit(product.start, product.start, copies),
        Edit(total.start, total.start, f"{'neg' if negates_addend else 'mov'}.{form} {addend}, {terms[is_first]}; "),
        _written(total, f"fma.rn{kind[1]}", (result, left, right, addend)),
    ]


def _written(statement: Statement, opcode: str, operands: Sequence[str]) -> Edit:
    guard = f"@{statement.guard} " * bool(statement.guard)
    return Edit(statement.start, statement.end, f"{guard}{opcode} {', '.join(operands)};")
