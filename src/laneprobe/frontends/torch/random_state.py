"""Random number generators for the emulated GPU. Their numbers are the CPU's, and their state has a GPU's form.

That form is a seed and an offset, which libraries read and advance to run Philox in their own kernels. Here the
offset's low half is what the program has added, and its high half names a state of the CPU's generator.
"""

import struct
import zlib
from typing import Any

import torch

from laneprobe.frontends.patches import patch
from laneprobe.frontends.torch.placement import GPU, names_gpu
from laneprobe.frontends.torch.stubs import replace

_CpuGenerator = torch._C.Generator
_STATE = struct.Struct("<QQ")


class GpuGenerator(_CpuGenerator):  # type: ignore[misc,valid-type]
    device = GPU

    def __init__(self, device: object = None) -> None:
        self.source: Any = super()
        """The generator that PyTorch's operations draw from."""
        self._added, self._states = 0, dict[tuple[int, int], bytes]()

    def manual_seed(self, seed: int) -> "GpuGenerator":
        self._added = 0
        self.source.manual_seed(int(seed))
        return self

    def initial_seed(self) -> int:
        return int(self.source.initial_seed())

    def get_offset(self) -> int:
        return self._name_state() << 32 | self._added

    def set_offset(self, offset: int) -> "GpuGenerator":
        name, self._added = divmod(int(offset), 1 << 32)
        if name != self._name_state():
            seed = self.initial_seed()
            if state := self._states.get((seed, name)):
                self.source.set_state(_as_tensor(state))
            else:
                # Another process gave this offset, so only a repeatable state can be had, and not that one.
                self.source.manual_seed(seed ^ name)
        return self

    def get_state(self) -> Any:
        return _as_tensor(_STATE.pack(self.initial_seed(), self.get_offset()))

    def set_state(self, state: Any) -> "GpuGenerator":
        seed, offset = _STATE.unpack(state.numpy().tobytes())
        if seed != self.initial_seed():
            self.manual_seed(seed)
        return self.set_offset(offset)

    def clone_state(self) -> "GpuGenerator":
        return GpuGenerator()._resume(self)

    def graphsafe_get_state(self) -> "GpuGenerator":
        return self.clone_state()

    def graphsafe_set_state(self, state: "GpuGenerator") -> "GpuGenerator":
        return self._resume(state)

    def _resume(self, other: "GpuGenerator") -> "GpuGenerator":
        self.source.set_state(other.source.get_state())
        self._added = other._added
        return self

    def _name_state(self) -> int:
        """Remembers the source's state under a checksum, which is 0 until a number has been drawn."""
        seed = self.initial_seed()
        state, fresh = (each.get_state().numpy().tobytes() for each in (self.source, _CpuGenerator().manual_seed(seed)))
        name = (zlib.crc32(state) ^ zlib.crc32(fresh)) >> 2
        self._states[seed, name] = state
        return name


def _as_tensor(data: bytes) -> Any:
    return torch.tensor(list(data), dtype=torch.uint8, device="cpu")


class _AnyGenerator(type(_CpuGenerator)):  # type: ignore[misc]
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, _CpuGenerator)


class Generator(_CpuGenerator, metaclass=_AnyGenerator):  # type: ignore[misc,valid-type]
    """`torch.Generator`."""

    def __new__(cls, device: object = "cpu") -> Any:
        return GpuGenerator() if names_gpu(device) else _CpuGenerator(device)


DEFAULT_GENERATOR = GpuGenerator()
DEFAULT_GENERATOR.source = torch.default_generator


def install() -> None:
    """PyTorch's own code is told of the state and the seed too, for `fork_rng` and `torch.manual_seed`."""
    generator = DEFAULT_GENERATOR
    replace(torch.cuda, "default_generators", (generator,))
    replace(torch.cuda, "initial_seed", generator.initial_seed)
    replace(torch.cuda, "get_rng_state_all", lambda: [generator.get_state()])
    replace(torch.cuda, "set_rng_state_all", lambda new_states: generator.set_state(next(iter(new_states))))
    replace(torch.cuda, "_get_rng_state_offset", lambda device=None: generator.get_offset())
    replace(torch.cuda, "_set_rng_state_offset", lambda offset, device=None: generator.set_offset(offset))
    for name in ("manual_seed", "manual_seed_all"):
        patch(torch.cuda, name, generator.manual_seed)
    patch(torch.cuda, "get_rng_state", lambda device=None: generator.get_state())
    patch(torch.cuda, "set_rng_state", lambda new_state, device=None: generator.set_state(new_state))
