"""Turns Triton's tensor descriptors into the emulator's tensor maps."""

from collections.abc import Callable, Sequence
from functools import partial
from inspect import signature
from types import FunctionType, SimpleNamespace
from typing import Any

from triton.backends.nvidia.driver import make_tensordesc_arg

from laneprobe.isa.nvidia.tensor_map import encode_im2col, encode_tiled


def map_encoders(metadata: Any) -> list[Callable[[Any], bytes]]:
    """What encodes each of a kernel's tensor descriptors."""
    return [partial(_tensor_map, layout) for layout in metadata.tensordesc_meta or ()]


def _tensor_map(layout: dict[str, Any], descriptor: Any) -> bytes:
    """Triton's own code reads the descriptor. The active driver may be a GPU's, so a copy of it calls ours."""
    runtime = SimpleNamespace(driver=SimpleNamespace(active=SimpleNamespace(utils=MapEncoder())))
    names = make_tensordesc_arg.__globals__ | {"triton": SimpleNamespace(runtime=runtime)}
    # Later versions take an argument more.
    unused = [None] * (len(signature(make_tensordesc_arg).parameters) - 2)
    return bytes(FunctionType(make_tensordesc_arg.__code__, names)(descriptor, layout, *unused)[0])


class MapEncoder:
    """The part of Triton's NVIDIA driver that makes tensor maps."""

    def fill_tma_descriptor_tiled(
        self,
        address: int,
        swizzle: int,
        element_size: int,
        element_type: int,
        box: Sequence[int],
        shape: Sequence[int],
        strides: Sequence[int],
        pads_with_nan: int,
    ) -> bytes:
        """Triton lists the outermost dimension first, and counts strides in elements."""
        outer = [stride * element_size for stride in reversed(strides[:-1])]
        ones = [1] * len(box)
        return encode_tiled(
            element_type, address, shape[::-1], outer, box[::-1], ones, swizzle=swizzle, oob_fill=pads_with_nan
        )

    fill_tma_descriptor = fill_tma_descriptor_tiled
    """Its name in Triton 3.6."""

    def fill_tma_descriptor_im2col(
        self,
        address: int,
        swizzle: int,
        element_size: int,
        element_type: int,
        box: Sequence[int],
        shape: Sequence[int],
        strides: Sequence[int],
        pads_with_nan: int,
        lower_corner: Sequence[int],
        upper_corner: Sequence[int],
        steps: Sequence[int],
    ) -> bytes:
        tensor = element_type, address, shape[::-1], [stride * element_size for stride in reversed(strides[:-1])]
        pixels, channels = box
        corners, modes = (lower_corner[::-1], upper_corner[::-1]), (0, swizzle, 0, pads_with_nan)
        return encode_im2col(*tensor, *corners, channels, pixels, steps[::-1], *modes)
