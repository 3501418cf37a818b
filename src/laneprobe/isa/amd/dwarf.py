"""The source lines of a code object's instructions, with their inline stacks, from its DWARF."""

import io
import os
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from laneprobe.errors import LaneprobeError, say
from laneprobe.isa.amd.code_object import CodeObject, optional
from laneprobe.measurements.sites import Frame, is_library

Stack = tuple[Frame, ...]
_Span = tuple[int, int]
_ADDRESS_FORMS = ("DW_FORM_addr", "DW_FORM_GNU_addr_index")


class InlineStack(NamedTuple):
    stack: Stack = ()
    """Innermost first, and empty if there is none."""
    functions: tuple[str, ...] = ()
    """The names of those that were inlined, which hold all frames but the last."""

    @property
    def callee(self) -> str:
        """The outermost of a library's that lies inside the user's innermost frame."""
        depth = next((at for at, frame in enumerate(self.stack) if not is_library(frame.file)), len(self.functions))
        return self.functions[depth - 1] if depth else ""


class Lines:
    def __init__(self, code: CodeObject) -> None:
        self._code = code

    def sources(self, addresses: Sequence[int]) -> list[InlineStack]:
        """The inline stacks of one function's instructions, in order."""
        try:
            for unit in self._units:
                if unit.holds(addresses[0]):
                    return unit.sources(addresses)
        except LaneprobeError:
            raise
        except Exception as error:
            # pyelftools raises whatever bad bytes lead to, and the code itself can still run.
            say(f"the line information of {self._code.name} cannot be read, so its code is shown by address: {error!r}")
            self._units = []
        return [InlineStack()] * len(addresses)

    def function(self, address: int) -> Any:
        """The DWARF entry of the function that starts there, or None. It raises whatever pyelftools does."""
        return next((unit.functions.get(address) for unit in self._units if unit.holds(address)), None)

    def scopes(self, address: int) -> list[Any]:
        """The entries of the function, the blocks and the inlined calls around an instruction, outermost first."""
        return next((unit.scopes(address) for unit in self._units if unit.holds(address)), [])

    def declaration(self, entry: Any) -> Frame:
        """The file and the line that declare an entry."""
        return next(unit for unit in self._units if unit.owns(entry)).declaration(entry)

    def checksums(self, address: int) -> dict[str, bytes]:
        """The MD5 of each file as the function there was built from it. Only DWARF 5 has them."""
        with suppress(Exception):
            # `sources` says so if the line information cannot be read.
            return next((unit.checksums for unit in self._units if unit.holds(address)), {})
        return {}

    @cached_property
    def _units(self) -> "list[_Unit]":
        if self._code.elf.section(".debug_line") is None:
            return []
        file = optional("elftools.elf.elffile").ELFFile(io.BytesIO(self._code.elf.data))
        dwarf = file.get_dwarf_info(relocate_dwarf_sections=False, follow_links=False)
        return [_Unit(dwarf, unit) for unit in dwarf.iter_CUs()]


@lru_cache(maxsize=16)
def lines_of(code: CodeObject) -> Lines:
    """A code object's line table. Its readers share what has been parsed."""
    return Lines(code)


