"""Joins the observer of PyTorch's operations and the session of Triton's launches. Either may be missing."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from laneprobe.frontends.patches import patch
from laneprobe.frontends.torch.values.histories import History
from laneprobe.measurements.faults import Fault
from laneprobe.session.session import Session


class LaunchListener(Protocol):
    read_layouts: Callable[[tuple[Any, ...]], bytes]
    note_tensors: Callable[[tuple[Any, ...], bytes, int], bytes]

    def history_of(self, storage: Any) -> History: ...
    def pause_on_host(self, is_paused: bool, /) -> int: ...
    def read_by_host(self, tensor: Any) -> None: ...
    def note_launch(self, dispatch: int, given: Sequence[Any], written: Sequence[Any]) -> None: ...
    def own_faults(self, dispatch: int, faults: Sequence[Fault]) -> Sequence[Fault]: ...


class Link:
    observer: LaunchListener | None = None
    session: Session | None = None


def share(session: Session) -> None:
    """Lets the observer record through the session, and trace the NaNs that its kernels load."""
    patch(Link, "session", session)
    session.own_faults = _own_faults


def _own_faults(dispatch: int, faults: Sequence[Fault]) -> Sequence[Fault]:
    """A launch's faults, without the NaNs that are reported at the PyTorch operation which made them."""
    return Link.observer.own_faults(dispatch, faults) if Link.observer else faults
