"""The code that Sanitize checks on AMD's targets: a kernel compiled again from its IR, with its lines kept apart."""

import json
import re
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import triton
from triton._C.libtriton import ir
from triton.compiler.compiler import make_backend

from laneprobe.engines.kernel_code import ANCHOR_MARK, CheckedAmdgcn, CheckedLlvm
from laneprobe.errors import LaneprobeError
from laneprobe.frontends.triton.amd_backend import options_of
from laneprobe.frontends.triton.ir_text import VALUE, source_stage
from laneprobe.frontends.triton.operation_numbers import Numbering
from laneprobe.frontends.triton.source_files import SourceFiles
from laneprobe.isa.amd.assembly import read_assembly
from laneprobe.isa.amd.program import Program
from laneprobe.isa.attribution.amd import ReadSource
from laneprobe.measurements.faults import Pointer
from laneprobe.measurements.sites import Unmeasured
from laneprobe.toolchain.cache import cached

_LLVM_ACCESS = re.compile(
    r"  (?:\S+ = )?(?:tail )?(load|store|atomicrmw|cmpxchg|call [^@]*@llvm\S*\.(?:load|store|atomic|read))\b"
    r".*ptr addrspace\([138]\).*!dbg !(\d+)"
)
_FENCE = "void @llvm.amdgcn.wave.barrier()"
"""It is no instruction, but LLVM moves no access across it."""
_MARKER = '  call void asm sideeffect "; load", ""() memory(inaccessiblemem: readwrite), !dbg !{}'
_TO_HALF = re.compile(r"^  %([\w.]+) = (fptrunc .* to half)(, !dbg !\d+)$", re.MULTILINE)
_OPAQUE = r'  %cast.\1 = \2\3\n  %\1 = call half asm "", "=v,0"(half %cast.\1)\3'
_LOAD = re.compile(r"\s+((global|flat|s)_load_|ds_read)")
_TRITON_ACCESS = re.compile(r"(?:\S+ = )?tt\.(?:load|store|atomic_rmw|atomic_cas)\b.*tensor<[\dx]+!tt\.ptr")
_STORE = re.compile(r"tt\.store \S+, (%[\w.$#-]+).* : tensor<([\dx]+)!tt\.ptr<(b?f\w+)>(.*>) (loc\(.*)")
_MAKER = re.compile(
    r"(%[\w.$-]+) = (?:arith\.(?!constant|cmpf)|math\.|tt\.(?:extern_el|precise_|fp_to_fp|broadcast|clampf))"
    r".*(?:[:,]| to| ->) (tensor<[\dx]+b?f\w+, (?:(?!tensor<).)*>) (loc\(.*)"
)
_WIDE_ATOMIC = re.compile(
    r"^( *%[\w.$-]+ = tt\.atomic_rmw \w+, \w+, \w+, )(%[\w.$#-]+)"
    r"(.* : \((tensor<([\dx]+)!tt\.ptr<[fi](?:32|64)>.*?>), tensor<.*)( loc\(.*)$",
    re.MULTILINE,
)
_VERSION = "3"
"""It goes up with any change to what is compiled."""
_TO_FP8 = re.compile(
    r"^( *%[\w.$-]+ = tt\.fp_to_fp )(%[\w.$#-]+)(.* : )((?:tensor<[\dx]+)?)(b?f16|f32)(.*?)"
    r"( -> \S*?(f8E\w+).*?)( loc\(.*)$",
    re.MULTILINE,
)
_FP8_FORMATS = {"f8E4M3FN": "fp8", "f8E5M2": "bf8", "f8E4M3FNUZ": "fp8uz", "f8E5M2FNUZ": "bf8uz"}
_RANGE_MARK = re.compile(r"v_mov_b32(?:_e32)? (v\d+, v\d+)\s*; range (\w+)")
_FILE = "sanitize-6.json"
"""The number goes up with any change to what is compiled."""
_POISON = re.compile(r"ub\.poison : ((tensor<[\dx]+)?i\d+)")
_UNPADDED_LOAD = re.compile(r"(%\S+ = tt\.load %\S+, %[^\s,]+)( (?:.* )?: (tensor<[\dx]+)!tt\.ptr<(\w+)>>)")
_FUNCTION = re.compile(r"(tt\.func .* attributes \{.*noinline = \w+)")


