"""The functions that an instrumented kernel calls. Each asks first whether the launch wants its work."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from laneprobe.engines.amd import block_counts, counters, header, logs, pages, samples, trace, visits
from laneprobe.engines.amd.builder import Builder, Value, define
from laneprobe.engines.amd.header import IrField
from laneprobe.isa.llvm.ir import IrFunction, IrModule
from laneprobe.measurements.metrics import Metrics
from laneprobe.measurements.pages import DIRECTIONS
from laneprobe.targets.model import Target
from laneprobe.targets.operations import Operation

_ACCESS_PARAMETERS = "i64, i32, i64, i1, i32, i32, i32, i64"
_DIRECTION_SHIFT, _SCALAR = 8, 1 << 10


def kind_of(operation: Operation, is_scalar: bool) -> int:
    """One function serves all loads and stores of global memory, and learns from this which it has."""
    return operation.width | DIRECTIONS.index(operation.direction) << _DIRECTION_SHIFT | _SCALAR * is_scalar


def _wants(metrics: Value, kind: Metrics) -> Value:
    return (metrics & kind.value).differs(0)


@dataclass
class Probes:
    module: IrModule
    kernel: IrFunction
    target: Target
    built: Metrics
    """What a launch may want."""

    def access(self, operation: Operation, repeats: bool) -> str:
        """An access's probe. It takes the header, the metrics, the address, the lane's activity, the counter, the
        first site, the kind, and a last one. For a loop of accesses, each just after the one before, that is their
        number. Else for LDS it points to the number of sites that share the counter, which their distances follow.

        It gives the cycles that it took, if blocks are timed.
        """
        in_global = "atomic" if operation.is_global_atomic else "global"
        name = in_global if operation.space == "global" else f"{operation.bank_class}.{operation.width}"

        def write(code: Builder, at: Value, metrics: Value, address: Value, active: Value, *rest: Value) -> Value:
            at, metrics, counter, site, kind = map(code.uniform, (at, metrics, *rest[:3]))
            width, last = kind & (1 << _DIRECTION_SHIFT) - 1, rest[3]

            def log(site: Value, address: Value) -> None:
                with code.when(header.is_in_scope(code, at, IrField.SITES, site)):
                    point = header.read(code, at, IrField.FIRST_SITE).to("i32") + site
                    logs.add(code, at, self.target, point, address, (kind & _SCALAR).differs(0))

            def count_pages(address: Value) -> None:
                with code.when(header.is_in_scope(code, at, IrField.SITES, site)):
                    pages.add(code, at, kind >> _DIRECTION_SHIFT & 3, width, address)

            def add_to_trace(address: Value) -> None:
                with code.when(header.is_in_scope(code, at, IrField.SITES, site)):
                    trace.add_lines(code, at, self.target, site, width, address)

            def add_atomic(address: Value) -> None:
                wanted = _wants(metrics, Metrics.TRAFFIC | Metrics.CONTENTION)
                with code.when(wanted & header.is_in_scope(code, at, IrField.SITES, site)):
                    trace.add_atomic(code, at, self.target, site, address)

            def count(address: Value) -> None:
                with code.when(header.needs_counts(code, at, site)):
                    if operation.space == "global":
                        counters.add_lines(code, at, self.target, counter, width, address)
                    else:
                        counters.add_passes(code, at, self.target, counter, operation, address)
                if operation.space == "global":
                    samples.follow(code, at, counter, address)

            def measure(address: Value) -> None:
                self._if(metrics, Metrics.COUNTS, count, address)
                if operation.space == "global":
                    self._if(metrics, Metrics.PAGES, count_pages, address)
                    self._if(metrics, Metrics.TRAFFIC, add_to_trace, address)
                    if operation.is_global_atomic and self.built & (Metrics.COUNTS | Metrics.TRAFFIC):
                        add_atomic(address)
                if operation.space == "global" or repeats:
                    self._if(metrics, Metrics.ACCESS_LOG, log, site, address)
                else:
                    self._if(metrics, Metrics.ACCESS_LOG, _log_each, code, log, site, address, last)

            start = self._clock(code, metrics)
            with code.when(active & _wants(metrics, Metrics.SITES)):
                _repeat(code, measure, address, width.to("i64"), last) if repeats else measure(address)
            return self._clock(code, metrics) - start

        return define(self.module, f"@laneprobe.{name}{'.loop' * repeats}", _ACCESS_PARAMETERS, write, self.kernel)

    def entry(self) -> str:
        """A block's entry probe. It takes the header, the metrics, the block and its counter, and may give the time."""

        def write(code: Builder, *given: Value) -> Value:
            at, metrics, block, counter = map(code.uniform, given)

            def log() -> None:
                with code.when(header.is_in_scope(code, at, IrField.BLOCKS, block)):
                    point = header.read(code, at, IrField.FIRST_BLOCK).to("i32") + block
                    logs.add(code, at, self.target, point, None, code.constant("i1", 0))

            self._if(metrics, Metrics.VISIT_LOG, log)
            self._if(metrics, Metrics.WORK, block_counts.add, code, at, counter)
            return self._clock(code, metrics)

        return define(self.module, "@laneprobe.enter", "i64, i32, i32, i32", write, self.kernel)

    def exit(self) -> str:
        """A block's exit probe. It takes the header, the metrics, the block, and the time at which that started."""

        def write(code: Builder, at: Value, metrics: Value, block: Value, started: Value) -> None:
            with code.when(_wants(code.uniform(metrics), Metrics.VISITS)):
                duration = visits.clock(code) - started
                visits.add(code, code.uniform(at), self.target, code.uniform(block), duration)

        return define(self.module, "@laneprobe.leave", "i64, i32, i32, i64", write, self.kernel)

    def _if(self, metrics: Value, kind: Metrics, work: Callable[..., None], *arguments: object) -> None:
        if kind in self.built:
            with metrics.code.when(_wants(metrics, kind)):
                work(*arguments)

    def _clock(self, code: Builder, metrics: Value) -> Value:
        zero = code.constant("i64", 0)
        if Metrics.VISITS not in self.built:
            return zero
        return code.choose(_wants(metrics, Metrics.VISITS), lambda: visits.clock(code), zero)


def _log_each(code: Builder, log: Callable[[Value, Value], None], first: Value, address: Value, table: Value) -> None:
    table = code.uniform(table)
    count = code.load(table)

    def step(index: Value) -> Sequence[Value]:
        log(first + index.to("i32"), address + code.load(table + (index + 1) * 8) & 0xFFFFFFFF)
        return index + 1 < count, index + 1

    code.loop(step, code.constant("i64", 0))


def _repeat(code: Builder, measure: Callable[[Value], None], address: Value, width: Value, times: Value) -> None:
    def step(done: Value) -> Sequence[Value]:
        with code.when(done < times):
            measure(address + done * width)
        return code.ballot(done + 1 < times).differs(0), done + 1

    code.loop(step, code.constant("i64", 0))
