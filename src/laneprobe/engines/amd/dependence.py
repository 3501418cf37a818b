"""What the values, paths and accesses of a kernel in LLVM IR depend on. `engines/gpu/dependence.py` has the terms."""

import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import cache, partial, reduce
from itertools import starmap
from operator import or_

from laneprobe.engines.gpu.dependence import DATA, Definition, ParameterBits, Prover, SiteProof
from laneprobe.isa.control_flow import EXIT, ControlFlow, Jump
from laneprobe.isa.llvm import accesses
from laneprobe.isa.llvm.accesses import AffineForms, IrAccess
from laneprobe.isa.llvm.ir import IrFunction, IrInstruction, IrModule
from laneprobe.isa.llvm.syntax import closing, operand, split

_PURE = re.compile(
    r"f?(add|sub|mul|neg)|[usf](div|rem)|shl|[la]shr|and|or|xor|[if]cmp|select|freeze|(fp)?trunc|[sz]ext|fpext|fpto[us]i"
    r"|[us]itofp|ptrtoint|inttoptr|bitcast|addrspacecast|getelementptr|(extract|insert)(element|value)|shufflevector"
    r"|@llvm\.([su](min|max|cmp)|[su](add|sub|mul)\.(sat|with)|abs|bitreverse|bswap|ct(lz|tz|pop)|fsh[lr]|ptrmask|vector"
    r"|ceil|floor|trunc|rint|round|fabs|fma|fmuladd|sqrt|m(in|ax)(num|imum))\..*"
    r"|@llvm\.amdgcn\.(work(item|group)\.id|mbcnt|read(first)?lane|ballot|[if]cmp|ds\.(bpermute|swizzle)|(update|mov)\.dpp"
    r"|perm|[us]bfe|mul\.[ui]24|wavefrontsize|make\.buffer\.rsrc|is\.(shared|private))\b.*"
)
"""The instructions whose results follow from their operands in the lanes that run them."""
_WIDE = re.compile(r"i64|ptr( addrspace\([14]\))?")
_UNDEFINED = re.compile(r"\b(undef|poison)\b")
_SIZES = re.compile(r"@llvm\.amdgcn\.(implicitarg|dispatch)\.ptr")
_SIZES_END = 24
"""The hidden arguments and the dispatch packet both start with the sizes of the grid and the block."""

Placed = tuple[IrAccess, IrInstruction]
"""An access, and the instruction before which it runs."""


