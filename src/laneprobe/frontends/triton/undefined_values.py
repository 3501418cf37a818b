"""Finds the undefined values of a Triton kernel that may matter, and edits its IR so that a launch can choose them."""

import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from laneprobe.engines.kernel_code import CHOICE_BITS, UndefinedSources
from laneprobe.engines.sink import Grid
from laneprobe.errors import LaneprobeError
from laneprobe.frontends.triton.edited_kernel import CHOICE, compile_edited
from laneprobe.frontends.triton.ir_text import source_stage
from laneprobe.frontends.triton.ir_tree import IrTree, Operation, Value
from laneprobe.frontends.triton.mask_ranges import MaskRanges
from laneprobe.frontends.triton.source_files import SourceFiles
from laneprobe.frontends.triton.undefined_flow import ZEROS, Trace, escaping_traces, is_poison, is_undefined_load
from laneprobe.measurements.sites import Location
from laneprobe.measurements.undefined import Origin, UndefinedSource

_MAY_HAVE_ANY = re.compile(r"tt\.load %[^\s,]+, %[^\s,]+ |ub\.poison")
_POINTEE = re.compile(r"!tt\.ptr<((?:[^<>,]|<[^<>]*>)+)(?:, [^<>]+)?>")
_TYPE = re.compile(r"(tensor<(?:\d+x)+)?(!tt\.ptr<[^<>]*>|i\d+|b?f\d\w*)(.*)")
_COPY_TO_LDS = "ttg.async_copy_global_to_local"
_EXPONENT_BITS = {"f64": 11, "f32": 8, "bf16": 8, "f16": 5, "f8E5": 5, "f8E4": 4}
_NEUTRALS = "lowest", "highest", "one", None, "zero"
"""A load with several uses needs the first of these that any of them does."""


class _Element(NamedTuple):
    """A type of element, whose values are given as their bits."""

    bits: int
    exponent_bits: int

    @classmethod
    def named(cls, name: str) -> "_Element":
        bits = 64 if name.startswith("!") else int(re.findall(r"\d+", name)[0])
        return cls(bits, _EXPONENT_BITS.get(name[:4], 0))

    def perturbed(self, number: int, is_extreme: bool) -> tuple[int, int]:
        """A positive value and a negative one. Each load gets its own, so that a difference of two does not cancel.

        Those for a sum are small, so that they seldom overflow. An extreme one wins a maximum or leaves a tensor.
        """
        if not self.exponent_bits:
            value = ((1 << min(self.bits, 30) - 1) - 1 if is_extreme else 37) - number % 8 * (self.bits > 1)
            return value | (self.bits == 1), -value
        bias = (1 << self.exponent_bits - 1) - 1
        exponent = bias + (min(bias - 2, 60) if is_extreme else 4)
        value = (exponent << 3 | number % 7 + 1) << self.bits - self.exponent_bits >> 4
        return value, value | 1 << self.bits - 1

    def neutral(self, name: str | None, is_unsigned: bool) -> tuple[int, str | None]:
        """Its bits and its text."""
        sign, fraction_bits = 1 << self.bits - 1, self.bits - 1 - self.exponent_bits
        if not self.exponent_bits:
            highest = 2 * sign - 1 if is_unsigned else sign - 1
            value = {"lowest": -sign, "highest": highest, "one": 1}.get(name or "", 0)
            return value, name and str(value)
        infinity = sign - (1 << fraction_bits)
        if name in ("lowest", "highest") and self.bits == 8:
            return 0, None
        return {
            "lowest": (infinity | sign, 'float("-inf")'),
            "highest": (infinity, 'float("inf")'),
            "one": ((1 << self.exponent_bits - 1) - 1 << fraction_bits, "1"),
        }.get(name or "", (0, name and "0"))


def undefined_sources(kernel: Any) -> UndefinedSources | None:
    """None if the kernel has none that may matter. Raises `LaneprobeError` if that cannot be told."""
    if (stage := source_stage(kernel)) is None:
        raise LaneprobeError("its code does not come from Triton's IR")
    if not _MAY_HAVE_ANY.search(text := kernel.asm[stage]):
        return None
    tree = IrTree(text, files := SourceFiles(kernel))
    stale = _stale_loads(kernel.asm, files)
    # A loop that was unrolled has several operations at one place.
    places: dict[UndefinedSource, list[Trace]] = {}
    for trace in sorted(escaping_traces(tree.module), key=lambda trace: (trace.source.line, trace.use, trace.form)):
        location = tree.location(trace.source)
        origin = _origin(trace.source, location, files)
        if origin != "block-pointer" or location in stale or _needs_other_padding(trace):
            places.setdefault(UndefinedSource(origin, location, is_stale=location in stale), []).append(trace)
    if len(places) > CHOICE_BITS:
        raise LaneprobeError(f"it has over {CHOICE_BITS} places with undefined values")
    sources = [_add_choice(tree, number, *place) for number, place in enumerate(places.items())]
    possible = partial(_possible, tree.module, [{trace.source for trace in traces} for traces in places.values()])
    compile_copy = partial(compile_edited, kernel, "\n".join(tree.lines))
    return UndefinedSources(sources, compile_copy, possible) if sources else None


def _possible(module: Operation, places: list[set[Operation]], grid: Grid, arguments: Sequence[bytes]) -> list[int]:
    ranges = MaskRanges(module, grid, arguments)

    def is_defined(source: Operation) -> bool:
        is_load = is_undefined_load(source) and not any(map(is_poison, source.operands))
        return is_load and ranges.is_always_true(source.operands[1])

    return [number for number, sources in enumerate(places) if not all(map(is_defined, sources))]


