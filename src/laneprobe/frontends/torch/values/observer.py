"""Builds and starts `c/observer.cpp`, answers its questions, and records what comes of its records."""

import atexit
import ctypes
import os
import re
import sys
import threading
from array import array
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from ctypes import byref, c_char_p, c_uint64, c_void_p, py_object
from functools import cache, cached_property, partial
from pathlib import Path
from types import CodeType
from typing import Any

import torch

from laneprobe.cores import usable_cores
from laneprobe.engines.registry import ENGINES
from laneprobe.errors import LaneprobeError, StoppedAtFault, cause_of, say
from laneprobe.frontends.patches import on_leaving, patch
from laneprobe.frontends.ranges.watch import Watch
from laneprobe.frontends.torch import outputs
from laneprobe.frontends.torch.operator_reads import reads_of
from laneprobe.frontends.torch.unwritten import UnwrittenReads
from laneprobe.frontends.torch.values import gpus, records, stacks
from laneprobe.frontends.torch.values.histories import History
from laneprobe.frontends.torch.values.lineage import Lineage
from laneprobe.frontends.torch.values.link import Link
from laneprobe.frontends.torch.values.operators import Rule, rules_of
from laneprobe.frontends.torch.values.origin import Fate, Origin
from laneprobe.measurements.checks import Check, CheckName
from laneprobe.measurements.faults import Fault
from laneprobe.session.modes import uninstrumented_listeners
from laneprobe.session.session import Session
from laneprobe.session.settings import Settings
from laneprobe.toolchain.compiler import library_path, load_c

_SOURCE = Path(__file__).parent / "c" / "observer.cpp"
_UNINSTRUMENTED, _ON_HOST = 2, 4
"""Reasons to pause a thread, beside that of `c/python.h`."""
_CHECK: CheckName = "operation-values"
_CHECKED, _LIMITS = 0, {1: "outside CUDA graphs", 2: "where a scan could be queued"}
"""The values of `Coverage` in `c/scanner.h`."""


def install(settings: Settings) -> None:
    try:
        observer = Observer(settings, _library_beside_others(settings))
    except LaneprobeError as error:
        session = Session(settings)
        checks = [Check(_CHECK), *[Check("unwritten-outputs")] * settings.uninitialized]
        obstacle = f"it needs a C++ compiler such as g++, and {error}"
        session.recorder.host_checks([check._replace(obstacle=obstacle) for check in checks])
        session.close()
        return
    patch(Link, "observer", observer)
    on_leaving(observer.close)
    atexit.register(observer.close)


def _library_beside_others(settings: Settings) -> ctypes.PyDLL:
    """The program has to wait for a first build, so the engine's own C is compiled meanwhile."""
    folder = settings.cache_folder("native")
    if library_path(_SOURCE, folder, _options()).exists() or usable_cores() == 1:
        return _library(folder)
    with ThreadPoolExecutor(usable_cores() - 1) as builders:
        # Whoever needs one that fails meets the same error.
        for build in ENGINES[settings.engine].load().builds_for_sanitize(settings.cache_folder("emulator")):
            builders.submit(build)
        return _library(folder)


def _options() -> list[str]:
    folder = Path(torch.__file__).resolve().parent
    return [
        *("-O1", "-std=c++20", "-DNDEBUG", "-fvisibility=hidden", "-isystem", str(folder / "include")),
        f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}",
        # This only makes each version of PyTorch a build of its own.
        f"-DBUILT_FOR={torch.__version__}-{torch.version.git_version}",
        *("-Wl,--no-as-needed", f"-L{folder / 'lib'}", "-ltorch_cpu", "-ltorch_python", "-lc10", "-lstdc++"),
    ]


@cache
def _library(cache_folder: Path) -> ctypes.PyDLL:
    """The observer, built against the program's own PyTorch. Its calls are too short to be worth releasing the GIL."""
    library = ctypes.PyDLL(load_c(_SOURCE, cache_folder, _options())._name)
    library.laneprobe_next_record.restype = c_char_p
    library.laneprobe_history.restype, library.laneprobe_history.argtypes = c_void_p, [c_void_p]
    library.laneprobe_read_layouts.restype = library.laneprobe_note_tensors.restype = py_object
    library.laneprobe_read_layouts.argtypes = [py_object, py_object]
    library.laneprobe_note_tensors.argtypes = [py_object, py_object, c_char_p, c_uint64]
    return library


def _answer(observer: "Observer", question: str, *arguments: object) -> int:
    """The one way from C++ into Python. `torch.compile` is told to leave it alone, and all that it calls."""
    try:
        return int(getattr(observer, question)(*arguments) or 0)
    except Exception as error:
        observer.give_up(error)
        return -1


