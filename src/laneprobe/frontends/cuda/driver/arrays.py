"""The CUDA driver's own calls for arrays."""

from typing import Any

from laneprobe.frontends.cuda.driver.layouts import CONSTANTS, STRUCTURES
from laneprobe.frontends.native.stub.arrays import Arrays, left_out
from laneprobe.frontends.native.stub.calls import api
from laneprobe.frontends.native.stub.status import require
from laneprobe.isa.texture import Number
from laneprobe.targets.nvidia_properties import TEXTURE_SIZES

_FLAG, _FORMAT = CONSTANTS["CUDA_ARRAY3D_"], CONSTANTS["CU_AD_FORMAT_"]
_FORMATS = {
    **{_FORMAT[f"{number.name}_INT{8 * size}"]: (size, number) for number in list(Number)[:2] for size in (1, 2, 4)},
    _FORMAT["HALF"]: (2, Number.FLOAT),
    _FORMAT["FLOAT"]: (4, Number.FLOAT),
}
_FLAT, _VOLUME = STRUCTURES["CUDA_ARRAY_DESCRIPTOR"], STRUCTURES["CUDA_ARRAY3D_DESCRIPTOR"]
_LEFT_OUT = {"CUBEMAP": "cubemaps", "SPARSE": "sparse arrays", "DEFERRED_MAPPING": "arrays with deferred mapping"}


def texel_format(code: int, channels: int) -> tuple[int, int, Number]:
    """The last fields of `Texels`, for a `CUarray_format`."""
    if code not in _FORMATS:
        raise left_out(f"the texel format {code:#x}, but only plain integers and floats")
    require(channels in (1, 2, 4))
    return channels, *_FORMATS[code]


class CudaArrays(Arrays):
    @api("cuArrayCreate")
    def create_flat(self, out: int, description: int) -> None:
        self._create(out, self._structure(description, _FLAT) | {"Depth": 0, "Flags": 0})

    @api("cuArray3DCreate")
    def create(self, out: int, description: int) -> None:
        self._create(out, self._structure(description, _VOLUME))

    def _create(self, out: int, given: dict[str, Any]) -> None:
        for flag, what in _LEFT_OUT.items():
            if given["Flags"] & _FLAG[flag]:
                raise left_out(what)
        form = texel_format(given["Format"], given["NumChannels"])
        extent, has_layers = (given["Width"], given["Height"], given["Depth"]), bool(given["Flags"] & _FLAG["LAYERED"])
        _, height, depth = extent
        require(depth if has_layers else height or not depth)
        shape = f"{2 if height else 1}D_LAYERED" if has_layers else "3D" if depth else "2D" if height else "1D"
        require(all(map(int.__le__, filter(None, extent), TEXTURE_SIZES[shape].values())))
        self._allocate(out, extent, form, given)

    @api("cuArrayGetDescriptor")
    def describe_flat(self, out: int, handle: int) -> None:
        self._give(out, f"{_FLAT.size}s", _FLAT.pack(self.find(handle).description))

    @api("cuArray3DGetDescriptor")
    def describe(self, out: int, handle: int) -> None:
        self._give(out, f"{_VOLUME.size}s", _VOLUME.pack(self.find(handle).description))
