"""Steps that read HIP's texture objects on gfx90a: `image_sample`, and the formatted load of linear memory."""

from collections.abc import Sequence
from itertools import product

import numpy as np

from laneprobe.arrays import Array
from laneprobe.engines.emulator.amdgcn.steps.context import BindContext, allow_modifiers
from laneprobe.engines.emulator.amdgcn.steps.operands import words_writer
from laneprobe.engines.emulator.amdgcn.waves import LANES, Cohort, Step
from laneprobe.engines.emulator.memory import AddressSpace, WildAddress
from laneprobe.engines.kernel_faults import IllegalAddress, Trap
from laneprobe.isa.amd.instruction import Instruction
from laneprobe.isa.texture import AddressMode, Number, Sampler, Texels, from_amd_resource
from laneprobe.measurements.sites import IN_TEXTURE, Unmeasured

TEXTURE_READS = ("image_sample", *(f"buffer_load_format_{channels}" for channels in ("x", "xy", "xyz", "xyzw")))
_WEIGHT_STEPS = 256
_FARTHEST = 2.0**40


def bind_texture(instruction: Instruction, context: BindContext) -> Step | None:
    is_image = instruction.family == "image"
    if instruction.mnemonic not in TEXTURE_READS or not (is_image or "idxen" in instruction.modifiers):
        return None
    allow_modifiers(instruction, *(("dmask", "da") if is_image else ("idxen", "offen")))
    destination, address, resource = instruction.operands[:3]
    wanted = instruction.number("dmask", (1 << destination.count) - 1)
    channels, has_layers = [at for at in range(4) if wanted >> at & 1], "da" in instruction.modifiers
    write = words_writer(destination)
    unmeasured = Unmeasured(instruction.location, instruction.mnemonic, IN_TEXTURE)

    def step(waves: Cohort) -> None:
        memory = waves.batch.context.memory
        waves.batch.context.unmeasured.add(unmeasured)
        active = np.ones((waves.size, LANES), bool) if waves.lanes is None else waves.lanes
        results = np.zeros((4, waves.size, LANES), np.uint32)
        resources = waves.scalars[resource.index : resource.index + resource.count, waves.rows].T
        for own in np.unique(resources[active.any(axis=1)], axis=0):
            if not (found := from_amd_resource(own.tobytes())):
                raise Trap("reads a texture object that has been destroyed, or that HIP did not make for it")
            lanes = active & (resources == own).all(axis=1)[:, None]
            # The encoding names only the first register of the address, and the resource says how many there are.
            texels, sampler, axes = found
            words = waves.vectors[address.index : address.index + max(axes + has_layers, 1), waves.rows][:, lanes]
            if is_image:
                results[:, lanes] = _sample(memory, texels, sampler, words.view(np.float32), axes)
            else:
                index = np.where(words[0] < texels.size[0], words[0].astype(np.int64), -1)
                results[:, lanes] = _fetch(memory, texels, sampler, [index, 0, 0])
        write(waves, results[channels])

    return step


def _sample(memory: AddressSpace, texels: Texels, sampler: Sampler, coordinates: Array, axes: int) -> Array:
    """The words of the four channels. A coordinate beyond the axes is the layer."""
    has_layers, sizes = len(coordinates) > axes, np.array(texels.size, np.float32)
    places = coordinates[:axes] * sizes[:axes, None] if sampler.is_normalised else coordinates[:axes]
    places = np.nan_to_num(places).astype(float).clip(-_FARTHEST, _FARTHEST)
    layer = np.rint(np.nan_to_num(coordinates[-1])).clip(0, sizes[2] - 1).astype(np.int64) if has_layers else 0

    def fetch(indices: Array) -> Array:
        inside = [_addressed(index, size, sampler) for index, size in zip(indices, texels.size, strict=False)]
        return _fetch(memory, texels, sampler, [*inside, *(0, layer)[axes - 1 :]])

    if not sampler.is_linear:
        return fetch(np.floor(places).astype(np.int64))
    lower, steps = np.divmod(np.floor((places - 0.5) * _WEIGHT_STEPS + 0.5).astype(np.int64), _WEIGHT_STEPS)
    total = np.zeros((4, places.shape[1]))
    for corner in np.array([*product((0, 1), repeat=axes)])[..., None]:
        weights = (np.where(corner, steps, _WEIGHT_STEPS - steps) / _WEIGHT_STEPS).prod(axis=0)
        total += weights * np.where(weights, fetch(lower + corner).view(np.float32), 0)
    return total.astype(np.float32).view(np.uint32)


def _addressed(index: Array, size: int, sampler: Sampler) -> Array:
    """The texel that stands for each index, or -1 for the border. Only normalised coordinates wrap and mirror."""
    mode = sampler.modes[0]
    if mode == AddressMode.BORDER:
        return np.where((index >= 0) & (index < size), index, -1)
    if mode == AddressMode.CLAMP or not sampler.is_normalised:
        return index.clip(0, size - 1)
    return index % size if mode == AddressMode.WRAP else np.minimum(index % (2 * size), ~index % (2 * size))


def _fetch(memory: AddressSpace, texels: Texels, sampler: Sampler, indices: Sequence[Array | int]) -> Array:
    """The words of the four channels of each texel. A channel that it lacks is 0, but for the last, which is 1."""
    x, y, z = np.broadcast_arrays(*indices)
    inside, width = (x >= 0) & (y >= 0) & (z >= 0), texels.channels * texels.channel_bytes
    offsets, data = (z * texels.size[1] + y) * texels.pitch + x * width, np.zeros((len(x), width), np.uint8)
    try:
        pieces = memory.locate(texels.address, offsets, inside, width) if inside.any() else []
    except WildAddress as wild:
        raise IllegalAddress(f"reads a texel {memory.describe(wild.address)}") from None
    for region, starts, lanes in pieces:
        data[lanes] = region.data[starts[lanes, None] + np.arange(width)]
    values = data.view(f"{'uif'[texels.number]}{texels.channel_bytes}").T
    if sampler.is_scaled:
        values = np.maximum(values / np.iinfo(values.dtype).max, -1)
    channels = np.zeros((4, len(x)), "f4" if sampler.is_scaled or texels.number == Number.FLOAT else "i4")
    channels[3], channels[: texels.channels] = 1, values
    return channels.view(np.uint32)
