"""Under `--uninitialized`: finds the PyTorch operation that reads what a kernel left unwritten.

A correct program may copy or compute with the padding of a buffer, and drop it later. So the fill is followed by its
value. An operation that only moves elements keeps it. In floats it is a NaN, and where that spreads, the fill is put in
the place of the new NaNs. It is a fault once it reaches the host, an integer, a comparison or the whole of a result,
and also if the program never drops it from a result that it computed.
"""

import atexit
import sys
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from operator import attrgetter
from typing import Any, NamedTuple

import torch

from laneprobe.errors import StoppedAtFault
from laneprobe.frontends.patches import on_leaving
from laneprobe.frontends.torch import fill_elements
from laneprobe.frontends.torch.fill_elements import carries_fill, holds_fill, put_fill
from laneprobe.frontends.torch.operator_reads import Reads
from laneprobe.frontends.torch.outputs import Trail, Watch, filled, is_any_watched, watched
from laneprobe.frontends.torch.placement import HOST_MARK
from laneprobe.measurements.checks import Check
from laneprobe.measurements.sites import Location
from laneprobe.measurements.unwritten import UnwrittenOutput
from laneprobe.session.modes import uninstrumented_launches

_HOST_COPY = "a copy to the host"


class _Input(NamedTuple):
    tensor: Any
    watch: Watch


class _Call(NamedTuple):
    reads: Reads
    moved: list[_Input]
    trails: list[tuple[_Input, Trail]]
    """Of the inputs that it computes with."""
    written: list[Any]


class UnwrittenReads:
    def __init__(self, find_reader: Callable[[], Location], is_emulated: bool) -> None:
        """`find_reader` gives the user's line that called the running operation."""
        self._find_reader, self._running = find_reader, threading.local()
        self._is_on_host = _has_host_mark if is_emulated else attrgetter("is_cpu")
        self._computed: dict[object, Trail] = {}
        """For each pair of a store and a reader, a trail that is a fault unless it is discarded."""

    def read_by_host(self, tensor: Any) -> None:
        """The tensor is copied to the host."""
        if watched:
            with _unobserved():
                for given in _watched_among([tensor]):
                    if trail := _trail(given):
                        self._report(trail, _HOST_COPY)

    def before(self, reads: Reads, args: Sequence[Any]) -> bool:
        """Takes all of an operator's arguments, and says whether `after` is to get its results."""
        is_any_watched.value = bool(watched)
        if torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE):
            return False
        with _unobserved():
            roles = reads.deciding, reads.moved, reads.computed
            deciding, moved, computed = (list(_watched_among(args[at] for at in places)) for places in roles)
            if not (given_all := deciding + moved + computed) or _is_capturing(given_all[0].tensor):
                return False
            # An unwritten index may make the operation fail, and one in place changes its input.
            for found in filter(None, map(_trail, deciding)):
                self._report(found, reads.name)
            computed = [given for given in computed if not (reads.masks and _is_masked(given.tensor, args))]
            trails = [(given, trail) for given in computed if (trail := _trail(given))]
            if moved or trails:
                self._running.call = _Call(reads, moved, trails, [args[at] for at in reads.written])
                return True
        return False

    def after(self, returned: Sequence[Any]) -> None:
        reads, moved, trails, written = vars(self._running).pop("call")
        with _unobserved():
            results = list(_tensors(written or returned))
            for given in moved:
                for result in results:
                    self._follow_move(reads, given, result)
            for given, trail in trails:
                storage = given.tensor.untyped_storage()
                if written or not results or any(result.untyped_storage() is not storage for result in results):
                    self._follow_computed(reads.name, given, trail, [] if reads.hides_nan else results)

    def _follow_move(self, reads: Reads, given: _Input, result: Any) -> None:
        source = given.tensor
        if result.untyped_storage() is source.untyped_storage():
            if reads.may_accumulate and carries_fill(result.dtype):
                put_fill(result, result.isnan())
        elif self._is_on_host(result) and not self._is_on_host(source):
            self.read_by_host(source)
        elif result.dtype != source.dtype:
            if trail := _trail(given):
                self._follow_computed(reads.name, given, trail, [result], is_cast=result.shape == source.shape)
        elif not holds_fill(result).any():
            _discard(given.watch)
        elif trail := _trail(given):
            _pass_on(trail, result)

    def _follow_computed(
        self, name: str, given: _Input, trail: Trail, results: list[Any], is_cast: bool = False
    ) -> None:
        """Passes a trail on to the NaNs that it made, or reports it where it cannot be followed."""
        source, carriers = given.tensor, [result for result in results if carries_fill(result.dtype)]
        is_nan = carries_fill(source.dtype)
        if not carriers or not (is_nan or (is_cast and source.is_floating_point())):
            self._report(trail, name)
            return
        # Of the fill's two bytes, only one is a NaN in 8 bits.
        spreads = [(result, result.isnan() if is_nan else holds_fill(source)) for result in carriers]
        if not (spreads := [(result, spread) for result, spread in spreads if spread.any()]):
            _discard(given.watch)
            return
        for result, spread in spreads:
            put_fill(result, spread)
            _pass_on(trail, result)
        if spreads[0][1].all():
            self._report(trail, name)
        elif trail.fault is None:
            self._report_unless_discarded(trail, name)

    def _report_unless_discarded(self, trail: Trail, name: str) -> None:
        if not self._computed:
            # The latest to be registered runs first, so the session is still open then.
            atexit.register(self._report_the_rest)
            on_leaving(self._report_the_rest)
        known = self._computed.get(key := tuple(self._fault(trail, name).locations))
        if known is None or known.is_discarded:
            self._computed[key] = trail

    def _report_the_rest(self) -> None:
        atexit.unregister(self._report_the_rest)
        trails, self._computed = self._computed.values(), {}
        for trail in trails:
            with suppress(StoppedAtFault):
                if not trail.is_discarded:
                    self._report(trail, "")

    def _fault(self, trail: Trail, name: str) -> UnwrittenOutput:
        """That of the first operation to compute with the elements."""
        if trail.fault is None:
            frames = traceback.walk_stack(sys._getframe())
            is_printed = any(frame.f_globals.get("__name__") == "torch._tensor_str" for frame, _ in frames)
            reading = "printing" if is_printed else name, self._find_reader()
            trail.fault = UnwrittenOutput(trail.output.writer, trail.output.argument, trail.elements, *reading)
        return trail.fault

    def _report(self, trail: Trail, name: str) -> None:
        if not (output := trail.output).is_reported:
            output.is_reported = True
            output.session.late_fault(output.writer.dispatch, self._fault(trail, name))


