"""The host's side of launches on a GPU, with a stand-in for the driver. What the probes count is tested on a GPU."""

import atexit
import ctypes
import runpy
import sys
import time
from collections import Counter
from functools import partial
from itertools import count
from types import SimpleNamespace

import pytest
import torch
import triton
from support import PROGRAMS

import laneprobe
from laneprobe.drivers import cuda
from laneprobe.engines.nvidia import count_collector
from laneprobe.frontends.torch import inductor, origins
from laneprobe.frontends.triton.nvidia_launcher import CountersLauncher, NvidiaLauncher
from laneprobe.profiles.builder import ProfileBuilder
from laneprobe.run.raw_results import recover_results
from laneprobe.run.results import finish
from laneprobe.session.modes import uninstrumented_launches
from laneprobe.session.session import Session
from laneprobe.session.settings import Settings

sys.path.append(str(PROGRAMS))
import features

pytestmark = pytest.mark.triton

BARE, PROBED, CAPTURED_STREAM = 1, 2, 77


class Card:
    """Stands for the driver and for Triton's launcher. Each block of a kernel runs each site once."""

    global_scratch_size = launch_cooperative_grid = launch_pdl = 0

    def __init__(self):
        self.ran, self.graph, self.refuses_probes = [], [], False
        self.blocks_in_rows, self.collectors, self.addresses = Counter(), 0, count(1 << 30, 1 << 30)

    def __getattr__(self, name):
        if not name.startswith("cu"):
            raise AttributeError(name)
        return lambda *arguments: 0

    def __call__(self, x, y, z, stream, function, *rest):
        self.launch(x, y, z, stream, function, False, False, None, None, *rest)

    def launch(self, x, y, z, stream, function, cooperative, dependent, scratch, rows, *rest):
        if function == PROBED and self.refuses_probes:
            raise RuntimeError("too many resources requested for launch")
        self.ran.append((function, x))
        self.blocks_in_rows[rows] += x

    def cuMemAlloc_v2(self, result, size):
        result._obj.value = next(self.addresses)

    def cuMemHostGetDevicePointer_v2(self, result, host, flags):
        result._obj.value = host.value

    def cuStreamGetCaptureInfo_v2(self, stream, status, *_):
        status._obj.value = stream.value == CAPTURED_STREAM

    def cuLaunchKernel(self, *arguments):
        adds, *jobs = (ctypes.c_uint64 * (1 + 3 * arguments[2])).from_address(arguments[9][0])
        self.collectors += 1
        for rows, sites, sums in zip(jobs[::3], jobs[1::3], jobs[2::3], strict=True):
            posted, blocks = (ctypes.c_uint64 * (4 * sites + 1)).from_address(sums), self.blocks_in_rows.pop(rows, 0)
            collect = partial(post, posted, [*[blocks] * sites, *[0] * (3 * sites), 1], adds)
            self.graph.append(collect) if arguments[8] and arguments[8].value == CAPTURED_STREAM else collect()


def post(posted, totals, adds):
    posted[:] = [max(before * adds, 1) + total for before, total in zip(posted, totals, strict=True)]


@pytest.fixture
def rig(compile_launch, monkeypatch, tmp_path):
    monkeypatch.setenv("LANEPROBE_PROBE_ALL", "1")
    card, x = Card(), torch.zeros(256)
    kernel = compile_launch(lambda: features.increment[(1,)](x, BLOCK=256))
    utilities = SimpleNamespace(load_binary=lambda *_: (0, PROBED, 32, 0, 1024))
    monkeypatch.setattr(kernel, "n_regs", 16, raising=False)
    monkeypatch.setattr(triton.runtime.driver, "_active", SimpleNamespace(get_current_device=int, utils=utilities))
    monkeypatch.setattr(cuda, "_link", link := cuda.Link())
    link._library = card
    monkeypatch.setattr(cuda, "status_of", lambda name, *arguments: getattr(card, name)(*arguments) or 0)
    monkeypatch.setattr(atexit, "register", lambda function: None)
    monkeypatch.delitem(sys.modules, "multiprocessing.util", raising=False)
    monkeypatch.setattr(count_collector, "SHARED_MEMORY", tmp_path)
    monkeypatch.setattr(count_collector, "_LAUNCH_WORDS", 1000)
    cards = Session(Settings("nvidia", "sm_90", str(tmp_path), ("MemoryAnalysis",))).engine

    def launch(blocks, stream=0):
        card.launcher = getattr(card, "launcher", None) or NvidiaLauncher(cards.session, kernel, card, {})
        card.launcher(blocks, 1, 1, stream, BARE, None, None, None, None, x, 256)

    def profile(is_killed=False):
        with cards._lock:
            if not is_killed:
                cards._finish()
        recover_results(tmp_path, "nvidia", ["MemoryAnalysis"])
        run = {"command": [], "exit_status": 0, "engine": "nvidia", "architecture": "sm_90", "filters": {}}
        finish(ProfileBuilder(tmp_path / "profile"), tmp_path, run, {"MemoryAnalysis": None})
        return laneprobe.load(tmp_path / "profile")

    return SimpleNamespace(card=card, session=cards.session, kernel=kernel, launch=launch, profile=profile)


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


