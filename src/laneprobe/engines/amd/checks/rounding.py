"""Tells whether two compilations of one kernel round alike, from the floating-point data flow of their machine code.

LLVM fuses a product into a sum, or a sum into a conversion, as the code around them allows. So each operation gets a
*shape*: its kind and the shapes of the operations that feed it. Two compilations round alike if their sums and
conversions have the same shapes, in the same numbers.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from laneprobe.engines.amd.checks.fusion import fusions
from laneprobe.engines.amd.checks.operands import operands_of
from laneprobe.isa.graphs import reachable
from laneprobe.isa.llvm.ir import IrInstruction, IrModule
from laneprobe.isa.llvm.syntax import split

ROUNDS_APART = "Sanitize's checks would change how it rounds"
_DEPTH = 8
_REGISTER = re.compile(r"\b([vas])(?:(\d+)\b|\[(\d+):(\d+)\])")
_ARITHMETIC = re.compile(
    r"v_(pk_)?(add|sub|mul|fma|ma[cd]|exp|log|rcp|rsq|sqrt|div_fixup|cvt(?=_(?:pk_)?b?f16_f32|_f32_f64))\w*?_b?f(16|32|64)"
)
_KINDS = {"sub": "add", "mac": "fma", "mad": "fma"}
_USES = re.compile(
    r"(?:global|buffer|flat)_(?:store|atomic)|ds_(?!read|b?permute|swizzle)|v_(?:s?mfma|cmpx?_(?![ou]_|class)\w+_f\d)"
)
_LOAD = re.compile(r"(?:global|buffer|flat)_load(?!_lds)|ds_read")
_OPAQUE = re.compile(r"s_load|\w+_atomic|ds_\w+_rtn|v_s?mfma|v_cmp")
_HAS_OWN_RESULT = re.compile(r"ds_\w+_rtn|(?:global|flat)_atomic.* (?:sc0|glc)")
_WRITES_NOTHING = re.compile(r"\w+_store|ds_(?!read|b?permute|swizzle|\w+_rtn)|s_(?:bit)?cmp|buffer_load\w+ .* lds")


class Compiled(NamedTuple):
    llvm_ir: str
    assembly: str


def round_alike(first: Compiled, second: Compiled) -> bool:
    """It is also False where they only unroll differently."""
    own, other = _used(first.assembly), _used(second.assembly)
    if _sums(own) != _sums(other) or _choices(first.llvm_ir) != _choices(second.llvm_ir):
        return False
    # Loads may lose their lines, so only a pair that turns up swapped is evidence.
    pairs, other_pairs = _product_pairs(own), _product_pairs(other)
    return not any(pair[::-1] in other_pairs - pairs for pair in pairs - other_pairs)


def fuse_as_many(first: Compiled, second: Compiled) -> bool:
    """Whether they have as many sums and conversions of each kind, fused and not.

    That is enough for a copy with bounds checks alone: those use no float, so they can undo a fusion but cannot make
    LLVM choose another. Shapes can differ for no reason, as they include paths that no lane can take.
    """
    own, other = (Counter(operation.kind for operation in _rounded(_used(code.assembly))) for code in (first, second))
    return own == other


def split_by_kernel(assembly: str, kernels: Iterable[str]) -> dict[str, Compiled]:
    """The assembly of each of a module's kernels, with that of the functions that it calls."""
    starts = re.finditer(r"^\s*\.type\s+([\w$.]+),@function", assembly, re.MULTILINE)
    texts = {start[1]: assembly[start.end() : assembly.index("\n.Lfunc_end", start.end())] for start in starts}

    def callees(name: str) -> set[str]:
        return texts.keys() & re.findall(r"([\w$.]+)@(?:gotpc)?rel32@lo", texts[name])

    return {name: Compiled("", "\n".join(map(texts.__getitem__, reachable([name], callees)))) for name in kernels}


