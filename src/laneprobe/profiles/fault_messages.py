"""A fault in one line. A profile holds only the facts, because merging changes the numbers of dispatches."""

import math
import re

from laneprobe.profiles.faults import Extent, Fault, FaultFacts
from laneprobe.profiles.records import Place

_ACCESSES = {"read": "read of", "write": "write to", "read/write": "atomic on"}
_FORMULAS = {("add", 2): "{} + {}", ("sub", 2): "{} - {}", ("mul", 2): "{} * {}", ("div", 2): "{} / {}"}
_FORMULAS |= {("fma", 3): "{} * {} + {}", ("rcp", 1): "1 / {}"}
_NOUNS = {"add": "an addition", "sub": "a subtraction", "mul": "a multiplication", "div": "a division"}
_NOUNS |= {"fma": "a multiply-add", "rcp": "a division", "dot": "a dot"}
_SHORT_DTYPES = {"float16": "fp16", "bfloat16": "bf16", "float32": "fp32", "float64": "fp64", "float8": "fp8"}
_CPP_PLACE = re.compile(r".*\.(hip|cuh?|cc?|h|[ch](pp|xx))|0x[0-9a-f]+")


def message(finding: FaultFacts, wave_size: int) -> str:
    """What happened, how often and to which lane first, and then any advice."""
    what = finding.what or (_value(finding) if finding.is_value else _access(finding))
    advice = f"; {finding.advice}" if finding.advice else _stray_cause(finding)
    if finding.block is None:
        return what + advice
    unit = finding.unit or ("element" if finding.is_value else "access")
    count = f"1 {unit}," if finding.count == 1 else f"{finding.count:,} {unit}{'e' * unit.endswith('s')}s, the first"
    lane = "" if finding.thread is None else ", wave {}, lane {}".format(*divmod(finding.thread, wave_size))
    return f"{what}; {count} in block {finding.block}{lane}{advice}"


def _stray_cause(finding: FaultFacts) -> str:
    if finding.kind == "outside-view":
        return f"; {_view_advice(finding)}"
    if finding.strides:
        view = "an expanded view" if 0 in finding.strides else "a view whose elements overlap"
        fix = "call .contiguous() on it before the launch, or index it by its strides"
        return f"; {finding.argument} is {view}, with strides {list(finding.strides)}, so {fix}"
    if not finding.wrapped:
        return ""
    is_cpp = _CPP_PLACE.fullmatch(finding.place.frame.source_file)
    cast = f"cast the index {'to size_t' if is_cpp else 'with .to(tl.int64)'} before the multiply"
    if finding.unwrapped is None:
        return f"; a 32-bit offset wrapped, so {cast}"
    if finding.unwrapped < 0:
        return f"; an unsigned 32-bit index probably wrapped from {finding.unwrapped}"
    meant = f"element {finding.unwrapped}, which is outside too"
    return f"; a 32-bit offset probably wrapped from {meant}, so check its value and {cast}"


def _view_advice(finding: FaultFacts) -> str:
    (first, last), name = finding.element_range or (0, 0), finding.argument
    axes = zip(finding.shape or (), finding.strides or (), strict=False)
    end = sum((length - 1) * stride for length, stride in axes)
    if owner := finding.details.get("reaches"):
        return f"element {first} belongs to {owner}, so check the pointer, its index and its mask"
    if first < 0 or first > end:
        side = "before its first element" if first < 0 else f"past its last element, which is {end}"
        return f"that is {'partly ' * (first < 0 <= last)}{side}, so check the index and the mask"
    fix = "index it by its strides and mask the end of each row, or call .contiguous() on it before the launch"
    return f"{name} is not contiguous and these lie in its gaps, so {fix}"


def loading(finding: FaultFacts) -> str:
    """Where a loaded value came from."""
    text = f"loaded from {finding.loaded_from or 'memory'}"
    if finding.writer_kernel is None:
        return text
    return f"{text}, which {finding.writer_kernel} last wrote in dispatch {finding.writer_dispatch}"


def appearance(fault: Fault) -> str:
    """When a NaN appeared, given its `clean_dispatch`. That launch vouches only for what it stored or passed on."""
    return (
        f"appeared between dispatch {fault.clean_dispatch} ({fault.clean_kernel}) and dispatch {fault.first_dispatch},"
        f" in work that was not measured, unless it lay in a part of {fault.loaded_from} that"
        f" {fault.clean_kernel} neither wrote nor passed on"
    )


