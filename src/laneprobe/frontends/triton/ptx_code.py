"""A compiled kernel's PTX and what is known of it, for an NVIDIA GPU and for the emulator alike."""

from functools import partial
from typing import Any

from laneprobe.engines.kernel_code import PtxFacts
from laneprobe.frontends.triton.assembler import assemble
from laneprobe.frontends.triton.folded_reads import folded_reads
from laneprobe.frontends.triton.ir_text import math_calls, source_stage
from laneprobe.frontends.triton.load_uses import LoadUses
from laneprobe.frontends.triton.tensor_arguments import Pointers
from laneprobe.isa.line_directives import FindFile
from laneprobe.session.settings import Settings


def ptx_fields(kernel: Any, pointers: Pointers, files: FindFile, settings: Settings) -> dict[str, Any]:
    """The fields of a `PtxSource` but its text."""
    return {
        "assemble": partial(assemble, metadata=kernel.metadata, cache=settings.cache_folder("probed")),
        "facts": partial(ptx_facts, pointers, source_of(kernel), files, settings.uninitialized),
        "registers": kernel.n_regs,
        "cubin": kernel.asm["cubin"],
        "find_file": files,
        "uses": LoadUses(source_of(kernel), files),
    }


def source_of(kernel: Any) -> str:
    """The IR that a kernel's PTX comes from, if that is known."""
    return str(kernel.asm[stage]) if (stage := source_stage(kernel)) else ""


def ptx_facts(pointers: Pointers, source: str, files: FindFile, finds_poison: bool) -> PtxFacts:
    from laneprobe.frontends.triton.operation_numbers import Numbering

    written = Numbering(source, files).written()
    return PtxFacts(pointers.types, math_calls(source), written, finds_poison, folded_reads=folded_reads(source, files))