def recompiled(kernel: Any, stage: str, text: str, last: str, adds_anchors: bool = False) -> tuple[str, int]:
    """The stages of `triton.compile` after `stage`, up to `llir` or `amdgcn`, and the LDS."""
    metadata, backend = kernel.metadata._asdict(), make_backend(kernel.metadata.target)
    stages: dict[str, Any] = {}
    backend.add_stages(stages, options_of(backend, metadata), kernel.src.language)
    context, names = ir.context(), list(stages)
    ir.load_dialects(context)
    backend.load_dialects(context)
    module = parsed_module(text, context)
    for name in names[names.index(stage) + 1 : names.index("amdgcn")]:
        if adds_anchors and name == "llir":
            module = parsed_module(anchored(str(module)), context)
        if last == "amdgcn" and name == "llir" and _WIDE_ATOMIC.search(ttgir := str(module)):
            module = parsed_module(with_plain_atomics(ttgir), context)
        module = stages[name](module, metadata)
    if last == "amdgcn":
        module = put_in_place(stages["amdgcn"](pin_places(module), metadata))
    return module, metadata["shared"]


def parsed_module(text: str, context: Any) -> Any:
    with tempfile.NamedTemporaryFile("w", suffix=".mlir") as file:
        file.write(text)
        file.flush()
        module = ir.parse_mlir_module(file.name, context)
    module.context = context
    return module


@contextmanager
def _without_buffer_operations() -> Iterator[None]:
    """Turns them off for this thread alone: another's original code would go into the cache under the wrong key."""
    knobs = type(triton.knobs.amd)
    if not isinstance(original := vars(knobs)["use_buffer_ops"], _Switch):
        knobs.use_buffer_ops = switch = _Switch(original.key, original.default)
        switch.__set_name__(knobs, "use_buffer_ops")
    _Switch.off_in.add(threading.get_ident())
    try:
        yield
    finally:
        _Switch.off_in.discard(threading.get_ident())


class _Switch(triton.knobs.env_bool):  # type: ignore[misc]
    off_in: ClassVar[set[int]] = set()

    def __get__(self, knobs: object, kind: object = None) -> bool:
        return threading.get_ident() not in self.off_in and bool(super().__get__(knobs, kind))


def pin_places(llvm_ir: str) -> str:
    """Keeps accesses and casts at their source locations through LLVM's back end.

    That merges neighbouring accesses into one instruction, which has one line, and gives a folded operation the
    location of the later one. So the accesses of each location follow a fence, and all but stores follow a comment too,
    which has their location.
    """
    lines, latest = [], None
    for line in _TO_HALF.sub(_OPAQUE, llvm_ir).split("\n"):
        if (access := _LLVM_ACCESS.match(line)) and access.groups() != latest:
            latest = access.groups()
            lines += [f"  call {_FENCE}"] + [_MARKER.format(access[2])] * (not access[1].endswith("store"))
        elif not line.startswith("  "):
            latest = None
        lines.append(line)
    return "\n".join(lines + [f"declare {_FENCE}"] * (f"declare {_FENCE}" not in llvm_ir))


def put_in_place(assembly: str) -> str:
    """A load at a place where the source has none takes that of the comment before it."""
    places = {place.partition(";")[2] for place, line in _with_places(assembly) if line.strip() == "; load"}
    lines, marked = [], ""
    for place, line in _with_places(assembly):
        marked = place if line.strip() == "; load" else marked
        is_astray = marked and _LOAD.match(line) and place.partition(";")[2] not in places
        lines += [marked, line, place] if is_astray else [line]
    return "\n".join(lines)


def _with_places(assembly: str) -> Iterator[tuple[str, str]]:
    """Each line, after the `.loc` that holds for it."""
    place = ""
    for line in assembly.split("\n"):
        place = line if line.startswith("\t.loc\t") else place
        yield place, line


