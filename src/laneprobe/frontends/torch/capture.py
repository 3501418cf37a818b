"""The CUDA graph that a thread is capturing on the emulator. It does not import PyTorch, as Triton's launchers ask."""

import sys
import threading
from collections.abc import Callable
from functools import partial
from typing import Any


class _Capture(threading.local):
    steps: list[Callable[[], object]] | None = None
    """The launches and operations so far, or None outside a capture."""


capture = _Capture()


def captured(launch: Callable[..., object], *arguments: Any) -> bool:
    """Adds a launch to the graph that is being captured, if there is one. It must then not run."""
    if capture.steps is None:
        return False
    tensor = sys.modules["torch"].Tensor
    # The program may point a tensor at other memory, and the graph keeps the address that it was given.
    capture.steps.append(
        partial(launch, *(value.detach() if isinstance(value, tensor) else value for value in arguments))
    )
    return True