@pytest.mark.parametrize("is_killed", [False, True])
def test_a_busy_program_has_its_launches_collected_together_and_loses_none(rig, is_killed, monkeypatch):
    monkeypatch.setattr(count_collector, "_COLLECTED_SINGLY", 3)
    grids = [1 + launch * launch % 7 for launch in range(500)]
    for at, blocks in enumerate(grids):
        rig.launch(blocks, stream=9 * (at % 100 == 50))
    rig.card.refuses_probes = True
    with pytest.raises(RuntimeError):
        rig.launch(grids[0])
    deadline = time.monotonic() + 30
    while is_killed and rig.card.blocks_in_rows and time.monotonic() < deadline:
        time.sleep(0.05)
    with rig.profile(is_killed) as profile:
        assert loads(profile) == [(1, blocks) for blocks in grids]
        assert [omission.note[:15] for omission in profile.omissions()] == ["it did not run:"]
    assert rig.card.collectors < 250


def test_launches_are_still_counted_with_no_memory_for_a_backlog(rig, monkeypatch):
    monkeypatch.setattr(count_collector, "_COLLECTED_SINGLY", 2)
    rig.launch(1)
    rig.card.cuMemAlloc_v2 = lambda result, size: 2
    rig.launch(2)
    rig.launch(3)
    with rig.profile() as profile:
        assert loads(profile) == [(1, 1), (1, 2), (1, 3)]
    assert rig.card.collectors == 3


def test_a_direct_launch_passes_what_tritons_launcher_would(rig):
    from triton.backends.nvidia.driver import CudaLauncher

    seen, stock = [], object.__new__(CudaLauncher)
    names = "global_scratch_size global_scratch_align profile_scratch_size profile_scratch_align gsan_enabled"
    vars(stock).update(dict.fromkeys(names.split(), 0), launch_cooperative_grid="coop", launch_pdl="pdl")
    if "arg_annotations" in CudaLauncher.__init__.__code__.co_names:
        stock.arg_annotations, stock.kernel_signature = "annotations", "signature"
    stock.launch = lambda *arguments: seen.append(arguments)
    launcher = CountersLauncher(stock)
    launcher((4, 5, 6, 0), PROBED, ("packed", None, None, None, "x", "y"), 1234)
    launcher.direct((4, 5, 6, 0), PROBED, "packed")(1234, ("x", "y"))
    assert seen[0] == seen[1] and 1234 in seen[0]


def test_a_kernel_that_cannot_launch_with_probes_runs_uninstrumented_once_and_says_why(rig):
    rig.card.refuses_probes = True
    rig.launch(3)
    rig.card.refuses_probes = False
    rig.launch(4)
    assert rig.card.ran == [(BARE, 3), (PROBED, 4)]
    with rig.profile() as profile:
        assert loads(profile) == [(1, 4)] and "too many resources" in profile.omissions()[0].note


def test_trials_run_uninstrumented_and_leave_no_trace(rig):
    rig.launch(2)
    with uninstrumented_launches():
        rig.launch(3)
    assert rig.card.ran == [(PROBED, 2), (BARE, 3)]
    with rig.profile() as profile:
        assert len(list(profile.dispatches())) == 1


def test_a_generated_kernel_is_known_by_the_comment_above_it(rig, monkeypatch, tmp_path):
    module = SimpleNamespace(__name__="torch._inductor.async_compile", AsyncCompile=type("", (), {"triton": print}))
    monkeypatch.setattr(origins, "_kernels", {})
    inductor.attach(module)
    model = tmp_path / "model.py"
    model.write_text("# added since the graph was cached\nx = x.view(-1)\ny = torch.relu(x + 1)\n")
    listing = (
        f"# File: {model}:1 in forward, code: x = x.view(-1)\n"
        'view: "f32[8][1]cuda:0" = torch.ops.aten.reshape.default(arg0_1, [-1]);  arg0_1 = None\n'
        f"# File: {model}:2 in forward, code: y = torch.relu(x + 1)\n"
        'add: "f32[8][1]cuda:0" = torch.ops.aten.add.Tensor(view, 1)\n'
        "# No stacktrace found for following nodes\nneg = torch.ops.aten.neg.default(add)\n"
    )
    graph = type("", (), {"cache_key": "wrapper", "inductor_post_grad_graph_str": listing})
    graph.post_compile = lambda self: None
    inductor.attach(SimpleNamespace(__name__="torch._inductor.output_code", CompiledFxGraph=graph))
    nodes = {"add": "add.Tensor", "view": "reshape.default", "neg": "neg.default"}.items()
    fragment = "".join(f"#   %{name} : Tensor = call_function[target=torch.ops.aten.{op}]()\n" for name, op in nodes)
    text = (
        "# Topologically Sorted Source Nodes: [y], Original ATen: [aten.neg]\n"
        "other = compiler.triton('other', 'pass')\n\n"
        "# Topologically Sorted Source Nodes: [x, x_1], Original ATen: [aten.add, aten.relu]\n"
        f"# Graph fragment:\n{fragment}kernel = compiler.triton('kernel', '''\n{rig.kernel.src.fn.src}''')\n"
    )
    (tmp_path / "wrapper.py").write_text(text)
    runpy.run_path(str(tmp_path / "wrapper.py"), {"compiler": module.AsyncCompile()})
    # PyTorch makes the launcher while it loads the program.
    rig.card.launcher = NvidiaLauncher(rig.session, rig.kernel, rig.card, {})
    graph().post_compile()
    rig.launch(1)
    with rig.profile() as profile:
        access, lines = profile.accesses()[0], ((str(model), 3, 0), (str(model), 2, 0))
        assert access.kernel.origin == (("aten.add", "aten.relu"), ("x", "x_1"), lines)
        assert profile.source_line(access.kernel.authors_place(access.site.place).frame) == "y = torch.relu(x + 1)"