class _Unit:
    """One source file's part. It is parsed only once a kernel in it is wanted."""

    def __init__(self, dwarf: Any, unit: Any) -> None:
        self._dwarf, self._unit, self._top = dwarf, unit, unit.get_top_DIE()
        self._spans = list(self._spans_of(self._top))
        self._inner: dict[int, list[tuple[int, int, Any]]] = {}

    def holds(self, address: int) -> bool:
        return any(start <= address < end for start, end in self._spans)

    def owns(self, entry: Any) -> bool:
        return bool(entry.cu.cu_offset == self._unit.cu_offset)

    def declaration(self, entry: Any) -> Frame:
        return Frame(self._files[_value(entry, "DW_AT_decl_file", 0)], _value(entry, "DW_AT_decl_line", 0), 0)

    def scopes(self, address: int) -> list[Any]:
        found, inner = [], self.functions.get(max((start for start in self.functions if start <= address), default=0))
        while inner is not None:
            found.append(inner)
            inner = next((child for start, end, child in self._inner_scopes(inner) if start <= address < end), None)
        return found

    def _inner_scopes(self, scope: Any) -> list[tuple[int, int, Any]]:
        if scope.offset not in self._inner:
            children = scope.iter_children()
            self._inner[scope.offset] = [(*span, child) for child in children for span in self._spans_of(child)]
        return self._inner[scope.offset]

    def sources(self, addresses: Sequence[int]) -> list[InlineStack]:
        callers = [InlineStack()] * len(addresses)
        first = bisect_left(self._inlined, (addresses[0],))
        inside = self._inlined[first : bisect_left(self._inlined, (addresses[-1] + 1,))]
        # Deeper calls overwrite the calls around them.
        for start, end, call in sorted(inside, key=lambda call: len(call[2].stack)):
            low, high = bisect_left(addresses, start), bisect_left(addresses, end)
            callers[low:high] = [call] * (high - low)
        starts, frames = self._rows
        own = (frames[bisect_right(starts, address) - 1] for address in addresses)
        return [
            InlineStack((frame, *call.stack), call.functions) if frame else InlineStack()
            for frame, call in zip(own, callers, strict=True)
        ]

    @cached_property
    def functions(self) -> dict[int, Any]:
        entries = (entry for entry in self._unit.iter_DIEs() if entry.tag == "DW_TAG_subprogram")
        return {start: entry for entry in entries for start, _ in self._spans_of(entry)}

    @cached_property
    def checksums(self) -> dict[str, bytes]:
        entries = zip(self._files, self._program.header.get("file_names") or (), strict=False)
        return {file: bytes(entry["DW_LNCT_MD5"]) for file, entry in entries if "DW_LNCT_MD5" in entry}

    @cached_property
    def _program(self) -> Any:
        return self._dwarf.line_program_for_CU(self._unit)

    @cached_property
    def _files(self) -> list[str]:
        header, home = self._program.header, _value(self._top, "DW_AT_comp_dir", b"")
        # Before version 5, both tables count from 1.
        skipped = int(header.version < 5)
        folders = [b""] * skipped + list(header.include_directory)
        paths = (os.path.join(home, folders[file.dir_index], file.name) for file in header.file_entry)
        return [""] * skipped + [os.path.normpath(os.fsdecode(path)) for path in paths]

    @cached_property
    def _rows(self) -> tuple[list[int], list[Frame | None]]:
        """Addresses in order, and the frame from each on. Of rows at one address, the last holds."""
        rows: dict[int, Frame | None] = {0: None}
        for state in filter(None, (entry.state for entry in self._program.get_entries())):
            if state.end_sequence:
                rows.setdefault(state.address, None)
            else:
                rows[state.address] = Frame(self._files[state.file], state.line, state.column)
        starts = sorted(rows)
        return starts, [rows[start] for start in starts]

    @cached_property
    def _inlined(self) -> list[tuple[int, int, InlineStack]]:
        """The code of each inlined call, with the place of that call and of those around it."""
        calls: list[tuple[int, int, InlineStack]] = []
        around = [InlineStack()]
        for entry in self._unit.iter_DIEs():
            if entry.is_null():
                around.pop()
                continue
            call = InlineStack() if entry.tag == "DW_TAG_subprogram" else around[-1]
            if entry.tag == "DW_TAG_inlined_subroutine":
                file, line, column = (_value(entry, f"DW_AT_call_{part}", 0) for part in ("file", "line", "column"))
                name = _value(entry.get_DIE_from_attribute("DW_AT_abstract_origin"), "DW_AT_name", b"")
                call = InlineStack(
                    (Frame(self._files[file], line, column), *call.stack), (os.fsdecode(name), *call.functions)
                )
                calls += [(start, end, call) for start, end in self._spans_of(entry)]
            if entry.has_children:
                around.append(call)
        return sorted(calls)

    def _spans_of(self, entry: Any) -> Iterator[_Span]:
        attributes = entry.attributes
        if "DW_AT_ranges" in attributes:
            base = _value(self._top, "DW_AT_low_pc", 0)
            for span in self._dwarf.range_lists().get_range_list_at_offset(
                attributes["DW_AT_ranges"].value, self._unit
            ):
                if hasattr(span, "base_address"):
                    base = span.base_address
                else:
                    offset = 0 if span.is_absolute else base
                    yield span.begin_offset + offset, span.end_offset + offset
        elif high := attributes.get("DW_AT_high_pc"):
            low = attributes["DW_AT_low_pc"].value
            yield low, high.value + (0 if high.form.startswith(_ADDRESS_FORMS) else low)


def _value(entry: Any, attribute: str, default: Any) -> Any:
    return entry.attributes[attribute].value if attribute in entry.attributes else default