class Observer:
    def __init__(self, settings: Settings, library: ctypes.PyDLL) -> None:
        self._settings, self._library, self._watch = settings, library, Watch(settings)
        self._is_on_gpus, self._is_open = not settings.is_emulated, True
        self._unwritten = UnwrittenReads(stacks.current_location, settings.is_emulated)
        self.read_by_host = self._unwritten.read_by_host
        self.read_layouts: Callable[..., bytes] = partial(library.laneprobe_read_layouts, torch.Tensor)
        self.note_tensors: Callable[..., bytes] = partial(library.laneprobe_note_tensors, torch.Tensor)
        self._ranges: dict[tuple[str, ...], int] = {(): 0}
        self._devices: set[int] = set()
        self._start()
        os.register_at_fork(after_in_child=self._start)
        frames = torch._C._dynamo.eval_frame
        skipping = frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.SKIP)
        frames.set_code_exec_strategy(_answer.__code__, skipping)
        self._pause = partial(library.laneprobe_pause, _UNINSTRUMENTED)
        uninstrumented_listeners.append(self._pause)
        self.pause_on_host: Callable[[bool], int] = partial(library.laneprobe_pause, _ON_HOST)
        """On the emulator, where all tensors are the CPU's. It gives the state before."""
        entry = py_object(partial(_answer, self))
        flags = byref(self._watch.matters), byref(outputs.is_any_watched)
        library.laneprobe_open(entry, self._is_on_gpus, *flags, settings.stop_at_fault)

    def _start(self) -> None:
        self._lock, self._lineage = threading.RLock(), Lineage(self._report)
        self._devices.clear()
        self._reported: set[int] = set()
        self._stop: StoppedAtFault | None = None
        self._coverages: set[int] = set()

    @cached_property
    def _own_session(self) -> Session:
        return Session(self._settings, self._watch)

    @property
    def _session(self) -> Session:
        return Link.session or self._own_session

    # What c/observer.cpp asks.

    def rules(self, operator: str) -> Rule:
        pattern, name = self._settings.kernels, operator.replace("::", ".")
        return rules_of(operator) | Rule.FILTERED_OUT * bool(pattern and not re.search(pattern, name))

    def frame_role(self, code: CodeType) -> stacks.Role:
        return stacks.role_of(code)

    def ranges(self) -> int:
        """A number for the thread's ranges, or -1 if they are not captured."""
        ranges, left_out = self._watch.position()
        with self._lock:
            return -1 if left_out else self._ranges.setdefault(ranges, len(self._ranges))

    def before(self, operator: str, overload: str, arguments: list[Any]) -> bool:
        return self._unwritten.before(reads_of(operator, overload), arguments)

    def after(self, results: list[Any]) -> None:
        self._unwritten.after(results)

    def prepare(self, device: int) -> None:
        try:
            gpu = _prepared(self._library, device)
        except (LaneprobeError, OSError, AttributeError, ImportError) as error:
            say(f"PyTorch's operations on GPU {device} are not checked: {cause_of(error)}")
            self._session.recorder.host_checks([Check(_CHECK, obstacle=cause_of(error))])
        else:
            self._devices.add(device)
            self._library.laneprobe_add_gpu(device, byref(gpu))

    def state_coverage(self, coverage: int) -> None:
        """Called after the first operation that was checked, and after the first that was not, for each reason."""
        self._coverages.add(coverage)
        if _CHECKED in self._coverages:
            limits = (limit for reason, limit in _LIMITS.items() if reason in self._coverages)
            self._session.recorder.host_checks([Check(_CHECK, " and ".join(limits) or None)])
        # The processes that `multiprocessing` forks do not run `atexit`.
        if children := sys.modules.get("multiprocessing.util"):
            children.Finalize(None, self.close, exitpriority=0)

    def wait(self, device: int) -> None:
        with suppress(RuntimeError):
            torch.cuda.current_stream(device).synchronize()
        self.poll()

    def poll(self) -> None:
        with self._lock:
            self._take_records()
            stop, self._stop = self._stop, None
        if stop:
            raise stop.with_traceback(None)

    # What the Triton frontend tells.

    def history_of(self, storage: Any) -> History:
        """It lasts as long as the storage."""
        return History.from_address(self._library.laneprobe_history(storage._cdata))

    def note_launch(self, dispatch: int, given: Sequence[Any], written: Sequence[Any]) -> None:
        """Notes the storages of a checked launch."""
        addresses = array("Q", [storage._cdata for storage in (*given, *written)])
        self._library.laneprobe_note_launch(c_uint64(dispatch), addresses.tobytes(), len(addresses), len(given))

    def own_faults(self, dispatch: int, faults: Sequence[Fault]) -> Sequence[Fault]:
        """The faults of a launch that has ended, and with it the scans before it."""
        with self._lock:
            self._take_records()
            own = list(self._lineage.own_faults(dispatch, faults))
            # The engine is about to stop the program, and the session has the message.
            self._stop = None
        return own

    def _take_records(self) -> None:
        while text := self._library.laneprobe_next_record():
            self._lineage.add(records.parsed(text))

    def _report(self, origin: Origin, fate: Fate) -> None:
        """Records an origin. A call that gave both NaNs and infinities, or gave them in many tensors, is one fault."""
        record, fault = origin.record, origin.fault(fate)
        if record.number in self._reported or not self._settings.selection.covers_any(fault.locations):
            return
        self._reported.add(record.number)
        try:
            self._session.host_faults(fault.call.name, [fault], record.time_ns, list(self._ranges)[record.ranges])
        except StoppedAtFault as stop:
            self._stop = self._stop or stop

    def give_up(self, error: Exception) -> None:
        """A failure of the check must not reach the program."""
        say(f"PyTorch's operations are no longer checked: {cause_of(error)}")
        self._library.laneprobe_close()
        self._session.recorder.host_checks([Check(_CHECK, obstacle=cause_of(error))])

    def close(self) -> None:
        if not self._is_open:
            return
        self._is_open = False
        self._library.laneprobe_close()
        uninstrumented_listeners.remove(self._pause)
        for device in self._devices:
            # A GPU that has faulted has still posted the scans before that.
            with suppress(RuntimeError):
                torch.cuda.synchronize(device)
        with self._lock:
            self._take_records()
            self._lineage.close()
        if "_own_session" in vars(self):
            self._own_session.close()


@cache
def _prepared(library: ctypes.PyDLL, device: int) -> gpus.Gpu:
    return gpus.prepared(device, library.laneprobe_posted_bytes())
