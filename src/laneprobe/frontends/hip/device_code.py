"""Device code as a HIP program hands it to its runtime."""

from laneprobe.frontends.native.process import Process
from laneprobe.isa.amd.bundles import image_size

INSTRUMENTED_SECTION = ".laneprobe"
"""The section of a code object in which `laneprobe cc` stores the instrumented kernels."""


def image_at(program: Process, address: int) -> bytes:
    return program.read(address, image_size(lambda offset, size: program.read(address + offset, size)))


def is_declared(symbol: str) -> bool:
    """Whether a variable is the program's, as opposed to the compiler's."""
    return not symbol.startswith(("__", "_ZT")) and "." not in symbol
