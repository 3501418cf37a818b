"""How a method becomes a function of HIP or CUDA. It takes that function's first arguments, and may omit the rest."""

import inspect
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import Annotated, Any, NamedTuple, TypeVar

from laneprobe.frontends.native.process import Process
from laneprobe.frontends.native.stub.layouts import Layout
from laneprobe.frontends.native.stub.status import Status, require

Int = Annotated[int, "signed"]
Unsigned = Annotated[int, "unsigned"]
"""These two have 32 bits, and the rest of their word is not defined. A plain `int` is a pointer or a size."""
Ordinal = Annotated[int, "device"]
"""A device's number. A call with any but 0 is refused before its method runs."""

_Method = TypeVar("_Method", bound=Callable[..., int | None])


def api(*names: str) -> Callable[[_Method], _Method]:
    def mark(method: _Method) -> _Method:
        vars(method)["api_names"] = names
        return method

    return mark


class ApiCall(NamedTuple):
    method: Callable[..., int | None]
    kinds: Sequence[Any]

    def __call__(self, words: Sequence[int]) -> int:
        return self.method(*map(_narrowed, self.kinds, words)) or 0


def _narrowed(kind: Any, word: int) -> int:
    if kind is int:
        return word
    if kind is Ordinal:
        require(not word & 0xFFFFFFFF, Status.InvalidDevice)
    return (word + 0x80000000 & 0xFFFFFFFF) - 0x80000000 if kind is Int else word & 0xFFFFFFFF


class Part:
    """A family of functions."""

    def __init__(self, process: Process) -> None:
        self._process = process

    def calls(self) -> Iterator[tuple[str, ApiCall]]:
        return ((name, ApiCall(method, kinds)) for name, method, kinds in self._marked("api_names"))

    def _marked(self, mark: str) -> Iterator[tuple[str, Any, list[Any]]]:
        """Each name that a method has under this mark, with the method and the kinds of its parameters."""
        for attribute, method in inspect.getmembers(type(self)):
            for name in getattr(method, mark, ()):
                kinds = [kind for parameter, kind in method.__annotations__.items() if parameter != "return"]
                yield name, getattr(self, attribute), kinds

    def _give(self, address: int, form: str, *values: object) -> None:
        """Write a result, in the format of `struct`."""
        require(address)
        self._process.write(address, struct.pack(form, *values))

    def _give_wanted(self, form: str, *results: tuple[int, int]) -> None:
        """Write results, each an address and a value, for which the program may pass a null pointer."""
        for address, value in results:
            if address:
                self._give(address, form, value)

    def _give_text(self, out: int, room: int, text: bytes) -> None:
        require(room > 0)
        self._give(out, f"{min(len(text), room - 1)}sx", text)

    def _take(self, address: int, form: str) -> tuple[Any, ...]:
        require(address)
        return struct.unpack(form, self._process.read(address, struct.calcsize(form)))

    def _structure(self, address: int, layout: Layout) -> dict[str, Any]:
        require(address)
        return layout.unpack(self._process.read(address, layout.size))
