"""How values pass through the registers of AMD's instructions."""

import re

from laneprobe.engines.emulator.amdgcn.cells import registers_of
from laneprobe.engines.emulator.amdgcn.effects import describe, effects_of
from laneprobe.engines.events import DataFlow
from laneprobe.isa.amd.instruction import Instruction

_EXCHANGE = re.compile(r"ds_|v_readlane|v_permlane|s_bcnt|v_bcnt")
_SUM = re.compile(r"[sv]_(pk_)?(add|sub|fma|mad|mac|lshl_add)")
_COPY = re.compile(
    r"[sv]_(mov|cvt|perm|bfe|sext|accvgpr|readfirstlane)|v_(lshl|lshr)rev_b32\S* \S+ 16,|v_and_b32\S* \S+ 0xf"
)
"""The last two unpack halves and bytes."""


def data_flow(instruction: Instruction) -> DataFlow:
    name = instruction.mnemonic
    if transfer := describe(instruction):
        reads, writes = (
            [own for operand in transfer.data for own in registers_of(operand)],
            [*transfer.loaded_registers],
        )
    else:
        effects = effects_of(instruction)
        reads, writes = ([use.register for use in uses if not use.is_flag] for uses in (effects.reads, effects.writes))
    if _EXCHANGE.match(name) or instruction.encoding == "dpp":
        return DataFlow("exchange", reads, writes)
    return DataFlow("sum" if _SUM.match(name) else "copy" if _COPY.match(instruction.text) else "other", reads, writes)
