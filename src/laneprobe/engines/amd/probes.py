"""The functions that a probed kernel calls. Each asks first whether the launch wants its work."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from laneprobe.engines.amd import counters, header, logs, pages, visits
from laneprobe.engines.amd.builder import Builder, Value, define
from laneprobe.engines.amd.header import Field
from laneprobe.engines.amd.ir import Function, Module
from laneprobe.measurements.kinds import Wanted
from laneprobe.targets.model import Target
from laneprobe.targets.operations import Operation


class Shape(NamedTuple):
    """What the probe of an access depends on."""

    operation: Operation
    is_scalar: bool = False
    repeats: bool = False
    """It stands for a loop of accesses, each just after the one before."""


def _wants(wanted: Value, kind: Wanted) -> Value:
    return (wanted & kind.value).differs(0)


def access_probe(module: Module, like: Function, target: Target, shape: Shape) -> str:
    """Its arguments are the header, what is wanted, the address, whether the lane is active, the counter, the first
    site, and a last one. That is the number of repeats, or for LDS the address of the distances of the sites that share
    the counter, which follow their number. It gives the cycles that it took, if blocks are timed.
    """
    operation = shape.operation
    words = [operation.space, operation.direction.replace("/", ""), operation.width, operation.bank_class]
    name = ".".join(map(str, ["@laneprobe", *words, *["scalar"] * shape.is_scalar, *["loop"] * shape.repeats]))

    def write(code: Builder, at: Value, wanted: Value, address: Value, active: Value, *rest: Value) -> Value:
        at, wanted, counter, site = map(code.uniform, (at, wanted, *rest[:2]))

        def measure(address: Value) -> None:
            with code.when(_wants(wanted, Wanted.COUNTS)):
                counters.add(code, at, target, operation, counter, address)
            if operation.space == "global":
                with (
                    code.when(_wants(wanted, Wanted.PAGES)),
                    code.when(header.is_in_scope(code, at, Field.SITES, site)),
                ):
                    pages.add(code, at, operation, address)
            with code.when(_wants(wanted, Wanted.ACCESS_LOG)):
                if operation.space == "global" or shape.repeats:
                    _log_access(code, at, target, site, address, shape.is_scalar)
                else:
                    _log_each(code, at, target, site, address, code.uniform(rest[2]))

        def work() -> None:
            with code.when(active & _wants(wanted, Wanted.SITES)):
                _repeat(code, measure, address, operation.width, rest[2]) if shape.repeats else measure(address)

        return _timed(code, wanted, work)

    return define(module, name, "i64, i32, i64, i1, i32, i32, i64", write, like)


def _log_access(code: Builder, at: Value, target: Target, site: Value, address: Value, is_scalar: bool) -> None:
    with code.when(header.is_in_scope(code, at, Field.SITES, site)):
        logs.add(code, at, target, header.read(code, at, Field.FIRST_SITE).to("i32") + site, address, is_scalar)


def _log_each(code: Builder, at: Value, target: Target, first: Value, address: Value, table: Value) -> None:
    count = code.load(table)

    def step(index: Value) -> Sequence[Value]:
        own = (address + code.load(table + (index + 1) * 8)).to("i32").to("i64")
        _log_access(code, at, target, first + index.to("i32"), own, False)
        return index + 1 < count, index + 1

    code.loop(step, code.constant("i64", 0))


def _repeat(code: Builder, measure: Callable[[Value], None], address: Value, width: int, times: Value) -> None:
    def step(done: Value) -> Sequence[Value]:
        with code.when(done < times):
            measure(address + done * width)
        return code.ballot(done + 1 < times).differs(0), done + 1

    code.loop(step, code.constant("i64", 0))


def _timed(code: Builder, wanted: Value, work: Callable[[], None]) -> Value:
    is_timed, zero = _wants(wanted, Wanted.VISITS), code.constant("i64", 0)
    start = code.choose(is_timed, lambda: visits.clock(code), zero)
    work()
    return code.choose(is_timed, lambda: visits.clock(code) - start, zero)


def entry_probe(module: Module, like: Function, target: Target) -> str:
    """Its arguments are the header, what is wanted and the block. It gives the time, if blocks are timed."""

    def write(code: Builder, *given: Value) -> Value:
        at, wanted, block = map(code.uniform, given)
        with code.when(_wants(wanted, Wanted.VISIT_LOG)), code.when(header.is_in_scope(code, at, Field.BLOCKS, block)):
            logs.add(code, at, target, header.read(code, at, Field.FIRST_BLOCK).to("i32") + block, None)
        return code.choose(_wants(wanted, Wanted.VISITS), lambda: visits.clock(code), code.constant("i64", 0))

    return define(module, "@laneprobe.enter", "i64, i32, i32", write, like)


def exit_probe(module: Module, like: Function, target: Target) -> str:
    """Its arguments are those of the entry's, and the time at which the block started."""

    def write(code: Builder, at: Value, wanted: Value, block: Value, started: Value) -> None:
        with code.when(_wants(code.uniform(wanted), Wanted.VISITS)):
            duration = visits.clock(code) - started
            visits.add(code, code.uniform(at), target, code.uniform(block), duration)

    return define(module, "@laneprobe.leave", "i64, i32, i32, i64", write, like)
