"""Adds Sanitize's checks to a kernel's LLVM IR, and to the functions that it calls."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from laneprobe.engines.amd.checks import arrays, signature
from laneprobe.engines.amd.checks.bounds import BoundsChecks
from laneprobe.engines.amd.checks.flows import Flows
from laneprobe.engines.amd.checks.fusion import Fusion
from laneprobe.engines.amd.checks.memory import KernelChecks
from laneprobe.engines.amd.checks.operands import ARITHMETIC, intrinsic
from laneprobe.engines.amd.checks.pointers import Provenance
from laneprobe.engines.amd.checks.steps import Steps, find_calls
from laneprobe.engines.amd.checks.tracing import Tracer
from laneprobe.engines.amd.checks.writer import Writer
from laneprobe.engines.amd.clones import Clone
from laneprobe.engines.gpu.sanitizer.fault_table import FaultTable
from laneprobe.engines.gpu.sanitizer.pointers import OWN, TRITON_SCRATCH_POINTERS
from laneprobe.errors import LaneprobeError
from laneprobe.isa.attribution.arithmetic import Written, best_fit, place_of
from laneprobe.isa.graphs import reachable
from laneprobe.isa.llvm.accesses import LDS
from laneprobe.isa.llvm.ir import IrFunction, IrInstruction, IrModule
from laneprobe.isa.llvm.syntax import NAME, address_space
from laneprobe.measurements.checks import Check, made
from laneprobe.measurements.faults import Argument, Pointer
from laneprobe.measurements.sites import Unmeasured

NO_VALUES = "Sanitize did not check it for NaN or infinity, since those checks would change how the kernel rounds"
_MOVES = {"extractelement", "insertelement", "shufflevector", "bitcast", "phi", "fneg", "fpext", "select", "freeze"}
_NAMES = {"fptrunc": "cast", "fmuladd": "fma", "rsq": "rsqrt", **ARITHMETIC}
_OPERATIONS = {*_NAMES.values(), "sqrt", "rcp", "exp", "exp2", "log", "log2", "sin", "cos"}


class TritonFacts(NamedTuple):
    """What Triton knows of a kernel that its LLVM IR does not say."""

    pointers: Sequence[Pointer]
    calls: Mapping[int, str]
    """The library functions and conversions, by their `DILocation`."""
    operations: Sequence[Written]
    shared_bytes: int
    finds_poison: bool


def add_checks(clone: Clone, facts: TritonFacts | None = None, checks_values: bool = True) -> KernelChecks:
    """For a HIP kernel there are no `facts`, and each launch says whether to look for reads of unwritten memory.

    `checks_values` is False for a kernel that would round differently with the checks for NaN and infinity.
    A scope cannot narrow the checks, since a fault's cause and its store may lie apart.
    """
    try:
        return _add_checks(clone, facts, checks_values)
    except (ValueError, LookupError, RecursionError) as error:
        raise LaneprobeError(f"Sanitize could not follow its code ({error!r})") from None


def _add_checks(clone: Clone, facts: TritonFacts | None, checks_values: bool) -> KernelChecks:
    module = clone.module
    by_value = signature.pointer_parameters(module, clone.originals[clone.functions[0]])
    parameters = list(dict.fromkeys(by_value.values()))
    if facts:
        if len(parameters) != len(facts.pointers) + TRITON_SCRATCH_POINTERS:
            raise LaneprobeError("its pointers could not be matched with its arguments")
        known = dict(zip(parameters, facts.pointers, strict=False))
        by_value |= {
            name: held._replace(dtype=known[held].dtype, element_size=known[held].element_size)
            for name, held in by_value.items()
            if held in known
        }
        parameters = list(by_value.values())[: len(facts.pointers)]
    given = {name: parameters.index(held) if held in parameters else OWN for name, held in by_value.items()}

    instructions = (instruction for function in clone.functions for instruction in function.instructions)
    used = {name for instruction in instructions for name in re.findall(f"@{NAME}", instruction.source)}
    reached = [variable for variable in signature.variables(module) if variable[0].name in used]
    lds_sizes = {name.name: size for name, size, _ in reached if address_space(name.type) == LDS}
    shared = {
        name.name: arrays.described(module, name.name, size, node)
        for name, size, node in reached
        if lds_sizes.get(name.name)
    }
    reached = [variable for variable in reached if variable[0].name not in lds_sizes]
    lds_sizes |= {"@global_smem": facts.shared_bytes} if facts else {}
    variables = {slot: (name, size) for slot, (name, size, _) in enumerate(reached, len(parameters))}
    described = [_variable(module, name.name, size, node) for name, size, node in reached]
    pointers = list(facts.pointers) if facts else [Pointer(own.dtype, own.element_size) for own in parameters]
    table = FaultTable(pointers + [Pointer(var.dtype.removesuffix("bytes"), var.element_size) for var in described])
    table.checks += (
        Check("bounds"),
        *made("shared-bounds", "shared-arrays", "local-arrays"),
        Check("alignment", only="of atomics"),
    )
    table.checks += [table.view_check] * bool(facts)
    table.checks += [Check("values", obstacle=None if checks_values else "they would change how the kernel rounds")]

    provenance = Provenance(clone, given, {name.name: slot for slot, (name, _) in variables.items()})
    unmeasured: list[Unmeasured] = []
    for function in clone.functions:
        writer = Writer(module, function, table, variables)
        fusion = Fusion(writer, may_branch=checks_values)
        bounds = BoundsChecks(writer, fusion, provenance, lds_sizes, shared)
        bounds.write(finds_poison=facts is None or facts.finds_poison)
        unmeasured += bounds.unmeasured
        _restore_lines(function, facts.operations if facts else ())
        calls = find_calls(module, clone.originals[function], function, facts.calls if facts else {})
        steps = Steps(writer, calls)
        flows = Flows(writer, steps, has_calls=len(clone.functions) > 1)
        if checks_values:
            Tracer(writer, fusion, steps, flows).write()
        else:
            unmeasured += (
                Unmeasured(store.location, "store", NO_VALUES) for store, floats in flows.stored.items() if floats
            )
        writer.finish()
    return KernelChecks(table, parameters, described, list(dict.fromkeys(unmeasured)))


def _variable(module: IrModule, symbol: str, size: int, node: str) -> Argument:
    name = module.field(int(node), "name") if node else ""
    dtype, element_size = signature.dtype_of(module, module.field(int(node), "type") if node else "")
    return Argument(name or symbol[1:].strip('"'), dtype or "bytes", (size // element_size,), element_size, 0, 0, size)


def _restore_lines(function: IrFunction, operations: Sequence[Written]) -> None:
    """Gives their source lines back to the operations that LLVM moved into another block."""
    seen = {place_of(made.location) for made in function.instructions if not made.location.approximate}
    for instruction in function.instructions:
        name = intrinsic(instruction).removeprefix("amdgcn.") or instruction.opcode
        if instruction.location.approximate and (name := _NAMES.get(name, name)) in _OPERATIONS:
            before = {place_of(maker.location) for maker in _makers(function, instruction)}
            instruction.location = best_fit(operations, name, before, seen, ()) or instruction.location


def _makers(function: IrFunction, instruction: IrInstruction) -> Iterator[IrInstruction]:
    """Those of its operands that have a line, also through moves."""

    def direct(user: IrInstruction) -> Iterator[IrInstruction]:
        return filter(None, map(function.definitions.get, user.uses))

    makers = reachable(direct(instruction), lambda maker: direct(maker) if maker.opcode in _MOVES else ())
    return (maker for maker in makers if not maker.location.approximate)
