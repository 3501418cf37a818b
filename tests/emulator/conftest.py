from collections import defaultdict

import pytest
import torch
import triton
import triton.language as tl
from support import AMD_TARGETS

from laneprobe.session.session import Session
from laneprobe.session.settings import DEFAULT_STEP_LIMIT, Settings


class Card:
    """Compiles Triton kernels for a target, and runs them on the emulator in this process, with CPU tensors."""

    def __init__(self, target, folder):
        self.target, self.folder = target, folder

    def run(self, kernel, grid, *arguments, step_limit=DEFAULT_STEP_LIMIT, **options):
        """Gives the kernel's assembly."""
        settings = Settings("emulator", self.target, str(self.folder), ("MemoryAnalysis",), step_limit=step_limit)
        return self._launch(Session(settings), kernel, grid, arguments, options)

    def sanitize(self, kernel, grid, *arguments, uninitialized=False, **options):
        """Gives the faults."""
        session = Session(
            Settings("emulator", self.target, str(self.folder), ("Sanitize",), uninitialized=uninitialized)
        )
        faults = []
        session.stop_if_faulty = lambda results: faults.extend(results.faults)
        self._launch(session, kernel, grid, arguments, options)
        return faults

    def traffic(self, kernel, grid, *arguments, **options):
        """Gives what the cache model makes of the launch, and the kernel's assembly."""
        session, found = Session(Settings("emulator", self.target, str(self.folder), ("Performance",))), []
        session.recorder.results = lambda dispatch, analyzers, results: found.append(results.traffic)
        assembly = self._launch(session, kernel, grid, arguments, options)
        return *found, assembly

    def launcher(self, session, kernel, arguments, **options):
        """Gives a function of a grid and all of the kernel's arguments, and the assembly."""
        from laneprobe.frontends.triton.hooks import emulator_driver

        (driver := emulator_driver(session.engine.target)).install(session.settings)
        kernel.device_caches.clear()
        triton.compiler.compiler.max_shared_mem.cache_clear()
        compiled = kernel.warmup(*arguments, grid=(1,), **options)
        compiled._init_handles()
        launch = driver.launcher(session, compiled, None, {})

        def start(grid, *values):
            launch(*(*grid, 1, 1)[:3], 0, 0, None, None, None, None, *values)

        return start, compiled.asm.get("amdgcn") or compiled.asm["ptx"]

    def _launch(self, session, kernel, grid, arguments, options):
        start, assembly = self.launcher(session, kernel, arguments, **options)
        start(grid, *arguments, *(options[name] for name in kernel.arg_names[len(arguments) :]))
        return assembly


@triton.jit
def widen(x_ptr, out_ptr):
    tl.store(out_ptr + tl.arange(0, 256), tl.load(x_ptr + tl.arange(0, 256)).to(tl.float16))


@pytest.fixture(scope="session", autouse=True)
def plain_conversions(own_caches, tmp_path_factory):
    """Triton 3.6 keeps the fp8 conversions of the first target that needs any, and only gfx90a's compile for all."""
    if triton.__version__.startswith("3.6"):
        with triton.knobs.compilation.scope():
            triton.knobs.compilation.always_compile = True
            x, out = torch.zeros(256, dtype=torch.float8_e4m3fn), torch.zeros(256, dtype=torch.float16)
            Card("gfx90a", tmp_path_factory.mktemp("first")).run(widen, (1,), x, out)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Of each test that takes `card`, every third case runs again under the oldest Triton, on one target in turn.

    A test that is marked `triton` does so on all of them.
    """
    tests = defaultdict(lambda: defaultdict(list))
    for item in items:
        if item.path.parent.name == "emulator" and "card" in getattr(item, "fixturenames", ()):
            case = repr([value for name, value in item.callspec.params.items() if name != "card"])
            tests[item.function][case].append(item)
    for first, cases in enumerate(tests.values()):
        for turn, targets in enumerate([*cases.values()][::3], first):
            targets[turn % len(targets)].add_marker("triton")


@pytest.fixture(params=AMD_TARGETS)
def card(request, tmp_path):
    torch.manual_seed(0)
    return Card(request.param, tmp_path)


@pytest.fixture
def card_of(tmp_path):
    return lambda target: Card(target, tmp_path)
