"""What the command refuses, and what it passes through. These programs need no Triton."""

import json
import os
import pty
import signal
import subprocess
from pathlib import Path

import pytest
from support import LANEPROBE, PYTHON, laneprobe

from laneprobe.cli.options import parse
from laneprobe.cli.run import config_of
from laneprobe.measurements.sites import Frame, Location

FILES = {
    "bad.txt": b"a.py:1\n\nb.py:x\n",
    "comments.txt": b"# nothing\n",
    "binary.txt": b"\x89PNG\xff\x00",
    "list.json": b'{"exclude": "*.so"}',
    "kept.txt": b"kept",
    "mine.py": b"import laneprobe\nclass Mine(laneprobe.Analyzer): add = print",
}


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--frobnicate"], "unknown option --frobnicate"),
        (["stray"], "unexpected argument 'stray'"),
        (["-a", "Nonsense"], "unknown analyzer 'Nonsense'"),
        (["-a", " , "], "-a needs the name of an analyzer"),
        (
            ["-a", "libMemoryAnalysis64.so"],
            "an Omniprobe handler, which cannot be loaded; write it in Python: see docs/",
        ),
        (["-a", "missing.py"], "cannot read the analyzer missing.py: No such file"),
        (["-a", "./comments.txt"], "defines no subclass of laneprobe.Analyzer"),
        (["-a", "./bad.txt"], "the analyzer ./bad.txt failed"),
        (["-a", "Heatmap,mine.py", "-l", "mine.py"], "would overwrite an input"),
        (["--page-size", "1000"], "--page-size needs a power of two"),
        (["--page-size", "16"], "from 32 to 1024G"),
        (["--page-size", "0.5M"], "not '0.5M'"),
        (["-a", "Heatmap", "-l", "new.parquet"], "Parquet holds a trace"),
        (["-a", "AddressLogger", "-t", "parquet"], "-t parquet needs a file"),
        (["-k", "(open"], "--kernels '(open' is not a regular expression"),
        (["-d", "2x"], "--dispatches '2x': expected all, random, or launches"),
        (["-o", "new.json", "-l", "kept.txt"], "a profile is SQLite, so new.json needs another ending"),
        (["-o", "new.CSV", "-t", "json"], "a profile is SQLite, so new.CSV needs another ending"),
        (["-t", "xml"], "invalid choice: 'xml'"),
        (["--target", "gfx908"], "unknown target 'gfx908'"),
        (["--target", "sm_120"], "cannot emulate the target 'sm_120'"),
        (["--target", "gfx942", "--engine", "gpu"], "cannot go with --engine gpu"),
        (["--engine", "gpu"], "no GPU was found"),
        (["--step-limit", "0"], "--step-limit needs a whole number"),
        (["--filter-x", "4:4"], "the range 4:4 is empty"),
        (["--filter-y=-1"], "--filter-y '-1': expected a number"),
        (["--instrumentation-scope", "a.py:1,,2"], "expected a number N or a range N:M, not ''"),
        (["--instrumentation-scope", "a.py:0"], "0 is out of range"),
        (["--instrumentation-scope", "a.py:1:2:3"], "not '1:2:3'"),
        (["--instrumentation-scope", " ; "], "is empty"),
        (["--instrumentation-scope", "a.py:1\n2"], "not '1\\n2'"),
        (["--instrumentation-scope-file", "missing.txt"], "cannot read the scope file missing.txt: No such file"),
        (["--instrumentation-scope-file", "bad.txt"], "bad.txt, line 3: expected a number"),
        (["--instrumentation-scope-file", "comments.txt"], "holds no entry"),
        (["--instrumentation-scope-file", "binary.txt"], "is not UTF-8 text"),
        (["--library-filter", "bad.txt"], "is not JSON"),
        (["--library-filter", "list.json"], "exclude in the library filter list.json must be a list"),
        (["-o", "missing/profile"], "cannot write -o missing/profile: No such file"),
        (["-l", "."], "cannot write -l .: it is a folder"),
        (["-l", "kept.txt/report"], "Not a directory"),
        (["-o", "/proc/profile"], "cannot write -o /proc/profile"),
        (["-o", "kept.txt", "-l", "./kept.txt"], "-o and -l both name"),
        (["-l", "kept.txt", "-k", "["], "is not a regular expression"),
        (["-l", "kept.txt", "--", "cat", "kept.txt"], "would overwrite an input"),
        (["--", "no-such-program"], "'no-such-program': command not found"),
        (["--"], "no program to run"),
    ],
)
def test_bad_input_is_refused_in_one_line_before_the_program_starts(tmp_path, flags, cause):
    for name, content in FILES.items():
        (tmp_path / name).write_bytes(content)
    command = [] if "--" in flags else ["--", "touch", "started"]
    done = laneprobe(*flags, *command, cwd=tmp_path, env={"CUDA_VISIBLE_DEVICES": ""})
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert done.stderr.startswith("laneprobe: ") and cause in done.stderr
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == FILES


def settings_of(*flags):
    return json.loads(laneprobe(*flags, "-l", os.devnull, "--", "printenv", "LANEPROBE_SETTINGS").stdout)


@pytest.mark.parametrize("size", ["65,536", "64k", " 64 KiB", "64KB", "0x10000"])
def test_page_sizes_as_people_type_them(size):
    assert settings_of("-a", "Heatmap", "--page-size", size)["page_size"] == 65536


@pytest.mark.parametrize(
    "words",
    [["heatmap", ",", "MEMORYANALYSIS"], ["Heatmap;MemoryAnalysis,"], ["Heatmap", "-a", "MemoryAnalysis heatmap"]],
)
def test_lists_of_analyzers_as_people_type_them(words):
    assert settings_of("-a", *words)["analyzers"] == ["Heatmap", "MemoryAnalysis"]