def anchored(ttgir: str) -> str:
    """Keeps the arithmetic of a kernel without buffer operations where the original code has it.

    Without them, each masked access is a branch. LLVM would move arithmetic into the block that uses it, which costs it
    its line, and would not fuse a product with a sum beyond such a branch, which changes the result. So a value that
    meets an access gets an *anchor*: a use that LLVM cannot move while it optimises. Afterwards an anchored product is
    computed again beside its sum.
    """
    lines, result = ttgir.split("\n"), list[str]()
    for at, line in enumerate(lines):
        if store := _STORE.fullmatch(line.strip()):
            result.append(_anchor(len(result), store[1], f"tensor<{store[2]}{store[3]}{store[4]}", store[5]))
        result.append(line)
        if (made := _MAKER.fullmatch(line.strip())) and _meets_access(lines, at):
            result.append(_anchor(len(result), *made.groups()))
    return "\n".join(result)


def _anchor(number: int, value: str, type_: str, location: str) -> str:
    attributes = '{constraints = "=v,v", packed_element = 1 : i32, pure = false}'
    call = f'tt.elementwise_inline_asm "{ANCHOR_MARK}" {attributes} {value}'
    return f"%lp_anchor{number} = {call} : {type_} -> {type_} {location}"


def _meets_access(lines: list[str], at: int) -> bool:
    """Whether the value that a line makes is used beyond an access, in the same block."""
    name, indent, has_met = lines[at].split()[0], len(lines[at]) - len(lines[at].lstrip()), False
    for line in lines[at + 1 :]:
        text = line.lstrip()
        if len(line) - len(text) < indent or text.startswith("^"):
            break
        if len(line) - len(text) == indent:
            if has_met and name in VALUE.findall(text):
                return True
            has_met |= bool(_TRITON_ACCESS.match(text))
    return False


def with_plain_atomics(ttgir: str) -> str:
    """Gives each lane an atomic of its own, as buffer operations do.

    Without those, Triton first combines the lanes of a scattered atomic in a loop, which takes ten times as long to
    emulate. It does not if their addresses are said to be contiguous, and it never widens an atomic of these types.
    """

    def hinted(atomic: re.Match[str]) -> str:
        start, pointers, rest, type_, shape, location = atomic.groups()
        name, hint = f"%lp_lanes{atomic.start()}", f"tt.contiguity = dense<2> : tensor<{shape.count('x')}xi32>"
        numbers = re.sub(r"!tt\.ptr<\w+>", "i64", type_)
        lines = (
            f"{name}_bits = tt.ptr_to_int {pointers} : {type_} -> {numbers}",
            f"{name} = tt.int_to_ptr {name}_bits {{{hint}}} : {numbers} -> {type_}",
            f"{start}{name}{rest}",
        )
        return "\n".join(line + location for line in lines)

    return _WIDE_ATOMIC.sub(hinted, ttgir)


def with_range_marks(text: str) -> str:
    """Passes what is cast to fp8 through a marked move, as a format that the GPU lacks is converted with integers."""

    def marked(cast: re.Match[str]) -> str:
        start, value, options, shape, kind, layout, result, goal, location = cast.groups()
        if goal not in _FP8_FORMATS:
            return cast[0]
        name, given, wide = f"%lp_range{cast.start()}", f"{shape}{kind}{layout}", f"{shape}f32{layout}"
        move = f'"v_mov_b32 $0, $1 ; range {_FP8_FORMATS[goal]}"'
        mark = f'tt.elementwise_inline_asm {move} {{constraints = "=v,v", packed_element = 1 : i32, pure = true}}'
        steps = [f"{mark} {{}} : {wide} -> {wide}"]
        if kind != "f32":
            steps = [f"arith.extf {{}} : {given} to {wide}", *steps, f"arith.truncf {{}} : {wide} to {given}"]
        values = [value, *(f"{name}_{at}" for at in range(len(steps)))]
        lines = [f"{values[at + 1]} = {step.replace('{}', values[at])}" for at, step in enumerate(steps)]
        return "\n".join(line + location for line in (*lines, f"{start}{values[-1]}{options}{given}{result}"))

    return _TO_FP8.sub(marked, text)