def _stale_loads(asm: Mapping[str, str], files: SourceFiles) -> set[Location]:
    """On AMD, a pipelined load straight into LDS skips its masked lanes, unless it is a buffer operation."""
    if "amdgcn" not in asm or _COPY_TO_LDS not in asm["ttgir"]:
        return set()
    tree = IrTree(asm["ttgir"], files)
    return {tree.location(operation) for operation in tree.module.walk() if operation.name == _COPY_TO_LDS}


def _origin(source: Operation, location: Location, files: SourceFiles) -> Origin:
    """Triton has turned a block pointer into a mask by now, so only the text of the call tells them apart."""
    if any(map(is_poison, source.operands)):
        return "poison"
    call = ""
    for file, first, _ in location.stack[location.user_depth :][:1]:
        lines = files.passage(file, first).lines
        for number in itertools.count(first):
            call += lines.get(number, "")
            if number not in lines or call.count("(") <= call.count(")"):
                break
    return "block-pointer" if "boundary_check" in call else "masked-load"


def _needs_other_padding(trace: Trace) -> bool:
    """Code with block pointers takes the padding for 0 throughout, so that counts only where 0 is known not to suit."""
    is_sum = trace.use == "sum" and trace.form in ("shifted", "exponential")
    return is_sum or (trace.use in ("max", "min") and _neutral(trace) != "zero")


def _neutral(trace: Trace) -> str | None:
    """The loaded value that leaves the result of its use alone."""
    is_zero, grows = trace.form in ZEROS, trace.form in ("zero", "shifted", "exponential")
    match trace.use:
        case "max":
            return "lowest" if grows else "zero" if trace.form in ("magnitude", "unsigned") else None
        case "min":
            return "highest" if grows or trace.form in ("magnitude", "unsigned") else None
        case "sum" | "dot":
            return "zero" if is_zero else "lowest" if trace.form == "exponential" else None
        case "product":
            return "one" if trace.form == "zero" else "zero" if trace.form == "exponential" else None
    return None if trace.use == "reduction" else "zero"


def _add_choice(tree: IrTree, number: int, source: UndefinedSource, traces: list[Trace]) -> UndefinedSource:
    """Edits the operations at one place, so that its bit of the choice perturbs their undefined values."""
    chief = min(traces, key=lambda trace: (_NEUTRALS.index(_neutral(trace)), trace.use in ("store", "branch")))
    is_extreme = any(trace.use in ("max", "min", "address") for trace in traces)
    text = None
    for operation in dict.fromkeys(trace.source for trace in traces):
        for at, (value, kind) in enumerate(_undefined_values(operation)):
            if not (parts := _TYPE.fullmatch(kind)):
                raise LaneprobeError(f"it has undefined values of the type {kind}")
            element, name = _Element.named(parts[2]), f"%lp_fill{operation.line}_{at}"
            neutral, text = element.neutral(_neutral(chief), chief.form == "unsigned")
            fills = *element.perturbed(operation.line, is_extreme)[:: -1 if chief.use == "min" else 1], neutral
            *earlier, line = tree.lines[operation.line].split("\n")
            if is_poison(value):
                line = re.sub(re.escape(value.name) + r"(?![\w.$#-])", name, line)
            else:
                line = re.sub(r"(tt\.load \S+ \S+)", rf"\1, {name}", line)
            chosen = (f"{made} loc({operation.alias})" for made in _chosen(name, number, fills, element, parts))
            tree.lines[operation.line] = "\n".join((*earlier, *chosen, line))
    return source if source.origin == "poison" else source._replace(use=chief.use, neutral=text)


def _undefined_values(operation: Operation) -> Iterator[tuple[Value, str]]:
    """The poison that it uses, and the mask if it is a load with no `other`. Each has the type of what is undefined."""
    for operand in dict.fromkeys(operation.operands):
        if is_poison(operand) and operand.maker:
            yield operand, operand.maker.types
    if is_undefined_load(operation) and not is_poison(operation.operands[1]):
        yield operation.operands[1], _POINTEE.sub(r"\1", operation.types, count=1)


def _chosen(name: str, number: int, fills: Iterable[int], element: _Element, kind: re.Match[str]) -> Iterator[str]:
    """The operations that give `name` one of the fills if the choice has this source's bit, and else zero."""
    bit, word, (shape, scalar, layout) = 1 << number, f"i{element.bits}", kind.groups("")
    yield f"{name}_bits = arith.constant {bit | 3 << CHOICE_BITS} : i64"
    yield f"{name}_own = arith.andi {CHOICE}, {name}_bits : i64"
    yield f"{name}_0 = arith.constant 0 : {word}" if element.bits > 1 else f"{name}_0 = arith.constant false"
    for mode, fill in enumerate(fills, 1):
        fill %= 1 << element.bits
        yield f"{name}_mode{mode} = arith.constant {bit | mode << CHOICE_BITS} : i64"
        yield f"{name}_is{mode} = arith.cmpi eq, {name}_own, {name}_mode{mode} : i64"
        yield f"{name}_fill{mode} = arith.constant {fill} : {word}"
        yield f"{name}_{mode} = arith.select {name}_is{mode}, {name}_fill{mode}, {name}_{mode - 1} : {word}"
    if shape:
        yield f"{name}_all = tt.splat {name}_3 : {word} -> {shape}{word}{layout}"
    cast = "tt.int_to_ptr" if scalar.startswith("!") else "tt.bitcast"
    yield f"{name} = {cast} {name}_{'all' if shape else 3} : {shape}{word}{layout} -> {kind[0]}"
