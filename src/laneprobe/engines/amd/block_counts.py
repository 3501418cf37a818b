"""Counts of the basic blocks of LLVM IR that waves run, and the original's machine code that each block stands for.

Each block has `ROWS` words, picked by the workgroup so that waves seldom contend.
"""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from laneprobe.arrays import Array
from laneprobe.engines.amd import header
from laneprobe.engines.amd.builder import Builder, Value
from laneprobe.engines.amd.header import IrField
from laneprobe.engines.amd.machine_code import FunctionListing, Survey
from laneprobe.engines.amd_summary import summarize
from laneprobe.errors import LaneprobeError
from laneprobe.isa.amd.assembly import read_assembly
from laneprobe.isa.line_directives import FindFile
from laneprobe.isa.llvm.ir import IrFunction, IrInstruction
from laneprobe.measurements.resources import Resources
from laneprobe.measurements.work import CodeSummary
from laneprobe.targets.model import Target

ROWS = 16
_RESOURCES = "vgpr_count", "private_segment_fixed_size", "group_segment_fixed_size", "sgpr_count"


def add(code: Builder, at: Value, block: Value) -> None:
    x, y, z = header.block_ids(code)
    word = (x + y * 5 + z * 3 & ROWS - 1) * header.read(code, at, IrField.COUNTED_BLOCKS).to("i32") + block
    with code.when(code.rank(code.ballot()).equals(0)):
        place = header.read(code, at, IrField.BLOCK_COUNTS) + word.to("i64") * 8
        code.atomic("add", place, code.constant("i64", 1))


def decode(words: Array) -> Array:
    sums: Array = words.reshape(ROWS, -1).sum(axis=0)
    return sums


def summary_of(originals: Sequence[IrFunction], made: Survey, target: Target, files: FindFile | None) -> CodeSummary:
    """Blocks are numbered through `originals`, the kernel first. There are none if its assembly cannot be read."""
    blocks = (block for function in originals for block in function.blocks)
    numbers = {instruction: number for number, block in enumerate(blocks) for instruction in block.instructions}
    listings = [made.functions[function.symbol] for function in originals if function.symbol in made.functions]
    block_of = [number for listing in listings for number in _homes(listing, numbers)]
    text, name = made.files + "".join(f"\n\t.text{listing.text}" for listing in listings), originals[0].symbol
    unread = CodeSummary(_resources(made.metadata, name), {})
    try:
        program = read_assembly(f"{text}\n.amdgpu_metadata\n{made.metadata}", name, files, listings[0].read_source)
    except LaneprobeError:
        return unread
    if len(program.instructions) != len(block_of):
        return unread
    return replace(summarize(program, target, block_of), resources=unread.resources)


def _homes(listing: FunctionListing, numbers: Mapping[IrInstruction, int]) -> list[int | None]:
    """For each machine instruction, the IR block that most of its own block came from.

    A block that came from none only copies registers on the way between two others, and is not counted.
    """
    homes = {
        block: Counter(numbers[origin] for origin in origins).most_common(1)[0][0]
        for block, origins in listing.origins.items()
    }
    return [homes.get(block) for block in listing.blocks]


def _resources(metadata: str, kernel: str) -> Resources | None:
    """A kernel's descriptor has expressions where it calls functions, but its metadata has numbers."""
    own = next((part for part in metadata.split("\n  - .") if f" {kernel}.kd\n" in part), "")
    found = dict(re.findall(r"\.(\w+): +(\d+)\n", own))
    return Resources(*(int(found[name]) for name in _RESOURCES)) if found.keys() >= set(_RESOURCES) else None