@dataclass(eq=False)
class _FloatOperation:
    """One element's arithmetic, or a load. Each of `inputs` has the operations that may have made one operand."""

    kind: str
    inputs: list[set["_FloatOperation"]]
    elements: int = 1


class _Write(NamedTuple):
    """Without an `operation`, the register gets all that its `sources` hold."""

    register: str
    sources: Sequence[Sequence[str]]
    operation: _FloatOperation | None = None


@dataclass
class _MachineBlock:
    instructions: list[list[_Write]] = field(default_factory=list)
    successors: list[str] = field(default_factory=list)


_USED = "used"
"""Stands for the register that is written by whatever makes a value matter: a store, a comparison, a matrix product."""


def _used(assembly: str) -> set[_FloatOperation]:
    return set(reachable(_connect(_blocks(assembly)), lambda operation: set().union(*operation.inputs)))


def _shapes(operations: set[_FloatOperation]) -> dict[_FloatOperation, int]:
    """Operations outside the set count as constants."""
    shapes = dict.fromkeys(operations, 0)
    for _ in range(_DEPTH):
        fed = {node: [hash(frozenset(map(shapes.get, own & operations))) for own in node.inputs] for node in operations}
        shapes = {node: hash((node.kind, *sorted(own[:2]), *own[2:])) for node, own in fed.items()}
    return shapes


def _sums(used: set[_FloatOperation]) -> Counter[int]:
    """The shapes of the sums and the conversions, whatever loads they come from."""
    shapes = _shapes({operation for operation in used if not operation.kind.startswith("load")})
    return Counter(map(shapes.__getitem__, _rounded(shapes)))


def _rounded(operations: Iterable[_FloatOperation]) -> Iterator[_FloatOperation]:
    """The sums and the conversions, once for each element."""
    for operation in operations:
        if operation.kind.startswith(("add", "fma", "cvt")) or operation.kind.endswith("to16"):
            yield from [operation] * operation.elements


def _product_pairs(used: set[_FloatOperation]) -> Counter[tuple[object, object]]:
    """For each sum of two products, the factors of the fused one and of the other, told apart by their loads' lines."""
    shapes = _shapes(used)

    def factors(operation: _FloatOperation) -> object:
        return frozenset(frozenset(map(shapes.get, makers)) for makers in operation.inputs[:2])

    sums = ((fused, addend) for fused in used if fused.kind.startswith("fma") for addend in fused.inputs[-1])
    return Counter((factors(fused), factors(addend)) for fused, addend in sums if addend.kind.startswith("mul"))


def _connect(blocks: dict[str, _MachineBlock]) -> set[_FloatOperation]:
    """Fills in each operation's inputs by reaching definitions, and gives the operations whose results are used."""
    at_start: dict[str, dict[str, frozenset[_FloatOperation]]] = {"": {}}
    used, waiting, nothing = set[_FloatOperation](), {""}, frozenset[_FloatOperation]()
    while waiting:
        for label in (label for label in blocks if label in waiting):
            waiting.remove(label)
            held = dict(at_start[label])
            for writes in blocks[label].instructions:
                read = [
                    [nothing.union(*(held.get(name, ()) for name in own)) for own in each.sources] for each in writes
                ]
                for (register, _, operation), values in zip(writes, read, strict=True):
                    held[register] = frozenset({operation}) if operation else nothing.union(*values)
                    for makers, value in zip(operation.inputs if operation else (), values, strict=False):
                        makers |= value
                used |= held.pop(_USED, nothing)
            for successor in blocks[label].successors:
                before = at_start.get(successor)
                known = before or {}
                more = {
                    name: own | known.get(name, own) for name, own in held.items() if own - known.get(name, nothing)
                }
                if more or before is None:
                    at_start[successor] = known | more
                    waiting.add(successor)
    return used