@pytest.mark.parametrize("flag", ["--uninitialized", "--stop-at-fault"])
def test_a_flag_that_implies_sanitize_needs_no_other_analyzer(flag):
    assert settings_of("-a", "", flag)["analyzers"] == ["Sanitize"]


def scope_of(*flags):
    return config_of(parse("run", [*map(str, flags), "--", "true"])).settings("emulator", "gfx942", Path()).selection


@pytest.mark.parametrize(
    ("scope", "inside", "outside"),
    [
        ("k.py", ["/a/k.py:1", "k.py:9"], ["/a/kk.py:1", "/k.py/b.py:1"]),
        ("./a/k.py:3,7:9", ["/x/a/k.py:3", "/a/k.py:8"], ["/a/k.py:9", "/ba/k.py:3"]),
        ("/a/k.py; :42", ["/a/k.py:1", "/other.py:42"], ["/x/a/k.py:1"]),
    ],
)
def test_what_a_scope_covers(scope, inside, outside):
    selection = scope_of("--instrumentation-scope", scope)
    frames = {place: Frame(place.split(":")[0], int(place.split(":")[1]), 0) for place in inside + outside}
    assert [
        place for place, frame in frames.items() if selection.covers(Location((Frame("/lib.py", 1, 0), frame)))
    ] == inside


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_scope_files_as_editors_save_them(tmp_path, encoding, newline):
    text = "my ü.py:3, 7 : 9 \n\n \t\n# a comment\n\t:42  # another\nlast.py"
    (tmp_path / "scope").write_bytes(text.replace("\n", newline).encode(encoding))
    assert scope_of("--instrumentation-scope-file", tmp_path / "scope") == scope_of(
        "--instrumentation-scope", "my ü.py:3,7:9;:42;last.py"
    )


def test_scope_variables_stand_in_for_the_flags(monkeypatch):
    expected = scope_of("--instrumentation-scope", "k.py:3")
    monkeypatch.setenv("INSTRUMENTATION_SCOPE", "k.py:3")
    assert scope_of() == expected != scope_of("--instrumentation-scope", "k.py:4")


@pytest.mark.no_fork
def test_arguments_stdin_and_exit_status_pass_through():
    code = "import json, sys; print(json.dumps([sys.argv[1:], sys.stdin.read()])); sys.exit(42)"
    arguments = ["-a", "--", "", "two words", "$HOME;*"]
    done = laneprobe("-a", "memoryanalysis", "-t", "json", "--", PYTHON, "-c", code, *arguments, input="typed")
    assert (done.returncode, json.loads(done.stdout)) == (42, [arguments, "typed"])
    assert "launched no kernel" in done.stderr


@pytest.mark.no_fork
def test_the_program_starts_with_no_signal_blocked_or_newly_ignored():
    command = ["grep", "-E", "Sig(Blk|Ign)", "/proc/self/status"]
    assert laneprobe("-l", os.devnull, "--", *command).stdout == subprocess.check_output(command, text=True)


WAITS = "import signal, sys, time\n{}\nprint('ready', flush=True)\ntime.sleep(60)"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1])
@pytest.mark.parametrize("handled", [False, True])
def test_signals_reach_the_program_and_its_end_is_ours(number, handled):
    handler = f"signal.signal({number:d}, {'lambda *_: sys.exit(5)' if handled else 'signal.SIG_DFL'})"
    with subprocess.Popen(
        [*LANEPROBE, "-i", "--", PYTHON, "-c", WAITS.format(handler)], stdout=subprocess.PIPE, text=True
    ) as process:
        assert process.stdout.readline() == "ready\n"
        process.send_signal(number)
        assert "laneprobe measured 0 dispatches" in process.stdout.read()
    assert process.returncode == (5 if handled else -number)


def test_ctrl_c_at_a_terminal_reaches_the_program_once():
    counts = "import signal as s; s.pthread_sigmask(s.SIG_BLOCK, {2}); print('ready'); s.sigwait({2});"
    counts += "print('again', s.sigtimedwait({2}, 1))"
    child, terminal = pty.fork()
    if child == 0:
        os.execv(PYTHON, [*LANEPROBE, "--", PYTHON, "-c", counts])
    seen = b""
    while b"ready" not in seen:
        seen += os.read(terminal, 1024)
    os.write(terminal, b"\x03")
    while b"endNs" not in seen:
        seen += os.read(terminal, 1024)
    assert b"again None" in seen
    assert os.waitpid(child, 0)[1] == 0


def test_env_dump_prints_what_the_program_gets():
    done = laneprobe("-e", "-l", os.devnull, "--", "printenv", "LANEPROBE_SETTINGS")
    assert f"LANEPROBE_SETTINGS='{done.stdout.strip()}'\n" in done.stderr and "PYTHONPATH=" in done.stderr


def test_a_library_filter_is_accepted_and_explained(tmp_path):
    (tmp_path / "filter.json").write_text('{"exclude": ["/opt/rocm/**"]}')
    done = laneprobe("-i", "--library-filter", tmp_path / "filter.json", "--", PYTHON, "-c", "")
    assert done.returncode == 0 and "no effect on Triton kernels" in done.stderr


def test_a_report_that_cannot_be_written_fails_and_the_profile_is_still_saved(tmp_path):
    done = laneprobe("-i", "-l", "/dev/full", "-o", tmp_path / "saved", "--", "true")
    assert done.returncode == 1 and "cannot write /dev/full: No space left on device" in done.stderr
    assert laneprobe("report", tmp_path / "saved").returncode == 0