class IrProver(Prover):
    """Values go by their names, and paths by the number of their block. It follows no call of a function."""

    def __init__(self, module: IrModule, kernel: IrFunction) -> None:
        super().__init__()
        self._module, self._kernel, self._forms = module, kernel, AffineForms(module, kernel)
        self._indices = {operand(parameter).name: at for at, parameter in enumerate(kernel.parameters)}
        self._sizes = [module.layout.size(_passed_type(parameter)) for parameter in kernel.parameters]
        self._parameters = ParameterBits(self._sizes)
        self._blocks = {f"%{kernel.label_of(block)}": at for at, block in enumerate(kernel.blocks)}
        self._ends = [block.instructions[-1] for block in kernel.blocks]
        jumps = {
            at: Jump(
                [EXIT] if end.opcode == "ret" else [self._blocks[name] for name in end.uses if name in self._blocks],
                False,
            )
            for at, end in enumerate(self._ends)
        }
        self._flow = ControlFlow(len(self._ends), jumps)
        every = (instruction for function in module.functions.values() for instruction in function.instructions)
        self._may_end_anywhere = any("endpgm" in instruction.source for instruction in every)

    def sites(self, made_from: Mapping[int, Sequence[Placed]], line_size: int) -> SiteProof:
        """The cost of a global access stays the same if all its addresses move by whole lines."""
        of_access = cache(partial(self._of_access, line_size=line_size))
        bits = {site: reduce(or_, starmap(of_access, own)) for site, own in made_from.items()}
        return SiteProof.of(bits, self._parameters)

    def _of_access(self, access: IrAccess, place: IrInstruction, line_size: int) -> int:
        places = self._kernel.places
        if access.instruction not in places:
            return DATA.bits
        others = [*access.offsets, access.length, access.mask]
        others += access.instruction.arguments[1:2] if accesses.goes_to_lds(access) else []
        address = self.of(access.pointer.name)
        bits = address.all_bits if access.space == accesses.LDS else address.modulo(line_size)
        paths = places[access.instruction][0], places[place][0]
        return bits | self.bits_of([*paths, *(value.name for value in others if value)])

    def _definitions(self, value: Hashable) -> Iterable[Definition]:
        if isinstance(value, int):
            if self._may_end_anywhere:
                return []
            forks = self._flow.controllers(value)
            return [Definition(mixed=[*forks, *(name for fork in forks for name in self._operands(self._ends[fork]))])]
        assert isinstance(value, str)
        if (index := self._indices.get(value)) is not None:
            is_address = "byref(" in self._kernel.parameters[index]
            return [] if is_address else [Definition(given=self._parameters.read(index, 0, self._sizes[index]))]
        if made := self._kernel.definitions.get(value):
            path = self._kernel.places[made][0]
            return [own._replace(mixed=[*own.mixed, path]) for own in self._of_instruction(made)]
        return [] if value in ("undef", "poison") else [Definition()]

    def _operands(self, instruction: IrInstruction) -> list[str]:
        return [name for name in instruction.uses if name in self._indices or name in self._kernel.definitions]

    def _of_instruction(self, made: IrInstruction) -> list[Definition]:
        opcode, parts, operands = made.opcode, made.parts, self._operands(made)
        if opcode == "phi":
            pairs = [split(split(part, " ")[-1][1:-1]) for part in parts]
            if alike := self._common_expression([name for name, _ in pairs]):
                return self._of_instruction(alike)
            return [Definition([name], mixed=[self._blocks[label]]) for name, label in pairs]
        if opcode == "load":
            return self._of_load(made)
        is_choice = opcode in ("select", "freeze")
        if not _PURE.fullmatch(made.callee or opcode) or (is_choice and _UNDEFINED.search(made.source)):
            return []
        if (made.callee or "").startswith("@llvm.amdgcn.make.buffer.rsrc"):
            base, *rest = (argument.name for argument in made.arguments)
            return [Definition([base], mixed=rest)]
        if opcode == "select" and parts[0].startswith("i1 ") and _WIDE.fullmatch(operand(parts[1]).type):
            return [Definition([operand(part).name], mixed=[operand(parts[0]).name]) for part in parts[1:]]
        if opcode == "getelementptr" and not any(part[0] == "<" for part in parts[1:]):
            base, *indices = (operand(part).name for part in parts[1:])
            return [Definition([base], mixed=indices)]
        if opcode in ("ptrtoint", "inttoptr", "addrspacecast"):
            source, _, goal = parts[0].rpartition(" to ")
            if _WIDE.fullmatch(operand(source).type) and _WIDE.fullmatch(goal):
                return [Definition([operand(source).name])]
        if opcode in ("add", "sub", "and") and parts[0].startswith("i64 "):
            first, second = operand(parts[0]).name, operand(f"i64 {parts[1]}")
            if opcode != "and":
                return [Definition([first, second.name]) if opcode == "add" else Definition([first], [second.name])]
            if second.number is not None:
                return [Definition([first], mask=second.number)]
        return [Definition(mixed=operands)]

    def _common_expression(self, names: Sequence[str]) -> IrInstruction | None:
        """LLVM may compute one expression on each way to a phi, so that it does not matter which was taken."""
        made = [self._kernel.definitions.get(name) for name in names]
        texts = {instruction and (instruction.opcode, *instruction.parts) for instruction in made}
        return made[0] if len(texts) == 1 and made[0] and _PURE.fullmatch(made[0].opcode) else None

    def _of_load(self, load: IrInstruction) -> list[Definition]:
        """Only a field of an argument and the launch's sizes are fixed."""
        (access,) = accesses.accesses_of(self._module, load)
        terms, offset = self._forms.of(access)
        if [factor for _, factor in terms] != [1] or not access.size:
            return []
        ((base, _),) = terms
        if base in self._indices and "byref(" in self._kernel.parameters[self._indices[base]]:
            return [Definition(given=self._parameters.read(self._indices[base], offset, access.size))]
        made = self._kernel.definitions.get(base)
        is_size = made and _SIZES.match(made.callee or "") and 0 <= offset <= _SIZES_END - access.size
        return [Definition()] if is_size else []


def _passed_type(parameter: str) -> str:
    if (start := parameter.find("byref(")) < 0:
        return operand(parameter).type
    return parameter[start + len("byref(") : closing(parameter, start + len("byref"))]
