"""What an instruction does to memory, read from its AMD mnemonic or PTX opcode."""

import re
from dataclasses import dataclass
from functools import cache
from typing import Literal

Space = Literal["global", "lds", "local"]
Direction = Literal["read", "write", "read/write"]


@dataclass(frozen=True)
class Operation:
    space: Space
    direction: Direction
    width: int
    """Bytes that one lane moves at one address."""
    bank_class: str = ""
    """For shared memory, the key of its rule in `Target.bank_rules`."""
    addresses: int = 1
    """Addresses per lane: two for `ds_read2` and its kin."""

    @property
    def is_global_atomic(self) -> bool:
        return self.space == "global" and self.direction == "read/write"


def _shared(direction: Direction, width: int, family: str, addresses: int = 1) -> Operation:
    return Operation("lds", direction, width, f"{family}{max(width, 4)}", addresses)


_AMD_MOVE = re.compile(
    r"(?:global|flat|buffer|s|s_buffer)_(load|store)(?:_lds)?_(?:[us]?(byte|short)(?:_d16(?:_hi)?)?|dword(?:x(\d+))?)"
)
_AMD_ATOMIC = re.compile(
    r"(?:global|flat|buffer|s|s_buffer)_atomic_"
    r"(?:(?:swap|cmpswap|add|sub|[su]min|[su]max|and|or|xor|inc|dec)(_x2)?|add_f32|pk_add_b?f16|(?:add|min|max)(_f64))"
)
_DS_MOVE = re.compile(r"ds_(read|write)(2|2st64)?(?:_addtid)?_[biu](8|16|32|64|96|128)(_tr_b\d+)?(?:_d16(?:_hi)?)?")
_DS_ATOMIC = re.compile(
    r"ds_(add|pk_add|r?sub|inc|dec|min|max|and|x?or|mskor|cmpst|wrap|wrxchg(2|2st64)?)(?:_rtn)?_(b?f|[biu])(16|32|64)"
)


@cache
def amd_operation(mnemonic: str) -> Operation | None:
    """An AMD instruction's operation on global memory or LDS, or None. Flat instructions count as global."""
    if move := _AMD_MOVE.fullmatch(mnemonic):
        width = {"byte": 1, "short": 2}.get(move[2]) or 4 * int(move[3] or 1)
        return Operation("global", "read" if move[1] == "load" else "write", width)
    if atomic := _AMD_ATOMIC.fullmatch(mnemonic):
        return Operation("global", "read/write", 8 if atomic[1] or atomic[2] else 4)
    if move := _DS_MOVE.fullmatch(mnemonic):
        direction: Direction = "read" if move[1] == "read" else "write"
        family: str = "two" if move[2] else "transpose" if move[4] else direction
        return _shared(direction, int(move[3]) // 8, family, 2 if move[2] else 1)
    if atomic := _DS_ATOMIC.fullmatch(mnemonic):
        verb, two, kind, bits = atomic.groups()
        if verb.endswith("add") and kind.endswith("f"):
            family = "float_add"
        else:
            family = "compare" if verb in ("cmpst", "mskor", "wrap") else "exchange_two" if two else "atomic"
        return _shared("read/write", max(int(bits) // 8, 4), family, 2 if two else 1)
    return None


def flat_in_lds(mnemonic: str, operation: Operation) -> Operation:
    """The operation of a flat instruction for the lanes whose address lies in LDS."""
    if operation.direction != "read/write":
        family: str = operation.direction
    elif re.search(r"add_b?f", mnemonic):
        family = "float_add"
    else:
        family = "compare" if "cmpswap" in mnemonic else "atomic"
    return _shared(operation.direction, operation.width, family)


def landing_in_lds(width: int) -> Operation:
    """The write that ends a direct load of `width` bytes to LDS. A byte or a short fills a word."""
    return _shared("write", max(width, 4), "direct")


def landing_stride(width: int) -> int:
    """The bytes from one lane's place in LDS to the next lane's."""
    return 4 if width <= 4 else 16


_PTX_DIRECTIONS: dict[str, Direction] = {
    "ld": "read",
    "ldu": "read",
    "ldmatrix": "read",
    "st": "write",
    "stmatrix": "write",
    "atom": "read/write",
    "red": "read/write",
}


def ptx_operation(opcode: str, copy_size: int | None = None) -> Operation | None:
    """A PTX opcode's operation on global or the block's shared memory, or None. `copy_size` is `cp.async`'s."""
    verb, *parts = opcode.replace("::cta", "").split(".")
    if verb == "cp" and parts[:2] in (["async", "ca"], ["async", "cg"]):
        size = copy_size or (16 if "cg" in parts else None)
        return Operation("global", "read", size) if size else None
    direction = _PTX_DIRECTIONS.get(verb)
    if direction is None or "async" in parts or "bulk" in parts:
        return None
    if verb.endswith("matrix"):
        count = next((int(part[1]) for part in parts if part in ("x1", "x2", "x4")), 0)
        count *= 2 if "m16n16" in parts else 1
        return Operation("lds", direction, 16, f"matrix{count}") if count else None
    element = next(filter(None, (re.fullmatch(r"(?:[bsuf]|bf)(8|16|32|64|128)(x2)?", part) for part in parts)), None)
    if element is None:
        return None
    count = next((int(part[1]) for part in parts if part in ("v2", "v4", "v8")), 1)
    width = int(element[1]) // 8 * count * (2 if element[2] else 1)
    if "global" in parts:
        return Operation("global", direction, width)
    if "shared" in parts:
        family = direction if direction != "read/write" else "compare" if "cas" in parts else "atomic"
        # Not PTX: an atomic that the GPU makes once for all the lanes at an address.
        return _shared(direction, width, "write" if "joined" in parts else family)
    return None
