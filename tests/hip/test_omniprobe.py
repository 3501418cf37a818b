"""`laneprobe omniprobe`: what scripts that were written for Omniprobe look for, on a HIP program."""

import csv
import json
import shlex
import subprocess
import sys
from collections import Counter
from pathlib import Path

import hip_programs
import hipcc
import pytest
from support import laneprobe, line_of

from laneprobe import load
from laneprobe.cli.main import main

SOURCE = Path(__file__).with_name("programs") / "two_kernels.hip"
STRIDED, IN_A_ROW, BANKED = (line_of(SOURCE, mark) for mark in ("// every other", "// in a row", "// two lanes"))


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    def build(folder):
        flags = "-nogpuinc", "-nogpulib", "-O2", "-g", "--offload-arch=gfx942", "-no-hip-rt", *hip_programs.linking()
        subprocess.run([hipcc.tool("clang++"), SOURCE, *flags, "-o", folder / "program"], check=True)

    return hip_programs.built_together(tmp_path_factory, "two_kernels", build) / "program"


@pytest.fixture
def omniprobe(program, tmp_path):
    def run(flags):
        done = laneprobe("omniprobe", *shlex.split(flags), "--", program, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        return done

    return run


def objects(text):
    return [json.loads(line) for line in text.splitlines()]


def test_text_has_each_dispatch_in_omniprobes_words(omniprobe):
    done = omniprobe("-i -a MemoryAnalysis Heatmap BasicBlockAnalysis -c cache -d 2")
    strided, banked = done.stdout.split("Memory analysis for ")[1:]
    # Each of 8 waves reads 64 words from 512 bytes.
    entry = [
        "=== L2 cache line use report ======================",
        f"{SOURCE}:{STRIDED}:15",
        "  int value = data[2 * at];  // every other word",
        "              ^",
        '\tread of 4 bytes at IR level (4 bytes at ISA level: "global_load_dword")',
        "\texecuted 8 times, 16 cache lines needed, 32 cache lines used",
        "=== End of L2 cache line use report ===============",
    ]
    assert "\n".join(entry) in strided and "No bank conflicts found" in strided
    assert "memory heatmap report(strided[3])\n\tpage size = 1048576\n\tpage[0x" in strided
    assert "] 1024 accesses\nKernel: strided\nDispatch: 3\nbasic_block_id,source_file," in strided
    assert strided.rstrip().endswith(",8,512")
    assert "No excess cache lines used for global memory accesses" in banked
    assert "\twrite of 4 bytes at IR level\n\texecuted 1 times, 2 bank conflicts in total\n" in banked
    assert "\nFound instrumented alternative for banked (dispatch 4, kernel dispatch 2)\n" in done.stderr


def test_a_scope_is_never_taken_for_a_clean_kernel(omniprobe):
    done = omniprobe(f"-i -a MemoryAnalysis -d 1 -v --instrumentation-scope two_kernels.hip:{IN_A_ROW}")
    assert "executed 8 times, 16 cache lines needed, 16 cache lines used" in done.stdout
    assert done.stdout.count("executed") == 1 and "No bank conflicts" not in done.stdout
    assert "Some accesses were not counted, and the others are clean" in done.stdout
    assert f"Instrumentation scope active: two_kernels.hip:{IN_A_ROW}\n" in done.stderr


def test_json_is_one_array_with_the_fields_of_old_and_new_versions(omniprobe, tmp_path):
    omniprobe("-a MemoryAnalysis BasicBlockAnalysis -i -t json -o new/out.json -d 2,4- -k ''")
    records = json.loads((tmp_path / "new/out.json").read_text())
    memory, blocks = records[::2], records[1::2]
    chosen = [(record["kernel"], record["kernel_dispatch"]) for record in memory]
    assert chosen == [(kernel, number) for number in (2, 4, 5) for kernel in ("strided", "banked")]
    assert {"version", "timestamp", "gpu_info"} <= memory[0]["metadata"].keys()
    (flat,) = (access for access in memory[0]["accesses"] if access["excess_cache_lines"])
    assert (flat["line"], flat["excess_cache_lines"], flat["ir_bytes"]) == (STRIDED, 16, 4)
    nested = {
        access["source_location"]["line"]: access["access_info"]
        for record, part in zip(memory, ("cache_analysis", "bank_conflicts"), strict=False)
        for access in record["kernel_analysis"][part]["accesses"]
    }
    assert nested[STRIDED]["cache_lines"] == {"needed": 16, "used": 32} and nested[BANKED]["total_conflicts"] == 2
    (block,) = blocks[0]["basic_blocks"]
    assert (block["basic_block_id"], block["wave_visits"], block["wave_count"], block["active_lanes"]) == (0, 8, 8, 512)
    assert block["p50"] is None


def test_the_default_is_a_heatmap_and_json_gets_a_file_of_its_own(omniprobe, tmp_path):
    assert omniprobe("-i -t JSON -k banked -d 1::4").stdout == ""
    (file,) = tmp_path.glob("results_????-??-??_??????.json")
    seen = [
        (row["kernel_dispatch"], row["page_size"], row["pages"][0]["accesses"]) for row in objects(file.read_text())
    ]
    assert seen == [(1, 1 << 20, 64), (5, 1 << 20, 64)]


def test_without_instrumenting_every_dispatch_is_timed(omniprobe):
    done = omniprobe("-i --no-instrumented -a Heatmap -k banked -o unused.json")
    header, *rows = csv.reader(done.stdout.splitlines())
    assert (
        header == ["kernel", "dispatch", "startNs", "endNs"] and [row[0] for row in rows] == ["strided", "banked"] * 5
    )
    assert "add it for -a and -k" in done.stderr and "-o unused.json is not written" in done.stderr


def test_logs_have_the_chosen_blocks_and_the_load_of_the_block_size(omniprobe, tmp_path):
    flags = "-i -a AddressLogger BasicBlockLogger -d 3 -k strided --filter-x 1:3 --filter-y 1 --save-profile saved"
    rows = objects(omniprobe(flags).stdout)
    accesses = [row for row in rows if row["user_type"] == 0]
    assert Counter((row["block_idx_x"], row["block_idx_y"]) for row in accesses) == {(1, 1): 3, (2, 1): 3}
    first = [(row["op_type"], row["access_size"], len(row["addresses"])) for row in accesses if row["block_idx_x"] == 1]
    assert first == [("read", 4, 1), ("read", 4, 64), ("write", 4, 64)]
    assert [row["basic_block_id"] for row in rows if row["user_type"] == 2] == [0, 0]
    assert {row["kernel_dispatch"] for row in rows} == {3}
    with load(tmp_path / "saved") as profile:
        assert sum(map(len, profile.trace())) == len(rows)


def test_an_empty_range_of_blocks_runs_and_logs_nothing(omniprobe, tmp_path):
    done = omniprobe("-i -a AddressLogger --filter-x 3:3 -l log.json")
    (header,) = (tmp_path / "log.json").read_text().splitlines()
    assert header.startswith("ADDRESS_MESSAGE,timestamp,") and "no block of its grid passes" in done.stderr


def test_a_link_with_the_old_name_dumps_the_variables_and_runs_nothing(tmp_path):
    (link := tmp_path / "omniprobe").symlink_to(Path(sys.executable).with_name("laneprobe"))
    done = subprocess.run([link, "-e", "-i", "--", "touch", tmp_path / "ran"], capture_output=True, text=True)
    variables = dict(word.split("=", 1) for word in shlex.split(done.stdout))
    assert json.loads(variables["LANEPROBE_SETTINGS"])["analyzers"] == ["Heatmap"]
    assert done.returncode == 0 and not (tmp_path / "ran").exists()


def test_kernels_that_could_not_be_measured_are_listed_as_omniprobes_api_reads_them(program):
    """The program was not built with `laneprobe cc`, which a GPU needs."""
    done = laneprobe("omniprobe", "-i", "--", program, env={"LANEPROBE_EMULATED_CARD": "gfx942"})
    listed = "2 kernel(s) ran uninstrumented because no instrumented clone was found:\n"
    listed += "  strided (5 dispatches)\n  banked (5 dispatches)\n"
    assert listed in done.stderr and "Found instrumented" not in done.stderr and done.stdout == ""


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("-i -a Performance", "Omniprobe has no report for Performance"),
        ("-i -d 0", "count from 1"),
        ("-i --filter-x 4:3", "is empty"),
        ("-t html", "invalid choice"),
    ],
)
def test_bad_input_is_refused_in_one_line(flags, cause, capsys):
    assert main(["omniprobe", *flags.split(), "--", "true"]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line


def test_the_plain_command_takes_a_list_and_writes_a_report_into_a_json_file(program, tmp_path):
    done = laneprobe("-i", "-k", "banked", "-d", "[2, 4-5]", "-o", "out.json", "--", program, cwd=tmp_path)
    assert [row["dispatch_id"] for row in objects((tmp_path / "out.json").read_text())] == [4, 8, 10]
    assert done.returncode == 0 and "out.json gets the report" in done.stderr