def _blocks(assembly: str) -> dict[str, _MachineBlock]:
    """The basic blocks of all functions but the checks' own, by label. That with no label leads to each function."""
    blocks, block = {"": _MachineBlock()}, _MachineBlock()
    masked, location = list[_MachineBlock](), ""
    for number, line in enumerate(assembly.split("\n")):
        text = line.partition(";")[0].strip()
        mnemonic, _, rest = text.replace("\t", " ").partition(" ")
        if "implicit-def:" in line:
            # The register has no value on this path.
            undefined = re.findall(r"([vas])gpr(\d+)", line)
            block.instructions.append([_Write(file + index, ()) for file, index in undefined])
        elif mnemonic == ".loc":
            location = " ".join(rest.split()[1:3])
        elif label := re.fullmatch(r"(\.LBB\w+|(?!laneprobe\.)(\w\S*)):", text):
            (blocks[""] if label[2] else block).successors.append(label[1])
            block = blocks[label[1]] = _MachineBlock()
        elif "saveexec" in mnemonic or rest.startswith("exec"):
            # A short arm of an `if` has no branch around it. Lanes skip it by the mask alone.
            for before in (block, *masked):
                before.successors.append(str(number))
            fork = blocks[str(number)] = _MachineBlock(successors=[f"{number} arm"])
            block = blocks[f"{number} arm"] = _MachineBlock()
            masked = [fork] if mnemonic.startswith(("s_and", "s_xor")) else []
        elif mnemonic.startswith(("s_branch", "s_cbranch")):
            masked = []
            block.successors += [rest, str(number)][: 1 + (mnemonic != "s_branch")]
            block = blocks[str(number)] = _MachineBlock()
        elif far := re.search(r"\((\.LBB\w+)-\.Lpost_getpc\d+\)&", text):
            block.successors.append(far[1])
        elif mnemonic in ("s_endpgm", "s_setpc_b64"):
            block = _MachineBlock()
        elif re.match(r"[a-z]+_", mnemonic) and rest:
            block.instructions.append(list(_writes(mnemonic, rest, location)))
    return blocks


def _writes(mnemonic: str, rest: str, location: str) -> Iterator[_Write]:
    texts = split(rest)
    first, *others = operands = [_registers(text) for text in texts]
    if mnemonic.startswith("scratch_") and _is_indexed(mnemonic, texts):
        # An array, and no spill: its offset does not tell which store a load finds.
        loaded = [_Write(register, (), _FloatOperation(f"load {location}", [])) for register in first]
        yield from loaded if "load" in mnemonic else [_Write(_USED, others[:1])]
    elif mnemonic.startswith("scratch_"):
        offset = int(found[1]) if (found := re.search(r"offset:(\d+)", rest)) else 0
        for at, register in enumerate(operands["store" in mnemonic]):
            pair = register, f"scratch {offset + 4 * at}"
            yield _Write(pair["store" in mnemonic], [[pair["load" in mnemonic]]])
    elif mnemonic.startswith(("v_writelane", "v_readlane")) and len(first) == 1:
        # Scalar registers are spilled to the lanes of a vector register.
        if "write" in mnemonic:
            yield _Write(f"{first[0]} {texts[2]}", others[:1])
        else:
            yield _Write(first[0], [[*others[0], f"{others[0][0]} {texts[2]}"]])
    elif _LOAD.match(mnemonic) and " lds" not in rest:
        yield from (_Write(register, (), _FloatOperation(f"load {location}", [])) for register in first)
    elif found := _ARITHMETIC.match(mnemonic):
        yield from _arithmetic(found, texts, operands)
    elif mnemonic.startswith("v_div_scale") or "_co_" in mnemonic:
        # Their second operand is a result too.
        yield from (_Write(register, others[1:]) for register in first)
        yield from (_Write(register, ()) for register in others[0])
    elif mnemonic.startswith(("v_swap", "v_permlane")):
        yield from (_Write(register, operands[:2]) for register in first + others[0])
    else:
        if _USES.match(mnemonic):
            yield _Write(_USED, _data(f"{mnemonic} {rest}", operands))
        for at, register in enumerate(() if _WRITES_NOTHING.match(f"{mnemonic} {rest}") else first):
            if mnemonic == "v_pk_mov_b32":
                yield _Write(register, [_half(others[at], rest, "op_sel", at)])
            else:
                sources = [own[at : at + 1] if len(own) == len(first) else own for own in others]
                yield _Write(register, () if _OPAQUE.match(mnemonic) else sources)


