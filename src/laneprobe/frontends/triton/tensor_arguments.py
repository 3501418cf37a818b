"""The tensors among a launch's arguments: their extents, their storages, and which launch wrote those last."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache, reduce
from operator import getitem
from typing import Any, NamedTuple

from laneprobe.frontends.torch.outputs import note_input, watched
from laneprobe.frontends.torch.values.histories import History, kept_in_python, packed, unpacked
from laneprobe.frontends.torch.values.link import Link
from laneprobe.frontends.triton.ir_text import VALUE, source_stage
from laneprobe.frontends.triton.views import allowed_view, foreign_strides, view_of
from laneprobe.measurements.faults import Argument, EarlierLaunch, Pointer
from laneprobe.measurements.pages import Tensor
from laneprobe.session.modes import mode

# Triton's names, which a reinterpreted tensor has.
_DTYPES = {
    "fp8e4nv": "float8_e4m3fn", "fp8e5": "float8_e5m2", "fp8e4b8": "float8_e4m3fnuz", "fp8e5b16": "float8_e5m2fnuz",
    "fp16": "float16", "bf16": "bfloat16", "fp32": "float32", "fp64": "float64",
}  # fmt: skip
_POINTER = re.compile(r"(?:\*k?|tensordesc\w*<)([a-z]+(\d+)\w*)")
_GENERATED = re.compile(r"triton_(?:$|(?:poi|red|per|tem|for|spl|unk)_)")
"""How Inductor names its kernels. Their module does not tell, as it may load one again under another name."""
_KERNEL = re.compile(r"tt\.func public .*")
_PARAMETER = re.compile(r"(%[\w.$-]+): (!tt\.ptr)?")
_OPERATION = re.compile(r'^\s*(?:(%[\w.$-]+)\S* = )?"?([a-z_]+\.[\w.]+)(.*)', re.MULTILINE)
_NARROW_PRODUCT = re.compile(r"arith\.(?:muli|shli) .* : (?:tensor<[\dx]+)?i(?:8|16|32)\b")
_ACCESSES = ("tt.load", "tt.store", "tt.atomic_rmw", "tt.atomic_cas")
_PASSING_ON = ("arith.", "tt.addptr", "tt.splat", "tt.broadcast", "tt.expand_dims", "tt.make_range", "tt.get_")
_REGION_ARGUMENT = re.compile(r"(%[\w.$-]+) = ")


class HeldTensor(NamedTuple):
    """An argument, with what keeps its storage alive. For the time of a launch only."""

    argument: Argument
    storage: Any = None
    version: int = 0
    history: History | None = None
    tensor: Any = None
    """PyTorch's, unless a descriptor stands between it and the kernel."""
    is_part: bool = False
    """It may leave out some of its storage."""


class PointerParameter(NamedTuple):
    name: str
    path: tuple[int, ...]
    """Its place among the launch's values, and then within tuples."""
    dtype: str
    element_size: int