def checked_llvm(
    kernel: Any, pointers: Sequence[Pointer], cache: Path, unanchor: Callable[[str], str] | None
) -> CheckedLlvm:
    """The LLVM IR that is checked on an AMD GPU. With `unanchor`, it is compiled without buffer operations."""
    if not (stage := source_stage(kernel)):
        return CheckedLlvm(kernel.asm["llir"], kernel.metadata.shared, pointers, {})
    numbering = Numbering(kernel.asm[stage], SourceFiles(kernel))
    drops_buffers = ".buffer." in kernel.asm["llir"] and unanchor is not None

    def make() -> bytes:
        try:
            with _without_buffer_operations() if drops_buffers else nullcontext():
                text, shared = recompiled(kernel, stage, numbering.text, "llir", drops_buffers)
        except Exception as error:
            raise LaneprobeError(f"Triton could not compile it again for Sanitize ({error})") from None
        return json.dumps([unanchor(text) if unanchor and drops_buffers else text, shared]).encode()

    key = f"{_VERSION} {drops_buffers} {triton.__version__}{kernel.hash}{numbering.text}"
    text, shared = json.loads(cached(cache, key, "json", make))
    text, calls = numbering.restore_llvm_ir(text)
    return CheckedLlvm(text, shared, pointers, calls, numbering.written(), drops_buffers)


def checked_code(kernel: Any, original: Program, source: ReadSource) -> CheckedAmdgcn:
    """The machine code that is checked on the emulator.

    Buffer operations are off, because a stray buffer offset can look exactly like a masked lane. `noimplicitfloat`
    keeps LLVM from pairing up scalar arithmetic, since the pairs get the line of their store.
    """
    if (stage := source_stage(kernel)) is None:
        return _as_it_is(kernel, original, "its code does not come from Triton's IR")
    files = SourceFiles(kernel)
    numbering = Numbering(kernel.asm[stage], files)

    def make() -> bytes:
        text = _FUNCTION.sub(r'\1, passthrough = ["noimplicitfloat"]', with_range_marks(numbering.text))
        text = _with_zeros(text, "_to_local" in kernel.asm["ttgir"])
        with _without_buffer_operations():
            assembly, shared = recompiled(kernel, stage, text, "amdgcn")
        return json.dumps([_RANGE_MARK.sub(r"v_range_\2_f32 \1", assembly), shared]).encode()

    try:
        assembly, shared = json.loads(cached(Path(triton.knobs.cache.dir), kernel.hash + numbering.text, _FILE, make))
    except Exception as error:
        return _as_it_is(kernel, original, f"Triton could not compile it again ({error})")
    if shared > triton.runtime.driver.active.utils.get_device_properties(0)["max_shared_mem"]:
        return _as_it_is(kernel, original, "it needs too much LDS without buffer operations")
    program = replace(read_assembly(assembly, kernel.name, files, source), atomicity=original.atomicity)
    return CheckedAmdgcn(*numbering.restore(program), shared)


def _with_zeros(text: str, loads_into_lds: bool) -> str:
    """Defines the values that would derail the checked code. Reruns find out whether they matter.

    LLVM may turn a branch on poison into an endless loop. And without buffer operations, a load straight into LDS
    leaves its masked lanes unwritten, where the original has zeros.
    """

    def padded(load: re.Match[str]) -> str:
        name, zero = f"%lp_zero{load.start()}", "0" if load[4].startswith("i") else "0.0"
        return f"{name} = arith.constant dense<{zero}> : {load[3]}{load[4]}>\n{load[1]}, {name}{load[2]}"

    text = _POISON.sub(lambda poison: f"arith.constant {'dense<0>' if poison[2] else 0} : {poison[1]}", text)
    return _UNPADDED_LOAD.sub(padded, text) if loads_into_lds else text


def _as_it_is(kernel: Any, original: Program, why: str) -> CheckedAmdgcn:
    first = original.instructions[original.entry]
    reason = f"Sanitize checks this kernel's original code, and names causes by their opcodes, as {why}"
    return CheckedAmdgcn(original, {}, kernel.metadata.shared, (Unmeasured(first.location, first.mnemonic, reason),))
