"""Write tests/data/opcodes.txt: each opcode that LLVM's disassembler knows for the targets, with sample operands.

python scripts/list_opcodes.py llvm-mc-22
"""

import re
import struct
import subprocess
import sys
from itertools import product
from pathlib import Path

TARGETS = ("gfx90a", "gfx942", "gfx950")
NOP = 0xBF800000
VECTOR = 256


def encodings():
    """Every opcode number of each encoding, with each choice of operand fields that some opcode needs."""
    for op in range(256):
        yield from ([0xBE800000 | to << 16 | op << 8 | source] for to, source in ((4, 8), (0, 8), (4, 0)))
        yield from ([0xC0020000 | op << 18 | 16 << 6 | 4, 0], [0xC0000000 | op << 18, 0])
        yield from ([0x7E000000 | 4 << 17 | op << 9 | VECTOR + 12], [0x7E000000 | op << 9])
        yield [0x7C000000 | op << 17 | 8 << 9 | VECTOR + 12]
        for used in range(16):
            yield [0xD8000000 | op << 17, sum(4 + 4 * at << 8 * at for at in range(4) if used >> at & 1)]
    for op in range(128):
        yield from ([0xBF000000 | op << 16 | 8 << 8 | 12], [0xBF800000 | op << 16])
        yield from ([0xE0001000 | op << 18, 2 | 4 << 8 | 1 << 16 | 128 << 24], [0xE0000000 | op << 18, 0])
        for segment, data, result in product(range(3), (0, 4), (0, 8)):
            yield [0xDC000000 | op << 18 | segment << 14, 2 | data << 8 | (0x7F if segment else 0) << 16 | result << 24]
        for count, (high, third_high) in product((3, 2, 1), ((3, 1), (3, 0), (0, 0))):
            sources = sum(VECTOR + register << 9 * at for at, register in enumerate((8, 16, 64)[:count]))
            yield [0xD3800000 | op << 16 | third_high << 14 | 32, sources | high * (op < 0x34) << 27]
    yield from ([0x80000000 | op << 23 | 4 << 16 | 8 << 8 | 12] for op in range(96))
    yield from ([0xB0000000 | op << 23 | 4 << 16 | 1] for op in range(29))
    yield from ([op << 25 | 4 << 17 | 8 << 9 | VECTOR + 12] for op in range(62))
    yield from ([0xE8001000 | op << 15, 2 | 4 << 8 | 1 << 16 | 128 << 24] for op in range(16))
    a, b, c = (VECTOR + register for register in (40, 80, 120))
    for op, sources in product(range(0x1C0, 0x380), (a | b << 9 | c << 18, a | b << 9, a | 8 << 9, 8 | 128 << 9, a)):
        yield [0xD0000000 | op << 16 | 4, sources]


def disassemble(tool, target):
    """A padding word follows each encoding, to serve as its literal if it takes one."""
    groups = []
    for words in encodings():
        for padded in (words, [*words, NOP]):
            groups.append("[" + " ".join(map(hex, struct.pack(f"<{len(padded)}I", *padded))) + "]")
    command = [tool, "-triple=amdgcn-amd-amdhsa", f"-mcpu={target}", "--disassemble"]
    lines = subprocess.run(command, input="\n".join(groups), capture_output=True, text=True).stdout.splitlines()
    samples = {}
    for line in map(str.strip, lines):
        if line and not line.startswith(".") and "/*" not in line and not re.search("_sdwa|_dpp", line):
            samples.setdefault(re.sub("_e32$|_e64$", "", line.split()[0]), line)
    return samples


found = {target: disassemble(sys.argv[1], target) for target in TARGETS}
rows = []
for name in sorted(set().union(*found.values())):
    targets = [target for target in TARGETS if name in found[target]]
    rows.append(f"{targets[-1]} {found[targets[-1]][name]}\n")
(Path(__file__).parents[1] / "tests" / "data" / "opcodes.txt").write_text("".join(rows))
