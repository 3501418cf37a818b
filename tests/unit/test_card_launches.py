"""The host's side of launches on a card, with a stand-in for the driver. What the probes count is tested on a card."""

import ctypes
import runpy
import sys
from types import SimpleNamespace

import pytest
import torch
import triton
from support import PROGRAMS

import laneprobe
from laneprobe.cli.results import finish
from laneprobe.engines.nvidia import driver
from laneprobe.frontends import counting, probing
from laneprobe.frontends.modes import bare_launches
from laneprobe.frontends.python import inductor
from laneprobe.frontends.session import Session
from laneprobe.frontends.settings import Settings
from laneprobe.frontends.triton.probed import Launcher
from laneprobe.profiles.builder import Builder

sys.path.append(str(PROGRAMS))
import features

pytestmark = pytest.mark.triton

BARE, PROBED, CAPTURED_STREAM = 1, 2, 77


class Card:
    """Stands for the driver and for Triton's launcher. Each block of a kernel runs each site once."""

    def __init__(self):
        self.ran, self.graph, self.refuses_probes = [], [], False

    def __getattr__(self, name):
        if not name.startswith("cu"):
            raise AttributeError(name)
        return lambda *arguments: 0

    def __call__(self, x, y, z, stream, function, *rest):
        self.launch(x, y, z, stream, function, False, False, None, None, *rest)

    def launch(self, x, y, z, stream, function, *rest):
        if function == PROBED and self.refuses_probes:
            raise RuntimeError("too many resources requested for launch")
        self.ran.append((function, x))

    def cuMemHostGetDevicePointer_v2(self, result, host, flags):
        result._obj.value = host.value

    def cuStreamGetCaptureInfo_v2(self, stream, status, *_):
        status._obj.value = stream.value == CAPTURED_STREAM

    def cuLaunchKernel(self, *arguments):
        _, sums, count, adds = (ctypes.c_uint64.from_address(place).value for place in arguments[9][:4])
        posted, blocks = (ctypes.c_uint64 * (count + 1)).from_address(sums), self.ran[-1][1]

        def collect():
            totals = [*[blocks] * (count // 4), *[0] * (3 * count // 4), 1]
            posted[:] = [max(before * adds, 1) + total for before, total in zip(posted, totals, strict=True)]

        self.graph.append(collect) if arguments[8] and arguments[8].value == CAPTURED_STREAM else collect()


@pytest.fixture
def rig(compile_launch, monkeypatch, tmp_path):
    card, kernel = Card(), compile_launch(lambda: features.increment[(1,)](torch.zeros(256), BLOCK=256))
    utilities = SimpleNamespace(load_binary=lambda *_: (0, PROBED, 32, 0, 1024))
    monkeypatch.setattr(kernel, "n_regs", 16, raising=False)
    monkeypatch.setattr(triton.runtime.driver, "_active", SimpleNamespace(get_current_device=int, utils=utilities))
    monkeypatch.setattr(driver, "_library", lambda: card)
    monkeypatch.setattr(driver, "status_of", lambda name, *arguments: getattr(card, name)(*arguments) or 0)
    monkeypatch.setattr(probing.atexit, "register", lambda function: None)
    monkeypatch.delitem(sys.modules, "multiprocessing.util", raising=False)
    monkeypatch.setattr(counting, "SHARED_MEMORY", tmp_path)
    monkeypatch.setattr(counting, "_LAUNCH_WORDS", 1000)
    cards = probing.Cards(Session(Settings("nvidia", "sm_90", str(tmp_path), ("MemoryAnalysis",))))

    def launch(blocks, stream=0):
        card.launcher = getattr(card, "launcher", None) or Launcher(cards, kernel, card, {})
        card.launcher(blocks, 1, 1, stream, BARE, None, None, None, None)

    def profile(is_killed=False):
        if not is_killed:
            cards._finish()
        counting.collect_leftovers(tmp_path, ["MemoryAnalysis"])
        run = {"command": [], "exit_status": 0, "engine": "nvidia", "architecture": "sm_90", "filters": {}}
        finish(Builder(tmp_path / "profile"), tmp_path, run, {"MemoryAnalysis": None})
        return laneprobe.load(tmp_path / "profile")

    return SimpleNamespace(card=card, kernel=kernel, launch=launch, profile=profile)


def loads(profile):
    """Of each dispatch: its launches, and the executions of each instruction that reads."""
    return [
        (dispatch.count, one.executions // one.instructions)
        for dispatch in profile.dispatches()
        for one in profile.accesses(dispatch)
        if one.site.access_type == "read"
    ]


@pytest.mark.parametrize("is_killed", [False, True])
def test_every_launch_and_replay_reaches_the_profile(rig, is_killed):
    rig.launch(5, CAPTURED_STREAM)
    grids = [1 + launch * launch % 7 for launch in range(500)]
    for blocks in grids:
        rig.launch(blocks)
        rig.card.graph[0]()
    rig.launch(9, CAPTURED_STREAM)
    with rig.profile(is_killed) as profile:
        assert loads(profile) == [(500, 5 * 500), *((1, blocks) for blocks in grids)]
        assert [one.note for one in profile.omissions()] == [
            "it was captured into a CUDA graph that was never replayed"
        ]


def test_a_kernel_that_cannot_launch_with_probes_runs_bare_once_and_says_why(rig):
    rig.card.refuses_probes = True
    rig.launch(3)
    rig.card.refuses_probes = False
    rig.launch(4)
    assert rig.card.ran == [(BARE, 3), (PROBED, 4)]
    with rig.profile() as profile:
        assert loads(profile) == [(1, 4)] and "too many resources" in profile.omissions()[0].note


def test_trials_run_bare_and_leave_no_trace(rig):
    rig.launch(2)
    with bare_launches():
        rig.launch(3)
    assert rig.card.ran == [(PROBED, 2), (BARE, 3)]
    with rig.profile() as profile:
        assert len(list(profile.dispatches())) == 1


def test_a_generated_kernel_is_known_by_the_comment_above_it(rig, monkeypatch, tmp_path):
    module = SimpleNamespace(__name__="torch._inductor.async_compile", AsyncCompile=type("", (), {"triton": print}))
    monkeypatch.setattr(inductor, "_origins", {})
    inductor.attach(module)
    text = (
        "# Topologically Sorted Source Nodes: [y], Original ATen: [aten.neg]\n"
        "other = compiler.triton('other', 'pass')\n\n"
        "# Topologically Sorted Source Nodes: [x, x_1], Original ATen: [aten.add, aten.relu]\n"
        f"# Graph fragment:\nkernel = compiler.triton('kernel', '''\n{rig.kernel.src.fn.src}''')\n"
    )
    (tmp_path / "wrapper.py").write_text(text)
    runpy.run_path(str(tmp_path / "wrapper.py"), {"compiler": module.AsyncCompile()})
    rig.launch(1)
    with rig.profile() as profile:
        assert profile.accesses()[0].kernel.origin == (("aten.add", "aten.relu"), ("x", "x_1"))
