"""Reads Sanitize's faults, and sums the repeats of each."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any, get_args

from laneprobe.errors import UsageError
from laneprobe.profiles.database import Database
from laneprobe.profiles.fault_messages import appearance, message
from laneprobe.profiles.faults import COLUMNS, Fault, Ignored, facts_of
from laneprobe.profiles.names import TRIAL
from laneprobe.profiles.ranges import labels_of
from laneprobe.profiles.records import Dispatch, Kernel

_FACTS = ", ".join(f"faults.{name}" for name in ("stack", "shown", "approximate", *COLUMNS, "facts"))
_SITE = "kind, stack, memory_space, argument, operation, loaded_from, json_extract(facts, '$.access_type', '$.ignored')"


class FaultReader:
    def __init__(
        self,
        database: Database,
        kernel_of: Callable[[int], Kernel],
        host_kernel: Callable[[str], Kernel],
        dispatch_of: Callable[[int], Dispatch | None],
        is_narrowed: bool,
    ) -> None:
        """If the run `is_narrowed`, its filters left parts of launches unchecked."""
        self._database, self._dispatch_of, self._is_narrowed = database, dispatch_of, is_narrowed
        self._kernel_of, self._host_kernel = kernel_of, host_kernel

    def faults(self, dispatch: Dispatch | None) -> tuple[Fault, ...]:
        """Those of one dispatch, or of the run with its PyTorch operations and host calls. Ignored ones too."""
        return self._summed(self._in_launches(dispatch)) if dispatch else self._of_run

    @cached_property
    def _of_run(self) -> tuple[Fault, ...]:
        for (labels,) in self._database.rows("SELECT DISTINCT ranges FROM host_faults"):
            labels_of(self._database, labels)
        on_host = self._database.rows(
            f"SELECT min(time_ns), name, NULL, rank, count(*), sum(count), {_FACTS} FROM host_faults AS faults"
            f" GROUP BY name, {_SITE} ORDER BY 1"
        )
        return self._summed(iter(sorted((*self._in_launches(None), *on_host), key=lambda row: row[0])))

    def _in_launches(self, dispatch: Dispatch | None) -> Iterator[Any]:
        # Beside `min`, SQLite takes the other columns from the row that has the minimum. Time orders launches across
        # processes and merged files, where their ids do not.
        return self._database.rows(
            f"SELECT min(submitted_ns), kernel, id, rank, count(*), sum(faults.count), {_FACTS} FROM faults"
            f" JOIN dispatches ON id = dispatch WHERE analyzers NOT NULL {'AND id = ?' if dispatch else ''}"
            f" GROUP BY kernel, {_SITE} ORDER BY 1, id, number",
            *([dispatch.id] if dispatch else []),
        )

    def _summed(self, rows: Iterator[Any]) -> tuple[Fault, ...]:
        found: dict[object, Fault] = {}
        try:
            for _, owner, first, rank, dispatches, total, *row in rows:
                kernel, facts = self._host_kernel(owner) if first is None else self._kernel_of(owner), facts_of(row)
                if facts.ignored not in (None, *get_args(Ignored)):
                    raise ValueError
                if known := found.get(key := (kernel, facts.site)):
                    found[key] = replace(known, dispatches=known.dispatches + dispatches, total=known.total + total)
                else:
                    found[key] = Fault(
                        **vars(facts), kernel=kernel, message=message(facts, kernel.wave_size),
                        first_dispatch=first, dispatches=dispatches, total=total, rank=rank,
                    )  # fmt: skip
            return tuple(map(self._with_clean_dispatch, _without_repeats_in_trials(found.values())))
        except (ValueError, TypeError, KeyError) as error:
            cause = "its faults cannot be read"
            raise error if isinstance(error, UsageError) else self._database.damaged(cause) from None

    def _with_clean_dispatch(self, fault: Fault) -> Fault:
        """A loaded NaN is new if the launch before had none, and nothing that was checked may have put it there."""
        before = None if fault.previous_dispatch is None else self._dispatch_of(fault.previous_dispatch)
        if fault.kind != "nan" or not before or not before.measured or before.note or before.count > 1:
            return fault
        suspects = self._database.rows(
            "SELECT 1 FROM faults WHERE kind IN ('nan', 'uninitialized') AND (dispatch IN (?1, ?2)"
            " OR dispatch = ?3 AND operation != 'load' AND (argument = ?4 OR argument IS NULL))"
            " UNION ALL SELECT 1 FROM host_faults WHERE kind = 'nan'"
            " AND time_ns < (SELECT submitted_ns FROM dispatches WHERE id = ?3) LIMIT 1",
            *(before.id, fault.writer_dispatch, fault.first_dispatch, fault.loaded_from),
        )
        if self._is_narrowed or any(suspects):
            return fault
        fault = replace(fault, clean_kernel=before.kernel.name, clean_dispatch=before.id)
        return replace(fault, message=f"{fault.message}; it {appearance(fault)}")


def _without_repeats_in_trials(faults: Collection[Fault]) -> tuple[Fault, ...]:
    """Keeps a trial's fault once for each configuration, and not if the program's own launch has it."""
    launched = {(fault.kernel.definition, fault.site) for fault in faults if not fault.kernel.is_trial}
    kept: dict[object, Fault] = {}
    for fault in faults:
        kernel = fault.kernel
        if not (kernel.is_trial and (kernel.definition, fault.site) in launched):
            settings = tuple(item for item in kernel.specialization if item[0] != TRIAL)
            kept.setdefault((replace(kernel, specialization=settings), fault.site), fault)
    return tuple(kept.values())
