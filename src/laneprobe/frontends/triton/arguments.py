"""Turns the Python values of a launch into the kernel's argument bytes, and the memory that they point to."""

import gc
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from laneprobe.engines.host_launch import CheckedArguments, Region
from laneprobe.engines.kernel_faults import KernelFault
from laneprobe.frontends.triton.tensor_arguments import HeldTensor, note_launch

_FLOATS = {"fp16": "<f2", "fp32": "<f4", "f32": "<f4", "fp64": "<f8"}
_ALIGNMENT = 256


class TritonArguments:
    """Holds every storage that it hands to the emulator, so that none is freed during the launch."""

    def __init__(
        self, signature: Mapping[str, Any], values: Sequence[Any], tensor_maps: Iterable[Callable[[Any], bytes]] = ()
    ) -> None:
        """With TMA, `tensor_maps` has what encodes each tensor descriptor among the values."""
        self._tensor_maps = iter(tensor_maps)
        self.encoded: list[bytes] = []
        self.regions: list[Region] = []
        self._held: list[object] = []
        self._pointers: list[int] = []
        self._scratch: list[int] = []
        for (name, kind), value in zip(signature.items(), values, strict=True):
            self._add(str(name), kind, value)

    def add_scratch(self, size: int) -> None:
        """Adds one of the two hidden pointers that follow the kernel's own arguments."""
        block = np.zeros(size + _ALIGNMENT, np.uint8)
        block = block[-block.ctypes.data % _ALIGNMENT :][:size]
        start = block.ctypes.data if size else 0
        self.regions += [Region("Triton's scratch memory", start, block)] if size else []
        self._scratch.append(len(self.encoded))
        self.encoded.append(start.to_bytes(8, "little"))

    def checked(self, tensors: Sequence[HeldTensor | None]) -> CheckedArguments:
        """`tensors` are those of the kernel's pointer parameters, in order."""
        held = {at: tensor for at, tensor in zip(self._pointers, tensors, strict=True) if tensor}
        pointers = {at: tensor.argument for at, tensor in held.items()} | dict.fromkeys(self._scratch)
        return CheckedArguments(pointers, lambda written, by: note_launch(held.values(), map(held.get, written), by))

    def other_tensors(self) -> Iterator[Region]:
        """Every live tensor storage, for kernels that follow pointers held in memory."""
        if (torch := sys.modules.get("torch")) is None:
            return
        holders = torch.Tensor, torch.UntypedStorage
        for item in gc.get_objects():
            if issubclass(type(item), holders) and (region := self._region("another tensor", item)):
                yield region

    def _add(self, name: str, kind: Any, value: Any) -> None:
        if isinstance(kind, tuple):
            for at, (part_kind, part) in enumerate(zip(kind, value, strict=True)):
                self._add(f"{name}[{at}]", part_kind, part)
        elif kind.startswith("tensordesc"):
            self._add_descriptor(name, value)
        elif kind.startswith("*"):
            self._add_pointer(name, value)
        elif kind == "bf16":
            self.encoded.append(np.array(value, "<f4").tobytes()[2:])
        elif kind in _FLOATS:
            with np.errstate(over="ignore"):
                self.encoded.append(np.array(value, _FLOATS[kind]).tobytes())
        elif kind != "constexpr":
            size = max(int(kind[1:]) // 8, 1)
            self.encoded.append((int(value) % (1 << 8 * size)).to_bytes(size, "little"))

    def _add_pointer(self, name: str, value: Any) -> None:
        self._add_memory(name, value)
        self._pointers.append(len(self.encoded))
        address = value.data_ptr() if hasattr(value, "data_ptr") else value or 0
        self.encoded.append(address.to_bytes(8, "little"))

    def _add_memory(self, name: str, value: Any) -> None:
        if hasattr(value, "data_ptr") and (region := self._region(name, value)):
            self.regions.append(region)
        elif getattr(value, "is_meta", False):
            raise KernelFault(f"the argument {name} is a meta tensor, which has no memory")
        elif hasattr(value, "untyped_storage") and value.untyped_storage().device.type == "cuda":
            raise KernelFault(f"the argument {name} is on a real GPU; for the emulator, make it inside the block")

    def _add_descriptor(self, name: str, descriptor: Any) -> None:
        """A tensor map, or without TMA the fields that one would hold. The shape and the strides follow either."""
        shape, strides = descriptor.shape, descriptor.strides
        numbers = [("i32", shape), ("i64", strides)]
        if encode := next(self._tensor_maps, None):
            self._add_memory(name, descriptor.base)
            self.encoded.append(encode(descriptor))
        else:
            flags = [descriptor.padding == "nan"]
            if hasattr(descriptor, "round_f32_to_tf32"):
                flags.append(descriptor.round_f32_to_tf32)
            self._add_pointer(name, descriptor.base)
            numbers[:0] = ("i64", shape), ("i64", strides), ("i1", flags)
        for kind, fields in numbers:
            for field in fields:
                self._add(name, kind, field)

    def _region(self, name: str, holder: Any) -> Region | None:
        """The memory of a tensor, a storage, a reinterpreted tensor, or any object with `data_ptr` and `nbytes`."""
        if hasattr(holder, "base") and not hasattr(holder, "nbytes"):
            return self._region(name, holder.base)
        try:
            storage = holder.untyped_storage() if hasattr(holder, "untyped_storage") else holder
            if str(getattr(storage, "device", "cpu")) != "cpu":
                return None
            start, size = storage.data_ptr(), storage.nbytes() if callable(storage.nbytes) else storage.nbytes
        except (AttributeError, RuntimeError, NotImplementedError):
            # Sparse and fake tensors have no memory to point to.
            return None
        self._held.append(storage)
        return Region.of_host(name, start, size) if start and size else None


class DeviceArguments(TritonArguments):
    """Those of a launch on a GPU, for its replay. Only scratch memory is among their regions."""

    def _add_memory(self, name: str, value: Any) -> None:
        """The replay fetches it from the GPU."""
