"""Adds observations to a module's functions, and finds its sites, basic blocks and instructions.

The sites are those that the NVIDIA engine would probe, with the accesses as `ptxas` assembles them. Further sites are
for what no probe can see: the shared side of `cp.async`, and the bytes that TMA and `wgmma` reach by descriptor.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import count, groupby

from laneprobe.engines.emulator.c_bridge import bank_rule
from laneprobe.engines.emulator.measurer import Observations
from laneprobe.engines.emulator.ptx.events import BULK_PIECE, events_of, listed
from laneprobe.engines.emulator.ptx.families.observe import Addresses, Bulk, Observation, Observed, Straight, Visit
from laneprobe.engines.emulator.ptx.layout import C
from laneprobe.engines.events import DIRECTION_NAMES, ListedInstruction, model_event
from laneprobe.engines.ptx.accesses import OF_PROBES_ALONE, Assembled, PtxAccess, SiteFinder
from laneprobe.engines.ptx.blocks import basic_blocks
from laneprobe.isa.nvidia.ptx import ENDS_STRAIGHT_CODE, PtxFunction, Statement
from laneprobe.isa.nvidia.ptx_writer import Edit, source_finder
from laneprobe.measurements.selection import Selection
from laneprobe.measurements.sites import Block, Site
from laneprobe.targets.model import Target
from laneprobe.targets.operations import Operation

_THROUGH_L1 = "the GPU takes more passes if its global addresses conflict in the banks of the L1 cache"
_LOWER_BOUND = "this is the least that the shared side of cp.async takes, and the GPU may take more passes"


class ObservedModule:
    def __init__(
        self, functions: Iterable[PtxFunction], target: Target, wanted: Observations, assembled: Mapping[int, Assembled]
    ) -> None:
        """Edits the functions. `assembled` is as `as_assembled` gives it."""
        self._target, self._wanted, self._assembled = target, wanted, assembled
        self._finder, self._block_numbers = SiteFinder(target, Selection(), assembled), count()
        self.sites: list[Site] = []
        self.blocks: dict[int, Block] = {}
        self.instructions: list[ListedInstruction] = []
        self._before: dict[int, list[Statement]] = defaultdict(list)
        self._after: dict[int, list[Statement]] = defaultdict(list)
        self._indexes: dict[int, int] = {}
        self._statements: dict[int, Statement] = {}
        """Those four go by the start of the statement."""
        for function in filter(lambda function: function.body_end, functions):
            self._observe(function)
        self.unmeasured = [missed for missed in self._finder.unmeasured if missed.reason not in OF_PROBES_ALONE]

    def _observe(self, function: PtxFunction) -> None:
        executed = [statement for statement in function.statements if statement.opcode[:1] not in ".:"]
        self._statements |= {statement.start: statement for statement in function.statements}
        self._indexes |= {statement.start: index for index, statement in enumerate(executed, len(self.instructions))}
        self.instructions += map(listed, executed)
        if self._wanted.instructions:
            self._count_instructions(function)
        if self._wanted.blocks:
            self._observe_visits(function)
        if self._wanted.sites or self._wanted.events:
            self._observe_statements(function, executed)
        function.statements = [
            each
            for statement in function.statements
            for each in (*self._before.get(statement.start, ()), statement, *self._after.get(statement.start, ()))
        ]

    def _count_instructions(self, function: PtxFunction) -> None:
        straight: list[list[Statement]] = [[]]
        for statement in function.statements:
            if statement.start in self._indexes:
                straight[-1].append(statement)
            is_target = statement.opcode == ":" and statement.operands[0] in function.branch_targets
            if is_target or ENDS_STRAIGHT_CODE.match(statement.opcode):
                straight.append([])
        for first, *_, last in ((*statements, statements[-1]) for statements in straight if statements):
            subject = Straight(self._indexes[first.start], self._indexes[last.start])
            self._before[first.start].append(Observation.at(first, subject, None))

    def _observe_visits(self, function: PtxFunction) -> None:
        for placed, number in zip(basic_blocks(function), self._block_numbers, strict=False):
            if self._wanted.blocks and self._wanted.blocks(placed.block):
                self.blocks[number], first = placed.block, self._statements[placed.start]
                model = model_event(C.VISIT_EVENT, self._indexes.get(first.start, 0), number)
                self._before[first.start].append(Observation.at(first, Observed(model, Visit()), None))

    def _observe_statements(self, function: PtxFunction, executed: Sequence[Statement]) -> None:
        probed: dict[int, list[PtxAccess]] = defaultdict(list)
        stretches = self._finder.stretches(function) if self._wanted.sites else []
        for access in sorted((each for stretch in stretches for each in stretch.accesses), key=lambda each: each.site):
            probed[access.written_at].append(access)
        for statement in executed:
            before, after = events_of(statement, self._indexes[statement.start], function)
            if self._wanted.sites and before:
                before = self._with_sites(statement, before, probed[statement.start])
            for events, places in ((before, self._before), (after, self._after)):
                for observed in filter(self._is_wanted, events):
                    places[statement.start].append(Observation.at(statement, observed, statement.guard))

    def _is_wanted(self, observed: Observed) -> bool:
        if _emits(observed, self._wanted.events):
            return True
        return isinstance(observed.detail, Addresses) and max(observed.model.site, observed.detail.shared_site) >= 0

    def _with_sites(
        self, statement: Statement, events: list[Observed], accesses: Sequence[PtxAccess]
    ) -> list[Observed]:
        """A statement's events, with its sites. An access that `ptxas` changed gets further observations for those."""
        first, *others = events
        if isinstance(first.detail, Bulk):
            self._add_bulk_sites(statement, first)
            return events
        change = self._assembled.get(statement.start, Assembled())
        if not isinstance(first.detail, Addresses) or not (accesses or change.parts is not None):
            return events
        if change.parts is None and not change.place:
            return [self._counted(first, accesses), *(self._shared_side(statement, other) for other in others)]
        for _, part in groupby(accesses, lambda access: access.offset):
            self._observe_assembled(statement, first, list(part), change)
        first.model.is_assembled = False
        return [first, *(self._shared_side(statement, other) for other in others if accesses)]

    def _observe_assembled(
        self, statement: Statement, written: Observed, accesses: Sequence[PtxAccess], change: Assembled
    ) -> None:
        """Observes one machine instruction, where it runs."""
        assert isinstance(written.detail, Addresses)
        access, model, place = accesses[0], C.Event.from_buffer_copy(written.model), change.place
        model.width, model.is_performed = access.operation.width, False
        operand, alignment = f"[{access.base}+{access.offset}]", model.width * access.is_widened
        detail = written.detail._replace(operand=operand, alignment=alignment, stored=())
        observed = written._replace(model=model, detail=detail, condition=(place and place.guard) or written.condition)
        host = self._statements[place.before.start] if place else statement
        self._before[host.start].append(Observation.at(host, self._counted(observed, accesses), statement.guard))

    def _counted(self, observed: Observed, accesses: Sequence[PtxAccess]) -> Observed:
        """An access with its site, or for a generic address with one for each space."""
        for access in accesses:
            observed = self._at_site(observed, self._finder.sites[access.site])
        return observed

    def _shared_side(self, copy: Statement, observed: Observed) -> Observed:
        operation = Operation("lds", "write", observed.model.width, f"write{observed.model.width}")
        may_differ = _THROUGH_L1 if ".ca." in copy.opcode else _LOWER_BOUND
        return self._at_site(observed, Site(copy.location, copy.opcode, operation, may_differ=may_differ))

    def _at_site(self, observed: Observed, site: Site) -> Observed:
        assert isinstance(observed.detail, Addresses)
        self.sites.append(site)
        if site.operation.space == "global":
            observed.model.site = len(self.sites) - 1
            return observed
        rule = bank_rule(self._target, site.operation.bank_class)
        return observed._replace(detail=observed.detail._replace(shared_site=len(self.sites) - 1, rule=rule))

    def _add_bulk_sites(self, statement: Statement, observed: Observed) -> None:
        in_global, in_shared = observed.model
        sides = [(in_shared, Operation("lds", DIRECTION_NAMES[in_shared.direction], BULK_PIECE, "bulk"))]
        if ".global" in statement.opcode:
            sides.insert(0, (in_global, Operation("global", DIRECTION_NAMES[in_global.direction], BULK_PIECE)))
        for model, operation in sides:
            model.site = len(self.sites)
            self.sites.append(Site(statement.location, statement.opcode, operation))


def observe_originals(
    functions: Iterable[PtxFunction], originals: Sequence[PtxFunction], edits: Iterable[Edit], kinds: Collection[int]
) -> list[ListedInstruction]:
    """Adds observations to edited functions, for the statements that came from the originals and for no other.

    Gives the instructions that the events name, with the originals' lines.
    """
    written = {statement.start: statement for function in originals for statement in function.statements}
    by_name = {function.name: function for function in originals if function.body_end}
    source_of, instructions = source_finder(edits), list[ListedInstruction]()
    for function in functions:
        statements: list[Statement] = []
        for statement in function.statements:
            original = written.get(source_of(statement.start))
            if not original or original.opcode != statement.opcode or statement.opcode[:1] in ".:":
                statements.append(statement)
                continue
            before, after = (
                [Observation.at(statement, event, statement.guard) for event in events if _emits(event, kinds)]
                for events in events_of(statement, len(instructions), by_name[function.name])
            )
            statements += [*before, statement, *after]
            instructions.append(listed(original))
        function.statements = statements
    return instructions


def _emits(observed: Observed, kinds: Collection[int]) -> bool:
    """A bulk operation is always announced, or its ranges would count for the one before."""
    return isinstance(observed.detail, Bulk) or observed.model.kind in kinds
