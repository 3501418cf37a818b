"""Keeps accesses and casts at their places in the source, through LLVM's back end.

That merges neighbouring accesses into one instruction, which has one line. And where it folds one operation into
another, such as a load into a cast or a cast into packing, the result gets the place of the later one.
"""

import re
from collections.abc import Iterator

_ACCESS = re.compile(
    r"  (?:\S+ = )?(?:tail )?(load|store|atomicrmw|cmpxchg|call [^@]*@llvm\S*\.(?:load|store|atomic|read))\b"
    r".*ptr addrspace\([138]\).*!dbg !(\d+)"
)
_FENCE = "void @llvm.amdgcn.wave.barrier()"
"""It is no instruction, but LLVM moves no access across it."""
_MARKER = '  call void asm sideeffect "; load", ""() memory(inaccessiblemem: readwrite), !dbg !{}'
_TO_HALF = re.compile(r"^  %([\w.]+) = (fptrunc .* to half)(, !dbg !\d+)$", re.MULTILINE)
_OPAQUE = r'  %cast.\1 = \2\3\n  %\1 = call half asm "", "=v,0"(half %cast.\1)\3'
_LOAD = re.compile(r"\s+((global|flat|s)_load_|ds_read)")


def pin_places(llvm_ir: str) -> str:
    """The accesses of each place follow a fence. All but stores follow a comment too, which has their place."""
    lines, latest = [], None
    for line in _TO_HALF.sub(_OPAQUE, llvm_ir).split("\n"):
        if (access := _ACCESS.match(line)) and access.groups() != latest:
            latest = access.groups()
            lines += [f"  call {_FENCE}"] + [_MARKER.format(access[2])] * (not access[1].endswith("store"))
        elif not line.startswith("  "):
            latest = None
        lines.append(line)
    return "\n".join(lines + [f"declare {_FENCE}"] * (f"declare {_FENCE}" not in llvm_ir))


def put_in_place(assembly: str) -> str:
    """A load at a place where the source has none takes that of the comment before it."""
    places = {place.partition(";")[2] for place, line in _with_places(assembly) if line.strip() == "; load"}
    lines, marked = [], ""
    for place, line in _with_places(assembly):
        marked = place if line.strip() == "; load" else marked
        is_astray = marked and _LOAD.match(line) and place.partition(";")[2] not in places
        lines += [marked, line, place] if is_astray else [line]
    return "\n".join(lines)


def _with_places(assembly: str) -> Iterator[tuple[str, str]]:
    """Each line, after the `.loc` that holds for it."""
    place = ""
    for line in assembly.split("\n"):
        place = line if line.startswith("\t.loc\t") else place
        yield place, line