def pointer_parameters(kernel: Any, with_tensor_maps: bool = False) -> Iterator[PointerParameter]:
    """The pointer parameters, in the compiled kernel's order.

    Without TMA, a tensor descriptor is passed as a pointer and numbers.
    """
    skips_descriptors = not with_tensor_maps and bool(getattr(kernel.metadata, "tensordesc_meta", None))

    def within(name: str, path: tuple[int, ...], kind: Any) -> Iterator[PointerParameter]:
        if isinstance(kind, tuple):
            for at, part in enumerate(kind):
                yield from within(f"{name}[{at}]", (*path, at), part)
        elif (found := _POINTER.match(kind)) and not (skips_descriptors and kind[0] != "*"):
            yield PointerParameter(name, path, _dtype_name(found[1]), max(int(found[2]) // 8, 1))

    for at, (name, kind) in enumerate(kernel.src.signature.items()):
        yield from within(str(name), (at,), kind)


def note_launch(
    given: Iterable[HeldTensor | None], written: Iterable[HeldTensor | None], launch: EarlierLaunch | None
) -> None:
    read, changed, word = [], [], packed(launch)
    for held in given:
        if held and held.history:
            held.history.previous = word
            read.append(held.storage)
    for held in written:
        if held and held.history:
            held.history.writer, held.history.version = word, held.version
            changed.append(held.storage)
    if Link.observer and launch and not mode.trial:
        Link.observer.note_launch(launch.dispatch, read, changed)


def hold(name: str, value: Any, may_wrap: bool = True) -> HeldTensor | None:
    """Describes a tensor, a reinterpreted tensor, a tensor descriptor, or any object with `data_ptr` and `nbytes`."""
    if hasattr(value, "untyped_storage"):
        storage, version = value.untyped_storage(), 0 if value.is_inference() else value._version
        start, history = storage.data_ptr(), (Link.observer.history_of if Link.observer else kept_in_python)(storage)
        # An autotuner's trial is undone, so it is no part of the history.
        history = History.from_buffer_copy(history) if mode.trial else history
        about = _dtype_name(value.dtype), tuple(value.shape), value.element_size(), value.data_ptr()
        earlier = unpacked(history.writer if history.version == version else 0), unpacked(history.previous)
        strides = None if value.is_contiguous() else tuple(value.stride())
        size = storage.nbytes()
        argument = Argument(name, *about, start, start + size, *earlier, strides, may_wrap)
        if watched:
            argument = argument._replace(left_by=note_input(storage))
        return HeldTensor(argument, storage, version, history, value, strides is not None or value.nbytes != size)
    if getattr(value, "base", None) is not None and (held := hold(name, value.base, may_wrap)):
        bits = getattr(getattr(value, "dtype", None), "primitive_bitwidth", 0)
        seen = held.argument._replace(dtype=_dtype_name(value.dtype), element_size=max(bits // 8, 1)) if bits else None
        # A descriptor has a shape of its own, which need not be that of its tensor.
        held = held if hasattr(value, "data_ptr") else held._replace(tensor=None, is_part=False)
        return held._replace(argument=seen or held.argument)
    if hasattr(value, "data_ptr") and isinstance(size := getattr(value, "nbytes", None), int):
        start, dtype = value.data_ptr(), getattr(value, "dtype", "uint8")
        item = getattr(dtype, "itemsize", 0) or max(getattr(dtype, "primitive_bitwidth", 8) // 8, 1)
        about = _dtype_name(dtype), (size // item,), item, start
        return HeldTensor(Argument(name, *about, start, start + size, may_wrap=may_wrap))
    return None


@cache
def _dtype_name(dtype: object) -> str:
    name = str(dtype).removeprefix("torch.")
    return _DTYPES.get(name, name)


def tensor_arguments(signature: Mapping[str, Any], values: Sequence[Any]) -> Iterator[Tensor]:
    for name, value in zip(signature, values, strict=False):
        yield from _within(str(name), value)


def _within(name: str, value: Any) -> Iterator[Tensor]:
    if isinstance(value, tuple):
        for at, part in enumerate(value):
            yield from _within(f"{name}[{at}]", part)
    elif hasattr(value, "data_ptr") and hasattr(value, "numel"):
        width = value.element_size()
        axes = (1, width), *zip((width * stride for stride in value.stride()), value.shape, strict=True)
        last = sum((length - 1) * stride for stride, length in axes)
        yield Tensor(name, value.data_ptr(), last + 1 if value.numel() else 0, axes)
    elif getattr(value, "base", None) is not None:
        # A reinterpreted tensor, or a tensor descriptor.
        yield from _within(name, value.base)
    elif hasattr(value, "data_ptr") and isinstance(getattr(value, "nbytes", None), int):
        yield Tensor(name, value.data_ptr(), value.nbytes)


def _source(kernel: Any) -> tuple[str, list[str], dict[str, str]]:
    """The body of a kernel in Triton's IR, its parameters, and the names of the pointers. All are empty if unknown."""
    text = kernel.asm[stage] if (stage := source_stage(kernel)) else ""
    parameters = _PARAMETER.findall(header[0]) if (header := _KERNEL.search(text)) else []
    pointers = [value for value, is_pointer in parameters if is_pointer]
    names = [parameter.name for parameter in pointer_parameters(kernel)]
    if not header or len(names) != len(pointers):
        return "", [], {}
    return text[header.end() :], [value for value, _ in parameters], dict(zip(pointers, names, strict=True))


def without_narrow_products(kernel: Any) -> set[str]:
    """The names of the pointer parameters whose offsets cannot overflow 32 bits in a multiplication.

    A pointer that passes through a loop, a branch or a call is not among them.
    """
    body, parameters, names = _source(kernel)
    # For each value, the parameters that it points into. One that may come of a narrow product is missing.
    targets: dict[str, set[str]] = {value: set() for value in parameters}
    targets |= {pointer: {name} for pointer, name in names.items()}
    doubtful: set[str] = set()
    for result, operation, rest in _OPERATION.findall(body):
        operands = VALUE.findall(rest)
        reached = {name for operand in operands for name in targets.get(operand, ())}
        passes_on = operation.startswith(_PASSING_ON) and not _NARROW_PRODUCT.match(operation + rest)
        if operation in _ACCESSES:
            targets[result] = set()
        elif passes_on and all(operand in targets for operand in operands):
            targets[result] = reached
        else:
            doubtful |= reached
            # A later region may use the name again, for a result or for an argument of its own.
            for value in (result, *_REGION_ARGUMENT.findall(rest)):
                targets.pop(value, None)
    return set(names.values()) - doubtful


def _unused(kernel: Any) -> set[str]:
    body, _, names = _source(kernel)
    used = set(VALUE.findall(body))
    return {name for value, name in names.items() if value not in used}


class Pointers:
    """The pointers among a kernel's parameters, as Sanitize's checks take them."""

    def __init__(self, kernel: Any) -> None:
        self.kernel_name, self.parameters = kernel.name, list(pointer_parameters(kernel))
        self.never_wrap = without_narrow_products(kernel)
        self.names = [pointer.name for pointer in self.parameters]
        self.types = [Pointer(pointer.dtype, pointer.element_size) for pointer in self.parameters]
        """It becomes a new list when a launch passes a view for one that had none, and the checks must follow."""
        self._unused = _unused(kernel)
        self.strides = [at for at, name in enumerate(kernel.src.signature) if "stride" in str(name).lower()]
        # Inductor indexes a buffer by the layout that it has planned, whatever tensor stands for the buffer.
        self.has_views = not _GENERATED.match(kernel.name)

    def hold(self, values: Sequence[Any]) -> list[HeldTensor | None]:
        """The argument of each slot, for one launch."""
        held = [
            hold(name, reduce(getitem, path, values), name not in self.never_wrap)
            for name, path, _, _ in self.parameters
        ]
        if self.has_views and any(own and own.is_part for own in held):
            given = [own for own in held if own and own.tensor is not None]
            strides = foreign_strides((values[at] for at in self.strides), [own.tensor for own in given])
            held = [self._with_view(own, given, strides) if own and own.is_part else own for own in held]
            for slot, own in enumerate(held):
                if own and own.argument.view and not (pointer := self.types[slot]).is_view:
                    self.types = [*self.types[:slot], pointer._replace(is_view=True), *self.types[slot + 1 :]]
        return held

    def _with_view(self, held: HeldTensor, given: Sequence[HeldTensor], strides: set[int]) -> HeldTensor:
        argument = held.argument
        siblings = {own.argument.name: own.tensor for own in given if own.argument.start == argument.start}
        view = allowed_view(argument.name, siblings, self._unused, strides)
        if argument.name in self._unused or not (view.levels or view.size < argument.end - argument.start):
            return held
        others = tuple((name, view_of(tensor)) for name, tensor in siblings.items() if name != argument.name)
        return held._replace(argument=argument._replace(view=view, siblings=others))

    def note_launch(
        self, dispatch: int, held: Sequence[HeldTensor | None], written: Iterable[int]
    ) -> list[Argument | None]:
        """Gives the argument of each slot. Of the `written` slots, those after the parameters' are no tensors."""
        note_launch(
            held, (held[slot] for slot in written if slot < len(held)), EarlierLaunch(self.kernel_name, dispatch)
        )
        return [own and own.argument for own in held]