def _access(finding: FaultFacts) -> str:
    verb = _ACCESSES[finding.access_type or "read"]
    match finding.kind:
        case "race":
            rival = _ACCESSES[finding.rival_access_type].split()[0] if finding.rival_access_type else "access"
            other = f"another wave's {rival}{at_line(finding.rival, finding.place)}"
            return f"race between a{'n' * (verb[0] == 'a')} {verb} {reached(finding)} and {other}, with no barrier"
        case "outside-view":
            view = f"{_tensor(finding)[:-1]}, strides {list(finding.strides or ())})"
            span = _span("element", finding.element_range or (0, 0))
            return f"{verb} {view} outside that view, at {span} from its start"
        case "misaligned":
            return f"misaligned {finding.bytes}-byte {verb} {reached(finding)}"
        case "uninitialized":
            left = f"{finding.writer_kernel} left unwritten" if finding.writer_kernel else "nothing wrote"
            return f"uninitialized {verb} {reached(finding)}, which {left}"
    return f"out-of-bounds {verb} {reached(finding)}{_limits(finding)}"


def reached(finding: FaultFacts) -> str:
    """The tensor or the memory that an access reached, with its elements or bytes."""
    if finding.element_range:
        return f"{_tensor(finding)} at {_span('element', finding.element_range)}"
    span = finding.byte_range or (0, 0)
    if finding.memory_space == "lds":
        return f"shared memory at {_span('byte', span)}"
    return f"global memory at {_span('byte', span, '#x')}"


def _limits(finding: FaultFacts) -> str:
    if finding.memory_space in ("lds", "local") and finding.element_range:
        return f"{_indices(finding)} in {'shared' if finding.memory_space == 'lds' else 'local'} memory"
    if finding.memory_space == "lds":
        return f", where the block has {finding.shared_bytes or 0} bytes"
    if finding.storage_range is None:
        return ", through a pointer that was traced to no argument"
    first, last = finding.storage_range
    if last < first:
        return ", where its storage is empty"
    is_whole = (first, last + 1) == (0, math.prod(finding.shape or ()))
    return "" if is_whole else f", where its storage allows {_span('element', finding.storage_range)}"


def _indices(finding: FaultFacts) -> str:
    """The first element that was reached, by the subscripts of an array that has several."""
    (element, _), inner = finding.element_range or (0, 0), list[int]()
    for length in (finding.shape or ())[:0:-1]:
        element, index = divmod(element, length or 1)
        inner.insert(0, index)
    return f" (from {finding.argument}{''.join(f'[{index}]' for index in (element, *inner))})" if inner else ""


def _span(unit: str, span: Extent, form: str = "") -> str:
    first, last = span
    return f"{unit} {first:{form}}" if first == last else f"{unit}s {first:{form}} to {last:{form}}"


def _tensor(finding: FaultFacts) -> str:
    return f"{finding.argument} ({finding.dtype}, shape {list(finding.shape or ())})"


def at_line(place: Place | None, beside: Place) -> str:
    """A place as " at line 12", with its file if that is not the other's."""
    if place is None or not place.stack:
        return ""
    file, line, _ = place.frame
    return f" at line {line}" if line and file == beside.frame.source_file else f" at {place.frame.spelled(False)}"


def _value(finding: FaultFacts) -> str:
    origin = loading(finding) if finding.is_loaded else f"from {_cause(finding)}"
    goal = _tensor(finding) if finding.argument else "global memory"
    what = "NaN" if finding.kind == "nan" else "infinity"
    return f"{what} {origin}, stored to {goal}{at_line(finding.store, finding.place)}"


def _cause(finding: FaultFacts) -> str:
    operation, operands = finding.operation or "unknown", finding.operands
    dtype = finding.result_dtype or ""
    if short := _SHORT_DTYPES.get(dtype.partition("_")[0]):
        dtype += f" ({short})"
    if operation in ("unknown", "constant"):
        return "a scalar argument or a constant" if operation == "constant" else "an operation that is not known"
    if operation == "cast":
        cast = "a cast" + "".join(f" of {operand:g}" for operand in operands[:1]) + f" to {dtype}" * bool(dtype)
        return "overflow in " * all(map(math.isfinite, operands)) + cast
    formula = _formula(operation, operands)
    if finding.kind == "inf":
        return f"overflow in {formula}" + f" in {dtype}" * bool(dtype) if _overflows(operation, operands) else formula
    if operation == "dot":
        return "0 * inf or inf - inf in a dot"
    # Signs and fused products would hide that these are all the same mistake.
    cancels = operation in ("add", "sub", "fma") and operands and 0 not in operands[:2]
    return f"inf - inf (here {formula})" if cancels and formula != "inf - inf" else formula


def _formula(operation: str, operands: tuple[float, ...]) -> str:
    numbers = [f"{operand:g}" for operand in operands]
    if form := _FORMULAS.get((operation, len(operands))):
        return form.format(*numbers)
    return _NOUNS.get(operation) or operation + f"({', '.join(numbers)})" * bool(numbers)


def _overflows(operation: str, operands: tuple[float, ...]) -> bool:
    """Whether an infinity is an overflow, and not a pole such as 1 / 0 or log(0)."""
    if operation in ("div", "rcp"):
        return bool(operands and operands[-1])
    return operation in _NOUNS or operation.startswith("exp")
