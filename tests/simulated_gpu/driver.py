"""Importing this makes the mock of the driver run what is launched."""

import ctypes
import os
import traceback
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_uint32, c_uint64, c_void_p
from functools import cache

import numpy as np
from ptx_emulation import aligned

from laneprobe.engines.emulator.launch import GridLaunch, LaunchContext
from laneprobe.engines.emulator.memory import AddressSpace
from laneprobe.engines.emulator.ptx.executable import PtxExecutable
from laneprobe.engines.emulator.ptx.runner import PtxRunner
from laneprobe.engines.host_launch import Region
from laneprobe.frontends.native.process import OwnProcess
from laneprobe.isa.nvidia import fatbin
from laneprobe.isa.nvidia.ptx import parse
from laneprobe.isa.nvidia.ptx_variables import module_variables
from laneprobe.session.settings import Settings
from laneprobe.targets.nvidia import H100

STEP_LIMIT, NOT_FOUND = 10**9, 500
# A probe that logs waits for the command to empty its ring.
PtxRunner.may_wait_for_host = True

driver, hooks = ctypes.CDLL("libcuda.so.1"), []


def hook(*types):
    """ctypes would print an exception and go on."""

    def install(function):
        def guarded(*arguments):
            try:
                return function(*arguments)
            except Exception:
                traceback.print_exc()
                os._exit(3)

        hooks.append(CFUNCTYPE(*types)(guarded))
        c_void_p.in_dll(driver, function.__name__).value = ctypes.cast(hooks[-1], c_void_p).value

    return install


class Module:
    """A loaded image. Its variables have their memory here, as its kernels share them."""

    def __init__(self, image):
        if ctypes.string_at(image, 4) == fatbin.WRAPPER:
            whole = c_uint64.from_address(image + 8).value
            self._text = fatbin.source_for(lambda offset, size: ctypes.string_at(whole + offset, size), 90, 90).ptx
        else:
            self._text = ctypes.string_at(image).decode("latin-1")
        self._functions, self._kernels = parse(self._text, None), {}
        declared = [one for one in module_variables(self._text, self._functions).values() if one.space != "shared"]
        self.variables = {one.name: aligned(np.zeros(one.size, np.uint8)) for one in declared}
        self._addresses = {name: data.ctypes.data for name, data in self.variables.items()}
        for one in declared:
            self.variables[one.name][:] = np.frombuffer(one.initial_bytes(self._addresses.get), np.uint8)

    def kernel(self, name):
        if name not in self._kernels:
            folder = Settings.from_environment().cache_folder("emulator")
            self._kernels[name] = PtxExecutable(
                self._text, self._functions, name.decode(), H100, folder, self._addresses
            )
        return self._kernels[name]


module_of = cache(Module)


def all_memory():
    """As on a GPU, an access faults only where nothing is mapped."""
    return [Region.of_host("", one.start, one.end - one.start) for one in OwnProcess().mappings() if "w" in one.access]


@hook(None, c_uint64, c_char_p, POINTER(c_uint32), POINTER(c_uint64))
def mock_launch(image, name, sizes, values):
    kernel = module_of(image).kernel(name)
    arguments = [ctypes.string_at(values[at], one.size) for at, one in enumerate(kernel.program.module.parameters)]
    launch = GridLaunch(tuple(sizes[:3]), tuple(sizes[3:6]), arguments, sizes[6])
    kernel.run(launch, LaunchContext(AddressSpace([], all_memory)), STEP_LIMIT)


@hook(c_uint64, c_uint64, c_char_p, POINTER(c_uint64))
def mock_variable(image, name, size):
    variable = module_of(image).variables[name.decode()]
    size[0] = len(variable)
    return variable.ctypes.data


@hook(c_uint32, POINTER(c_uint64), POINTER(c_uint64), c_uint64)
def mock_mapping(start, size, address):
    if not (region := next((region for region in all_memory() if region.start <= address < region.end), None)):
        return NOT_FOUND
    start[0], size[0] = region.start, len(region.data)
    return 0


@hook(c_uint32, c_uint64, c_char_p)
def mock_shared_bytes(image, name):
    return module_of(image).kernel(name).program.module.static_shared
