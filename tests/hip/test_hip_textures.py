"""HIP's textures: the stub runtime makes each in this process, and a gfx90a's instructions then read it."""

import ctypes

import numpy as np
import pytest
from machine import Machine

from laneprobe.engines.host_launch import Region
from laneprobe.engines.kernel_faults import KernelFault
from laneprobe.frontends.hip.runtime.layouts import STRUCTURES
from laneprobe.frontends.hip.runtime.server import Server
from laneprobe.frontends.native.process import OwnProcess
from laneprobe.measurements.sites import IN_TEXTURE
from laneprobe.session.session import UnrecordedSession
from laneprobe.session.settings import Settings

WRAP, CLAMP, MIRROR, BORDER = range(4)
FLOAT, BYTES = np.int32([32, 0, 0, 0, 2]), np.int32([8, 8, 0, 0, 1])
TEXELS = np.float32([[1, 2, 4, 8], [10, 20, 40, 80]])


class Runtime:
    def __init__(self, target="gfx90a"):
        self._server = Server(OwnProcess(), UnrecordedSession(Settings("emulator", target, "", cache=".")))

    def call(self, name, *given):
        words = [word.ctypes.data if isinstance(word, np.ndarray) else word for word in given]
        return self._server.answer(name, words + [0] * 8)

    def made(self, name, *given):
        out = np.zeros(1, np.uint64)
        assert self.call(name, out, *given) == 0
        return int(out[0])

    def texture(self, memory, **sampler):
        described = (STRUCTURES["hipResourceDesc"].pack(memory), STRUCTURES["hipTextureDesc"].pack(sampler))
        return self.made("hipCreateTextureObject", *(np.frombuffer(data, np.uint8) for data in described))

    def array(self):
        array = self.made("hipMallocArray", FLOAT, 4, 2)
        assert self.call("hipMemcpy2DToArray", array, 0, 0, TEXELS, 16, 16, 2, 1) == 0
        return array


def read(texture, memory, code, *coordinates):
    machine, count = Machine("gfx90a"), len(coordinates[0])
    machine.batch.context.memory.add([Region.of_host("", memory, 32)])
    machine.s[8:16, 0] = np.frombuffer(ctypes.string_at(texture, 32), np.uint32)
    machine.v[: len(coordinates), 0, :count] = np.array(coordinates).view(np.uint32)
    machine.run(code)
    assert [missed.reason for missed in machine.batch.context.unmeasured] == [IN_TEXTURE]
    return machine.v[4:8, 0, :count].view(np.float32).tolist()


SAMPLE = "image_sample v4, v0, s[8:15], s[16:19] dmask:0x1"


@pytest.mark.parametrize(
    ("mode", "is_linear", "is_normalised", "expected"),
    [
        (WRAP, 0, 1, [8, 20, 20, 2]),
        (WRAP, 0, 0, [1, 20, 80, 20]),
        (MIRROR, 0, 1, [1, 20, 40, 20]),
        (BORDER, 0, 0, [0, 20, 0, 0]),
        (CLAMP, 1, 1, [1, 8.25, 80, 20]),
        (BORDER, 1, 0, [0, 8.25, 0, 0]),
    ],
)
def test_an_array_is_sampled_by_its_mode_and_filter(mode, is_linear, is_normalised, expected):
    runtime, places = Runtime(), np.float32([[-0.5, 1, 5.5, 1.5], [0.5, 1, 1.5, 2.5]])
    sampler = {"addressMode": (mode, CLAMP, CLAMP), "filterMode": is_linear, "normalizedCoords": is_normalised}
    texture = runtime.texture({"res.pitch2D.devPtr": (array := runtime.array())}, **sampler)
    assert read(texture, array, SAMPLE, *places / np.float32([[4], [2]] if is_normalised else 1))[0] == expected


def test_linear_memory_is_scaled_and_has_zeros_beyond_its_end():
    runtime = Runtime()
    runtime.call("hipMemcpy", memory := runtime.made("hipMalloc", 32), np.uint8([0, 255, 51, 0, 9, 9]), 6, 1)
    resource = {"resType": 2, "res.pitch2D.devPtr": memory, "res.pitch2D.desc": (*BYTES,), "res.linear.sizeInBytes": 4}
    code = "buffer_load_format_xyzw v[4:7], v0, s[8:11], 0 idxen"
    channels = read(runtime.texture(resource, readMode=1), memory, code, np.int32([0, 1, 2, -1]))
    assert channels[:2] == [[0, np.float32(0.2), 0, 0], [1, 0, 0, 0]]


def test_a_copy_stays_within_its_array_and_a_destroyed_texture_is_named():
    runtime, column = Runtime(), np.zeros(2, np.float32)
    array = runtime.array()
    assert [runtime.call("hipMemcpy2DFromArray", column, 4, array, x, 0, 4, 2, 2) for x in (12, 16)] == [0, 1]
    assert column.tolist() == [8, 80]
    texture = runtime.texture({"res.pitch2D.devPtr": array})
    assert runtime.call("hipDestroyTextureObject", texture) == 0
    with pytest.raises(KernelFault, match="a texture object that has been destroyed"):
        read(texture, array, SAMPLE, np.float32([0]))


@pytest.mark.parametrize(("target", "has_them"), [("gfx90a", 1), ("gfx942", 0), ("gfx950", 0)])
def test_only_gfx90a_has_textures(target, has_them, capsys):
    runtime = Runtime(target)
    assert runtime.made("hipDeviceGetAttribute", 10014, 0) == has_them
    assert runtime.call("hipMallocArray", np.zeros(1, np.uint64), FLOAT, 4, 2) == (0 if has_them else 801)
    assert (f"a {target} has no image instructions" in capsys.readouterr().err) != has_them
