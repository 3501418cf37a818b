"""`laneprobe.profile`, in processes of its own: it patches PyTorch and Triton, as other tests' fixtures do."""

import json
import re
import subprocess
import textwrap

import pytest
from support import PROGRAMS, PYTHON, laneprobe

import laneprobe as api
from laneprobe.cli.main import main


@pytest.mark.triton
@pytest.mark.parametrize("engine", ["emulator", pytest.param("gpu", marks=pytest.mark.gpu)])
def test_blocks_in_a_plain_process(engine, tmp_path):
    program = PROGRAMS / "blocks.py"
    done = subprocess.run([PYTHON, program, engine, tmp_path], capture_output=True, text=True, timeout=600)
    kinds = "card_" if engine == "gpu" else "emulator_"
    cases = re.findall(rf"^@(?:{kinds})?case\ndef (\w+)", program.read_text(), re.MULTILINE)
    assert done.stdout.splitlines() == [*(f"passed {name}" for name in cases), "ended"], done.stdout + done.stderr
    assert all(line.startswith("laneprobe: ") for line in done.stderr.splitlines()), done.stderr


NOTEBOOK = [
    "import sys, laneprobe; assert not {'torch', 'triton'} & sys.modules.keys()",
    """
    with laneprobe.profile(engine="emulator") as p:
        import torch, triton, triton.language as tl

        @triton.jit
        def spread(x_ptr, NOTE: tl.constexpr):
            tl.store(x_ptr + tl.arange(0, 256) * 32, 1.0)  # <script>alert(1)</script> & $x$ <img src=x>

        x = torch.zeros(8192, device="cuda")
        spread[(1,)](x, "<b>bold</b>")
        early = get_ipython().display_formatter.format(p)[0]
    assert x.sum() == 256 and x.device.type == "cpu"
    """,
    "p",
]
RUNNER = """
import json, sys
from IPython.core.interactiveshell import InteractiveShell

shell = InteractiveShell.instance()
for cell in json.loads(sys.argv[1]):
    (done := shell.run_cell(cell, store_history=True)).raise_error()
print("\\n" + json.dumps([shell.user_ns["early"], shell.display_formatter.format(done.result)[0]]))
"""


def test_a_notebook_that_has_imported_nothing_yet(tmp_path, monkeypatch):
    from html.parser import HTMLParser

    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    cells = json.dumps(list(map(textwrap.dedent, NOTEBOOK)))
    done = subprocess.run([PYTHON, "-c", RUNNER, cells], capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    early, shown = json.loads(done.stdout.splitlines()[-1])
    assert early == {"text/plain": "<unfinished laneprobe profile>"}
    assert "1 dispatch of 1 kernel, MemoryAnalysis, engine emulator, target gfx942" in shown["text/plain"]

    parser, tags, texts = HTMLParser(), set(), []
    parser.handle_starttag, parser.handle_data = lambda tag, attributes: tags.add(tag), texts.append
    parser.feed(shown["text/html"])
    assert tags == {"div", "p", "b", "table", "thead", "tbody", "tr", "th", "td", "code"}
    assert "tl.store(x_ptr + tl.arange(0, 256) * 32, 1.0)  # <script>alert(1)</script> & $x$ <img src=x>" in texts
    assert any(text.startswith("stride of 128 bytes.") for text in texts)
    assert {"spread [NOTE=<b>bold</b>, num_warps=4]", "256 cache lines", "8", "3.1%"} <= set(texts)


def test_under_the_command_a_block_is_refused(tmp_path):
    program = "import laneprobe\nwith laneprobe.emulate(), laneprobe.profile(): pass"
    done = laneprobe("--engine", "emulator", "--", PYTHON, "-c", program)
    assert done.returncode == 1 and "the laneprobe command already measures this process" in done.stderr


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"analyzers": "Memory"}, "unknown analyzer 'Memory'"),
        ({"analyzers": [int]}, "neither an analyzer's name"),
        ({"engine": "cpu"}, "engine must be"),
        ({"target": "sm_120"}, "cannot emulate"),
        ({"kernels": "("}, "not a regular expression"),
        ({"dispatches": 0}, "count from 1"),
        ({"filter_x": "3:1"}, "is empty"),
        ({"output": "/no/such/folder/p"}, "cannot write"),
    ],
)
def test_a_bad_argument_is_named_before_the_block_runs(options, cause):
    with pytest.raises(api.LaneprobeError, match=cause), api.profile(**options):
        pytest.fail("the block ran")


@pytest.mark.parametrize(
    ("argument", "value"),
    [("dispatches", 0), ("autotune", "best"), ("page_size", 33), ("step_limit", 0), ("filter_y", -1), ("range", "")],
)
def test_the_command_refuses_a_bad_flag_in_the_same_words(argument, value, capsys):
    with pytest.raises(api.LaneprobeError) as refusal, api.profile(**{argument: value}):
        pytest.fail("the block ran")
    assert main([f"--{argument.replace('_', '-')}={value}", "--", "true"]) == 2
    # Python 3.12 and later may list a flag's choices without quotes.
    assert capsys.readouterr().err.replace("'", "") == f"laneprobe: {refusal.value}\n".replace("'", "")
