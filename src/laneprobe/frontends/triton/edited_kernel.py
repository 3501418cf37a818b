"""Compiles a kernel again from IR that was edited to perturb some of its values, for the emulator's reruns.

The copy has one more parameter, before all others, by which a launch chooses what is perturbed.
"""

import json
import re
from functools import partial
from pathlib import Path
from typing import Any

import triton
from triton._C.libtriton import ir, llvm
from triton.compiler.compiler import make_backend

from laneprobe.engines.kernel_code import AmdgcnCode, EditedCode, HostPtx, PtxFacts
from laneprobe.errors import LaneprobeError
from laneprobe.frontends.triton.amd_backend import options_of
from laneprobe.frontends.triton.checked_code import parsed_module
from laneprobe.frontends.triton.ir_text import source_stage
from laneprobe.frontends.triton.source_files import SourceFiles
from laneprobe.isa.amd.assembly import read_assembly
from laneprobe.isa.attribution.llvm import ir_source
from laneprobe.isa.llvm.ir import IrModule
from laneprobe.toolchain.cache import cached

CHOICE = "%lp_choice"
"""That parameter, an `i64`, in every function."""
_SYMBOL = r'@(?:"[^"]*"|[\w.$-]+)'
_FUNCTION = re.compile(rf"(tt\.func (?:\w+ )?{_SYMBOL}\()(\)?)")
_CALL = re.compile(rf"(tt\.call {_SYMBOL}\()(\)?)(.*? : \()")
_FILE = "edited-1.json"
"""The number goes up with any change to how it is compiled."""


def compile_edited(kernel: Any, text: str) -> EditedCode:
    """`text` is the IR of the kernel's `source_stage`, with edits that read `CHOICE`. Raises `LaneprobeError`."""
    text = _FUNCTION.sub(lambda head: f"{head[1]}{CHOICE}: i64{head[2] or ', '}", text)
    text = _CALL.sub(lambda call: f"{call[1]}{CHOICE}{call[2] or ', '}{call[3]}i64{'' if call[2] else ', '}", text)
    try:
        made = cached(Path(triton.knobs.cache.dir), kernel.hash + text, _FILE, lambda: _compiled(kernel, text))
    except Exception as error:
        cause = str(error).partition("\n")[0]
        raise LaneprobeError(f"Triton could not compile it again ({cause})") from None
    (assembly, llvm_ir, shared_bytes), files = json.loads(made), SourceFiles(kernel)
    if shared_bytes > triton.runtime.driver.active.utils.get_device_properties(0)["max_shared_mem"]:
        raise LaneprobeError("the copy that does so needs too much shared memory")
    if "ptx" in kernel.asm:
        facts = PtxFacts((), lambda location: None)
        code = HostPtx(name=kernel.name, text=assembly, assemble=None, facts=lambda: facts, find_file=files)
        return EditedCode(code, shared_bytes)
    program = read_assembly(assembly, kernel.name, files, partial(ir_source, IrModule(llvm_ir, files)))
    return EditedCode(AmdgcnCode(program), shared_bytes)


def _compiled(kernel: Any, text: str) -> bytes:
    """The assembly, the LLVM IR and the bytes of shared memory. Loops are not pipelined, which compiles faster."""
    metadata, backend = kernel.metadata._asdict(), make_backend(kernel.metadata.target)
    # The launch's tensor maps are encoded for the layouts that pipelining chose.
    tensor_maps = json.dumps(metadata.get("tensordesc_meta") or [])
    options = options_of(backend, metadata if metadata.get("tensordesc_meta") else metadata | {"num_stages": 1})
    stages: dict[str, Any] = {}
    backend.add_stages(stages, options, kernel.src.language)
    context, names = ir.context(), list(stages)
    ir.load_dialects(context)
    backend.load_dialects(context)
    llvm.init_targets()
    made = [parsed_module(text, context)]
    for name in names[names.index(source_stage(kernel) or "") + 1 : -1]:
        made.append(stages[name](made[-1], metadata))
    if json.dumps(metadata.get("tensordesc_meta") or []) != tensor_maps:
        raise LaneprobeError("its tensor descriptors got other layouts")
    return json.dumps([made[-1], made[-2], metadata["shared"]]).encode()