def _trail(given: _Input) -> Trail | None:
    """Where the fill in an input comes from, if it has any."""
    (tensor, watch), storage = given, given.tensor.untyped_storage()
    if not (flags := holds_fill(tensor)).any():
        _discard(watch)
        if tensor.is_contiguous() and tensor.nbytes == storage.nbytes():
            watched.pop(storage, None)
            filled.discard(storage)
        return None
    if watch.trail:
        return watch.trail
    address, outputs = fill_elements.first_address(tensor, flags), list(watch.outputs.values())[::-1]
    for output in outputs:
        if elements := fill_elements.unwritten_in(output, tensor, address):
            return Trail(output, elements)
    return Trail(outputs[0], fill_elements.unwritten_around(outputs[0], tensor))


def _pass_on(trail: Trail, result: Any) -> None:
    watched.setdefault(result.untyped_storage(), Watch()).trail = trail


def _discard(watch: Watch) -> None:
    if watch.trail and watch.trail.fault:
        watch.trail.is_discarded = True


def _is_masked(tensor: Any, args: Sequence[Any]) -> bool:
    """Whether it holds integers, and the other operand of a product is 0 wherever those are unwritten."""
    other = args[1] if isinstance(args[0], torch.Tensor) and args[0].is_set_to(tensor) else args[0]
    return not (tensor.is_floating_point() or (holds_fill(tensor) & (other != 0)).any())


def _has_host_mark(tensor: Any) -> bool:
    return hasattr(tensor.untyped_storage(), HOST_MARK)


def _is_capturing(tensor: Any) -> bool:
    return bool(tensor.is_cuda and torch.cuda.is_current_stream_capturing())


@contextmanager
def _unobserved() -> Iterator[None]:
    """For the searches. One that fails, as for lack of memory, must not fail the program."""
    with (
        torch._C.DisableTorchFunction(),
        torch._C._DisableTorchDispatch(),
        torch._C._DisableFuncTorch(),
        torch.no_grad(),
        uninstrumented_launches(),
    ):
        try:
            yield
        except RuntimeError as error:
            outputs = (output for watch in watched.values() for output in watch.outputs.values())
            if output := next(outputs, None):
                limit = "until a search failed: " + str(error).partition("\n")[0]
                output.session.recorder.host_checks([Check("unwritten-outputs", only=limit)])
            watched.clear()


def _tensors(values: Iterable[Any]) -> Iterator[Any]:
    """Those that have memory of their own."""
    for value in values:
        if isinstance(value, list | tuple):
            yield from _tensors(value)
        elif isinstance(value, torch.Tensor) and torch._C._has_storage(value) and not value.is_meta:
            yield value


def _watched_among(values: Iterable[Any]) -> Iterator[_Input]:
    for tensor in _tensors(values):
        if (watch := watched.get(tensor.untyped_storage())) and tensor.numel() and not tensor.is_nested:
            yield _Input(tensor, watch)
