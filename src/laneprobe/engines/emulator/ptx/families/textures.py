"""Reads through texture objects. No texture has mipmaps here, so a level of detail changes nothing."""

import re

from laneprobe.engines.emulator.ptx.family import Family
from laneprobe.engines.emulator.ptx.instruction import Instruction
from laneprobe.engines.kernel_faults import Unsupported
from laneprobe.isa.nvidia.ptx import parts

FAMILY = Family("textures.c")

_PLACE = re.compile(r"\[\s*([%$\w]+)\s*,\s*(\{[^}]*\}|[%$\w]+)\s*\]")
_LEVEL_OPERANDS = {"": 0, "base": 0, "level": 1, "grad": 2}
_CHANNELS = ("r", "g", "b", "a")


@FAMILY.decodes("tex|tld4")
def read_texture(instruction: Instruction) -> None:
    results, place, *rest = instruction.operands
    level, gathered = instruction.take(*_LEVEL_OPERANDS), instruction.take(*_CHANNELS)
    if not (geometry := instruction.take("1d", "2d", "3d", "a1d", "a2d")):
        raise Unsupported("cubemaps or multisampling")
    if len(rest) != _LEVEL_OPERANDS[level]:
        raise Unsupported("an offset or a depth to compare")
    if "|" in results:
        raise Unsupported("sparse textures")
    if not (found := _PLACE.fullmatch(place)) or not instruction.register_bits(found[1]):
        raise Unsupported("texture references or separate samplers")
    if not (instruction.take("v4") and (kind := instruction.take("u32", "s32", "f32"))):
        raise Unsupported("results of half precision")
    coordinate_kind, coordinates, axes = instruction.take_type(), parts(found[2]), int(geometry[-2])
    layer = coordinates.pop(0) if geometry[0] == "a" else "0"
    sources = [instruction.source(text, coordinate_kind) for text in coordinates[:axes]]
    if geometry == "1d" and coordinate_kind == "f32":
        # The GPU reads it as one row at y = 0, so a linear filter blends in half of the border.
        sources.append(instruction.constant(0, "f32"))
    instruction.emit(
        "read_texture",
        *instruction.results(results, kind),
        instruction.source(found[1], "u64"),
        instruction.source(layer, "u32"),
        *(sources * 3)[:3],
        len(sources),
        int(coordinate_kind != "f32"),
        _CHANNELS.index(gathered) if gathered else -1,
    )
