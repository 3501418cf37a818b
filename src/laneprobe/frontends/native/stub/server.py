"""Finds the method for a call, and turns its failure into a status."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from laneprobe.errors import LaneprobeError, say
from laneprobe.frontends.native.channel import Channel
from laneprobe.frontends.native.process import Process
from laneprobe.frontends.native.program_targets import LANGUAGES, chosen_target, wrong_target
from laneprobe.frontends.native.stub.calls import ApiCall, Part
from laneprobe.frontends.native.stub.captured_calls import CapturedCalls
from laneprobe.frontends.native.stub.captures import LEGACY_STREAM, PER_THREAD_STREAM
from laneprobe.frontends.native.stub.copies import Overrun
from laneprobe.frontends.native.stub.copy_checks import CopyChecks
from laneprobe.frontends.native.stub.runner import ending_at_fault
from laneprobe.frontends.native.stub.status import Refusal, Status
from laneprobe.isa.demangler import demangled
from laneprobe.session.session import Session
from laneprobe.session.settings import DEFAULT_TARGET, Settings
from laneprobe.targets.names import find_target
from laneprobe.targets.nvidia import H100

_USUAL_TARGETS = {"amd": DEFAULT_TARGET, "nvidia": H100.name}


class StubServer(ABC):
    title: str
    """What it is a stub of."""
    foreign: str
    """How the names of the other vendor's functions start."""

    def __init__(self, parts: Iterable[Part], process: Process, session: Session, captured: CapturedCalls) -> None:
        self.calls, self._process, self._copies = self._calls_of(parts), process, CopyChecks(process, session)
        self._said: set[str] = set()
        self._captured = captured

    @abstractmethod
    def answer(self, name: str, words: Sequence[int]) -> int:
        """Serves one call."""

    def _calls_of(self, parts: Iterable[Part]) -> dict[str, ApiCall]:
        return {name: call for part in parts for name, call in part.calls() if not name.startswith(self.foreign)}

    def _serve(self, name: str, words: Sequence[int], is_per_thread: bool) -> int:
        """`is_per_thread` says that the null stream stands for the thread's own, and not for the legacy stream."""
        captures = self._captured.captures
        captures.default_stream = PER_THREAD_STREAM if is_per_thread else LEGACY_STREAM
        try:
            if name not in self.calls:
                raise Refusal(Status.NotSupported, f"the emulator's {self.title} does not have {demangled(name)}")
            return Status.Success if captures and self._captured.takes(name, words) else self.calls[name](words)
        except Overrun as overrun:
            with ending_at_fault(self._process):
                self._copies.report(name, overrun.fault)
            return overrun.status
        except Refusal as refusal:
            self._say_once(str(refusal))
            return refusal.status
        except (LaneprobeError, MemoryError) as error:
            self._say_once(f"{name} failed: {str(error) or 'out of memory'}")
            return Status.OutOfMemory if isinstance(error, MemoryError) else Status.Unknown

    def _say_once(self, message: str) -> None:
        if message and message not in self._said:
            self._said.add(message)
            say(message)


def serve_program(channel: Channel, settings: Settings, vendor: str, server: Callable[[Settings], StubServer]) -> None:
    """Serves a program until it ends. The code in its files chooses the target, unless the user has."""
    is_other = find_target(settings.target).vendor != vendor
    if settings.is_target_open:
        files = dict.fromkeys(mapping.path for mapping in channel.mappings() if "x" in mapping.access)
        target = chosen_target(files, vendor, settings.target) or (
            _USUAL_TARGETS[vendor] if is_other else settings.target
        )
        if target != settings.target:
            name = os.path.basename(os.path.realpath(f"/proc/{channel.pid}/exe"))
            say(f"target {target} for the {LANGUAGES[vendor]} code of {name}")
        settings = replace(settings, target=target)
    elif is_other:
        say(wrong_target(vendor, settings.target))
        channel.serve(lambda name, words: Status.NoDevice)
        return
    channel.serve(server(settings).answer)
