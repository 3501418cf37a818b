"""What a launch may reach through each tensor that is only a part of its storage.

That is the tensor's own elements, unless the other arguments show that the kernel is meant to go beyond them.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from laneprobe.measurements.views import View


def view_of(tensor: Any) -> View:
    return View.of_strides(tensor.data_ptr(), tensor.element_size(), tuple(tensor.shape), tensor.stride())


def allowed_view(name: str, siblings: Mapping[str, Any], unused: Collection[str], strides: Collection[int]) -> View:
    """`siblings` has the launch's tensors in one storage, with the named one.

    `unused` names the tensors that the kernel never uses. `strides` are those that it is given beside its tensors' own.
    """
    tensor = siblings[name]
    if strides and tensor._base is not None and any(stride in strides for stride in tensor._base.stride()):
        # As with `x[0]` and `x.stride(0)`, it stands for the tensor that it was taken from.
        tensor = tensor._base
    view, others = view_of(tensor), {key: view_of(other) for key, other in siblings.items() if key != name}
    for other in others.values():
        if not other.levels and other.start <= view.start and view.end <= other.end:
            view = other
    return _joined(view, (other for key, other in others.items() if key in unused and other.size))


def foreign_strides(numbers: Iterable[Any], tensors: Sequence[Any]) -> set[int]:
    """Of the arguments that are called strides, those that are no tensor's."""
    given = {number for number in numbers if isinstance(number, int) and number > 1}
    return given and given.difference(*(tensor.stride() for tensor in tensors))


def _joined(view: View, rest: Iterable[View]) -> View:
    """A view together with the rest of what it was split from. The gaps between the parts are lost."""
    parts = {view, *rest}
    start = min(part.start for part in parts)
    return View(start, max(part.end for part in parts) - start) if len(parts) > 1 else view