def _is_indexed(mnemonic: str, operands: Sequence[str]) -> bool:
    """Whether an access to scratch has an address in a register other than the stack's and the frame's pointers."""
    return operands["load" in mnemonic] != "off" or operands[2].partition(" ")[0] not in ("off", "s32", "s33")


def _data(instruction: str, operands: Sequence[list[str]]) -> Sequence[list[str]]:
    """The operands that are neither a result nor an address."""
    if instruction.startswith("buffer_"):
        return operands[:1]
    return operands[2 if _HAS_OWN_RESULT.match(instruction) else 1 :]


def _arithmetic(found: re.Match[str], texts: Sequence[str], operands: Sequence[list[str]]) -> Iterator[_Write]:
    mnemonic, kind, (result, *inputs) = found.string, _KINDS.get(found[2], found[2]), operands
    if "mac" in mnemonic:
        inputs.append(result)
    elif "_mix" in mnemonic and (unit := next((at for at in (1, 2) if texts[at] in ("1.0", "-1.0")), 0)):
        # This case and the next are plain operations that also widen an operand.
        kind, inputs = "add", inputs[: unit - 1] + inputs[unit:]
    elif "_mix" in mnemonic and texts[3].startswith("neg(0)"):
        kind, inputs = "mul", inputs[:2]
    kind += found[3] + "to16" * ("mixlo" in mnemonic or "mixhi" in mnemonic)
    is_pair = found[1] and found[3] == "32"
    for at, registers in enumerate([[register] for register in result] if is_pair else [result]):
        selector = "op_sel_hi" if at else "op_sel"
        sources = [_half(own, texts[-1], selector, place) for place, own in enumerate(inputs)] if is_pair else inputs
        elements = 2 if "pk_" in mnemonic and not is_pair else 1
        operation = _FloatOperation(kind, [set() for _ in sources], elements)
        yield from (_Write(register, sources, operation) for register in registers)
        if "mixhi" in mnemonic:
            yield _Write(_USED, [result])


def _half(pair: list[str], modifiers: str, selector: str, place: int) -> list[str]:
    """The register that one half of a packed operation takes from the operand at `place`."""
    given = re.search(rf"{selector}:\[(.*?)\]", modifiers)
    at = int(given[1].split(",")[place]) if given else int(selector == "op_sel_hi")
    return pair[at : at + 1]


def _registers(operand: str) -> list[str]:
    if not (found := _REGISTER.search(operand.partition(" ")[0])):
        return []
    file, only, low, high = found.groups()
    return [f"{file}{number}" for number in range(int(only or low), int(only or high) + 1)]


def _choices(llvm_ir: str) -> set[object]:
    """For each sum of two products, the place of the one that is fused: that with fewer uses, or else the first.

    It tells products of the same shape apart where their loads do not.
    """
    choices = set[object]()
    for function in IrModule(llvm_ir).functions.values():
        products: dict[IrInstruction, list[str | None]] = defaultdict(list)
        for product, *carriers, user in fusions(function):
            if product.opcode == "fmul" and not carriers:
                products[user].append(product.result)
        for user, pair in products.items():
            if len(pair) == 2:
                order = [operand.name for operand in operands_of(user)]
                fused = min((name for name in order if name in pair), key=lambda name: len(function.users[name]))
                choices.add((user.location.stack, function.definitions[fused].location.stack))
    return choices
