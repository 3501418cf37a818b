"""The constants and structs of the machine's C as ctypes sees them, and how the emulator's C is built."""

from pathlib import Path

from laneprobe.engines import events
from laneprobe.toolchain.c_structs import read_header

_HEADERS = Path(__file__).with_name("c")
# Fusing a multiply with an add would change results. The other options leave them as IEEE 754 has them.
_ARITHMETIC = "-ftree-vectorize -ffp-contract=off -fno-math-errno -fno-trapping-math -fwrapv -fno-strict-aliasing"
C_OPTIONS = (*_ARITHMETIC.split(), f"-I{_HEADERS}", f"-I{events.HEADERS}")
"""With these, an instruction set's C can include `machine.h`."""

COMPILED_SWITCH = "LANEPROBE_COMPILED"
"""With 0 in this variable, numpy does all that it can."""

C = read_header(_HEADERS / "machine_layout.h", events.C)
