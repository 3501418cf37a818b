"""Finds the elements of a tensor that hold the fill of `--uninitialized`. Call it with PyTorch's hooks off."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import torch

from laneprobe.frontends.torch.outputs import Output
from laneprobe.measurements.faults import POISON
from laneprobe.measurements.unwritten import Elements, Runs

_WORDS = {2: (torch.int16, POISON & 0xFFFF), 4: (torch.int32, POISON), 8: (torch.int64, POISON << 32 | POISON)}
_EVEN, _ODD = POISON.to_bytes(4, "little")[:2]
_SHORTEST_RUN, _SHORTEST_AT_END, _ODDS_BITS = 4, 2, 16
_KEPT_RUNS = 4


def carries_fill(dtype: Any) -> bool:
    """Whether the fill is a NaN of this type."""
    return bool(dtype.is_floating_point and dtype.itemsize > 1)


def holds_fill(tensor: Any) -> Any:
    """A flag for each element."""
    size = tensor.element_size()
    if tensor.is_complex():
        return holds_fill(torch.view_as_real(tensor.resolve_conj())).any(-1)
    if size > 2 or carries_fill(tensor.dtype):
        dtype, word = _WORDS[size]
        return _alias(tensor, dtype) == word
    if tensor.dtype == torch.bool:
        return _alias(tensor, torch.uint8) > 1
    return _in_runs_of_fill(tensor) if tensor.numel() else torch.zeros_like(tensor, dtype=torch.bool)


def put_fill(tensor: Any, where: Any) -> None:
    """For a type that `carries_fill`. Autograd sees no write."""
    dtype, word = _WORDS[tensor.element_size()]
    _alias(tensor, dtype).masked_fill_(where, word)


def whole_storage(tensor: Any, dtype: Any = None) -> Any:
    return tensor.new_empty(0, dtype=dtype or tensor.dtype).set_(tensor.untyped_storage())


def _alias(tensor: Any, dtype: Any) -> Any:
    return whole_storage(tensor, dtype).as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


def _in_runs_of_fill(tensor: Any) -> Any:
    """Real data often equals one or two bytes of the fill. So only a run counts, too long to be there by chance."""
    size, cells = tensor.element_size(), whole_storage(tensor, torch.uint8)
    run = max(_SHORTEST_RUN, math.ceil((len(cells).bit_length() + _ODDS_BITS) / 8))
    start = tensor.storage_offset() * size
    end = start + size * _extent(tensor.shape, tensor.stride())
    low, high = max(start - run, 0), min(end + run, len(cells))
    near = cells[low:high]
    if high == len(cells):
        # Only one run can end with the storage, so that one may be shorter.
        beyond = [(_EVEN, _ODD)[at % 2] for at in range(high, high + run - _SHORTEST_AT_END)]
        near = torch.cat([near, near.new_tensor(beyond)])
    pairs = (near[:-1] ^ near[1:] == _EVEN ^ _ODD) & ((near[1:] == _EVEN) | (near[1:] == _ODD))
    found, places = torch.zeros_like(near, dtype=torch.bool), max(len(near) - run + 1, 0)
    starts = reduce(torch.logical_and, (pairs[at : at + places] for at in range(run - 1)))
    for at in range(run):
        found[at : at + places] |= starts
    whole = found[start - low : end - low].view(-1, size).all(-1)
    return whole.as_strided(tensor.shape, tensor.stride())


def first_address(tensor: Any, flags: Any) -> int:
    """That of the first element with a flag."""
    rest, offset = int(flags.flatten().byte().argmax()), 0
    for length, step in reversed(list(zip(tensor.shape, tensor.stride(), strict=True))):
        rest, index = divmod(rest, length)
        offset += index * step
    return int(tensor.data_ptr() + offset * tensor.element_size())


def unwritten_in(output: Output, tensor: Any, address: int) -> Elements | None:
    """The elements of an output that hold the fill, if one of them is at the address. `tensor` shares its storage."""
    argument, size = output.argument, output.argument.element_size
    strides = argument.strides or [math.prod(argument.shape[axis + 1 :]) for axis in range(len(argument.shape))]
    end = argument.address + size * _extent(argument.shape, strides)
    # A storage that was resized may have moved or shrunk.
    now = tensor.untyped_storage()
    if not argument.address <= address < end or (now.data_ptr(), now.nbytes()) != (
        argument.start,
        argument.end - argument.start,
    ):
        return None
    offset = (argument.address - argument.start) // size
    flags = holds_fill(whole_storage(tensor, output.dtype).as_strided(argument.shape, strides, offset))
    return _elements(flags) if flags.any() else None


def unwritten_around(output: Output, tensor: Any) -> Elements:
    """Those of a tensor's whole storage, counted from the output's first element."""
    total, first, last, *_ = _elements(holds_fill(whole_storage(tensor)))
    size, argument = tensor.element_size(), output.argument
    first, last = ((at * size - argument.address + argument.start) // argument.element_size for at in (first, last))
    return Elements(total, first, last)


def _extent(shape: Sequence[int], strides: Sequence[int]) -> int:
    """The elements from a tensor's first to its last."""
    return 1 + sum((length - 1) * step for length, step in zip(shape, strides, strict=True))


def _elements(flags: Any) -> Elements:
    total, flat = int(flags.sum()), flags.flatten()
    runs, last = _runs(flat), len(flat) - 1 - int(flat.flip(0).byte().argmax())
    return Elements(total, runs[0][0], last, runs, _boxes(flags, total) if flags.dim() > 1 else ())


def _runs(flags: Any) -> Runs:
    padded = torch.nn.functional.pad(flags, (1, 1))
    edges = (padded[1:] != padded[:-1]).nonzero()[: 2 * _KEPT_RUNS, 0].tolist()
    return tuple((first, end - 1) for first, end in zip(edges[::2], edges[1::2], strict=True))


def _boxes(flags: Any, total: int) -> tuple[tuple[Runs | None, ...], ...]:
    """One product of indices, or else whole slices of several dimensions, as a grid that is too small leaves them."""
    lines = [flags.movedim(axis, 0).flatten(1) for axis in range(flags.dim())]
    touched = [line.any(1) for line in lines]
    if math.prod(int(indices.sum()) for indices in touched) == total:
        return () if total == flags.numel() else (tuple(None if at.all() else _runs(at) for at in touched),)
    whole = [line.all(1) for line in lines]
    if math.prod(int((~indices).sum()) for indices in whole) != flags.numel() - total:
        return ()
    return tuple(
        tuple(_runs(indices) if other == axis else None for other in range(flags.dim()))
        for axis, indices in enumerate(whole)
        if indices.any()
    )
