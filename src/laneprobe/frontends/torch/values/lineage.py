"""Follows each NaN and infinity from the operation that made it, through the storages that hold it.

Eager code stores every intermediate result, such as the `log(x)` of `where(x > 0, log(x), 0)`. So a value is a fault
only once it proves to matter: the host reads it, a kernel passes it on, or a tensor that holds it is freed,
overwritten or left at the end with no operation having read it. An operation that reads it either discards it, or
gives a new tensor to follow.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from math import prod
from typing import Literal

from laneprobe.frontends.torch.values import operators, stacks
from laneprobe.frontends.torch.values.operators import Rule, plain_name, rules_of
from laneprobe.frontends.torch.values.origin import Fate, Origin
from laneprobe.frontends.torch.values.records import KINDS, Event, Record, Tensor
from laneprobe.measurements.faults import BadValue, Fault, ValueKind

_REMEMBERED_LAUNCHES = 1 << 14
_MOST_ORIGINS = 8

Source = tuple[Origin, ...] | int | Literal["outside"] | None
"""Where a value began: in operations, in a dispatch, where nothing was checked, or in a constant or empty tensor."""


@dataclass
class _Value:
    """The NaNs or the infinities of one storage."""

    source: Source
    unread: set[int]
    """Of the places of the first and the last, those that no operation has read."""
    record: Record
    tensor: Tensor
    """With `record`, the output that they were found in."""

    def read_by(self, tensor: Tensor) -> None:
        self.unread = {place for place in self.unread if tensor.index_of(place) is None}


class Lineage:
    """Takes the records in order. Not thread-safe."""

    def __init__(self, report: Callable[[Origin, Fate], None]) -> None:
        self._report = report
        self._values: dict[tuple[int, ValueKind], _Value] = {}
        self._given: dict[int, dict[int, Source]] = {}
        """For the latest dispatches, the sources of their arguments' NaNs, by the address of the storage."""
        self._with_nans: set[int] = set()
        self._passing_on: set[int] = set()
        """The dispatches that stored a NaN, and those of them whose NaN is reported elsewhere."""
        self._deferred: dict[object, tuple[Origin, Fate]] = {}
        """Overflows that may yet be excused or turn out worse, the first of each line."""
        self._unscaled_ns = 0
        self._forward_nans: dict[tuple[int, ...], Source] = {}
        """By an operation's stack, the source of its latest NaN, which may also be in what it saved inside."""

    def add(self, record: Record) -> None:
        if record.event == Event.RELEASE:
            self._release(record.number)
        elif record.event == Event.LAUNCH:
            self._add_launch(record)
        else:
            if rules_of(record.operator) & Rule.ALWAYS_TOLD:
                self._unscaled_ns = record.time_ns
                self._deferred = {key: entry for key, entry in self._deferred.items() if not self._is_excused(entry[0])}
            for part in record.parts():
                self._add_operation(part)

    def close(self) -> None:
        for storage, _ in list(self._values):
            self._release(storage)
        for origin, fate in sorted(self._deferred.values(), key=lambda entry: entry[1].outcome == "finite"):
            self._settle(origin, fate)

    def own_faults(self, dispatch: int, faults: Sequence[Fault]) -> Iterator[Fault]:
        """A launch's faults, without the NaNs that it only passed on from an operation. Their origins are reported."""
        given = self._given.get(dispatch, {})
        for fault in faults:
            if not (isinstance(fault, BadValue) and fault.kind == "nan"):
                yield fault
                continue
            self._with_nans.add(dispatch)
            argument = fault.cause.argument if fault.cause.operation == "load" else None
            source = given.get(argument.start) if argument else None
            for origin in _origins(source):
                self._blame(origin, Fate("kernel", load=fault.cause.location))
            is_relayed = argument and argument.writer and argument.writer.dispatch in self._passing_on
            if _origins(source) or source in self._with_nans or is_relayed:
                self._passing_on.add(dispatch)
            else:
                yield fault

    def _add_launch(self, launch: Record) -> None:
        """The kernel's own check decides whether a NaN matters. It lets an infinity pass, so an overflow stays open."""
        for tensor in launch.inputs:
            if value := self._values.get((tensor.storage, "nan")):
                value.unread.clear()
                if value.source != tensor.writer:
                    self._given.setdefault(launch.number, {})[tensor.storage_start] = value.source
            if (value := self._values.get((tensor.storage, "inf"))) and not value.tensor.tally.positive:
                value.unread.clear()
        for tensor in launch.outputs:
            self._release(tensor.storage)
        if len(self._given) > _REMEMBERED_LAUNCHES:
            del self._given[next(iter(self._given))]

    def _add_operation(self, record: Record) -> None:
        outputs = [tensor for tensor in record.outputs if tensor.storage]
        if not outputs or stacks.passes_through(record.stack, stacks.PRINTING):
            for tensor, kind, value in self._values_in(record.inputs):
                if tensor.count(kind):
                    self._judge(value, Fate("host", record))
            return
        if not any(tensor.has_floats for tensor in outputs):
            for tensor, kind, value in self._values_in(record.inputs):
                if kind == "inf" and not any(origin.is_upward_overflow for origin in _origins(value.source)):
                    value.read_by(tensor)
            return
        found = {kind: [tensor for tensor in outputs if tensor.count(kind)] for kind in KINDS}
        sources = {(kind, id(tensor)): self._source(record, tensor, kind) for kind in KINDS for tensor in found[kind]}
        self._read_inputs(record, is_clean=not sources)
        is_recomputed = record.node and stacks.passes_through(record.stack, stacks.CHECKPOINT)
        for tensor in outputs:
            if rules_of(record.operator) & Rule.CUSTOM and self._was_seen_inside(record, tensor):
                continue
            if tensor.is_whole:
                self._release(tensor.storage)
            for _, _, value in self._values_in([tensor]):
                value.read_by(tensor)
            for kind in filter(tensor.count, KINDS):
                unread = set() if is_recomputed else set(tensor.ends(kind))
                value = _Value(sources[kind, id(tensor)], unread, record, tensor)
                if (older := self._values.get((tensor.storage, kind))) and older.unread:
                    value.source, value.unread = _merged([older.source, value.source]), unread | older.unread
                self._values[tensor.storage, kind] = value
                if kind == "nan" and record.stack:
                    self._forward_nans[tuple(record.stack)] = value.source

    def _was_seen_inside(self, record: Record, output: Tensor) -> bool:
        return any(value.record.number > record.number for _, _, value in self._values_in([output]))

    def _values_in(self, tensors: Iterable[Tensor]) -> list[tuple[Tensor, ValueKind, _Value]]:
        pairs = ((tensor, kind) for tensor in tensors for kind in KINDS)
        return [(tensor, kind, value) for tensor, kind in pairs if (value := self._values.get((tensor.storage, kind)))]

    def _read_inputs(self, record: Record, is_clean: bool) -> None:
        name = plain_name(record.operator)
        absorbs = is_clean and not (operators.SELECTING.fullmatch(name) or operators.SATURATING.fullmatch(name))
        for tensor, _, value in self._values_in(record.inputs):
            # The backward pass is given results whose values it does not need.
            if record.node and not value.record.node:
                continue
            had = len(value.unread)
            value.read_by(tensor)
            for origin in _origins(value.source) if absorbs and len(value.unread) < had else ():
                if origin.is_narrow_overflow and not self._is_excused(origin):
                    self._deferred.setdefault((origin.site, "absorbed"), (origin, Fate("finite", record)))

    def _source(self, record: Record, output: Tensor, kind: ValueKind) -> Source:
        """The source of an output's value: that of an input which held the like, or else this operation."""
        if output.writer:
            return output.writer
        inherited = self._sources_among(record, kind)
        if (source := _merged([source for _, source in inherited])) == "outside":
            if rules_of(record.operator) & Rule.COPIES or operators.SELECTING.fullmatch(plain_name(record.operator)):
                return source
            holder = next(tensor for tensor, source in inherited if tensor and source == "outside")
            source = (Origin(record, output, kind, given=holder),)
            self._values[holder.storage, kind] = _Value(source, set(), record, holder)
            return source
        if inherited or any(tensor.may_be_unwritten for tensor in record.inputs):
            return source
        cause = _merged([source for _, source in self._sources_among(record, "inf")]) if kind == "nan" else None
        return (Origin(record, output, kind, cause=next(iter(_origins(cause)), None)),)

    def _sources_among(self, record: Record, kind: ValueKind) -> list[tuple[Tensor | None, Source]]:
        is_given = record.is_given_nan if kind == "nan" else record.is_given_infinity
        sources: list[tuple[Tensor | None, Source]] = [(None, None)] * is_given
        for tensor in record.inputs:
            if not (tensor.count(kind) if tensor.is_scanned else tensor.has_floats):
                continue
            if value := self._values.get((tensor.storage, kind)):
                sources.append((tensor, value.source))
            elif tensor.writer or tensor.was_empty or kind == "inf" or not (tensor.shape or tensor.maker):
                sources.append((tensor, tensor.writer or None))
            else:
                sources.append((tensor, self._forward_nans.get(tuple(record.forward_stack), "outside")))
        return sources

    def _release(self, storage: int) -> None:
        for kind in KINDS:
            if (value := self._values.pop((storage, kind), None)) and value.unread:
                self._judge(value, Fate("end", value.record))

    def _judge(self, value: _Value, fate: Fate) -> None:
        for origin in _origins(value.source):
            is_still_mask = not value.tensor.tally.positive and prod(value.tensor.shape) >= prod(origin.output.shape)
            if not (origin.is_log_of_mask and is_still_mask):
                self._blame(origin, fate)

    def _is_excused(self, origin: Origin) -> bool:
        """Whether a scaler has looked for overflows since. One of the program's own shows only by that operation."""
        return origin.may_be_scaled and stacks.first_seen_ns(stacks.SCALER) < origin.record.time_ns < self._unscaled_ns

    def _blame(self, origin: Origin, fate: Fate) -> None:
        if not (origin.may_be_scaled and (self._unscaled_ns or stacks.first_seen_ns(stacks.SCALER))):
            self._settle(origin, fate)
        elif not self._is_excused(origin):
            self._deferred.setdefault(origin.site, (origin, fate))

    def _settle(self, origin: Origin, fate: Fate) -> None:
        """Reports an origin once. An infinity that became a NaN is reported with the first such NaN."""
        if origin.is_reported or (origin.cause and origin.cause.has_become_nan):
            return
        origin.is_reported = True
        if origin.cause:
            origin.cause.has_become_nan = True
            self._settle(origin.cause, Fate("nan", origin.record))
        self._report(origin, fate)


def _origins(source: Source) -> tuple[Origin, ...]:
    return source if isinstance(source, tuple) else ()


def _merged(sources: Sequence[Source]) -> Source:
    """The source to follow where several meet: the earliest operations, or else any that is no constant."""
    if not (origins := {origin for source in sources for origin in _origins(source)}):
        dispatches = (source for source in sources if isinstance(source, int))
        return next(dispatches, None) or next(filter(None, sources), None)
    # Beside an overflow upwards, an infinity that is only negative is most likely a mask.
    upwards = {origin for origin in origins if origin.kind == "nan" or origin.output.tally.positive}
    ranked = sorted(upwards or origins, key=lambda origin: (origin.is_reported, origin.record.number))
    return tuple(ranked[:_MOST_ORIGINS])
