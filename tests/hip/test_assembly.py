"""A code object that was written in assembly, under the real command."""

import re
import subprocess
from pathlib import Path

import hip_programs
import hipcc
from hip_modules import assembled
from support import ANALYZERS, laneprobe, measure


def test_every_report_shows_addresses(tmp_path):
    module, source = assembled(tmp_path), Path(__file__).with_name("programs") / "assembly.c"
    subprocess.run([hipcc.tool("clang"), source, *hip_programs.linking(), "-o", tmp_path / "app"], check=True)
    listing = subprocess.run([hipcc.tool("llvm-objdump"), "-d", module], capture_output=True, text=True).stdout
    second = listing.partition("<second>:")[2]
    entry = re.search(r"// 0+(\w+):", second)[1]
    entry, near, far, _ = (f"0x{at.lower()}" for at in (entry, *re.findall(r"global_.*// 0+(\w+):", second)))
    command = "-t", "json", "--", tmp_path / "app", module
    done = measure(tmp_path, [*ANALYZERS, "Sanitize"], *command, status=1)
    assert [(one["source_file"], one["line"]) for one in done.records["Sanitize"][0]["faults"]] == [(far, 0)]
    assert {one["source_file"] for one in done.records["MemoryAnalysis"][0]["accesses"]} == {near}
    assert done.records["BasicBlockAnalysis"][0]["basic_blocks"][0]["source_file"] == entry
    assert done.records["AddressLogger"][0]["source_file"] == near
    text = laneprobe("report", done.profile, "-v").stdout
    assert f'"second",{near},1,' in text and "; 1 access, in block" in text
    assert f"{far}: out-of-bounds in second" in text and f"in block 0, at {entry}\n" in text
    assert not re.search(r"0x\w+:\d|no line information", text)
