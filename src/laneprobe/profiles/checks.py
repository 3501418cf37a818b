"""What Sanitize checked, from the engines' own statements. A check that no engine states was not made."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache

from laneprobe.profiles import json_shapes
from laneprobe.profiles.database import Database
from laneprobe.profiles.names import SANITIZE
from laneprobe.profiles.records import Dispatch

OPERATION_VALUES = "operation-values"
CHECKS = {
    "bounds": "global bounds",
    "views": "bounds of views",
    "shared-bounds": "shared-memory bounds",
    "shared-arrays": "bounds of each shared array",
    "local-arrays": "bounds of each local array",
    "alignment": "alignment",
    "shared-races": "shared-memory races",
    "global-races": "global races",
    "async-waits": "waits for asynchronous copies",
    "barriers": "barriers",
    "inactive-lanes": "shuffles from inactive lanes",
    "undefined-values": "undefined values",
    "uninitialized-shared": "uninitialized shared memory",
    "uninitialized-global": "uninitialized global memory",
    "unwritten-outputs": "unwritten outputs",
    "values": "NaN and infinity in kernels",
    "overflow": "fp16 and fp8 overflow",
    OPERATION_VALUES: "NaN and infinity in PyTorch's operations",
    "host-copies": "sizes of copies and fills",
}
"""What each looks at, as reports say it."""
_OF_PYTORCH, _OF_CPP = (OPERATION_VALUES, "unwritten-outputs"), ("host-copies",)
_OPTIONAL = "uninitialized-global", "unwritten-outputs"
_STATEMENTS = [(str, str | None, str | None)]

_Statements = Mapping[str, tuple[str | None, str | None]]
"""By name, the limit of a check and the obstacle to it."""


@dataclass(frozen=True)
class CheckUse:
    """How far one check was made."""

    name: str
    is_made: bool
    """In at least a part of the run."""
    limits: tuple[str, ...] = ()
    """If it was made, what it left out, and else why it was not, as far as that is known."""

    @property
    def description(self) -> str:
        return CHECKS.get(self.name, self.name)

    @property
    def is_whole(self) -> bool:
        return self.is_made and not self.limits


class CheckReader:
    def __init__(self, database: Database, has_cpp: bool, is_native: bool, uninitialized: bool) -> None:
        """A program that `is_native` shows no sign of PyTorch."""
        self._database, self._uninitialized = database, uninitialized
        self._of_host = (*(() if is_native else _OF_PYTORCH), *(_OF_CPP if has_cpp else ()))
        self._of_launches = lru_cache(maxsize=64)(self._read_launches)

    def uses(self, dispatch: Dispatch | None) -> tuple[CheckUse, ...]:
        checks = (
            "(SELECT checks FROM dispatch_checks JOIN check_sets ON check_sets.id = check_set WHERE dispatch = own.id)"
        )
        rows = self._database.rows(
            f"SELECT {checks}, {'1' if dispatch else 'sum(count)'} FROM dispatches AS own WHERE instr(analyzers, ?)"
            f" AND count {'AND id = ?' if dispatch else ''} GROUP BY 1",
            *(f'"{SANITIZE}"', *([dispatch.id] if dispatch else [])),
        )
        uses = {use.name: use for use in self._of_launches(tuple(rows))}
        return tuple((uses | {use.name: use for use in self.on_host}).values())

    @cached_property
    def on_host(self) -> tuple[CheckUse, ...]:
        """The checks that belong to no launch."""
        processes: dict[int, _Statements] = {}
        for process, text in self._database.rows("SELECT process, checks FROM host_checks"):
            processes[process] = {**processes.get(process, {}), **self._statements(text)}
        names = dict.fromkeys((*self._of_host, *(name for own in processes.values() for name in own)))
        return tuple(
            self._use(name, [(own, 1) for own in processes.values() if name in own], "processes") for name in names
        )

    def _read_launches(self, rows: tuple[tuple[str | None, int], ...]) -> list[CheckUse]:
        sets = [(self._statements(text or "[]"), count) for text, count in rows]
        usual = (name for name in CHECKS if sets and name not in (*_OF_PYTORCH, *_OF_CPP))
        names = dict.fromkeys((*usual, *(name for own, _ in sets for name in own)))
        return [self._use(name, sets, "launches") for name in names]

    def _statements(self, text: str) -> _Statements:
        try:
            return {name: (only, obstacle) for name, only, obstacle in json_shapes.parsed(text, _STATEMENTS)}
        except ValueError:
            raise self._database.damaged("its checks cannot be read") from None

    def _use(self, name: str, sets: Iterable[tuple[_Statements, int]], units: str) -> CheckUse:
        counts, limits, obstacles = Counter[bool](), dict[str, None](), dict[str, None]()
        for statements, count in sets:
            only, obstacle = statements.get(name, (None, None))
            counts[is_made := name in statements and not obstacle] += count
            limits |= {f"only {only}": None} if only and is_made else {}
            obstacles |= {obstacle: None} if obstacle else {}
        if not counts[True]:
            is_off = name in _OPTIONAL and not self._uninitialized
            return CheckUse(name, False, ("--uninitialized adds this",) if is_off else tuple(obstacles))
        share = [f"in {counts[True]:,} of {counts.total():,} {units}"] * bool(counts[False])
        return CheckUse(name, True, (*share, *limits, *obstacles))
