"""Records what Compute Sanitizer says of each kernel of tests/cuda/programs/synchronisation.cu. It needs a GPU.

python scripts/record_compute_sanitizer.py > tests/data/compute-sanitizer.h200.csv
"""

import csv
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

SOURCE = Path(__file__).parents[1] / "tests/cuda/programs/synchronisation.cu"
TOOLS = "racecheck", "synccheck"


def reported_lines(program: Path, kernel: str, tool: str) -> str:
    """The lines of kernels that the tool names. Each kernel has its own process, as an error can end the program."""
    command = ["compute-sanitizer", "--tool", tool, "--show-backtrace", "device", str(program)]
    output = subprocess.run(command, env=os.environ | {"CASE": kernel}, capture_output=True, text=True).stdout
    if not (summary := re.search(r"SUMMARY: (\d+)", output)):
        sys.exit(f"{tool} gave no summary for {kernel}:\n{output}")
    lines = sorted({int(line) for line in re.findall(rf"{SOURCE.name}:(\d+)", output)})
    if bool(lines) != bool(int(summary[1])):
        sys.exit(f"{tool} named no line for {kernel}:\n{output}")
    return " ".join(map(str, lines))


def main() -> None:
    kernels = re.findall(r"\bRUN\((?!kernel)(\w+),", SOURCE.read_text())
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(4) as pool:
        program = Path(folder, "program")
        subprocess.run(["nvcc", "-O2", "-lineinfo", "-arch=sm_90", SOURCE, "-o", program], check=True)
        columns = [pool.map(partial(reported_lines, program, tool=tool), kernels) for tool in TOOLS]
        csv.writer(sys.stdout, lineterminator="\n").writerows(
            [("kernel", *TOOLS), *zip(kernels, *columns, strict=True)]
        )


if __name__ == "__main__":
    main()
