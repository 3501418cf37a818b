"""An interpreter that has imported the slow modules, and whose forks can each pass for a new one."""

import atexit
import builtins
import copy
import ctypes
import gc
import importlib
import os
import pkgutil
import runpy
import signal
import sys
import threading
import types
import weakref
from contextlib import suppress
from unittest import mock

HIDDEN = "torch", "triton"
"""laneprobe attaches as these are imported, so they stay out of `sys.modules` until the program asks for them."""
LIBRARIES = *HIDDEN, "numpy.random", "ml_dtypes", "pyarrow.compute", "pyarrow.parquet", "pandas"
# `torch.testing.assert_close` imports this, and sympy with it.
LIBRARIES += ("torch.distributed.tensor",)
# Triton imports these at its first launch.
LIBRARIES += "triton.compiler.code_generator", "triton.experimental.gluon", "triton.tools.tensor_descriptor"
READ_BY_C = "LD_", "PYTHON", "TORCH", "OMP_", "LANG", "LC_", "LANEPROBE_BEFORE_TORCH"
READ_BY_C += "TRITON_INTERPRET", "TRITON_DEBUG", "TRITON_INSTRUMENTATION"
"""The starts of the names of variables that take effect as a process starts or loads a library."""


class HiddenPackage:
    """The finder and loader of a package that was taken out of `sys.modules`. Importing it puts it back."""

    def __init__(self, name):
        self._name, self._spec = name, sys.modules[name].__spec__
        self._modules = {key: sys.modules.pop(key) for key in list(sys.modules) if key.partition(".")[0] == name}

    def find_spec(self, name, path=None, target=None):
        if name != self._name:
            return None
        spec = copy.copy(self._spec)
        # laneprobe's import hook changes the loader that it is given.
        spec.loader = copy.copy(self)
        return spec

    def create_module(self, spec):
        return self._modules[self._name]

    def exec_module(self, module):
        module.__spec__ = self._spec
        sys.modules.update(self._modules)


def import_laneprobe():
    """Every module that needs neither PyTorch nor Triton. A broken one is left to fail in the tests that use it."""
    package = importlib.import_module("laneprobe")
    sys.modules.update(dict.fromkeys(HIDDEN))
    for module in pkgutil.walk_packages(package.__path__, "laneprobe.", onerror=str):
        with suppress(Exception):
            if not module.name.endswith("__main__"):
                importlib.import_module(module.name)
    for name in HIDDEN:
        del sys.modules[name]


class Interpreter:
    def __init__(self):
        del sys.path[0]
        self._environment, self._variables_read = dict(os.environ), set()
        read = type(os.environ).__getitem__

        def record(environment, name):
            self._variables_read.add(name)
            return read(environment, name)

        gc.disable()
        with mock.patch.object(type(os.environ), "__getitem__", record):
            for name in LIBRARIES:
                importlib.import_module(name)
            # Triton hashes its own files for each process's first cache key.
            importlib.import_module("triton.runtime.cache").triton_key()
            packages = list(map(HiddenPackage, HIDDEN))
            import_laneprobe()
        sys.meta_path[:0] = packages
        # PyTorch would unregister its operators as each fork exits.
        for finalizer in weakref.finalize._registry:
            finalizer.atexit = False
        # Otherwise each fork's first collection would copy every page.
        gc.freeze()
        gc.set_threshold(100_000, 20, 100)
        gc.enable()

    def exec_unless_it_fits(self, arguments, environment):
        """Starts a real Python if it has options, or a variable that the imports here have read has another value."""
        theirs = dict(environment)
        if "LANEPROBE_WATCH" in environment:
            # The command adds the folder of its `sitecustomize`, and auditors that redirect only ROCm's libraries.
            theirs["PYTHONPATH"] = theirs.get("PYTHONPATH", "").partition(os.pathsep)[2]
            theirs["LD_AUDIT"] = self._environment.get("LD_AUDIT", "")
            # These libraries act only when the process starts a child with an environment of its own, or uses NVRTC.
            preloads = theirs.get("LD_PRELOAD", "").split(":")
            theirs["LD_PRELOAD"] = ":".join(
                path for path in preloads if "/inherit-" not in path and "/nvrtc-" not in path
            )
        changed = {
            name for name in {*theirs, *self._environment} if theirs.get(name, "") != self._environment.get(name, "")
        }
        is_plain = arguments and (arguments[0] in ("-c", "-m") or os.path.isfile(arguments[0]))
        if not is_plain or changed & self._variables_read or any(name.startswith(READ_BY_C) for name in changed):
            for number in (signal.SIGPIPE, signal.SIGXFSZ):
                signal.signal(number, signal.SIG_DFL)
            os.execve(sys.executable, [sys.executable, *arguments], environment)

    def run(self, arguments, environment):
        """Runs `python ARGUMENTS` and exits, without the quarter of a second that it takes to free every module."""
        status, is_interrupted = 0, False
        try:
            self._run_main(arguments, environment)
        except SystemExit as request:
            status = request.code or 0
            if not isinstance(status, int):
                print(status, file=sys.stderr)
                status = 1
        except BaseException as error:
            while error.__traceback__ and error.__traceback__.tb_frame.f_globals is globals():
                error.__traceback__ = error.__traceback__.tb_next
            sys.excepthook(type(error), error, error.__traceback__)
            status, is_interrupted = 1, isinstance(error, KeyboardInterrupt)
        threading._shutdown()
        atexit._run_exitfuncs()
        # This closes the files that the program left open.
        vars(sys.modules["__main__"]).clear()
        for stream in (sys.stdout, sys.stderr):
            try:
                stream and not stream.closed and stream.flush()
            except OSError:
                status = 120
        ctypes.CDLL(None).fflush(None)
        if is_interrupted:
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            signal.raise_signal(signal.SIGINT)
        os._exit(status)

    def _run_main(self, arguments, environment):
        os.environ.clear()
        os.environ.update(environment)
        sys.orig_argv = [sys.executable, *arguments]
        sys.modules["__main__"] = main = types.ModuleType("__main__")
        main.__builtins__ = builtins
        if (path := environment.get("PYTHONPATH", "")) != self._environment.get("PYTHONPATH", ""):
            sys.path.insert(0, path.partition(os.pathsep)[0])
            sys.modules.pop("sitecustomize", None)
            importlib.import_module("sitecustomize")
        first, *rest = arguments
        if first == "-m":
            sys.argv, sys.path = [first, *rest[1:]], [os.getcwd(), *sys.path]
            runpy._run_module_as_main(rest[0])
        elif first == "-c":
            sys.argv, sys.path = [first, *rest[1:]], ["", *sys.path]
            exec(rest[0], vars(main))
        else:
            sys.argv, sys.path = arguments, [os.path.dirname(os.path.realpath(first)), *sys.path]
            main.__file__ = os.path.join(os.getcwd(), first)
            with open(first, "rb") as file:
                code = compile(file.read(), main.__file__, "exec")
            exec(code, vars(main))
