"""Adds Sanitize's checks to a whole PTX module."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from laneprobe.engines.gpu.sanitizer.fault_table import UNTRACED, FaultTable
from laneprobe.engines.gpu.sanitizer.flow import Rule
from laneprobe.engines.kernel_code import PtxFacts
from laneprobe.engines.ptx.accesses import PtxAccess, SiteFinder
from laneprobe.engines.ptx.checks.bounds import BoundsChecks, Checked
from laneprobe.engines.ptx.checks.flows import Flows
from laneprobe.engines.ptx.checks.follower import FollowerWriter, is_long
from laneprobe.engines.ptx.checks.local_arrays import local_accesses
from laneprobe.engines.ptx.checks.pointers import ArrayOrigins, Provenance, follow_pointers, shared_arrays
from laneprobe.engines.ptx.checks.steps import plain_step
from laneprobe.engines.ptx.checks.tracing import Tracer, screen_store
from laneprobe.engines.ptx.checks.writer import Writer
from laneprobe.isa.attribution.arithmetic import best_fit, place_of
from laneprobe.isa.nvidia.ptx import PtxFunction, Statement, without_comments
from laneprobe.isa.nvidia.ptx_writer import Code, Edit
from laneprobe.measurements.checks import made
from laneprobe.measurements.selection import Selection
from laneprobe.measurements.sites import Location, Unmeasured
from laneprobe.targets.model import Target


def _lies_elsewhere(access: PtxAccess, pointers: Provenance, arrays: ArrayOrigins) -> bool:
    """Whether a generic address is known to be in the other space, as most are in a build for debugging."""
    if access.operation.space == "global":
        return arrays.traced(access.base) is not None
    return min(pointers.of(access.base), default=-1) >= 0


class FunctionChecks(NamedTuple):
    """The checks of one function. Its writer has the insertions and the opening."""

    redirections: dict[int, Edit]
    """What takes the place of an access, by the start of its statement."""
    checked: Mapping[int, Checked]
    """Its accesses to global memory, in the same way."""
    uses_cells: bool


class ModuleChecks:
    def __init__(self, ptx: str, functions: Sequence[PtxFunction], request: PtxFacts, target: Target) -> None:
        self.table = FaultTable(request.pointers)
        self.table.checks += made("bounds", "shared-bounds", "shared-arrays", "local-arrays", "alignment", "values")
        self.table.checks += made("uninitialized-global") * request.finds_poison
        self.table.checks += [self.table.view_check] * (request.places is None)
        self.unmeasured: list[Unmeasured] = []
        self._functions = [function for function in functions if function.body_end]
        self._ptx, self._request, self._target = ptx, request, target
        self._arrays = shared_arrays(without_comments(ptx))
        self._survey, self._in_arrays = SiteFinder(target, Selection()), Counter[tuple[Location, str]]()
        self._origins = follow_pointers(self._functions, len(request.pointers), request.places)

    def edits(
        self, find_memory: Callable[[Code, PtxFunction], None], new_writer: type[Writer] | None = None
    ) -> list[Edit]:
        """Fills `table` and `unmeasured`. No scope narrows it, since a fault's cause and its store may lie apart.

        `find_memory` writes the start of each function, after which the registers `CHECKS` and `COUNTERS` must be set.
        Without `new_writer`, they are a GPU's whole checks, whose table a screened kernel shares.
        """
        if new_writer is None:
            new_writer = FollowerWriter if is_long(self._functions) else Writer
            self.table.row(UNTRACED)
        edits: list[Edit] = []
        for function in self._functions:
            writer = new_writer()
            find_memory(writer.opening, function)
            writer.begin()
            redirections = self.check(function, writer).redirections
            writer.finish(function, self.table)
            edits.append(Edit(function.body_start, function.body_start, writer.declared_opening()))
            edits += [*writer.edits, *redirections.values()]
        missing = self._survey.unmeasured
        lacking = Counter((missed.location, missed.instruction) for missed in missing) - self._in_arrays
        self.unmeasured += (missed for missed in missing if (missed.location, missed.instruction) in lacking)
        return edits

    def check(self, function: PtxFunction, writer: Writer) -> FunctionChecks:
        """Writes the checks of one function, once."""
        own, survey, checked = self._origins[function.name], self._survey, {}
        bounds = BoundsChecks(writer, self.table, function, own, self._target)
        arrays = ArrayOrigins(function, self._arrays)
        # Triton's only arrays are those of math functions.
        body = "" if self._request.places is None else self._ptx[function.body_start : function.body_end]
        local = local_accesses(body, function)
        for access, array in local.values():
            bounds.check_local(access, array)
            self._in_arrays[access.statement.location, access.statement.opcode] += 1
        accesses = (access for stretch in survey.stretches(function) for access in stretch.accesses)
        for access in sorted(accesses, key=lambda access: access.statement.start):
            site = survey.sites[access.site]
            if access.is_generic and (access.statement.start in local or _lies_elsewhere(access, own, arrays)):
                continue
            if access.operation.space == "global":
                checked[access.statement.start] = bounds.check_global(access, site, self._request.finds_poison)
            else:
                bounds.check_shared(access, site, arrays)
        own.add_companions(writer)
        self.unmeasured += bounds.unmeasured
        _restore_lines(function, self._request)
        flows = Flows(function, {start: check.slots for start, check in checked.items()}, self._request)
        for check in checked.values() if writer.screens else ():
            screen_store(writer, function, flows, check)
        if writer.reports:
            self._trace(writer, function, flows, checked)
        return FunctionChecks(bounds.redirections, checked, flows.fills_cells)

    def _trace(self, writer: Writer, function: PtxFunction, flows: Flows, checked: Mapping[int, Checked]) -> None:
        if len(self._functions) > 1:
            flows.fill_cells()
        tracer = Tracer(writer, self.table, function, flows, checked)
        tracer.write()
        if flows.fills_cells and function.kind == "entry":
            tracer.taints.clear_cells()


def _restore_lines(function: PtxFunction, facts: PtxFacts) -> None:
    """Gives their source lines back to the statements that lost them."""
    seen = {place_of(statement.location) for statement in function.statements if not statement.location.approximate}
    for statement in function.statements:
        if statement.opcode.startswith("ld.shared"):
            statement.location = facts.folded_reads.get(place_of(statement.location), statement.location)
        if statement.location.approximate and statement.writes and (step := plain_step(statement)).format:
            before = {place_of(maker.location) for maker in _makers(function, statement)}
            result = statement.writes[0]
            around = (*function.writers.get(result, ()), *function.readers.get(result, ()))
            calls = {place_of(near.location) for near in around if facts.name_call(near.location)}
            statement.location = best_fit(facts.operations, step.operation, before, seen, calls) or statement.location


def _makers(function: PtxFunction, statement: Statement) -> Iterator[Statement]:
    """Those of its operands that have a line, also through moves."""
    waiting, done = list(statement.reads), set(statement.reads)
    while waiting:
        for maker in function.writers.get(waiting.pop(), ()):
            if not maker.location.approximate:
                yield maker
            if (step := plain_step(maker)).rule in (Rule.MOVES, Rule.KEEPS):
                waiting += set(step.inputs) - done
                done.update(step.inputs)
